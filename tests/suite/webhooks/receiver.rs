//! A webhook's receiver on loopback, which notes what it is sent.

use std::sync::Arc;

use actix_web::dev::ServerHandle;
use actix_web::http::StatusCode;
use actix_web::http::header::HeaderMap;
use actix_web::{App, HttpRequest, HttpResponse, HttpServer, web};
use parking_lot::Mutex;
use serde_json::Value;

use crate::support::eventually;

pub const PATH: &str = "/services/secret-path";
/// As a status: no answer at all.
pub const HANG: u16 = 0;

#[derive(Clone)]
pub struct Attempt {
    pub path: String,
    pub headers: HeaderMap,
    pub body: Value,
    pub status: u16,
}

struct Script {
    status: u16,
    header: Option<(&'static str, &'static str)>,
    attempts: Vec<Attempt>,
}

pub struct Receiver {
    pub origin: String,
    pub url: String,
    script: Arc<Mutex<Script>>,
    server: ServerHandle,
}

impl Receiver {
    pub fn start(status: u16) -> Self {
        let script = Arc::new(Mutex::new(Script { status, header: None, attempts: Vec::new() }));
        let shared = web::Data::from(script.clone());
        let app = move || App::new().app_data(shared.clone()).default_service(web::to(answer));
        let server = HttpServer::new(app).workers(1).disable_signals().bind("127.0.0.1:0").unwrap();
        let origin = format!("http://{}", server.addrs()[0]);
        let server = server.run();
        let receiver = Self { url: format!("{origin}{PATH}"), origin, script, server: server.handle() };
        tokio::spawn(server);
        receiver
    }

    pub fn answer(&self, status: u16, header: Option<(&'static str, &'static str)>) {
        let mut script = self.script.lock();
        (script.status, script.header) = (status, header);
    }

    pub fn attempts(&self) -> Vec<Attempt> {
        self.script.lock().attempts.clone()
    }

    /// Waits until it has taken `count` messages, and gives all that it has taken.
    pub async fn taken(&self, count: usize) -> Vec<Value> {
        let taken = || {
            let attempts = self.attempts().into_iter();
            Vec::from_iter(attempts.filter(|attempt| attempt.status == 204).map(|attempt| attempt.body))
        };
        eventually(&format!("{count} messages are delivered"), async || taken().len() >= count).await;
        taken()
    }

    /// As [`Self::taken`], with each event's type and agent.
    pub async fn summaries(&self, count: usize) -> Vec<String> {
        let summary =
            |event: &Value| ["type", "agent"].map(|member| event[member].as_str().unwrap_or("-")).join(" ");
        self.taken(count).await.iter().map(summary).collect()
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        // The order is sent at once; only the waiting is dropped.
        drop(self.server.stop(false));
    }
}

async fn answer(request: HttpRequest, body: web::Bytes, script: web::Data<Mutex<Script>>) -> HttpResponse {
    let (status, header) = {
        let mut script = script.lock();
        let (path, headers, status) = (request.path().into(), request.headers().clone(), script.status);
        script.attempts.push(Attempt {
            path,
            headers,
            body: serde_json::from_slice(&body).unwrap_or_default(),
            status,
        });
        (status, script.header)
    };
    if status == HANG {
        return std::future::pending().await;
    }
    let mut response = HttpResponse::build(StatusCode::from_u16(status).unwrap());
    if let Some(header) = header {
        response.insert_header(header);
    }
    response.body(if status == 204 { "" } else { "the receiver's own words" })
}
