//! The scale from 0 to 1 on which words and meaning are blended.

use super::feedback::saturation;
use super::keyword::Match;

/// `benches/cutoff.py` measures how often this cuts too much and too little.
pub const DEFAULT_MIN_SCORE: f32 = 0.3;

/// How far feedback can raise a card's default cut-off. Confirmed queries bring a card nearer to all tasks of their
/// kind, also to those that it cannot do.
const CUT_OFF_RISE: f32 = 0.1;

/// What no card's default cut-off is over.
pub const HIGHEST_CUT_OFF: f32 = DEFAULT_MIN_SCORE + CUT_OFF_RISE;

pub const EXACT_NAME: f32 = 1.0;
pub const EXACT_SKILL_ID: f32 = 0.99;
/// What any other score stays under.
const CEILING: f32 = 0.98;

/// The weights put the cut-off at a like point with and without a model.
const WORDS_ALONE: f32 = 2.0;
const WORDS_BESIDE_MEANING: f32 = 0.5;
/// Enough that a card with every word of the query passes the cut-off, however long it is.
const EVERY_WORD: f32 = 0.33;

/// How a query identifies an agent, apart from the words and the meaning of its card. Weakest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clue {
    /// Its words are among those of the agent's owner, contact and namespace.
    Team,
    /// It is the agent's owner, contact or provider, or the id of an instance.
    Holder,
    /// It is the host of the agent's address, or another start of that.
    Location,
    /// It is the agent's address, or its name in another catalogue.
    Address,
    /// It is `NAMESPACE/NAME`.
    Id,
}

impl Clue {
    /// The score of a card that has `own` without the clue. A team's name may also be a task, such as "billing", so it
    /// counts for a little less than a card that has the word.
    pub fn raise(self, own: f32) -> f32 {
        // What is under the usual cut-off is known only at a lower `minScore`, which must change no score.
        let evidence = if own >= DEFAULT_MIN_SCORE { evidence_for(own) } else { 0.0 };
        own.max(match self {
            Self::Team => of_evidence(evidence + 0.45),
            Self::Holder => of_evidence(evidence + 0.8),
            Self::Location => of_evidence(evidence + 3.0),
            Self::Address => EXACT_SKILL_ID,
            Self::Id => EXACT_NAME,
        })
    }
}

/// A model's view of a card.
#[derive(Clone, Copy, Default)]
pub struct Meaning {
    /// 0 for unrelated texts, 1 for equal ones.
    pub similarity: f32,
    /// How far the model can read both the query and the card. At 0 the words decide alone.
    pub trust: f32,
}

/// Texts that a model cannot read all look alike to it, so it has to read most of a query.
pub fn query_trust(readable: f32) -> f32 {
    ((readable - 0.5) / 0.4).clamp(0.0, 1.0)
}

/// Against a query that the model reads, even a card's English identifiers say much.
pub fn card_trust(readable: f32) -> f32 {
    (readable / 0.2).min(1.0)
}

/// The default cut-off for a card with this many confirmed queries.
pub fn default_cut_off(confirmations: usize) -> f32 {
    DEFAULT_MIN_SCORE + CUT_OFF_RISE * saturation(confirmations)
}

/// How well a card answers a query.
pub fn relevance(words: Match, meaning: Meaning) -> f32 {
    let alone = WORDS_ALONE * words.strength * words.independence;
    // Here overlapping terms count in full: models are weaker in the scripts that have them.
    let blended = (meaning.similarity + WORDS_BESIDE_MEANING * words.strength).max(0.0);
    of_evidence(evidence_of_words(words) + meaning.trust * (blended - alone))
}

/// How well a card answers a query without a model.
pub fn of_words(words: Match) -> f32 {
    of_evidence(evidence_of_words(words))
}

/// What speaks for a card without a model, from 0 up.
fn evidence_of_words(words: Match) -> f32 {
    let squared_coverage = words.coverage * words.coverage;
    WORDS_ALONE * words.strength * words.independence + EVERY_WORD * squared_coverage * squared_coverage
}

pub fn of_evidence(evidence: f32) -> f32 {
    CEILING * evidence / (1.0 + evidence * evidence).sqrt()
}

/// The inverse of [`of_evidence`], which ends at 5. A skill's id and a name get more, in that order.
pub fn evidence_for(score: f32) -> f32 {
    let share = (score / CEILING).min(1.0);
    let exactness = f32::from(score >= EXACT_SKILL_ID) + f32::from(score >= EXACT_NAME);
    (share / (1.0 - share * share).sqrt()).min(5.0) + exactness
}

/// How alike two cards are. `shared` is the other card's word score as a share of the first's own.
pub fn likeness(shared: f32, meaning: Meaning) -> f32 {
    let alone = shared.min(1.0).sqrt();
    let blended = 0.7 * meaning.similarity + 0.3 * alone;
    (alone + meaning.trust * (blended - alone)).clamp(0.0, 1.0)
}

/// How well one skill answers a query, or `None` where nothing speaks for it.
pub fn skill(coverage: f32, meaning: Meaning) -> Option<f32> {
    let similarity = meaning.trust * meaning.similarity.max(0.0);
    (coverage > 0.0 || similarity >= 0.25).then(|| similarity + WORDS_BESIDE_MEANING * coverage.sqrt())
}
