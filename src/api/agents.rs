//! Registering, listing and changing agents.

use std::collections::BTreeSet;

use actix_web::{HttpRequest, web};
use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;

use super::input::read_json;
use super::openapi::{AgentPath, CardBody, Filters, TextQuery};
use super::views::{AgentDetail, AgentItem};
use super::{
    Params, Reader, Reply, Services, Shared, Writer, agent_id, created_or_ok, no_content, ok, read_body,
};
use crate::card::Warning;
use crate::model::{AgentId, Caller, Labels, Problem, Rank, Revision, Visibility, period};
use crate::registry::Registration;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct AgentPage<'a> {
    items: Vec<AgentItem<'a>>,
    /// On all pages.
    total: usize,
    next_cursor: Option<String>,
    /// Give it to `/v1/events` as `since` to follow on from this listing.
    #[schema(value_type = String, example = "5f0c1e9a7b3d4c21-42")]
    revision: Revision,
}

/// List and search agents
///
/// By id, or with `q` by relevance.
#[utoipa::path(
    get, path = "/v1/agents", tag = "Lookup", operation_id = "listAgents",
    params(
        TextQuery, Filters,
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 200, description = "20 by default"),
        ("cursor" = Option<String>, Query, description = "The `nextCursor` of the page before"),
    ),
    responses((status = 200, description = "A page", body = AgentPage)),
)]
pub async fn list(Reader(caller): Reader, services: Shared, request: HttpRequest) -> Reply {
    let mut params = Params::of(&request);
    let (query, limit, cursor) = (params.query()?, params.limit(20, 200)?, params.get("cursor")?);
    params.finish()?;
    let page = services.catalog.list(&query, &caller, cursor.as_ref(), limit).await;
    ok(&AgentPage {
        items: page.items.iter().map(Into::into).collect(),
        total: page.total,
        next_cursor: page.next.as_ref().map(ToString::to_string),
        revision: page.revision,
    })
}

#[derive(Serialize, ToSchema)]
struct Receipt<'a> {
    #[schema(value_type = AgentId)]
    id: &'a AgentId,
    #[schema(example = "orders-internal-5f0c1e9a")]
    instance: &'a str,
    /// The registry's, with this write in it.
    #[schema(value_type = String, example = "5f0c1e9a7b3d4c21-42")]
    revision: Revision,
    /// Names the card among the agent's revisions.
    digest: &'a str,
    #[schema(value_type = Vec<Warning>)]
    warnings: &'a [Warning],
}

/// Register a card
///
/// Registering the same instance again updates it, and renews its lease.
#[utoipa::path(
    post, path = "/v1/agents", tag = "Registration", operation_id = "register", security(("token" = [])),
    params(
        ("namespace" = Option<String>, Query, description = "`default` if left out", example = "default"),
        ("name" = Option<String>, Query, description = "Made from the card's name if left out"),
        ("instance" = Option<String>, Query, description = "Made from the first endpoint if left out"),
        ("ttl" = Option<String>, Query, description = "The length of a lease, such as `30s`"),
        ("label" = Option<Vec<String>>, Query, description = "`key=value`"),
        ("visibility" = Option<Visibility>, Query, description = "Kept if left out; `public` for a new agent"),
        ("source" = Option<String>, Query, description = "Where the card came from, as a base for its addresses"),
    ),
    request_body = CardBody,
    responses(
        (status = 201, description = "A new instance", body = Receipt),
        (status = 200, description = "A known instance", body = Receipt),
    ),
)]
pub async fn register(
    Writer(caller): Writer,
    services: Shared,
    request: HttpRequest,
    body: web::Payload,
) -> Reply {
    let mut params = Params::of(&request);
    let push = Registration {
        namespace: params.get("namespace")?,
        name: params.get("name")?,
        instance: params.get("instance")?,
        ttl: params.with("ttl", period)?,
        labels: labels(&mut params)?,
        visibility: params.get("visibility")?,
    };
    let source = params.with("source", source_url)?;
    params.finish()?;
    push.check(&caller)?;
    let card = services.crawler.read_card(read_body(&request, body).await?, source).await?;
    let edition = card.edition.clone();
    let done = services.registry.register(&caller, card, push).await?;

    // An instance that registers while it is down has most likely just been restarted.
    if let Ok(agent) = services.catalog.agent(&done.agent, &caller)
        && !done.is_new
        && agent.instance(&done.instance).is_some_and(|instance| instance.rank == Rank::Down)
    {
        let (prober, instance) = (services.prober.clone(), done.instance.clone());
        tokio::spawn(async move { prober.check_now(&agent, Some(&instance)).await });
    }
    let digest = &edition.record.digest;
    let receipt = Receipt {
        id: &done.agent,
        instance: &done.instance,
        revision: done.revision,
        digest,
        warnings: &done.warnings,
    };
    created_or_ok(done.is_new, &receipt)
}

fn labels(params: &mut Params) -> Result<Labels, Problem> {
    let mut labels = Labels::new();
    for label in params.all("label") {
        let (key, value) = label
            .split_once('=')
            .ok_or_else(|| Problem::invalid("label", &label, "write it as key=value"))?;
        if labels.insert(key.into(), value.into()).is_some_and(|other| other != value) {
            return Err(Problem::invalid("label", &label, "give each key one value"));
        }
    }
    Ok(labels)
}

pub(super) fn source_url(text: &str) -> Result<Url, &'static str> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none()
    };
    Url::parse(text).ok().filter(is_plain).ok_or("use a full http or https URL, without credentials")
}

/// Show an agent
#[utoipa::path(
    get, path = "/v1/agents/{namespace}/{name}", tag = "Lookup", operation_id = "getAgent", params(AgentPath),
    responses((status = 200, description = "The agent", body = AgentDetail)),
)]
pub async fn show(Reader(caller): Reader, services: Shared, request: HttpRequest) -> Reply {
    Params::none(&request)?;
    detail(&services, &agent_id(&request)?, &caller)
}

fn detail(services: &Services, id: &AgentId, caller: &Caller) -> Reply {
    ok(&AgentDetail::new(&*services.catalog.agent(id, caller)?, caller, &services.public_url))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct AgentChange {
    visibility: Visibility,
}

/// Change an agent's visibility
#[utoipa::path(
    patch, path = "/v1/agents/{namespace}/{name}", tag = "Registration", operation_id = "changeAgent",
    security(("token" = [])), params(AgentPath), request_body = AgentChange,
    responses((status = 200, description = "The agent", body = AgentDetail)),
)]
pub async fn change(
    Writer(caller): Writer,
    services: Shared,
    request: HttpRequest,
    body: web::Payload,
) -> Reply {
    Params::none(&request)?;
    let (id, change): (_, AgentChange) = (agent_id(&request)?, read_json(&request, body).await?);
    services.registry.set_visibility(&caller, id.clone(), change.visibility).await?;
    detail(&services, &id, &caller)
}

/// Delete an agent, with its instances and history
#[utoipa::path(
    delete, path = "/v1/agents/{namespace}/{name}", tag = "Registration", operation_id = "deleteAgent",
    security(("token" = [])), params(AgentPath), responses((status = 204, description = "Deleted")),
)]
pub async fn delete(Writer(caller): Writer, services: Shared, request: HttpRequest) -> Reply {
    Params::none(&request)?;
    services.registry.delete(&caller, agent_id(&request)?).await?;
    no_content()
}

/// Crawl and probe an agent now
#[utoipa::path(
    post, path = "/v1/agents/{namespace}/{name}/check", tag = "Registration", operation_id = "checkAgent",
    security(("token" = [])), params(AgentPath),
    responses((status = 200, description = "The agent, after the check", body = AgentDetail)),
)]
pub async fn check(Writer(caller): Writer, services: Shared, request: HttpRequest) -> Reply {
    Params::none(&request)?;
    let id = agent_id(&request)?;
    services.check_now(&caller, &id).await?;
    detail(&services, &id, &caller)
}

impl Services {
    /// Crawls the agent's sources, and then probes its instances.
    pub async fn check_now(&self, caller: &Caller, id: &AgentId) -> Result<(), Problem> {
        self.registry.check_writer(caller, id)?;
        let agent = self.catalog.agent(id, caller)?;
        let owners: BTreeSet<&str> =
            agent.instances.iter().filter_map(|i| Some(i.record.owner.as_ref()?.source.as_str())).collect();
        let sources: Vec<_> =
            owners.into_iter().filter_map(|source| self.catalog.source(source, caller).ok()).collect();
        // A failed crawl shows on its source, and is no reason not to probe.
        futures_util::future::join_all(sources.iter().map(|source| self.crawler.crawl_now(caller, source)))
            .await;
        self.prober.check_now(&*self.catalog.agent(id, caller)?, None).await;
        Ok(())
    }
}

#[derive(Serialize, ToSchema)]
struct SimilarAgents<'a> {
    items: Vec<AgentItem<'a>>,
}

/// List agents with similar cards
#[utoipa::path(
    get, path = "/v1/agents/{namespace}/{name}/similar", tag = "Lookup", operation_id = "listSimilarAgents",
    params(AgentPath, ("limit" = Option<u32>, Query, minimum = 1, maximum = 200, description = "10 by default")),
    responses((status = 200, description = "Most alike first, each with a `score`", body = SimilarAgents)),
)]
pub async fn similar(Reader(caller): Reader, services: Shared, request: HttpRequest) -> Reply {
    let mut params = Params::of(&request);
    let limit = params.limit(10, 200)?;
    params.finish()?;
    let agent = services.catalog.agent(&agent_id(&request)?, &caller)?;
    let found = services.catalog.similar(&agent, &caller, limit).await;
    ok(&SimilarAgents { items: found.iter().map(Into::into).collect() })
}
