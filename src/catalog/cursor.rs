//! The place in a listing at which the next page starts.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use compact_str::CompactString;

use super::list::Scored;
use crate::model::AgentId;

/// It names a place in the order, so writes between pages shift nothing.
#[derive(Clone, Debug)]
pub struct Cursor {
    /// That of `last`, when it was listed.
    score: f32,
    last: Mark,
    next: Mark,
}

/// An agent, and the card that gave it its score.
#[derive(Clone, Debug)]
struct Mark {
    id: AgentId,
    card: CompactString,
}

impl Mark {
    fn of(scored: &Scored) -> Self {
        Self { id: scored.agent.id.clone(), card: card_of(scored).into() }
    }

    /// Its present score, unless it has gone or changed.
    fn score_in(&self, matches: &[Scored]) -> Option<f32> {
        let same = matches.iter().find(|scored| scored.agent.id == self.id && card_of(scored) == self.card);
        same.map(|scored| scored.score)
    }
}

/// The start of a digest, which is the same on every node.
fn card_of<'a>(scored: &Scored<'a>) -> &'a str {
    scored.edition().map_or("", |edition| &edition.record.digest[..8])
}

impl Cursor {
    /// Between the last item of a page and the one that follows it.
    pub(super) fn between(last: &Scored, next: &Scored) -> Self {
        Self { score: last.score, last: Mark::of(last), next: Mark::of(next) }
    }

    pub(super) fn last(&self) -> &AgentId {
        &self.last.id
    }

    /// Scores drift as cards come and go, so an unchanged agent on either side marks the place better than a number.
    pub(super) fn skip_listed(&self, matches: &mut Vec<Scored>, is_ranked: bool) {
        let last_score = if is_ranked { self.last.score_in(matches) } else { Some(0.0) };
        if last_score.is_none()
            && let Some(score) = self.next.score_in(matches)
        {
            return matches.retain(|scored| scored.order(score, &self.next.id).is_ge());
        }
        matches.retain(|scored| scored.order(last_score.unwrap_or(self.score), &self.last.id).is_gt());
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { score, last, next } = self;
        let text = format!("{score} {} {} {} {}", last.id, last.card, next.id, next.card);
        f.write_str(&BASE64_URL_SAFE_NO_PAD.encode(text))
    }
}

impl std::str::FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = || {
            let text = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(text).ok()?).ok()?;
            let mut words = text.split(' ');
            let score = words.next()?.parse().ok()?;
            let mut mark = || Some(Mark { id: words.next()?.parse().ok()?, card: words.next()?.into() });
            Some(Self { score, last: mark()?, next: mark()? })
        };
        read().ok_or("use the `nextCursor` of the page before, unchanged")
    }
}
