//! Putting a card's text into code, where it has to stay text.

use std::fmt::Write;

use serde_json::Value;

/// One word for a POSIX shell. `text` is a URL or JSON from here, so it has nothing that a terminal acts on.
pub fn shell(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// A string literal that means the same in JSON, Python and TypeScript.
pub fn literal(text: &str) -> String {
    json(&text.into())
}

/// On one line, with every character escaped that is invisible or reorders what is shown.
pub fn json(value: &Value) -> String {
    let mut out = String::new();
    for c in value.to_string().chars() {
        if c.is_control()
            || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
        {
            write!(out, "\\u{:04x}", u32::from(c)).ok();
        } else {
            out.push(c);
        }
    }
    out
}
