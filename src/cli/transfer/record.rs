//! The lines of an export. A field may be added with a default, but never renamed or removed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The member that names the kind of line, and tells it from a plain card.
pub const TAG: &str = "callsign";

/// The members of an agent that its owner sets, and that `PATCH` takes back as they are shown.
pub const SETTINGS: &[&str] =
    &["probe", "overlay", "owner", "contact", "callers", "toolCallers", "deprecation", "traffic"];

#[derive(Serialize, Deserialize)]
#[serde(tag = "callsign", rename_all = "lowercase")]
pub enum Record {
    Agent(Agent),
    Source(Source),
    /// As `PUT` takes it.
    Namespace(Map<String, Value>),
    Block {
        agent: String,
        reason: Option<String>,
    },
}

/// An approval or a rejection, as `POST …/review` takes it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Decision {
    pub digest: String,
    pub decision: String,
    pub reason: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Agent {
    pub namespace: String,
    pub name: String,
    pub visibility: String,
    /// The pushed ones. Crawled ones come back with their source.
    pub instances: Vec<Instance>,
    /// What an agent without instances shows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_card: Option<String>,
    /// Those of the [`SETTINGS`] that it has.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub settings: Map<String, Value>,
    /// Only in a namespace under review. Claims without a decision wait.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub decisions: Vec<Decision>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    pub id: String,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    pub ttl: Option<String>,
    #[serde(default)]
    pub drained: bool,
    pub card_source: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    /// The original as a string, which keeps its bytes, and with them its digest and signatures.
    #[serde(default)]
    pub card: String,
}

#[derive(Serialize, Deserialize)]
pub struct Source {
    pub url: String,
    pub namespace: String,
    pub name: Option<String>,
    pub schedule: Option<String>,
    pub visibility: Option<String>,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe: Option<String>,
    /// By agent name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub edits: BTreeMap<String, Edit>,
}

/// What was done to a crawled agent, which a new crawl would not know.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Edit {
    pub visibility: Option<String>,
    /// Instance ids.
    pub drained: Vec<String>,
    /// As in [`Agent::settings`].
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub settings: Map<String, Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub decisions: Vec<Decision>,
}
