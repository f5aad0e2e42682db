//! The catalogue as static manifests.
//!
//! A nested manifest is a range of agent ids, and its URL holds the bounds. The ranges in any one root cover
//! all ids for good, so a reader misses no agent however the fleet changes while it reads.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use actix_web::HttpRequest;
use serde_json::{Value, json};

use super::conventions::{ArdResult, REGISTRY_TYPE};
use super::entry::ArdEntry;
use super::site::{SharedSite, Site};
use crate::app::PageBudget;
use crate::http::{self, Document, Params, SharedApp};
use crate::model::{Agent, AgentId};

const CATALOG_TYPE: &str = "application/ai-catalog+json";
/// The only value that ARD 0.9 accepts. ARD 0.91 ignores it.
const SPEC_VERSION: &str = "1.0";
/// The most agents that the root lists by itself, and the usual length of a range.
const PAGE: usize = 250;
const LONGEST_RANGE: usize = 2 * PAGE;

pub async fn manifest(app: SharedApp, site: SharedSite, request: HttpRequest) -> ArdResult {
    let caller = http::admit(&request).await?;
    let mut entries = vec![json!({
        "identifier": site.publisher.mint("registry"),
        "displayName": display_name(&site),
        "type": REGISTRY_TYPE,
        "url": site.ard_url(),
        "description": "Searches the A2A agents and MCP servers of this registry, and tells their health.",
    })];
    let document = app.survey_range(&caller, None, None, move |agents| {
        entries.extend(range(&site, &agents, PAGE, "", None));
        document(&site, entries)
    });
    let is_ard = request.path().ends_with("/ard.json");
    Ok(document.await?.respond(&request, if is_ard { "application/json" } else { CATALOG_TYPE }))
}

pub async fn nested_manifest(app: SharedApp, site: SharedSite, request: HttpRequest) -> ArdResult {
    let caller = http::admit(&request).await?;
    let mut params = Params::of(&request);
    let (after, through) = (params.get::<AgentId>("after")?, params.get::<AgentId>("through")?);
    params.finish()?;
    let document = app.survey_range(&caller, after.clone(), through.clone(), move |agents| {
        let after = after.as_ref().map_or("", AgentId::as_str);
        // A range may outgrow its URL by far before it is split, so that readers seldom have to go deeper.
        document(&site, range(&site, &agents, 2 * LONGEST_RANGE, after, through.as_ref()))
    });
    Ok(document.await?.respond(&request, CATALOG_TYPE))
}

fn document(site: &Site, entries: Vec<Value>) -> Document {
    let mut manifest = json!({"specVersion": SPEC_VERSION, "host": {"displayName": display_name(site)}});
    manifest["entries"] = entries.into();
    Document::new(&manifest)
}

fn display_name(site: &Site) -> String {
    format!("Callsign at {}", site.publisher.domain())
}

/// The agents' entries, or nested ranges if there are more than `most` or they would overfill a page.
fn range(site: &Site, agents: &[&Agent], most: usize, after: &str, through: Option<&AgentId>) -> Vec<Value> {
    if agents.len() > most || fitting(site, agents) < agents.len() {
        return split(site, agents, after, through);
    }
    agents.iter().map(|agent| ArdEntry::new(site, agent).to_json()).collect()
}

/// How many of the first agents go on one page.
fn fitting(site: &Site, agents: &[&Agent]) -> usize {
    let mut budget = PageBudget::default();
    agents.iter().take_while(|agent| budget.admits(ArdEntry::new(site, agent).weight())).count()
}

/// An id's hash decides whether it ends a range, so that a new agent changes one manifest and not all later ones.
fn split<'a>(site: &Site, agents: &'a [&Agent], mut after: &'a str, through: Option<&AgentId>) -> Vec<Value> {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    let runs = agents.split_inclusive(|agent| hasher.hash_one(&agent.id).is_multiple_of(PAGE as u64));
    let mut ends = Vec::new();
    for mut run in runs {
        while !run.is_empty() {
            let length = fitting(site, &run[..run.len().min(LONGEST_RANGE)]);
            ends.push(run[length - 1]);
            run = &run[length..];
        }
    }
    let mut runs = ends.into_iter().peekable();
    let mut entries = Vec::new();
    while let Some(last) = runs.next() {
        let end = if runs.peek().is_some() { Some(&last.id) } else { through };
        entries.push(nested_entry(site, after, end.map_or("", AgentId::as_str)));
        after = last.id.as_str();
    }
    entries
}

fn nested_entry(site: &Site, after: &str, through: &str) -> Value {
    let bounds = [("after", after), ("through", through)].into_iter().filter(|(_, id)| !id.is_empty());
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(bounds).finish();
    json!({
        "identifier": site.publisher.mint_for("catalog", &query),
        "displayName": if after.is_empty() { "First entries".into() } else { format!("Entries after {after}") },
        "type": CATALOG_TYPE,
        "url": format!("{}/catalog?{query}", site.ard_url()).trim_end_matches('?'),
    })
}
