//! A scripted agent on loopback, which notes what it is asked.

use std::collections::HashMap;
use std::sync::Arc;

use actix_web::dev::ServerHandle;
use actix_web::http::StatusCode;
use actix_web::{App, HttpRequest, HttpResponse, HttpServer, web};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{card, stop_server};

pub const CARD_PATH: &str = "/.well-known/agent-card.json";

/// What a path gives.
#[derive(Clone)]
pub enum Answer {
    /// With an `ETag`, which is honoured.
    Document(Value),
    /// JSON-RPC that knows only this method, and finds no task with it.
    NoTask(&'static str),
    /// A JSON-RPC error with this code.
    RpcError(i32),
    Status(u16),
    Json(u16, Value),
    /// Chosen by the HTTP method and the JSON body.
    By(fn(&str, &Value) -> Answer),
    /// A status with one header.
    Header(u16, &'static str, String),
    Hang,
}

#[derive(Default)]
struct Script {
    answers: HashMap<String, Answer>,
    /// Path and status, with 0 for a request that was left hanging.
    hits: Vec<(String, u16)>,
    /// Of the JSON-RPC calls.
    methods: Vec<String>,
}

pub struct Agent {
    pub base: String,
    /// The JSON-RPC endpoint.
    pub url: String,
    script: Arc<Mutex<Script>>,
    server: ServerHandle,
}

impl Agent {
    /// A healthy 1.0 agent with one skill.
    pub fn start(name: &str, skill: &str) -> Self {
        Self::start_at("127.0.0.1:0", name, skill)
    }

    pub fn start_at(address: &str, name: &str, skill: &str) -> Self {
        let script = Arc::<Mutex<Script>>::default();
        let shared = web::Data::from(script.clone());
        let app = move || App::new().app_data(shared.clone()).default_service(web::to(answer));
        let server = HttpServer::new(app).workers(1).disable_signals().bind(address).unwrap();
        let base = format!("http://{}", server.addrs()[0]);
        let server = server.run();
        let agent = Self { url: format!("{base}/a2a"), base, script, server: server.handle() };
        tokio::spawn(server);
        agent.publish(card(name, &agent.url, skill));
        agent.behave(Answer::NoTask("GetTask"));
        agent
    }

    /// With `None`, the path gives a 404. A last segment of `*` stands for any.
    pub fn set(&self, path: &str, answer: impl Into<Option<Answer>>) {
        let answers = &mut self.script.lock().answers;
        match answer.into() {
            Some(answer) => answers.insert(path.into(), answer),
            None => answers.remove(path),
        };
    }

    pub fn publish(&self, card: Value) {
        self.serve_as_card(Answer::Document(card));
    }

    pub fn serve_as_card(&self, answer: impl Into<Option<Answer>>) {
        self.set(CARD_PATH, answer);
    }

    /// Sets what the endpoint gives.
    pub fn behave(&self, answer: Answer) {
        self.set("/a2a", answer);
    }

    /// The card that it serves.
    pub fn card(&self) -> Value {
        match &self.script.lock().answers[CARD_PATH] {
            Answer::Document(card) => card.clone(),
            _ => panic!("it serves no card"),
        }
    }

    /// The statuses that it gave at the paths that start so.
    pub fn hits(&self, prefix: &str) -> Vec<u16> {
        self.script.lock().hits.iter().filter(|(path, _)| path.starts_with(prefix)).map(|hit| hit.1).collect()
    }

    /// The JSON-RPC methods that it was asked for.
    pub fn methods(&self) -> Vec<String> {
        self.script.lock().methods.clone()
    }

    pub fn card_hits(&self) -> Vec<u16> {
        self.hits(CARD_PATH)
    }

    pub async fn stop(&self) {
        stop_server(&self.server, &self.base).await;
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        // The order is sent at once; only the waiting is dropped.
        drop(self.server.stop(false));
    }
}

async fn answer(request: HttpRequest, body: web::Bytes, script: web::Data<Mutex<Script>>) -> HttpResponse {
    let call: Value = serde_json::from_slice(&body).unwrap_or_default();
    let error =
        |code: i32| json!({"jsonrpc": "2.0", "id": call["id"], "error": {"code": code, "message": "No"}});
    let status = |status: u16| HttpResponse::build(StatusCode::from_u16(status).unwrap());
    script.lock().methods.extend(call["method"].as_str().map(Into::into));
    let any = format!("{}/*", request.path().rsplit_once('/').unwrap().0);
    let scripted =
        match [request.path(), &any].iter().find_map(|path| script.lock().answers.get(*path).cloned()) {
            Some(Answer::By(choose)) => choose(request.method().as_str(), &call),
            other => other.unwrap_or(Answer::Status(404)),
        };
    let response = match scripted {
        Answer::By(_) => panic!("a choice has to end in an answer"),
        Answer::Json(code, body) => status(code).json(body),
        Answer::Document(document) => {
            let tag = format!(
                "\"{}\"",
                hex::encode(ring::digest::digest(&ring::digest::SHA256, document.to_string().as_bytes()))
            );
            let is_known = request.headers().get("if-none-match").is_some_and(|known| *known == tag);
            if is_known {
                status(304).finish()
            } else {
                status(200).insert_header(("etag", tag)).json(document)
            }
        }
        Answer::NoTask(method) => {
            status(200).json(error(if call["method"] == method { -32001 } else { -32601 }))
        }
        Answer::RpcError(code) => status(200).json(error(code)),
        Answer::Status(code) => status(code).finish(),
        Answer::Header(code, name, value) => status(code).insert_header((name, value)).finish(),
        Answer::Hang => {
            script.lock().hits.push((request.path().into(), 0));
            std::future::pending().await
        }
    };
    script.lock().hits.push((request.path().into(), response.status().as_u16()));
    response
}
