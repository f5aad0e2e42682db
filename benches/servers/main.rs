//! Bare servers for the benchmarks: the ceilings for lookups and for the gateway, endpoints to probe, an agent to
//! call, pods' cards, and synthetic embeddings.
//!
//! Usage: `bench-servers ADDRESS...`

mod agent;
mod relay;

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use actix_web::{App, HttpRequest, HttpResponse, HttpServer, web};
use bytes::Bytes;
use parking_lot::RwLock;
use serde::Deserialize;
use serde_json::{Value, json};

const AGENTS: usize = 10_000;
const REPLY_BYTES: usize = 1500;
const DIMENSIONS: usize = 384;

type Replies = web::Data<HashMap<String, Bytes>>;
type Cards = web::Data<RwLock<HashMap<String, Bytes>>>;

#[actix_web::main]
async fn main() -> std::io::Result<()> {
    let reply = |number: usize| (format!("agent=agent-{number}"), Bytes::from(vec![b' '; REPLY_BYTES]));
    let replies = Replies::new((0..AGENTS).map(reply).collect());
    let cards = Cards::default();
    let mut server = HttpServer::new(move || {
        App::new()
            .app_data(replies.clone())
            .app_data(cards.clone())
            .app_data(relay::connections())
            .route("/v1/resolve", web::get().to(ceiling))
            .route("/up/{agent}", web::post().to(no_task))
            .route("/hung/{agent}", web::post().to(std::future::pending::<HttpResponse>))
            .route("/agent/{behaviour}", web::post().to(agent::answer))
            .route("/agent/{behaviour}/.well-known/agent-card.json", web::get().to(agent::card))
            .route("/relay/{port}", web::post().to(relay::pass))
            .route("/pod/{agent}", web::put().to(keep_card))
            .route("/pod/{agent}/.well-known/agent-card.json", web::get().to(serve_card))
            .route("/v1/embeddings", web::post().to(embeddings))
    });
    for address in std::env::args().skip(1) {
        server = server.bind(address)?;
    }
    server.keep_alive(std::time::Duration::from_secs(75)).h1_allow_half_closed(false).run().await
}

async fn ceiling(request: HttpRequest, replies: Replies) -> HttpResponse {
    match replies.get(request.query_string()) {
        Some(reply) => HttpResponse::Ok().content_type("application/json").body(reply.clone()),
        None => HttpResponse::NotFound().finish(),
    }
}

async fn keep_card(agent: web::Path<String>, card: Bytes, cards: Cards) -> HttpResponse {
    cards.write().insert(agent.into_inner(), card);
    HttpResponse::NoContent().finish()
}

/// Every pod is a host of its own, so each card costs a new connection.
async fn serve_card(agent: web::Path<String>, cards: Cards) -> HttpResponse {
    match cards.read().get(&*agent) {
        Some(card) => HttpResponse::Ok().force_close().content_type("application/json").body(card.clone()),
        None => HttpResponse::NotFound().finish(),
    }
}

/// Real agents have closed an idle connection by the next probe, so each probe pays for a new one.
async fn no_task(call: web::Json<Value>) -> HttpResponse {
    let error = json!({"code": -32001, "message": "Task not found"});
    HttpResponse::Ok().force_close().json(json!({"jsonrpc": "2.0", "id": call["id"], "error": error}))
}

#[derive(Deserialize)]
struct Texts {
    input: Vec<String>,
}

/// The sum of a random vector for each word, so that texts with words in common lie close.
async fn embeddings(texts: web::Json<Texts>) -> HttpResponse {
    let embed = |text: &String| {
        let mut vector = vec![0_i32; DIMENSIONS];
        for word in text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()) {
            let mut hasher = DefaultHasher::new();
            word.to_lowercase().hash(&mut hasher);
            let mut random = fastrand::Rng::with_seed(hasher.finish());
            vector.iter_mut().for_each(|value| *value += i32::from(random.i8(..)));
        }
        vector
    };
    let data: Vec<Value> = texts
        .input
        .iter()
        .map(embed)
        .zip(0..)
        .map(|(vector, index): (_, u32)| json!({"index": index, "embedding": vector}))
        .collect();
    HttpResponse::Ok().json(json!({"data": data}))
}
