//! The registry as an A2A agent, over JSON-RPC in 1.0 and 0.3. It answers at once, and so never has a task.

mod card;

use std::sync::Arc;

use actix_web::{HttpRequest, HttpResponse, web};
use serde_json::{Value, json};

pub use card::own_card;

use super::answers::{Arguments, Lookup};
use super::rpc::rpc_refusal;
use crate::app::App;
use crate::http::{self, SharedApp, asked_version};
use crate::model::{Caller, Problem};

/// A JSON-RPC code, the reason that 1.0 gives beside it, and a message.
struct Fault(i32, &'static str, String);

impl Fault {
    fn new(code: i32, reason: &'static str, message: &str) -> Self {
        Self(code, reason, message.into())
    }

    fn no_task() -> Self {
        Self::new(-32001, "TASK_NOT_FOUND", "Task not found")
    }

    fn invalid(message: &str) -> Self {
        Self::new(-32602, "INVALID_PARAMS", message)
    }
}

impl From<Problem> for Fault {
    fn from(problem: Problem) -> Self {
        match problem.code.1 {
            500.. => Self::new(-32603, "INTERNAL_ERROR", &problem.detail),
            _ => Self::invalid(&problem.detail),
        }
    }
}

pub async fn call(app: SharedApp, request: HttpRequest, body: web::Payload) -> HttpResponse {
    answer(&app, &request, body).await.unwrap_or_else(rpc_refusal)
}

async fn answer(app: &App, request: &HttpRequest, body: web::Payload) -> Result<HttpResponse, Problem> {
    let caller = http::admit(request).await?;
    let (call, outcome) = match serde_json::from_slice::<Value>(&http::read_body(request, body).await?) {
        Ok(call) => {
            let outcome = dispatch(app, &caller, &call, asked_version(request)).await;
            (call, outcome)
        }
        Err(error) => {
            (Value::Null, Err(Fault(-32700, "JSON_PARSE", format!("The body is not JSON: {error}."))))
        }
    };
    let id = call.get("id").filter(|id| id.is_string() || id.is_number());
    Ok(HttpResponse::Ok().json(match outcome {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err(Fault(code, reason, message)) => {
            let mut error = json!({"code": code, "message": message});
            if is_v1(&call) {
                let info = "type.googleapis.com/google.rpc.ErrorInfo";
                error["data"] = json!([{"@type": info, "reason": reason, "domain": "a2a-protocol.org"}]);
            }
            json!({"jsonrpc": "2.0", "id": id, "error": error})
        }
    }))
}

/// The generations share no method name, so a call needs no header to be understood.
fn is_v1(call: &Value) -> bool {
    call["method"].as_str().is_some_and(|method| !method.contains('/'))
}

async fn dispatch(
    app: &App,
    caller: &Arc<Caller>,
    call: &Value,
    version: Option<String>,
) -> Result<Value, Fault> {
    let Some(method) = call["method"].as_str().filter(|_| call["jsonrpc"] == "2.0") else {
        return Err(Fault::new(-32600, "INVALID_REQUEST", "Send one JSON-RPC 2.0 request with a `method`."));
    };
    let is_spoken = |text: String| {
        crate::card::semver(&text).is_some_and(|v| matches!((v.major, v.minor), (1, 0) | (0, 2 | 3)))
    };
    if !version.is_none_or(is_spoken) {
        return Err(Fault::new(-32009, "VERSION_NOT_SUPPORTED", "Use A2A-Version 1.0 or 0.3."));
    }
    match method {
        "SendMessage" | "message/send" => {
            converse(app, caller, &call["params"]["message"], is_v1(call)).await
        }
        "GetTask" | "CancelTask" | "tasks/get" | "tasks/cancel" => Err(Fault::no_task()),
        "ListTasks" => Ok(json!({"tasks": [], "nextPageToken": "", "pageSize": 0, "totalSize": 0})),
        "SendStreamingMessage" | "SubscribeToTask" | "message/stream" | "tasks/resubscribe" => Err(
            Fault::new(-32004, "UNSUPPORTED_OPERATION", "This agent does not stream. Send a plain message."),
        ),
        "GetExtendedAgentCard" | "agent/getAuthenticatedExtendedCard" => {
            Err(Fault::new(-32004, "UNSUPPORTED_OPERATION", "This agent has no extended card."))
        }
        _ if method.contains("PushNotificationConfig")
            || method.starts_with("tasks/pushNotificationConfig/") =>
        {
            Err(Fault::new(
                -32003,
                "PUSH_NOTIFICATION_NOT_SUPPORTED",
                "This agent sends no push notifications.",
            ))
        }
        _ => Err(Fault::new(-32601, "METHOD_NOT_FOUND", "Method not found")),
    }
}

async fn converse(app: &App, caller: &Arc<Caller>, message: &Value, is_v1: bool) -> Result<Value, Fault> {
    let member = |name: &str| message[name].as_str().filter(|text| !text.is_empty());
    if member("taskId").is_some() {
        return Err(Fault::no_task());
    }
    let found = Lookup::read(&arguments(message)?)?.for_a2a()?.search(app, caller).await?;
    let (text, new_id) = (in_words(&found), || uuid::Uuid::new_v4().to_string());
    let (id, context) = (new_id(), member("contextId").map_or_else(new_id, str::to_owned));
    Ok(if is_v1 {
        let parts = json!([{"text": text}, {"data": found, "mediaType": "application/json"}]);
        json!({"message": {"messageId": id, "contextId": context, "role": "ROLE_AGENT", "parts": parts}})
    } else {
        let parts = json!([{"kind": "text", "text": text}, {"kind": "data", "data": found}]);
        json!({"kind": "message", "messageId": id, "contextId": context, "role": "agent", "parts": parts})
    })
}

/// Text parts are the query, and data parts hold further arguments.
fn arguments(message: &Value) -> Result<Arguments, Fault> {
    let parts = message["parts"].as_array().map_or(&[][..], Vec::as_slice);
    let data = parts.iter().filter_map(|part| part["data"].as_object());
    let mut arguments =
        Arguments::from_iter(data.flatten().map(|(name, value)| (name.clone(), value.clone())));
    let texts = parts.iter().filter_map(|part| part["text"].as_str());
    let text = Vec::from_iter(texts.chain(arguments.get("query").and_then(Value::as_str))).join("\n");
    if !text.trim().is_empty() {
        arguments.insert("query".into(), text.into());
    }
    let is_file = |part: &Value| ["file", "raw", "url"].iter().any(|name| part.get(name).is_some());
    match (arguments.is_empty(), parts.iter().any(is_file)) {
        (false, _) => Ok(arguments),
        (true, true) => {
            Err(Fault::new(-32005, "CONTENT_TYPE_NOT_SUPPORTED", "Send text or data, not a file."))
        }
        (true, false) => {
            Err(Fault::invalid("Send a `message` with the task in a text part, or filters in a data part."))
        }
    }
}

fn in_words(found: &Value) -> String {
    let agents = found["agents"].as_array().map_or(&[][..], Vec::as_slice);
    let mut lines = vec![match found["total"].as_u64().unwrap_or_default() {
        0 => "No agent matches. Try other words or fewer filters.".into(),
        1 => "1 agent matches:".into(),
        total if total == agents.len() as u64 => format!("{total} agents match:"),
        total => format!("{total} agents match, and here are {}:", agents.len()),
    }];
    for agent in agents {
        // One line each, so that a card cannot pass its text off as a further result.
        let [name, id, health, description, card] = ["displayName", "id", "health", "description", "cardUrl"]
            .map(|member| {
                Vec::from_iter(agent[member].as_str().unwrap_or_default().split_whitespace()).join(" ")
            });
        let state = if agent["drained"] == true { "drained" } else { &health };
        lines.push(format!("- {name} ({id}, {state}): {description} Card: {card}"));
    }
    lines.join("\n")
}
