//! The lists in which `callsign apply` notes what it has made.

use std::collections::BTreeSet;

use actix_web::{HttpRequest, web};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::http::{HttpResult, Params, SharedApp, Writer, no_content, ok, read_json, segment};
use crate::model::AppliedSet;
use crate::views::GrantView;

#[derive(Serialize, ToSchema)]
#[schema(as = AppliedSet)]
struct SetView {
    made: BTreeSet<String>,
    /// The caller's rights, by which a whole set can be checked before any of it is applied.
    grants: Vec<GrantView>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewSet {
    /// A line for each thing.
    made: BTreeSet<String>,
}

/// Show what a set has made
///
/// Only callers with the same rights share a set. One that was never applied is empty.
#[utoipa::path(
    get, path = "/v1/sets/{set}", tag = "Governance", operation_id = "getSet", security(("token" = [])),
    params(("set" = String, Path, example = "fleet")), responses((status = 200, description = "The set", body = SetView)),
)]
pub async fn show(Writer(caller): Writer, app: SharedApp, request: HttpRequest) -> HttpResult {
    Params::none(&request)?;
    let made = app.applied_set(&caller, segment(&request, "set"))?.made;
    ok(&SetView { made, grants: caller.grants.iter().map(Into::into).collect() })
}

/// Note what a set has made
#[utoipa::path(
    put, path = "/v1/sets/{set}", tag = "Governance", operation_id = "putSet", security(("token" = [])),
    params(("set" = String, Path, example = "fleet")), request_body = NewSet,
    responses((status = 204, description = "Noted")),
)]
pub async fn put(
    Writer(caller): Writer,
    app: SharedApp,
    request: HttpRequest,
    body: web::Payload,
) -> HttpResult {
    Params::none(&request)?;
    let NewSet { made } = read_json(&request, body).await?;
    app.put_applied_set(&caller, segment(&request, "set"), AppliedSet { made }).await?;
    no_content()
}
