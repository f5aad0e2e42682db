//! Lenient access to fields: key spellings, nulls and values of the wrong type, each noted where it stands.

use std::borrow::Cow;
use std::fmt::Display;

use foldhash::{HashMap, HashSet};
use serde_json::Value;

use crate::card::text::{clip, fold, pointer_step, same_key};
use crate::card::{Code, Warning};

const MAX_WARNINGS: usize = 100;
/// So that one fault repeated in every skill does not crowd out the others.
const MAX_WARNINGS_PER_CODE: usize = 20;
const MAX_POINTER_STEP: usize = 100;

/// Collects findings while the steps read one document.
#[derive(Default)]
pub struct Reader {
    notes: Vec<Note>,
    overflowed: bool,
    pub holds_secret: bool,
    /// A2A 0.1 and MCP do not require descriptions, tags, modes or a provider's address.
    pub waives_descriptive_fields: bool,
}

/// A warning that knows its value by address. Pointers are spelled out at the end, so a clean card pays nothing.
struct Note {
    code: Code,
    place: *const Value,
    missing_key: Option<&'static str>,
    message: String,
}

/// A field in any spelling, without a note. Null counts as absent. Of several spellings, one that holds
/// something wins, and then the proper one.
pub fn peek<'a>(object: &'a Value, key: &str) -> Option<&'a Value> {
    let rank = |(written, value): (&str, &Value)| (is_blank(value), written != key);
    let mut best = None;
    for (written, value) in object.as_object()? {
        if same_key(written, key)
            && !value.is_null()
            && best.is_none_or(|best| rank((written, value)) < rank(best))
        {
            best = Some((written.as_str(), value));
        }
    }
    best.map(|(_, value)| value)
}

pub fn peek_any<'a>(object: &'a Value, keys: &[&str]) -> Option<&'a Value> {
    keys.iter().find_map(|key| peek(object, key))
}

/// The first of these fields that holds text.
pub fn peek_text<'a>(object: &'a Value, keys: &[&str]) -> Option<&'a str> {
    keys.iter().find_map(|key| words(peek(object, key)?))
}

/// A string that is not blank, trimmed.
pub fn words(value: &Value) -> Option<&str> {
    value.as_str().map(str::trim).filter(|text| !text.is_empty())
}

pub fn entries(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    object.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value))
}

/// A list's items, or a lone value as a list of one.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

pub fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.trim().is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// A flag in any of the ways that people write one.
pub fn truth(value: &Value) -> Option<bool> {
    match value {
        Value::Bool(flag) => Some(*flag),
        Value::Number(number) => Some(number.as_f64() != Some(0.0)),
        Value::String(text) => match fold(text).as_str() {
            "true" | "yes" | "on" | "1" | "enabled" | "supported" | "required" => Some(true),
            "false" | "no" | "off" | "0" | "disabled" | "optional" | "notrequired" => Some(false),
            _ => None,
        },
        _ => None,
    }
}

impl Reader {
    pub fn warn(&mut self, code: Code, place: &Value, message: impl Display) {
        self.note(code, place, None, message);
    }

    /// Notes that `object` lacks a required field.
    pub fn missing(&mut self, object: &Value, key: &'static str, remedy: &str) {
        self.note(Code::MissingField, object, Some(key), format_args!("`{key}` is missing; {remedy}"));
    }

    /// The same, for a field that has been required only since A2A 0.2.
    pub fn missing_descriptive(&mut self, object: &Value, key: &'static str, remedy: &str) {
        if !self.waives_descriptive_fields {
            self.missing(object, key, remedy);
        }
    }

    pub fn misplaced(&mut self, place: &Value, proper: &str) {
        self.warn(Code::MisplacedField, place, format_args!("this was read as `{proper}`; write it there"));
    }

    /// Takes over some of another reader's findings, all at one place.
    pub fn adopt(&mut self, other: Self, place: &Value, codes: &[Code]) {
        self.holds_secret |= other.holds_secret;
        for note in other.notes.into_iter().filter(|note| codes.contains(&note.code)) {
            self.warn(note.code, place, note.message);
        }
    }

    fn note(
        &mut self,
        code: Code,
        place: *const Value,
        missing_key: Option<&'static str>,
        message: impl Display,
    ) {
        let alike = || self.notes.iter().filter(|note| note.code == code);
        if alike().any(|note| note.place == place && note.missing_key == missing_key) {
            return;
        }
        if alike().count() >= MAX_WARNINGS_PER_CODE || self.notes.len() >= MAX_WARNINGS {
            self.overflowed = true;
        } else {
            self.notes.push(Note { code, place, missing_key, message: message.to_string() });
        }
    }

    /// What [`peek`] gives, with a note on each spelling that is not proper.
    pub fn field<'a>(&mut self, object: &'a Value, key: &str) -> Option<&'a Value> {
        let mut spellings = entries(object).filter(|(written, _)| same_key(written, key)).peekable();
        let chosen = spellings.peek().and_then(|_| peek(object, key));
        for (written, value) in spellings {
            if value.is_null() {
                self.warn(
                    Code::NullValue,
                    value,
                    format_args!("`{key}` is null; give it a value or leave it out"),
                );
            } else if !chosen.is_some_and(|chosen| std::ptr::eq(chosen, value)) {
                self.warn(
                    Code::DuplicateKey,
                    value,
                    format_args!("this repeats `{key}` and was ignored; remove it"),
                );
            } else if written != key {
                self.warn(Code::KeySpelling, value, format_args!("spell this key `{key}`"));
            }
        }
        chosen
    }

    /// A field, or else the first of the keys that people use in its place.
    pub fn field_or<'a>(&mut self, object: &'a Value, key: &str, others: &[&str]) -> Option<&'a Value> {
        self.field(object, key).or_else(|| {
            let value = peek_any(object, others)?;
            self.misplaced(value, key);
            Some(value)
        })
    }

    pub fn text<'a>(&mut self, value: &'a Value) -> Option<Cow<'a, str>> {
        match value {
            Value::String(_) => words(value).map(Cow::Borrowed),
            Value::Number(number) => {
                self.warn(Code::WrongType, value, "this is a number; write it as a string");
                Some(number.to_string().into())
            }
            _ => {
                self.warn(Code::WrongType, value, "this was ignored; write a string");
                None
            }
        }
    }

    pub fn text_field<'a>(&mut self, object: &'a Value, key: &str) -> Option<Cow<'a, str>> {
        let value = self.field(object, key)?;
        self.text(value)
    }

    pub fn flag(&mut self, value: &Value) -> bool {
        if !value.is_boolean() {
            self.warn(Code::WrongType, value, "write `true` or `false`, without quotes");
        }
        truth(peek_any(value, &["supported", "enabled"]).unwrap_or(value)).unwrap_or(false)
    }

    pub fn list<'a>(&mut self, value: &'a Value) -> &'a [Value] {
        if !value.is_array() {
            self.warn(Code::WrongType, value, "write a list here");
        }
        items(value)
    }

    /// A list of strings. A lone string is split at its commas.
    pub fn texts<T: for<'t> From<&'t str>>(&mut self, value: &Value) -> Vec<T> {
        let listed = self.list(value);
        exact(match value {
            Value::String(text) => {
                text.split(',').map(str::trim).filter(|part| !part.is_empty()).map(T::from).collect()
            }
            _ => listed.iter().filter_map(|item| self.text(item)).map(|text| T::from(&text)).collect(),
        })
    }

    /// Notes the keys of `object` that no generation defines and no step has remarked on.
    pub fn unknown_fields(&mut self, object: &Value, known: &[&str]) {
        for (key, value) in entries(object) {
            if known.contains(&key) || known.iter().any(|known| same_key(key, known)) {
                continue;
            }
            if !self.notes.iter().any(|note| std::ptr::eq(note.place, value)) {
                let message =
                    "A2A has no such field, so clients do not get it; remove it or use an extension";
                self.warn(Code::UnknownField, value, message);
            }
        }
    }

    pub fn finish(&mut self, root: &Value) -> Vec<Warning> {
        if self.notes.is_empty() {
            return Vec::new();
        }
        let wanted = self.notes.iter().map(|note| note.place).collect();
        let mut pointers = HashMap::default();
        locate(root, &mut Vec::new(), &wanted, &mut pointers);
        let mut warnings: Vec<_> = (self.notes.drain(..))
            .map(|note| {
                let place = pointers.get(&note.place).map_or("", String::as_str);
                let pointer =
                    note.missing_key.map_or_else(|| place.to_owned(), |key| format!("{place}/{key}"));
                Warning::new(note.code, pointer, note.message)
            })
            .collect();
        if self.overflowed {
            warnings.push(Warning::new(
                Code::Truncated,
                "",
                "there are more warnings; fix these to see them",
            ));
        }
        exact(warnings)
    }
}

enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

fn locate<'a>(
    value: &'a Value,
    path: &mut Vec<Step<'a>>,
    wanted: &HashSet<*const Value>,
    pointers: &mut HashMap<*const Value, String>,
) {
    if wanted.contains(&std::ptr::from_ref(value)) {
        // An absurdly long key ends the pointer at its parent, which keeps it valid and small.
        let steps = path.iter().map_while(|step| match step {
            Step::Key(key) => {
                (clip(key, MAX_POINTER_STEP) == *key).then(|| format!("/{}", pointer_step(key)))
            }
            Step::Index(index) => Some(format!("/{index}")),
        });
        pointers.insert(value, steps.collect());
    }
    let listed =
        value.as_array().into_iter().flatten().enumerate().map(|(index, item)| (Step::Index(index), item));
    for (step, child) in listed.chain(entries(value).map(|(key, item)| (Step::Key(key), item))) {
        path.push(step);
        locate(child, path, wanted, pointers);
        path.pop();
    }
}

/// Gives back spare capacity, since every card stays in memory.
pub fn exact<T>(mut items: Vec<T>) -> Vec<T> {
    if items.len() == items.capacity() {
        return items;
    }
    // The allocator answers `shrink_to_fit` with the same block, unless that frees over half of it.
    let mut exact = Vec::with_capacity(items.len());
    exact.append(&mut items);
    exact
}
