//! Bytes to JSON within the limits, naming the cause of a near miss.

use serde_json::Value;

use crate::card::{Code, Refusal};

/// The largest card that is read.
pub const MAX_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 64;

pub fn parse(bytes: &[u8]) -> Result<Value, Refusal> {
    if bytes.len() > MAX_BYTES {
        let message =
            "the card is larger than the limit of 1 MiB; shorten it, and link to long documentation";
        return Err(Refusal::new(Code::CardTooLarge, message));
    }
    let bytes = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes);
    let value = serde_json::from_slice(bytes).map_err(|error| explain(bytes, &error))?;
    if exceeds(&value, MAX_DEPTH) { Err(too_deep()) } else { Ok(value) }
}

fn exceeds(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels == 0 || items.iter().any(|item| exceeds(item, levels - 1)),
        Value::Object(fields) => levels == 0 || fields.values().any(|item| exceeds(item, levels - 1)),
        _ => false,
    }
}

fn too_deep() -> Refusal {
    Refusal::new(Code::TooDeep, format!("the card is nested more than {MAX_DEPTH} levels deep; flatten it"))
}

fn explain(bytes: &[u8], error: &serde_json::Error) -> Refusal {
    if matches!(bytes, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [b'{', 0, ..] | [0, b'{', ..]) {
        return Refusal::new(Code::NotUtf8, "the card is encoded as UTF-16; save it as UTF-8");
    }
    if let Err(error) = std::str::from_utf8(bytes) {
        let message = format!("the card is not UTF-8 from byte {}; save it as UTF-8", error.valid_up_to());
        return Refusal::new(Code::NotUtf8, message);
    }
    let cause = error.to_string();
    if cause.starts_with("recursion limit") {
        return too_deep();
    }
    let line = bytes.split(|&byte| byte == b'\n').nth(error.line().saturating_sub(1));
    let culprit = line.and_then(|line| line.get(error.column().saturating_sub(1)));
    let message = match (bytes.trim_ascii_start().first(), culprit) {
        (None, _) => "the card is empty; send its JSON".to_owned(),
        (Some(b'<'), _) => {
            "this is HTML or XML, not JSON; check that the address leads to the card itself".to_owned()
        }
        (Some(b'`'), _) => "the card is inside a Markdown fence; remove the lines of backticks".to_owned(),
        _ if cause.starts_with("trailing comma") => {
            format!("the card is not JSON: {cause}; remove that comma")
        }
        _ if error.is_eof() => format!("the card is not JSON: {cause}; check that it is complete"),
        (_, Some(b'/' | b'#')) => format!("the card is not JSON: {cause}; remove the comment"),
        (_, Some(b'\'' | 0xE2)) => format!("the card is not JSON: {cause}; use straight double quotes"),
        _ => format!("the card is not JSON: {cause}; correct it there"),
    };
    Refusal::new(Code::NotJson, message)
}
