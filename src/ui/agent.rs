//! An agent's page.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use askama::Template;

use super::snippets::{self, Snippets};
use super::uptime::Uptime;
use super::visit::{Visit, html};
use super::visitor::Visitor;
use crate::card::Card;
use crate::card::signature::SignatureStatus;
use crate::http::{HttpResult, Params, agent_id};
use crate::views::CheckView;

use crate::app::{Found, PastCard, SourceUse, Weight};
use crate::model::{Agent, Code, Edition, Endpoint, Instance, InstanceId, Problem, Transition, now};

const SHOWN_INSTANCES: usize = 50;
const SHOWN_SIMILAR: usize = 5;
/// The page comes without its histories rather than late.
const DATABASE_PATIENCE: Duration = Duration::from_secs(1);
const MCP_EXTENSION: &str = "urn:callsign:mcp";

#[derive(Template)]
#[template(path = "agent.html")]
struct AgentPage<'a> {
    visit: &'a Visitor,
    agent: &'a Agent,
    edition: &'a Edition,
    card: &'a Card,
    snippets: Snippets,
    instances: Vec<InstanceRow<'a>>,
    /// False while the database is away.
    has_uptime: bool,
    /// `None` while the database is away.
    history: Option<Vec<PastCard>>,
    similar: Vec<Found>,
    /// The sources that the visitor may see.
    sources: Vec<SourceUse>,
}

struct InstanceRow<'a> {
    instance: &'a Instance,
    endpoints: Vec<(Endpoint<'a>, Option<CheckView>)>,
    uptime: Option<Uptime<'a>>,
}

/// A resource or a prompt of an MCP server.
struct Offer<'a> {
    name: &'a str,
    uri: &'a str,
    description: &'a str,
}

pub async fn show(visit: &Visit) -> HttpResult {
    Params::none(&visit.request)?;
    let agent = &find(visit)?;
    if let Some(reply) = visit.unchanged(Some(&agent.id)) {
        return Ok(reply);
    }
    let (app, caller) = (&visit.app, &visit.caller);
    let (transitions, (history, similar)) = tokio::join!(stored(visit, app.transitions(agent)), async {
        // An open page does not refresh these two.
        if visit.is_refresh() {
            return (None, Ok(Vec::new()));
        }
        tokio::join!(stored(visit, app.revisions(caller, agent)), app.similar(caller, agent, SHOWN_SIMILAR))
    });
    let (agent, needs_token) = (agent.clone(), app.reading_needs_token().await);
    let page = visit.show_large(agent.weight(), move |visit| {
        let shown = agent.instances.iter().take(SHOWN_INSTANCES);
        html(&AgentPage {
            visit,
            agent: &agent,
            edition: &agent.shown,
            card: &agent.shown.card,
            snippets: snippets::for_agent(&agent, &visit.app, needs_token),
            instances: shown.map(|instance| InstanceRow::new(instance, transitions.as_ref())).collect(),
            has_uptime: transitions.is_some(),
            history,
            // While the pool is full, the page is still worth showing without them.
            similar: similar.unwrap_or_default(),
            sources: visit.app.sources_of(&visit.caller, &agent),
        })
    });
    page.await
}

/// The agent in the path. A private one and a missing one give outsiders the same answer.
pub fn find(visit: &Visit) -> Result<Arc<Agent>, Problem> {
    agent_id(&visit.request).and_then(|id| visit.app.agent(&visit.caller, &id)).map_err(|_| {
        let hint =
            if visit.is_signed_in() { "to another namespace" } else { "and shown only after signing in" };
        Problem::new(
            Code::NOT_FOUND,
            format!("There is no such agent. It may have been removed, or be private {hint}."),
        )
    })
}

/// `None` if the database does not give it promptly.
async fn stored<T, E>(visit: &Visit, read: impl Future<Output = Result<T, E>>) -> Option<T> {
    if !visit.app.database_answers() {
        return None;
    }
    tokio::time::timeout(DATABASE_PATIENCE, read).await.ok()?.ok()
}

impl<'a> InstanceRow<'a> {
    fn new(instance: &'a Instance, transitions: Option<&'a HashMap<InstanceId, Vec<Transition>>>) -> Self {
        Self {
            instance,
            endpoints: instance.endpoints().map(|e| (e, CheckView::new(instance, &e))).collect(),
            uptime: transitions.and_then(|all| Uptime::new(all.get(instance.id())?, now())),
        }
    }
}

impl AgentPage<'_> {
    /// `kind` is `resources` or `prompts`.
    fn offers(&self, kind: &str) -> Vec<Offer<'_>> {
        let extension =
            self.card.capabilities.extensions.iter().find(|extension| extension.uri == MCP_EXTENSION);
        let listed = extension.and_then(|extension| extension.params.as_ref()?.get(kind)?.as_array());
        let offers = listed.into_iter().flatten().map(|offer| {
            let text = |key: &str| offer[key].as_str().unwrap_or_default();
            Offer { name: text("name"), uri: text("uri"), description: text("description") }
        });
        offers.collect()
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
        match self.edition.signature.status {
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
