//! What all of ARD's routes share: the form of a refusal, and paging.

use actix_web::{HttpResponse, ResponseError};
use serde_json::json;

use crate::http;
use crate::model::Problem;

pub const REGISTRY_TYPE: &str = "application/ai-registry+json";
const LARGEST_PAGE: usize = 100;

/// A problem in ARD's form.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ArdError(#[from] Problem);

impl ResponseError for ArdError {
    fn error_response(&self) -> HttpResponse {
        let code = match self.0.code.1 {
            401 => "UNAUTHENTICATED",
            404 => "NOT_FOUND",
            429 => "RATE_LIMIT_EXCEEDED",
            500.. => "INTERNAL_ERROR",
            _ => "INVALID_ARGUMENT",
        };
        http::refusal(&self.0, &json!({"errorCode": code, "message": self.0.detail}))
    }
}

pub type ArdResult = Result<HttpResponse, ArdError>;

/// A larger page than ARD allows is cut down.
pub fn page_size(asked: Option<usize>, default: usize) -> Result<usize, Problem> {
    match asked {
        Some(0) => {
            Err(Problem::invalid("pageSize", "0", format_args!("use a number from 1 to {LARGEST_PAGE}")))
        }
        _ => Ok(asked.unwrap_or(default).min(LARGEST_PAGE)),
    }
}

pub fn bad_token(token: &str) -> Problem {
    Problem::invalid("pageToken", token, "use that of the page before, unchanged, with the same request")
}
