//! Input and output modes, as media types.

use compact_str::CompactString;
use foldhash::{HashSet, HashSetExt};
use serde_json::Value;

use super::document::Document;
use super::fields::{Reader, exact, peek, peek_any};
use crate::card::text::fold;
use crate::card::{Code, Modes};

const MAX_MODES: usize = 100;

/// The card's default modes. Without any it takes text, as A2A 0.1 has it.
pub fn defaults(reader: &mut Reader, document: &Document, key: &'static str, others: &[&str]) -> Modes {
    let value = document.field_or(reader, key, others).or_else(|| {
        let capabilities = document.peek("capabilities")?;
        let mut holders = std::iter::once(capabilities).chain(peek(capabilities, "message"));
        let value = holders.find_map(|holder| peek(holder, key).or_else(|| peek_any(holder, others)))?;
        reader.misplaced(value, key);
        Some(value)
    });
    let modes = value.map(|value| read(reader, value)).unwrap_or_default();
    if modes.is_empty() {
        reader.missing_descriptive(document.root, key, "`text/plain` is assumed, so list the media types");
        return vec!["text/plain".into()].into();
    }
    modes
}

pub fn read(reader: &mut Reader, list: &Value) -> Modes {
    let mut modes: Vec<CompactString> = Vec::new();
    for item in reader.list(list) {
        let Some(mode) = reader.text(item) else { continue };
        if mode.contains('/') {
            modes.push(mode.as_ref().into());
            continue;
        }
        let known = media_type(&mode);
        // `text` is what the 0.1 specification itself writes.
        if !(reader.waives_descriptive_fields && known.is_some()) {
            let example = known.unwrap_or("text/plain");
            reader.warn(
                Code::LooseMode,
                item,
                format_args!("this is not a media type; write one such as `{example}`"),
            );
        }
        modes.push(known.unwrap_or(&mode).into());
    }
    if modes.len() > 1 {
        let mut seen = HashSet::with_capacity(modes.len());
        modes.retain(|mode| seen.insert(mode.clone()));
    }
    if modes.len() > MAX_MODES {
        modes.truncate(MAX_MODES);
        reader.warn(Code::Truncated, list, format_args!("only {MAX_MODES} modes are kept; use wildcards"));
    }
    exact(modes).into()
}

fn media_type(word: &str) -> Option<&'static str> {
    Some(match fold(word).as_str() {
        "text" | "txt" | "plaintext" | "string" => "text/plain",
        "json" | "data" => "application/json",
        "markdown" | "md" => "text/markdown",
        "html" => "text/html",
        "csv" => "text/csv",
        "xml" => "application/xml",
        "pdf" => "application/pdf",
        "sarif" => "application/sarif+json",
        "file" | "binary" => "application/octet-stream",
        "image" => "image/*",
        "audio" => "audio/*",
        "video" => "video/*",
        _ => return None,
    })
}
