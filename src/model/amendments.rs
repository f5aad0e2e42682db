//! A card combined with what is known beside it. Every door shows that one result.

use std::sync::Arc;

use url::Url;

use super::tool_view::search_parts;
use super::{Claims, Edition, EndpointUrl, Overlay, Repair, ToolCallers, is_same_socket, serving_base};
use crate::card::signature::{SignatureReport, SignatureStatus};
use crate::card::{Card, Interface, Warning, is_loopback};

/// What is laid over a card, in the order in which it is applied.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Amendments {
    /// The agent's.
    pub overlay: Option<Arc<Overlay>>,
    /// The agent's approved claims, while those of this card are not.
    pub substitute: Option<Arc<Claims>>,
    /// The agent's. They change no card, but divide it for the search index.
    pub tool_callers: Option<ToolCallers>,
    /// The instance's.
    pub endpoint: Option<EndpointUrl>,
    /// The instance's, by the interface's position.
    pub repairs: Vec<(usize, Repair)>,
}

/// How an amended [`Edition`] came about.
#[derive(Clone, Debug)]
pub(super) struct Amended {
    original: Arc<Edition>,
    by: Amendments,
    /// The interfaces with `endpoint` applied, but no repair.
    stated: Vec<Interface>,
}

impl Edition {
    /// The edition as it was read from the card's bytes.
    pub fn original(&self) -> &Self {
        self.amended.as_ref().map_or(self, |amended| &amended.original)
    }

    pub fn amendments(&self) -> Option<&Amendments> {
        self.amended.as_ref().map(|amended| &amended.by)
    }

    /// The interfaces as the card and `endpoint` state them, before any repair.
    pub fn stated_interfaces(&self) -> &[Interface] {
        self.amended.as_ref().map_or(&self.card.interfaces, |amended| &amended.stated)
    }

    /// The same card with its amendments edited. An edit that changes nothing gives this very edition, and any other a
    /// new one, since the search index takes each edition only once.
    pub fn amend(self: &Arc<Self>, edit: impl FnOnce(&mut Amendments)) -> Arc<Self> {
        let none = Amendments::default();
        let current = self.amendments().unwrap_or(&none);
        let mut by = current.clone();
        edit(&mut by);
        if by == *current {
            return self.clone();
        }
        let original = self.amended.as_ref().map_or(self, |amended| &amended.original);
        let (mut card, mut warnings) = (Card::clone(&original.card), original.warnings.to_vec());
        if let Some(overlay) = &by.overlay {
            overlay.apply(&mut card);
        }
        if let Some(approved) = &by.substitute {
            approved.replace_in(&mut card);
            // Warnings quote the card.
            warnings.clear();
        }
        if let Some(endpoint) = &by.endpoint {
            endpoint.apply(&mut card.interfaces);
        }
        let stated = card.interfaces.clone();
        for (at, repair) in &by.repairs {
            card.interfaces[*at] = repair.applied_to(&stated[*at]);
            warnings.extend(repair_warnings(&stated[*at], &card.interfaces[*at]));
        }
        warnings.retain(|warning| match warning.code {
            "foreign_loopback" => card.interfaces.iter().any(|interface| interface.foreign_loopback),
            "no_skills" => card.skills.is_empty(),
            _ => true,
        });
        let signature = signature(original, &card);
        let mut edition = original.with_card(card, warnings, signature);
        edition.parts = by.tool_callers.as_ref().and_then(|rules| search_parts(&edition.card, rules));
        edition.amended = (by != none).then(|| Box::new(Amended { original: original.clone(), by, stated }));
        Arc::new(edition)
    }

    /// The same card with its original's addresses, or with those of `endpoint`.
    pub fn at(self: &Arc<Self>, endpoint: Option<&EndpointUrl>) -> Arc<Self> {
        self.amend(|by| (by.endpoint, by.repairs) = (endpoint.cloned(), Vec::new()))
    }

    /// The URL of the interface at position `at` and that of the card, unless the owner's `endpoint` settles the former.
    pub fn unsettled_address(&self, at: usize) -> Option<(Url, &Url)> {
        let card_url = self.record.base.as_deref()?;
        let url = self.stated_interfaces().get(at)?.http_url()?;
        let endpoint = self.amendments().and_then(|by| by.endpoint.as_ref());
        (!endpoint.is_some_and(|endpoint| endpoint.covers(&url))).then_some((url, card_url))
    }

    /// The card of an agent that has no instance left.
    pub fn served_card(&self) -> Card {
        Card { interfaces: self.own_interfaces().cloned().collect(), ..Card::clone(&self.card) }
    }

    /// The interfaces whose addresses need no probe to vouch for them.
    pub fn own_interfaces(&self) -> impl Iterator<Item = &Interface> {
        let all = self.card.interfaces.iter().enumerate();
        all.filter(|(at, own)| !own.foreign_loopback && !self.is_misplaced(*at)).map(|(_, own)| own)
    }

    /// Whether the interface at position `at` has an address that only makes sense where the agent runs, and that is
    /// not the one at which the card was found. A port mapping, a proxy or a framework's default port cause that.
    pub fn is_misplaced(&self, at: usize) -> bool {
        let Some((url, card_url)) = self.unsettled_address(at) else { return false };
        // The reader has put the source's host in the place of a listen-all address.
        let was_listen_all = url.host() == card_url.host()
            && self.original().warnings.iter().any(|warning| warning.code == "listen_address");
        if was_listen_all {
            !url.as_str().starts_with(&serving_base(card_url)) || !is_same_socket(&url, card_url)
        } else {
            is_loopback(&url) && !is_same_socket(&url, card_url)
        }
    }
}

fn repair_warnings(stated: &Interface, working: &Interface) -> impl Iterator<Item = Warning> {
    let warning = |code, message| Warning { code, pointer: String::new(), message };
    let address = (stated.url != working.url).then(|| {
        let (old, new) = (&stated.url, &working.url);
        let message = format!(
            "the agent answers at {new}, which is handed out in place of {old}; write that in the card"
        );
        warning("repaired_address", message)
    });
    let binding = (stated.binding != working.binding).then(|| {
        let (url, old, new) = (&working.url, stated.binding.as_str(), working.binding.as_str());
        warning("repaired_binding", format!("{url} speaks `{new}`, not `{old}`; write that in the card"))
    });
    address.into_iter().chain(binding)
}

/// A signature vouches only for what its signer wrote.
fn signature(original: &Edition, amended: &Card) -> SignatureReport {
    if original.signature().status != SignatureStatus::Verified || *original.card == *amended {
        return original.signature().clone();
    }
    let detail = if original.card.interfaces == amended.interfaces {
        "the signature is valid, but does not cover the agent's overlay or its approved claims"
    } else {
        "the signature is valid, but does not cover the endpoint that is handed out in place of the card's"
    };
    SignatureReport {
        status: SignatureStatus::Untrusted,
        detail: Some(detail),
        ..original.signature().clone()
    }
}
