//! Capability flags and extensions.

use serde_json::Value;

use super::document::Document;
use super::fields::{Reader, entries, exact, items, peek_text, words};
use crate::card::text::same_key;
use crate::card::{Capabilities, Code, Extension};

const MAX_EXTENSIONS: usize = 100;
const FIELDS: &[&str] =
    &["streaming", "pushNotifications", "extendedAgentCard", "stateTransitionHistory", "extensions"];
const EXTENDED_CARD_DRAFTS: &[&str] = &["supportsExtendedAgentCard", "supportsAuthenticatedExtendedCard"];

/// Whether a word under `capabilities` is one of A2A's own, and so not a skill.
pub fn is_flag(word: &str) -> bool {
    FIELDS.iter().chain(EXTENDED_CARD_DRAFTS).any(|field| same_key(word, field))
}

pub fn read(reader: &mut Reader, document: &Document) -> Capabilities {
    let value = document.field(reader, "capabilities");
    match value {
        None => reader.missing(document.root, "capabilities", "write `{}` if the agent has none"),
        Some(Value::Object(_)) => {}
        Some(other) => {
            reader.warn(Code::WrongType, other, "write an object of flags here, and abilities in `skills`")
        }
    }
    let value = value.unwrap_or(&Value::Null);
    let mut flag = |key: &str, others: &[&str]| {
        let is_listed = items(value).iter().filter_map(words).any(|word| same_key(word, key));
        reader.field_or(value, key, others).map_or(is_listed, |flag| reader.flag(flag))
    };
    let streaming = flag("streaming", &["supportsStreaming"]);
    let push_notifications = flag("pushNotifications", &["supportsPushNotifications"]);
    let extended = flag("extendedAgentCard", EXTENDED_CARD_DRAFTS);
    // Only 0.x has this flag, so it is checked and not kept.
    flag("stateTransitionHistory", &[]);
    let extended_at_root =
        document.field_or(reader, "supportsAuthenticatedExtendedCard", EXTENDED_CARD_DRAFTS);
    let capabilities = Capabilities {
        streaming,
        push_notifications,
        extended_agent_card: extended_at_root.is_some_and(|flag| reader.flag(flag)) || extended,
        extensions: extensions(reader, document, value).into(),
    };
    reader.unknown_fields(value, FIELDS);
    capabilities
}

fn extensions(reader: &mut Reader, document: &Document, capabilities: &Value) -> Vec<Extension> {
    let proper = reader.field(capabilities, "extensions");
    let at_root =
        document.peek("extensions").inspect(|value| reader.misplaced(value, "capabilities.extensions"));
    let mut found = Vec::new();
    for list in proper.into_iter().chain(at_root) {
        let listed = reader.list(list);
        if list.is_object() && peek_text(list, &["uri"]).is_none() {
            let by_uri = entries(list).filter(|(uri, _)| uri.contains(':'));
            found.extend(by_uri.filter_map(|(uri, entry)| extension(reader, Some(uri), entry)));
        } else {
            found.extend(listed.iter().filter_map(|entry| extension(reader, None, entry)));
        }
        if found.len() > MAX_EXTENSIONS {
            found.truncate(MAX_EXTENSIONS);
            reader.warn(
                Code::Truncated,
                list,
                format_args!("only {MAX_EXTENSIONS} extensions are kept; list fewer"),
            );
        }
    }
    exact(found)
}

fn extension(reader: &mut Reader, key: Option<&str>, entry: &Value) -> Option<Extension> {
    if !entry.is_object() {
        reader.warn(Code::WrongType, entry, "write an extension as an object with `uri`");
        return Some(Extension { uri: key.or(words(entry))?.trim().to_owned(), ..Extension::default() });
    }
    let uri = reader.field_or(entry, "uri", &["url", "id"]).and_then(words).or(key);
    let Some(uri) = uri else {
        reader.missing(entry, "uri", "the extension was ignored, so name it");
        return None;
    };
    let params = reader.field(entry, "params");
    if let Some(params) = params.filter(|params| !params.is_object()) {
        reader.warn(Code::WrongType, params, "this was ignored; write an object");
    }
    Some(Extension {
        uri: uri.trim().to_owned(),
        description: reader.text_field(entry, "description").unwrap_or_default().into_owned(),
        required: reader.field(entry, "required").is_some_and(|flag| reader.flag(flag)),
        params: params.filter(|params| params.is_object()).cloned(),
    })
}
