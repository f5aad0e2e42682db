//! The addresses that are crawled.

use std::collections::BTreeMap;

use actix_web::{HttpRequest, web};
use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::input::{read_json, segment};
use super::{Params, Reader, Reply, Shared, Writer, created_or_ok, no_content, ok};
use crate::catalog::State;
use crate::model::{AgentId, CrawlStatus, DEFAULT_NAMESPACE, Labels, Role, Source, SourceRecord, Visibility};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"url": "orders.internal", "schedule": "10m"}))]
struct NewSource {
    /// A host, a base URL, or the URL of a card, a catalogue or an MCP server.
    url: String,
    namespace: Option<String>,
    /// Made from the card's name if left out.
    name: Option<String>,
    /// An interval such as `10m`, or a cron expression in UTC.
    schedule: Option<String>,
    visibility: Option<Visibility>,
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    labels: Option<Labels>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Source)]
struct SourceView {
    #[schema(example = "9b2f6c1d0e4a7385")]
    id: String,
    #[schema(example = "https://orders.internal")]
    url: String,
    namespace: String,
    name: Option<String>,
    schedule: Option<String>,
    visibility: Option<Visibility>,
    #[schema(value_type = BTreeMap<String, String>)]
    labels: BTreeMap<CompactString, CompactString>,
    /// The agents that have an instance from it.
    agents: Vec<AgentId>,
    #[serde(flatten)]
    status: CrawlStatus,
}

impl SourceView {
    fn new(source: &Source, state: &State) -> Self {
        let SourceRecord { url, namespace, name, schedule, visibility, labels, .. } = source.record.clone();
        let mut agents: Vec<AgentId> =
            state.agents.crawled_from(&source.id).map(|agent| agent.id.clone()).collect();
        agents.sort();
        let (id, status) = (source.id.to_string(), source.status.lock().clone());
        Self {
            id,
            url,
            namespace: namespace.into(),
            name: name.map(Into::into),
            schedule,
            visibility,
            labels,
            agents,
            status,
        }
    }
}

/// Add a source
///
/// It is crawled now, and kept only if that finds something. Adding a known address again replaces its settings,
/// except that a `visibility` which is left out is kept.
#[utoipa::path(
    post, path = "/v1/sources", tag = "Sources", operation_id = "addSource", security(("token" = [])),
    request_body = NewSource,
    responses(
        (status = 201, description = "A new source", body = SourceView),
        (status = 200, description = "A known source", body = SourceView),
    ),
)]
pub async fn add(
    Writer(caller): Writer,
    services: Shared,
    request: HttpRequest,
    body: web::Payload,
) -> Reply {
    Params::none(&request)?;
    let new: NewSource = read_json(&request, body).await?;
    let record = SourceRecord {
        url: new.url,
        namespace: new.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE).into(),
        name: new.name.map(Into::into),
        schedule: new.schedule,
        visibility: new.visibility,
        labels: new.labels.unwrap_or_default(),
        referrals: Vec::new(),
    };
    let (source, is_new) = services.crawler.add(&caller, record).await?;
    created_or_ok(is_new, &SourceView::new(&source, &services.catalog.read()))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct SourcePage {
    items: Vec<SourceView>,
    total: usize,
    next_cursor: Option<String>,
}

/// List the sources of the caller's namespaces
#[utoipa::path(
    get, path = "/v1/sources", tag = "Sources", operation_id = "listSources", security(("token" = [])),
    params(
        ("namespace" = Option<String>, Query),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000, description = "200 by default"),
        ("cursor" = Option<String>, Query, description = "The `nextCursor` of the page before"),
    ),
    responses((status = 200, description = "A page", body = SourcePage)),
)]
pub async fn list(Reader(caller): Reader, services: Shared, request: HttpRequest) -> Reply {
    caller.require_somewhere(Role::Reader)?;
    let mut params = Params::of(&request);
    let (namespace, limit) = (params.get::<String>("namespace")?, params.limit(200, 1000)?);
    let after: String = params.get("cursor")?.unwrap_or_default();
    params.finish()?;
    let is_listed = |own: &str| caller.belongs_to(own) && namespace.as_ref().is_none_or(|asked| asked == own);
    let state = services.catalog.read();
    let all: Vec<_> = state.sources.values().filter(|source| is_listed(&source.record.namespace)).collect();
    let rest = &all[all.partition_point(|source| source.id.as_str() <= after.as_str())..];
    let items: Vec<_> = rest.iter().take(limit).map(|source| SourceView::new(source, &state)).collect();
    let next_cursor = items.last().filter(|_| rest.len() > limit).map(|last| last.id.clone());
    ok(&SourcePage { items, total: all.len(), next_cursor })
}

/// Show a source, with its last crawl
#[utoipa::path(
    get, path = "/v1/sources/{id}", tag = "Sources", operation_id = "getSource", security(("token" = [])),
    params(("id" = String, Path)), responses((status = 200, description = "The source", body = SourceView)),
)]
pub async fn show(Reader(caller): Reader, services: Shared, request: HttpRequest) -> Reply {
    caller.require_somewhere(Role::Reader)?;
    Params::none(&request)?;
    let source = services.catalog.source(segment(&request, "id"), &caller)?;
    ok(&SourceView::new(&source, &services.catalog.read()))
}

/// Delete a source, with its instances
#[utoipa::path(
    delete, path = "/v1/sources/{id}", tag = "Sources", operation_id = "deleteSource", security(("token" = [])),
    params(("id" = String, Path)), responses((status = 204, description = "Deleted")),
)]
pub async fn delete(Writer(caller): Writer, services: Shared, request: HttpRequest) -> Reply {
    Params::none(&request)?;
    services.registry.delete_source(&caller, segment(&request, "id").into()).await?;
    no_content()
}

/// Crawl a source now
#[utoipa::path(
    post, path = "/v1/sources/{id}/crawl", tag = "Sources", operation_id = "crawlSource", security(("token" = [])),
    params(("id" = String, Path)), responses((status = 200, description = "The source, after the crawl", body = SourceView)),
)]
pub async fn crawl(Writer(caller): Writer, services: Shared, request: HttpRequest) -> Reply {
    Params::none(&request)?;
    let source = services.catalog.source(segment(&request, "id"), &caller)?;
    services.crawler.crawl_now(&caller, &source).await?;
    ok(&SourceView::new(&source, &services.catalog.read()))
}
