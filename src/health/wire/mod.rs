//! Asks an endpoint for a task that does not exist. A2A has no ping, and "task not found" shows that A2A
//! code answered without starting any work. Each binding builds the question and reads the reply, without I/O.

pub mod grpc;
pub mod jsonrpc;
pub mod rest;

use serde_json::Value;
use url::Url;

use crate::egress::{Reply, Request};
use crate::protocol::a2a::Version;

/// How one binding puts the question and reads the answer.
pub struct Wire {
    pub request: fn(Url, &Question) -> Request,
    pub read: fn(&Reply, &Question) -> Answer,
    /// The interface's URL that would have led straight to where redirects ended.
    pub interface_url: fn(&Url, &Question) -> Option<Url>,
}

pub struct Question<'a> {
    pub version: Version,
    pub task: String,
    /// Only 1.0 has tenants.
    pub tenant: Option<&'a str>,
}

/// Ways to say it, in letters alone.
const NO_SUCH_TASK: &[&str] = &[
    "tasknotfound",
    "taskwasnotfound",
    "taskisnotfound",
    "taskcouldnotbefound",
    "taskcannotbefound",
    "taskdoesnotexist",
    "taskdoesntexist",
    "tasknotexist",
    "notaskwith",
    "nosuchtask",
    "notaskfound",
    "unknowntask",
    "notfindtask",
    "notfoundtask",
];
const UNSUPPORTED_OPERATION: &[&str] =
    &["unsupportedoperation", "operationisnotsupported", "operationnotsupported"];
const NO_SUCH_METHOD: &[&str] =
    &["methodnotfound", "unknownmethod", "unsupportedmethod", "methodnotsupported"];
/// An error that says so is short. A longer document may well mention the words in passing.
const LONGEST_ERROR: usize = 4096;

impl Question<'_> {
    /// Whether an error says so in any spelling: `Task not found`, `TaskNotFoundError`, `task with id <id> not found`.
    /// A complaint about the route or the method does not count.
    fn says_task_not_found(&self, error: &str) -> bool {
        self.says(NO_SUCH_TASK, error)
    }

    fn says(&self, phrases: &[&str], error: &str) -> bool {
        let mut letters =
            error.to_ascii_lowercase().replace(&self.task, "").replace("tasks/get", "").replace("tasks/", "");
        letters.retain(|c| c.is_ascii_alphabetic());
        let letters = letters.replace("gettask", "").replace("taskid", "task");
        let forms = [letters.replace("withid", ""), letters];
        error.len() <= LONGEST_ERROR
            && phrases.iter().any(|words| forms.iter().any(|form| form.contains(words)))
    }

    /// Reads a reply that is in none of A2A's formats.
    fn read_plain(&self, reply: &Reply, body: &Value) -> Answer {
        let status = reply.status.as_u16();
        let remark = ["error", "detail", "message"].into_iter().find_map(|member| body.get(member));
        let error = if reply.status.is_success() { remark.unwrap_or(&Value::Null) } else { body };
        let says_so = |text: &str| self.says_task_not_found(text);
        // API gateways say the same of a route that they do not know, but with a 404.
        let is_from_handler = reply.status.is_success() || body["jsonrpc"] == "2.0";
        let is_plain_text = reply.header("content-type").is_some_and(|kind| kind.starts_with("text/plain"));
        if says_so(&error.to_string()) {
            Answer::Expected(format!("it answered \"task not found\" in words (HTTP {status})"))
        } else if is_from_handler && self.says(NO_SUCH_METHOD, &error.to_string()) {
            Answer::Refused(format!("\"method not found\" in words (HTTP {status})"))
        } else if matches!(status, 400 | 422 | 501) && (body.is_object() || body.is_array()) {
            Answer::Refused(format!("HTTP {status} in JSON"))
        } else if status == 404 && is_plain_text && says_so(&String::from_utf8_lossy(&reply.body)) {
            Answer::Refused("HTTP 404 in plain text, about a task".into())
        } else {
            Answer::not_a2a(reply)
        }
    }
}

/// What a reply shows, with the evidence.
pub enum Answer {
    /// What a working agent says.
    Expected(String),
    /// Credentials are wanted. `in_a2a` if it was A2A code that said so.
    Protected { code: String, in_a2a: bool },
    /// The server takes calls of this kind, but not this question. It may be an agent that only takes messages.
    Refused(String),
    /// An A2A error that a working agent does not give.
    Unexpected(String),
    /// Not A2A, or not this version or binding of it.
    Foreign(String),
}

impl Answer {
    fn not_a2a(reply: &Reply) -> Self {
        Self::Foreign(format!("{}, but not an A2A reply", describe(reply)))
    }
}

/// A reply's status and the kind of its body. Only fixed words are used, since a header could say anything.
pub fn describe(reply: &Reply) -> String {
    let media_type = reply.header("content-type").unwrap_or_default().to_ascii_lowercase();
    let kinds =
        [("json", " in JSON"), ("html", " in HTML"), ("xml", " in XML"), ("text/plain", " in plain text")];
    let kind = kinds.iter().find(|(word, _)| media_type.contains(word)).map_or("", |(_, kind)| kind);
    format!("HTTP {}{}", reply.status.as_u16(), if reply.body.is_empty() { " without a body" } else { kind })
}

fn is_task(value: &Value) -> bool {
    let task = value.get("task").unwrap_or(value);
    task["status"].get("state").is_some() || task["kind"] == "task"
}

fn is_message(value: &Value) -> bool {
    let message = value.get("message").unwrap_or(value);
    message["parts"].is_array() && message["role"].is_string()
}
