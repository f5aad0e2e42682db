//! The URL in AID's record. For A2A it is a card's, which the client then fetches, and only over https.

use url::Url;

use crate::app::Target;
use crate::model::Kind;
use crate::protocol::a2a::{CARD_PATH, OLD_CARD_PATH};
use crate::views::CardUrl;

pub struct CardLinks {
    public_url: String,
    /// Whether an AID client can fetch cards from this registry: over https, and without a token.
    is_reachable: bool,
}

impl CardLinks {
    pub fn new(public_url: &str, anonymous_read: bool) -> Self {
        Self {
            public_url: public_url.into(),
            is_reachable: anonymous_read && public_url.starts_with("https:"),
        }
    }

    /// The registry's copy of the card is preferred, since it has the addresses that work.
    pub fn aid_url(&self, target: &Target) -> String {
        if target.agent.record.kind == Kind::Mcp {
            return target.endpoint().interface.url.to_string();
        }
        match own_card(target).filter(|_| !self.is_reachable) {
            Some(own) => own.to_string(),
            None => {
                let (public_url, instance) = (&self.public_url, Some(target.instance.id().as_str()));
                CardUrl { public_url, agent: &target.agent.id, instance }.to_string()
            }
        }
    }
}

/// Where the agent serves its card over https, if that is a well-known path on the endpoint's own origin. Any other
/// source is not for everybody to know.
fn own_card(target: &Target) -> Option<&Url> {
    let (source, endpoint) = (target.instance.record.card.base.as_deref()?, target.endpoint());
    let is_well_known = [CARD_PATH, OLD_CARD_PATH].iter().any(|path| source.as_str().ends_with(path));
    let is_beside = Url::parse(&endpoint.interface.url).is_ok_and(|url| url.origin() == source.origin());
    let is_bare = source.query().is_none() && source.username().is_empty() && source.password().is_none();
    (source.scheme() == "https" && is_well_known && is_beside && is_bare).then_some(source)
}
