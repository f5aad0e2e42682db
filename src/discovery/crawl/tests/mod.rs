//! Crawls of a loopback site through the real client.

mod cards;
mod catalogues;
mod servers;

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::*;
use crate::egress::mock::{self, Hit, Mock};

const CARD: &str = "/.well-known/agent-card.json";
const OLD_CARD: &str = "/.well-known/agent.json";
const ARD: &str = "/.well-known/ard.json";
const AI_CATALOG: &str = "/.well-known/ai-catalog.json";
const HTML: &str = "<!doctype html><title>Welcome</title>";

type Answer = Box<dyn Fn(&Hit) -> HttpResponse + Send>;

/// A site whose pages can change, with one source that crawls it.
struct Site {
    mock: Mock,
    pages: Arc<Mutex<HashMap<String, Answer>>>,
    finder: Finder,
    memo: Memo,
    /// The requests of the last crawl.
    hits: Vec<Hit>,
}

impl Site {
    /// The page `*` answers for all paths that have none.
    fn start() -> Self {
        let pages = Arc::new(Mutex::new(HashMap::<String, Answer>::new()));
        let served = pages.clone();
        let mock = Mock::start(move |hit| {
            let pages = served.lock();
            let page = pages.get(&hit.path).or(pages.get("*"));
            page.map_or_else(|| HttpResponse::NotFound().finish(), |answer| answer(hit))
        });
        Self { mock, pages, finder: Finder::new(mock::client()), memo: Memo::default(), hits: Vec::new() }
    }

    fn answer(&self, path: &str, answer: impl Fn(&Hit) -> HttpResponse + Send + 'static) {
        self.pages.lock().insert(path.into(), Box::new(answer));
    }

    fn put(&self, path: &str, body: impl ToString) {
        let body = body.to_string();
        let mut hasher = DefaultHasher::new();
        body.hash(&mut hasher);
        self.put_tagged(path, body, format!("\"{}\"", hasher.finish()));
    }

    fn put_tagged(&self, path: &str, body: String, etag: String) {
        self.answer(path, move |hit| match hit.header("if-none-match") {
            Some(known) if known == etag => HttpResponse::NotModified().finish(),
            _ => HttpResponse::Ok().insert_header(("etag", etag.clone())).body(body.clone()),
        });
    }

    fn fail(&self, path: &str, status: u16) {
        self.answer(path, move |_| HttpResponse::new(StatusCode::from_u16(status).unwrap()));
    }

    async fn crawl_address(&mut self, address: &str) -> Result<Harvest, Failure> {
        fn sendable<T: Send>(future: T) -> T {
            future
        }
        let earlier = self.mock.hits().len();
        let outcome = sendable(self.finder.find(&address.parse().unwrap(), &mut self.memo)).await;
        self.hits = self.mock.hits().split_off(earlier);
        outcome
    }

    async fn crawl(&mut self, path: &str) -> Result<Harvest, Failure> {
        self.crawl_address(self.mock.url(path).as_str()).await
    }

    /// The entries of a crawl that succeeds, as `summary` gives them.
    async fn entries(&mut self, path: &str) -> Vec<String> {
        summary(&self.crawl(path).await.unwrap())
    }

    fn paths(&self) -> Vec<&str> {
        self.hits.iter().map(|hit| hit.path.as_str()).collect()
    }
}

fn card(name: &str) -> Value {
    json!({
        "name": name, "description": "For tests", "version": "1.0.0", "capabilities": {},
        "supportedInterfaces": [{"url": "/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "defaultInputModes": ["text/plain"], "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "echo", "name": "Echo", "description": "Repeats", "tags": ["test"]}],
    })
}

/// A string is the entry's `url`, and anything else its `data`.
fn entry(identifier: &str, media_type: &str, target: impl Into<Value>) -> Value {
    let target = target.into();
    let field = if target.is_string() { "url" } else { "data" };
    json!({"identifier": identifier, "type": format!("application/{media_type}+json"), field: target})
}

fn agent(identifier: &str, target: impl Into<Value>) -> Value {
    entry(identifier, "a2a-agent-card", target)
}

fn manifest(entries: impl IntoIterator<Item = Value>) -> Value {
    json!({"entries": Vec::from_iter(entries)})
}

/// Each entry as `key=` and its card's name, `unchanged` or `failed`.
fn summary(harvest: &Harvest) -> Vec<String> {
    let state = |state: &EntryState| match state {
        EntryState::Fetched { bytes, base, .. } => crate::card::read(bytes, Some(base)).unwrap().card.name,
        EntryState::Unchanged => "unchanged".into(),
        EntryState::Failed(_) => "failed".into(),
    };
    harvest.entries.iter().map(|entry| format!("{}={}", entry.key, state(&entry.state))).collect()
}
