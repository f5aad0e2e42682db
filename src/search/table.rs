//! Every card's vectors, laid out so that a scan reads little more than their sketches.

use std::ops::Range;

use indexmap::IndexMap;

use super::DocId;
use super::sketch::Sketch;
use super::vectors::{CardVectors, QueryVector};

/// What of a card is compared with the query.
#[derive(Clone, Copy)]
pub enum Compare {
    Whole,
    /// The mean of the whole card's cosine and the best skill's.
    WholeAndBestSkill,
}

impl Compare {
    /// `cosines` are the whole card's, then each skill's.
    fn of(self, mut cosines: impl Iterator<Item = f32>) -> f32 {
        let whole = cosines.next().unwrap_or_default();
        match self {
            Self::Whole => whole,
            Self::WholeAndBestSkill => (whole + cosines.reduce(f32::max).unwrap_or(whole)) / 2.0,
        }
    }
}

#[derive(Default)]
pub struct Table {
    cards: IndexMap<DocId, (Range<usize>, CardVectors), foldhash::fast::RandomState>,
    /// In one piece, because a scan is bound by the speed of memory.
    sketches: Vec<Sketch>,
    unused_sketches: usize,
}

/// One card during a scan.
pub struct Candidate<'a> {
    pub doc: DocId,
    sketches: &'a [Sketch],
    pub vectors: &'a CardVectors,
}

impl Candidate<'_> {
    /// Cheap, and nearly always at least [`Self::cosine`].
    pub fn highest_cosine(&self, query: &QueryVector, compare: Compare) -> f32 {
        compare.of(self.sketches.iter().map(|sketch| sketch.highest_cosine(&query.sketch)))
    }

    pub fn cosine(&self, query: &QueryVector, compare: Compare) -> f32 {
        compare.of(self.vectors.cosines(query))
    }
}

impl Table {
    pub fn get(&self, doc: DocId) -> Option<&CardVectors> {
        self.cards.get(&doc).map(|(_, vectors)| vectors)
    }

    pub fn candidates(&self) -> impl Iterator<Item = Candidate<'_>> {
        self.cards.iter().map(|(&doc, (range, vectors))| Candidate {
            doc,
            sketches: &self.sketches[range.clone()],
            vectors,
        })
    }

    pub fn insert(&mut self, doc: DocId, vectors: CardVectors) {
        let start = self.sketches.len();
        self.sketches.extend(vectors.iter().map(Sketch::new));
        self.cards.insert(doc, (start..self.sketches.len(), vectors));
    }

    pub fn remove(&mut self, doc: DocId) {
        self.unused_sketches += self.cards.swap_remove(&doc).map_or(0, |(range, _)| range.len());
        if self.unused_sketches > self.sketches.len() / 4 {
            self.compact();
        }
    }

    fn compact(&mut self) {
        let mut sketches = Vec::with_capacity(self.sketches.len() - self.unused_sketches);
        for (range, _) in self.cards.values_mut() {
            let start = sketches.len();
            sketches.extend_from_slice(&self.sketches[range.clone()]);
            *range = start..sketches.len();
        }
        (self.sketches, self.unused_sketches) = (sketches, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cards_keep_their_sketches_through_removals() {
        let axis = |doc: DocId| -> Vec<u8> { (0..32).map(|at| u8::from(at == doc)).collect() };
        let mut table = Table::default();
        for doc in 0..30 {
            let vectors: [&[u8]; 3] = [&axis(doc), &axis(31), &axis(doc)];
            table.insert(doc, CardVectors::new(&vectors[..if doc % 2 == 0 { 1 } else { 3 }], 1.0));
        }
        (0..30).filter(|doc| doc % 3 != 0).for_each(|doc| table.remove(doc));

        assert_eq!(table.candidates().count(), 10);
        assert!(table.sketches.len() < 30);
        for card in table.candidates() {
            let (own, other) = (QueryVector::new(&axis(card.doc)), QueryVector::new(&axis(30)));
            assert_eq!(card.cosine(&own, Compare::WholeAndBestSkill), 1.0);
            assert_eq!(card.highest_cosine(&own, Compare::WholeAndBestSkill), 1.0);
            assert!(card.highest_cosine(&other, Compare::WholeAndBestSkill) < 0.4);
        }
    }
}
