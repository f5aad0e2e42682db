//! The in-memory view of the registry. Every lookup is answered from an immutable snapshot of it.

mod browse;
mod condition;
mod cursor;
mod directory;
mod explain;
mod facets;
mod feed;
mod feedback;
mod filter;
mod filter_name;
mod group;
mod handed_out;
mod identifiers;
mod index;
mod indexer;
mod list;
mod lookup;
mod media_type;
mod members;
mod miss;
mod next;
mod prefer;
mod ranked;
mod representative;
mod resolve;
mod routing;
pub mod select;
mod serials;
mod shortlist;
mod skills;
mod targets;
mod version_pin;
mod waiters;

use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

pub use cursor::Cursor;
pub use directory::{DirectoryEntry, Topic};
pub use facets::{Facet, Tally};
pub use feed::{History, Update};
pub use filter::Filter;
pub use filter_name::FilterName;
pub use handed_out::Handout;
pub use index::Index;
pub use list::{Found, Page, Query, Scored};
pub use lookup::{Budget, Lookup, OverBudget};
pub use next::{Next, Reload, Step};
pub use prefer::Prefer;
pub use representative::{Availability, Representative};
pub use routing::{Routing, Routings};
pub use skills::SkillSummary;
pub use targets::Target;

use crate::model::{Agent, AgentId, Caller, Event, Problem, Records, Revision, Source, SourceId};
use crate::pool::Pool;
use crate::search::Search;

pub struct Catalog {
    state: ArcSwap<State>,
    pub search: Arc<Search>,
    pub pool: Pool,
    /// The setting `review`.
    pub reviews_by_default: bool,
    /// The setting `prefer`.
    pub prefer: Prefer,
    pub handed_out: handed_out::HandedOut,
    read_log_end: OnceLock<miss::ReadLogEnd>,
    facets: Arc<browse::Cache>,
    waiters: waiters::Waiters,
    /// Wakes the readers of the feed after each batch of changes. It holds whether the node is shutting down.
    closed: watch::Sender<bool>,
    listeners: Mutex<Vec<mpsc::UnboundedSender<Notice>>>,
}

/// A snapshot: everything at one revision. A copy is cheap, and shares all that does not change.
#[derive(Clone, Default)]
pub struct State {
    pub revision: Revision,
    pub agents: Index,
    pub sources: imbl::OrdMap<SourceId, Arc<Source>>,
    pub records: Records,
    pub history: History,
}

/// Tells the schedulers what to look at again.
#[derive(Clone)]
pub enum Notice {
    Agent(Arc<Event>),
    Source(SourceId),
    Everything,
}

impl Catalog {
    pub fn new(search: Arc<Search>, reviews_by_default: bool, prefer: Prefer) -> std::io::Result<Self> {
        Ok(Self {
            state: ArcSwap::default(),
            search,
            pool: Pool::start()?,
            reviews_by_default,
            prefer,
            handed_out: Default::default(),
            read_log_end: OnceLock::new(),
            facets: Arc::default(),
            waiters: waiters::Waiters::default(),
            closed: watch::Sender::new(false),
            listeners: Mutex::default(),
        })
    }

    /// The present state. It never changes, and holding it makes nobody wait.
    pub fn snapshot(&self) -> Arc<State> {
        self.state.load_full()
    }

    pub fn revision(&self) -> Revision {
        self.state.load().revision
    }

    /// As [`Self::agent`], with a miss checked.
    pub async fn find_agent(&self, id: &AgentId, caller: &Caller) -> Result<Arc<Agent>, Problem> {
        self.find(|| self.agent(id, caller)).await
    }

    /// The agent as `caller` sees it. One that `caller` may not see does not exist.
    pub fn agent(&self, id: &AgentId, caller: &Caller) -> Result<Arc<Agent>, Problem> {
        let state = self.state.load();
        let agent = state.agents.get(id.as_str()).filter(|agent| caller.sees(agent));
        agent.map(|agent| caller.view(agent).clone()).ok_or_else(|| Problem::no_agent(id))
    }

    pub fn source(&self, id: &str, caller: &Caller) -> Result<Arc<Source>, Problem> {
        let source = self
            .state
            .load()
            .sources
            .get(id)
            .filter(|source| caller.belongs_to(&source.record.namespace))
            .cloned();
        source.ok_or_else(|| Problem::no_source(id))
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
        self.waiters.wake_all();
    }

    pub fn is_closed(&self) -> bool {
        *self.closed.borrow()
    }

    /// Marked as changed by every later batch of changes, and by [`Self::close`].
    pub fn changes(&self) -> watch::Receiver<bool> {
        self.closed.subscribe()
    }
}
