//! Search as its callers see it, against loopback mocks.

mod download;
mod hybrid;
mod keyword;
mod model;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use actix_web::web::{self, Bytes};
use actix_web::{App, HttpRequest, HttpResponse, HttpServer};
use anyhow::ensure;
use clap::Parser;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::*;
use crate::card::{Card, Skill};

#[derive(Default)]
struct MemoryStore {
    vectors: Mutex<HashMap<String, Vec<u8>>>,
    broken: AtomicBool,
}

impl VectorStore for MemoryStore {
    fn load(&self, keys: Vec<String>) -> BoxFuture<'_, anyhow::Result<HashMap<String, Vec<u8>>>> {
        Box::pin(async move {
            assert!(keys.len() <= 500);
            ensure!(!self.broken.load(Ordering::SeqCst), "the store is down");
            let vectors = self.vectors.lock();
            Ok(keys.into_iter().filter_map(|key| Some((key.clone(), vectors.get(&key)?.clone()))).collect())
        })
    }

    fn save(&self, vectors: Vec<(String, Vec<u8>)>) -> BoxFuture<'_, anyhow::Result<()>> {
        Box::pin(async move {
            ensure!(!self.broken.load(Ordering::SeqCst), "the store is down");
            self.vectors.lock().extend(vectors);
            Ok(())
        })
    }
}

fn settings(flags: &[&str]) -> Settings {
    #[derive(Parser)]
    struct Serve {
        #[command(flatten)]
        search: Settings,
    }
    Serve::parse_from(["serve"].iter().chain(flags)).search
}

fn card(name: &str, description: &str, skills: &[(&str, &str)]) -> Arc<Card> {
    let skills = skills.iter().map(|&(id, description)| Skill {
        id: id.into(),
        name: id.into(),
        description: description.into(),
        ..Default::default()
    });
    let skills = skills.collect();
    Arc::new(Card { name: name.into(), description: description.into(), skills, ..Default::default() })
}

const ORDERS: DocId = 0;
const WEATHER: DocId = 1;
const LEDGER: DocId = 2;
const TRANSLATOR: DocId = 3;

fn fleet() -> [(&'static str, Arc<Card>); 4] {
    let orders = [("query_order", "Tracks a parcel"), ("refund", "Pays back a purchase")];
    let ledger = [("payroll", "Pays salaries"), ("reconcile", "Matches invoices with bank statements")];
    [
        ("order-desk", card("Order Desk", "Helps shoppers", &orders)),
        ("sky", card("Weather", "Knows the weather", &[("forecast", "Gives the outlook for a city")])),
        ("ledger", card("Ledger", "Keeps the books", &ledger)),
        ("fan-yi", card("翻译助手", "把中文文档翻译成英文", &[("translateDocument", "翻译合同")])),
    ]
}

impl Search {
    async fn rank(&self, text: &str, min_score: Option<f32>) -> Ranking {
        self.question(text, min_score).await.rank(|_| {})
    }

    fn put(&self, id: DocId, name: &str, card: Arc<Card>) {
        self.follow(vec![CardChange::put(id, name, card)]);
    }

    fn remove(&self, id: DocId) {
        self.follow(vec![CardChange::Remove(id)]);
    }
}

fn put_fleet(search: &Search) {
    for (id, (name, card)) in (0..).zip(fleet()) {
        search.put(id, name, card);
    }
}

/// Serves every request with `handler` on a loopback port, until the test ends. Returns the base address.
fn mock(handler: impl Fn(HttpRequest, Bytes) -> HttpResponse + Clone + Send + 'static) -> String {
    let app = move || {
        let handler = handler.clone();
        App::new().default_service(web::to(move |request, body| std::future::ready(handler(request, body))))
    };
    let server = HttpServer::new(app).workers(1).disable_signals().bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", server.addrs()[0]);
    tokio::spawn(server.run());
    address
}

async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(300);
    while !holds().await {
        assert!(Instant::now() < deadline, "timed out before {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

async fn settled(search: &Search, mode: Mode) {
    eventually("every card is indexed", async || {
        let status = search.status();
        status.mode == mode && status.pending == 0
    })
    .await;
}

fn best_first(ranking: Ranking) -> Vec<Hit> {
    let mut hits = ranking.hits;
    hits.sort_by(|a, b| b.score.total_cmp(&a.score).then(a.doc.cmp(&b.doc)));
    assert!(hits.iter().all(|hit| (0.0..=1.0).contains(&hit.score)), "{hits:?}");
    hits
}

fn docs(ranking: Ranking) -> Vec<DocId> {
    best_first(ranking).iter().map(|hit| hit.doc).collect()
}

async fn found(search: &Search, text: &str) -> Vec<DocId> {
    docs(search.rank(text, None).await)
}
