//! Keeping search's confirmed queries in step with the feedback records.

use foldhash::HashSet;

use super::State;
use crate::model::{Agent, Edition, Event, FeedbackRecord, Record, RecordUpdate};
use crate::search::{Confirmation, Search};

/// The agents whose feedback a batch of changes has touched.
#[derive(Default)]
pub(super) struct Touched(HashSet<String>);

impl Touched {
    pub fn note_record(&mut self, update: &RecordUpdate) {
        if update.kind == FeedbackRecord::KIND {
            self.0.insert(FeedbackRecord::agent_of(&update.id).into());
        }
    }

    /// Tells search. `state` has all of the batch's changes.
    pub fn apply(self, state: &State, search: &Search) {
        self.0.iter().filter_map(|id| state.agents.get(id)).for_each(|agent| set_all(state, agent, search));
    }
}

/// Gives an agent's feedback to all of its cards.
pub(super) fn set_all(state: &State, agent: &Agent, search: &Search) {
    set(agent.editions().map(AsRef::as_ref), &confirmations(state, agent), search);
}

/// Gives an agent's feedback to the cards that `event` may have brought.
pub(super) fn set_new(state: &State, event: &Event, search: &Search) {
    let Some(agent) = &event.after else { return };
    let confirmations = confirmations(state, agent);
    if !confirmations.is_empty() {
        let changed = agent.instances_not_in(event.before.as_deref());
        let cards = changed.into_iter().map(|instance| &*instance.edition);
        set(cards.chain([&*agent.shown]), &confirmations, search);
    }
}

fn set<'a>(cards: impl Iterator<Item = &'a Edition>, confirmations: &[Confirmation], search: &Search) {
    for &document in HashSet::from_iter(cards.filter_map(|card| card.document.get())) {
        search.set_feedback(document, confirmations);
    }
}

/// A query counts once, however many callers confirmed it.
fn confirmations(state: &State, agent: &Agent) -> Vec<Confirmation> {
    let mut counted = Vec::from_iter(state.records.feedback_for(agent.id.as_str()));
    counted.dedup_by_key(|(id, record)| (FeedbackRecord::topic_of(id), record.skill.clone()));
    let confirmation = |(_, record): (_, &FeedbackRecord)| Confirmation {
        query: record.query.clone(),
        skill: record.skill.clone(),
    };
    counted.into_iter().map(confirmation).collect()
}
