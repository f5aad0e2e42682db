//! The in-memory view of the registry, from which every lookup is answered.

mod browse;
mod cursor;
mod explain;
mod facets;
mod feed;
mod filter;
mod index;
mod list;
mod resolve;
mod skills;
mod version;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::sync::{mpsc, watch};

pub use cursor::Cursor;
pub use facets::{Facet, Tally};
pub use feed::{History, Update};
pub use filter::Filter;
pub use index::Index;
pub use list::{Found, Page, Query, Scored};
pub use resolve::Target;
pub use skills::SkillSummary;

use crate::model::{Agent, AgentId, Caller, Event, Problem, Revision, Source, SourceId, SourceRecord};
use crate::search::Search;

pub struct Catalog {
    state: RwLock<State>,
    pub search: Arc<Search>,
    rotation: resolve::Rotation,
    facets: browse::Cache,
    /// Wakes waiting callers after each batch of changes. It holds whether the node is shutting down.
    closed: watch::Sender<bool>,
    listeners: Mutex<Vec<mpsc::UnboundedSender<Notice>>>,
}

/// Everything at one revision.
#[derive(Default)]
pub struct State {
    pub revision: Revision,
    pub agents: Index,
    pub sources: BTreeMap<SourceId, Arc<Source>>,
    pub history: History,
}

/// A change in the form in which the catalog takes it.
pub enum Step {
    Agent(Arc<Event>),
    Source(SourceId, Option<SourceRecord>),
}

/// Tells the schedulers what to look at again.
#[derive(Clone)]
pub enum Notice {
    Agent(Arc<Event>),
    Source(SourceId),
    Everything,
}

impl Catalog {
    pub fn new(search: Arc<Search>) -> Self {
        Self {
            state: RwLock::default(),
            search,
            rotation: resolve::Rotation::default(),
            facets: browse::Cache::default(),
            closed: watch::Sender::new(false),
            listeners: Mutex::default(),
        }
    }

    /// Writes wait while this is held, so hold it briefly, never across an `await`, and never twice.
    pub fn read(&self) -> RwLockReadGuard<'_, State> {
        self.state.read()
    }

    pub fn revision(&self) -> Revision {
        self.read().revision
    }

    /// An agent that `caller` may not see does not exist.
    pub fn agent(&self, id: &AgentId, caller: &Caller) -> Result<Arc<Agent>, Problem> {
        let agent = self.read().agents.get(id.as_str()).filter(|agent| caller.sees(agent)).cloned();
        agent.ok_or_else(|| Problem::no_agent(id))
    }

    pub fn source(&self, id: &str, caller: &Caller) -> Result<Arc<Source>, Problem> {
        let source =
            self.read().sources.get(id).filter(|source| caller.belongs_to(&source.record.namespace)).cloned();
        source.ok_or_else(|| Problem::no_source(id))
    }

    /// Moves to `revision`, by the changes that lie between.
    pub fn advance(&self, revision: Revision, steps: Vec<Step>) {
        let mut notices = Vec::with_capacity(steps.len());
        let mut forgotten = Vec::new();
        let mut state = self.state.write();
        for step in steps {
            notices.push(match step {
                Step::Agent(event) => {
                    state.agents.set(&event.id, event.after.clone(), &self.search);
                    forgotten.extend(state.history.push(event.clone()));
                    Notice::Agent(event)
                }
                Step::Source(id, record) => {
                    let status = state.sources.remove(&id).map(|old| old.status.clone()).unwrap_or_default();
                    if let Some(record) = record {
                        state.sources.insert(id.clone(), Arc::new(Source { id: id.clone(), record, status }));
                    }
                    Notice::Source(id)
                }
            });
        }
        state.revision = revision;
        // Old states are freed only after readers can go on.
        drop(state);
        self.announce(&notices);
    }

    /// Starts over from a state that was loaded whole.
    pub fn replace(&self, state: State) {
        let old = std::mem::replace(&mut *self.state.write(), state);
        old.agents.documents().for_each(|document| self.search.remove(document));
        self.announce(&[Notice::Everything]);
    }

    /// Every change from now on, after a first [`Notice::Everything`].
    pub fn listen(&self) -> mpsc::UnboundedReceiver<Notice> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let mut listeners = self.listeners.lock();
        sender.send(Notice::Everything).ok();
        listeners.push(sender);
        receiver
    }

    /// Releases all who wait, for a shutdown.
    pub fn close(&self) {
        self.closed.send_replace(true);
    }

    pub fn is_closed(&self) -> bool {
        *self.closed.borrow()
    }

    /// Marked as changed by every later batch of changes, and by [`Self::close`].
    pub fn changes(&self) -> watch::Receiver<bool> {
        self.closed.subscribe()
    }

    fn announce(&self, notices: &[Notice]) {
        self.listeners
            .lock()
            .retain(|listener| notices.iter().all(|notice| listener.send(notice.clone()).is_ok()));
        self.closed.send_modify(|_| {});
    }
}
