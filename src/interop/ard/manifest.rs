//! The catalogue as static manifests.
//!
//! A nested manifest is a range of agent ids, and its URL holds the bounds. The ranges in any one root cover
//! all ids for good, so a reader misses no agent however the fleet changes while it reads.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use actix_web::{HttpRequest, HttpResponse};
use serde_json::{Value, json};

use super::entry::Entry;
use super::{REGISTRY_TYPE, Reply};
use crate::api::Params;
use crate::interop::{Doors, Interop, reply};
use crate::model::{Agent, AgentId, Caller};

const CATALOG_TYPE: &str = "application/ai-catalog+json";
/// The only value that ARD 0.9 accepts. ARD 0.91 ignores it.
const SPEC_VERSION: &str = "1.0";
/// The most agents that the root lists by itself, and the usual length of a range.
const PAGE: usize = 250;
const LONGEST_RANGE: usize = 2 * PAGE;

pub async fn manifest(doors: Doors, request: HttpRequest) -> Reply {
    let caller = doors.admit(&request).await?;
    let mut entries = vec![json!({
        "identifier": doors.publisher.mint("registry"),
        "displayName": display_name(&doors),
        "type": REGISTRY_TYPE,
        "url": doors.ard_url(),
        "description": "Searches the A2A agents and MCP servers of this registry, and tells their health.",
    })];
    let count = doors.services.catalog.read().agents.count(&caller);
    entries.extend(if count <= PAGE { range(&doors, &caller, "", None) } else { ranges(&doors, &caller) });
    let is_ard = request.path().ends_with("/ard.json");
    Ok(answer(&doors, &request, if is_ard { "application/json" } else { CATALOG_TYPE }, entries))
}

pub async fn nested_manifest(doors: Doors, request: HttpRequest) -> Reply {
    let caller = doors.admit(&request).await?;
    let mut params = Params::of(&request);
    let (after, through) = (params.get::<AgentId>("after")?, params.get::<AgentId>("through")?);
    params.finish()?;
    let entries = range(&doors, &caller, after.as_ref().map_or("", AgentId::as_str), through.as_ref());
    Ok(answer(&doors, &request, CATALOG_TYPE, entries))
}

fn answer(
    doors: &Interop,
    request: &HttpRequest,
    media_type: &'static str,
    entries: Vec<Value>,
) -> HttpResponse {
    let mut manifest = json!({"specVersion": SPEC_VERSION, "host": {"displayName": display_name(doors)}});
    manifest["entries"] = entries.into();
    reply::document(request, media_type, &manifest)
}

fn display_name(doors: &Interop) -> String {
    format!("Callsign at {}", doors.publisher.domain())
}

/// The agents' entries. A range that has outgrown its URL by far gives nested ranges, so a reply stays small.
fn range(doors: &Interop, caller: &Caller, after: &str, through: Option<&AgentId>) -> Vec<Value> {
    let agents = within(doors, caller, after, through);
    if agents.len() > 2 * LONGEST_RANGE {
        return split(doors, &agents, after, through);
    }
    agents.iter().map(|agent| Entry::new(doors, agent).to_json()).collect()
}

fn ranges(doors: &Interop, caller: &Caller) -> Vec<Value> {
    split(doors, &within(doors, caller, "", None), "", None)
}

fn within(doors: &Interop, caller: &Caller, after: &str, through: Option<&AgentId>) -> Vec<Arc<Agent>> {
    let state = doors.services.catalog.read();
    let agents = state.agents.after(after).take_while(|agent| through.is_none_or(|last| agent.id <= *last));
    agents.filter(|agent| caller.sees(agent)).cloned().collect()
}

/// An id's hash decides whether it ends a range, so that a new agent changes one manifest and not all later ones.
fn split<'a>(
    doors: &Interop,
    agents: &'a [Arc<Agent>],
    mut after: &'a str,
    through: Option<&AgentId>,
) -> Vec<Value> {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    let runs = agents.split_inclusive(|agent| hasher.hash_one(&agent.id).is_multiple_of(PAGE as u64));
    let mut runs = runs.flat_map(|run| run.chunks(LONGEST_RANGE)).filter_map(<[_]>::last).peekable();
    let mut entries = Vec::new();
    while let Some(last) = runs.next() {
        let end = if runs.peek().is_some() { Some(&last.id) } else { through };
        entries.push(nested_entry(doors, after, end.map_or("", AgentId::as_str)));
        after = last.id.as_str();
    }
    entries
}

fn nested_entry(doors: &Interop, after: &str, through: &str) -> Value {
    let bounds = [("after", after), ("through", through)].into_iter().filter(|(_, id)| !id.is_empty());
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(bounds).finish();
    json!({
        "identifier": doors.publisher.mint_for("catalog", &query),
        "displayName": if after.is_empty() { "First entries".into() } else { format!("Entries after {after}") },
        "type": CATALOG_TYPE,
        "url": format!("{}/catalog?{query}", doors.ard_url()).trim_end_matches('?'),
    })
}
