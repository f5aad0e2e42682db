//! As much of A2A as an agent needs that answers every message at once, and so never has a task.

use std::{io, net::TcpListener, time::Instant};

use actix_web::{App, HttpRequest, HttpResponse, HttpServer, dev::ServerHandle, http::StatusCode, web};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::agents::{Agent, Generation};

struct Running {
    agent: &'static Agent,
    card: String,
    etag: String,
    started: Instant,
}

/// One error in the terms of both bindings: JSON-RPC code, HTTP status, 1.0's reason, and a message.
struct Fault(i32, StatusCode, &'static str, &'static str);

const NO_TASK: Fault = Fault(-32001, StatusCode::NOT_FOUND, "TASK_NOT_FOUND", "Task not found");
const NO_METHOD: Fault = Fault(-32601, StatusCode::NOT_FOUND, "METHOD_NOT_FOUND", "Method not found");
const NO_TEXT: Fault =
    Fault(-32602, StatusCode::BAD_REQUEST, "INVALID_PARAMS", "Send a message with a text part");
const NOT_JSON: Fault = Fault(-32700, StatusCode::BAD_REQUEST, "INVALID_REQUEST", "The body is not JSON");

/// Starts an agent on a free loopback port, and gives its base URL.
pub fn start(agent: &'static Agent) -> io::Result<(String, ServerHandle)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let base = format!("http://{}", listener.local_addr()?);
    let card = agent.card.replace("{base}", &base);
    let etag = format!("\"{}\"", hex::encode(&digest(&SHA256, card.as_bytes()).as_ref()[..8]));
    let running = web::Data::new(Running { agent, card, etag, started: Instant::now() });
    let app = move || App::new().app_data(running.clone()).default_service(web::to(answer));
    let server = HttpServer::new(app).workers(1).disable_signals().listen(listener)?.run();
    let handle = server.handle();
    tokio::spawn(server);
    Ok((base, handle))
}

async fn answer(running: web::Data<Running>, request: HttpRequest, body: web::Bytes) -> HttpResponse {
    let agent = running.agent;
    let has = |name: &str, value: &str| request.headers().get(name).is_some_and(|sent| sent == value);
    if agent.is_down(running.started.elapsed()) {
        return HttpResponse::ServiceUnavailable().body("Back in a few seconds.\n");
    }
    if request.method() == "GET" && request.path() == agent.card_path() {
        let etag = ("etag", running.etag.as_str());
        if has("if-none-match", &running.etag) {
            return HttpResponse::NotModified().insert_header(etag).finish();
        }
        return HttpResponse::Ok()
            .insert_header(etag)
            .content_type("application/json")
            .body(running.card.clone());
    }
    let Some(path) = request.path().strip_prefix("/a2a") else {
        return HttpResponse::NotFound().finish();
    };
    if let Some((header, _)) = agent.credential.filter(|(header, value)| !has(header, value)) {
        let challenge = ("www-authenticate", if header == "Authorization" { "Bearer" } else { "ApiKey" });
        return HttpResponse::Unauthorized()
            .insert_header(challenge)
            .body(format!("Send a valid {header} header.\n"));
    }
    let body = serde_json::from_slice(&body).map_err(|_| NOT_JSON);
    match (request.method().as_str(), path) {
        (method, _) if agent.rest => rest(agent, method, path, body),
        ("POST", "" | "/") => json_rpc(agent, body),
        _ => HttpResponse::NotFound().finish(),
    }
}

fn json_rpc(agent: &Agent, call: Result<Value, Fault>) -> HttpResponse {
    let id = call.as_ref().map_or(Value::Null, |call| call["id"].clone());
    let result =
        call.and_then(|call| match (agent.generation == Generation::V1_0, call["method"].as_str()) {
            (true, Some("SendMessage")) | (false, Some("message/send")) => reply(agent, &call["params"]),
            (true, Some("GetTask" | "CancelTask")) | (false, Some("tasks/get" | "tasks/cancel")) => {
                Err(NO_TASK)
            }
            _ => Err(NO_METHOD),
        });
    HttpResponse::Ok().json(match result {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err(Fault(code, _, _, message)) => {
            json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
        }
    })
}

fn rest(agent: &Agent, method: &str, path: &str, body: Result<Value, Fault>) -> HttpResponse {
    let is_current = agent.generation == Generation::V1_0;
    let result = match path.strip_prefix(if is_current { "/" } else { "/v1/" }) {
        Some("message:send") if method == "POST" => body.and_then(|body| reply(agent, &body)),
        Some(path) if path.starts_with("tasks/") => Err(NO_TASK),
        _ => Err(NO_METHOD),
    };
    match result {
        Ok(result) => HttpResponse::Ok().json(result),
        Err(Fault(_, status, reason, message)) if is_current => {
            let info = "type.googleapis.com/google.rpc.ErrorInfo";
            let details = json!([{"@type": info, "reason": reason, "domain": "a2a-protocol.org"}]);
            let name = if status == StatusCode::NOT_FOUND { "NOT_FOUND" } else { "INVALID_ARGUMENT" };
            let error =
                json!({"code": status.as_u16(), "status": name, "message": message, "details": details});
            HttpResponse::build(status).json(json!({"error": error}))
        }
        Err(Fault(code, status, _, message)) => {
            HttpResponse::build(status).json(json!({"code": code, "message": message}))
        }
    }
}

/// Does the agent's work on a message's text, and wraps the answer in the agent's dialect.
fn reply(agent: &Agent, params: &Value) -> Result<Value, Fault> {
    let is_current = agent.generation == Generation::V1_0;
    // 0.3's HTTP+JSON follows its protobuf, where the parts have another name.
    let parts = if agent.rest && !is_current { "content" } else { "parts" };
    let sent = params["message"][parts].as_array().into_iter().flatten();
    let texts: Vec<_> = sent.filter_map(|part| part["text"].as_str()).collect();
    if texts.is_empty() {
        return Err(NO_TEXT);
    }
    let text = (agent.work)(&texts.join("\n"));
    let new_id = || uuid::Uuid::new_v4().to_string();
    let (id, context) =
        (new_id(), params["message"]["contextId"].as_str().map_or_else(new_id, str::to_owned));
    Ok(if is_current || agent.rest {
        json!({"message": {"messageId": id, "contextId": context, "role": "ROLE_AGENT", parts: [{"text": text}]}})
    } else {
        let part = json!({"kind": "text", "text": text});
        json!({"kind": "message", "messageId": id, "contextId": context, "role": "agent", parts: [part]})
    })
}
