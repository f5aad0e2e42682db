//! The slots of the agents in each group. A copy is cheap, and shares all that does not change.

use std::borrow::Cow;
use std::sync::Arc;

use imbl::shared_ptr::DefaultSharedPtr;
use roaring::RoaringBitmap;

use super::group::Key;
use super::index::Slot;

/// An empty group is left out.
#[derive(Clone, Default)]
pub(super) struct Members {
    /// The groups of one agent, as that of nearly every instance's id is. A bitmap would take ten times the memory.
    alone: imbl::OrdMap<Key, Slot>,
    several: imbl::GenericHashMap<Key, Arc<RoaringBitmap>, foldhash::fast::RandomState, DefaultSharedPtr>,
}

impl Members {
    pub fn of(&self, key: Key) -> Option<Cow<'_, RoaringBitmap>> {
        match self.several.get(&key) {
            Some(slots) => Some(Cow::Borrowed(slots)),
            None => Some(Cow::Owned([*self.alone.get(&key)?].into())),
        }
    }

    /// Unlike [`Self::insert`], it copies nothing.
    pub fn contains(&self, key: Key, slot: Slot) -> bool {
        self.several
            .get(&key)
            .map_or_else(|| self.alone.get(&key) == Some(&slot), |slots| slots.contains(slot))
    }

    /// Returns whether the agent is new to the group.
    pub fn insert(&mut self, key: Key, slot: Slot) -> bool {
        if let Some(slots) = self.several.get_mut(&key).map(Arc::make_mut) {
            return slots.insert(slot);
        }
        let Some(other) = self.alone.insert(key, slot) else { return true };
        if other != slot {
            self.alone.remove(&key);
            self.several.insert(key, Arc::new([other, slot].into()));
        }
        other != slot
    }

    pub fn remove(&mut self, key: Key, slot: Slot) {
        let Some(slots) = self.several.get_mut(&key).map(Arc::make_mut) else {
            if self.alone.get(&key) == Some(&slot) {
                self.alone.remove(&key);
            }
            return;
        };
        slots.remove(slot);
        if let Some(last) = slots.min().filter(|_| slots.len() == 1) {
            self.several.remove(&key);
            self.alone.insert(key, last);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn groups_of_any_size_agree_with_a_plain_set_and_copies_stay_as_they_were() {
        let (mut random, mut members, mut plain) =
            (fastrand::Rng::with_seed(1), Members::default(), BTreeSet::new());
        let listed = |members: &Members| {
            let of =
                |key| members.of(key).map(Cow::into_owned).into_iter().flatten().map(move |slot| (key, slot));
            BTreeSet::from_iter((0..3).flat_map(of))
        };
        for _ in 0..2000 {
            let (key, slot, copy, before) =
                (random.u64(..3), random.u32(..4), members.clone(), plain.clone());
            assert_eq!(members.contains(key, slot), plain.contains(&(key, slot)));
            if random.bool() {
                assert_eq!(members.insert(key, slot), plain.insert((key, slot)));
            } else {
                members.remove(key, slot);
                plain.remove(&(key, slot));
            }
            assert_eq!((listed(&members), listed(&copy)), (plain.clone(), before));
            assert!(members.of(key).is_none_or(|slots| !slots.is_empty()));
        }
    }
}
