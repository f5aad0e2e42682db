//! Making the next snapshot, and publishing it. One task does both, so each follows the one before.

use std::sync::Arc;

use foldhash::HashSet;
use roaring::RoaringBitmap;

use super::group::Key;
use super::{Catalog, Index, Notice, State, feedback};
use crate::model::{Agent, Event, FeedbackRecord, RecordUpdate, Revision, Source, SourceId, SourceRecord};
use crate::search::CardChange;

/// A change in the form in which the catalog takes it.
pub enum Step {
    Agent(Arc<Event>),
    Source(SourceId, Option<SourceRecord>),
    Record(RecordUpdate),
}

/// The state after some changes, which nobody sees yet. Dropping it changes nothing.
#[derive(Default)]
pub struct Next {
    state: State,
    cards: Vec<CardChange>,
    /// Each event with the groups whose waiting callers it concerns.
    news: Vec<(Arc<Event>, Vec<Key>)>,
    notices: Vec<Notice>,
    with_other_feedback: HashSet<String>,
}

/// All agents while they are loaded, which nobody sees yet. Cards that stay keep their place in the search index.
pub struct Reload {
    agents: Index,
    cards: Vec<CardChange>,
    /// The slots of the earlier agents that have not come again.
    gone: RoaringBitmap,
}

impl Reload {
    pub fn add(&mut self, agent: Arc<Agent>) {
        if !self.gone.is_empty()
            && let Some(&slot) = self.agents.by_id.get(&agent.id)
        {
            self.gone.remove(slot);
        }
        self.agents.set(&agent.id, Some(agent.clone()), &mut self.cards);
    }

    /// Removes the earlier agents that have not come again.
    pub fn finish(&mut self) {
        for slot in std::mem::take(&mut self.gone) {
            if let Some(agent) = self.agents.at(slot).cloned() {
                self.agents.set(&agent.id, None, &mut self.cards);
            }
        }
    }

    pub fn agents(&self) -> &Index {
        &self.agents
    }
}

impl Catalog {
    /// The state at `revision`, by the changes that lie between.
    pub fn prepare(&self, revision: Revision, steps: impl IntoIterator<Item = Step>) -> Next {
        let mut next =
            Next { state: State { revision, ..State::clone(&self.state.load()) }, ..Next::default() };
        let state = &mut next.state;
        for step in steps {
            match step {
                Step::Record(update) => {
                    state.records.apply(&update);
                    next.with_other_feedback.extend(feedback::touched_by(&update, &state.records));
                }
                Step::Agent(event) => {
                    let groups = state.agents.set(&event.id, event.after.clone(), &mut next.cards);
                    next.news.push((event.clone(), groups));
                    state.history.push(event.clone());
                    next.notices.push(Notice::Agent(event));
                }
                Step::Source(id, record) => {
                    let status = state.sources.remove(&id).map(|old| old.status.clone()).unwrap_or_default();
                    if let Some(record) = record {
                        state.sources.insert(id.clone(), Arc::new(Source { id: id.clone(), record, status }));
                    }
                    next.notices.push(Notice::Source(id));
                }
            }
        }
        next
    }

    /// Gives the state that it replaces, since freeing that takes a while.
    pub fn publish(&self, Next { state, cards, news, notices, with_other_feedback }: Next) -> Arc<State> {
        self.search.follow(cards);
        news.iter().for_each(|(event, _)| self.index_feedback_of_new_cards(&state, event));
        for agent in with_other_feedback.iter().filter_map(|id| state.agents.get(id)) {
            self.index_feedback(&state, agent);
        }
        let outdated = self.state.swap(Arc::new(state));
        news.iter().for_each(|(event, groups)| self.waiters.wake(event, groups));
        self.announce(&notices);
        outdated
    }

    /// Begins to start over from what is loaded whole.
    pub fn reload(&self) -> Reload {
        let agents = self.state.load().agents.clone();
        Reload { gone: agents.by_id.values().collect(), agents, cards: Vec::new() }
    }

    /// Publishes the agents of a finished `reload`, and `state` with all the rest. Searches wait for its new cards.
    pub fn replace(&self, mut state: State, reload: Reload) {
        state.agents = reload.agents;
        self.search.follow(reload.cards);
        let earlier = self.snapshot();
        let feedback = [&earlier.records, &state.records].map(|records| records.after::<FeedbackRecord>(""));
        let ids =
            HashSet::from_iter(feedback.into_iter().flatten().map(|(id, _)| FeedbackRecord::agent_of(id)));
        for agent in ids.into_iter().filter_map(|id| state.agents.get(id)) {
            self.index_feedback(&state, agent);
        }
        self.search.hold_until_indexed();
        self.state.store(Arc::new(state));
        self.waiters.wake_all();
        self.announce(&[Notice::Everything]);
    }

    fn announce(&self, notices: &[Notice]) {
        self.listeners
            .lock()
            .retain(|listener| notices.iter().all(|notice| listener.send(notice.clone()).is_ok()));
        self.closed.send_modify(|_| {});
    }
}
