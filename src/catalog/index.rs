//! The agents, and the ways to reach them without a scan. A copy is cheap, and shares all that does not change.

use std::borrow::Cow;
use std::ops::Bound;
use std::sync::Arc;

use roaring::{MultiOps, RoaringBitmap};
use semver::Version;

use super::Filter;
use super::group::{self, Group, Key};
use super::indexer::Ledger;
use super::members::Members;
use super::serials::Serials;
use crate::model::{Agent, AgentId, Caller};
use crate::search::DocId;

/// An agent's place in the index, which it keeps while it exists.
pub(super) type Slot = u32;

/// A card's number in the search index ends in its agent's slot, so that a hit needs no table to find its agent.
pub(super) const SLOT_BITS: u32 = 24;

pub(super) fn slot_of(document: DocId) -> Slot {
    (document % (1 << SLOT_BITS)) as Slot
}

/// The start of a card's number. Unlike whole numbers these lie close together, which keeps a bitmap of them small.
pub(super) fn serial_of(document: DocId) -> u64 {
    document >> SLOT_BITS
}

/// [`Self::set`] makes every change to it.
#[derive(Clone, Default)]
pub struct Index {
    pub(super) slots: imbl::Vector<Option<Arc<Agent>>>,
    pub(super) by_id: imbl::OrdMap<AgentId, Slot>,
    pub(super) groups: Members,
    /// Each version in the fleet, with the number of cards that have it.
    pub(super) versions: imbl::OrdMap<Version, usize>,
    /// The [serials](serial_of) of the present cards.
    pub(super) documents: Serials,
    pub(super) leases: usize,
    pub(super) ledger: Ledger,
}

impl Index {
    /// The agent with this id, whatever its visibility.
    pub fn get(&self, id: &str) -> Option<&Arc<Agent>> {
        self.at(*self.by_id.get(id)?)
    }

    /// Every agent, whatever its visibility, in no order.
    pub fn all(&self) -> impl Iterator<Item = &Arc<Agent>> {
        self.slots.iter().flatten()
    }

    /// Every agent, whatever its visibility, starting anywhere.
    pub fn shuffled(&self) -> impl Iterator<Item = &Arc<Agent>> {
        let start = fastrand::usize(..=self.slots.len());
        (start..self.slots.len()).chain(0..start).filter_map(|slot| self.slots[slot].as_ref())
    }

    /// The agents with an id after `after`, whatever their visibility, in order.
    pub fn after(&self, after: &str) -> impl Iterator<Item = &Arc<Agent>> + use<'_> {
        let range = self.by_id.range::<_, str>((Bound::Excluded(after), Bound::Unbounded));
        range.filter_map(|(_, &slot)| self.at(slot))
    }

    /// The agents that have an instance from `source`.
    pub fn crawled_from<'a>(&'a self, source: &'a str) -> impl Iterator<Item = &'a Arc<Agent>> {
        let is_from_there = move |agent: &&Arc<Agent>| {
            agent
                .instances
                .iter()
                .any(|i| i.record.owner.as_ref().is_some_and(|owner| owner.source == source))
        };
        let slots = self.groups.of(Group::Source(source).key()).map(Cow::into_owned).into_iter().flatten();
        slots.filter_map(|slot| self.at(slot)).filter(is_from_there)
    }

    /// How many listed agents `caller` may see.
    pub fn count(&self, caller: &Caller) -> usize {
        self.intersection([group::visible_to(caller), vec![Group::Listed.key()]]).len() as usize
    }

    /// How many instances have a lease.
    pub fn leases(&self) -> usize {
        self.leases
    }

    /// The agent that has the card with this number in the search index, which may lag behind.
    pub(super) fn with_document(&self, document: DocId) -> Option<&Arc<Agent>> {
        self.has_document(document).then(|| self.at(slot_of(document)))?
    }

    pub(super) fn has_document(&self, document: DocId) -> bool {
        self.documents.contains(serial_of(document))
    }

    pub(super) fn at(&self, slot: Slot) -> Option<&Arc<Agent>> {
        self.slots.get(slot as usize)?.as_ref()
    }

    /// The slots of all agents that match and are in `within`, and of a few others: the index knows that an agent
    /// has an instance for each condition, but not whether that is one and the same instance.
    pub(super) fn candidates(
        &self,
        filter: &Filter,
        caller: &Caller,
        within: Group,
    ) -> Cow<'_, RoaringBitmap> {
        if let Some(id) = filter.named_agent() {
            return Cow::Owned(self.by_id.get(id).into_iter().collect());
        }
        let conditions =
            filter.conditions().map(|condition| group::covering(condition, self.versions.keys()));
        let listed = (!filter.reaches_unlisted()).then(|| vec![Group::Listed.key()]);
        self.intersection(conditions.chain([group::visible_to(caller), vec![within.key()]]).chain(listed))
    }

    /// Those of `slots` that are in `group`.
    pub(super) fn narrowed<'a>(&self, slots: &'a RoaringBitmap, group: Group) -> Cow<'a, RoaringBitmap> {
        match self.groups.of(group.key()) {
            Some(members) if self.is_everyone(&members) => Cow::Borrowed(slots),
            members => Cow::Owned(members.map(|members| slots & &*members).unwrap_or_default()),
        }
    }

    /// The agents that are in any of the groups.
    pub(super) fn union<'a>(&self, groups: impl Iterator<Item = Group<'a>>) -> RoaringBitmap {
        groups.filter_map(|group| self.groups.of(group.key())).map(Cow::into_owned).union()
    }

    /// How many agents the groups hold. One that is in several counts for each.
    pub(super) fn size(&self, keys: &[Key]) -> u64 {
        keys.iter().filter_map(|&key| self.groups.of(key)).map(|members| members.len()).sum()
    }

    /// The agents that are, for each list, in one of its groups. It starts from the smallest list.
    fn intersection(&self, lists: impl IntoIterator<Item = Vec<Key>>) -> Cow<'_, RoaringBitmap> {
        let members = |keys: Vec<Key>| Vec::from_iter(keys.into_iter().filter_map(|key| self.groups.of(key)));
        let narrows = |sets: &Vec<Cow<RoaringBitmap>>| !sets.iter().any(|set| self.is_everyone(set));
        let mut lists = Vec::from_iter(lists.into_iter().map(members).filter(narrows));
        lists.sort_by_key(|sets| sets.iter().map(|set| set.len()).sum::<u64>());
        let mut lists = lists.into_iter();
        let smallest =
            match <[_; 1]>::try_from(lists.next().unwrap_or_else(|| members(vec![Group::All.key()]))) {
                Ok([only]) => only,
                Err(several) => Cow::Owned(several.iter().map(|set| &**set).union()),
            };
        lists.fold(smallest, |kept, sets| Cow::Owned(sets.into_iter().map(|set| &*kept & &*set).union()))
    }

    pub(super) fn is_everyone(&self, members: &RoaringBitmap) -> bool {
        members.len() == self.by_id.len() as u64
    }
}
