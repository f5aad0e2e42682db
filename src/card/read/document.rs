//! Telling a card from other JSON, and finding its fields inside wrappers.

use serde_json::Value;

use super::fields::{Reader, entries, is_blank, items, peek, peek_any, peek_text};
use crate::card::text::{fold, same_key};
use crate::card::{Binding, Code, Refusal};

const WRAPPERS: &[&str] = &["agentCard", "agent", "card", "identity", "profile"];
const CARD_MARKS: &[&str] = &[
    "skills",
    "capabilities",
    "supportedInterfaces",
    "protocolVersion",
    "preferredTransport",
    "defaultInputModes",
    "defaultOutputModes",
    "securitySchemes",
];
const ROOT_FIELDS: &[&str] = &[
    "name",
    "description",
    "version",
    "url",
    "supportedInterfaces",
    "capabilities",
    "skills",
    "defaultInputModes",
    "defaultOutputModes",
    "provider",
    "protocolVersion",
    "preferredTransport",
    "additionalInterfaces",
    "documentationUrl",
    "iconUrl",
    "authentication",
    "securitySchemes",
    "security",
    "securityRequirements",
    "supportsAuthenticatedExtendedCard",
    "signatures",
];

/// A JSON object that passes for a card.
pub struct Document<'a> {
    pub root: &'a Value,
    wrappers: Vec<&'a Value>,
}

impl<'a> Document<'a> {
    pub fn recognise(reader: &mut Reader, root: &'a Value) -> Result<Self, Refusal> {
        let refuse = |what: &str| {
            let remedy = "give an agent card, which is an object with `name`, `skills` and `supportedInterfaces` or `url`";
            Err(Refusal::new(Code::NotACard, format!("this is {what}; {remedy}")))
        };
        if !root.is_object() {
            return refuse("not a JSON object");
        }
        let holders = std::iter::once(root).chain(peek(root, "a2a"));
        let wrappers = holders.flat_map(|holder| WRAPPERS.iter().filter_map(|key| peek(holder, key)));
        let wrappers = wrappers.filter(|value| value.is_object()).collect();
        let document = Self { root, wrappers };
        if let Some(what) = document.other_format() {
            return refuse(what);
        }
        for wrapper in &document.wrappers {
            reader.warn(
                Code::MisplacedField,
                wrapper,
                "a card has no wrapper; write its fields at the top level",
            );
        }
        Ok(document)
    }

    /// What this is instead, if it is no card.
    fn other_format(&self) -> Option<&'static str> {
        let has = |keys: &[&str]| self.peek_any(keys).is_some();
        if has(&["skills", "supportedInterfaces"]) {
            None
        } else if has(&["name_for_model"]) {
            Some("an AI plugin manifest")
        } else if has(&["openapi", "swagger"]) && has(&["paths"]) {
            Some("an OpenAPI description")
        } else if self.describes_mcp_server() {
            Some("the description of an MCP server")
        } else if has(CARD_MARKS) || (has(&["url"]) && has(&["authentication"])) {
            None
        } else if has(&["@context", "devDependencies", "scripts", "start_url"])
            || !has(&["description", "version", "tools"])
        {
            Some("JSON without the fields of an agent card")
        } else {
            None
        }
    }

    fn describes_mcp_server(&self) -> bool {
        let says_mcp = |value: &Value| {
            let name = value.as_str().or_else(|| peek_text(value, &["type", "name"])).unwrap_or_default();
            let folded = fold(name);
            !folded.contains("a2a")
                && (Binding::parse(name) == Binding::Mcp || folded == "modelcontextprotocol")
        };
        peek_any(self.root, &["serverInfo", "mcpServers", "mcpVersion", "remotes"]).is_some()
            || peek_any(self.root, &["protocol", "transport"]).is_some_and(says_mcp)
    }

    /// The top level, then its wrappers.
    pub fn layers(&self) -> impl Iterator<Item = &'a Value> {
        std::iter::once(self.root).chain(self.wrappers.iter().copied())
    }

    pub fn peek(&self, key: &str) -> Option<&'a Value> {
        self.layers().find_map(|layer| peek(layer, key))
    }

    pub fn peek_any(&self, keys: &[&str]) -> Option<&'a Value> {
        keys.iter().find_map(|key| self.peek(key))
    }

    pub fn field(&self, reader: &mut Reader, key: &str) -> Option<&'a Value> {
        self.layers().find_map(|layer| reader.field(layer, key))
    }

    /// A field, or else the first of the keys that people use in its place.
    pub fn field_or(&self, reader: &mut Reader, key: &str, others: &[&str]) -> Option<&'a Value> {
        self.field(reader, key).or_else(|| {
            let value = others.iter().filter_map(|other| self.peek(other)).find(|value| !is_blank(value))?;
            reader.misplaced(value, key);
            Some(value)
        })
    }

    /// Every value of a key, in whichever spelling and layer.
    pub fn all(&self, key: &str) -> impl Iterator<Item = &'a Value> {
        let fields = self.layers().flat_map(entries);
        fields
            .filter(move |(written, value)| same_key(written, key) && !value.is_null())
            .map(|(_, value)| value)
    }

    /// Remarks on what the canonical card does not carry.
    pub fn check_rest(&self, reader: &mut Reader) {
        for entry in self.field(reader, "signatures").map(items).unwrap_or_default() {
            if !(entry["protected"].is_string() && entry["signature"].is_string()) {
                let message = "this is not a JWS and was ignored; write `protected` and `signature`";
                reader.warn(Code::MalformedSignature, entry, message);
            }
        }
        reader.unknown_fields(self.root, ROOT_FIELDS);
    }
}
