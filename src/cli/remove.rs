//! `callsign remove`.

use reqwest::Method;
use serde_json::json;

use super::client::{self, Connection};
use super::output::{self, Format};
use crate::model::{AgentId, check_instance_id, path_segment};

#[derive(clap::Args)]
pub struct Args {
    /// NAME or NAMESPACE/NAME
    #[arg(required_unless_present = "source")]
    agent: Option<AgentId>,
    /// Deregister only this instance
    #[arg(long, value_parser = |id: &str| check_instance_id(id).map(|()| id.to_owned()))]
    instance: Option<String>,
    /// Delete this source, with its instances
    #[arg(long, value_name = "ID", conflicts_with_all = ["agent", "instance"])]
    source: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        let source = self.source.unwrap_or_default();
        let (path, what) = match (self.agent, self.instance) {
            (Some(agent), Some(id)) => {
                (format!("/v1/agents/{agent}/instances/{id}"), format!("the instance {id} of {agent}"))
            }
            (Some(agent), None) => (format!("/v1/agents/{agent}"), agent.to_string()),
            (None, _) => (format!("/v1/sources/{}", path_segment(&source)), format!("the source {source}")),
        };
        let client = self.connection.open()?;
        let reply = client.json(client.request(Method::DELETE, &path)).await;
        if let Err(client::Error::Refused { problem, .. }) = &reply
            && let Some(source) = problem["source"].as_str()
        {
            output::note(format!("hint: callsign remove --source {source}"));
        }
        self.format
            .print(reply.map(|_| json!({"removed": path})), |_| output::line(format!("Removed {what}.")))
    }
}
