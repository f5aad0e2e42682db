//! From the cards that answer a text to agents. Reading an agent costs many times what scoring its card does, so most
//! hits are judged by their numbers alone.

use foldhash::HashMap;

use super::group::Group;
use super::index::{serial_of, slot_of};
use super::shortlist::{Shortlist, Slots};
use super::{Found, Lookup, Page, Scored};
use crate::model::Agent;
use crate::search::{Clue, DocId, Hit, Question, RIVALS, Ranking};

impl<'a> Lookup<'a> {
    /// The cards that answer `question`, without those that have gone and those that the index rules out for this
    /// caller and filter. Confidence comes from the agents that match, so it gives away no others.
    pub(super) fn rank(&self, question: Question) -> Ranking {
        self.rank_through(question, self.clues(), |_| {})
    }

    /// The first page for a text without filters. Most of a large fleet may answer a common word, so only the best hits
    /// are kept, and the others are merely counted.
    pub(super) fn first_page(&self, question: Question, limit: usize) -> Page {
        let clues = self.clues();
        let is_plain = clues.is_empty() && self.query.min_confidence.is_none();
        is_plain.then(|| self.shortlisted_page(question.clone(), limit)).flatten().unwrap_or_else(|| {
            let ranking = self.rank_through(question, clues, |_| {});
            Lookup { ranking: Some(&ranking), ..*self }.first_page_of(&ranking, limit)
        })
    }

    /// `None` if the hits that were left out might have changed it.
    fn shortlisted_page(&self, question: Question, limit: usize) -> Option<Page> {
        let needed = RIVALS.max(limit + 1);
        let mut shortlist = Shortlist::new(2 * needed, self.state.agents.slots.len());
        let mut ranking = self.rank_through(question, HashMap::default(), |hits| shortlist.sieve(hits));
        if let Some(floor) = shortlist.floor() {
            ranking.hits.retain(|hit| hit.score >= floor);
            if self.best_scores(ranking.hits.iter(), needed, competes).len() < needed {
                return None;
            }
        }
        let page = Lookup { ranking: Some(&ranking), ..*self }.leading_page(&ranking, limit);
        let is_settled = shortlist.floor().is_none() || !page.items.iter().any(Found::needs_other_cards);
        is_settled.then(|| Page { total: shortlist.agents.len(), ..page })
    }

    /// As [`Self::rank`], without the hits that `sieve` removes.
    fn rank_through(
        &self,
        question: Question,
        clues: HashMap<DocId, Clue>,
        mut sieve: impl FnMut(&mut Vec<Hit>),
    ) -> Ranking {
        let agents = &self.state.agents;
        let candidates = agents.candidates(&self.query.filter, self.caller, Group::All);
        let with_hidden_tools = agents.narrowed(&candidates, Group::WithHiddenTools);
        let is_all_shown = agents.is_everyone(&candidates) && with_hidden_tools.is_empty();
        let admit = |hits: &mut Vec<Hit>| {
            let mut is_present = agents.documents.tester();
            hits.retain(|hit| is_present(serial_of(hit.doc)));
            if !is_all_shown {
                hits.retain(|hit| {
                    let slot = slot_of(hit.doc);
                    candidates.contains(slot)
                        && (!with_hidden_tools.contains(slot) || self.scored(hit).is_some())
                });
            }
        };
        let mut ranking = question.rank(|hits| {
            admit(hits);
            sieve(hits);
        });
        admit(&mut ranking.runners_up);
        ranking.raise(clues);
        let best = self.best_scores(ranking.hits.iter().chain(&ranking.runners_up), RIVALS, competes);
        ranking.weigh(&best, self.query.min_confidence);
        if self.query.min_confidence > Some(0.0) {
            ranking.hits.retain(|hit| agents.with_document(hit.doc).is_some_and(|agent| competes(agent)));
        }
        ranking
    }

    /// The hit's agent, if it matches with that card.
    pub(super) fn scored(&self, &Hit { doc, score }: &Hit) -> Option<Scored<'a>> {
        let (filter, whole) = (&self.query.filter, self.state.agents.with_document(doc)?);
        let agent = self.caller.view(whole);
        let is_match = if is_one_document(whole) {
            filter.matches(agent, self.caller)
        } else {
            filter.matches_with(agent, self.caller, |edition| edition.document(doc).is_some())
        };
        is_match.then_some(Scored { agent, score, document: Some(doc) })
    }

    /// Without filters, each hit that [`Self::rank`] left is a match.
    fn first_page_of(&self, ranking: &Ranking, limit: usize) -> Page {
        let mut agents = Slots::below(self.state.agents.slots.len());
        ranking.hits.iter().for_each(|hit| agents.insert(slot_of(hit.doc)));
        Page { total: agents.len(), ..self.leading_page(ranking, limit) }
    }

    /// As [`Self::first_page_of`], without its `total`.
    fn leading_page(&self, ranking: &Ranking, limit: usize) -> Page {
        // One more than the page holds, for the cursor. Ids decide among equals, so all of those are read.
        let lowest =
            self.best_scores(ranking.hits.iter(), limit + 1, |_| true).last().copied().unwrap_or_default();
        let leaders = self.agents_of(ranking.hits.iter().filter(|hit| hit.score >= lowest));
        self.page_of(leaders, None, limit)
    }

    /// The agents that match, each with its best card among `hits`, in no order.
    pub(super) fn agents_of<'h>(&self, hits: impl Iterator<Item = &'h Hit>) -> Vec<Scored<'a>> {
        let (mut found, mut several_cards): (Vec<_>, Vec<_>) =
            hits.filter_map(|hit| self.scored(hit)).partition(|scored| is_one_document(scored.agent));
        several_cards.sort_by(|a, b| b.score.total_cmp(&a.score).then(a.document.cmp(&b.document)));
        let mut seen = foldhash::HashSet::default();
        found.extend(several_cards.into_iter().filter(|scored| seen.insert(&scored.agent.id)));
        found
    }

    /// The scores of the `count` best agents that match and are `admitted`, best first.
    fn best_scores<'h>(
        &self,
        hits: impl Iterator<Item = &'h Hit> + Clone,
        count: usize,
        admitted: impl Fn(&Agent) -> bool,
    ) -> Vec<f32> {
        let mut wanted = count;
        loop {
            let best = best_hits(hits.clone(), wanted);
            let found = self.agents_of(best.iter()).into_iter().filter(|scored| admitted(scored.agent));
            let mut scores = Vec::from_iter(found.map(|scored| scored.score));
            if scores.len() >= count || best.len() < wanted {
                scores.sort_unstable_by(|a, b| b.total_cmp(a));
                scores.truncate(count);
                return scores;
            }
            // Some of these cards failed a filter, or share an agent.
            wanted *= 8;
        }
    }
}

/// Whether the search index is sure to hold the agent as one document.
fn is_one_document(agent: &Agent) -> bool {
    agent.instances.len() < 2 && agent.record.governance().tool_callers.is_none()
}

/// The `count` hits with the highest scores, in no order. `count` is at least 1.
fn best_hits<'h>(hits: impl Iterator<Item = &'h Hit>, count: usize) -> Vec<Hit> {
    let keep_best = |best: &mut Vec<Hit>| {
        let lowest = best.select_nth_unstable_by(count - 1, |a, b| b.score.total_cmp(&a.score)).1.score;
        best.truncate(count);
        lowest
    };
    let (mut best, mut to_beat) = (Vec::new(), f32::NEG_INFINITY);
    hits.for_each(|hit| {
        if hit.score > to_beat {
            best.push(*hit);
            if best.len() == 2 * count {
                to_beat = keep_best(&mut best);
            }
        }
    });
    if best.len() > count {
        keep_best(&mut best);
    }
    best
}

/// A retired agent would otherwise take half of the confidence from a successor with the same card.
fn competes(agent: &Agent) -> bool {
    !agent.is_withdrawn()
}
