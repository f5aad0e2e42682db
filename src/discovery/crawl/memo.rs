//! What one crawl of a source remembers for the next.

use std::collections::HashMap;
use std::sync::Arc;

use url::Url;

use super::document::Fingerprint;
use super::fetch::Validators;
use super::manifest::Manifest;

/// Every so many crawls search afresh and ask unconditionally: an agent may have moved its card and left the
/// old one, and some servers' ETags leave out the card's signatures.
const FULL_EVERY: u32 = 12;

/// Where things were found, and how to ask whether they changed. It describes the harvest that came with it, so
/// keep it only if that harvest was stored. An empty one makes the next crawl fetch everything.
#[derive(Clone, Debug, Default)]
pub struct Memo {
    pub(super) crawls: u32,
    pub(super) places: Places,
    /// The entry that stands for the address's own card, where the catalogue lists it.
    pub(super) own_key: Option<String>,
    pub(super) contents: Arc<Contents>,
}

impl Memo {
    /// Whether every card that it would call unchanged is stored, going by the digests of the stored ones.
    pub(super) fn describes(&self, stored: &HashMap<String, String>) -> bool {
        let mut cards = self.contents.cards.iter();
        cards.all(|(key, seen)| stored.get(key) == Some(&hex::encode(seen.fingerprint.digest)))
    }

    /// Makes the next crawl fetch everything, from the same places.
    pub(super) fn forget_contents(&mut self) {
        self.contents = Arc::default();
    }

    pub(super) fn is_due_in_full(&self) -> bool {
        self.crawls.is_multiple_of(FULL_EVERY)
    }
}

/// The outcome of a search.
#[derive(Clone, Debug, Default)]
pub(super) struct Places {
    /// Whether they were found over https, which is then never given up for http.
    pub secure: bool,
    pub own: Option<Place>,
    pub manifests: Vec<Root>,
    /// The address's own card could not be read, so the next crawl searches again.
    pub unsettled: bool,
    /// There may be a manifest that could not be read.
    pub partial: bool,
}

/// Where an address has its own card.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Place {
    Document(Url),
    McpServer(Url),
}

/// A manifest at which the walk starts.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Root {
    pub url: Url,
    /// Named by a page or by robots.txt, and so not the user's own address.
    pub linked: bool,
}

#[derive(Debug, Default)]
pub(super) struct Contents {
    /// By entry key. Only cards that were valid.
    pub cards: HashMap<String, Seen>,
    /// By the URL that was asked for, without the bytes of inline cards.
    pub manifests: HashMap<Url, Arc<Manifest>>,
}

#[derive(Clone, Debug)]
pub(super) struct Seen {
    pub fingerprint: Fingerprint,
    /// For a card that is a document of its own.
    pub request: Option<Box<(Url, Validators)>>,
}
