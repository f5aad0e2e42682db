//! The probe in A2A's HTTP+JSON binding. Any web server answers 404 here, so the body decides.

use serde_json::Value;
use url::Url;

use super::{Answer, Generation, Question, Wire};
use crate::egress::{Reply, Request};

pub const WIRE: Wire = Wire { request, read };

fn request(mut url: Url, question: &Question) -> Request {
    let prefix = match question.generation {
        Generation::Legacy => Some("v1"),
        Generation::Current => question.tenant,
    };
    // A URL without a path is not http, and sending it says so.
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(prefix).extend(["tasks", &question.task]);
    }
    Request::get(url).header("accept", "application/a2a+json, application/json")
}

fn read(reply: &Reply, question: &Question) -> Answer {
    let (body, status) = (reply.json(), reply.status.as_u16());
    let error = body.get("error").filter(|error| error.is_object()).unwrap_or(&body);
    let details = || error["details"].as_array().into_iter().flatten();
    let has_reason = |reason: &str| details().any(|detail| detail["reason"] == reason);
    // The JavaScript SDK keeps the JSON-RPC codes in this binding.
    let code = error["code"].as_i64().filter(|code| (-32768..=-32000).contains(code));
    // Drafts of 1.0 answered with a problem document.
    let problem = error["type"].as_str().filter(|uri| uri.contains("a2a-protocol.org"));
    // 0.3 has no error format, and its Python SDK sends a message alone.
    let message = error["message"].as_str().filter(|_| question.generation == Generation::Legacy);
    let not_found = has_reason("TASK_NOT_FOUND")
        || code == Some(-32001)
        || problem.or(message).is_some_and(|text| question.says_task_not_found(text));
    let is_a2a = code.is_some()
        || problem.is_some()
        || details().any(|detail| detail["domain"] == "a2a-protocol.org")
        || (status == 500 && error["status"] == "INTERNAL")
        || (status == 500 && matches!(message, Some("Internal error" | "unknown exception")));

    if body.get("jsonrpc").is_some() {
        Answer::Foreign("it answers in JSON-RPC, not in the HTTP+JSON that its card claims".into())
    } else if not_found && status == 404 {
        Answer::Expected("GET task answered \"task not found\" (HTTP 404), as it should".into())
    } else if has_reason("EXTENSION_SUPPORT_REQUIRED") || code == Some(-32008) {
        Answer::Expected(format!("GET task answered that an extension is required (HTTP {status})"))
    } else if has_reason("VERSION_NOT_SUPPORTED") || matches!(code, Some(-32009 | -32601 | -32600)) {
        Answer::Foreign(format!("A2A {} is refused with HTTP {status}", question.generation.version()))
    } else if is_a2a {
        Answer::Unexpected(format!("GET task failed with an A2A error (HTTP {status})"))
    } else if reply.status.is_success() && is_task(&body, question) {
        Answer::Unexpected("GET task succeeded for a task that does not exist".into())
    } else {
        Answer::not_a2a(reply)
    }
}

fn is_task(body: &Value, question: &Question) -> bool {
    body["id"] == question.task && body["status"].get("state").is_some()
}
