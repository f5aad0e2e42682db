//! The recent changes of agents, and what each means to one reader.

use std::sync::Arc;

use super::{Filter, State};
use crate::model::{Agent, Caller, Code, Edition, Event, Problem, Revision};

/// Old states of very large agents are forgotten early, so that the history's memory is bounded too.
const MOST_BYTES: usize = 64 << 20;

/// Readers take from it at their own pace, so none of them can hold up a writer.
#[derive(Clone, Default)]
pub struct History {
    events: imbl::Vector<Arc<Event>>,
    /// Every event after this position is here.
    floor: u64,
    capacity: usize,
    bytes: usize,
}

impl History {
    /// An empty one that starts after the position `floor`.
    pub fn new(floor: u64, capacity: usize) -> Self {
        Self { floor, capacity, ..Self::default() }
    }

    pub fn newest_first(&self) -> impl Iterator<Item = &Arc<Event>> {
        self.events.iter().rev()
    }

    /// The oldest events make room.
    pub(super) fn push(&mut self, event: Arc<Event>) {
        self.bytes += weight(&event);
        self.events.push_back(event);
        while self.is_overfull()
            && let Some(oldest) = self.events.pop_front()
        {
            self.bytes -= weight(&oldest);
            self.floor = oldest.seq;
        }
    }

    /// Reaches back over the change at the floor, which is `event` if it concerns an agent.
    /// Returns whether there is room for more.
    pub fn extend_back(&mut self, event: Option<Arc<Event>>) -> bool {
        if let Some(event) = event {
            self.bytes += weight(&event);
            self.events.push_front(event);
        }
        self.floor -= 1;
        !self.is_overfull()
    }

    pub fn floor(&self) -> u64 {
        self.floor
    }

    fn is_overfull(&self) -> bool {
        self.events.len() > self.capacity || self.bytes > MOST_BYTES
    }
}

/// Roughly the memory that only the history keeps alive.
fn weight(event: &Event) -> usize {
    let Some(before) = &event.before else { return 0 };
    let is_kept =
        |old: &Edition| event.after.as_ref().is_some_and(|after| after.has_card(&old.record.digest));
    let last_card = before.instances.is_empty().then_some(&before.newest);
    let cards = event.left().into_iter().map(|instance| &instance.edition).chain(last_card);
    before.instances.copy_size() + cards.filter(|old| !is_kept(old)).map(|old| old.size()).sum::<usize>()
}

/// What an event means to a reader with certain filters and rights.
pub enum Update<'a> {
    Upsert(&'a Arc<Agent>),
    Remove,
}

impl<'a> Update<'a> {
    /// `None` if the agent matched neither before nor after.
    pub fn of(event: &'a Event, filter: &Filter, caller: &Caller) -> Option<Self> {
        let matching = |agent: &'a Option<Arc<Agent>>| {
            agent.as_ref().map(|it| caller.view(it)).filter(|it| filter.matches(it, caller))
        };
        matching(&event.after).map(Self::Upsert).or_else(|| matching(&event.before).map(|_| Self::Remove))
    }
}

impl State {
    /// The events after `since`, in order.
    pub fn events_after(&self, since: Revision) -> Result<impl Iterator<Item = &Arc<Event>>, Problem> {
        let cause = match since {
            _ if since.store != self.revision.store || since.seq > self.revision.seq => {
                "is from another or a restored store"
            }
            _ if since.seq < self.history.floor => "is older than the changes that are kept",
            _ => {
                let events = &self.history.events;
                let found = events.binary_search_by_key(&since.seq, |event| event.seq);
                return Ok((found.map_or_else(|at| at, |at| at + 1)..events.len()).map(|at| &events[at]));
            }
        };
        let detail = format!(
            "The revision {since} {cause}. List the agents again, and go on from that listing's `revision`."
        );
        Err(Problem::new(Code::REVISION_GONE, detail))
    }
}
