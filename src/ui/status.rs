//! The status page: what is down, how the sources fare, and what changed lately.

use std::sync::Arc;

use askama::Template;

use super::links::{Listing, Pager, Window};
use super::visit::Visit;
use crate::api::views::CheckView;
use crate::api::{Params, Reply};
use crate::catalog::{Filter, State, Update};
use crate::model::{Agent, AgentId, Caller, CrawlStatus, Event, Health, Reason, Source, Time};
use crate::search;

const SHOWN: usize = 20;

#[derive(Template)]
#[template(path = "status.html")]
struct StatusPage<'a> {
    visit: &'a Visit,
    /// Agents by their best instance.
    counts: Vec<(Health, usize)>,
    down: Vec<Outage<'a>>,
    more_down: usize,
    sources: Vec<SourceRow<'a>>,
    pager: Pager,
    changes: Vec<ChangeRow<'a>>,
    search: search::Status,
    nodes: usize,
    database_answers: bool,
}

struct Outage<'a> {
    agent: &'a Agent,
    since: Time,
    evidence: String,
}

struct SourceRow<'a> {
    source: &'a Source,
    status: CrawlStatus,
    agents: Vec<&'a AgentId>,
}

struct ChangeRow<'a> {
    event: &'a Event,
    what: &'static str,
    health: Option<Health>,
    /// Whether the agent still has a page.
    is_listed: bool,
}

pub async fn show(visit: &Visit) -> Reply {
    let mut params = Params::of(&visit.request);
    let window = Window::read(&mut params, 50)?;
    params.finish()?;
    if let Some(reply) = visit.unchanged(|_| true) {
        return Ok(reply);
    }
    let (services, caller) = (&visit.services, &*visit.caller);
    let search = services.catalog.search.status();
    let state = services.catalog.read();
    let agents: Vec<&Arc<Agent>> = state.agents.all().filter(|agent| caller.sees(agent)).collect();
    let having = |health: Health| agents.iter().filter(move |agent| agent.health() == health);
    let mut down: Vec<_> = having(Health::Down).map(|agent| (down_since(agent), *agent)).collect();
    down.sort_unstable_by(|a, b| b.0.cmp(&a.0).then_with(|| a.1.id.cmp(&b.1.id)));

    let own = state.sources.values().filter(|source| caller.belongs_to(&source.record.namespace));
    let mut sources: Vec<&Arc<Source>> = own.collect();
    sources.sort_by_cached_key(|&source| (source.status.lock().error.is_none(), &source.record.url));
    let shown_sources = sources.iter().skip(window.skip()).take(window.size);
    let changes = state.history.newest_first().filter_map(|event| ChangeRow::new(event, &state, caller));
    visit.show(&StatusPage {
        visit,
        counts: Health::ALL.iter().map(|&health| (health, having(health).count())).collect(),
        down: down.iter().take(SHOWN).map(|&(since, agent)| Outage::new(agent, since)).collect(),
        more_down: down.len().saturating_sub(SHOWN),
        sources: shown_sources.map(|source| SourceRow::new(source, &state)).collect(),
        pager: window.pager(&Listing::of(visit), sources.len()),
        changes: changes.take(SHOWN).collect(),
        search,
        nodes: services.registry.cluster.size(),
        database_answers: services.registry.database_answers(),
    })
}

fn down_since(agent: &Agent) -> Time {
    agent
        .instances
        .iter()
        .filter_map(|instance| instance.down_since())
        .max()
        .unwrap_or(agent.record.updated_at)
}

impl<'a> Outage<'a> {
    fn new(agent: &'a Agent, since: Time) -> Self {
        let mut down = agent.instances.iter().filter(|instance| instance.down_since().is_some());
        let check = down.find_map(|instance| CheckView::new(instance, &instance.best_endpoint()?));
        Self { agent, since, evidence: check.map_or_else(|| "No instance is left.".into(), |c| c.evidence) }
    }
}

impl<'a> SourceRow<'a> {
    fn new(source: &'a Source, state: &'a State) -> Self {
        let agents = state.agents.crawled_from(&source.id).map(|agent| &agent.id).collect();
        Self { source, status: source.status.lock().clone(), agents }
    }
}

impl<'a> ChangeRow<'a> {
    /// `None` for a change that the caller may not see, then or now.
    fn new(event: &'a Event, state: &State, caller: &Caller) -> Option<Self> {
        let present = state.agents.get(event.id.as_str());
        if present.is_some_and(|agent| !caller.sees(agent)) {
            return None;
        }
        let Update::Upsert(after) = Update::of(event, &Filter::default(), caller)? else {
            return Some(Self { event, what: "was removed", health: None, is_listed: present.is_some() });
        };
        let is_new_health = event.before.as_ref().is_some_and(|before| before.health() != after.health());
        let what = match event.reason {
            Reason::Health if is_new_health => "became",
            Reason::Health => "had a new probe result and stays",
            Reason::Registered if event.before.is_some() => "gained an instance",
            Reason::Registered => "was registered",
            Reason::Updated => "was updated",
            Reason::Drained => "had an instance drained",
            Reason::Undrained => "had an instance put back",
            Reason::Expired => "lost an instance whose lease ran out",
            Reason::Deregistered | Reason::Retired | Reason::Reaped | Reason::Deleted => "lost an instance",
            Reason::Visibility => "changed its visibility",
        };
        let health = (event.reason == Reason::Health).then(|| after.health());
        Some(Self { event, what, health, is_listed: present.is_some() })
    }
}
