//! Real servers to test against: Callsign itself, its database, and agents.

mod agent;
mod database;
mod embeddings;
mod node;

use std::time::{Duration, Instant};

use actix_web::dev::ServerHandle;
use serde_json::{Value, json};

pub use agent::{Agent, Answer};
pub use database::Database;
pub use embeddings::Embeddings;
pub use node::{ADMIN, Node, Reply, Run, callsign, run};

/// Generous, for a busy machine. A passing test never waits this long.
pub const PATIENCE: Duration = Duration::from_secs(40);

/// Waits until `condition` holds.
pub async fn eventually(what: &str, condition: impl AsyncFn() -> bool) {
    let began = Instant::now();
    while !condition().await {
        assert!(began.elapsed() < PATIENCE, "it never happened that {what}");
        pause(25).await;
    }
}

pub async fn pause(milliseconds: u64) {
    tokio::time::sleep(Duration::from_millis(milliseconds)).await;
}

/// Closes the port and the connections of the server at `url`. Its handle returns before either has happened.
pub async fn stop_server(server: &ServerHandle, url: &str) {
    server.stop(false).await;
    let address = url.split('/').nth(2).unwrap();
    eventually("the port is closed", async || tokio::net::TcpStream::connect(address).await.is_err()).await;
    // The gateway drops an idle connection after 0.4 s, whether or not it has seen it close.
    pause(500).await;
}

/// A conforming 1.0 card with one skill.
pub fn card(name: &str, url: &str, skill: &str) -> Value {
    json!({
        "name": name,
        "description": format!("{name} at work"),
        "version": "1.0.0",
        "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": skill, "name": skill, "description": format!("Does {skill}"), "tags": ["test"]}],
    })
}

/// `card` with the members of `changes` in place of its own. Null removes a member.
pub fn with(mut card: Value, changes: Value) -> Value {
    let members = card.as_object_mut().unwrap();
    members.extend(changes.as_object().unwrap().clone());
    members.retain(|_, value| !value.is_null());
    card
}

/// One member of each item of a list.
pub fn each(list: &Value, member: &str) -> Vec<String> {
    let items = list.as_array().unwrap_or_else(|| panic!("no list: {list}"));
    items
        .iter()
        .map(|item| item[member].as_str().unwrap_or_else(|| panic!("no {member}: {item}")).into())
        .collect()
}
