//! Addresses in places that no generation defines, best first.

use serde_json::Value;

use super::document::Document;
use super::endpoints::{Candidate, default_binding};
use super::fields::{entries, peek, peek_any, peek_text, words};
use crate::card::Binding;
use crate::card::text::{contains_any, fold};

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
const SIDE_WORDS: &[&str] = &[
    "health",
    "status",
    "metric",
    "doc",
    "card",
    "openapi",
    "swagger",
    "schema",
    "auth",
    "token",
    "login",
    "discovery",
    "wellknown",
    "dashboard",
    "web",
    "home",
    "repo",
    "github",
    "mail",
    "wallet",
    "pay",
    "x402",
    "manifest",
    "callback",
];

pub struct Stray<'a> {
    pub candidate: Candidate<'a>,
    pub is_marked_a2a: bool,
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
    let sections = SECTIONS.iter().filter_map(|key| Some((*key, document.peek(key)?)));
    for (section, holder) in document.layers().map(|layer| ("", layer)).chain(sections) {
        if !section.is_empty() {
            found.extend(peek(holder, "url").and_then(|_| labelled(section, holder, Some(Rank::Sole))));
        }
        for (key, value) in PLACES.iter().filter_map(|key| Some((*key, peek(holder, key)?))) {
            match value {
                Value::Array(list) => found.extend(list.iter().filter_map(|entry| labelled("", entry, None))),
                Value::Object(_) if !peek_any(value, &["url", "endpoint"]).is_some_and(Value::is_string) => {
                    found.extend(entries(value).filter_map(|(label, entry)| labelled(label, entry, None)));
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

fn is_absolute(url: &Value) -> bool {
    words(url).is_some_and(|url| url.contains("://"))
}

fn labelled<'a>(key: &str, value: &'a Value, rank: Option<Rank>) -> Option<Stray<'a>> {
    let url = if value.is_string() { value } else { peek_any(value, URL_KEYS)? };
    let labels = || LABEL_KEYS.iter().filter_map(|key| peek_text(value, &[key])).chain([key]);
    let label = fold(&labels().collect::<String>());
    let is_document = words(url)?.ends_with(".json");
    let says_a2a = contains_any(&label, &["a2a", "jsonrpc"]);
    // Plain `http` in a home-made list names the wire, not the HTTP+JSON binding.
    let stated = labels()
        .filter(|name| !matches!(fold(name).as_str(), "http" | "https"))
        .map(Binding::parse)
        .find(|binding| !matches!(binding, Binding::Other(_)));
    let rank = match rank {
        _ if stated == Some(Binding::Mcp) => Rank::Mcp,
        None if contains_any(&fold(key), SIDE_WORDS) => return None,
        _ if says_a2a && is_document => Rank::Unexplained,
        _ if says_a2a => Rank::A2a,
        Some(rank) => rank,
        None if is_document || contains_any(&label, SIDE_WORDS) => return None,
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
        binding: stated.unwrap_or_else(|| default_binding(url)),
        version: version.map(|version| format!("{}.{}", version.major, version.minor).into()),
        tenant: None,
    };
    Some(Stray { is_marked_a2a: rank == Rank::A2a && is_absolute(url), candidate, rank })
}
