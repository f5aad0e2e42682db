//! Addresses in places that no generation defines, best first.

use compact_str::CompactString;
use serde_json::Value;

use super::candidate::{Candidate, default_binding};
use super::document::Document;
use super::fields::{entries, peek, peek_any, peek_text, words};
use crate::card::Binding;
use crate::card::text::{contains_any, fold, parts};

/// Keys that hold one address, or a collection of labelled ones.
const PLACES: &[&str] = &[
    "a2aUrl",
    "a2aEndpoint",
    "endpoint",
    "endpointUrl",
    "apiEndpoint",
    "agentUrl",
    "agentEndpoint",
    "a2aUrlTemplate",
    "serviceEndpoint",
    "serviceUrl",
    "rpcUrl",
    "serverUrl",
    "apiUrl",
    "interfaces",
    "interface",
    "endpoints",
    "services",
    "apis",
    "transports",
    "baseUrl",
];
/// Objects that hold such keys in turn.
const SECTIONS: &[&str] = &["communication", "a2a", "api"];
const URL_KEYS: &[&str] = &["rpcEndpoint", "url", "endpoint", "serviceEndpoint", "uri", "baseUrl"];
const LABEL_KEYS: &[&str] = &["protocolBinding", "transport", "protocol", "type", "name", "id"];
const CALL_WORDS: &[&str] = &["message", "task", "send", "invoke", "rpc", "chat", "execute", "run"];
const GENERAL_WORDS: &[&str] =
    &["agent", "base", "api", "primary", "default", "main", "prod", "http", "rest"];
/// What an agent serves beside its calls. As the last step of a path, they give an address away too.
const SIDE_PAGES: &[&str] =
    &["health", "healthz", "healthcheck", "ping", "status", "metrics", "docs", "privacy", "terms", "login"];
const SIDE_WORDS: &[&str] = &[
    "doc",
    "documentation",
    "card",
    "agentcard",
    "openapi",
    "swagger",
    "schema",
    "schemas",
    "auth",
    "oauth",
    "oauth2",
    "authentication",
    "authorization",
    "authorize",
    "token",
    "discovery",
    "wellknown",
    "known",
    "registry",
    "dashboard",
    "web",
    "website",
    "webhook",
    "webhooks",
    "websocket",
    "home",
    "homepage",
    "repo",
    "repository",
    "github",
    "mail",
    "email",
    "wallet",
    "pay",
    "payment",
    "x402",
    "manifest",
    "callback",
];

pub struct Stray<'a> {
    pub candidate: Candidate<'a>,
    pub is_marked_a2a: bool,
    pub states_binding: bool,
    rank: Rank,
}

/// How surely a label names the place where the agent takes calls.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    A2a,
    Sole,
    Call,
    General,
    Unexplained,
    Mcp,
}

pub fn find<'a>(document: &Document<'a>) -> Vec<Stray<'a>> {
    let mut found = Vec::new();
    for (section, holder) in holders(document) {
        if !section.is_empty() {
            found.extend(peek(holder, "url").and_then(|_| labelled(section, holder, Some(Rank::Sole))));
        }
        for (key, value) in PLACES.iter().filter_map(|key| Some((*key, peek(holder, key)?))) {
            match value {
                Value::Array(list) => found.extend(list.iter().filter_map(|entry| labelled("", entry, None))),
                Value::Object(_) if !peek_any(value, &["url", "endpoint"]).is_some_and(Value::is_string) => {
                    found.extend(entries(value).flat_map(|(label, entry)| by_label(label, entry)));
                }
                _ => found.extend(labelled(
                    key,
                    value,
                    Some(if key == "baseUrl" { Rank::General } else { Rank::Sole }),
                )),
            }
        }
    }
    // A full address is surer than a path, which might belong under another base than the source.
    found.sort_by_key(|stray| (stray.rank == Rank::Mcp, !is_absolute(stray.candidate.url), stray.rank));
    found
}

/// The objects that hold addresses, below the top level. Home-made cards state auth in them too.
pub fn containers<'a>(document: &Document<'a>) -> Vec<&'a Value> {
    let within = |(section, holder): (&str, &'a Value)| {
        let places = PLACES.iter().filter_map(move |key| peek(holder, key));
        (!section.is_empty()).then_some(holder).into_iter().chain(places)
    };
    holders(document).flat_map(within).filter(|value| value.is_object()).collect()
}

/// The layers of the card, then its sections with their keys.
fn holders<'a>(document: &Document<'a>) -> impl Iterator<Item = (&'static str, &'a Value)> {
    let sections = SECTIONS.iter().filter_map(|key| Some((*key, document.peek(key)?)));
    document.layers().map(|layer| ("", layer)).chain(sections)
}

/// Under `a2a` there may be a further map, of bindings or operations.
fn by_label<'a>(label: &str, entry: &'a Value) -> Vec<Stray<'a>> {
    if fold(label) == "a2a" && entry.is_object() && peek_any(entry, URL_KEYS).is_none() {
        return entries(entry).filter_map(|(label, entry)| labelled(label, entry, None)).collect();
    }
    labelled(label, entry, None).into_iter().collect()
}

fn is_side_word(word: &CompactString) -> bool {
    SIDE_PAGES.contains(&word.as_str()) || SIDE_WORDS.contains(&word.as_str())
}

fn is_absolute(url: &Value) -> bool {
    words(url).is_some_and(|url| url.contains("://"))
}

fn labelled<'a>(key: &str, value: &'a Value, rank: Option<Rank>) -> Option<Stray<'a>> {
    let url = if value.is_string() { value } else { peek_any(value, URL_KEYS)? };
    let labels = || LABEL_KEYS.iter().filter_map(|key| peek_text(value, &[key])).chain([key]);
    let label = fold(&labels().collect::<String>());
    let is_document = words(url)?.ends_with(".json");
    let is_side_page = words(url)?.rsplit('/').next().is_some_and(|step| SIDE_PAGES.contains(&step));
    let has_side_word = |label: &str| parts(label).iter().any(is_side_word);
    // "A2A health" is a health page, and "A2A health advisor" is not.
    let ends_in_side_word = |label: &str| parts(label).last().is_some_and(is_side_word);
    let is_proper_interface = peek_text(value, &["protocolBinding", "transport"])
        .is_some_and(|name| ["JSONRPC", "HTTP+JSON", "GRPC"].contains(&name));
    let says_a2a = is_proper_interface || contains_any(&label, &["a2a", "jsonrpc"]);
    // Plain `http` in a home-made list names the wire, not the HTTP+JSON binding.
    let stated = labels()
        .filter(|name| !matches!(fold(name).as_str(), "http" | "https"))
        .map(Binding::parse)
        .find(|binding| !matches!(binding, Binding::Other(_)));
    let rank = match rank {
        _ if stated == Some(Binding::Mcp) => Rank::Mcp,
        None if is_side_page || has_side_word(key) => return None,
        _ if says_a2a && is_document => Rank::Unexplained,
        None if labels().any(|label| fold(label).starts_with("a2a") && ends_in_side_word(label)) => {
            return None;
        }
        _ if says_a2a => Rank::A2a,
        Some(rank) => rank,
        None if is_document || labels().any(has_side_word) => return None,
        None if contains_any(&label, CALL_WORDS) => Rank::Call,
        None if label.is_empty() || contains_any(&label, GENERAL_WORDS) => Rank::General,
        None if is_absolute(url) => Rank::Unexplained,
        None => return None,
    };
    let version = peek_text(value, &["protocolVersion"])
        .and_then(crate::card::semver)
        .filter(|version| version.major < 10);
    let candidate = Candidate {
        url,
        entry: value.is_object().then_some(value),
        binding: stated.clone().unwrap_or_else(|| default_binding(url)),
        version: version.map(|version| format!("{}.{}", version.major, version.minor).into()),
        tenant: peek_text(value, &["tenant"]).map(Into::into),
    };
    let is_marked_a2a = rank == Rank::A2a && (is_absolute(url) || is_proper_interface);
    Some(Stray { is_marked_a2a, states_binding: stated.is_some(), candidate, rank })
}
