//! Reading who changed what.

use actix_web::HttpRequest;
use serde::Serialize;
use utoipa::ToSchema;

use super::{Admin, Params, Reply, Shared, ok};
use crate::model::{AuditEntry, Role, check_label};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct AuditPage {
    items: Vec<AuditEntry>,
    next_cursor: Option<String>,
}

/// Read the audit trail
///
/// Newest first. An admin of one namespace has to name it.
#[utoipa::path(
    get, path = "/v1/audit", tag = "Administration", operation_id = "listAudit", security(("token" = [])),
    params(
        ("namespace" = Option<String>, Query),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000, description = "100 by default"),
        ("cursor" = Option<String>, Query, description = "The `nextCursor` of the page before"),
    ),
    responses((status = 200, description = "A page", body = AuditPage)),
)]
pub async fn audit(Admin(caller): Admin, services: Shared, request: HttpRequest) -> Reply {
    let mut params = Params::of(&request);
    let namespace = params.with("namespace", |text| check_label(text).map(|()| text.to_owned()))?;
    let limit = params.limit(100, 1000)?;
    let before =
        params.with("cursor", |text| text.parse().map_err(|_| "use the `nextCursor` of the page before"))?;
    params.finish()?;
    caller.require(Role::Admin, namespace.as_deref())?;
    let store = &services.registry.store;
    let mut entries = store.audit(namespace.as_deref(), before.unwrap_or(i64::MAX), limit as u32 + 1).await?;
    let has_more = entries.len() > limit;
    entries.truncate(limit);
    let next_cursor = entries.last().filter(|_| has_more).map(|(position, _)| position.to_string());
    ok(&AuditPage { items: entries.into_iter().map(|(_, entry)| entry).collect(), next_cursor })
}
