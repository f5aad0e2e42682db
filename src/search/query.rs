//! A query's terms with their weights, and how far a text covers them.

use std::ops::Range;

use compact_str::CompactString;

use super::script::Script;
use super::words;

/// BM25's saturation: the occurrences at which a term has half its full worth, on a card of average length.
pub const K1: f32 = 2.0;
/// In a longer query an unknown word is mostly a name or a value, and the other words carry the meaning.
pub const MOST_TERMS_TO_FORGIVE: usize = 6;
/// A two-character Chinese word gives three terms, which are one piece of evidence.
const UNSPACED_OVERLAP: f32 = 3.0;

pub struct QueryTerm {
    pub stem: CompactString,
    pub word: CompactString,
    pub weight: f32,
    /// Set where no card has the stem, and near words stood in for it.
    pub typos: Option<u8>,
}

/// A query's terms with their weights, in the order of their stems.
#[derive(Default)]
pub struct Query {
    pub terms: Vec<QueryTerm>,
}

impl Query {
    /// The share of the query that the words of `texts` cover, from 0 to 1.
    pub fn coverage<'a>(&self, texts: impl Iterator<Item = &'a str>) -> f32 {
        let mut found = vec![false; self.terms.len()];
        let initials = self.initials();
        for text in texts {
            words::for_each_word(text, |word| {
                if initials & initial(word) == 0 {
                    return;
                }
                let mut stem = None;
                let candidates = self.candidates(word);
                let terms = self.terms[candidates.clone()].iter().zip(&mut found[candidates]);
                for (term, found) in terms.filter(|(_, found)| !**found) {
                    *found = match term.typos {
                        Some(typos) => is_near(&term.word, word, typos),
                        None if word == term.word => true,
                        // Stemming is the costly part, and changes at most a stem's last two letters.
                        None => {
                            word.as_bytes().starts_with(&term.stem.as_bytes()[..stable_length(&term.stem)])
                                && stem.get_or_insert_with(|| words::term(word)).as_ref() == Some(&term.stem)
                        }
                    };
                }
            });
        }
        let covered: f32 = self
            .terms
            .iter()
            .zip(found)
            .filter(|(_, found)| *found)
            .map(|(term, _)| term.weight.powi(2))
            .sum();
        if covered > 0.0 { covered / self.squared_length() } else { 0.0 }
    }

    /// The [`initial`]s of all words that can match a term. A typo may be in the first letter too.
    fn initials(&self) -> u64 {
        let of_term = |term: &QueryTerm| match term.typos {
            Some(1..) => u64::MAX,
            _ => initial(&term.stem) | initial(&term.word),
        };
        self.terms.iter().map(of_term).fold(0, |all, own| all | own)
    }

    /// The terms that `word` may match. Without typos they share its first character.
    fn candidates(&self, word: &str) -> Range<usize> {
        if self.terms.len() <= MOST_TERMS_TO_FORGIVE {
            return 0..self.terms.len();
        }
        let first = word.chars().next();
        let start = self.terms.partition_point(|term| term.stem.chars().next() < first);
        start..self.terms.partition_point(|term| term.stem.chars().next() <= first)
    }

    /// The strength of a card of average length that has each term once.
    pub fn plain_strength(&self) -> f32 {
        self.terms.iter().map(|term| term.weight).sum::<f32>() / self.squared_length().sqrt() / (1.0 + K1)
    }

    pub fn squared_length(&self) -> f32 {
        self.terms.iter().map(|term| term.weight.powi(2)).sum()
    }

    pub fn independence(&self) -> f32 {
        let is_unspaced = |term: &&QueryTerm| {
            term.stem.chars().next().and_then(Script::of).is_some_and(Script::is_unspaced)
        };
        let unspaced: f32 = self.terms.iter().filter(is_unspaced).map(|term| term.weight.powi(2)).sum();
        (1.0 + (UNSPACED_OVERLAP - 1.0) * unspaced / self.squared_length()).sqrt().recip()
    }
}

/// A bit that stands for the first byte of `word`.
fn initial(word: &str) -> u64 {
    1 << (word.bytes().next().unwrap_or_default() % 64)
}

fn stable_length(stem: &str) -> usize {
    stem.len().saturating_sub(2).max(1)
}

fn is_near(typed: &str, word: &str, typos: u8) -> bool {
    let typos = usize::from(typos);
    word.starts_with(typed)
        || typed.chars().count().abs_diff(word.chars().count()) <= typos
            && strsim::osa_distance(typed, word) <= typos
}
