//! An agent: a name and its instances. A value never changes; a write makes a new one.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::{
    AgentId, CardRecord, Claims, Edition, Governance, Health, Instance, Instances, Overlay, ProbePolicy,
    Rank, Review, Time,
};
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
        edition.amend(|by| (by.overlay, by.substitute) = (self.overlay.clone(), substitute))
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
            && Review::serves_like(self.governance().review.as_ref(), other.governance().review.as_ref())
    }
}

#[derive(Debug)]
pub struct Agent {
    pub id: AgentId,
    pub record: AgentRecord,
    pub instances: Instances,
    /// The card that stands for the agent.
    pub shown: Arc<Edition>,
    /// The health of the agent's best instance. Drained instances count only when there is no other.
    pub rank: Rank,
    /// A digest by which the catalog counts alike agents as one. It is worked out when first needed.
    pub outline: OnceLock<Option<u64>>,
}

impl Agent {
    /// The card `last` is shown if there is no instance.
    pub fn new(id: AgentId, mut record: AgentRecord, instances: Instances, last: Arc<Edition>) -> Self {
        record.last_card = instances.is_empty().then(|| last.record.clone());
        let leaders = instances.leaders();
        let shown = foremost(&leaders)
            .map_or_else(|| record.amend(&last.at(None)), |instance| instance.edition.clone());
        let rank = healthiest(&leaders).map_or(Rank::Down, |best| best.rank);
        Self { id, record, instances, shown, rank, outline: OnceLock::new() }
    }

    /// The agent with another record and other instances.
    pub fn rebuilt(&self, record: AgentRecord, instances: Instances) -> Self {
        Self::new(self.id.clone(), record, instances, self.shown.clone())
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

    /// The instance whose card is shown.
    pub fn foremost(&self) -> Option<&Arc<Instance>> {
        foremost(&self.instances.leaders())
    }

    /// The instance whose health the agent shows.
    pub fn healthiest(&self) -> Option<&Arc<Instance>> {
        healthiest(&self.instances.leaders())
    }

    /// The shown card, as clients should act on it.
    pub fn served_card(&self) -> Card {
        self.foremost().map_or_else(|| Card::clone(&self.shown.card), |instance| instance.served_card())
    }

    /// The instance for a client that is about to call. It passes over a newer version that is drained or deprecated,
    /// or that has a smaller share of the traffic.
    pub fn instance_to_call(&self) -> Option<&Arc<Instance>> {
        let (mut leaders, governance) = (self.instances.leaders(), self.record.governance());
        if governance.deprecation.is_some() || governance.traffic.is_some() {
            let is_current =
                |own: &&Arc<Instance>| own.is_available() && self.deprecation_of(&own.edition).is_none();
            let mut current = Vec::from_iter(self.instances.iter().filter(is_current));
            if let Some(largest) = current.iter().map(|own| self.traffic_weight(&own.edition)).max() {
                current.retain(|own| self.traffic_weight(&own.edition) == largest);
                leaders = current;
            }
        }
        let newest = leaders.iter().find(|instance| instance.is_available());
        newest.and_then(|newest| best_like(&leaders, newest)).or_else(|| self.foremost())
    }

    /// The card of [`Self::instance_to_call`].
    pub fn card_to_call(&self) -> Card {
        self.instance_to_call().map_or_else(|| self.served_card(), |instance| instance.served_card())
    }

    /// Whether it has instances, and all of them are out of rotation.
    pub fn is_drained(&self) -> bool {
        self.healthiest().is_some_and(|best| best.record.drained)
    }

    pub fn health(&self) -> Health {
        self.rank.health()
    }

    /// The agent's cards. A card that several instances run comes once for each.
    pub fn editions(&self) -> impl Iterator<Item = &Arc<Edition>> {
        let last = self.instances.is_empty().then_some(&self.shown);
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
            return Some(&self.shown).filter(|last| last.record.digest == digest && wanted(last));
        }
        Some(&self.instances.find_by_card(digest, |instance| wanted(&instance.edition))?.edition)
    }
}

/// The instance with the best rank, among those in rotation if there are any.
fn healthiest<'a>(leaders: &[&'a Arc<Instance>]) -> Option<&'a Arc<Instance>> {
    leaders.iter().copied().min_by_key(|instance| (instance.record.drained, instance.rank))
}

/// The newest instance that is not down, else the newest.
fn foremost<'a>(leaders: &[&'a Arc<Instance>]) -> Option<&'a Arc<Instance>> {
    best_like(leaders, leaders.iter().find(|instance| instance.rank != Rank::Down).or(leaders.first())?)
}

/// The healthiest instance in rotation with the version of `one`, else the healthiest with that version.
fn best_like<'a>(leaders: &[&'a Arc<Instance>], one: &Instance) -> Option<&'a Arc<Instance>> {
    let equals = leaders.iter().copied().filter(|other| other.edition.newness() == one.edition.newness());
    equals.min_by_key(|instance| (!instance.is_available(), instance.rank))
}
