//! An agent: a name and its instances. A value never changes; a write makes a new one.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use serde::{Deserialize, Serialize};

use super::{
    AgentId, CardRecord, Claims, Edition, Governance, Instance, Instances, Overlay, ProbePolicy, Review,
    Time, ToolViews,
};
use crate::card::Skill;

words! {
    Kind { A2a = "a2a", Mcp = "mcp" }
}

words! {
    Visibility { Public = "public", Private = "private" }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentRecord {
    pub kind: Kind,
    pub visibility: Visibility,
    pub created_at: Time,
    /// When it last got a new card, or lost its last instance.
    pub updated_at: Time,
    /// For an agent that a crawl created: the origin that served its card.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Box<str>>,
    /// For an agent from another catalogue: its identifier there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identifier: Option<Box<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub probe: Option<Arc<ProbePolicy>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overlay: Option<Arc<Overlay>>,
    /// Read it with [`Self::governance`], and change it with [`Self::govern`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub governance: Option<Arc<Governance>>,
    /// The card that it goes on showing while it has no instance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_card: Option<Arc<CardRecord>>,
    #[serde(flatten)]
    pub unknown: super::UnknownFields,
}

impl AgentRecord {
    /// `edition` with what the agent lays over all its cards.
    pub fn amend(&self, edition: &Arc<Edition>) -> Arc<Edition> {
        let review = self.governance().review.as_ref();
        let substitute = review.and_then(|review| review.substitute(&self.claims_digest(edition)).cloned());
        edition.amend(|by| {
            (by.overlay, by.substitute) = (self.overlay.clone(), substitute);
            by.tool_callers.clone_from(&self.governance().tool_callers);
        })
    }

    /// The digest of what `edition` claims under this record's overlay.
    pub fn claims_digest(&self, edition: &Edition) -> String {
        if edition.amendments().and_then(|by| by.overlay.as_ref()) == self.overlay.as_ref() {
            return edition.claims_digest().into();
        }
        Claims::of(edition, self.overlay.as_deref()).digest()
    }

    /// Whether [`Self::amend`] gives the same for both.
    fn amends_like(&self, other: &Self) -> bool {
        self.overlay == other.overlay
            && self.governance().tool_callers == other.governance().tool_callers
            && Review::serves_like(self.governance().review.as_ref(), other.governance().review.as_ref())
    }
}

#[derive(Debug)]
pub struct Agent {
    pub id: AgentId,
    pub record: AgentRecord,
    pub instances: Instances,
    /// The card of its newest version, or the last one that it had. The catalog decides which card stands for it.
    pub newest: Arc<Edition>,
    /// A digest by which the catalog counts alike agents as one. It is 0 until it is first needed.
    pub outline: AtomicU64,
    pub(super) tool_views: ToolViews,
}

impl Agent {
    /// The card `last` is shown if there is no instance.
    pub fn new(id: AgentId, mut record: AgentRecord, instances: Instances, last: Arc<Edition>) -> Self {
        record.last_card = instances.is_empty().then(|| last.record.clone());
        let newest = instances.newest().map_or_else(|| record.amend(&last.at(None)), |it| it.edition.clone());
        Self { id, record, instances, newest, outline: AtomicU64::new(0), tool_views: ToolViews::default() }
    }

    /// The same state, with other forms of its cards.
    pub(super) fn showing(&self, instances: Instances, newest: Arc<Edition>) -> Self {
        let (id, record) = (self.id.clone(), self.record.clone());
        Self { id, record, instances, newest, outline: AtomicU64::new(0), tool_views: ToolViews::default() }
    }

    /// The agent with another record and other instances.
    pub fn rebuilt(&self, record: AgentRecord, instances: Instances) -> Self {
        Self::new(self.id.clone(), record, instances, self.newest.clone())
    }

    /// The state that follows an edit of the record. If that changes what is laid over the cards, every instance gets a
    /// new state too.
    pub fn edited(&self, edit: impl FnOnce(&mut AgentRecord)) -> Self {
        let mut record = self.record.clone();
        edit(&mut record);
        if record.amends_like(&self.record) {
            return self.rebuilt(record, self.instances.clone());
        }
        // Replicas that shared an edition go on sharing one.
        let mut editions = HashMap::new();
        let amended = self.instances.iter().map(|instance| {
            let edition = editions
                .entry(Arc::as_ptr(&instance.edition))
                .or_insert_with(|| record.amend(&instance.edition));
            Arc::new(Instance::new(instance.record.clone(), edition.clone(), Some(instance)))
        });
        let instances = amended.collect();
        self.rebuilt(record, instances)
    }

    /// The agent with `instance` in place of the one with its id.
    pub fn with(&self, instance: Instance) -> Self {
        let mut instances = self.instances.clone();
        instances.insert(Arc::new(instance));
        self.rebuilt(self.record.clone(), instances)
    }

    pub fn without(&self, instance: &str, now: Time) -> Self {
        let mut instances = self.instances.clone();
        instances.remove(instance);
        let updated_at = if instances.is_empty() { now } else { self.record.updated_at };
        self.rebuilt(AgentRecord { updated_at, ..self.record.clone() }, instances)
    }

    pub fn instance(&self, id: &str) -> Option<&Arc<Instance>> {
        self.instances.get(id)
    }

    /// The instances that `other`, an earlier or later state of this agent, lacks or has in another state.
    pub fn instances_not_in<'a>(&'a self, other: Option<&'a Self>) -> Vec<&'a Arc<Instance>> {
        self.instances.except(other.map(|other| &other.instances))
    }

    /// The agent's cards. A card that several instances run comes once for each.
    pub fn editions(&self) -> impl Iterator<Item = &Arc<Edition>> {
        let last = self.instances.is_empty().then_some(&self.newest);
        self.instances.iter().map(|instance| &instance.edition).chain(last)
    }

    /// The skills of all the agent's [`Self::editions`].
    pub fn skills(&self) -> impl Iterator<Item = &Skill> {
        self.editions().flat_map(|edition| &edition.card.skills)
    }

    /// The agent's card that was read from `record`, if it has that card.
    pub fn edition(&self, record: &CardRecord) -> Option<&Arc<Edition>> {
        self.find_edition(&record.digest, |edition| *edition.record == *record)
    }

    /// Whether one of the agent's cards has this digest.
    pub fn has_card(&self, digest: &str) -> bool {
        self.find_edition(digest, |_| true).is_some()
    }

    fn find_edition(&self, digest: &str, wanted: impl Fn(&Edition) -> bool) -> Option<&Arc<Edition>> {
        if self.instances.is_empty() {
            return Some(&self.newest).filter(|last| last.record.digest == digest && wanted(last));
        }
        Some(&self.instances.find_by_card(digest, |instance| wanted(&instance.edition))?.edition)
    }
}
