//! `callsign feedback`.

use reqwest::Method;
use serde_json::{Value, json};

use super::client::{self, Client, Connection};
use super::output::{self, Format, items, text};

const PATH: &str = "/v1/feedback";
const OWN: &str = " It comes from the agent's own team, so it does not count where review is on.";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say that an agent was right for a task, so that search ranks it higher for tasks like it
    Add {
        /// As NAMESPACE/NAME, or a NAME in `default`
        agent: String,
        /// The task, in plain words
        #[arg(required = true)]
        words: Vec<String>,
        /// The id of the skill that did it [default: the one that answers the task best]
        #[arg(long)]
        skill: Option<String>,
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        connection: Connection,
    },
    /// List what was confirmed, as an admin
    List(Whose),
    /// Delete the feedback for an agent or from a caller, as an admin
    Delete(Whose),
}

#[derive(clap::Args)]
pub struct Whose {
    /// Only what was confirmed for this agent
    #[arg(long)]
    agent: Option<String>,
    /// Only what this caller confirmed, as the list names it
    #[arg(long)]
    caller: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Add { agent, words, skill, format, connection } => {
                let body = json!({"agent": agent, "query": words.join(" "), "skill": skill});
                let client = connection.open()?;
                format.print(client.json(client.request(Method::POST, PATH).json(&body)).await, |stored| {
                    let skill = stored["skill"].as_str().map(|skill| format!(", skill {skill}"));
                    let caveat = if stored["own"] == true { OWN } else { "" };
                    let (agent, skill) = (text(&stored["agent"]), skill.unwrap_or_default());
                    output::line(format!("Confirmed for {agent}{skill}.{caveat}"))
                })
            }
            Self::List(whose) => whose.format.print(whose.all(&whose.connection.open()?).await, |all| {
                let rows = items(&all["items"]).iter().map(|item| {
                    let [agent, skill, caller, name, query] =
                        ["agent", "skill", "caller", "callerName", "query"].map(|field| text(&item[field]));
                    let team = if item["own"] == true { "own" } else { "other" };
                    [agent, skill, caller, name, team.into(), query]
                });
                output::table(["AGENT", "SKILL", "CALLER", "NAME", "TEAM", "QUERY"], rows)
            }),
            Self::Delete(whose) => {
                let client = whose.connection.open()?;
                let reply = client.json(client.request(Method::DELETE, PATH).query(&whose.query())).await;
                whose.format.print(reply, |done| output::line(format!("Deleted {}.", done["deleted"])))
            }
        }
    }
}

impl Whose {
    fn query(&self) -> [(&str, Option<&str>); 2] {
        [("agent", self.agent.as_deref()), ("caller", self.caller.as_deref())]
    }

    /// The items of all pages.
    async fn all(&self, client: &Client) -> Result<Value, client::Error> {
        let (mut all, mut cursor) = (Vec::new(), None::<String>);
        loop {
            let request = client.request(Method::GET, PATH).query(&self.query());
            let page = client.json(request.query(&[("cursor", cursor)])).await?;
            all.extend_from_slice(items(&page["items"]));
            cursor = page["nextCursor"].as_str().map(Into::into);
            if cursor.is_none() {
                return Ok(json!({"items": all}));
            }
        }
    }
}
