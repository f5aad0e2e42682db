//! Picking the best hits of a search as they come, and counting the agents of all.

use super::index::{Slot, slot_of};
use crate::search::Hit;

/// A set of agents, made for adding very many.
pub(super) struct Slots(Vec<u64>);

impl Slots {
    pub fn below(end: usize) -> Self {
        Self(vec![0; end.div_ceil(64)])
    }

    pub fn insert(&mut self, slot: Slot) {
        self.0[slot as usize / 64] |= 1 << (slot % 64);
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }
}

pub(super) struct Shortlist {
    /// The agents of all hits.
    pub agents: Slots,
    wanted: usize,
    best_scores: Vec<f32>,
    floor: f32,
}

impl Shortlist {
    /// For at least `wanted` hits, in an index with this many `slots`.
    pub fn new(wanted: usize, slots: usize) -> Self {
        Self { agents: Slots::below(slots), wanted, best_scores: Vec::new(), floor: f32::NEG_INFINITY }
    }

    /// Leaves of `hits` those that are among the best so far.
    pub fn sieve(&mut self, hits: &mut Vec<Hit>) {
        let (floor, agents) = (self.floor, &mut self.agents);
        hits.retain(|hit| {
            agents.insert(slot_of(hit.doc));
            hit.score >= floor
        });
        self.best_scores.extend(hits.iter().map(|hit| hit.score));
        if self.best_scores.len() >= 2 * self.wanted {
            self.floor = *self.best_scores.select_nth_unstable_by(self.wanted - 1, |a, b| b.total_cmp(a)).1;
            self.best_scores.truncate(self.wanted);
            hits.retain(|hit| hit.score >= self.floor);
        }
    }

    /// Every hit with at least this score was taken. `None` if all were.
    pub fn floor(&self) -> Option<f32> {
        self.floor.is_finite().then_some(self.floor)
    }
}
