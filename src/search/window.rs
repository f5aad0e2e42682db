//! Adding up and scoring a run of cards that fits the processor's nearest cache.

use super::DocId;

pub const CARDS: usize = 2048;
/// The cards that are compared together, without a branch.
const LANES: usize = u32::BITS as usize;
const LANE_BITS: [u32; LANES] = {
    let (mut bits, mut lane) = ([0; LANES], 0);
    while lane < LANES {
        (bits[lane], lane) = (1 << lane, lane + 1);
    }
    bits
};

/// What one card has of a query's terms.
#[derive(Clone, Copy, Default)]
pub struct Sum {
    pub strength: f32,
    pub coverage: f32,
}

pub struct Window<'a> {
    /// The slot of the first card.
    start: u32,
    ids: &'a [DocId],
    sums: [Sum; CARDS],
    scores: [f32; CARDS],
}

impl Default for Window<'_> {
    fn default() -> Self {
        Self { start: 0, ids: &[], sums: [Sum::default(); CARDS], scores: [0.0; CARDS] }
    }
}

impl<'a> Window<'a> {
    /// Starts anew, with at most [`CARDS`] cards from the slot `start`.
    pub fn move_to(&mut self, start: u32, ids: &'a [DocId]) {
        self.sums[..self.ids.len()].fill(Sum::default());
        (self.start, self.ids) = (start, ids);
    }

    /// Takes the items that belong to this window from the start of a list that is sorted by `slot`.
    pub fn take_own<'l, T>(&self, list: &mut &'l [T], slot: impl Fn(&T) -> u32) -> &'l [T] {
        let end = self.start + self.ids.len() as u32;
        let count = list[..list.len().min(CARDS)].partition_point(|item| slot(item) < end);
        list.split_off(..count).unwrap_or_default()
    }

    pub fn at(&mut self, slot: u32) -> &mut Sum {
        &mut self.sums[(slot - self.start) as usize % CARDS]
    }

    /// Calls `keep` with the id, the sum and the score of each card that scores over 0 and at least `lowest`. A card
    /// without any of the words has to score 0.
    pub fn sift(&mut self, score: impl Fn(Sum) -> f32, lowest: f32, mut keep: impl FnMut(DocId, Sum, f32)) {
        let scores = &mut self.scores[..self.ids.len().next_multiple_of(LANES)];
        score_all(&self.sums, score, scores);
        pick(scores, lowest.max(f32::MIN_POSITIVE), |at, score| keep(self.ids[at], self.sums[at], score));
    }
}

/// The compiler turns this into vector instructions, as long as it has no branch and its slices are separate arguments.
#[multiversion::multiversion(targets("x86_64+avx2"))]
fn score_all<S: Fn(Sum) -> f32>(sums: &[Sum], score: S, scores: &mut [f32]) {
    for (scored, &sum) in scores.iter_mut().zip(sums) {
        *scored = score(sum);
    }
}

/// Calls `keep` with each score that is at least `lowest`, and its position. They are compared [`LANES`] at a time.
#[multiversion::multiversion(targets("x86_64+avx2+bmi1"))]
fn pick<K: FnMut(usize, f32)>(scores: &[f32], lowest: f32, mut keep: K) {
    for (chunk, scores) in scores.as_chunks::<LANES>().0.iter().enumerate() {
        let bits = scores.iter().zip(&LANE_BITS).map(|(&score, &bit)| if score >= lowest { bit } else { 0 });
        let mut passed = bits.fold(0, |all, bit| all | bit);
        while passed != 0 {
            let lane = passed.trailing_zeros() as usize;
            keep(chunk * LANES + lane, scores[lane]);
            passed &= passed - 1;
        }
    }
}
