//! `callsign watch`: the change feed, one event a line.

use std::time::Duration;

use anyhow::Context;
use reqwest::{Method, Response, StatusCode};
use serde_json::Value;
use tokio::time::timeout;

use super::Trouble;
use crate::cli::client::{Client, Connection, Error};
use crate::cli::lookup::Filters;
use crate::cli::output::{self, Format, text};
use crate::protocol::sse;

/// Three of the registry's keep-alives.
const SILENCE: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// An event holds one agent with all its instances.
const MAX_EVENT_BYTES: usize = 256 << 20;
const GONE: &str = "changes were missed; start again without --since, or with the revision from \
                    `callsign search --json`";

#[derive(clap::Args)]
#[group(id = "watch")]
pub struct Args {
    /// Start after this revision, of a listing or an event [default: now]
    #[arg(long, value_name = "REVISION")]
    since: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    connection: Connection,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        let client = self.connection.open()?;
        let (mut last_id, mut trouble) = (None, Trouble::default());
        loop {
            match self.connect(&client, last_id.as_deref()).await {
                Ok(stream) => {
                    trouble.end("The registry answers again.");
                    self.read(stream, &mut last_id).await?;
                }
                // A registry that never answered is more likely a wrong address than an outage.
                Err(error) if error.is_passing() && last_id.is_some() => {
                    trouble.report(format!("Trying again: {error}"));
                }
                Err(error) if error.status() == Some(StatusCode::GONE) => return Err(error).context(GONE),
                Err(error) => return Err(error.into()),
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }

    async fn connect(&self, client: &Client, last_id: Option<&str>) -> Result<Response, Error> {
        let request = client.untimed(Method::GET, "/v1/events").query(&self.filters.0);
        let request = match last_id {
            Some(id) => request.header("last-event-id", id),
            None => request.query(&[("since", &self.since)]),
        };
        let silent = |_| Error::Unreachable { url: client.url.clone(), cause: "it does not answer".into() };
        timeout(SILENCE, client.send(request)).await.map_err(silent)?
    }

    /// Prints events until the stream ends or breaks. One that was cut off is left to the next connection.
    async fn read(&self, mut stream: Response, last_id: &mut Option<String>) -> anyhow::Result<()> {
        let mut decoder = sse::Decoder::new(MAX_EVENT_BYTES);
        while let Ok(Ok(Some(mut chunk))) = timeout(SILENCE, stream.chunk()).await {
            loop {
                let event = decoder.next(&mut chunk)?;
                if let Some(id) = decoder.last_id()
                    && last_id.replace(id.into()).is_none()
                {
                    output::note(format!("Watching from {}.", self.since.as_deref().unwrap_or(id)));
                }
                let Some(event) = event else { break };
                self.print(&event.data)?;
            }
        }
        Ok(())
    }

    fn print(&self, event: &str) -> anyhow::Result<()> {
        let event: Value = serde_json::from_str(event).context("an event of the registry is no JSON")?;
        if self.format.json {
            return output::write(&output::escaped(&event.to_string()));
        }
        let [at, revision, kind, agent, reason] =
            ["at", "revision", "type", "agent", "reason"].map(|member| text(&event[member]));
        let [health, version] = ["health", "version"].map(|member| text(&event["item"][member]));
        output::line(format!("{at} {revision} {kind} {agent} {reason} {health} {version}").trim_end())
    }
}
