//! The probe in A2A's HTTP+JSON binding. Any web server answers 404 here, so the body decides.

use url::Url;

use super::{Answer, Question, Wire, is_task};
use crate::egress::{Reply, Request};
use crate::protocol::a2a::{ErrorKind, Method, Version};

pub const WIRE: Wire = Wire { request, read, interface_url };

fn task_path(question: &Question) -> String {
    Method::GetTask.route(question.version, question.tenant, &question.task).1
}

/// The URL of the question's task, below an interface's `url`.
pub fn task_url(mut url: Url, question: &Question) -> Url {
    url.set_path(&format!("{}{}", url.path().trim_end_matches('/'), task_path(question)));
    url
}

fn request(url: Url, question: &Question) -> Request {
    Request::get(task_url(url, question)).header("accept", "application/a2a+json, application/json")
}

fn interface_url(task_url: &Url, question: &Question) -> Option<Url> {
    let mut url = task_url.clone();
    url.set_path(task_url.path().strip_suffix(&task_path(question))?);
    Some(url)
}

fn read(reply: &Reply, question: &Question) -> Answer {
    let (body, status) = (reply.json(), reply.status.as_u16());
    let error = body.get("error").filter(|error| error.is_object()).unwrap_or(&body);
    let details = || error["details"].as_array().into_iter().flatten();
    // The JavaScript SDK keeps the JSON-RPC codes in this binding.
    let code = error["code"].as_i64().filter(|code| (-32768..=-32000).contains(code));
    let is = |kind: ErrorKind| {
        code == Some(kind.code()) || details().any(|detail| detail["reason"] == kind.reason())
    };
    // Drafts of 1.0 answered with a problem document.
    let problem = error["type"].as_str().filter(|uri| uri.contains("a2a-protocol.org"));
    // 0.3 has no error format, and its Python SDK sends a message alone.
    let message = error["message"].as_str().filter(|_| question.version == Version::V03);
    let is_a2a = code.is_some()
        || problem.is_some()
        || details().any(|detail| detail["domain"] == "a2a-protocol.org")
        || (status == 500 && error["status"] == "INTERNAL")
        || (status == 500 && matches!(message, Some("Internal error" | "unknown exception")));
    let is_unsupported = is(ErrorKind::UnsupportedOperation)
        || problem.is_some_and(|uri| uri.contains("unsupported-operation"))
        || message == Some("This operation is not supported");

    if body.get("jsonrpc").is_some() {
        Answer::Foreign("it answers in JSON-RPC, not in HTTP+JSON".into())
    } else if is(ErrorKind::TaskNotFound) {
        Answer::Expected(format!("GET task answered \"task not found\" (HTTP {status}), as it should"))
    } else if is(ErrorKind::ExtensionRequired) {
        Answer::Expected(format!("GET task answered that an extension is required (HTTP {status})"))
    } else if is(ErrorKind::MethodNotFound) {
        Answer::Refused(format!("GET task got \"method not found\" (HTTP {status})"))
    } else if is(ErrorKind::VersionNotSupported) || code == Some(ErrorKind::InvalidRequest.code()) {
        Answer::Foreign(format!("A2A {} is refused with HTTP {status}", question.version.as_str()))
    } else if is_unsupported {
        Answer::Expected(format!("GET task answered \"unsupported operation\" (HTTP {status})"))
    } else if reply.status.is_success() && is_task(&body) {
        Answer::Expected("GET task answered with a task".into())
    } else if reply.status.is_success() && reply.body.trim_ascii() == b"null" {
        Answer::Expected("GET task answered that there is no task".into())
    } else {
        match question.read_plain(reply, &body) {
            Answer::Foreign(_) if is_a2a => {
                Answer::Unexpected(format!("GET task failed with an A2A error (HTTP {status})"))
            }
            answer => answer,
        }
    }
}
