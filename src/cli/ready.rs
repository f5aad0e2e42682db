//! `callsign ready`: the health check of an image that has no other HTTP client.

use std::time::Duration;

use reqwest::Method;

use super::client::Connection;
use super::output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    connection: Connection,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        let client = self.connection.open()?;
        client.send(client.request(Method::GET, "/readyz").timeout(Duration::from_secs(3))).await?;
        output::line(format!("{} is ready.", client.url))
    }
}
