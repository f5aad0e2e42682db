//! How an MCP client learns where to sign in: protected-resource metadata, as RFC 9728 has it.

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderValue};

use crate::app::App;
use crate::http::{HttpResult, SharedApp, ok};
use crate::model::{Code, Problem};

/// Clients that get no pointer try this path with the endpoint's own after it, and then without.
pub const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

pub async fn metadata(app: SharedApp) -> HttpResult {
    let detail = "This registry has no identity provider (`oidc-issuer`). Send one of its API tokens as \
                  `Authorization: Bearer TOKEN`.";
    ok(&app.protected_resource().await.ok_or_else(|| Problem::new(Code::NOT_FOUND, detail))?)
}

/// Makes a 401 point to the metadata, if there is an identity provider.
pub fn challenge(app: &App, mut response: HttpResponse) -> HttpResponse {
    if response.status() == StatusCode::UNAUTHORIZED && app.has_identity_provider() {
        let challenge = format!("Bearer resource_metadata=\"{}{METADATA_PATH}/mcp\"", app.public_url);
        if let Ok(challenge) = HeaderValue::try_from(challenge) {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
    }
    response
}
