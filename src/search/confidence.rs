//! How likely a result is the right one: a softmax over the best results and "none of them".

use super::score::{self, DEFAULT_MIN_SCORE};

/// How many of the best results compete.
pub const RIVALS: usize = 10;

/// Turns the scores of one query into confidences.
#[derive(Clone, Copy)]
pub struct Confidence {
    /// The difference in evidence that makes one result 2.7 times as likely as another.
    temperature: f64,
    /// The odds of the rivals and of "none of them", summed.
    total: f64,
}

impl Confidence {
    /// `best` has the scores of the [`RIVALS`] best agents. Those under the usual cut-off are left out, so that
    /// `minScore` changes no confidence.
    pub fn new(best: &[f32], has_model: bool) -> Self {
        // "None of them" also stands for the many cards under the cut-off.
        let (temperature, evidence_of_none): (f64, f64) = if has_model { (0.1, 0.45) } else { (0.15, 0.55) };
        let mut confidence = Self { temperature, total: (evidence_of_none / temperature).exp() };
        let rivals = best.iter().filter(|&&score| score >= DEFAULT_MIN_SCORE);
        confidence.total += rivals.map(|&score| confidence.odds(score)).sum::<f64>();
        confidence
    }

    /// From 0 to 1, to three places. It rises with the score.
    pub fn of(&self, score: f32) -> f32 {
        let odds = self.odds(score);
        let total = if score < DEFAULT_MIN_SCORE { self.total + odds } else { self.total };
        ((1000.0 * odds / total).round() / 1000.0) as f32
    }

    fn odds(&self, score: f32) -> f64 {
        (f64::from(score::evidence_for(score)) / self.temperature).exp()
    }
}
