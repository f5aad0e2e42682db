//! The registry's own agent card.

use actix_web::HttpRequest;

use serde_json::json;

use crate::app::mirror;
use crate::card;
use crate::http::{self, Document, HttpResult, SharedApp, asked_dialect};
use crate::model::Code;

/// It is open to all, since it is how a client learns that it needs a token.
pub async fn own_card(app: SharedApp, request: HttpRequest) -> HttpResult {
    if let Err(problem) = http::admit(&request).await
        && problem.code == Code::RATE_LIMITED
    {
        return Err(problem);
    }
    let base = &app.public_url;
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
    if app.reading_needs_token().await {
        card["securitySchemes"] = json!({"token": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}});
        card["securityRequirements"] = json!([{"schemes": {"token": {"list": []}}}]);
    }
    let card = card::read(card.to_string().as_bytes(), None)?.card;
    Ok(Document::new(&card::render(&card, asked_dialect(&request)).card).respond_as_card(&request))
}
