//! Tests of each step, through the module's own interface.

mod auth;
mod documents;
mod endpoints;
mod history;
mod properties;
mod renderings;
mod signatures;
mod skills;

use serde_json::{Value, json};
use url::Url;

use super::*;

fn source() -> Url {
    Url::parse("https://agent.example/.well-known/agent-card.json").unwrap()
}

/// A conforming 0.3 card with `fields` laid over it. Null removes a field.
fn card_with(fields: Value) -> Value {
    let mut card = json!({
        "name": "Ledger", "description": "Keeps books", "version": "1.0.0", "protocolVersion": "0.3.0",
        "url": "https://ledger.example/a2a", "capabilities": {},
        "defaultInputModes": ["text/plain"], "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "post", "name": "Post", "description": "Posts an entry", "tags": ["books"]}],
    });
    for (key, value) in fields.as_object().unwrap() {
        card[key] = value.clone();
    }
    card.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    card
}

fn interface(url: &str, binding: &str, version: &str) -> Value {
    json!({"url": url, "protocolBinding": binding, "protocolVersion": version})
}

/// The fields that turn the base card into a 1.0 one.
fn v1(interfaces: &[Value]) -> Value {
    json!({"url": null, "protocolVersion": null, "supportedInterfaces": interfaces})
}

fn read_json(card: &Value) -> Result<Reading, Refusal> {
    read(card.to_string().as_bytes(), Some(&source()))
}

fn reading(fields: Value) -> Reading {
    read_json(&card_with(fields)).unwrap()
}

fn findings(warnings: &[Warning]) -> Vec<String> {
    warnings.iter().map(|warning| format!("{} {}", warning.code, warning.pointer)).collect()
}

#[track_caller]
fn assert_warns(reading: &Reading, finding: &str) {
    let found = findings(&reading.warnings);
    assert!(found.iter().any(|each| each == finding), "no `{finding}` in {found:?}");
}

#[test]
fn the_manual_lists_every_code() {
    let manual = include_str!("../../../docs/cards.md");
    for code in Code::ALL {
        assert!(
            manual.contains(&format!("| `{}` |", code.as_str())),
            "{} is not in docs/cards.md",
            code.as_str()
        );
    }
}
