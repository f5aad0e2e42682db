//! Resolving a query to endpoints, at once or as soon as there are any.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::select::Purpose;
use super::{Catalog, Found, Lookup, Query, State, Target};
use crate::model::{Agent, Caller, Code, Problem};

/// The least time between two searches by one waiting caller.
const SEARCH_PAUSE: Duration = Duration::from_millis(100);
/// How many agents are named when none answers a text.
const NEAREST: usize = 3;

impl Catalog {
    /// The best `limit` endpoints, waiting up to `wait` for there to be any.
    pub async fn resolve(
        &self,
        query: &Query,
        caller: &Caller,
        limit: usize,
        wait: Duration,
    ) -> Result<Vec<Target>, Problem> {
        if !wait.is_zero()
            // Boxed, because every lookup carries this future and few wait.
            && let Some(targets) = Box::pin(self.await_targets(query, caller, limit, wait)).await?
        {
            return Ok(targets);
        }
        match self.checked_targets(query, caller, Purpose::NewWork, limit).await? {
            (none, state) if none.is_empty() => Err(Box::pin(self.explain_in(state, query, caller)).await),
            (targets, _) => Ok(targets),
        }
    }

    /// The best `limit` endpoints for `purpose`, which may be none.
    pub async fn targets(
        &self,
        query: &Query,
        caller: &Caller,
        purpose: Purpose,
        limit: usize,
    ) -> Result<Vec<Target>, Problem> {
        Ok(self.checked_targets(query, caller, purpose, limit).await?.0)
    }

    /// The matching agent whose card stands for all matches, one that is open to `caller` if there is any.
    pub async fn representative(
        &self,
        query: &Query,
        caller: &Caller,
    ) -> Result<Option<Arc<Agent>>, Problem> {
        let find = |state| self.look_up(state, query, caller, |lookup| Ok(lookup.representative()?.cloned()));
        let state = self.snapshot();
        match find(state.clone()).await? {
            None if self.has_news_after(state.revision).await => find(self.snapshot()).await,
            found => Ok(found),
        }
    }

    /// Whether any agent matches the query's filter, in whatever state.
    pub async fn has_match(&self, query: &Query, caller: &Caller) -> Result<bool, Problem> {
        let any = |lookup: Lookup| Ok(!lookup.filtered(&lookup.query.filter, 1)?.is_empty());
        self.look_up(self.snapshot(), query, caller, any).await
    }

    /// Why the query has no endpoint.
    pub async fn explain(&self, query: &Query, caller: &Caller) -> Problem {
        self.explain_in(self.snapshot(), query, caller).await
    }

    async fn explain_in(&self, state: Arc<State>, query: &Query, caller: &Caller) -> Problem {
        let explained = match self.look_up(state, query, caller, |lookup| lookup.explain()).await {
            Ok(problem) if problem.extra.get("condition").is_some_and(|condition| condition == "q") => {
                Box::pin(self.with_nearest(problem, query, caller)).await
            }
            explained => explained,
        };
        explained.unwrap_or_else(|_| {
            Problem::new(Code::NO_MATCH, "Nothing matches, and this node is too busy to work out why.")
        })
    }

    /// The few agents that come nearest to the query's text, whatever the cut-off.
    pub async fn nearest(&self, query: &Query, caller: &Caller) -> Result<Vec<Found>, Problem> {
        let any = Query { min_score: Some(0.0), min_confidence: None, ..query.clone() };
        let mut nearest = self.page(&any, caller, None, NEAREST).await?.items;
        nearest.retain(|found| found.score > Some(0.0) && !found.agent.is_withdrawn());
        Ok(nearest)
    }

    /// Adds the agents that come nearest to a text which none answers well enough.
    async fn with_nearest(
        &self,
        mut problem: Problem,
        query: &Query,
        caller: &Caller,
    ) -> Result<Problem, Problem> {
        let nearest = self.nearest(query, caller).await?;
        let is_unsure = |least| nearest.first().is_some_and(|best| best.confidence < Some(least));
        if query.min_confidence.is_some_and(is_unsure) {
            problem.detail =
                "No agent that meets the filters is likely enough to be the right one for `q`. Reword it, \
                              or lower `minConfidence`."
                    .into();
        }
        let described = Vec::from_iter(nearest.iter().map(|found| {
            let (score, confidence) = (found.score.unwrap_or_default(), found.confidence.unwrap_or_default());
            format!("{} (score {score:.2}, confidence {confidence:.2})", found.agent.id)
        }));
        if !described.is_empty() {
            problem.detail += &format!(" The nearest: {}.", described.join(", "));
        }
        let ids = Vec::from_iter(nearest.iter().map(|found| found.agent.id.as_str()));
        let summary = |Found { agent, score, confidence, .. }: &Found| json!({"id": agent.id, "score": score, "confidence": confidence, "uncertain": true});
        Ok(problem.with("suggestions", ids).with("nearest", Vec::from_iter(nearest.iter().map(summary))))
    }

    /// `None` once the time is up.
    async fn await_targets(
        &self,
        query: &Query,
        caller: &Caller,
        limit: usize,
        wait: Duration,
    ) -> Result<Option<Vec<Target>>, Problem> {
        let (deadline, mut indexed) = (Instant::now() + wait, self.search.indexed());
        let mut earliest = None;
        loop {
            let changed = self.waiters.listen(&query.filter, &self.snapshot().agents);
            if self.is_closed() {
                return Err(Problem::new(Code::UNAVAILABLE, "This node is shutting down. Ask again."));
            }
            let is_ranked_again = earliest.is_some() && query.text.is_some();
            let turn = if is_ranked_again { self.waiters.turn.acquire().await.ok() } else { None };
            let targets = self.targets_in(self.snapshot(), query, caller, Purpose::NewWork, limit).await;
            drop(turn);
            match targets {
                Ok(targets) if !targets.is_empty() => return Ok(Some(targets)),
                Ok(_) => tokio::select! {
                    () = tokio::time::sleep_until(deadline) => {}
                    Ok(()) = indexed.changed(), if query.text.is_some() => {}
                    _ = changed => {}
                },
                // The pool is full, and this caller has time to try again.
                Err(_) => {}
            }
            if let Some(earliest) = earliest {
                tokio::time::sleep_until(deadline.min(earliest)).await;
            }
            if Instant::now() >= deadline {
                return Ok(None);
            }
            earliest = Some(Instant::now() + SEARCH_PAUSE);
        }
    }

    /// The endpoints, with a miss checked, and the state that they are from.
    async fn checked_targets(
        &self,
        query: &Query,
        caller: &Caller,
        purpose: Purpose,
        limit: usize,
    ) -> Result<(Vec<Target>, Arc<State>), Problem> {
        let mut is_checked = false;
        loop {
            let state = self.snapshot();
            let targets = self.targets_in(state.clone(), query, caller, purpose, limit).await?;
            if !targets.is_empty() || is_checked || !self.has_news_after(state.revision).await {
                return Ok((targets, state));
            }
            is_checked = true;
        }
    }

    async fn targets_in(
        &self,
        state: Arc<State>,
        query: &Query,
        caller: &Caller,
        purpose: Purpose,
        limit: usize,
    ) -> Result<Vec<Target>, Problem> {
        self.look_up(state, query, caller, move |lookup| lookup.targets(purpose, limit)).await
    }
}
