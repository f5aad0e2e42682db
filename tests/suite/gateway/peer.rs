//! A scripted 1.0 agent for the gateway to call, and the calls that tests make.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use actix_web::dev::ServerHandle;
use actix_web::http::header::HeaderMap;
use actix_web::{App, HttpRequest, HttpResponse, HttpServer, web};
use futures_util::future::{FutureExt, LocalBoxFuture};
use futures_util::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::support::{self, Node, Reply, eventually, with};

pub const PATH: &str = "/gateway/agents/default/desk";
pub const SKILL_PATH: &str = "/gateway/skills/default/work";

/// A node whose probes, after the first, come too late to help.
pub async fn gateway(settings: &[(&str, &str)]) -> Node {
    Node::start(
        &[&[("gateway", "open"), ("egress", "127.0.0.1"), ("probe-interval", "1h")], settings].concat(),
    )
    .await
}

pub fn card(url: &str) -> Value {
    with(support::card("Desk", url, "work"), json!({"capabilities": {"streaming": true}}))
}

/// A request that reached a peer.
#[derive(Clone)]
pub struct Seen {
    /// With the query.
    pub path: String,
    pub headers: HeaderMap,
    pub text: String,
    pub json: Value,
}

impl Seen {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn method(&self) -> &str {
        self.json["method"].as_str().unwrap_or_default()
    }
}

pub struct Peer {
    pub url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
    server: ServerHandle,
}

type Script = Arc<dyn Fn(Seen) -> LocalBoxFuture<'static, HttpResponse> + Send + Sync>;

impl Peer {
    /// `script` answers all but the registry's probes.
    pub fn start(script: impl Fn(&Seen) -> HttpResponse + Send + Sync + 'static) -> Self {
        Self::start_at("127.0.0.1:0", Arc::new(move |seen| std::future::ready(script(&seen)).boxed_local()))
    }

    pub fn start_async<F: Future<Output = HttpResponse> + 'static>(
        script: impl Fn(Seen) -> F + Send + Sync + 'static,
    ) -> Self {
        Self::start_at("127.0.0.1:0", Arc::new(move |seen| script(seen).boxed_local()))
    }

    /// Another peer on the port of this one, which has stopped.
    pub fn restarted(&self, text: &'static str) -> Self {
        let script: Script = Arc::new(move |_| std::future::ready(answer(text)).boxed_local());
        Self::start_at(self.url.split('/').nth(2).unwrap(), script)
    }

    fn start_at(address: &str, script: Script) -> Self {
        let seen = Arc::<Mutex<Vec<Seen>>>::default();
        let noted = seen.clone();
        let handle = move |request: HttpRequest, body: web::Bytes| {
            let (text, path) = (String::from_utf8(body.into()).unwrap(), request.uri().to_string());
            let json = serde_json::from_str(&text).unwrap_or_default();
            let seen = Seen { path, headers: request.headers().clone(), text, json };
            if seen.json["id"] == "callsign-probe" {
                return std::future::ready(error(-32001, "Task not found")).boxed_local();
            }
            noted.lock().push(seen.clone());
            script(seen)
        };
        let app = move || {
            App::new().app_data(web::PayloadConfig::new(1 << 30)).default_service(web::to(handle.clone()))
        };
        let server = HttpServer::new(app)
            .workers(1)
            .disable_signals()
            .h1_allow_half_closed(false)
            .bind(address)
            .unwrap();
        let url = format!("http://{}/a2a", server.addrs()[0]);
        let server = server.run();
        let peer = Self { url, seen, server: server.handle() };
        tokio::spawn(server);
        peer
    }

    /// Asks a question back for each new task, and completes a task on its second message. Its ids start with
    /// `name`, and it knows no others. It lists all its tasks, whatever the filter.
    pub fn clerk(name: &'static str) -> Self {
        let tasks = Mutex::new(Vec::<Value>::new());
        Self::start(move |seen| {
            let (mut tasks, params) = (tasks.lock(), &seen.json["params"]);
            let id = params["message"]["taskId"].as_str().or(params["id"].as_str());
            let count = tasks.len();
            match (seen.method(), id.map(|id| tasks.iter().position(|task| task["id"] == id))) {
                ("ListTasks", _) => {
                    let tasks = Vec::from_iter(tasks.iter().rev());
                    let from = params["pageToken"].as_str().map_or(0, |token| token.parse().unwrap());
                    let to = count.min(from + params["pageSize"].as_u64().unwrap() as usize);
                    let next = if to < count { to.to_string() } else { String::new() };
                    result(json!({"tasks": tasks[from..to], "nextPageToken": next, "totalSize": count}))
                }
                (_, Some(None)) => error(-32001, "Task not found"),
                ("GetTask", Some(Some(at))) => result(tasks[at].clone()),
                (_, Some(Some(at))) => {
                    tasks[at]["status"]["state"] = "TASK_STATE_COMPLETED".into();
                    result(json!({"task": tasks[at]}))
                }
                (_, None) => {
                    let own = json!(format!("{name}-context-{count}"));
                    let (id, context) =
                        (format!("{name}-task-{count}"), params["message"].get("contextId").unwrap_or(&own));
                    let question = json!({"messageId": "q", "taskId": id, "contextId": context, "parts": [{"text": name}]});
                    let status = json!({"state": "TASK_STATE_INPUT_REQUIRED", "message": question, "timestamp": chrono::Utc::now()});
                    tasks.push(json!({"id": id, "contextId": context, "status": status}));
                    result(json!({"task": tasks[count]}))
                }
            }
        })
    }

    /// Registers as an instance of `default/NAME`, and waits until it is healthy.
    pub async fn join(self, node: &Node, name: &str) -> Self {
        self.join_as(node, name, json!({})).await
    }

    /// `changes` replace members of the card.
    pub async fn join_as(self, node: &Node, name: &str, changes: Value) -> Self {
        node.register(&with(card(&self.url), changes), &format!("name={name}&instance={}", self.instance()))
            .await;
        let query = format!("agent=default/{name}&health=healthy");
        eventually("the peer is healthy", async || node.resolve(&query).await.contains(&self.url)).await;
        self
    }

    pub fn instance(&self) -> &str {
        self.url.split('/').nth(2).unwrap()
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().clone()
    }

    pub fn take_seen(&self) -> Vec<Seen> {
        std::mem::take(&mut self.seen.lock())
    }

    /// The requests that would start work.
    pub fn sends(&self) -> Vec<Seen> {
        self.seen().into_iter().filter(|seen| seen.method().starts_with("Send")).collect()
    }

    pub async fn stop(&self) {
        support::stop_server(&self.server, &self.url).await;
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        drop(self.server.stop(false));
    }
}

pub fn result(result: Value) -> HttpResponse {
    HttpResponse::Ok().json(json!({"jsonrpc": "2.0", "id": 1, "result": result}))
}

pub fn error(code: i32, message: &str) -> HttpResponse {
    HttpResponse::Ok().json(json!({"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": message}}))
}

pub fn answer(text: &str) -> HttpResponse {
    result(json!({"message": {"messageId": "r", "role": "ROLE_AGENT", "parts": [{"text": text}]}}))
}

pub fn task(state: &str) -> Value {
    json!({"id": "t", "contextId": "c", "status": {"state": state}})
}

pub fn status(state: &str) -> Value {
    json!({"statusUpdate": {"taskId": "t", "contextId": "c", "status": {"state": state}}})
}

pub fn chunk(text: &str) -> Value {
    let artifact = json!({"artifactId": "a", "parts": [{"text": text}]});
    json!({"artifactUpdate": {"taskId": "t", "contextId": "c", "artifact": artifact, "append": true}})
}

/// A stream of results, which breaks off at a null.
pub fn event_stream(results: impl Stream<Item = Value> + 'static) -> HttpResponse {
    let events = results.then(async |result| match result {
        Value::Null => {
            // Lets what came before reach the wire.
            support::pause(50).await;
            Err(std::io::Error::other("crash"))
        }
        result => Ok(web::Bytes::from(format!(
            "data: {}\r\n\r\n",
            json!({"jsonrpc": "2.0", "id": 1, "result": result})
        ))),
    });
    HttpResponse::Ok().content_type("text/event-stream").streaming(events)
}

/// Counts the streams that are open.
#[derive(Clone, Default)]
pub struct Open(Arc<AtomicUsize>);

impl Open {
    /// A task that is at work for ever.
    pub fn endless(&self) -> HttpResponse {
        struct Counted(Open);
        impl Drop for Counted {
            fn drop(&mut self) {
                self.0.0.fetch_sub(1, Ordering::SeqCst);
            }
        }
        self.0.fetch_add(1, Ordering::SeqCst);
        let counted = Counted(self.clone());
        let results = stream::iter([task("working")]).chain(stream::pending());
        event_stream(results.inspect(move |_| _ = &counted))
    }

    pub fn count(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }
}

/// The parameters of a send. `changes` replace members of the message.
pub fn message(changes: Value) -> Value {
    json!({"message": with(json!({"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "ping"}]}), changes)})
}

/// A JSON-RPC call, without a token.
pub fn request(node: &Node, path: &str, method: &str, params: Value) -> RequestBuilder {
    node.request(Method::POST, path)
        .json(&json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
}

/// A request that does not go to the node.
pub fn post_to(node: &Node, url: &str) -> RequestBuilder {
    node.request(Method::POST, "").build_split().0.post(url)
}

/// The members of a card for an agent at `url` that speaks only this.
pub fn speaking(url: &str, binding: &str, version: &str) -> Value {
    json!({"supportedInterfaces": [{"url": url, "protocolBinding": binding, "protocolVersion": version}]})
}

/// Sends a message in 1.0, and gives the whole response.
pub async fn send(node: &Node, path: &str, changes: Value) -> Value {
    Reply::to(request(node, path, "SendMessage", message(changes))).await.expect(200)
}

pub fn text_of(holder: &Value) -> &str {
    holder["parts"][0]["text"].as_str().unwrap_or_else(|| panic!("no text in {holder}"))
}

/// The message of a JSON-RPC error.
pub fn complaint(response: &Value) -> &str {
    response["error"]["message"].as_str().unwrap_or_else(|| panic!("no error in {response}"))
}

pub fn events(stream: &str) -> Vec<Value> {
    stream
        .lines()
        .filter_map(|line| line.strip_prefix("data: "))
        .map(|data| serde_json::from_str(data).unwrap())
        .collect()
}
