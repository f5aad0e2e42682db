//! Printing for people and for scripts. Text from cards never acts on the terminal.

use std::io::{IsTerminal, Write};

use comfy_table::{ContentArrangement, Table};
use serde_json::Value;

use super::client;

/// Nobody reads standard output any more.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct Closed;

#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Print the registry's JSON, for scripts
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// Prints a reply as JSON, or else through `for_people`. With `--json`, a refusal's problem is printed too.
    pub fn print(
        self,
        reply: Result<Value, client::Error>,
        for_people: impl FnOnce(&Value) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        match &reply {
            Ok(value) | Err(client::Error::Refused { problem: value, .. }) if self.json => json(value)?,
            Ok(value) => for_people(value)?,
            Err(_) => {}
        }
        Ok(reply.map(drop)?)
    }
}

/// Controls, and the marks that reverse the direction of text.
fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn inert(c: char) -> char {
    match (is_active(c), c.is_whitespace()) {
        (false, _) => c,
        (true, true) => ' ',
        (true, false) => '\u{fffd}',
    }
}

/// One harmless line.
pub fn plain(text: &str) -> String {
    text.chars().map(inert).collect()
}

/// Prints text that is known to be harmless.
pub(super) fn write(text: &str) -> anyhow::Result<()> {
    written(writeln!(std::io::stdout(), "{text}"))
}

/// Prints a piece of running text at once, with its line breaks and tabs.
pub fn prose(text: &str) -> anyhow::Result<()> {
    let lines = text.replace("\r\n", "\n");
    let harmless = lines.chars().map(|c| if matches!(c, '\n' | '\t') { c } else { inert(c) });
    let mut out = std::io::stdout();
    written(out.write_all(String::from_iter(harmless).as_bytes()).and_then(|()| out.flush()))
}

fn written(outcome: std::io::Result<()>) -> anyhow::Result<()> {
    match outcome {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Err(Closed.into()),
        other => Ok(other?),
    }
}

pub fn line(text: impl AsRef<str>) -> anyhow::Result<()> {
    write(&plain(text.as_ref()))
}

/// A remark on standard error, which keeps standard output clean for scripts.
pub fn note(text: impl AsRef<str>) {
    writeln!(std::io::stderr(), "{}", plain(text.as_ref())).ok();
}

/// A remark of several lines. All but the first are indented, so that quoted text cannot pose as a remark.
pub fn paragraph(text: &str) {
    for (at, line) in text.lines().enumerate() {
        note(format!("{}{line}", if at == 0 { "" } else { "  " }));
    }
}

pub fn json(value: &Value) -> anyhow::Result<()> {
    write(&escaped(&format!("{value:#}")))
}

/// JSON escapes the lowest controls by itself; this escapes the rest.
pub fn escaped(json: &str) -> String {
    let mut text = String::with_capacity(json.len());
    for c in json.chars() {
        if is_active(c) && c != '\n' {
            text += &format!("\\u{:04x}", u32::from(c));
        } else {
            text.push(c);
        }
    }
    text
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> anyhow::Result<()> {
    let mut table = Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| plain(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    if let Some((width, _)) = terminal_size::terminal_size().filter(|_| std::io::stdout().is_terminal()) {
        table.set_width(width.0).set_content_arrangement(ContentArrangement::Dynamic);
    }
    write(&table.trim_fmt())
}

/// A JSON value as people read it: a list joined, and nothing for null.
pub fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn shortened(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

/// A card's warning in a linter's form.
pub fn finding(place: &str, warning: &Value) -> String {
    let [pointer, code, message] = ["pointer", "code", "message"].map(|member| text(&warning[member]));
    format!("{place}#{pointer}: warning[{code}]: {message}")
}
