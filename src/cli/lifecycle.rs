//! `callsign set`, `callsign deprecate` and `callsign drain`.

use anyhow::ensure;
use reqwest::Method;
use serde_json::{Map, Number, Value, json};

use super::common::Common;
use super::namespace::{list, unless_empty};
use super::output::{self, items, text};
use crate::model::{AgentId, VersionRange, path_segment};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Change an agent's owner, contact, visibility, traffic or callers. An empty value removes a field
    Set(Set),
    /// Rank an agent or some of its versions last, and stop handing them out at a sunset
    Deprecate(Deprecate),
    /// Take an agent's instances out of rotation, while their running tasks go on
    Drain(Drain),
}

#[derive(clap::Args)]
pub struct Set {
    /// NAME or NAMESPACE/NAME
    agent: AgentId,
    /// In place of its namespace's
    #[arg(long)]
    owner: Option<String>,
    /// Likewise
    #[arg(long)]
    contact: Option<String>,
    #[arg(long, value_parser = ["public", "private"], ignore_case = true)]
    visibility: Option<String>,
    /// Weights by version, such as 1.x=95,2.x=5
    #[arg(long, value_name = "RANGE=WEIGHT,…", value_parser = traffic)]
    traffic: Option<Value>,
    /// The namespaces whose tokens may call it through the gateway, with commas between
    #[arg(long, value_name = "LIST")]
    callers: Option<String>,
    /// The same for one tool of an MCP server. Give it for every tool that is to have a rule
    #[arg(long, value_name = "TOOL=LIST")]
    tool_callers: Vec<String>,
    #[command(flatten)]
    common: Common,
}

fn traffic(text: &str) -> Result<Value, &'static str> {
    let share = |share: &str| {
        let (range, weight) = share.rsplit_once('=')?;
        Some((range.trim().to_owned(), weight.trim().trim_end_matches('%').parse::<Number>().ok()?.into()))
    };
    match text {
        "" => Ok(Value::Null),
        _ => text
            .split(',')
            .map(share)
            .collect::<Option<Map<_, _>>>()
            .map(Into::into)
            .ok_or("write it like 1.x=95,2.x=5"),
    }
}

#[derive(clap::Args)]
pub struct Deprecate {
    /// NAME or NAMESPACE/NAME
    agent: AgentId,
    /// Only these versions, such as 1.x [default: all]
    #[arg(long, value_name = "RANGE")]
    version: Option<String>,
    #[arg(long)]
    reason: Option<String>,
    /// A date, or a time such as 2027-06-30T12:00:00Z
    #[arg(long, value_name = "TIME")]
    sunset: Option<String>,
    /// The agent to use instead: NAMESPACE/NAME, or a name in the same namespace
    #[arg(long, value_name = "AGENT")]
    successor: Option<String>,
    /// Take the deprecation back
    #[arg(long, conflicts_with_all = ["version", "reason", "sunset", "successor"])]
    undo: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct Drain {
    /// NAME or NAMESPACE/NAME
    agent: AgentId,
    /// Only this instance [default: all]
    #[arg(long)]
    instance: Option<String>,
    /// Only the instances of these versions, such as 1.x
    #[arg(long, value_name = "RANGE", value_parser = VersionRange::parse)]
    version: Option<VersionRange>,
    /// Put them back
    #[arg(long)]
    undo: bool,
    #[command(flatten)]
    common: Common,
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Set(set) => set.run().await,
            Self::Deprecate(Deprecate { agent, version, reason, sunset, successor, undo, common }) => {
                let qualified = |name: String| {
                    if name.contains('/') { name } else { format!("{}/{name}", agent.namespace()) }
                };
                let deprecation = json!({"version": version, "reason": reason, "sunset": sunset, "successor": successor.map(qualified)});
                let done = format!("{agent} {}.", if undo { "is not deprecated" } else { "is deprecated" });
                let earlier = present(&common, &agent).await?["deprecation"].take();
                let change = json!({"deprecation": (!undo).then_some(deprecation)});
                common.change(Method::PATCH, &format!("/v1/agents/{agent}"), change, done).await?;
                if !undo && !earlier.is_null() {
                    output::note(format!("note: an agent has one deprecation, and this replaces {earlier}"));
                }
                Ok(())
            }
            Self::Drain(drain) => drain.run().await,
        }
    }
}

/// The agent before a change, or null if there is none. The change then fails, and says so.
async fn present(common: &Common, agent: &AgentId) -> anyhow::Result<Value> {
    Ok(common.connection.open()?.find(&format!("/v1/agents/{agent}")).await?.unwrap_or_default())
}

/// A misspelt tool, or one that is left out, would be open to all without a word.
fn warn_of_gaps(server: &Value, rules: &Map<String, Value>) {
    for tool in rules.keys().filter(|tool| !items(&server["skills"]).iter().any(|it| it["id"] == **tool)) {
        output::note(format!("warning: its card has no tool {tool}"));
    }
    let earlier = server["toolCallers"].as_object().into_iter().flat_map(Map::keys);
    for tool in earlier.filter(|tool| !rules.contains_key(*tool)) {
        output::note(format!("warning: this lifts the rule for {tool}"));
    }
}

impl Set {
    async fn run(self) -> anyhow::Result<()> {
        let Self { agent, owner, contact, visibility, traffic, callers, tool_callers, common } = self;
        let mut tools = Map::new();
        for rule in tool_callers.iter().filter(|rule| !rule.is_empty()) {
            let Some((tool, namespaces)) = rule.rsplit_once('=') else {
                anyhow::bail!("write --tool-callers as TOOL=NAMESPACE,…")
            };
            tools.insert(tool.into(), list(namespaces.into()));
        }
        if !tools.is_empty() {
            warn_of_gaps(&present(&common, &agent).await?, &tools);
        }
        let fields = [
            ("owner", unless_empty(owner, Value::from)),
            ("contact", unless_empty(contact, Value::from)),
            ("visibility", visibility.map(Value::from)),
            ("traffic", traffic),
            ("callers", unless_empty(callers, list)),
            (
                "toolCallers",
                (!tool_callers.is_empty()).then(|| json!(Some(tools).filter(|tools| !tools.is_empty()))),
            ),
        ];
        let change =
            Map::from_iter(fields.into_iter().filter_map(|(field, value)| Some((field.into(), value?))));
        ensure!(!change.is_empty(), "give a flag with what to change, such as --owner");
        common
            .change(Method::PATCH, &format!("/v1/agents/{agent}"), change.into(), format!("Changed {agent}."))
            .await
    }
}

impl Drain {
    async fn run(self) -> anyhow::Result<()> {
        let Self { agent, instance, version, undo, common } = self;
        let (client, path) = (common.connection.open()?, format!("/v1/agents/{agent}"));
        let detail = client.json(client.request(Method::GET, &path)).await?;
        let is_meant = |own: &&Value| {
            instance.as_ref().is_none_or(|id| own["id"] == **id)
                && version
                    .as_ref()
                    .is_none_or(|range| range.contains(crate::card::semver(&text(&own["version"])).as_ref()))
        };
        let ids =
            Vec::from_iter(items(&detail["instances"]).iter().filter(is_meant).map(|own| text(&own["id"])));
        ensure!(!ids.is_empty(), "{agent} has no such instance; `callsign show {agent}` lists them");
        let (method, done) = if undo { (Method::DELETE, "Put back") } else { (Method::PUT, "Drained") };
        for id in &ids {
            client
                .send(client.request(method.clone(), &format!("{path}/instances/{}/drain", path_segment(id))))
                .await?;
        }
        common.format.print(Ok(json!({"instances": ids, "drained": !undo})), |_| {
            ids.iter().try_for_each(|id| output::line(format!("{done} the instance {id} of {agent}.")))
        })
    }
}
