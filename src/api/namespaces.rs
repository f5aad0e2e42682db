//! Namespaces' records.

use actix_web::{HttpRequest, web};
use serde::Serialize;
use utoipa::ToSchema;

use super::parameters::Paging;
use crate::http::{
    HttpResult, Params, Reader, SharedApp, Writer, created_or_ok, no_content, ok, read_json, segment,
};
use crate::views::NamespaceView;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct NamespacePage {
    items: Vec<NamespaceView>,
    next_cursor: Option<String>,
    /// The setting `review`, which holds for a namespace that says nothing else.
    review_by_default: bool,
}

/// List namespaces
///
/// Only those that have a record. An unlisted or private one is listed to its members alone.
#[utoipa::path(
    get, path = "/v1/namespaces", tag = "Governance", operation_id = "listNamespaces", params(Paging),
    responses((status = 200, description = "A page", body = NamespacePage)),
)]
pub async fn list(Reader(caller): Reader, app: SharedApp, request: HttpRequest) -> HttpResult {
    let (after, limit) = Paging::read(Params::of(&request))?;
    let page = app.namespaces(&caller, after, limit).await?;
    let items = page
        .items
        .into_iter()
        .map(|(name, record)| NamespaceView::new(&name, record, caller.belongs_to(&name)));
    ok(&NamespacePage {
        items: items.collect(),
        next_cursor: page.next,
        review_by_default: app.reviews_by_default(),
    })
}

/// Show a namespace
#[utoipa::path(
    get, path = "/v1/namespaces/{namespace}", tag = "Governance", operation_id = "getNamespace",
    params(("namespace" = String, Path, example = "shop")),
    responses((status = 200, description = "Its record", body = NamespaceView)),
)]
pub async fn show(Reader(caller): Reader, app: SharedApp, request: HttpRequest) -> HttpResult {
    Params::none(&request)?;
    let name = segment(&request, "namespace");
    ok(&NamespaceView::new(name, app.namespace(&caller, name)?, caller.belongs_to(name)))
}

/// Set a namespace's record
///
/// It replaces the whole record. Unless the caller is an admin of all namespaces, `listed`, `review` and `hosts` stay.
#[utoipa::path(
    put, path = "/v1/namespaces/{namespace}", tag = "Governance", operation_id = "putNamespace",
    security(("token" = [])), params(("namespace" = String, Path, example = "shop")), request_body = NamespaceView,
    responses(
        (status = 201, description = "A new record", body = NamespaceView),
        (status = 200, description = "A known record", body = NamespaceView),
    ),
)]
pub async fn put(
    Writer(caller): Writer,
    app: SharedApp,
    request: HttpRequest,
    body: web::Payload,
) -> HttpResult {
    Params::none(&request)?;
    let (name, given): (_, NamespaceView) =
        (segment(&request, "namespace"), read_json(&request, body).await?);
    let (record, is_new) = app.put_namespace(&caller, name, given.change_of(name)?).await?;
    created_or_ok(is_new, &NamespaceView::new(name, record, true))
}

/// Delete a namespace's record
///
/// Its agents stay. Unless the caller is an admin of all namespaces, so do `listed`, `review` and `hosts`.
#[utoipa::path(
    delete, path = "/v1/namespaces/{namespace}", tag = "Governance", operation_id = "deleteNamespace",
    security(("token" = [])), params(("namespace" = String, Path, example = "shop")),
    responses((status = 204, description = "Deleted")),
)]
pub async fn delete(Writer(caller): Writer, app: SharedApp, request: HttpRequest) -> HttpResult {
    Params::none(&request)?;
    app.remove_namespace(&caller, segment(&request, "namespace")).await?;
    no_content()
}
