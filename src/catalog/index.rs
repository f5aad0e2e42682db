//! The agents, and the ways to reach them without a scan.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::ops::{Bound, RangeInclusive};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use compact_str::CompactString;
use foldhash::{HashMap, HashSet};

use crate::model::{Agent, AgentId, Caller, Edition, Rank, Visibility};
use crate::search::{DocId, Search};

/// An agent's place in the index, which it keeps while it exists.
pub(super) type Slot = u32;

/// A set of agents that the index can list.
#[derive(Clone, Copy, Hash)]
pub(super) enum Group<'a> {
    All,
    Namespace(&'a str),
    Skill(&'a str),
    Tag(&'a str),
    Source(&'a str),
}

#[derive(Default)]
pub struct Index {
    slots: Vec<Option<Arc<Agent>>>,
    free: Vec<Slot>,
    by_id: HashMap<AgentId, Slot>,
    in_order: BTreeMap<AgentId, Slot>,
    by_document: HashMap<DocId, Slot>,
    /// Hash of a group, rank and slot. With the healthiest of a group first, resolving can stop early.
    /// Two groups may share a hash, so callers test each agent that they get.
    members: BTreeSet<(u64, Rank, Slot)>,
    hasher: foldhash::quality::RandomState,
    tally: Tally,
}

#[derive(Default)]
struct Tally {
    public: usize,
    private: BTreeMap<CompactString, usize>,
    leases: usize,
}

impl Index {
    /// Whatever its visibility.
    pub fn get(&self, id: &str) -> Option<&Arc<Agent>> {
        self.at(*self.by_id.get(id)?)
    }

    /// All of them, whatever their visibility, in no order.
    pub fn all(&self) -> impl Iterator<Item = &Arc<Agent>> {
        self.slots.iter().flatten()
    }

    /// All of them, whatever their visibility, starting anywhere.
    pub fn shuffled(&self) -> impl Iterator<Item = &Arc<Agent>> {
        let (front, back) = self.slots.split_at(fastrand::usize(..=self.slots.len()));
        back.iter().chain(front).flatten()
    }

    /// Those with an id after `after`, whatever their visibility, in order.
    pub fn after(&self, after: &str) -> impl Iterator<Item = &Arc<Agent>> + use<'_> {
        let range = self.in_order.range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
        range.filter_map(|(_, &slot)| self.at(slot))
    }

    /// Those that have an instance from `source`.
    pub fn crawled_from<'a>(&'a self, source: &'a str) -> impl Iterator<Item = &'a Arc<Agent>> {
        self.group(Group::Source(source)).filter(move |agent| sources(agent).any(|id| id == source))
    }

    pub fn count(&self, caller: &Caller) -> usize {
        let own = self.tally.private.iter().filter(|(namespace, _)| caller.belongs_to(namespace));
        self.tally.public + own.map(|(_, count)| count).sum::<usize>()
    }

    pub fn leases(&self) -> usize {
        self.tally.leases
    }

    pub fn documents(&self) -> impl Iterator<Item = DocId> {
        self.by_document.keys().copied()
    }

    pub(super) fn with_document(&self, document: DocId) -> Option<&Arc<Agent>> {
        self.at(*self.by_document.get(&document)?)
    }

    pub(super) fn group(&self, group: Group) -> impl Iterator<Item = &Arc<Agent>> + use<'_> {
        let hash = self.hasher.hash_one(group);
        let members = self.members.range((hash, Rank::Confirmed, 0)..=(hash, Rank::Down, Slot::MAX));
        members.filter_map(|&(_, _, slot)| self.at(slot))
    }

    /// The members of `group` whose best rank is `rank`, within `slots`.
    pub(super) fn ranked(
        &self,
        group: Group,
        rank: Rank,
        slots: RangeInclusive<Slot>,
    ) -> impl Iterator<Item = (Slot, &Arc<Agent>)> + use<'_> {
        let hash = self.hasher.hash_one(group);
        let members = self.members.range((hash, rank, *slots.start())..=(hash, rank, *slots.end()));
        members.filter_map(|&(_, _, slot)| Some((slot, self.at(slot)?)))
    }

    fn at(&self, slot: Slot) -> Option<&Arc<Agent>> {
        self.slots[slot as usize].as_ref()
    }

    /// Adds, replaces or removes an agent, here and in `search`.
    pub fn set(&mut self, id: &AgentId, agent: Option<Arc<Agent>>, search: &Search) {
        let slot = self.by_id.get(id).copied().unwrap_or_else(|| self.admit(id));
        let old = std::mem::replace(&mut self.slots[slot as usize], agent.clone());
        let kept: HashSet<DocId> = agent
            .iter()
            .flat_map(|agent| agent.editions())
            .map(|edition| self.publish(edition, id, slot, search))
            .collect();

        if let Some(old) = &old {
            for membership in self.memberships(old, slot) {
                self.members.remove(&membership);
            }
            self.tally.count(old, -1);
            for document in old.editions().filter_map(|edition| edition.document.get()) {
                if !kept.contains(document) && self.by_document.remove(document).is_some() {
                    search.remove(*document);
                }
            }
        }
        if let Some(agent) = &agent {
            self.members.extend(self.memberships(agent, slot));
            self.tally.count(agent, 1);
        } else {
            self.by_id.remove(id);
            self.in_order.remove(id);
            self.free.push(slot);
        }
    }

    fn admit(&mut self, id: &AgentId) -> Slot {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            (self.slots.len() - 1) as Slot
        });
        self.by_id.insert(id.clone(), slot);
        self.in_order.insert(id.clone(), slot);
        slot
    }

    fn publish(&mut self, edition: &Edition, id: &AgentId, slot: Slot, search: &Search) -> DocId {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        *edition.document.get_or_init(|| {
            let document = NEXT.fetch_add(1, Ordering::Relaxed);
            self.by_document.insert(document, slot);
            search.put(document, id.name(), edition.card.clone());
            document
        })
    }

    fn memberships(&self, agent: &Agent, slot: Slot) -> Vec<(u64, Rank, Slot)> {
        let mut editions: Vec<&Arc<Edition>> = agent.editions().collect();
        editions.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let skills = editions.iter().flat_map(|edition| &edition.skill_keys).map(|key| Group::Skill(key));
        let tags = editions.iter().flat_map(|edition| &edition.tag_keys).map(|key| Group::Tag(key));
        let groups = [Group::All, Group::Namespace(agent.id.namespace())].into_iter();
        let groups = groups.chain(skills).chain(tags).chain(sources(agent).map(Group::Source));
        groups.map(|group| (self.hasher.hash_one(group), agent.rank, slot)).collect()
    }
}

fn sources(agent: &Agent) -> impl Iterator<Item = &str> {
    agent.instances.iter().filter_map(|instance| Some(instance.record.owner.as_ref()?.source.as_str()))
}

impl Tally {
    fn count(&mut self, agent: &Agent, sign: isize) {
        let add = |counter: &mut usize| *counter = counter.wrapping_add_signed(sign);
        match agent.record.visibility {
            Visibility::Public => add(&mut self.public),
            Visibility::Private => {
                let count = self.private.entry(agent.id.namespace().into()).or_default();
                add(count);
                if *count == 0 {
                    self.private.remove(agent.id.namespace());
                }
            }
        }
        agent
            .instances
            .iter()
            .filter(|instance| instance.record.ttl.is_some())
            .for_each(|_| add(&mut self.leases));
    }
}
