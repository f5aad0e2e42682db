//! How this node and the fleet are doing.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{App, Fleet, KubernetesStatus, SourceDetail};
use crate::catalog::{Filter, Representative, State, Update};
use crate::model::{Agent, Caller, Code, Event, Problem, Revision};
use crate::search;

/// How many changes an overview lists.
const LISTED: usize = 20;
/// Half of what Prometheus allows a scrape by default.
const CENSUS_WAIT: Duration = Duration::from_secs(5);

pub struct NodeStatus {
    pub revision: Revision,
    /// The agents that the caller may see.
    pub agents: usize,
    pub search: search::Status,
    /// The nodes that share the database, this one included.
    pub nodes: usize,
    pub database_answers: bool,
    /// How long ago the node last knew all that the database holds.
    pub staleness: Duration,
    /// The probes that this node has made.
    pub probes: u64,
    /// How late the last probe began.
    pub probe_delay: Duration,
    /// Whether the node takes itself to be cut off, and keeps endpoints in their last health.
    pub holds_health: bool,
    /// Damaged rows of the database that the node has left out.
    pub rows_set_aside: usize,
}

/// The part of the fleet that one caller may see, in numbers. The arrays are indexed by [`crate::model::Health`].
#[derive(Default)]
pub struct Census {
    pub agents: [usize; 4],
    pub instances: [usize; 4],
    pub failing_sources: usize,
}

/// What an operator looks at first.
pub struct Overview {
    pub fleet: Fleet,
    /// The asked part of the caller's sources, failing ones first.
    pub sources: Vec<SourceDetail>,
    pub all_sources: usize,
    /// Newest first.
    pub changes: Vec<RecentChange>,
}

pub struct RecentChange {
    pub event: Arc<Event>,
    /// The agent after the change. `None` if the change took it from the caller's sight.
    pub after: Option<Arc<Agent>>,
    /// Whether the agent exists now.
    pub is_listed: bool,
}

impl App {
    pub fn status(&self, caller: &Caller) -> NodeStatus {
        let state = self.catalog.snapshot();
        NodeStatus {
            revision: state.revision,
            agents: state.agents.count(caller),
            search: self.catalog.search.status(),
            nodes: self.registry.cluster.size(),
            database_answers: self.database_answers(),
            staleness: self.registry.staleness(),
            probes: self.prober.probes.load(Ordering::Relaxed),
            probe_delay: Duration::from_millis(self.prober.delay_ms.load(Ordering::Relaxed)),
            holds_health: self.prober.is_holding(),
            rows_set_aside: self.registry.set_aside.count(),
        }
    }

    /// `None` if discovery in Kubernetes is off.
    pub async fn kubernetes_status(&self, caller: &Arc<Caller>) -> Result<Option<KubernetesStatus>, Problem> {
        let Some(discovery) = self.kubernetes.clone() else { return Ok(None) };
        let caller = caller.clone();
        self.scan(move |_| Some(discovery.status(&caller))).await
    }

    pub fn database_answers(&self) -> bool {
        self.registry.database_answers()
    }

    /// Refuses if callers should go to another node.
    pub fn check_ready(&self) -> Result<(), Problem> {
        if self.catalog.is_closed() {
            return Err(Problem::new(Code::UNAVAILABLE, "This node is shutting down. Ask another."));
        }
        Ok(())
    }

    /// `None` while the pool is too busy for it. A scrape then needs the node's own figures most, and must not wait.
    pub async fn census(&self, caller: &Arc<Caller>) -> Option<Census> {
        let caller = caller.clone();
        let counting = self.scan(move |state| Census::new(state, &caller));
        tokio::time::timeout(CENSUS_WAIT, counting).await.ok()?.ok()
    }

    /// `skip` and `limit` choose among the sources.
    pub async fn overview(
        &self,
        caller: &Arc<Caller>,
        skip: usize,
        limit: usize,
    ) -> Result<Overview, Problem> {
        let caller = caller.clone();
        self.scan(move |state| {
            let own = state.sources.values().filter(|source| caller.belongs_to(&source.record.namespace));
            let mut sources = Vec::from_iter(own);
            sources.sort_by_cached_key(|&source| (source.status.lock().error.is_none(), &source.record.url));

            let changes =
                state.history.newest_first().filter_map(|event| RecentChange::new(event, state, &caller));
            Overview {
                fleet: Fleet::new(state, &caller),
                sources: sources
                    .iter()
                    .skip(skip)
                    .take(limit)
                    .map(|it| SourceDetail::new(it, state))
                    .collect(),
                all_sources: sources.len(),
                changes: changes.take(LISTED).collect(),
            }
        })
        .await
    }
}

impl Census {
    fn new(state: &State, caller: &Caller) -> Self {
        let mut census = Self::default();
        for agent in state.agents.all().filter(|agent| caller.oversees(agent)) {
            census.agents[Representative::of(agent).health() as usize] += 1;
            agent
                .instances
                .iter()
                .for_each(|instance| census.instances[instance.rank.health() as usize] += 1);
        }
        let sources = state.sources.values().filter(|source| caller.belongs_to(&source.record.namespace));
        census.failing_sources = sources.filter(|source| source.status.lock().error.is_some()).count();
        census
    }
}

impl RecentChange {
    /// `None` for a change that the caller may not see, then or now.
    fn new(event: &Arc<Event>, state: &State, caller: &Caller) -> Option<Self> {
        let present = state.agents.get(event.id.as_str());
        if present.is_some_and(|agent| !caller.oversees(agent)) {
            return None;
        }
        let after = match Update::of(event, &Filter::default(), caller)? {
            Update::Upsert(after) => Some(after.clone()),
            Update::Remove => None,
        };
        Some(Self { event: event.clone(), after, is_listed: present.is_some() })
    }
}
