//! Changing the index, at a cost that follows the change and not the size of the fleet or of the agent.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use imbl::{OrdMap, ordmap};

use super::group::{self, Key};
use super::index::{Index, SLOT_BITS, Slot, serial_of};
use crate::model::{Agent, AgentId, Edition};
use crate::search::{CardChange, DocId};

/// What only changes have to know about the index.
#[derive(Clone, Default)]
pub(super) struct Ledger {
    free_slots: imbl::Vector<Slot>,
    /// All copies share it, so that one which is dropped leaves no number to be used again.
    documents_made: Arc<AtomicU64>,
    /// Several instances may put their agent in one group.
    memberships: Repeats<(Key, Slot)>,
    /// Several instances may run one card.
    documents: Repeats<DocId>,
}

/// Counts how often a member of a set was added again, so that it is removed only with its last holder.
#[derive(Clone, Default)]
struct Repeats<T: Ord>(OrdMap<T, u32>);

impl<T: Ord + Clone> Repeats<T> {
    fn hold(&mut self, member: T) {
        *self.0.entry(member).or_default() += 1;
    }

    /// Returns whether that was the member's last holder.
    fn release(&mut self, member: T) -> bool {
        let ordmap::Entry::Occupied(mut repeats) = self.0.entry(member) else { return true };
        *repeats.get_mut() -= 1;
        if *repeats.get() == 0 {
            repeats.remove();
        }
        false
    }
}

/// What one state of an agent gives the index, leaving out the instances that it shares with another state.
#[derive(Default)]
struct Contribution<'a> {
    groups: Vec<Key>,
    cards: Vec<&'a Edition>,
    leases: usize,
}

impl<'a> Contribution<'a> {
    fn of(agent: Option<&'a Agent>, other: Option<&'a Agent>) -> Self {
        let Some(agent) = agent else { return Self::default() };
        let last_card = agent.instances.is_empty().then_some(&*agent.newest);
        let mut own = Self { groups: group::of_agent(agent), cards: Vec::from_iter(last_card), leases: 0 };
        for instance in agent.instances_not_in(other) {
            own.groups.extend(group::of_instance(instance));
            own.cards.push(&instance.edition);
            own.leases += usize::from(instance.record.ttl.is_some());
        }
        own
    }
}

impl Index {
    /// Adds, replaces or removes an agent, and adds to `cards` what the search index has to follow.
    /// Returns the groups of the agent and of its new or changed instances.
    pub(super) fn set(
        &mut self,
        id: &AgentId,
        agent: Option<Arc<Agent>>,
        cards: &mut Vec<CardChange>,
    ) -> Vec<Key> {
        let slot = self.by_id.get(id).copied().unwrap_or_else(|| self.admit(id));
        let old = self.slots.set(slot as usize, agent.clone());
        let (old, new) = (old.as_deref(), agent.as_deref());
        let (added, removed) = (Contribution::of(new, old), Contribution::of(old, new));
        // Adding comes first, so that what both states have is never touched.
        for &key in &added.groups {
            if (old.is_some() && self.groups.contains(key, slot)) || !self.groups.insert(key, slot) {
                self.ledger.memberships.hold((key, slot));
            }
        }
        added.cards.iter().for_each(|card| self.add_card(card, id, slot, cards));
        for &key in &removed.groups {
            if self.ledger.memberships.release((key, slot)) {
                self.groups.remove(key, slot);
            }
        }
        removed.cards.iter().for_each(|card| self.remove_card(card, cards));
        self.leases = self.leases + added.leases - removed.leases;
        if agent.is_none() {
            self.by_id.remove(id);
            self.ledger.free_slots.push_back(slot);
        }
        added.groups
    }

    fn admit(&mut self, id: &AgentId) -> Slot {
        let slot = self.ledger.free_slots.pop_back().unwrap_or_else(|| {
            self.slots.push_back(None);
            (self.slots.len() - 1) as Slot
        });
        self.by_id.insert(id.clone(), slot);
        slot
    }

    fn add_card(&mut self, edition: &Edition, id: &AgentId, slot: Slot, cards: &mut Vec<CardChange>) {
        for (document, card) in edition.documents() {
            let document = *document.get_or_init(|| {
                let serial = self.ledger.documents_made.fetch_add(1, Ordering::Relaxed) + 1;
                serial << SLOT_BITS | DocId::from(slot)
            });
            if self.has_document(document) {
                self.ledger.documents.hold(document);
                continue;
            }
            self.documents.insert(serial_of(document));
            cards.push(CardChange::put(document, id.name(), card.clone()));
            if let Some(version) = &edition.version {
                *self.versions.entry(version.clone()).or_default() += 1;
            }
        }
    }

    fn remove_card(&mut self, edition: &Edition, cards: &mut Vec<CardChange>) {
        for document in edition.document_ids().filter(|&own| self.ledger.documents.release(own)) {
            self.documents.remove(serial_of(document));
            cards.push(CardChange::Remove(document));
            if let Some(version) = &edition.version
                && let ordmap::Entry::Occupied(mut count) = self.versions.entry(version.clone())
            {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                }
            }
        }
    }
}
