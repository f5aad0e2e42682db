//! The status page: what is down, how the sources fare, and what changed lately.

use askama::Template;

use super::links::{Listing, Pager, Window};
use super::visit::Visit;
use crate::app::{KubernetesStatus, RecentChange, SearchStatus, SourceDetail};
use crate::http::{HttpResult, Params};
use crate::model::{Agent, Event, Health, Reason, Time};
use crate::views::CheckView;

#[derive(Template)]
#[template(path = "status.html")]
struct StatusPage<'a> {
    visit: &'a Visit,
    /// Agents by their best instance.
    counts: Vec<(Health, usize)>,
    down: Vec<Outage<'a>>,
    more_down: usize,
    sources: &'a [SourceDetail],
    pager: Pager,
    changes: Vec<ChangeRow<'a>>,
    search: SearchStatus,
    nodes: usize,
    database_answers: bool,
    kubernetes: Option<KubernetesStatus>,
}

struct Outage<'a> {
    agent: &'a Agent,
    since: Time,
    evidence: String,
}

struct ChangeRow<'a> {
    event: &'a Event,
    what: &'static str,
    health: Option<Health>,
    /// Whether the agent still has a page.
    is_listed: bool,
}

pub async fn show(visit: &Visit) -> HttpResult {
    let mut params = Params::of(&visit.request);
    let window = Window::read(&mut params, 50)?;
    params.finish()?;
    let kubernetes = visit.app.kubernetes_status(&visit.caller).await?;
    // A watch can fail or recover without any change to an agent.
    if let Some(reply) = visit.unchanged(None).filter(|_| kubernetes.is_none()) {
        return Ok(reply);
    }
    let overview = visit.app.overview(&visit.caller, window.skip(), window.size).await?;
    let (node, agents) = (visit.app.status(&visit.caller), overview.census.agents);
    visit.show(&StatusPage {
        visit,
        counts: Health::ALL.iter().map(|&health| (health, agents[health as usize])).collect(),
        down: overview.down.iter().map(|(agent, since)| Outage::new(agent, *since)).collect(),
        more_down: agents[Health::Down as usize] - overview.down.len(),
        sources: &overview.sources,
        pager: window.pager(&Listing::of(visit), overview.all_sources),
        changes: overview.changes.iter().map(ChangeRow::new).collect(),
        search: node.search,
        nodes: node.nodes,
        database_answers: node.database_answers,
        kubernetes,
    })
}

impl<'a> Outage<'a> {
    fn new(agent: &'a Agent, since: Time) -> Self {
        let mut down = agent.instances.iter().filter(|instance| instance.down_since().is_some());
        let check = down.find_map(|instance| CheckView::new(instance, &instance.best_endpoint()?));
        Self { agent, since, evidence: check.map_or_else(|| "No instance is left.".into(), |c| c.evidence) }
    }
}

impl<'a> ChangeRow<'a> {
    fn new(change: &'a RecentChange) -> Self {
        let (event, is_listed) = (&*change.event, change.is_listed);
        let Some(after) = &change.after else {
            return Self { event, what: "was removed", health: None, is_listed };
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
            Reason::Crashed => "had an instance crash",
            Reason::Expired => "lost an instance whose lease ran out",
            Reason::Deregistered | Reason::Retired | Reason::Reaped | Reason::Deleted => "lost an instance",
            Reason::Approved => "had claims approved",
            Reason::Rejected => "had claims rejected",
            Reason::Blocked => "was blocked",
            Reason::Unblocked => "was unblocked",
            Reason::Visibility => "changed its visibility",
        };
        let health = (event.reason == Reason::Health).then(|| after.health());
        Self { event, what, health, is_listed }
    }
}
