//! The probe in A2A's JSON-RPC binding.

use serde_json::{Value, json};
use url::Url;

use super::{Answer, Generation, Question, Wire};
use crate::egress::{Reply, Request};

pub const WIRE: Wire = Wire { request, read };

fn method(question: &Question) -> &'static str {
    match question.generation {
        Generation::Legacy => "tasks/get",
        Generation::Current => "GetTask",
    }
}

fn request(url: Url, question: &Question) -> Request {
    let mut params = json!({"id": question.task});
    if let Some(tenant) = question.tenant {
        params["tenant"] = tenant.into();
    }
    let call =
        json!({"jsonrpc": "2.0", "id": "callsign-probe", "method": method(question), "params": params});
    Request::post(url).header("accept", "application/json").json(&call).first_event()
}

fn read(reply: &Reply, question: &Question) -> Answer {
    let (body, method) = (reply.json(), method(question));
    let is_ours = body["id"] == "callsign-probe";
    // Web APIs have an `error.code` too.
    if !is_ours && body["jsonrpc"] != "2.0" {
        return Answer::not_a2a(reply);
    }
    let Some(code) = body["error"]["code"].as_i64() else {
        return match body.get("result") {
            Some(task) if task.is_null() || is_task(task) => {
                Answer::Unexpected(format!("{method} succeeded for a task that does not exist"))
            }
            _ => Answer::not_a2a(reply),
        };
    };
    match code {
        -32601 | -32600 | -32009 => {
            Answer::Foreign(format!("JSON-RPC, but not A2A: {method} is refused with error {code}"))
        }
        // Turned away before the call was read, which is how MCP servers answer.
        _ if !is_ours && reply.status.is_client_error() => Answer::not_a2a(reply),
        -32008 => Answer::Expected(format!("{method} answered that an extension is required (-32008)")),
        // Some SDKs give the right message under the code of an internal error.
        _ if code == -32001 || question.says_task_not_found(&body["error"].to_string()) => {
            Answer::Expected(format!("{method} answered \"task not found\" ({code}), as it should"))
        }
        _ => Answer::Unexpected(format!("{method} failed with JSON-RPC error {code}")),
    }
}

fn is_task(value: &Value) -> bool {
    value["status"].get("state").is_some()
}
