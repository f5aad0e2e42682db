//! What a crawl yields: cards, or an account of what was tried.

use bytes::Bytes;
use url::Url;

use crate::model::Referral;

const MAX_PROBLEMS: usize = 50;
const MAX_MESSAGE_CHARS: usize = 500;

/// Everything that was found behind one address.
#[derive(Clone, Debug, Default)]
pub struct Harvest {
    pub entries: Vec<SourceEntry>,
    pub referrals: Vec<Referral>,
    pub is_catalogue: bool,
    /// False when a catalogue could not be read in full, so that a missing entry proves nothing.
    pub complete: bool,
    /// Bad entries and skipped parts. A card that failed is reported by its entry.
    pub problems: Vec<String>,
}

impl Harvest {
    /// The card of the address itself, or else a catalogue's only one, with where it came from.
    pub fn into_card(mut self) -> Result<(Bytes, Url), String> {
        let count = self.entries.len();
        self.entries.retain(|entry| count == 1 || entry.key.is_empty());
        match self.entries.pop().map(|entry| entry.state) {
            Some(EntryState::Fetched { bytes, base }) => Ok((bytes, base)),
            Some(EntryState::Failed(cause)) => Err(cause),
            _ => Err(format!("this is a catalogue of {count} entries; give the URL of one card")),
        }
    }

    pub(super) fn note(&mut self, problem: &str) {
        let problem = match self.problems.len() {
            ..MAX_PROBLEMS => one_line(problem),
            MAX_PROBLEMS => "further problems are not listed".into(),
            _ => return,
        };
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    /// Notes a part that was not read.
    pub(super) fn note_gap(&mut self, problem: &str) {
        self.complete = false;
        self.note(problem);
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct SourceEntry {
    /// Stable between crawls. Empty for the address's own card or MCP server; else the identifier, followed by
    /// a space and the version where the catalogue lists several.
    pub key: String,
    /// The catalogue's, byte for byte.
    pub identifier: Option<String>,
    pub state: EntryState,
}

#[derive(Clone, Debug, PartialEq)]
pub enum EntryState {
    /// Original bytes that `card::read` accepts, and the URL of the document that they came from.
    Fetched {
        bytes: Bytes,
        base: Url,
    },
    Unchanged,
    /// The last good card stands.
    Failed(String),
}

/// Messages quote remote text, and end up in logs and terminals.
pub(super) fn one_line(text: &str) -> String {
    text.chars().take(MAX_MESSAGE_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
