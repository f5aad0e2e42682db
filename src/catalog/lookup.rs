//! Where a query runs. It starts on its caller's thread with a small budget, and moves to the pool if that runs out.

use std::cell::Cell;
use std::sync::Arc;

use super::group::Group;
use super::{Catalog, Filter, Prefer, Query, State};
use crate::model::{Agent, Caller, Problem};
use crate::search::Ranking;

/// How many agents and instances a query may look at on its caller's thread: a fraction of a millisecond.
const QUICK_BUDGET: usize = 1000;

/// The work is more than may be done on a thread that answers lookups.
#[derive(Debug)]
pub struct OverBudget;

/// Counts down the agents and instances that a query may still look at.
pub struct Budget(Cell<usize>);

impl Budget {
    /// For a thread that answers lookups.
    pub fn quick() -> Self {
        Self(QUICK_BUDGET.into())
    }

    /// For the pool.
    pub fn unlimited() -> Self {
        Self(usize::MAX.into())
    }

    pub fn spend(&self, steps: usize) -> Result<(), OverBudget> {
        self.0.get().checked_sub(steps).map(|left| self.0.set(left)).ok_or(OverBudget)
    }

    /// Pays for looking at `agent` and all its instances.
    pub fn visit(&self, agent: &Agent) -> Result<(), OverBudget> {
        self.spend(agent.instances.len().max(1))
    }
}

/// One caller's query, against one snapshot.
#[derive(Clone, Copy)]
pub struct Lookup<'a> {
    pub state: &'a State,
    pub query: &'a Query,
    pub caller: &'a Caller,
    /// The query's, or else the node's.
    pub prefer: &'a Prefer,
    /// The cards that answer the query's text.
    pub ranking: Option<&'a Ranking>,
    pub budget: &'a Budget,
}

impl<'a> Lookup<'a> {
    /// The first `most` agents that the caller may see and that match `filter`, in no order.
    pub fn filtered(&self, filter: &Filter, most: usize) -> Result<Vec<&'a Arc<Agent>>, OverBudget> {
        let (agents, mut found) = (&self.state.agents, Vec::new());
        let candidates = agents.candidates(filter, self.caller, Group::All);
        let mut rest =
            candidates.iter().filter_map(|slot| agents.at(slot)).map(|agent| self.caller.view(agent));
        while found.len() < most
            && let Some(agent) = rest.next()
        {
            self.budget.visit(agent)?;
            found.extend(filter.matches(agent, self.caller).then_some(agent));
        }
        Ok(found)
    }
}

impl Catalog {
    /// The labels by which the answer to `query` is ordered.
    pub fn prefer_for<'a>(&'a self, query: &'a Query) -> &'a Prefer {
        query.prefer.as_ref().unwrap_or(&self.prefer)
    }

    /// Runs `work` with the present snapshot on the pool, which refuses when it is full.
    pub async fn scan<T: Send + 'static>(
        &self,
        work: impl FnOnce(&State) -> T + Send + 'static,
    ) -> Result<T, Problem> {
        let state = self.snapshot();
        self.pool.run(move || work(&state)).await
    }

    /// Runs `work` on the pool, with the query's text ranked and no limit on its budget.
    pub async fn scan_matches<T: Send + 'static>(
        &self,
        query: &Query,
        caller: &Caller,
        work: impl FnOnce(Lookup) -> Result<T, OverBudget> + Send + 'static,
    ) -> Result<T, Problem> {
        self.on_pool(self.snapshot(), query, caller, work).await
    }

    /// Runs `work` here if it is quick, and otherwise again on the pool. A text is always ranked on the pool.
    pub(super) async fn look_up<T: Send + 'static>(
        &self,
        state: Arc<State>,
        query: &Query,
        caller: &Caller,
        work: impl Fn(Lookup) -> Result<T, OverBudget> + Send + 'static,
    ) -> Result<T, Problem> {
        let prefer = self.prefer_for(query);
        if query.text.is_none()
            && let Ok(done) =
                work(Lookup { state: &state, query, caller, prefer, ranking: None, budget: &Budget::quick() })
        {
            return Ok(done);
        }
        // Boxed, because every lookup carries this future and few get here.
        Box::pin(self.on_pool(state, query, caller, work)).await
    }

    async fn on_pool<T: Send + 'static>(
        &self,
        state: Arc<State>,
        query: &Query,
        caller: &Caller,
        work: impl FnOnce(Lookup) -> Result<T, OverBudget> + Send + 'static,
    ) -> Result<T, Problem> {
        let question = match &query.text {
            Some(text) => Some(self.search.question(text, query.min_score).await),
            None => None,
        };
        let ranked = move |lookup: Lookup| {
            let ranking = question.map(|question| lookup.rank(question));
            work(Lookup { ranking: ranking.as_ref(), ..lookup }).expect("the budget has no limit")
        };
        self.unranked_on_pool(state, query, caller, ranked).await
    }

    /// Leaves it to `work` to rank the query's text.
    pub(super) async fn unranked_on_pool<T: Send + 'static>(
        &self,
        state: Arc<State>,
        query: &Query,
        caller: &Caller,
        work: impl FnOnce(Lookup) -> T + Send + 'static,
    ) -> Result<T, Problem> {
        let (prefer, mut query, caller) = (self.prefer_for(query).clone(), query.clone(), caller.clone());
        let id = query.text.as_ref().filter(|text| text.contains('/'));
        query.filter.named_by_text = id.and_then(|id| id.to_ascii_lowercase().parse().ok());
        let job = move || {
            let (prefer, budget) = (&prefer, &Budget::unlimited());
            work(Lookup { state: &state, query: &query, caller: &caller, prefer, ranking: None, budget })
        };
        self.pool.run(job).await
    }
}
