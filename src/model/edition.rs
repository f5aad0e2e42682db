//! One card of an agent, read, with all that lookups need worked out once.

use std::sync::{Arc, OnceLock};

use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use thin_vec::ThinVec;
use url::Url;

use super::amendments::Amended;
use super::tool::listing_warnings;
use super::{Kind, fold};
use crate::card::signature::{self, FetchedKeys, Jwk, SignatureReport};
use crate::card::{self, AuthKind, Binding, Card, Generation, Interface, Refusal, Texts, Warning};

/// Everything from which an [`Edition`] is derived, the bytes being kept by digest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CardRecord {
    pub digest: String,
    /// Where the card came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<Box<Url>>,
    /// What the card's `jku` addresses served.
    #[serde(default, skip_serializing_if = "ThinVec::is_empty")]
    pub keys: ThinVec<FetchedKeys>,
}

#[derive(Debug)]
pub struct Edition {
    pub record: Arc<CardRecord>,
    pub card: Arc<Card>,
    pub generation: Generation,
    pub warnings: ThinVec<Warning>,
    /// Absent for an unsigned card.
    signature: Option<Box<SignatureReport>>,
    pub version: Option<semver::Version>,
    pub auth: Box<[AuthKind]>,
    /// Folded ids and names of the skills.
    pub skill_keys: Texts,
    /// Folded tags.
    pub tag_keys: Texts,
    size: u32,
    /// Its number in the search index, once it is there. See [`Self::documents`].
    document: OnceLock<u64>,
    /// What the search index holds in the place of the whole card, where some tools are not for every caller.
    pub(super) parts: Option<Box<[Arc<Document>]>>,
    /// See [`Self::claims_digest`].
    pub(super) claims_digest: OnceLock<Box<str>>,
    /// Present where `card` differs from the one that was read. See [`Self::amend`].
    pub(super) amended: Option<Box<Amended>>,
}

/// A part of a card that the search index holds by itself.
#[derive(Debug)]
pub struct Document {
    pub id: OnceLock<u64>,
    pub card: Arc<Card>,
}

impl Edition {
    pub fn read(record: Arc<CardRecord>, bytes: &[u8], pinned: &[Jwk]) -> Result<Self, Refusal> {
        let base = record.base.as_deref();
        let mut reading = card::read(bytes, base)?;
        reading.warnings.extend(listing_warnings(&reading.card));
        let signature = signature::verify(bytes, &reading, base, pinned, &record.keys);
        Ok(Self::new(record, reading.card, reading.generation, reading.warnings, signature, bytes.len()))
    }

    /// An edition of the same original that shows `card`.
    pub(super) fn with_card(&self, card: Card, warnings: Vec<Warning>, signature: SignatureReport) -> Self {
        Self::new(self.record.clone(), card, self.generation, warnings, signature, self.size())
    }

    fn new(
        record: Arc<CardRecord>,
        card: Card,
        generation: Generation,
        warnings: Vec<Warning>,
        signature: SignatureReport,
        size: usize,
    ) -> Self {
        Self {
            record,
            generation,
            warnings: warnings.into(),
            signature: (signature != SignatureReport::UNSIGNED).then(|| Box::new(signature)),
            version: card::semver(&card.version),
            auth: card.auth_kinds().into(),
            skill_keys: keys(card.skills.iter().flat_map(|skill| [&*skill.id, &skill.name])),
            tag_keys: keys(card.skills.iter().flat_map(|skill| &skill.tags)),
            size: u32::try_from(size).unwrap_or(u32::MAX),
            document: OnceLock::new(),
            parts: None,
            claims_digest: OnceLock::new(),
            amended: None,
            card: Arc::new(card),
        }
    }

    pub fn signature(&self) -> &SignatureReport {
        static UNSIGNED: SignatureReport = SignatureReport::UNSIGNED;
        self.signature.as_deref().unwrap_or(&UNSIGNED)
    }

    /// The length of the original.
    pub fn size(&self) -> usize {
        self.size as usize
    }

    /// What the search index holds of it, usually the whole card. Each has its number once it is there.
    pub fn documents(&self) -> impl Iterator<Item = (&OnceLock<u64>, &Arc<Card>)> {
        let parts = self.parts.iter().flatten().map(|part| (&part.id, &part.card));
        parts.chain(self.parts.is_none().then_some((&self.document, &self.card)))
    }

    pub fn document_ids(&self) -> impl Iterator<Item = u64> {
        self.documents().filter_map(|(id, _)| id.get().copied())
    }

    /// The card or the part that the search index holds under this number.
    pub fn document(&self, id: u64) -> Option<&Arc<Card>> {
        self.documents().find(|(own, _)| own.get() == Some(&id)).map(|(_, card)| card)
    }

    pub fn has_skill(&self, id: &str) -> bool {
        self.card.skills.iter().any(|skill| skill.id == id)
    }

    pub fn kind(&self) -> Kind {
        let only_mcp = self.card.interfaces.iter().all(|interface| interface.binding == Binding::Mcp);
        if only_mcp { Kind::Mcp } else { Kind::A2a }
    }

    /// The interfaces that are probed and handed out unasked, by position: the standard A2A ones, or
    /// failing those the custom ones, or failing those MCP. A binding that cannot be probed must not keep a
    /// dead agent in rotation.
    pub fn main_interfaces(&self) -> impl Iterator<Item = usize> {
        const MOST: usize = 16;
        let class = |interface: &Interface| match interface.binding {
            Binding::JsonRpc | Binding::HttpJson | Binding::Grpc => 0,
            Binding::Other(_) => 1,
            Binding::Mcp => 2,
        };
        let interfaces = &self.card.interfaces;
        let best = interfaces.iter().map(class).min();
        (0..interfaces.len()).filter(move |&at| Some(class(&interfaces[at])) == best).take(MOST)
    }

    /// Greater is newer. Pre-releases come after all releases, and versions that are no number last.
    pub fn newness(&self) -> Option<(bool, &semver::Version)> {
        self.version.as_ref().map(|version| (version.pre.is_empty(), version))
    }
}

fn keys<'a>(texts: impl Iterator<Item = &'a str>) -> Texts {
    let mut keys: Vec<CompactString> = texts.map(fold).collect();
    keys.sort_unstable();
    keys.dedup();
    keys.iter().collect()
}
