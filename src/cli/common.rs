//! The flags of a command that makes one request and prints its outcome.

use reqwest::Method;
use serde_json::{Value, json};

use super::client::Connection;
use super::output::{self, Format};

#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub connection: Connection,
}

impl Common {
    /// Makes a change, and prints `done` or the reply. A null `body` sends none.
    pub async fn change(&self, method: Method, path: &str, body: Value, done: String) -> anyhow::Result<()> {
        let client = self.connection.open()?;
        let request = client.request(method, path);
        let reply = client.json(if body.is_null() { request } else { request.json(&body) }).await;
        let reply = reply.map(|reply| if reply.is_null() { json!({"done": done}) } else { reply });
        self.format.print(reply, |_| output::line(&done))
    }

    /// Prints all pages of a listing. `none` is said if it is empty.
    pub async fn list(
        &self,
        path: &str,
        none: &str,
        print: impl FnOnce(&[Value]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let items = self.connection.open()?.listing(path, &[]).await.map(|items| json!({"items": items}));
        self.format.print(items, |page| match output::items(&page["items"]) {
            [] => {
                output::note(none);
                Ok(())
            }
            items => print(items),
        })
    }
}
