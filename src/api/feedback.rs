//! Giving, reading and deleting feedback on search.

use actix_web::{HttpRequest, web};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::app::FeedbackFilter;
use crate::http::{Admin, HttpResult, Params, Reader, SharedApp, created_or_ok, ok, read_json};
use crate::model::{AgentId, FeedbackRecord, Problem, Role, Time};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"agent": "default/order-desk", "query": "where is my parcel?"}))]
struct NewFeedback {
    /// `namespace/name`.
    agent: String,
    /// The task, as it was searched for. The first 1,000 characters are kept.
    #[schema(max_length = 4000)]
    query: String,
    /// The id of the skill that did it. If left out, the one that answers the query best.
    skill: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Feedback)]
struct FeedbackView<'a> {
    #[schema(value_type = AgentId)]
    agent: &'a str,
    #[schema(example = "where is my parcel?")]
    query: &'a str,
    /// Null where it could not be told which skill the query is for.
    skill: Option<&'a str>,
    /// `admin`, `token:ID`, `user:SUBJECT` or `service-account:NAMESPACE/NAME`.
    #[schema(example = "token:3fa85f6457174562")]
    caller: &'a str,
    caller_name: &'a str,
    /// Whether the caller was of the agent's own team.
    own: bool,
    #[schema(value_type = String, format = DateTime)]
    at: Time,
}

impl<'a> FeedbackView<'a> {
    fn new(agent: &'a str, record: &'a FeedbackRecord) -> Self {
        let FeedbackRecord { query, skill, caller, caller_name, own, at } = record;
        Self { agent, query, skill: skill.as_deref(), caller, caller_name, own: *own, at: *at }
    }
}

/// Confirm a search result
///
/// Says that for this task, this agent was right. Search then ranks it higher for tasks like it. Any token will do.
#[utoipa::path(
    post, path = "/v1/feedback", tag = "Lookup", operation_id = "giveFeedback", security(("token" = [])),
    request_body = NewFeedback,
    responses(
        (status = 201, description = "Stored", body = FeedbackView),
        (status = 200, description = "The caller has confirmed this before", body = FeedbackView),
    ),
)]
pub async fn give(
    Reader(caller): Reader,
    app: SharedApp,
    request: HttpRequest,
    body: web::Payload,
) -> HttpResult {
    caller.require_somewhere(Role::Reader)?;
    Params::none(&request)?;
    let NewFeedback { agent, query, skill } = read_json(&request, body).await?;
    let id: AgentId = agent.parse().map_err(|remedy| Problem::invalid("agent", &agent, remedy))?;
    let (is_new, record) = app.confirm(&caller, &id, &query, skill.as_deref()).await?;
    created_or_ok(is_new, &FeedbackView::new(id.as_str(), &record))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes parameters")]
struct Whose {
    /// Only what was confirmed for this agent
    #[param(example = "default/order-desk")]
    agent: Option<String>,
    /// Only what this caller confirmed, as the list names it
    caller: Option<String>,
}

fn filter(params: &mut Params) -> Result<FeedbackFilter, Problem> {
    Ok(FeedbackFilter { agent: params.get("agent")?, caller: params.get("caller")? })
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct FeedbackPage<'a> {
    items: Vec<FeedbackView<'a>>,
    next_cursor: Option<String>,
}

/// List feedback
///
/// By agent. An admin of one namespace sees what was confirmed for its agents.
#[utoipa::path(
    get, path = "/v1/feedback", tag = "Administration", operation_id = "listFeedback", security(("token" = [])),
    params(
        Whose,
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 200, description = "100 by default"),
        ("cursor" = Option<String>, Query, description = "The `nextCursor` of the page before"),
    ),
    responses((status = 200, description = "A page", body = FeedbackPage)),
)]
pub async fn list(Admin(caller): Admin, app: SharedApp, request: HttpRequest) -> HttpResult {
    let mut params = Params::of(&request);
    let (filter, limit) = (filter(&mut params)?, params.limit(100, 200)?);
    let after = params.with("cursor", |text| {
        let id = BASE64_URL_SAFE_NO_PAD.decode(text).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        id.ok_or("use the `nextCursor` of the page before")
    })?;
    params.finish()?;
    let page = app.feedback(&caller, filter, after.unwrap_or_default(), limit).await?;
    let items =
        page.records.iter().map(|(id, record)| FeedbackView::new(FeedbackRecord::agent_of(id), record));
    ok(&FeedbackPage {
        items: items.collect(),
        next_cursor: page.next.map(|id| BASE64_URL_SAFE_NO_PAD.encode(id)),
    })
}

#[derive(Serialize, ToSchema)]
struct DeletedFeedback {
    deleted: usize,
}

/// Delete feedback
///
/// It takes `agent`, `caller` or both.
#[utoipa::path(
    delete, path = "/v1/feedback", tag = "Administration", operation_id = "deleteFeedback", security(("token" = [])),
    params(Whose), responses((status = 200, description = "How much was deleted", body = DeletedFeedback)),
)]
pub async fn delete(Admin(caller): Admin, app: SharedApp, request: HttpRequest) -> HttpResult {
    let mut params = Params::of(&request);
    let filter = filter(&mut params)?;
    params.finish()?;
    ok(&DeletedFeedback { deleted: app.delete_feedback(&caller, filter).await? })
}
