//! Which generation a card's shape belongs to, and which protocol version it declares.

use compact_str::{CompactString, format_compact};
use serde_json::Value;

use super::document::Document;
use super::fields::{Reader, entries, is_blank, items, peek, peek_text};
use crate::card::{Binding, Code, Generation};

const VERSION_KEYS: &[&str] =
    &["protocolVersions", "a2aVersion", "a2aProtocolVersion", "agentProtocolVersion"];
const FIELDS_SINCE_02: &[&str] = &[
    "securitySchemes",
    "security",
    "preferredTransport",
    "additionalInterfaces",
    "iconUrl",
    "supportsAuthenticatedExtendedCard",
];

pub struct Shape {
    pub generation: Generation,
    /// The protocol version at the top level, as major and minor.
    pub declared: Option<CompactString>,
    /// Something marks the card as 0.1, beyond its lacking what later generations require.
    pub is_plainly_01: bool,
}

pub fn detect(reader: &mut Reader, document: &Document) -> Shape {
    let written = document.field_or(reader, "protocolVersion", VERSION_KEYS);
    let binding = document.peek("preferredTransport").and_then(Value::as_str).map(Binding::parse);
    let declared =
        written.and_then(|value| protocol_version(reader, items(value).first()?, binding.as_ref()));
    let has = |key| document.peek(key).is_some_and(|value| !is_blank(value));
    let generation = match declared.as_deref() {
        _ if has("supportedInterfaces") && has("url") => Generation::Hybrid,
        _ if has("supportedInterfaces") => Generation::V1,
        Some("0.1") => Generation::V01,
        Some("0.2") => Generation::V02,
        Some(_) => Generation::V03,
        None => undeclared(document),
    };
    if let (Some(value), Some(version)) = (written, &declared) {
        if generation == Generation::V1 {
            reader.misplaced(value, "supportedInterfaces[].protocolVersion");
        } else if generation == Generation::V03 && version.starts_with("1.") {
            let message =
                "the card claims A2A 1.x in the shape of 0.3; list its endpoint in `supportedInterfaces`";
            reader.warn(Code::ProtocolVersion, value, message);
        }
    }
    let is_plainly_01 = generation == Generation::V01 && (declared.is_some() || has("authentication"));
    Shape { generation, declared, is_plainly_01 }
}

fn undeclared(document: &Document) -> Generation {
    let has = |key: &&str| document.peek(key).is_some();
    let skills = document.peek("skills").map(items).unwrap_or_default();
    let is_03_scheme = |(_, scheme): (&str, &Value)| {
        peek_text(scheme, &["type"]) == Some("mutualTLS") || peek(scheme, "oauth2MetadataUrl").is_some()
    };
    if has(&"signatures")
        || skills.iter().any(|skill| peek(skill, "security").is_some())
        || document.peek("securitySchemes").is_some_and(|schemes| entries(schemes).any(is_03_scheme))
    {
        return Generation::V03;
    }
    let has_extensions =
        document.peek("capabilities").is_some_and(|flags| peek(flags, "extensions").is_some());
    let is_complete = ["description", "defaultInputModes", "defaultOutputModes"].iter().all(has)
        && skills.iter().all(|skill| peek(skill, "description").is_some() && peek(skill, "tags").is_some());
    if FIELDS_SINCE_02.iter().any(has) || has_extensions || (is_complete && !has(&"authentication")) {
        Generation::V02
    } else {
        Generation::V01
    }
}

pub fn is_date(version: &str) -> bool {
    version.len() <= 32 && version.starts_with("20")
}

/// Major and minor of an A2A version. MCP's versions are dates, and stay as written.
pub fn protocol_version(
    reader: &mut Reader,
    value: &Value,
    binding: Option<&Binding>,
) -> Option<CompactString> {
    let text = reader.text(value)?;
    if binding == Some(&Binding::Mcp) && is_date(&text) {
        return Some(text.as_ref().into());
    }
    let number = ["a2a/", "A2A/"].iter().find_map(|prefix| text.strip_prefix(prefix)).unwrap_or(&text);
    let version = crate::card::semver(number)
        .filter(|version| version.major < 10 && (version.major, version.minor) > (0, 0));
    if version.is_none() {
        let message = "this is not an A2A version and was ignored; write one such as `1.0` or `0.3.0`";
        reader.warn(Code::ProtocolVersion, value, message);
    }
    version.map(|version| format_compact!("{}.{}", version.major, version.minor))
}
