//! An agent: a name and its instances. A value never changes; a write makes a new one.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::{AgentId, CardRecord, Edition, Health, Instance, Rank, Time};
use crate::card::{Card, Skill};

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
    /// The card that it goes on showing while it has no instance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_card: Option<Arc<CardRecord>>,
}

#[derive(Debug)]
pub struct Agent {
    pub id: AgentId,
    pub record: AgentRecord,
    /// Newest version first.
    pub instances: Box<[Arc<Instance>]>,
    /// The card that stands for the agent.
    pub shown: Arc<Edition>,
    /// That of its best instance. Drained ones count only when there is no other.
    pub rank: Rank,
    /// What the catalog groups it by when it counts, once it has.
    pub outline: OnceLock<Option<u64>>,
}

impl Agent {
    /// `last` is shown if there is no instance.
    pub fn new(
        id: AgentId,
        mut record: AgentRecord,
        mut instances: Vec<Arc<Instance>>,
        last: Arc<Edition>,
    ) -> Self {
        instances
            .sort_by(|a, b| b.edition.newness().cmp(&a.edition.newness()).then_with(|| a.id().cmp(b.id())));
        record.last_card = instances.is_empty().then(|| last.record.clone());
        let shown = foremost(&instances).map_or(last, |instance| instance.edition.clone());
        let rank =
            instances.iter().map(|i| (i.record.drained, i.rank)).min().map_or(Rank::Down, |best| best.1);
        Self { id, record, instances: instances.into(), shown, rank, outline: OnceLock::new() }
    }

    /// The agent with another record and other instances.
    pub fn rebuilt(&self, record: AgentRecord, instances: Vec<Arc<Instance>>) -> Self {
        Self::new(self.id.clone(), record, instances, self.shown.clone())
    }

    /// The agent with `instance` in place of the one with its id.
    pub fn with(&self, instance: Instance) -> Self {
        let mut instances = self.instances_except(instance.id());
        instances.push(Arc::new(instance));
        self.rebuilt(self.record.clone(), instances)
    }

    pub fn without(&self, instance: &str, now: Time) -> Self {
        let instances = self.instances_except(instance);
        let updated_at = if instances.is_empty() { now } else { self.record.updated_at };
        self.rebuilt(AgentRecord { updated_at, ..self.record.clone() }, instances)
    }

    pub fn instances_except(&self, id: &str) -> Vec<Arc<Instance>> {
        self.instances.iter().filter(|instance| instance.id() != id).cloned().collect()
    }

    pub fn instance(&self, id: &str) -> Option<&Arc<Instance>> {
        self.instances.iter().find(|instance| instance.id() == id)
    }

    /// The instance whose card is shown.
    pub fn foremost(&self) -> Option<&Arc<Instance>> {
        foremost(&self.instances)
    }

    /// The shown card, as clients should act on it.
    pub fn served_card(&self) -> Card {
        self.foremost().map_or_else(|| Card::clone(&self.shown.card), |instance| instance.served_card())
    }

    /// The card for a client that is about to call. It passes over a newer version that is drained.
    pub fn card_to_call(&self) -> Card {
        let newest = self.instances.iter().find(|instance| instance.is_available());
        let best = newest.and_then(|newest| best_like(&self.instances, newest));
        best.map_or_else(|| self.served_card(), |instance| instance.served_card())
    }

    /// Whether it has instances, and all of them are out of rotation.
    pub fn is_drained(&self) -> bool {
        !self.instances.is_empty() && self.instances.iter().all(|instance| instance.record.drained)
    }

    pub fn health(&self) -> Health {
        self.rank.health()
    }

    /// Its cards. One that several instances run comes once for each.
    pub fn editions(&self) -> impl Iterator<Item = &Arc<Edition>> {
        let last = self.instances.is_empty().then_some(&self.shown);
        self.instances.iter().map(|instance| &instance.edition).chain(last)
    }

    /// Those of all its [`Self::editions`].
    pub fn skills(&self) -> impl Iterator<Item = &Skill> {
        self.editions().flat_map(|edition| &edition.card.skills)
    }

    pub fn edition(&self, record: &CardRecord) -> Option<&Arc<Edition>> {
        self.editions().find(|edition| *edition.record == *record)
    }
}

/// The newest that is not down, else the newest.
fn foremost(instances: &[Arc<Instance>]) -> Option<&Arc<Instance>> {
    best_like(instances, instances.iter().find(|instance| instance.rank != Rank::Down).or(instances.first())?)
}

/// The healthiest instance in rotation with the version of `one`, else the healthiest with that version.
fn best_like<'a>(instances: &'a [Arc<Instance>], one: &Instance) -> Option<&'a Arc<Instance>> {
    let equals = instances.iter().filter(|other| other.edition.newness() == one.edition.newness());
    equals.min_by_key(|instance| (!instance.is_available(), instance.rank))
}
