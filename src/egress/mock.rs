//! A loopback server for tests, in HTTP/1 and cleartext HTTP/2, that records what it is asked.

use std::{net::TcpListener, sync::Arc};

use actix_web::{App, HttpRequest, HttpResponse, HttpServer, dev::ServerHandle, web};
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::Value;
use url::Url;

use super::{Client, Settings};

/// A client that can reach mocks and nothing else.
pub fn client() -> Client {
    Client::new(&settings("127.0.0.1"), false).unwrap()
}

pub fn settings(egress: &str) -> Settings {
    Settings { egress: egress.parse().unwrap(), ..Settings::default() }
}

#[derive(Clone)]
pub struct Hit {
    pub method: String,
    pub path: String,
    pub body: Bytes,
    headers: actix_web::http::header::HeaderMap,
}

impl Hit {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

pub struct Mock {
    pub port: u16,
    hits: Arc<Mutex<Vec<Hit>>>,
    server: ServerHandle,
}

impl Mock {
    pub fn start(answer: impl Fn(&Hit) -> HttpResponse + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let (hits, answer) = (Arc::new(Mutex::new(Vec::new())), Arc::new(answer));
        let record = hits.clone();
        let handler = move |request: HttpRequest, body: Bytes| {
            let (method, path) = (request.method().to_string(), request.uri().path().to_owned());
            let hit = Hit { method, path, body, headers: request.headers().clone() };
            record.lock().push(hit.clone());
            std::future::ready(answer(&hit))
        };
        let server = HttpServer::new(move || App::new().default_service(web::to(handler.clone())));
        let server = server.workers(1).disable_signals().listen(listener).unwrap().run();
        let mock = Self { port, hits, server: server.handle() };
        tokio::spawn(server);
        mock
    }

    pub fn url(&self, path: &str) -> Url {
        format!("http://127.0.0.1:{}{path}", self.port).parse().unwrap()
    }

    pub fn hits(&self) -> Vec<Hit> {
        self.hits.lock().clone()
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        // The command is sent at once; the future only waits for its effect.
        drop(self.server.stop(false));
    }
}
