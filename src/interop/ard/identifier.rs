//! Minting `urn:air` identifiers, and telling which foreign ones clients accept.

use std::borrow::Cow;

use url::Url;

use crate::model::{Agent, sha256};

/// The domain under which identifiers are minted.
#[derive(Clone, Debug)]
pub struct Publisher(String);

impl std::str::FromStr for Publisher {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let domain = is_domain(text).then(|| Self(text.to_ascii_lowercase()));
        domain.ok_or("use a dotted domain such as corp.example: ARD clients reject any other publisher")
    }
}

impl Publisher {
    /// The default for a registry at that address.
    pub fn at(public_url: &str) -> Self {
        let own = Url::parse(public_url).ok().and_then(|url| url.domain()?.parse().ok());
        own.unwrap_or_else(|| Self("callsign.internal".into()))
    }

    pub fn domain(&self) -> &str {
        &self.0
    }

    /// An agent's `name` holds one dot, and that of anything else none, so no two things share one.
    pub fn mint(&self, name: &str) -> String {
        format!("urn:air:{}:{name}", self.0)
    }

    /// For something that has no name, only an `identity`.
    pub fn mint_for(&self, what: &str, identity: &str) -> String {
        self.mint(&format!("{what}-{}", &sha256(identity)[..16]))
    }

    /// The foreign identifier, unless there is none or it would make clients reject the whole page.
    pub fn identify<'a>(&self, agent: &'a Agent) -> Cow<'a, str> {
        match agent.record.identifier.as_deref().filter(|foreign| publisher_of(foreign).is_some()) {
            Some(foreign) => foreign.into(),
            None => self.mint(&format!("{}.{}", agent.id.namespace(), agent.id.name())).into(),
        }
    }
}

/// `None` for an identifier that clients reject.
pub fn publisher_of(identifier: &str) -> Option<&str> {
    let rest = identifier.strip_prefix("urn:air:").or_else(|| identifier.strip_prefix("urn:ai:"))?;
    let (publisher, name) = rest.split_once(':')?;
    let is_legal = |b: u8| b.is_ascii_alphanumeric() || b"._~!$&'()*+,;=@%-".contains(&b);
    let is_segment = |segment: &str| !segment.is_empty() && segment.bytes().all(is_legal);
    (is_domain(publisher) && name.split(':').all(is_segment)).then_some(publisher)
}

fn is_domain(text: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
            && label.trim_matches('-') == label
    };
    let is_top = |top: &str| top.len() >= 2 && top.bytes().all(|b| b.is_ascii_alphabetic());
    text.len() <= 253
        && text.split('.').all(is_label)
        && text.rsplit_once('.').is_some_and(|(_, top)| is_top(top))
}
