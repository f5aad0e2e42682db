//! Telling what a fetched document is by its content, since servers' media types cannot be relied on.

use std::hash::{DefaultHasher, Hash, Hasher};

use bytes::Bytes;
use ring::digest::SHA256;
use serde::Deserialize;
use serde::de::IgnoredAny;
use url::Url;

use super::fetch::{Cause, Miss};
use super::harvest::EntryState;
use crate::card;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Manifest,
    ServerCard,
    /// Meant as an agent card, or JSON too broken to tell.
    Card,
    /// A web page, an error body, or the like.
    Other,
}

#[derive(Deserialize)]
struct Telltales {
    entries: Option<IgnoredAny>,
    remotes: Option<IgnoredAny>,
    #[serde(rename = "$schema")]
    schema: Option<serde_json::Value>,
    name: Option<IgnoredAny>,
    skills: Option<IgnoredAny>,
}

pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

pub fn shape(bytes: &[u8]) -> Shape {
    let bytes = without_bom(bytes).trim_ascii_start();
    if !bytes.starts_with(b"{") {
        return Shape::Other;
    }
    let Ok(has) = serde_json::from_slice::<Telltales>(bytes) else { return Shape::Card };
    let schema = has.schema.as_ref().and_then(|schema| schema.as_str()).unwrap_or_default();
    if has.skills.is_some() {
        Shape::Card
    } else if has.entries.is_some() {
        Shape::Manifest
    } else if has.remotes.is_some() || schema.contains("modelcontextprotocol") {
        Shape::ServerCard
    } else if has.name.is_some() {
        Shape::Card
    } else {
        Shape::Other
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fingerprint {
    /// The SHA-256 of the bytes, by which the registry knows a card too.
    pub digest: [u8; 32],
    /// A hash of where they came from, which decides the canonical card together with them.
    base: u64,
    /// Of the name, version and endpoints, which two copies of a card share however they are formatted.
    pub agent: u64,
}

/// Bytes that `card::read` accepts.
#[derive(Clone, Debug)]
pub struct ValidCard {
    pub state: EntryState,
    pub fingerprint: Fingerprint,
}

impl ValidCard {
    pub fn read(bytes: Bytes, base: &Url) -> Result<Self, Miss> {
        let card = match card::read(&bytes, Some(base)) {
            Ok(reading) => reading.card,
            Err(refusal) => {
                let cause = if shape(&bytes) == Shape::Other { Cause::Foreign } else { Cause::Invalid };
                return Err(Miss::new(cause, refusal));
            }
        };
        let mut agent = DefaultHasher::new();
        (&card.name, &card.version).hash(&mut agent);
        card.interfaces.iter().for_each(|interface| interface.url.hash(&mut agent));

        let mut digest = [0; 32];
        digest.copy_from_slice(ring::digest::digest(&SHA256, &bytes).as_ref());
        let mut place = DefaultHasher::new();
        base.hash(&mut place);

        Ok(Self {
            state: EntryState::Fetched { bytes, base: base.clone() },
            fingerprint: Fingerprint { digest, base: place.finish(), agent: agent.finish() },
        })
    }

    pub fn unchanged(fingerprint: Fingerprint) -> Self {
        Self { state: EntryState::Unchanged, fingerprint }
    }
}
