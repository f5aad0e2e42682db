//! The ARD registry: search, facets, listing and manifests.

mod entry;
mod fields;
mod identifier;
mod list;
mod manifest;
mod search;
mod server_card;

use actix_web::{HttpRequest, HttpResponse, ResponseError};
use serde_json::json;

pub use identifier::Publisher;
pub use list::{list, show};
pub use manifest::{manifest, nested_manifest};
pub use search::{explore, search};
pub use server_card::server_card;

use super::{Interop, reply};
use crate::api;
use crate::model::{Caller, Problem};

const REGISTRY_TYPE: &str = "application/ai-registry+json";
const LARGEST_PAGE: usize = 100;

/// A problem in ARD's form.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Refusal(#[from] Problem);

impl ResponseError for Refusal {
    fn error_response(&self) -> HttpResponse {
        let code = match self.0.code.1 {
            401 => "UNAUTHENTICATED",
            404 => "NOT_FOUND",
            429 => "RATE_LIMIT_EXCEEDED",
            500.. => "INTERNAL_ERROR",
            _ => "INVALID_ARGUMENT",
        };
        reply::refusal(&self.0, &json!({"errorCode": code, "message": self.0.detail}))
    }
}

type Reply = Result<HttpResponse, Refusal>;

impl Interop {
    pub(super) async fn admit(&self, request: &HttpRequest) -> Result<std::sync::Arc<Caller>, Problem> {
        self.services.admit(request, api::bearer(request)?).await
    }

    fn ard_url(&self) -> String {
        format!("{}/ard", self.services.public_url)
    }
}

/// A larger page than ARD allows is cut down.
fn page_size(asked: Option<usize>, default: usize) -> Result<usize, Problem> {
    match asked {
        Some(0) => {
            Err(Problem::invalid("pageSize", "0", format_args!("use a number from 1 to {LARGEST_PAGE}")))
        }
        _ => Ok(asked.unwrap_or(default).min(LARGEST_PAGE)),
    }
}

fn bad_token(token: &str) -> Problem {
    Problem::invalid("pageToken", token, "use that of the page before, unchanged, with the same request")
}
