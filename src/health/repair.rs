//! Finding the address at which an agent answers, where its card names one that cannot be right.
//!
//! A candidate is taken only after it has answered in A2A. The danger is another agent, at the card's address or beside
//! this one, so the search goes on to the next address only when the one before has shown that the agent is not there.

use url::{Position, Url};

use super::outcome::Obstacle;
use super::probe::Probe;
use super::{Outcome, Verdict};
use crate::card::{self, Binding, Interface, is_loopback};
use crate::egress::Request;
use crate::model::{Edition, Endpoint, Rank, serving_base};
use crate::protocol::a2a::{CARD_PATH, OLD_CARD_PATH};

/// Where to look for one interface, besides its own address.
#[derive(Default)]
pub(super) struct Candidates {
    /// Likeliest first.
    urls: Vec<String>,
    /// They are tried before the card's own address, and not after it.
    go_first: bool,
    /// See [`Edition::is_misplaced`].
    pub is_misplaced: bool,
}

impl Candidates {
    /// For the interface at position `at` of a card that its agent's own server gave.
    pub fn of(edition: &Edition, at: usize) -> Self {
        let stated = &edition.stated_interfaces()[at];
        let is_a2a = matches!(stated.binding, Binding::JsonRpc | Binding::HttpJson);
        let Some((url, card_url)) = edition.unsettled_address(at).filter(|_| is_a2a) else {
            return Self::default();
        };
        let is_misplaced = edition.is_misplaced(at);
        let lacks_tls =
            url.host() == card_url.host() && (url.scheme(), card_url.scheme()) == ("http", "https");
        let (base, origin) = (serving_base(card_url), card_url.origin().ascii_serialization());
        let (prefix, rest) = (&base[origin.len()..], &url[Position::BeforePath..]);
        let has_prefix =
            url.path().strip_prefix(prefix).is_some_and(|tail| tail.is_empty() || tail.starts_with('/'));
        let prefixed = (!has_prefix).then(|| format!("{base}{rest}"));

        let mut urls =
            if is_misplaced || (lacks_tls && (url.port().is_none() || url.port() == card_url.port())) {
                // A mount point answers with its final slash or without, depending on the framework.
                let bare = prefixed
                    .as_ref()
                    .filter(|_| rest == "/" && stated.binding == Binding::JsonRpc)
                    .map(|_| base.clone());
                prefixed.into_iter().chain(bare).chain([format!("{origin}{rest}")]).collect()
            } else if lacks_tls {
                vec![format!("https{}", &url[Position::AfterScheme..])]
            } else {
                // An app that is mounted below a prefix seldom knows of it.
                Vec::from_iter(prefixed.filter(|_| is_loopback(&url) || url.origin() == card_url.origin()))
            };
        urls.retain(|candidate| candidate != url.as_str());
        Self { urls, go_first: is_misplaced || lacks_tls, is_misplaced }
    }

    pub fn is_empty(&self) -> bool {
        self.urls.is_empty()
    }
}

pub(super) struct Search<'a> {
    pub probe: Probe<'a>,
    pub edition: &'a Edition,
    pub endpoint: Endpoint<'a>,
    pub candidates: &'a Candidates,
}

impl Search<'_> {
    /// In the outcome, `moved` is the interface to hand out, unless that is the one that the card states.
    pub async fn run(&self) -> Outcome {
        let Endpoint { interface, stated, .. } = self.endpoint;
        if interface == stated {
            return self.search().await;
        }
        // While the repaired address is silent, its agent is away, and whatever answers at the card's is another.
        let held = self.ask_at(interface).await;
        if held.is_absent() {
            let found = self.search().await;
            if found.is_alive() {
                return found;
            }
        }
        held
    }

    async fn search(&self) -> Outcome {
        let Endpoint { interface, stated, rank, .. } = self.endpoint;
        let is_proven = interface == stated && !matches!(rank, Rank::Unknown | Rank::Down);
        if !self.candidates.go_first {
            return self.search_from_own(is_proven).await;
        }
        let Some(near) = self.try_candidates().await else { return self.probe.ask(stated).await };
        if near.obstacle == Some(Obstacle::Local) || (near.in_protocol && near.verdict != Verdict::Degraded) {
            return near;
        }
        let is_suspect = self.candidates.is_misplaced && !is_proven;
        let there = format!("where the card was served: {}", near.evidence);
        let is_busy = matches!(
            near.obstacle,
            Some(Obstacle::TimedOut | Obstacle::Unavailable | Obstacle::RateLimited(_))
        );
        if is_suspect && is_busy {
            let evidence = format!("the card's local address is not trusted while the agent may be {there}");
            return Outcome { obstacle: near.obstacle, ..Outcome::new(Verdict::Down, &evidence) };
        }
        let mut own = self.probe.ask(stated).await;
        if is_suspect {
            own = self.unless_neighbour(own, stated).await;
        }
        match own.verdict {
            Verdict::Down if near.in_protocol => near,
            Verdict::Down => own.revised(Verdict::Down, &there),
            _ => own,
        }
    }

    /// For an address that is plausible: others are tried only if it turns out not to be this agent's.
    async fn search_from_own(&self, is_proven: bool) -> Outcome {
        let stated = self.endpoint.stated;
        let own = self.probe.ask(stated).await;
        let may_be_neighbour = !is_proven && !self.candidates.is_empty();
        let is_elsewhere = own.is_absent()
            || (may_be_neighbour && self.unless_neighbour(own.clone(), stated).await.is_absent());
        if is_elsewhere && let Some(better) = self.try_candidates().await.filter(|better| better.in_protocol)
        {
            return better;
        }
        self.or_with_other_slash(own, stated).await
    }

    /// `outcome`, unless `interface` missed the agent only by its final slash.
    async fn or_with_other_slash(&self, outcome: Outcome, interface: &Interface) -> Outcome {
        // A redirect to the other form may have led to an address that only the proxy in front of the agent knows.
        let may_be_astray = matches!(outcome.obstacle, None | Some(Obstacle::Unreachable))
            && !outcome.in_protocol
            && outcome.verdict != Verdict::Unconfirmed;
        let Some(twin) = other_slash(interface).filter(|_| may_be_astray) else { return outcome };
        Some(self.ask_at(&twin).await).filter(|better| better.in_protocol).unwrap_or(outcome)
    }

    /// The outcome at the first candidate that is not plainly wrong, else at the last.
    async fn try_candidates(&self) -> Option<Outcome> {
        let mut last = None;
        for (position, url) in self.candidates.urls.iter().enumerate() {
            let candidate =
                Interface { url: url.clone(), foreign_loopback: false, ..self.endpoint.stated.clone() };
            let mut outcome = self.or_with_other_slash(self.ask_at(&candidate).await, &candidate).await;
            if position > 0 && position + 1 == self.candidates.urls.len() {
                // It lies outside the prefix below which the card was served.
                outcome = self.unless_neighbour(outcome, &candidate).await;
            }
            if !last.insert(outcome).is_absent() {
                break;
            }
        }
        last
    }

    async fn ask_at(&self, interface: &Interface) -> Outcome {
        let mut outcome = self.probe.ask(interface).await;
        outcome.moved.get_or_insert_with(|| Box::new(interface.clone()));
        outcome
    }

    /// Overrules `outcome` if the server at `interface` has a card that claims this endpoint under another name.
    pub async fn unless_neighbour(&self, outcome: Outcome, interface: &Interface) -> Outcome {
        let Some(url) = interface.http_url().filter(|_| outcome.is_alive()) else { return outcome };
        let path = |url: &Url| url.path().trim_end_matches('/').to_owned();
        let mut prefixes = vec![path(&url), String::new()];
        prefixes.dedup();
        let files = |prefix| [CARD_PATH, OLD_CARD_PATH].map(|file| format!("{prefix}{file}"));
        for card_path in Vec::from_iter(prefixes.iter().flat_map(files)) {
            let mut card_url = url.clone();
            card_url.set_path(&card_path);
            let request = Request::get(card_url.clone()).timeout(self.probe.timeout);
            let Ok(reply) = self.probe.client.send(request).await else { break };
            let Ok(card::Reading { card, .. }) = card::read(&reply.body, Some(&card_url)) else { continue };
            let is_there = |own: &Interface| {
                own.tenant == interface.tenant && own.http_url().is_some_and(|own| path(&own) == path(&url))
            };
            if card.name != self.edition.card.name && card.interfaces.iter().any(is_there) {
                return Outcome::new(
                    Verdict::Down,
                    "another agent answers there, by the card that it serves",
                );
            }
            break;
        }
        outcome
    }
}

/// A JSON-RPC interface with its final slash added or dropped. Strict routers answer the wrong form with a 404, and
/// nginx with a 301, which turns a POST into a GET.
fn other_slash(interface: &Interface) -> Option<Interface> {
    let mut url =
        interface.http_url().filter(|url| interface.binding == Binding::JsonRpc && url.path() != "/")?;
    let path = url.path().strip_suffix('/').map_or_else(|| format!("{}/", url.path()), str::to_owned);
    url.set_path(&path);
    Some(Interface { url: url.into(), ..interface.clone() })
}
