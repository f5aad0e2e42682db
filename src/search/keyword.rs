//! Scoring by words: BM25 over a snapshot's postings, scaled so that queries are comparable.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;

use compact_str::CompactString;
use indexmap::IndexMap;
use lru::LruCache;
use parking_lot::Mutex;
use tantivy::fieldnorm::FieldNormReader;
use tantivy::query::{EnableScoring, FuzzyTermQuery, Query as _};
use tantivy::schema::IndexRecordOption;
use tantivy::{InvertedIndexReader, Term};

use super::script::Script;
use super::text_index::{Exact, Segment, Snapshot};
use super::{DocId, words};
use crate::card::Skill;

const K1: f32 = 2.0;
const B: f32 = 0.75;
/// Imagined cards that match nothing. Without them every word of a tiny registry would count as common.
const PRIOR_CARDS: f32 = 20.0;
/// What a word is worth when it is found through a prefix or a typo.
const NEAR_WEIGHT: f32 = 0.9;
/// In a longer query an unknown word is mostly a name or a value, and the other words carry the meaning.
const MOST_TERMS_TO_FORGIVE: usize = 6;
/// A two-character Chinese word gives three terms, which are one piece of evidence.
const UNSPACED_OVERLAP: f32 = 3.0;
/// Bounds the work for a whole card used as a query.
const MOST_TERMS: usize = 2000;
const NEAR_CACHE: NonZeroUsize = NonZeroUsize::new(64).unwrap();

/// One card that holds a term. `slot` numbers the cards of all segments in a row.
#[derive(Clone, Copy)]
struct Posting {
    slot: u32,
    strength: f32,
}

/// How well one card's words answer a query.
#[derive(Clone, Copy, Default)]
pub struct Match {
    /// BM25 over the length of the query's weight vector: about 0.33 for one plain occurrence of a
    /// one-word query, and unbounded above.
    pub strength: f32,
    /// The share of the query's weight that the card has, from 0 to 1.
    pub coverage: f32,
    /// 1 for a query of whole words, and less where its terms overlap, as characters and pairs do.
    pub independence: f32,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    strength: f32,
    coverage: f32,
}

/// Cards with a word that starts with a query's word, or is within `typos` edits of it.
struct Near {
    typos: u8,
    postings: Vec<Posting>,
}

struct QueryTerm {
    stem: CompactString,
    word: CompactString,
    weight: f32,
    /// Set where no card has the stem, and near words stood in for it.
    typos: Option<u8>,
}

/// A query's terms with their weights, in the order of their stems.
#[derive(Default)]
pub struct Query {
    terms: Vec<QueryTerm>,
}

impl Query {
    /// The share of the query that a skill's words cover, from 0 to 1.
    pub fn coverage(&self, skill: &Skill) -> f32 {
        let mut found = vec![false; self.terms.len()];
        for text in words::skill_texts(skill) {
            words::for_each_word(text, |word| {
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

    fn squared_length(&self) -> f32 {
        self.terms.iter().map(|term| term.weight.powi(2)).sum()
    }

    fn independence(&self) -> f32 {
        let is_unspaced = |term: &&QueryTerm| {
            term.stem.chars().next().and_then(Script::of).is_some_and(Script::is_unspaced)
        };
        let unspaced: f32 = self.terms.iter().filter(is_unspaced).map(|term| term.weight.powi(2)).sum();
        (1.0 + (UNSPACED_OVERLAP - 1.0) * unspaced / self.squared_length()).sqrt().recip()
    }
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

/// Ranks the cards of one snapshot.
pub struct Keywords {
    snapshot: Snapshot,
    /// BM25's length normalisation for each of tantivy's 256 length classes.
    damping: [f32; 256],
    near: Mutex<LruCache<CompactString, Arc<Near>>>,
}

impl Keywords {
    pub fn new(snapshot: Snapshot) -> Self {
        let damping = std::array::from_fn(|class| {
            let length = FieldNormReader::id_to_fieldnorm(class as u8) as f32;
            K1 * (1.0 - B + B * length / snapshot.mean_length)
        });
        Self { snapshot, damping, near: Mutex::new(LruCache::new(NEAR_CACHE)) }
    }

    /// Calls `each` with every card that shares a word with `texts`.
    pub fn search<'a>(
        &self,
        texts: impl IntoIterator<Item = &'a str>,
        mut each: impl FnMut(DocId, Match),
    ) -> tantivy::Result<Query> {
        let mut stems = IndexMap::<_, CompactString, foldhash::fast::RandomState>::default();
        for text in texts {
            words::for_each_word(text, |word| {
                if stems.len() < MOST_TERMS
                    && let Some(stem) = words::term(word)
                {
                    stems.entry(stem).or_insert_with(|| word.into());
                }
            });
        }
        stems.sort_unstable_keys();
        let forgiving = stems.len() <= MOST_TERMS_TO_FORGIVE;
        let slots = self.snapshot.segments.iter().map(|segment| segment.ids.len()).sum();
        let mut sums = vec![Sum::default(); slots];
        let mut add = |postings: &[Posting], factor: f32| {
            let weight = self.rarity(postings.len());
            for posting in postings {
                let sum = &mut sums[posting.slot as usize];
                sum.strength += factor * weight * posting.strength;
                sum.coverage += weight * weight;
            }
            weight
        };
        let (mut query, mut postings) = (Query::default(), Vec::new());
        for (stem, word) in stems {
            self.read(&stem, &mut postings)?;
            let (weight, typos) = if postings.is_empty() && forgiving && words::is_spelled(&word) {
                let near = self.near(&word)?;
                (add(&near.postings, NEAR_WEIGHT), (!near.postings.is_empty()).then_some(near.typos))
            } else {
                (add(&postings, 1.0), None)
            };
            query.terms.push(QueryTerm { stem, word, weight, typos });
        }

        let (per_strength, per_coverage) =
            (query.squared_length().sqrt().recip(), query.squared_length().recip());
        let independence = query.independence();
        for (first, segment) in self.segments() {
            for (&doc, sum) in segment.ids.iter().zip(&sums[first as usize..]) {
                if sum.strength > 0.0 {
                    each(
                        doc,
                        Match {
                            strength: sum.strength * per_strength,
                            coverage: sum.coverage * per_coverage,
                            independence,
                        },
                    );
                }
            }
        }
        Ok(query)
    }

    /// The cards whose name or skill id has this [`words::exact_key`].
    pub fn exact(&self, kind: Exact, key: &str) -> tantivy::Result<Vec<DocId>> {
        let (term, mut docs) = (kind.term(key), Vec::new());
        for segment in &self.snapshot.segments {
            for_each_card(segment, &segment.exact, &term, |doc, _| docs.push(segment.ids[doc as usize]))?;
        }
        Ok(docs)
    }

    /// Each segment with its first slot.
    fn segments(&self) -> impl Iterator<Item = (u32, &Segment)> {
        self.snapshot.segments.iter().scan(0, |next, segment| {
            Some((std::mem::replace(next, *next + segment.reader.max_doc()), segment))
        })
    }

    /// Inverse document frequency. A word that no card has weighs as much as the rarest.
    fn rarity(&self, cards_with_term: usize) -> f32 {
        let (all, with) = (self.snapshot.cards as f32 + PRIOR_CARDS, cards_with_term.max(1) as f32);
        ((all - with + 0.5) / (with + 0.5)).ln_1p()
    }

    fn strength(&self, segment: &Segment, doc: u32, occurrences: u32) -> f32 {
        occurrences as f32
            / (occurrences as f32 + self.damping[usize::from(segment.lengths.fieldnorm_id(doc))])
    }

    fn read(&self, stem: &str, postings: &mut Vec<Posting>) -> tantivy::Result<()> {
        postings.clear();
        for (first, segment) in self.segments() {
            for_each_card(segment, &segment.terms, stem, |doc, occurrences| {
                postings
                    .push(Posting { slot: first + doc, strength: self.strength(segment, doc, occurrences) });
            })?;
        }
        Ok(())
    }

    /// Tries completions first, then one typo, then two, and stops at the first that finds a card.
    fn near(&self, word: &str) -> tantivy::Result<Arc<Near>> {
        if let Some(near) = self.near.lock().get(word) {
            return Ok(near.clone());
        }
        let most_typos = match word.chars().count() {
            ..5 => 0,
            5..9 => 1,
            _ => 2,
        };
        let mut near = Near { typos: 0, postings: Vec::new() };
        for typos in 0..=most_typos {
            let term = Term::from_field_text(self.snapshot.fields.spellings, word);
            let query = match typos {
                0 => FuzzyTermQuery::new_prefix(term, 0, true),
                _ => FuzzyTermQuery::new(term, typos, true),
            };
            near = Near { typos, postings: self.matches(&query)? };
            if !near.postings.is_empty() {
                break;
            }
        }
        let near = Arc::new(near);
        self.near.lock().put(word.into(), near.clone());
        Ok(near)
    }

    fn matches(&self, query: &FuzzyTermQuery) -> tantivy::Result<Vec<Posting>> {
        let mut postings = Vec::new();
        let Some(any) = self.snapshot.segments.first() else { return Ok(postings) };
        let weight = query.weight(EnableScoring::disabled_from_schema(any.reader.schema()))?;
        for (first, segment) in self.segments() {
            weight.for_each_no_score(&segment.reader, &mut |docs| {
                let alive = docs.iter().filter(|&&doc| !segment.reader.is_deleted(doc));
                postings.extend(
                    alive.map(|&doc| Posting { slot: first + doc, strength: self.strength(segment, doc, 1) }),
                );
            })?;
        }
        Ok(postings)
    }
}

/// Calls `each` with every card of the segment that holds `term`, and how often it does.
fn for_each_card(
    segment: &Segment,
    field: &InvertedIndexReader,
    term: &str,
    mut each: impl FnMut(u32, u32),
) -> tantivy::Result<()> {
    let Some(info) = field.terms().get(term)? else { return Ok(()) };
    let mut blocks = field.read_block_postings_from_terminfo(&info, IndexRecordOption::WithFreqs)?;
    let alive = segment.reader.alive_bitset();
    while !blocks.docs().is_empty() {
        for (at, &doc) in blocks.docs().iter().enumerate() {
            if alive.is_none_or(|alive| alive.is_alive(doc)) {
                each(doc, blocks.freq(at));
            }
        }
        blocks.advance();
    }
    Ok(())
}
