//! Serving cards in the version that a client needs, their history, and validation.

use actix_web::http::header::{self, EntityTag, Header, IfNoneMatch};
use actix_web::{HttpRequest, HttpResponse, web};
use serde::Serialize;
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::agents::source_url;
use super::input::segment;
use super::openapi::{AgentPath, CardBody, InstancePath};
use super::{Params, Reader, Reply, Shared, agent_id, encode, ok, read_body};
use crate::card::signature::SignatureReport;
use crate::card::{self, AuthKind, AuthRequirement, Dialect, Diff, Warning};
use crate::model::{Edition, Problem, Time, sha256};

const VERSION: &str = "A2A-Version";

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
#[expect(dead_code, reason = "it only describes the header")]
struct VersionHeader {
    /// `1.0` or `0.3`. Without it, the card is a hybrid that clients of either generation read.
    #[param(rename = "A2A-Version", nullable = false)]
    version: Option<String>,
}

/// Declares one of the four paths at which cards are served.
macro_rules! card_route {
    ($name:ident, $id:literal, $path:literal, $params:ident, $summary:literal) => {
        #[doc = $summary]
        #[utoipa::path(
            get, path = $path, tag = "Cards", operation_id = $id, params($params, VersionHeader),
            responses((status = 200, description = "The card", body = CardBody), (status = 304, description = "Unchanged")),
        )]
        pub async fn $name(caller: Reader, services: Shared, request: HttpRequest) -> Reply {
            serve(caller, &services, &request)
        }
    };
}

card_route!(
    agent_card,
    "getAgentCard",
    "/v1/agents/{namespace}/{name}/.well-known/agent-card.json",
    AgentPath,
    "Get an agent's card"
);
card_route!(
    old_agent_card,
    "getAgentJson",
    "/v1/agents/{namespace}/{name}/.well-known/agent.json",
    AgentPath,
    "Get an agent's card, at the path of A2A 0.2"
);
card_route!(
    instance_card,
    "getInstanceCard",
    "/v1/agents/{namespace}/{name}/instances/{instance}/.well-known/agent-card.json",
    InstancePath,
    "Get an instance's card"
);
card_route!(
    old_instance_card,
    "getInstanceJson",
    "/v1/agents/{namespace}/{name}/instances/{instance}/.well-known/agent.json",
    InstancePath,
    "Get an instance's card, at the path of A2A 0.2"
);

fn serve(Reader(caller): Reader, services: &Shared, request: &HttpRequest) -> Reply {
    let mut params = Params::of(request);
    let in_query: Option<String> = params.get(VERSION)?;
    params.finish()?;
    let in_header = request.headers().get(VERSION).and_then(|value| value.to_str().ok());
    let dialect = match in_header.or(in_query.as_deref()).and_then(card::semver) {
        Some(version) if version.major == 0 => Dialect::V03,
        Some(_) => Dialect::V1,
        None => Dialect::Hybrid,
    };
    let agent = services.catalog.agent(&agent_id(request)?, &caller)?;
    let card = match request.match_info().get("instance") {
        Some(id) => agent.instance(id).ok_or_else(|| Problem::no_instance(&agent.id, id))?.served_card(),
        None => agent.card_to_call(),
    };
    let body = encode(&card::render(&card, dialect).card);
    let tag = EntityTag::new_strong(sha256(&body)[..32].into());
    let is_known = match IfNoneMatch::parse(request) {
        Ok(IfNoneMatch::Items(known)) => known.iter().any(|known| known.weak_eq(&tag)),
        other => other.is_ok(),
    };
    let mut response = if is_known { HttpResponse::NotModified() } else { HttpResponse::Ok() };
    // The card follows health, so a copy may be used only after asking.
    response.insert_header(header::ETag(tag)).insert_header((header::VARY, VERSION));
    response.insert_header((header::CACHE_CONTROL, "private, no-cache"));
    Ok(if is_known { response.finish() } else { response.content_type("application/json").body(body) })
}

#[derive(Serialize, ToSchema)]
struct Revisions<'a> {
    items: Vec<RevisionItem<'a>>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct RevisionItem<'a> {
    /// SHA-256 of the original bytes.
    digest: &'a str,
    version: &'a str,
    generation: &'a str,
    #[schema(value_type = String, format = DateTime)]
    created_at: Time,
    /// The digest of the card that `diff` starts from.
    previous: Option<&'a str>,
    /// Whether a caller that worked with the previous card may fail with this one.
    breaking: bool,
    #[schema(value_type = Option<Diff>)]
    diff: Option<&'a Diff>,
}

/// List an agent's cards over time
///
/// The last 50 distinct cards, newest first.
#[utoipa::path(
    get, path = "/v1/agents/{namespace}/{name}/revisions", tag = "Cards", operation_id = "listRevisions",
    params(AgentPath), responses((status = 200, description = "The history", body = Revisions)),
)]
pub async fn revisions(Reader(caller): Reader, services: Shared, request: HttpRequest) -> Reply {
    Params::none(&request)?;
    let agent = services.catalog.agent(&agent_id(&request)?, &caller)?;
    let revisions = services.registry.revisions(&agent).await?;
    let items = revisions.iter().map(|revision| {
        let (previous, diff) = revision.since.as_ref().map(|(digest, diff)| (digest.as_str(), diff)).unzip();
        RevisionItem {
            digest: &revision.edition.record.digest,
            version: &revision.edition.card.version,
            generation: revision.edition.generation.as_str(),
            created_at: revision.at,
            previous,
            breaking: diff.is_some_and(|diff| diff.breaking),
            diff,
        }
    });
    ok(&Revisions { items: items.collect() })
}

/// Get a card's original bytes
///
/// Where they may hold a secret, only the namespace's writers get them.
#[utoipa::path(
    get, path = "/v1/agents/{namespace}/{name}/revisions/{digest}", tag = "Cards", operation_id = "getOriginal",
    params(AgentPath, ("digest" = String, Path, description = "From the agent's revisions")),
    responses((status = 200, description = "The card as it was received", body = CardBody)),
)]
pub async fn original(Reader(caller): Reader, services: Shared, request: HttpRequest) -> Reply {
    Params::none(&request)?;
    let agent = services.catalog.agent(&agent_id(&request)?, &caller)?;
    let bytes = services.registry.original(&caller, &agent, segment(&request, "digest")).await?;
    Ok(HttpResponse::Ok().content_type("application/json").body(bytes))
}

/// What Callsign makes of a card.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Validation {
    /// The generation in which the card was written.
    #[schema(value_type = String, example = "0.3")]
    pub generation: &'static str,
    #[schema(value_type = Object)]
    pub card: Value,
    pub auth: Vec<AuthKind>,
    pub auth_requirements: Vec<AuthRequirement>,
    /// Judged by the pinned keys alone.
    pub signature: SignatureReport,
    /// Repairs to the original, and what the asked version cannot express.
    pub warnings: Vec<Warning>,
}

impl Validation {
    /// What a conversion loses is no fault of the card, so it is reported only where a version was asked for.
    pub fn new(edition: &Edition, asked: Option<Dialect>) -> Self {
        let rendering = card::render(&edition.card, asked.unwrap_or(Dialect::V1));
        let losses = if asked.is_some() { rendering.warnings } else { Vec::new() };
        Self {
            generation: edition.generation.as_str(),
            card: rendering.card,
            auth: edition.auth.clone(),
            auth_requirements: edition.card.auth_requirements(),
            signature: edition.signature.clone(),
            warnings: [edition.warnings.clone(), losses].concat(),
        }
    }
}

/// Validate and convert a card
///
/// Nothing is stored or fetched.
#[utoipa::path(
    post, path = "/v1/validate", tag = "Cards", operation_id = "validate",
    params(
        ("source" = Option<String>, Query, description = "Where the card came from, as a base for its addresses"),
        ("a2a" = Option<String>, Query, description = "`1.0` (the default), `0.3` or `hybrid`", example = "1.0"),
    ),
    request_body = CardBody, responses((status = 200, description = "The card was read", body = Validation)),
)]
pub async fn validate(_: Reader, services: Shared, request: HttpRequest, body: web::Payload) -> Reply {
    let mut params = Params::of(&request);
    let (source, dialect) = (params.with("source", source_url)?, params.get("a2a")?);
    params.finish()?;
    let card = services.registry.read_card(read_body(&request, body).await?, source, Vec::new())?;
    ok(&Validation::new(&card.edition, dialect))
}
