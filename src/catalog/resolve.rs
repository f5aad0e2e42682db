//! Resolving a query to endpoints, at once or as soon as there are any.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Catalog, Query, State, Target};
use crate::model::{Caller, Code, Problem};

/// The least time between two searches by one waiting caller.
const SEARCH_PAUSE: Duration = Duration::from_millis(100);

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
        let state = self.snapshot();
        let targets = self.targets(state.clone(), query, caller, limit).await?;
        if !targets.is_empty() {
            return Ok(targets);
        }
        let explained = self.look_up(state, query, caller, |lookup| lookup.explain()).await;
        Err(explained.unwrap_or_else(|_| {
            Problem::new(Code::NO_MATCH, "Nothing matches, and this node is too busy to work out why.")
        }))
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
            let targets = self.targets(self.snapshot(), query, caller, limit).await;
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

    async fn targets(
        &self,
        state: Arc<State>,
        query: &Query,
        caller: &Caller,
        limit: usize,
    ) -> Result<Vec<Target>, Problem> {
        self.look_up(state, query, caller, move |lookup| lookup.targets(limit)).await
    }
}
