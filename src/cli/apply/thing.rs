//! The things that a set can make, and how each is found in the registry.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::cli::client::{Client, Error};
use crate::cli::output::{items, text};

const AT_ONCE: usize = 16;

/// In the order in which they are made: restrictions first, and an agent before its settings.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Thing {
    Namespace(String),
    Webhook(String),
    /// An agent's id and an instance's.
    Instance(String, String),
    Source(String),
    /// An agent's id and a field of its `PATCH`.
    Setting(String, String),
}

/// The registry keeps these lines, so their form stays.
impl fmt::Display for Thing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Namespace(name) => write!(f, "namespace {name}"),
            Self::Webhook(id) => write!(f, "webhook {id}"),
            Self::Instance(agent, id) => write!(f, "instance {agent} {id}"),
            Self::Source(id) => write!(f, "source {id}"),
            Self::Setting(agent, field) => write!(f, "agent {agent} {field}"),
        }
    }
}

impl Thing {
    /// `None` for a kind that a later release has added.
    pub fn parse(line: &str) -> Option<Self> {
        Some(match Vec::from_iter(line.split(' '))[..] {
            ["namespace", name] => Self::Namespace(name.into()),
            ["webhook", id] => Self::Webhook(id.into()),
            ["instance", agent, id] => Self::Instance(agent.into(), id.into()),
            ["source", id] => Self::Source(id.into()),
            ["agent", agent, field] => Self::Setting(agent.into(), field.into()),
            _ => return None,
        })
    }

    pub fn agent(&self) -> Option<&str> {
        if let Self::Instance(agent, _) | Self::Setting(agent, _) = self { Some(agent) } else { None }
    }
}

/// What the registry has now, as its API shows it.
pub struct Present {
    pub namespaces: BTreeMap<String, Value>,
    pub sources: BTreeMap<String, Value>,
    pub agents: BTreeMap<String, Value>,
    webhooks: BTreeMap<String, Value>,
}

impl Present {
    /// Reads all that it takes to judge `things`. Only an admin can list webhooks.
    pub async fn read(client: &Client, things: &BTreeSet<Thing>, is_admin: bool) -> Result<Self, Error> {
        let by = |key: &str, all: &[Value]| {
            BTreeMap::from_iter(all.iter().map(|item| (text(&item[key]), item.clone())))
        };
        let webhooks = if is_admin { client.find("/v1/webhooks").await? } else { None };
        let find = async |id: &str| {
            Ok(client.find(&format!("/v1/agents/{id}")).await?.map(|agent| (id.to_owned(), agent)))
        };
        let ids = BTreeSet::from_iter(things.iter().filter_map(Thing::agent));
        let agents: Vec<_> = stream::iter(ids).map(find).buffered(AT_ONCE).try_collect().await?;
        Ok(Self {
            namespaces: by("name", &client.listing("/v1/namespaces", &[]).await?),
            sources: by("id", &client.listing("/v1/sources", &[]).await?),
            agents: agents.into_iter().flatten().collect(),
            webhooks: by("id", items(&webhooks.unwrap_or_default()["items"])),
        })
    }

    /// The members of `thing` that a manifest can state, or null if it does not exist.
    pub fn shown(&self, thing: &Thing) -> Value {
        let only = |item: Option<&Value>, members: &[&str]| {
            item.map_or(Value::Null, |item| members.iter().map(|&name| (name, item[name].clone())).collect())
        };
        match thing {
            Thing::Namespace(name) => json!(self.namespaces.get(name)),
            Thing::Webhook(id) => only(self.webhooks.get(id), &["origin", "urlDigest", "filter", "format"]),
            Thing::Source(id) => {
                only(self.sources.get(id), &["name", "schedule", "visibility", "labels", "endpoint", "probe"])
            }
            Thing::Instance(agent, id) => {
                let all = self.agents.get(agent).map_or(&[][..], |agent| items(&agent["instances"]));
                only(all.iter().find(|own| own["id"] == **id), &["digest", "labels", "endpoint"])
            }
            Thing::Setting(agent, field) => {
                let own = self
                    .agents
                    .get(agent)
                    .filter(|agent| !items(&agent["inherited"]).contains(&json!(field)));
                own.map_or(Value::Null, |agent| agent[field].clone())
            }
        }
    }
}
