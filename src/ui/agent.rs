//! An agent's page.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use askama::Template;

use super::snippets::{self, Snippets};
use super::trial::Trial;
use super::uptime::Uptime;
use super::versions::{self, Pin, Tab};
use super::visit::{Visit, html};
use super::visitor::Visitor;
use super::{text, usage};
use crate::card::Card;
use crate::card::signature::SignatureStatus;
use crate::http::HttpResult;
use crate::views::{CheckView, evidence, review_warnings};

use crate::app::{
    Availability, Found, PastCard, Representative, Routing, Routings, SourceUse, UsageReport, Weight,
};
use crate::model::{
    Agent, Caller, Edition, Ejections, Endpoint, Instance, InstanceId, MCP_EXTENSION, Offer, OfferKind,
    Transition, now, offers, tool_hints,
};

const SHOWN_INSTANCES: usize = 50;
const SHOWN_SIMILAR: usize = 5;
/// The page comes without its histories rather than late.
const DATABASE_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Template)]
#[template(path = "agent.html")]
struct AgentPage<'a> {
    visit: &'a Visitor,
    agent: &'a Agent,
    representative: &'a Representative<'a>,
    pin: &'a Pin,
    tabs: Vec<Tab<'a>>,
    edition: &'a Edition,
    card: &'a Card,
    /// Whether the visitor may see the overlay, and the card under it.
    shows_originals: bool,
    notices: BTreeSet<String>,
    trial: Option<Trial>,
    snippets: Snippets,
    instances: Vec<InstanceRow<'a>>,
    ejections: Ejections,
    /// False while the database is away.
    has_uptime: bool,
    /// `None` while the database is away.
    history: Option<Vec<PastCard>>,
    /// Only for its team, and while the database answers.
    usage: Option<UsageReport>,
    similar: Vec<Found>,
    /// The sources that the visitor may see.
    sources: Vec<SourceUse>,
}

struct InstanceRow<'a> {
    instance: &'a Instance,
    availability: Availability,
    routing: Routing,
    endpoints: Vec<(Endpoint<'a>, Option<CheckView>)>,
    uptime: Option<Uptime<'a>>,
}

pub async fn show(visit: &Visit) -> HttpResult {
    let agent = visit.agent().await?;
    if let Some(reply) = visit.unchanged(Some(&agent.id)) {
        return Ok(reply);
    }

    let (app, caller) = (&visit.app, &visit.caller);
    let (transitions, history, usage, similar) = tokio::join!(
        stored(visit, app.transitions(&agent)),
        stored(visit, app.revisions(caller, &agent)),
        stored(visit, app.usage(caller, &agent.id)),
        // An open page does not refresh these, since finding them takes a look at every agent.
        async {
            if visit.is_refresh() { Ok(Vec::new()) } else { app.similar(caller, &agent, SHOWN_SIMILAR).await }
        },
    );
    // While the pool is full, the page is still worth showing without them.
    let similar = similar.unwrap_or_default();
    let (weight, needs_token) = (agent.weight() + similar.weight(), app.reading_needs_token().await);
    let page = visit.show_large(weight, move |visit| {
        let (shown, prefer) = (agent.instances.iter().take(SHOWN_INSTANCES), visit.app.prefer());
        let pin = &Pin::of(visit);
        let (representative, routings) = (&pin.choose(&visit.app, &agent), Routings::of(&agent, prefer));
        html(&AgentPage {
            visit,
            agent: &agent,
            representative,
            pin,
            tabs: versions::tabs(&visit.app, &agent, representative),
            edition: representative.edition,
            card: &representative.edition.card,
            shows_originals: visit.caller.sees_originals(&agent),
            notices: notices(&visit.caller, &agent),
            trial: Trial::new(visit, &agent, representative),
            snippets: snippets::for_agent(
                visit,
                &agent,
                representative,
                pin.exact_version(representative.edition),
                needs_token,
            ),
            instances: shown
                .map(|instance| InstanceRow::new(&agent, instance, &routings, transitions.as_ref()))
                .collect(),
            ejections: visit.app.ejections(&agent),
            has_uptime: transitions.is_some(),
            history,
            usage,
            similar,
            sources: visit.app.sources_of(&visit.caller, &agent),
        })
    });
    page.await
}

/// That the agent is blocked, or has claims that are not approved, with the reasons. Only its team is told.
fn notices(caller: &Caller, agent: &Agent) -> BTreeSet<String> {
    let editions =
        agent.unapproved_claims().chain([&agent.newest]).filter(|_| caller.belongs_to(agent.id.namespace()));
    editions.flat_map(|edition| review_warnings(agent, edition)).map(|warning| warning.message).collect()
}

/// `None` if the database does not give it promptly.
async fn stored<T, E>(visit: &Visit, read: impl Future<Output = Result<T, E>>) -> Option<T> {
    if !visit.app.database_answers() {
        return None;
    }
    tokio::time::timeout(DATABASE_PATIENCE, read).await.ok()?.ok()
}

impl<'a> InstanceRow<'a> {
    fn new(
        agent: &Agent,
        instance: &'a Instance,
        routings: &Routings,
        transitions: Option<&'a HashMap<InstanceId, Vec<Transition>>>,
    ) -> Self {
        Self {
            instance,
            availability: Availability::of_instance(agent, instance),
            routing: routings.get(instance),
            endpoints: instance.endpoints().map(|e| (e, CheckView::new(instance, &e))).collect(),
            uptime: transitions.and_then(|all| Uptime::new(all.get(instance.id())?, now())),
        }
    }
}

impl AgentPage<'_> {
    /// Why the agent is degraded or down.
    fn evidence(&self) -> Option<String> {
        self.representative.is_ailing().then(|| evidence(self.representative.instance.map(AsRef::as_ref)))
    }

    /// An MCP server's resources and prompts, each with its section's id and heading.
    fn offers(&self) -> [(&'static str, &'static str, Vec<Offer<'_>>); 2] {
        [("resources", "Resources", OfferKind::Resources), ("prompts", "Prompts", OfferKind::Prompts)]
            .map(|(id, heading, kind)| (id, heading, offers(self.card, kind).collect()))
    }

    /// What an MCP server says of a tool's effects, each with whether it is a warning.
    fn hints(&self, tool: &str) -> Vec<(&'static str, bool)> {
        let Some(hints) = tool_hints(self.card, tool) else { return Vec::new() };
        let words = [
            ("readOnlyHint", "Read-only", false),
            // It means nothing for a tool that only reads.
            ("destructiveHint", "Destructive", true),
            ("idempotentHint", "Idempotent", false),
            ("openWorldHint", "Open world", false),
        ];
        let holds =
            |hint: &str, warns: bool| hints[hint] == true && !(warns && hints["readOnlyHint"] == true);
        words
            .into_iter()
            .filter(|(hint, _, warns)| holds(hint, *warns))
            .map(|(_, word, warns)| (word, warns))
            .collect()
    }

    fn capabilities(&self) -> Vec<&str> {
        let has = &self.card.capabilities;
        let flags = [
            ("Streaming", has.streaming),
            ("Push notifications", has.push_notifications),
            ("Extended card", has.extended_agent_card),
        ];
        flags.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name).collect()
    }

    /// A verdict, and exactly what it means.
    fn signature(&self) -> (&str, &str) {
        match self.edition.signature().status {
            SignatureStatus::Verified => ("Verified", "A trusted key signed its endpoints and auth."),
            SignatureStatus::Unsigned => ("Not signed", "Nothing shows who wrote this card."),
            SignatureStatus::Untrusted => ("Signed, but not verified", ""),
            SignatureStatus::Invalid => ("Invalid", ""),
        }
    }

    /// Whether removing the agent would take a source from other agents.
    fn shares_a_source(&self) -> bool {
        self.sources.iter().any(|used| used.is_shared)
    }
}
