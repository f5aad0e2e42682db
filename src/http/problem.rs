//! A [`Problem`] as an RFC 9457 reply.

use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderValue};
use actix_web::{HttpResponse, ResponseError};
use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::response::{encode, json};
use crate::model::Problem;

/// Why a request was refused. Some problems have further members, such as `field`, `tried` or `suggestions`.
#[derive(Serialize, ToSchema)]
#[schema(as = Problem)]
pub struct ProblemBody<'a> {
    #[schema(example = "about:blank")]
    r#type: &'a str,
    #[schema(example = "Not Found")]
    title: &'a str,
    #[schema(example = 404)]
    status: u16,
    /// Stable, for programs.
    #[schema(example = "no_match")]
    code: &'a str,
    /// The cause and the remedy.
    #[schema(example = "No agent has skill \"translte\". Did you mean translate?")]
    detail: &'a str,
    #[serde(flatten)]
    #[schema(ignore)]
    extra: &'a Map<String, Value>,
}

impl ResponseError for Problem {
    fn status_code(&self) -> StatusCode {
        StatusCode::from_u16(self.code.1).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    fn error_response(&self) -> HttpResponse {
        let status = self.status_code();
        let body = ProblemBody {
            r#type: "about:blank",
            title: status.canonical_reason().unwrap_or_default(),
            status: self.code.1,
            code: self.code.0,
            detail: &self.detail,
            extra: &self.extra,
        };
        let mut response = json(status, encode(&body));
        let mut set =
            |name, value| drop(response.headers_mut().insert(name, HeaderValue::from_static(value)));
        set(header::CONTENT_TYPE, "application/problem+json");
        match status {
            StatusCode::UNAUTHORIZED => set(header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => set(header::RETRY_AFTER, "1"),
            _ => {}
        }
        response
    }
}

/// The status and headers of `problem`, around another protocol's error body.
pub fn refusal(problem: &Problem, body: &Value) -> HttpResponse {
    let mut response = problem.error_response().set_body(body.to_string()).map_into_boxed_body();
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
