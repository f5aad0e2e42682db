//! Choosing the endpoints to hand out: the healthiest first, and equals in turn.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use compact_str::CompactString;
use foldhash::{HashMap, HashSet};

use super::group::Group;
use super::index::Slot;
use super::list::matched_skills;
use super::{Lookup, OverBudget, Query};
use crate::model::{Agent, Endpoint, Health, Instance, Rank, Traffic};
use crate::search::{DocId, Ranking};

/// An endpoint that may be handed out.
#[derive(Clone)]
pub struct Target {
    pub agent: Arc<Agent>,
    pub instance: Arc<Instance>,
    /// The endpoint's position among those of the instance.
    pub position: usize,
    pub rank: Rank,
    pub preference: Preference,
    /// Only for a text query.
    pub score: Option<f32>,
    /// Only for a text query. How likely its agent is the right one.
    pub confidence: Option<f32>,
    /// Only for a text query. Skill ids, best first.
    pub matched_skills: Option<Vec<CompactString>>,
}

/// How an agent's owner wants one of its versions to be ranked among others in the same health. Best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Preference {
    Usual,
    /// The agent's `traffic` gives this turn to another version.
    PassedOver,
    Deprecated,
}

/// The order in which endpoints are handed out, before relevance and versions.
pub type Tier = (Health, Preference, Rank);

fn tier(rank: Rank, preference: Preference) -> Tier {
    (rank.health(), preference, rank)
}

impl Target {
    pub fn tier(&self) -> Tier {
        tier(self.rank, self.preference)
    }

    pub fn endpoint(&self) -> Endpoint<'_> {
        let endpoint = self.instance.endpoints().nth(self.position).expect("an instance never changes");
        Endpoint { rank: self.rank, ..endpoint }
    }
}

/// A [`Target`] while it is being chosen.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    agent: &'a Arc<Agent>,
    instance: &'a Arc<Instance>,
    position: usize,
    endpoint: Endpoint<'a>,
    preference: Preference,
    score: Option<f32>,
    slot: Slot,
}

impl Candidate<'_> {
    fn tier(&self) -> Tier {
        tier(self.endpoint.rank, self.preference)
    }
}

/// Where a query left off. Queries that share a cell only shuffle each other's turns.
fn rotation(query: &Query) -> &'static AtomicU64 {
    static CELLS: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; _];
    static SEED: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);
    &CELLS[SEED.hash_one((&query.filter, &query.text)) as usize % CELLS.len()]
}

impl<'a> Lookup<'a> {
    /// The best `limit` endpoints. Each call that succeeds moves the query's rotation on.
    pub fn targets(&self, limit: usize) -> Result<Vec<Target>, OverBudget> {
        let (filter, cell, mut found) = (&self.query.filter, rotation(self.query), Vec::new());
        if let Some(ranking) = self.ranking {
            self.by_relevance(ranking, cell.fetch_add(1, Ordering::Relaxed), limit, &mut found)?;
        } else if let Some(id) = filter.named_agent() {
            let agent = self.state.agents.get(id.as_str());
            if let Some(agent) = agent.filter(|agent| filter.admits_agent(agent, self.caller)) {
                self.budget.visit(agent)?;
                self.gather(agent, 0, |_| true, cell.fetch_add(1, Ordering::Relaxed), &mut found);
            }
        } else {
            self.in_turn(cell, limit, &mut found)?;
        }
        let targets = found.into_iter().take(limit).map(|chosen| Target {
            agent: chosen.agent.clone(),
            instance: chosen.instance.clone(),
            position: chosen.position,
            rank: chosen.endpoint.rank,
            preference: chosen.preference,
            score: chosen.score,
            confidence: self.ranking.and_then(|ranking| ranking.confidence(chosen.score?)),
            matched_skills: self.ranking.map(|ranking| matched_skills(ranking, &chosen.instance.edition)),
        });
        Ok(targets.collect())
    }

    /// Walks the agents of each rank as a ring, from the one after the last that came first, until there are enough.
    /// The cell holds that slot in its low half, and in its high half the laps, by which replicas take turns.
    fn in_turn(
        &self,
        cell: &AtomicU64,
        limit: usize,
        found: &mut Vec<Candidate<'a>>,
    ) -> Result<(), OverBudget> {
        let (agents, filter) = (&self.state.agents, &self.query.filter);
        let turn = cell.load(Ordering::Relaxed);
        let (laps, start) = (turn >> 32, turn as Slot);
        let candidates = agents.candidates(filter, self.caller, Group::Available);
        'ranks: for rank in Rank::ALIVE {
            // No agent further on has anything better than `rank`.
            let good = |found: &[Candidate]| {
                found.iter().filter(|it| it.tier() <= tier(rank, Preference::Usual)).count()
            };
            let mut good_enough = good(found);
            let slots = agents.narrowed(&candidates, Group::Rank(rank));
            for slot in slots.range(start..).chain(slots.range(..start)) {
                let Some(agent) = agents.at(slot) else { continue };
                self.budget.visit(agent)?;
                let before = found.len();
                if filter.admits_agent(agent, self.caller) {
                    self.gather(agent, slot, |_| true, laps + u64::from(slot < start), found);
                }
                good_enough += good(&found[before..]);
                if good_enough >= limit {
                    break 'ranks;
                }
            }
        }
        found.sort_by_key(Candidate::tier);
        if let Some(first) = found.first() {
            let laps = laps + u64::from(first.slot < start);
            cell.store(laps << 32 | u64::from(first.slot + 1), Ordering::Relaxed);
        }
        Ok(())
    }

    fn by_relevance(
        &self,
        ranking: &Ranking,
        turn: u64,
        limit: usize,
        found: &mut Vec<Candidate<'a>>,
    ) -> Result<(), OverBudget> {
        let scores: HashMap<DocId, f32> = ranking.hits.iter().map(|hit| (hit.doc, hit.score)).collect();
        let score_of = |instance: &Instance| scores.get(instance.edition.document.get()?).copied();
        let mut agents = self.matches()?;
        agents.sort_unstable_by(|a, b| {
            a.agent.rank.cmp(&b.agent.rank).then_with(|| a.order(b.score, &b.agent.id))
        });
        let (mut best, mut relevance) = (0, HashMap::default());
        for equals in agents.chunk_by_mut(|a, b| (a.agent.rank, a.score) == (b.agent.rank, b.score)) {
            let count = equals.len() as u64;
            equals.rotate_left((turn % count) as usize);
            for scored in equals {
                let before = found.len();
                // An instance whose own card does not answer the query is not offered.
                self.gather(scored.agent, 0, |instance| score_of(instance).is_some(), turn / count, found);
                found[before..].iter_mut().for_each(|own| own.score = score_of(own.instance));
                let usual = tier(scored.agent.rank, Preference::Usual);
                best += found[before..].iter().filter(|own| own.tier() == usual).count();
                relevance.insert(&scored.agent.id, scored.score);
                if best >= limit {
                    break;
                }
            }
            if best >= limit {
                break;
            }
        }
        let relevance = |candidate: &Candidate| relevance[&candidate.agent.id];
        found.sort_by(|a, b| a.tier().cmp(&b.tier()).then(relevance(b).total_cmp(&relevance(a))));
        Ok(())
    }

    /// Adds one agent's endpoints: by tier, then newest first, with equals moved on by `turn`, and each once.
    fn gather(
        &self,
        agent: &'a Arc<Agent>,
        slot: Slot,
        wanted: impl Fn(&Instance) -> bool,
        turn: u64,
        found: &mut Vec<Candidate<'a>>,
    ) {
        let before = found.len();
        let offered = agent
            .instances
            .iter()
            .filter(|instance| instance.is_available() && agent.may_offer(instance) && wanted(instance));
        found.extend(offered.filter_map(|instance| {
            let (position, endpoint) = self.query.filter.numbered_endpoint_of(instance)?;
            let preference =
                agent.deprecation_of(&instance.edition).map_or(Preference::Usual, |_| Preference::Deprecated);
            let candidate = Candidate { agent, instance, position, endpoint, preference, score: None, slot };
            (endpoint.rank != Rank::Down && !endpoint.is_withheld && agent.may_be_at(endpoint.interface))
                .then_some(candidate)
        }));
        if found.len() - before < 2 {
            return;
        }
        let mut own = found.split_off(before);
        if let Some(traffic) = &agent.record.governance().traffic {
            share_out(traffic, &mut own, self.query.turn.unwrap_or(turn));
        }
        own.sort_by_key(Candidate::tier);
        let mut seen = HashSet::default();
        own.retain(|it| seen.insert((&it.endpoint.interface.url, &it.endpoint.interface.tenant)));
        let standing = |it: &Candidate<'a>| (it.tier(), it.instance.edition.newness());
        for equals in own.chunk_by_mut(|a, b| standing(a) == standing(b)) {
            equals.rotate_left((turn % equals.len() as u64) as usize);
        }
        found.extend(own);
    }
}

/// Draws one of the versions in the best health, and passes over the others.
fn share_out(traffic: &Traffic, candidates: &mut [Candidate], turn: u64) {
    let Some((health, preference, _)) = candidates.iter().map(Candidate::tier).min() else { return };
    let is_best = |it: &Candidate| it.endpoint.rank.health() == health && it.preference == preference;
    let editions = candidates.iter().filter(|it| is_best(it)).map(|it| &*it.instance.edition);
    let Some(drawn) = traffic.draw(editions, turn).filter(|_| preference == Preference::Usual) else {
        return;
    };
    for candidate in candidates.iter_mut().filter(|it| is_best(it)) {
        if traffic.share_of(&candidate.instance.edition) != Some(drawn) {
            candidate.preference = Preference::PassedOver;
        }
    }
}
