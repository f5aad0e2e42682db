//! An agent as an ARD entry.

use std::borrow::Cow;

use indexmap::IndexSet;
use serde_json::{Map, Value, json};

use super::server_card;
use super::site::Site;
use crate::app::{Representative, mirror, select};
use crate::card::signature::SignatureStatus;
use crate::views::CardUrl;

use crate::interop::answers::{clip, without_nulls};
use crate::model::{Agent, Edition, Kind};

pub const METADATA: [&str; 11] = [
    "id",
    "namespace",
    "kind",
    "health",
    "drained",
    "instances",
    "auth",
    "provider",
    "verified",
    "originalIdentifier",
    mirror::FLAG,
];
/// Schemas of ARD 0.9 refuse any other number.
const QUERIES: std::ops::RangeInclusive<usize> = 2..=5;

pub struct ArdEntry<'a> {
    site: &'a Site,
    pub agent: &'a Agent,
    representative: Representative<'a>,
}

impl<'a> ArdEntry<'a> {
    pub fn new(site: &'a Site, agent: &'a Agent) -> Self {
        Self { site, agent, representative: Representative::of(agent) }
    }

    pub fn edition(&self) -> &'a Edition {
        self.representative.edition
    }

    /// Roughly the bytes of [`Self::to_json`].
    pub fn weight(&self) -> usize {
        let card = &self.edition().card;
        let words = card.skills.iter().flat_map(|skill| skill.tags.iter().chain([&*skill.id]));
        512 + card.name.len()
            + card.description.len().min(2000)
            + words.map(|word| word.len() + 3).sum::<usize>()
    }

    pub fn identifier(&self) -> Cow<'a, str> {
        self.site.publisher.identify(self.agent)
    }

    pub fn media_type(&self) -> &'static str {
        match self.agent.record.kind {
            Kind::A2a => "application/a2a-agent-card+json",
            Kind::Mcp => server_card::MEDIA_TYPE,
        }
    }

    pub fn url(&self) -> String {
        let (public_url, agent) = (&self.site.public_url, &self.agent.id);
        match self.agent.record.kind {
            Kind::A2a => CardUrl { public_url, agent, instance: None }.to_string(),
            Kind::Mcp => format!("{public_url}/ard/servers/{agent}/server-card"),
        }
    }

    pub fn capabilities(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.edition().card.skills.iter().map(|skill| skill.id.as_str())
    }

    pub fn tags(&self) -> IndexSet<&'a str> {
        self.edition().card.skills.iter().flat_map(|skill| &skill.tags).collect()
    }

    /// Every skill's first example comes before any skill's second.
    pub fn queries(&self) -> Option<IndexSet<String>> {
        let skills = &self.edition().card.skills;
        let mut queries = IndexSet::new();
        for example in
            (0..*QUERIES.end()).flat_map(|at| skills.iter().filter_map(move |it| it.examples.get(at)))
        {
            queries.insert(clip(example, 300));
            if queries.len() == *QUERIES.end() {
                break;
            }
        }
        QUERIES.contains(&queries.len()).then_some(queries)
    }

    /// The value of one of [`METADATA`], which is null where the entry has none.
    pub fn metadata(&self, key: &str) -> Value {
        let (agent, edition) = (self.agent, self.edition());
        match key {
            "id" => json!(agent.id),
            "namespace" => json!(agent.id.namespace()),
            "kind" => json!(agent.record.kind),
            // ARD has no resolve step that would hold back an agent that is drained, or past its sunset.
            "health" => json!(self.representative.availability.as_health()),
            "drained" => json!(self.representative.is_drained()),
            "instances" => json!(select::count_eligible(agent)),
            "auth" => json!(self.auth().join(",")),
            "provider" => json!(edition.card.provider.as_ref().map(|it| clip(&it.organization, 200))),
            "verified" => json!(edition.signature().status == SignatureStatus::Verified),
            "originalIdentifier" => {
                json!(agent.record.identifier.as_deref().filter(|id| *id != self.identifier()))
            }
            mirror::FLAG => json!(mirror::is_offered(agent)),
            _ => Value::Null,
        }
    }

    pub fn auth(&self) -> Vec<&'static str> {
        self.edition().auth.iter().map(|kind| kind.as_str()).collect()
    }

    pub fn to_json(&self) -> Value {
        let card = &self.edition().card;
        let metadata = Map::from_iter(METADATA.map(|key| (key.to_owned(), self.metadata(key))));
        without_nulls(json!({
            "identifier": self.identifier(),
            "displayName": card.name,
            "type": self.media_type(),
            "url": self.url(),
            "description": clip(&card.description, 2000),
            "version": Some(&card.version).filter(|version| !version.is_empty()),
            "updatedAt": self.agent.record.updated_at,
            "capabilities": Vec::from_iter(self.capabilities()),
            "tags": self.tags(),
            "representativeQueries": self.queries(),
            "metadata": without_nulls(metadata.into()),
        }))
    }
}
