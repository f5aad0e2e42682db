//! The registry's own agent card.

use actix_web::HttpRequest;
use actix_web::http::header::{self, HeaderValue};
use serde_json::json;

use super::{VERSION, asked_version};
use crate::api::Reply;
use crate::card::{self, Dialect};
use crate::discovery::crawl::mirror;
use crate::interop::{Doors, reply};
use crate::model::Code;

/// It is open to all, since it is how a client learns that it needs a token.
pub async fn own_card(doors: Doors, request: HttpRequest) -> Reply {
    let services = &doors.services;
    if let Err(problem) = doors.admit(&request).await
        && problem.code == Code::RATE_LIMITED
    {
        return Err(problem);
    }
    let base = &services.public_url;
    let interface = |version| json!({"url": format!("{base}/a2a"), "protocolBinding": "JSONRPC", "protocolVersion": version});
    let mut card = json!({
        "name": "Callsign",
        "description": "A registry of agents. Describe a task, and it answers with the agents that can do it.",
        "version": env!("CARGO_PKG_VERSION"),
        "supportedInterfaces": [interface("1.0"), interface("0.3")],
        "documentationUrl": format!("{base}/docs"),
        "capabilities": {"extensions": [{
            "uri": mirror::REGISTRY_EXTENSION,
            "description": "The registry's addresses for other protocols.",
            "params": {"ard": format!("{base}/ard"), "mcp": format!("{base}/mcp")},
        }]},
        "defaultInputModes": ["text/plain", "application/json"],
        "defaultOutputModes": ["text/plain", "application/json"],
        "skills": [{
            "id": "search_agents",
            "name": "Search agents",
            "description": "Finds registered agents by a task in plain words, or by filters in a data part.",
            "tags": ["discovery", "registry"],
            // Examples that named a task would make a mirror offer this card for that task.
            "examples": ["Which agents are registered for this task?", "Find an agent with this skill"],
        }],
    });
    if services.gate.admit(None).await.is_err() {
        card["securitySchemes"] = json!({"token": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}});
        card["securityRequirements"] = json!([{"schemes": {"token": {"list": []}}}]);
    }
    let dialect = match asked_version(&request).as_deref().and_then(card::semver) {
        Some(version) if version.major == 0 => Dialect::V03,
        Some(_) => Dialect::V1,
        None => Dialect::Hybrid,
    };
    let card = card::render(&card::read(card.to_string().as_bytes(), None)?.card, dialect).card;
    let mut response = reply::document(&request, "application/json", &card);
    response.headers_mut().insert(header::VARY, HeaderValue::from_static(VERSION));
    Ok(response)
}
