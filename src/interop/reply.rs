//! The HTTP replies that these doors have in common.

use actix_web::http::header::{self, EntityTag, Header, HeaderValue, IfNoneMatch};
use actix_web::{HttpRequest, HttpResponse, ResponseError};
use serde_json::{Value, json};

use crate::model::{Problem, sha256};

/// A document that a client may keep, and has to revalidate.
pub fn document(request: &HttpRequest, media_type: &'static str, document: &Value) -> HttpResponse {
    let body = document.to_string();
    let tag = EntityTag::new_strong(sha256(&body)[..32].into());
    let is_known = match IfNoneMatch::parse(request) {
        Ok(IfNoneMatch::Items(known)) => known.iter().any(|known| known.weak_eq(&tag)),
        other => other.is_ok(),
    };
    let mut response = if is_known { HttpResponse::NotModified() } else { HttpResponse::Ok() };
    response.insert_header(header::ETag(tag)).insert_header((header::CACHE_CONTROL, "private, no-cache"));
    if is_known { response.finish() } else { response.content_type(media_type).body(body) }
}

/// The status and headers of `problem`, around another protocol's error body.
pub fn refusal(problem: &Problem, body: &Value) -> HttpResponse {
    let mut response = problem.error_response().set_body(body.to_string()).map_into_boxed_body();
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// Turns a JSON-RPC call away before it is read.
pub fn rpc_refusal(problem: Problem) -> HttpResponse {
    let code = if problem.code.1 >= 500 { -32603 } else { -32600 };
    refusal(
        &problem,
        &json!({"jsonrpc": "2.0", "id": null, "error": {"code": code, "message": problem.detail}}),
    )
}
