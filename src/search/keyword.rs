//! Scoring by words: BM25 over a snapshot's postings, scaled so that queries are comparable.

use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};

use compact_str::CompactString;
use indexmap::IndexMap;
use lru::LruCache;
use parking_lot::Mutex;
use tantivy::query::{EnableScoring, FuzzyTermQuery, Query as _};
use tantivy::schema::IndexRecordOption;
use tantivy::{InvertedIndexReader, Term};

use super::feedback::Feedback;
use super::query::{K1, MOST_TERMS_TO_FORGIVE, Query, QueryTerm};
use super::text_index::{Exact, Segment, Snapshot};
use super::window::{self, Sum, Window};
use super::{Confirmation, DocId, Hit, words};

const B: f32 = 0.75;
/// Imagined cards that match nothing. Without them every word of a tiny registry would count as common.
const PRIOR_CARDS: f32 = 20.0;
/// What a word is worth when it is found through a prefix or a typo.
const NEAR_WEIGHT: f32 = 0.9;
/// How much more feedback can damp a card's terms by making it longer. Without a bound, feedback for one skill would
/// bury the words of the others.
const MOST_DAMPING_BY_FEEDBACK: f32 = 1.5;
/// Bounds the work for a whole card used as a query.
const MOST_TERMS: usize = 2000;
const NEAR_CACHE: NonZeroUsize = NonZeroUsize::new(64).unwrap();

/// One card that holds a term. `slot` numbers the cards of all segments in a row.
#[derive(Clone, Copy)]
struct Posting {
    slot: u32,
    occurrences: f32,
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

/// The cards that hold a term, by slot, and the most that it adds to each one's [`Sum`].
struct TermPostings {
    postings: Vec<Posting>,
    strength: f32,
    coverage: f32,
}

/// Cards with a word that starts with a query's word, or is within `typos` edits of it.
struct Near {
    typos: u8,
    postings: Vec<Posting>,
}

/// Ranks the cards of one snapshot.
pub struct Keywords {
    snapshot: Snapshot,
    /// BM25's length normalisation by slot, for each kind of [`Feedback`]. It is worked out when first needed.
    damping: [OnceLock<Box<[f32]>>; 3],
    near: Mutex<LruCache<CompactString, Arc<Near>>>,
}

impl Keywords {
    pub fn new(snapshot: Snapshot) -> Self {
        Self { snapshot, damping: Default::default(), near: Mutex::new(LruCache::new(NEAR_CACHE)) }
    }

    /// Every card that shares a word with `texts`.
    pub fn matches<'a>(
        &self,
        texts: impl IntoIterator<Item = &'a str>,
        feedback: Feedback,
    ) -> tantivy::Result<(Query, Vec<(DocId, Match)>)> {
        let (query, terms) = self.terms(texts, feedback)?;
        let (mut matches, scaled) = (Vec::new(), scale(&query));
        self.add_up(&terms, feedback, |window| {
            window.sift(|sum| sum.strength, 0.0, |doc, sum, _| matches.push((doc, scaled(sum))));
        });
        Ok((query, matches))
    }

    /// Gives `take` the cards that share a word with `text` and get at least `lowest` from `score`, some hundreds at a
    /// time, but for those at the sorted slots `except`. `score` runs for the whole fleet, so it should be plain
    /// arithmetic.
    pub fn hits(
        &self,
        text: &str,
        (score, lowest): (impl Fn(Match) -> f32, f32),
        mut except: &[u32],
        mut take: impl FnMut(&mut Vec<Hit>),
    ) -> tantivy::Result<Query> {
        let (query, terms) = self.terms([text], Feedback::WordsAlone)?;
        let (mut hits, scaled) = (Vec::new(), scale(&query));
        self.add_up(&terms, Feedback::WordsAlone, |window| {
            window
                .take_own(&mut except, |&slot| slot)
                .iter()
                .for_each(|&slot| *window.at(slot) = Sum::default());
            hits.clear();
            window.sift(|sum| score(scaled(sum)), lowest, |doc, _, score| hits.push(Hit { doc, score }));
            take(&mut hits);
        });
        Ok(query)
    }

    pub fn has_feedback(&self) -> bool {
        !self.snapshot.feedback.is_empty()
    }

    /// The confirmed queries of a card.
    pub fn confirmations(&self, doc: DocId) -> &[Confirmation] {
        self.snapshot.feedback.get(&doc).map_or(&[], |feedback| &feedback.confirmations)
    }

    /// Weighs the terms of `texts`, and finds the cards that hold each.
    fn terms<'a>(
        &self,
        texts: impl IntoIterator<Item = &'a str>,
        feedback: Feedback,
    ) -> tantivy::Result<(Query, Vec<TermPostings>)> {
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
        let (mut query, mut terms) = (Query::default(), Vec::new());
        for (stem, word) in stems {
            let own = self.read(&stem, feedback)?;
            let (postings, factor, typos) = if own.is_empty() && forgiving && words::is_spelled(&word) {
                let near = self.near(&word)?;
                (near.postings.clone(), NEAR_WEIGHT, (!near.postings.is_empty()).then_some(near.typos))
            } else {
                (own, 1.0, None)
            };
            let weight = self.rarity(postings.len());
            terms.push(TermPostings { postings, strength: factor * weight, coverage: weight * weight });
            query.terms.push(QueryTerm { stem, word, weight, typos });
        }
        Ok((query, terms))
    }

    /// Gives `each` every card, window by window, with what it has of `terms`.
    fn add_up(&self, terms: &[TermPostings], feedback: Feedback, mut each: impl FnMut(&mut Window)) {
        let damping = self.damping[feedback as usize].get_or_init(|| self.damping(feedback));
        let mut unread = Vec::from_iter(terms.iter().map(|term| &*term.postings));
        let mut window = Window::default();
        for (first, segment) in self.segments() {
            let mut with_feedback = &*segment.with_feedback;
            for (start, ids) in (first..).step_by(window::CARDS).zip(segment.ids.chunks(window::CARDS)) {
                window.move_to(start, ids);
                for (term, unread) in terms.iter().zip(&mut unread) {
                    for &Posting { slot, occurrences } in window.take_own(unread, |posting| posting.slot) {
                        let sum = window.at(slot);
                        sum.strength +=
                            term.strength * (occurrences / (occurrences + damping[slot as usize]));
                        sum.coverage += term.coverage;
                    }
                }
                for card in window.take_own(&mut with_feedback, |card| first + card.doc) {
                    window.at(first + card.doc).strength *= feedback.discount(card.confirmations);
                }
                each(&mut window);
            }
        }
    }

    /// The cards whose name or skill id has this [`words::exact_key`], each with its slot.
    pub fn exact(&self, kind: Exact, key: &str) -> tantivy::Result<Vec<(DocId, u32)>> {
        let (term, mut docs) = (kind.term(key), Vec::new());
        for (first, segment) in self.segments() {
            let mut postings = Vec::new();
            append(segment, &segment.exact, &term, 0, &mut postings)?;
            docs.extend(
                postings.iter().map(|posting| (segment.ids[posting.slot as usize], first + posting.slot)),
            );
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

    fn damping(&self, feedback: Feedback) -> Box<[f32]> {
        let (segments, weight) = (&self.snapshot.segments, feedback.weight());
        let own: u64 = segments.iter().map(|segment| segment.total_length).sum();
        let with_feedback = segments.iter().flat_map(|segment| segment.with_feedback.iter());
        let confirmed: u64 = with_feedback.map(|card| u64::from(card.length)).sum();
        let cards = self.snapshot.cards.max(1) as f32;
        let mean_own = own.max(1) as f32 / cards;
        let mean = mean_own + weight * confirmed as f32 / cards;
        let at = |length: f32, mean: f32| K1 * (1.0 - B + B * length / mean);

        let mut damping = Vec::new();
        for (first, segment) in self.segments() {
            damping.extend(segment.lengths.iter().map(|&length| at(length as f32, mean)));
            for card in segment.with_feedback.iter() {
                let own = segment.lengths[card.doc as usize] as f32;
                damping[(first + card.doc) as usize] = at(own + weight * card.length as f32, mean)
                    .min(MOST_DAMPING_BY_FEEDBACK * at(own, mean_own));
            }
        }
        damping.into()
    }

    /// The cards that have `stem`, on the card or in a confirmed query, each once and by slot.
    fn read(&self, stem: &str, feedback: Feedback) -> tantivy::Result<Vec<Posting>> {
        let mut postings = Vec::new();
        for (first, segment) in self.segments() {
            let start = postings.len();
            append(segment, &segment.terms, stem, first, &mut postings)?;
            if feedback == Feedback::Ignored || segment.with_feedback.is_empty() {
                continue;
            }
            let (own, mut confirmed) = (start..postings.len(), Vec::new());
            append(segment, &segment.confirmed, stem, first, &mut confirmed)?;
            for Posting { slot, occurrences } in confirmed {
                let occurrences = feedback.worth(occurrences);
                match postings[own.clone()].binary_search_by_key(&slot, |posting| posting.slot) {
                    Ok(at) => postings[start + at].occurrences += occurrences,
                    Err(_) => postings.push(Posting { slot, occurrences }),
                }
            }
            postings[start..].sort_by_key(|posting| posting.slot);
        }
        Ok(postings)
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
            near = Near { typos, postings: self.spelled_like(&query)? };
            if !near.postings.is_empty() {
                break;
            }
        }
        let near = Arc::new(near);
        self.near.lock().put(word.into(), near.clone());
        Ok(near)
    }

    fn spelled_like(&self, query: &FuzzyTermQuery) -> tantivy::Result<Vec<Posting>> {
        let mut postings = Vec::new();
        let Some(any) = self.snapshot.segments.first() else { return Ok(postings) };
        let weight = query.weight(EnableScoring::disabled_from_schema(any.reader.schema()))?;
        for (first, segment) in self.segments() {
            weight.for_each_no_score(&segment.reader, &mut |docs| {
                let alive = docs.iter().filter(|&&doc| !segment.reader.is_deleted(doc));
                postings.extend(alive.map(|&doc| Posting { slot: first + doc, occurrences: 1.0 }));
            })?;
        }
        Ok(postings)
    }
}

/// Makes a card's sums for `query` comparable with those for other queries.
fn scale(query: &Query) -> impl Fn(Sum) -> Match + use<> {
    let (squared_length, independence) = (query.squared_length(), query.independence());
    let (per_strength, per_coverage) = (squared_length.sqrt().recip(), squared_length.recip());
    move |sum| Match {
        strength: sum.strength * per_strength,
        coverage: sum.coverage * per_coverage,
        independence,
    }
}

/// Adds the segment's cards that hold `term` in `field`, in order. `first` is the segment's first slot.
fn append(
    segment: &Segment,
    field: &InvertedIndexReader,
    term: &str,
    first: u32,
    postings: &mut Vec<Posting>,
) -> tantivy::Result<()> {
    let Some(info) = field.terms().get(term)? else { return Ok(()) };
    let mut blocks = field.read_block_postings_from_terminfo(&info, IndexRecordOption::WithFreqs)?;
    postings.reserve(info.doc_freq as usize);
    while !blocks.docs().is_empty() {
        let block = blocks.docs().iter().zip(blocks.freqs());
        let posting = |(&doc, &count): (&u32, &u32)| Posting { slot: first + doc, occurrences: count as f32 };
        match segment.reader.alive_bitset() {
            Some(alive) => postings.extend(block.filter(|(doc, _)| alive.is_alive(**doc)).map(posting)),
            None => postings.extend(block.map(posting)),
        }
        blocks.advance();
    }
    Ok(())
}
