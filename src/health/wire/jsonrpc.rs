//! The probe in A2A's JSON-RPC binding.

use serde_json::json;
use url::Url;

use super::{Answer, NO_SUCH_METHOD, Question, UNSUPPORTED_OPERATION, Wire, is_message, is_task};
use crate::egress::{Reply, Request};
use crate::protocol::a2a::{ErrorKind, Method};

pub const WIRE: Wire = Wire { request, read, interface_url: |url, _| Some(url.clone()) };

const CALL_ID: &str = "callsign-probe";
/// What a2a-go answers, with HTTP 200, where others answer 401 and 403.
const WANTS_CREDENTIALS: [i64; 2] = [-31401, -31403];

fn request(url: Url, question: &Question) -> Request {
    let mut params = json!({"id": question.task});
    if let Some(tenant) = question.tenant {
        params["tenant"] = tenant.into();
    }
    let method = Method::GetTask.name(question.version);
    let call = json!({"jsonrpc": "2.0", "id": CALL_ID, "method": method, "params": params});
    Request::post(url).header("accept", "application/json").json(&call).first_event()
}

fn read(reply: &Reply, question: &Question) -> Answer {
    let (body, method) = (reply.json(), Method::GetTask.name(question.version));
    let is_ours = body["id"] == CALL_ID;
    if reply.status.is_success() && reply.body.trim_ascii() == b"null" {
        // What a handler gives that falls through its list of methods.
        return Answer::Refused(format!("{method} got a bare null"));
    }
    let error = &body["error"];
    let code = error["code"].as_i64().or_else(|| error["code"].as_str()?.parse().ok());
    // Web APIs have an `error.code` too, but not in JSON-RPC's range.
    if !is_ours && body["jsonrpc"] != "2.0" && !code.is_some_and(|code| (-32768..=-32000).contains(&code)) {
        return question.read_plain(reply, &body);
    }
    let Some(code) = code else {
        return match body.get("result").filter(|_| error.is_null()) {
            Some(task) if task.is_null() => {
                Answer::Expected(format!("{method} answered that there is no task"))
            }
            Some(task) if is_task(task) => Answer::Expected(format!("{method} answered with a task")),
            // A hand-written server may give every method the same answer.
            Some(message) if is_message(message) => {
                Answer::Expected(format!("{method} answered with a message"))
            }
            _ => question.read_plain(reply, &body),
        };
    };
    let says_not_found = question.says_task_not_found(&error.to_string());
    let not_found =
        || Answer::Expected(format!("{method} answered \"task not found\" ({code}), as it should"));
    let unsupported = || Answer::Expected(format!("{method} answered \"unsupported operation\" ({code})"));
    match ErrorKind::from_code(code) {
        // Some SDKs give the right message under the code of an internal error.
        _ if says_not_found => not_found(),
        Some(ErrorKind::Internal) if question.says(UNSUPPORTED_OPERATION, &error.to_string()) => {
            unsupported()
        }
        Some(ErrorKind::VersionNotSupported) => {
            Answer::Foreign(format!("A2A {} is refused with error {code}", question.version.as_str()))
        }
        Some(ErrorKind::MethodNotFound | ErrorKind::InvalidRequest | ErrorKind::InvalidParams) => {
            Answer::Refused(format!("{method} got JSON-RPC error {code}"))
        }
        _ if WANTS_CREDENTIALS.contains(&code) => {
            Answer::Protected { code: format!("JSON-RPC error {code}"), in_a2a: true }
        }
        // Turned away before the call was read, which is how MCP servers answer.
        _ if !is_ours && reply.status.is_client_error() => Answer::not_a2a(reply),
        Some(ErrorKind::TaskNotFound) => not_found(),
        Some(ErrorKind::UnsupportedOperation) => unsupported(),
        Some(ErrorKind::ExtensionRequired) => {
            Answer::Expected(format!("{method} answered that an extension is required ({code})"))
        }
        _ if question.says(NO_SUCH_METHOD, &error.to_string()) => {
            Answer::Refused(format!("{method} got \"method not found\" ({code})"))
        }
        _ => Answer::Unexpected(format!("{method} failed with JSON-RPC error {code}")),
    }
}
