//! Answering one query: exact names, words and meaning together.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::backlog::Doc;
use super::confidence::Confidence;
use super::feedback::Feedback;
use super::keyword::{Keywords, Match};
use super::learned::Embedding;
use super::query::Query;
use super::score::{self, Clue, DEFAULT_MIN_SCORE, Meaning};
use super::semantic::Semantic;
use super::table::Compare;
use super::text_index::Exact;
use super::vectors::QueryVector;
use super::{DocId, Hit, words};
use crate::card::Card;

/// A skill is named when it scores at least this share of the card's best.
const NEAR_BEST_SKILL: f32 = 0.6;

#[derive(Default)]
pub struct Ranking {
    /// The cards at or above the cut-off that were kept, in no order. One that was just removed may still be here.
    pub hits: Vec<Hit>,
    /// The cards that are under the cut-off, but still lower the confidence of the hits.
    pub runners_up: Vec<Hit>,
    min_score: Option<f32>,
    /// The cards whose id or address the text is. It asks for none of their skills.
    located: HashSet<DocId>,
    exact_key: String,
    words: Query,
    /// Only for a text.
    keywords: Option<Arc<Keywords>>,
    confidence: Option<Confidence>,
    reading: Option<Reading>,
}

/// A query as the model read it.
#[derive(Clone)]
struct Reading {
    semantic: Arc<Semantic>,
    vector: Arc<QueryVector>,
    trust: f32,
}

impl Reading {
    async fn of_text(semantic: &Arc<Semantic>, text: &str) -> Option<Self> {
        let trust =
            Some(score::query_trust(semantic.calibration.readable(text))).filter(|&trust| trust > 0.0)?;
        Some(Self { semantic: semantic.clone(), vector: semantic.query_vector(text).await?, trust })
    }

    fn of_card(semantic: &Arc<Semantic>, doc: DocId) -> Option<Self> {
        semantic.with_card(doc, |Embedding { vectors, .. }| {
            let vector = Arc::new(QueryVector::new(vectors.iter().next()?));
            let trust = score::query_trust(vectors.readable);
            (trust > 0.0).then(|| Self { semantic: semantic.clone(), vector, trust })
        })?
    }

    /// Scores the cards that have vectors, and those in `words` that have none yet by their words alone.
    fn hits(
        &self,
        words: Vec<(DocId, Match)>,
        min_score: f32,
        compare: Compare,
        score: impl Fn(Match, Meaning) -> f32 + Sync,
    ) -> Vec<Hit> {
        let (vector, trust) = (&self.vector, self.trust);
        self.semantic.scan(|table, calibration| {
            let (mut hits, mut words_at) = (Vec::new(), vec![None; table.positions()]);
            for (doc, words) in words {
                match table.position(doc) {
                    Some(position) => words_at[position] = Some(words),
                    None => keep(&mut hits, doc, score(words, Meaning::default()), min_score),
                }
            }
            // Most cards share no word with the query, and one comparison settles them.
            let floor = lowest_passing(|cosine| {
                score(Match::default(), Meaning { similarity: calibration.similarity(cosine), trust })
                    >= min_score
            });
            hits.par_extend(table.candidates().filter_map(|card| {
                let (words, readable) = (words_at[card.position], card.embedding.vectors.readable);
                let score_at = |cosine| {
                    let trust = trust.min(score::card_trust(readable));
                    score(
                        words.unwrap_or_default(),
                        Meaning { similarity: calibration.similarity(cosine), trust },
                    )
                };
                let enough = |cosine| {
                    (words.is_some() || cosine >= floor && readable > 0.0) && score_at(cosine) >= min_score
                };
                let score = score_at(card.cosine(vector, compare, enough)?);
                (score >= min_score).then_some(Hit { doc: card.doc, score })
            }));
            hits
        })
    }
}

/// A cosine just under the lowest that passes, found by halving.
fn lowest_passing(passes: impl Fn(f32) -> bool) -> f32 {
    let (mut low, mut high) = (-1.0_f32, 1.0);
    for _ in 0..10 {
        let middle = low.midpoint(high);
        (low, high) = if passes(middle) { (low, middle) } else { (middle, high) };
    }
    low
}

fn keep(hits: &mut Vec<Hit>, doc: DocId, score: f32, min_score: f32) {
    if score >= min_score {
        hits.push(Hit { doc, score });
    }
}

/// A text that the model has read, if there is one. What remains is to compare it with every card.
#[derive(Clone)]
pub struct Question {
    text: String,
    min_score: Option<f32>,
    keywords: Arc<Keywords>,
    reading: Option<Reading>,
}

impl Question {
    pub(super) async fn new(
        keywords: Arc<Keywords>,
        semantic: Option<&Arc<Semantic>>,
        text: &str,
        min_score: Option<f32>,
    ) -> Self {
        let reading = match semantic {
            Some(semantic) => Reading::of_text(semantic, text).await,
            None => None,
        };
        Self { text: text.into(), min_score, keywords, reading }
    }

    /// The cards that answer the text. `sieve` gets all hits, in batches, and removes those that the ranking is not to
    /// hold. The work grows with the fleet.
    pub fn rank(self, mut sieve: impl FnMut(&mut Vec<Hit>)) -> Ranking {
        or_empty(Ranking::of_text(self, &mut sieve))
    }
}

/// The cards whose name or skill id is `key`, each with its slot in `keywords` and its score.
fn exact_cards(keywords: &Keywords, key: &str) -> tantivy::Result<HashMap<DocId, (u32, f32)>> {
    let mut exact = HashMap::default();
    if !key.is_empty() {
        for (kind, score) in [(Exact::SkillId, score::EXACT_SKILL_ID), (Exact::Name, score::EXACT_NAME)] {
            exact.extend(keywords.exact(kind, key)?.into_iter().map(|(doc, slot)| (doc, (slot, score))));
        }
    }
    Ok(exact)
}

/// The indexes are in memory, so reading them fails only through a fault.
pub(super) fn or_empty(ranking: anyhow::Result<Ranking>) -> Ranking {
    ranking.unwrap_or_else(|error| {
        tracing::error!("cannot rank: {error:#}");
        Ranking::default()
    })
}

impl Ranking {
    fn of_text(question: Question, sieve: &mut dyn FnMut(&mut Vec<Hit>)) -> anyhow::Result<Self> {
        let Question { text, min_score, keywords, reading } = question;
        let lowest = min_score.unwrap_or(1.0).min(DEFAULT_MIN_SCORE);
        let cut_off =
            |doc| min_score.unwrap_or_else(|| score::default_cut_off(keywords.confirmations(doc).len()));
        let highest_cut_off =
            min_score.unwrap_or(if keywords.has_feedback() { score::HIGHEST_CUT_OFF } else { lowest });
        let (mut hits, mut runners_up) = (Vec::new(), Vec::new());
        let mut take = |batch: &mut Vec<Hit>| {
            if highest_cut_off > lowest {
                let is_under = |hit: &mut Hit| hit.score < highest_cut_off && hit.score < cut_off(hit.doc);
                runners_up.extend(batch.extract_if(.., is_under));
            }
            sieve(batch);
            hits.append(batch);
        };
        let exact_key = words::exact_key(&text);
        let exact = exact_cards(&keywords, &exact_key)?;
        take(&mut exact.iter().map(|(&doc, &(_, score))| Hit { doc, score }).collect());
        let words = match &reading {
            Some(reading) => {
                let (query, matches) = keywords.matches([&*text], Feedback::BesideMeaning)?;
                let mut found = reading.hits(matches, lowest, Compare::WholeAndBestSkill, score::relevance);
                found.retain(|hit| !exact.contains_key(&hit.doc));
                take(&mut found);
                query
            }
            None => {
                let mut slots = Vec::from_iter(exact.values().map(|&(slot, _)| slot));
                slots.sort_unstable();
                keywords.hits(&text, (score::of_words, lowest), &slots, take)?
            }
        };
        let keywords = Some(keywords);
        Ok(Self { hits, runners_up, min_score, exact_key, words, keywords, reading, ..Self::default() })
    }

    /// Adds the cards that the text identifies to the hits, or raises their scores.
    pub fn raise(&mut self, clues: HashMap<DocId, Clue>) {
        if clues.is_empty() {
            return;
        }
        // Names are compared without their separators, so `shop-desk` would tie with `shop/desk`.
        let is_id = clues.values().any(|clue| *clue == Clue::Id);
        let is_namesake = |hit: &Hit| is_id && hit.score >= score::EXACT_NAME;
        let mut scores = HashMap::from_iter(clues.keys().map(|&doc| (doc, 0.0)));
        for hits in [&mut self.hits, &mut self.runners_up] {
            let changing = hits.extract_if(.., |hit| clues.contains_key(&hit.doc) || is_namesake(hit));
            scores.extend(changing.map(|hit| (hit.doc, hit.score)));
        }
        for (doc, own) in scores {
            let clue = clues.get(&doc).copied();
            let own = if is_id { own.min(score::EXACT_SKILL_ID) } else { own };
            let score = clue.map_or(own, |clue| clue.raise(own));
            let passes = self.min_score.is_none_or(|least| score >= least);
            if passes { &mut self.hits } else { &mut self.runners_up }.push(Hit { doc, score });
            self.located.extend((clue >= Some(Clue::Location)).then_some(doc));
        }
    }

    /// Sets the confidences from the scores of the best agents among which the caller chooses, and drops the hits
    /// under `min_confidence`.
    pub fn weigh(&mut self, best: &[f32], min_confidence: Option<f32>) {
        let confidence = Confidence::new(best, self.reading.is_some());
        if let Some(least) = min_confidence {
            self.hits.retain(|hit| confidence.of(hit.score) >= least);
        }
        self.confidence = Some(confidence);
    }

    /// How likely a hit with this score is the right one. `None` until [`Self::weigh`].
    pub fn confidence(&self, score: f32) -> Option<f32> {
        self.confidence.map(|confidence| confidence.of(score))
    }

    pub(super) fn of_card(
        keywords: &Keywords,
        semantic: Option<&Arc<Semantic>>,
        doc: &Doc,
    ) -> anyhow::Result<Self> {
        let (query, matches) =
            keywords.matches(words::card_texts(&doc.name, &doc.card), Feedback::Ignored)?;
        let own = matches.iter().find(|&&(id, _)| id == doc.id);
        let own = own.map_or_else(|| query.plain_strength(), |(_, words)| words.strength);
        let likeness =
            move |words: Match, meaning| score::likeness(words.strength / own.max(f32::EPSILON), meaning);

        let reading = semantic.and_then(|semantic| Reading::of_card(semantic, doc.id));
        let mut hits = Vec::new();
        if let Some(reading) = &reading {
            hits = reading.hits(matches, DEFAULT_MIN_SCORE, Compare::Whole, likeness);
        } else {
            for (doc, words) in matches {
                keep(&mut hits, doc, likeness(words, Meaning::default()), DEFAULT_MIN_SCORE);
            }
        }
        hits.retain(|hit| hit.doc != doc.id);
        Ok(Self { hits, words: query, reading, ..Self::default() })
    }

    /// The skills that answer the query, as indexes into `card.skills`, best first.
    pub fn matched_skills(&self, doc: DocId, card: &Card) -> Vec<usize> {
        if self.located.contains(&doc) {
            return Vec::new();
        }
        let meanings = self.reading.as_ref().and_then(|Reading { semantic, vector, trust }| {
            semantic.with_card(doc, |Embedding { vectors, learned }| {
                let trust = trust.min(score::card_trust(vectors.readable));
                let similarities = vectors.cosines(vector).skip(1).enumerate().map(|(at, own)| {
                    let learned = learned.as_ref().and_then(|it| it.cosine_of_skill(at, vector));
                    semantic.calibration.similarity(own.max(learned.unwrap_or(own)))
                });
                similarities.map(|similarity| Meaning { similarity, trust }).collect::<Vec<_>>()
            })
        });
        let meanings = meanings.unwrap_or_default();
        let confirmations = self.keywords.as_ref().map_or(&[][..], |keywords| keywords.confirmations(doc));
        let scores = card.skills.iter().enumerate().filter_map(|(at, skill)| {
            let is_exact = !self.exact_key.is_empty() && words::exact_key(&skill.id) == self.exact_key;
            let confirmed = confirmations.iter().filter(|it| it.skill.as_ref() == Some(&skill.id));
            let coverage =
                self.words.coverage(words::skill_texts(skill).chain(confirmed.map(|it| &*it.query)));
            let score = score::skill(coverage, meanings.get(at).copied().unwrap_or_default());
            (is_exact || score.is_some()).then(|| (at, is_exact, score.unwrap_or_default()))
        });
        let mut scores: Vec<_> = scores.collect();
        let best = scores.iter().fold(0.0, |best, &(_, _, score)| score.max(best));
        scores.retain(|&(_, is_exact, score)| is_exact || score >= NEAR_BEST_SKILL * best);
        scores.sort_by(|a, b| b.1.cmp(&a.1).then(b.2.total_cmp(&a.2)));
        scores.into_iter().map(|(at, ..)| at).collect()
    }
}
