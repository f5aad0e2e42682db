//! Conditional requests.

use actix_web::http::header::{self, EntityTag, Header, HeaderValue, IfNoneMatch};
use actix_web::{HttpRequest, HttpResponse};
use serde::Serialize;

use super::params::A2A_VERSION;
use super::response::encode;
use crate::model::sha256;

/// JSON with its ETag. A client may keep it, but has to ask before each use, since documents follow health.
pub struct Document {
    body: Vec<u8>,
    tag: EntityTag,
}

impl Document {
    pub fn new(value: &impl Serialize) -> Self {
        let body = encode(value);
        Self { tag: EntityTag::new_strong(sha256(&body)[..32].into()), body }
    }

    /// A 304 if the client has the document already.
    pub fn respond(self, request: &HttpRequest, media_type: &'static str) -> HttpResponse {
        let is_known = match IfNoneMatch::parse(request) {
            Ok(IfNoneMatch::Items(known)) => known.iter().any(|known| known.weak_eq(&self.tag)),
            other => other.is_ok(),
        };
        let mut response = if is_known { HttpResponse::NotModified() } else { HttpResponse::Ok() };
        response
            .insert_header(header::ETag(self.tag))
            .insert_header((header::CACHE_CONTROL, "private, no-cache"));
        if is_known { response.finish() } else { response.content_type(media_type).body(self.body) }
    }

    /// For an agent card, whose form follows the version that the client names.
    pub fn respond_as_card(self, request: &HttpRequest) -> HttpResponse {
        let mut response = self.respond(request, "application/json");
        response.headers_mut().insert(header::VARY, HeaderValue::from_static(A2A_VERSION));
        response
    }
}
