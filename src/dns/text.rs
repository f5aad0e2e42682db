//! TXT records. Text from a card never adds a key or an entry to one, and no string passes 255 bytes.

use std::borrow::Cow;
use std::sync::Arc;

use percent_encoding::percent_encode_byte;

use super::response::put_string;
use crate::app::Target;
use crate::model::{Agent, Kind};

const LONGEST_STRING: usize = 255;
/// Of `capabilities=`, so that any one record fits a TCP message.
const MOST_STRINGS: usize = 128;
const KEYS: [&str; 3] = ["url=", "version=", "capabilities="];

/// `url=`, `version=` and `capabilities=`.
pub fn describe(data: &mut Vec<u8>, target: &Target) {
    let [url, version, capabilities] = KEYS;
    let card = &target.instance.edition.card;
    put_long(data, &format!("{url}{}", escaped(&target.endpoint().interface.url, &[])));
    let shown = escaped(&card.version, &['%']);
    put_long(
        data,
        &format!("{version}{}", &shown[..shown.floor_char_boundary(LONGEST_STRING - version.len())]),
    );
    let before = data.len();
    let skills = card.skills.iter().map(|skill| escaped(&skill.id, &['%', ',']));
    lists(capabilities, skills).take(MOST_STRINGS).for_each(|list| put_string(data, list.as_bytes()));
    if data.len() == before {
        put_string(data, capabilities.as_bytes());
    }
}

/// AID's record, whose readers join its strings.
pub fn aid(protocol: Kind, url: &str) -> Vec<u8> {
    let url = escaped(url, &[';']);
    let mut data = Vec::new();
    put_long(&mut data, &format!("v=aid2;p={protocol};u={url}"));
    data
}

/// DNS-AID's index, as records of one string that are each a whole list.
pub fn index<'a>(agents: impl Iterator<Item = &'a Arc<Agent>>) -> impl Iterator<Item = Vec<u8>> {
    let entries = agents.map(|agent| format!("{}:{}", agent.id.name(), agent.record.kind));
    lists("agents=", entries).map(|list| {
        let mut data = Vec::new();
        put_string(&mut data, list.as_bytes());
        data
    })
}

/// Strings that each start with `key` and hold whole entries. An entry that fits no string is left out.
fn lists<T: AsRef<str>>(key: &'static str, entries: impl Iterator<Item = T>) -> impl Iterator<Item = String> {
    let mut entries =
        entries.filter(move |entry| key.len() + entry.as_ref().len() <= LONGEST_STRING).peekable();
    std::iter::from_fn(move || {
        let mut list = format!("{key}{}", entries.next()?.as_ref());
        while let Some(entry) = entries.next_if(|entry| list.len() + entry.as_ref().len() < LONGEST_STRING) {
            list.extend([",", entry.as_ref()]);
        }
        Some(list)
    })
}

/// Goes on in further strings, cut between characters and never just before what reads as a key.
fn put_long(data: &mut Vec<u8>, mut text: &str) {
    while !text.is_empty() {
        let mut end = text.floor_char_boundary(LONGEST_STRING);
        if KEYS.iter().any(|key| text[end..].starts_with(key)) {
            end = text.floor_char_boundary(end - 1);
        }
        put_string(data, &text.as_bytes()[..end]);
        text = &text[end..];
    }
}

/// With control characters and `separators` percent-encoded.
fn escaped<'a>(text: &'a str, separators: &[char]) -> Cow<'a, str> {
    let is_active = |c: char| c.is_control() || separators.contains(&c);
    if !text.contains(is_active) {
        return text.into();
    }
    let mut plain = String::new();
    for c in text.chars() {
        if is_active(c) {
            plain.extend(c.encode_utf8(&mut [0; 4]).bytes().map(percent_encode_byte));
        } else {
            plain.push(c);
        }
    }
    plain.into()
}
