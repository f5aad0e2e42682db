//! Reading who changed what.

use actix_web::HttpRequest;
use serde::Serialize;
use utoipa::ToSchema;

use crate::http::{Admin, HttpResult, Params, SharedApp, ok};
use crate::model::{AuditEntry, Reason, Time, check_label};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct AuditPage {
    items: Vec<AuditEntryView>,
    next_cursor: Option<String>,
}

/// Who changed what.
#[derive(Serialize, ToSchema)]
#[schema(as = AuditEntry)]
struct AuditEntryView {
    #[schema(value_type = String, format = DateTime)]
    at: Time,
    /// The token or the signed-in person.
    #[schema(example = "token deploy (3fa85f6457174562)")]
    actor: String,
    action: Reason,
    /// `agent ID`, `source ID URL` or `token ID NAME`.
    #[schema(example = "agent default/order-desk")]
    subject: String,
    namespace: Option<String>,
    /// The instances that the change touched.
    instances: Vec<String>,
}

impl From<AuditEntry> for AuditEntryView {
    fn from(AuditEntry { at, actor, action, subject, namespace, instances, .. }: AuditEntry) -> Self {
        Self { at, actor, action, subject, namespace, instances }
    }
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
pub async fn audit(Admin(caller): Admin, app: SharedApp, request: HttpRequest) -> HttpResult {
    let mut params = Params::of(&request);
    let namespace = params.with("namespace", |text| check_label(text).map(|()| text.to_owned()))?;
    let limit = params.limit(100, 1000)?;
    let before =
        params.with("cursor", |text| text.parse().map_err(|_| "use the `nextCursor` of the page before"))?;
    params.finish()?;
    let page = app.audit(&caller, namespace.as_deref(), before, limit).await?;
    let items = page.entries.into_iter().map(Into::into).collect();
    ok(&AuditPage { items, next_cursor: page.next.map(|position| position.to_string()) })
}
