//! An MCP server as an A2A agent: its card, the tool call that a message stands for, and the answer to it.

use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};
use serde_json::{Map, Value, json};

use super::rights::Rights;
use super::schema::{Argument, arguments};
use super::tool_call::{MOST_VALUES, ToolCall};
use crate::card::{Card, Skill};
use crate::model::{Agent, Caller, fold, input_schema, retain_input_schemas};
use crate::protocol::a2a::{Content, Event, Message, Part, Role, State, Status, Task, new_id};
use crate::protocol::mcp::exact;
use crate::protocol::{Json, count_values};
use crate::relay::admit::Ingress;
use crate::relay::transport::Link;

/// The most tools that an answer lists.
const MOST_LISTED: usize = 100;

/// The tools of one instance that one caller may use.
pub struct Toolbox {
    rights: Rights,
    /// The one tool that a skill's URL leads to.
    only: Option<String>,
}

/// Why a message calls no tool. The text says how to call.
pub enum Unclear {
    /// It names none.
    Asks(String),
    /// It names one that the caller cannot use, or has bad arguments.
    Wrong(String),
}

impl Toolbox {
    pub fn new(ingress: &Ingress, link: &Link) -> Self {
        Self { rights: Rights::new(ingress, link), only: ingress.address.named_skill().map(Into::into) }
    }

    fn tools(&self) -> impl Iterator<Item = &Skill> {
        let is_meant = |tool: &Skill| {
            self.only
                .as_ref()
                .is_none_or(|only| [&tool.id, &tool.name].iter().any(|it| fold(it) == fold(only)))
        };
        self.rights.card().skills.iter().filter(move |tool| is_meant(tool) && self.rights.permit(&tool.id))
    }

    /// `None` for a tool that the caller may not use here. `arguments` is an object or null, of about `bytes`.
    pub fn call(&self, name: &str, mut arguments: Value, bytes: usize) -> Option<ToolCall> {
        let is_open = if self.only.is_some() {
            self.tools().any(|tool| tool.id == name)
        } else {
            self.rights.permit(name)
        };
        if arguments.is_null() {
            arguments = json!({});
        }
        is_open.then(|| ToolCall { name: name.into(), arguments, bytes, progress: None })
    }

    /// What a caller is told of a tool that is not there, or not for that caller.
    pub fn lacks(&self, name: &str) -> String {
        format!("There is no tool {name:.100} that you may use. {}", self.manual())
    }

    /// The call that `message` stands for, whose size is about `bytes`.
    pub fn read(&self, message: &Message, bytes: usize) -> Result<ToolCall, Unclear> {
        for part in &message.parts {
            let json = match &part.content {
                Content::Data(data) => data.as_str().into(),
                // Many clients can send nothing but text.
                Content::Text(text) => text.text().unwrap_or_default(),
                _ => continue,
            };
            if !(json.trim_start().starts_with('{') && json.contains(r#""tool""#)) {
                continue;
            }
            if count_values(json.as_bytes()) > MOST_VALUES {
                return Err(Unclear::Wrong(format!(
                    "The call has more than {MOST_VALUES} JSON values. Send less at once."
                )));
            }
            if let Some(call) = exact::parse(&json).ok().filter(|call| call.get("tool").is_some()) {
                return self.read_data(call, bytes);
            }
        }
        self.read_text(&message.text(), bytes).ok_or_else(|| Unclear::Asks(self.manual()))
    }

    /// `call` is an object with `tool` and `arguments`.
    fn read_data(&self, mut call: Value, bytes: usize) -> Result<ToolCall, Unclear> {
        // Arguments under another name would be dropped, and the tool would run without them.
        let mut members = call.as_object().into_iter().flat_map(Map::keys);
        if let Some(stray) = members.find(|member| !matches!(member.as_str(), "tool" | "arguments")) {
            return Err(Unclear::Wrong(format!("`{stray:.100}` has no place in a call. {}", self.manual())));
        }
        let mut arguments = call["arguments"].take();
        if !(arguments.is_object() || arguments.is_null()) {
            return Err(Unclear::Wrong(format!("`arguments` has to be an object. {}", self.manual())));
        }
        restore_integers(&mut arguments);
        let name = call["tool"].as_str().unwrap_or_default();
        self.call(name, arguments, bytes).ok_or_else(|| Unclear::Wrong(self.lacks(name)))
    }

    /// Plain text is the argument of a sole tool that needs one string.
    fn read_text(&self, text: &str, bytes: usize) -> Option<ToolCall> {
        let [tool] = Vec::from_iter(self.tools().take(2))[..] else { return None };
        let all = arguments(input_schema(self.rights.card(), &tool.id)?);
        let needed = Vec::from_iter(all.iter().filter(|argument| argument.is_required || all.len() == 1));
        let [only] = needed[..] else { return None };
        (only.kind() == "string" && !text.trim().is_empty())
            .then(|| self.call(&tool.id, json!({only.name: text}), bytes))?
    }

    fn manual(&self) -> String {
        let mut lines = vec![format!(
            r#"Call a tool of {} with {{"tool": NAME, "arguments": {{…}}}}. Its tools:"#,
            self.rights.server.id
        )];
        lines.extend(self.tools().take(MOST_LISTED).map(|tool| {
            let all = input_schema(self.rights.card(), &tool.id).map(arguments);
            let list = all.map_or_else(
                || "…".into(),
                |all| Vec::from_iter(all.iter().map(Argument::signature)).join(", "),
            );
            let line = format!("- {}({list}) {:.200}", tool.id, tool.description);
            Vec::from_iter(line.split_whitespace()).join(" ")
        }));
        lines.join("\n")
    }
}

/// Protobuf clients send every number as a float, which a strict server refuses for an integer.
fn restore_integers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(restore_integers),
        Value::Object(members) => members.values_mut().for_each(restore_integers),
        Value::Number(number) if number.is_f64() => {
            let whole = number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < 9e15);
            *number = whole.map_or_else(|| number.clone(), |whole| (whole as i64).into());
        }
        _ => {}
    }
}

/// Leaves in a server's card the tools that `caller` may use, each with an example of its data part.
pub fn describe_tools(card: &mut Card, server: &Agent, caller: &Caller) {
    card.skills.retain(|tool| caller.may_use_tool(server, &tool.id));
    retain_input_schemas(card);
    let examples = Vec::from_iter(card.skills.iter().map(|tool| {
        let all = input_schema(card, &tool.id).map(arguments).unwrap_or_default();
        let needed = all.iter().filter(|it| it.is_required).map(|it| (it.name.to_owned(), it.example()));
        json!({"tool": tool.id, "arguments": Map::from_iter(needed)}).to_string()
    }));
    card.skills.iter_mut().zip(examples).for_each(|(tool, example)| tool.examples.insert(0, example));
    card.input_modes = vec!["application/json".into(), "text/plain".into()].into();
}

/// A message for a result or a question, and a task that has ended for a failure, since a message cannot fail.
pub fn answer(result: Result<CallToolResult, Unclear>, context: Option<String>) -> Event {
    let (parts, failure) = match result {
        Ok(result) => {
            let data = result.structured_content.as_ref().map(exact::data_part);
            let mut parts = Vec::from_iter(result.content.into_iter().filter_map(part).chain(data));
            if parts.is_empty() {
                parts.push(Part::text(""));
            }
            (parts, (result.is_error == Some(true)).then_some(State::Failed))
        }
        Err(Unclear::Asks(manual)) => (vec![Part::text(&manual)], None),
        Err(Unclear::Wrong(manual)) => (vec![Part::text(&manual)], Some(State::Rejected)),
    };
    let context_id = context.or_else(|| Some(new_id()));
    let message = Message { context_id: context_id.clone(), ..Message::new(Role::Agent, parts) };
    let Some(state) = failure else { return Event::Message(message) };
    let status = Status { state, message: Some(Box::new(message)), ..Status::default() };
    Event::Task(Task { id: new_id(), context_id, status, ..Task::default() })
}

fn part(block: ContentBlock) -> Option<Part> {
    let file = |content, media_type, filename| Part { media_type, filename, ..Part::new(content) };
    let bytes = |base64: &str| Content::Bytes(Json::string(base64));
    Some(match block {
        ContentBlock::Text(text) => Part::text(&text.text),
        ContentBlock::Image(image) => file(bytes(&image.data), Some(image.mime_type), None),
        ContentBlock::Audio(audio) => file(bytes(&audio.data), Some(audio.mime_type), None),
        ContentBlock::ResourceLink(link) => {
            file(Content::Url(Json::string(&link.uri)), link.mime_type, Some(link.name))
        }
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { text, .. } => Part::text(&text),
            ResourceContents::BlobResourceContents { uri, blob, mime_type, .. } => {
                file(bytes(&blob), mime_type, uri.rsplit('/').next().map(Into::into))
            }
            _ => return None,
        },
        _ => return None,
    })
}
