//! Confirmed queries, and what they add to a card's words and vectors.

use std::sync::Arc;

use compact_str::CompactString;

use super::words;

/// The terms of one confirmed query that count. A long text would otherwise match every task.
const MOST_TERMS: usize = 40;
/// How many of a card's confirmed queries count for one term. Variants of a query would otherwise pile up its words
/// until they outweigh a card that really has them.
const MOST_QUERIES_FOR_A_TERM: f32 = 3.0;

/// A task for which a caller said that the card's agent was right.
#[derive(Clone, Debug, PartialEq)]
pub struct Confirmation {
    pub query: Arc<str>,
    /// The id of the skill that did it. Without one, it counts for the skill that the model finds nearest.
    pub skill: Option<CompactString>,
}

/// The first distinct terms of a confirmed query.
pub fn terms(query: &str) -> Vec<CompactString> {
    let mut terms = Vec::new();
    words::for_each_word(query, |word| {
        if terms.len() < MOST_TERMS
            && let Some(term) = words::term(word).filter(|term| !terms.contains(term))
        {
            terms.push(term);
        }
    });
    terms
}

/// The same for queries that differ only in case, punctuation, word order, endings and stop words. Empty for a query
/// that has nothing else.
pub fn query_key(query: &str) -> String {
    let mut terms = terms(query);
    terms.sort_unstable();
    terms.join(" ")
}

/// How much feedback there is, from 0 for none toward 1. Each further confirmation adds less.
pub fn saturation(confirmations: usize) -> f32 {
    confirmations as f32 / (confirmations as f32 + 2.0)
}

/// How confirmed queries enter the word score.
#[derive(Clone, Copy, PartialEq)]
pub enum Feedback {
    /// For comparing one card with another.
    Ignored,
    BesideMeaning,
    WordsAlone,
}

impl Feedback {
    /// What a word of a confirmed query is worth, where one on the card is worth 1.
    pub fn weight(self) -> f32 {
        match self {
            Self::Ignored => 0.0,
            Self::BesideMeaning => 0.3,
            Self::WordsAlone => 0.5,
        }
    }

    /// The occurrences on the card that a term in this many confirmed queries is worth.
    pub fn worth(self, queries: f32) -> f32 {
        self.weight() * queries.min(MOST_QUERIES_FOR_A_TERM)
    }

    /// Scales the word score of a card with feedback, whose further words would otherwise crowd out cards with none.
    /// Beside a model, the penalty on the similarity does that.
    pub fn discount(self, confirmations: usize) -> f32 {
        if self == Self::WordsAlone { 1.0 - 0.2 * saturation(confirmations) } else { 1.0 }
    }
}
