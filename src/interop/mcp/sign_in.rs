//! How an MCP client learns where to sign in: protected-resource metadata, as RFC 9728 has it.

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderValue};

use super::listing;
use crate::app::App;
use crate::http::{HttpResult, SharedApp, ok};
use crate::model::{Caller, Code, Problem};

/// Clients that get no pointer try this path with the endpoint's own after it, and then without.
pub const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

pub async fn metadata(app: SharedApp) -> HttpResult {
    let detail = "This registry has no identity provider (`oidc-issuer`). Send one of its API tokens as \
                  `Authorization: Bearer TOKEN`.";
    ok(&app.protected_resource().await.ok_or_else(|| Problem::new(Code::NOT_FOUND, detail))?)
}

/// Refuses an anonymous call of a tool that needs a token. A client starts its sign-in at a 401, and not at a tool's
/// error, which is the better answer where there is no provider to sign in at.
pub fn demand(app: &App, caller: &Caller, body: &[u8]) -> Result<(), Problem> {
    if !caller.is_anonymous() || !app.has_identity_provider() {
        return Ok(());
    }
    let request: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    let acting = if app.gateway_needs_token() { listing::acting() } else { Vec::new() };
    let is_guarded =
        acting.iter().chain([&listing::feedback()]).any(|tool| request["params"]["name"] == *tool.name);
    match request["method"] == "tools/call" && is_guarded {
        true => Err(Problem::needs_token("This tool needs a token.")),
        false => Ok(()),
    }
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
