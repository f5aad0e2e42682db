//! Choosing the endpoints to hand out: the healthiest first, and equals in turn.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use tokio::time::Instant;

use super::index::Slot;
use super::list::matched_skills;
use super::{Catalog, Filter, Query, State};
use crate::model::{Agent, Caller, Code, Endpoint, Instance, Problem, Rank};
use crate::search::{DocId, Ranking};

/// The least time between two searches by one waiting caller.
const SEARCH_PAUSE: Duration = Duration::from_millis(100);

/// An endpoint that may be handed out.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub agent: &'a Agent,
    pub instance: &'a Instance,
    pub endpoint: Endpoint<'a>,
    /// Only for a text query.
    pub score: Option<f32>,
    ranking: Option<&'a Ranking>,
    slot: Slot,
}

impl Target<'_> {
    /// Only for a text query.
    pub fn matched_skills(&self) -> Option<Vec<compact_str::CompactString>> {
        Some(matched_skills(self.ranking?, &self.instance.edition))
    }
}

/// Where each query left off. Queries that share a cell only shuffle each other's turns.
pub(super) struct Rotation {
    cells: Box<[AtomicU64]>,
    hasher: foldhash::quality::RandomState,
}

impl Default for Rotation {
    fn default() -> Self {
        Self { cells: (0..1 << 14).map(|_| AtomicU64::new(0)).collect(), hasher: Default::default() }
    }
}

impl Rotation {
    fn cell(&self, query: &Query) -> &AtomicU64 {
        &self.cells[self.hasher.hash_one((&query.filter, &query.text)) as usize % self.cells.len()]
    }
}

impl Catalog {
    /// Passes the best `limit` endpoints to `answer`, waiting up to `wait` for there to be any.
    pub async fn resolve<T>(
        &self,
        query: &Query,
        caller: &Caller,
        limit: usize,
        wait: Duration,
        answer: impl Fn(&[Target]) -> T,
    ) -> Result<T, Problem> {
        let mut waiting =
            (!wait.is_zero()).then(|| (Instant::now() + wait, self.changes(), self.search.indexed()));
        loop {
            let ranking = self.rank(query).await;
            let mut seen = {
                let state = self.read();
                let targets = self.targets(&state, query, ranking.as_ref(), caller, limit);
                if !targets.is_empty() {
                    return Ok(answer(&targets));
                }
                if waiting.is_none() {
                    return Err(state.explain(query, ranking.as_ref(), caller));
                }
                state.revision
            };
            while let Some((deadline, changes, indexed)) = &mut waiting {
                if self.is_closed() {
                    return Err(Problem::new(Code::UNAVAILABLE, "This node is shutting down. Ask again."));
                }
                tokio::select! {
                    () = tokio::time::sleep_until(*deadline) => waiting = None,
                    Ok(()) = indexed.changed(), if ranking.is_some() => break,
                    _ = changes.changed() => if self.read().may_match_since(&mut seen, &query.filter, caller) { break },
                }
            }
            if ranking.is_some() && waiting.is_some() {
                tokio::time::sleep(SEARCH_PAUSE).await;
            }
        }
    }

    /// The best `limit` endpoints. Each call moves the query's rotation on.
    pub fn targets<'a>(
        &self,
        state: &'a State,
        query: &'a Query,
        ranking: Option<&'a Ranking>,
        caller: &'a Caller,
        limit: usize,
    ) -> Vec<Target<'a>> {
        let cell = self.rotation.cell(query);
        let mut targets = Vec::new();
        if let Some(ranking) = ranking {
            by_relevance(
                state,
                &query.filter,
                ranking,
                caller,
                cell.fetch_add(1, Ordering::Relaxed),
                limit,
                &mut targets,
            );
        } else if let Some(id) = query.filter.named_agent() {
            let agent =
                state.agents.get(id.as_str()).filter(|agent| query.filter.admits_agent(agent, caller));
            if let Some(agent) = agent {
                gather(agent, 0, &query.filter, |_| true, cell.fetch_add(1, Ordering::Relaxed), &mut targets);
            }
        } else {
            in_turn(state, &query.filter, caller, cell, limit, &mut targets);
        }
        targets.truncate(limit);
        targets
    }
}

/// Walks the agents of each rank as a ring, from the one after the last that came first, until there are enough.
/// The cell holds that slot in its low half, and in its high half the laps, by which replicas take turns.
fn in_turn<'a>(
    state: &'a State,
    filter: &Filter,
    caller: &Caller,
    cell: &AtomicU64,
    limit: usize,
    found: &mut Vec<Target<'a>>,
) {
    let turn = cell.load(Ordering::Relaxed);
    let (laps, start) = (turn >> 32, turn as Slot);
    let group = filter.group();
    for rank in Rank::ALIVE {
        // No agent further on has anything better than `rank`.
        let mut good_enough = found.iter().filter(|target| target.endpoint.rank <= rank).count();
        let rest = state.agents.ranked(group, rank, start..=Slot::MAX);
        let wrapped =
            start.checked_sub(1).into_iter().flat_map(|end| state.agents.ranked(group, rank, 0..=end));
        for (slot, agent) in rest.chain(wrapped).filter(|(_, agent)| filter.admits_agent(agent, caller)) {
            let before = found.len();
            gather(agent, slot, filter, |_| true, laps + u64::from(slot < start), found);
            good_enough += found[before..].iter().filter(|target| target.endpoint.rank <= rank).count();
            if good_enough >= limit {
                break;
            }
        }
        if good_enough >= limit {
            break;
        }
    }
    found.sort_by_key(|target| target.endpoint.rank);
    if let Some(first) = found.first() {
        cell.store(
            (laps + u64::from(first.slot < start)) << 32 | u64::from(first.slot + 1),
            Ordering::Relaxed,
        );
    }
}

fn by_relevance<'a>(
    state: &'a State,
    filter: &'a Filter,
    ranking: &'a Ranking,
    caller: &'a Caller,
    turn: u64,
    limit: usize,
    found: &mut Vec<Target<'a>>,
) {
    let scores: HashMap<DocId, f32> = ranking.hits.iter().map(|hit| (hit.doc, hit.score)).collect();
    let score_of = |instance: &Instance| scores.get(instance.edition.document.get()?).copied();
    let mut agents = state.matches(filter, Some(ranking), caller);
    agents.sort_unstable_by(|a, b| {
        (a.agent.rank.cmp(&b.agent.rank))
            .then(b.score.total_cmp(&a.score))
            .then_with(|| a.agent.id.cmp(&b.agent.id))
    });
    let mut best = 0;
    for equals in agents.chunk_by_mut(|a, b| (a.agent.rank, a.score) == (b.agent.rank, b.score)) {
        let count = equals.len() as u64;
        equals.rotate_left((turn % count) as usize);
        for scored in equals {
            let mut own = Vec::new();
            // An instance whose own card does not answer the query is not offered.
            gather(scored.agent, 0, filter, |instance| score_of(instance).is_some(), turn / count, &mut own);
            for target in &mut own {
                (target.score, target.ranking) = (score_of(target.instance), Some(ranking));
            }
            best += own.iter().filter(|target| target.endpoint.rank == scored.agent.rank).count();
            found.extend(own);
        }
        if best >= limit {
            break;
        }
    }
    let agent_score: HashMap<_, f32> = agents.iter().map(|scored| (&scored.agent.id, scored.score)).collect();
    let relevance = |target: &Target| agent_score.get(&target.agent.id).copied().unwrap_or_default();
    found.sort_by(|a, b| a.endpoint.rank.cmp(&b.endpoint.rank).then(relevance(b).total_cmp(&relevance(a))));
}

/// Adds one agent's endpoints: by health, then newest first, with equals moved on by `turn`, and each once.
fn gather<'a>(
    agent: &'a Arc<Agent>,
    slot: Slot,
    filter: &Filter,
    wanted: impl Fn(&Instance) -> bool,
    turn: u64,
    found: &mut Vec<Target<'a>>,
) {
    let before = found.len();
    let offered = agent.instances.iter().filter(|instance| instance.is_available() && wanted(instance));
    found.extend(offered.filter_map(|instance| {
        let endpoint = filter.endpoint_of(instance).filter(|e| e.rank != Rank::Down && !e.is_withheld)?;
        Some(Target { agent, instance, endpoint, score: None, ranking: None, slot })
    }));
    if found.len() - before < 2 {
        return;
    }
    let mut own = found.split_off(before);
    own.sort_by_key(|target| target.endpoint.rank);
    let mut seen = HashSet::default();
    own.retain(|target| seen.insert((&target.endpoint.interface.url, &target.endpoint.interface.tenant)));
    let standing = |target: &Target<'a>| (target.endpoint.rank, target.instance.edition.newness());
    for equals in own.chunk_by_mut(|a, b| standing(a) == standing(b)) {
        equals.rotate_left((turn % equals.len() as u64) as usize);
    }
    found.extend(own);
}
