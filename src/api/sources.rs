//! The addresses that are crawled.

use std::collections::BTreeMap;

use actix_web::{HttpRequest, web};
use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::app::{SourceDetail, Weight};
use crate::http::{
    HttpResult, Params, Reader, SharedApp, Writer, created_or_ok, encode, no_content, ok, ok_encoded,
    read_json, segment,
};
use crate::model::{AgentId, EndpointUrl, Labels, ProbeMode, SourceRecord, Time, Visibility};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"url": "orders.internal", "schedule": "10m"}))]
struct NewSource {
    /// A host, a base URL, or the URL of a card, a catalogue or an MCP server.
    url: String,
    /// If left out, the one that the token is bound to, or `default`.
    namespace: Option<String>,
    /// Made from the card's name if left out.
    name: Option<String>,
    /// An interval such as `10m`, or a cron expression in UTC.
    schedule: Option<String>,
    visibility: Option<Visibility>,
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    labels: Option<Labels>,
    /// Where the agent really answers: an origin for all its HTTP interfaces, or a URL with a path for the first.
    endpoint: Option<String>,
    /// How its agents are probed. Kept if left out.
    probe: Option<ProbeMode>,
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
    endpoint: Option<String>,
    probe: Option<ProbeMode>,
    /// The agents that have an instance from it.
    agents: Vec<AgentId>,
    /// Which of them are blocked, wait for review or were rejected, and why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notices: Vec<String>,
    #[serde(flatten)]
    status: CrawlStatusView,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = CrawlStatus)]
struct CrawlStatusView {
    #[schema(value_type = Option<String>, format = DateTime)]
    last_crawl: Option<Time>,
    #[schema(value_type = Option<String>, format = DateTime)]
    last_success: Option<Time>,
    /// Why the last crawl failed. The last good card is kept meanwhile.
    error: Option<String>,
    /// Failed crawls in a row.
    failures: u32,
    /// Entries of a catalogue that were skipped.
    problems: Vec<String>,
}

impl From<SourceDetail> for SourceView {
    fn from(SourceDetail { source, status, agents, notices }: SourceDetail) -> Self {
        let SourceRecord { url, namespace, name, schedule, visibility, labels, endpoint, probe, .. } =
            source.record.clone();
        let status = CrawlStatusView {
            last_crawl: status.last_crawl,
            last_success: status.last_success,
            error: status.error,
            failures: status.failures,
            problems: status.problems,
        };
        Self {
            id: source.id.to_string(),
            url,
            namespace: namespace.into(),
            name: name.map(Into::into),
            schedule,
            visibility,
            labels,
            endpoint: endpoint.map(|endpoint| endpoint.as_str().into()),
            probe,
            agents,
            notices,
            status,
        }
    }
}

/// Add a source
///
/// It is crawled now, and kept only if that finds something. Adding a known address again replaces its settings,
/// except that a `visibility` or `probe` which is left out is kept.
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
    app: SharedApp,
    request: HttpRequest,
    body: web::Payload,
) -> HttpResult {
    Params::none(&request)?;
    let new: NewSource = read_json(&request, body).await?;
    let record = SourceRecord {
        url: new.url,
        namespace: new.namespace.as_deref().unwrap_or_else(|| caller.home_namespace()).into(),
        name: new.name.map(Into::into),
        schedule: new.schedule,
        visibility: new.visibility,
        labels: new.labels.unwrap_or_default(),
        endpoint: new.endpoint.as_deref().map(EndpointUrl::from_field).transpose()?,
        probe: new.probe,
        ..SourceRecord::default()
    };
    let (source, is_new) = app.add_source(&caller, record).await?;
    created_or_ok(is_new, &SourceView::from(source))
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
pub async fn list(Reader(caller): Reader, app: SharedApp, request: HttpRequest) -> HttpResult {
    let mut params = Params::of(&request);
    let (namespace, limit) = (params.get::<String>("namespace")?, params.limit(200, 1000)?);
    let after = params.get("cursor")?.unwrap_or_default();
    params.finish()?;
    let page = app.sources(&caller, namespace, after, limit).await?;
    let body = app.compute(page.items.weight(), move || {
        let items = page.items.into_iter().map(Into::into).collect();
        encode(&SourcePage { items, total: page.total, next_cursor: page.next.map(Into::into) })
    });
    ok_encoded(body.await?)
}

/// Show a source, with its last crawl
#[utoipa::path(
    get, path = "/v1/sources/{id}", tag = "Sources", operation_id = "getSource", security(("token" = [])),
    params(("id" = String, Path)), responses((status = 200, description = "The source", body = SourceView)),
)]
pub async fn show(Reader(caller): Reader, app: SharedApp, request: HttpRequest) -> HttpResult {
    Params::none(&request)?;
    ok(&SourceView::from(app.source(&caller, segment(&request, "id")).await?))
}

/// Delete a source, with its instances
#[utoipa::path(
    delete, path = "/v1/sources/{id}", tag = "Sources", operation_id = "deleteSource", security(("token" = [])),
    params(("id" = String, Path)), responses((status = 204, description = "Deleted")),
)]
pub async fn delete(Writer(caller): Writer, app: SharedApp, request: HttpRequest) -> HttpResult {
    Params::none(&request)?;
    app.remove_source(&caller, segment(&request, "id")).await?;
    no_content()
}

/// Crawl a source now
#[utoipa::path(
    post, path = "/v1/sources/{id}/crawl", tag = "Sources", operation_id = "crawlSource", security(("token" = [])),
    params(("id" = String, Path)), responses((status = 200, description = "The source, after the crawl", body = SourceView)),
)]
pub async fn crawl(Writer(caller): Writer, app: SharedApp, request: HttpRequest) -> HttpResult {
    Params::none(&request)?;
    ok(&SourceView::from(app.crawl_source(&caller, segment(&request, "id")).await??))
}
