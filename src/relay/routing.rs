//! Which instances a call may go to, and in which order they are tried.

use std::sync::Arc;
use std::time::Duration;

use super::ids::Owner;
use super::upstream::Upstream;
use super::{Address, Failure, Relay};
use crate::catalog::{FilterName, Query, Target};
use crate::model::{Agent, Caller, Code, Instance, Kind, Problem, now};
use crate::protocol::a2a::ErrorKind;

/// New work goes to the least busy of this many instances. The catalog hands out equals in turn.
const COMPARED: usize = 4;
/// The most instances, or agents, that one call considers.
const MOST: usize = 1000;

/// How far a search for instances goes. Each step is taken only when all that the last one gave has failed.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Best,
    Available,
    /// Also those that are ejected or down, since a call that may work is better than one that cannot.
    LastResort,
}

pub struct Member {
    pub agent: Arc<Agent>,
    pub instance: Arc<Instance>,
}

impl Relay {
    /// Refuses a caller that the agent does not admit.
    pub(super) fn check_caller(&self, caller: &Caller, agent: &Agent) -> Result<(), Problem> {
        if let Some(bar) = agent.bar() {
            return Err(Problem::new(Code::FORBIDDEN, bar.explanation(&agent.id)));
        }
        if caller.may_call(agent) {
            return Ok(());
        }
        Err(caller.refusal(format!(
            "{} takes calls only with a token of the namespaces in its `callers`.",
            agent.id
        )))
    }

    /// The instance that owns a task or a context, in any health and also while it drains.
    pub(super) fn owning(
        &self,
        caller: &Caller,
        address: &Address,
        owner: &Owner,
    ) -> Result<Arc<Upstream>, Failure> {
        let gone = || {
            let Owner { agent, instance } = owner;
            Failure::unavailable(format!(
                "The instance {instance} of {agent}, which held this task or context, is gone. \
                 Start again without `taskId` and `contextId`."
            ))
        };
        let agent = match self.catalog.agent(&owner.agent, caller) {
            Err(_) if address.named_agent().is_none() => return Err(gone()),
            agent => agent?,
        };
        self.check_caller(caller, &agent)?;
        agent.instance(&owner.instance).and_then(|instance| self.upstream(&agent, instance)).ok_or_else(gone)
    }

    pub(super) fn leads_to(&self, caller: &Caller, address: &Address, owner: &Owner) -> bool {
        let agent = address.named_skill().and_then(|_| self.catalog.agent(&owner.agent, caller).ok());
        let instance = agent.as_ref().and_then(|agent| agent.instance(&owner.instance));
        address.covers(&owner.agent, instance.map(|instance| &**instance))
    }

    /// The instances for new work, in the order in which to try them. With the hash of a context that the caller
    /// chose, every node puts the same one first.
    pub(super) async fn candidates(
        &self,
        caller: &Caller,
        address: &Address,
        context: Option<u64>,
        reach: Reach,
    ) -> Result<Vec<Arc<Upstream>>, Failure> {
        if reach == Reach::LastResort {
            return Box::pin(self.last_resort(caller, address)).await;
        }
        let limit = if reach == Reach::Best && context.is_none() { COMPARED } else { MOST };
        let mut query = Query { turn: context, ..address.query()? };
        // Whether a skill's URL leads to MCP servers is for the last resort to find out.
        if address.named_skill().is_some() {
            query.filter.require(FilterName::Kind, Kind::A2a.as_str())?;
        }
        let targets = match self.catalog.resolve(&query, caller, limit, Duration::ZERO).await {
            Err(problem) if problem.code.1 == 404 => Vec::new(),
            targets => targets?,
        };
        let mut ordered = Vec::with_capacity(targets.len());
        let mut standings = Standings::default();
        for target in targets.iter().filter(|target| self.check_caller(caller, &target.agent).is_ok()) {
            let Some(upstream) = self.upstream(&target.agent, &target.instance) else { continue };
            // A skill's URL passes on no credentials, so such an agent would only refuse.
            let is_locked = address.named_skill().is_some()
                && upstream.needs_credentials
                && upstream.credential(caller).is_none();
            if !upstream.is_out() && !is_locked {
                let share = context.map_or(upstream.load().into(), |context| mixed(context ^ upstream.hash));
                ordered.push(((target.tier(), standings.lags(target), share), upstream));
            }
        }
        ordered.sort_by_key(|(order, _)| *order);
        Ok(ordered.into_iter().map(|(_, upstream)| upstream).collect())
    }

    async fn last_resort(&self, caller: &Caller, address: &Address) -> Result<Vec<Arc<Upstream>>, Failure> {
        let mut members = self.callable_members(caller, address).await?;
        let ended = members.iter().find_map(|Member { agent, instance }| {
            Some(
                agent
                    .deprecation_of(&instance.edition)
                    .filter(|it| it.is_over(now()))?
                    .notice(&agent.id, now()),
            )
        });
        members.retain(|Member { agent, instance }| !instance.record.drained && agent.may_offer(instance));
        members.sort_by_key(|member| member.instance.rank);
        let mut upstreams =
            Vec::from_iter(members.iter().filter_map(|it| self.upstream(&it.agent, &it.instance)));
        upstreams.sort_by_cached_key(|upstream| upstream.is_out());
        match (members.first(), upstreams.is_empty()) {
            (None, _) => Err(ended
                .map_or_else(|| no_instance(address), |notice| Problem::new(Code::NOT_FOUND, notice).into())),
            (Some(Member { agent, .. }), true) => {
                let place = agent.hosts().map_or("", |_| " on the `hosts` of its namespace");
                let message = format!("{} has no interface in JSON-RPC, HTTP+JSON or MCP{place}.", agent.id);
                Err(ErrorKind::UnsupportedOperation.because(message).into())
            }
            (_, false) => Ok(upstreams),
        }
    }

    /// The agents at an address that `caller` may see, by id. Never empty.
    pub(super) async fn agents(
        &self,
        caller: &Caller,
        address: &Address,
    ) -> Result<Vec<Arc<Agent>>, Problem> {
        let mut page = self.catalog.list(&address.query()?, caller, None, MOST).await?;
        page.items.retain(|found| address.is_open_to(caller, &found.agent));
        // A tool stands for a skill only where no agent has that skill, since it takes other messages.
        if page.items.iter().any(|found| found.agent.record.kind == Kind::A2a) {
            page.items.retain(|found| found.agent.record.kind == Kind::A2a);
        }
        if page.items.is_empty() {
            let detail =
                format!("There is no agent at {address}. GET /v1/agents lists the agents and their skills.");
            return Err(Problem::new(Code::NOT_FOUND, detail));
        }
        Ok(page.items.into_iter().map(|found| found.agent).collect())
    }

    /// The instances at an address, in any state, of the agents that `caller` may call.
    pub(super) async fn callable_members(
        &self,
        caller: &Caller,
        address: &Address,
    ) -> Result<Vec<Member>, Problem> {
        let mut agents = self.agents(caller, address).await?;
        let first = self.check_caller(caller, &agents[0]);
        agents.retain(|agent| self.check_caller(caller, agent).is_ok());
        if agents.is_empty() {
            first?;
        }
        members(&agents, address)
    }
}

/// The instances of `agents` that an address leads to.
pub fn members(agents: &[Arc<Agent>], address: &Address) -> Result<Vec<Member>, Problem> {
    let filter = address.query()?.filter;
    let all = agents.iter().flat_map(|agent| agent.instances.iter().map(move |instance| (agent, instance)));
    let fitting = all.filter(|(_, instance)| filter.endpoint_of(instance).is_some()).take(MOST);
    Ok(fitting.map(|(agent, instance)| Member { agent: agent.clone(), instance: instance.clone() }).collect())
}

pub fn no_instance(address: &Address) -> Failure {
    Failure::unavailable(format!(
        "No instance at {address} takes new work: none is registered, or all are draining."
    ))
}

/// Follows the catalog's order, in which each agent's preferred version comes first.
#[derive(Default)]
struct Standings<'a> {
    leader: Option<&'a Target>,
}

impl<'a> Standings<'a> {
    /// Whether the agent has an instance of a version that the catalog prefers.
    fn lags(&mut self, target: &'a Target) -> bool {
        let is_peer =
            |leader: &&Target| Arc::ptr_eq(&leader.agent, &target.agent) && leader.tier() == target.tier();
        let leader = self.leader.filter(is_peer).unwrap_or(target);
        self.leader = Some(leader);
        leader.instance.edition.newness() != target.instance.edition.newness()
    }
}

/// SplitMix64's finaliser, so that every bit of a context moves an instance's place.
fn mixed(bits: u64) -> u64 {
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}
