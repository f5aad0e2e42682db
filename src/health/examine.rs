//! One probe of one endpoint, as its agent's policy has it, and the check that results.

use std::time::Duration;

use url::Url;

use super::outcome::Obstacle;
use super::probe::Probe;
use super::repair::{Candidates, Search};
use super::{Outcome, Verdict};
use crate::card::Binding;
use crate::egress::Client;
use crate::model::{
    Check, Endpoint, Hosts, Instance, ProbeMode, ProbePolicy, Rank, Repair, interface_key, now,
};
use crate::protocol::a2a::CARD_PATH;

pub(super) struct Examination<'a> {
    pub client: &'a Client,
    /// The hosts that the agent's namespace allows.
    pub hosts: Option<&'a Hosts>,
    pub instance: &'a Instance,
    pub endpoint: Endpoint<'a>,
    pub policy: &'a ProbePolicy,
    pub timeout: Duration,
    /// `None` while no repair can be stored.
    pub candidates: Option<&'a Candidates>,
}

impl Examination<'_> {
    /// The check, and what kept the probe from learning more.
    pub async fn run(&self) -> (Check, Option<Obstacle>) {
        let latest = self.instance.latest_check(&self.endpoint);
        if !self.is_on_allowed_host() {
            let outcome =
                Outcome::new(Verdict::Down, "not probed: its host is not among the namespace's `hosts`");
            return (self.check(outcome, latest.map_or(0, |latest| latest.failures)), None);
        }
        let mut outcome = self.outcome(latest.as_ref()).await;
        if outcome.verdict == Verdict::Down
            && let Some(remedy) = self.remedy(&outcome)
        {
            outcome = outcome.revised(Verdict::Down, remedy);
        }
        let obstacle = outcome.obstacle;
        (self.check(outcome, latest.map_or(0, |latest| latest.failures)), obstacle)
    }

    /// An address that awaits a repair is judged by the host that served the card, where the repair leads.
    fn is_on_allowed_host(&self) -> bool {
        let served_at = self
            .instance
            .record
            .card
            .base
            .as_ref()
            .filter(|_| self.candidates.is_some_and(|it| it.is_misplaced));
        self.hosts.is_none_or(|hosts| {
            hosts.allow(served_at.map_or(&self.endpoint.interface.url, |base| base.as_str()))
        })
    }

    async fn outcome(&self, latest: Option<&Check>) -> Outcome {
        let (edition, endpoint) = (&*self.instance.edition, self.endpoint);
        let mut others = edition.stated_interfaces().iter().filter(|other| other.url == endpoint.stated.url);
        let probe = Probe {
            spoke: endpoint.check.and_then(|check| check.speaks.as_deref()),
            shook_hands: latest.is_some_and(|latest| latest.shook_hands),
            last_evidence: latest.map_or("", |latest| &latest.evidence),
            is_open: edition.card.security.is_none(),
            may_repair: self.candidates.is_some(),
            lists_both_bindings: others
                .any(|other| other.binding != endpoint.stated.binding && other.binding != Binding::Grpc),
            ..Probe::new(self.client, self.timeout)
        };
        match (self.policy.mode, self.candidates) {
            (ProbeMode::Off, _) if !endpoint.interface.foreign_loopback => {
                Outcome::new(Verdict::Unknown, "not probed: the agent's `probe` is off")
            }
            (ProbeMode::Http, Some(candidates))
                if candidates.is_misplaced && endpoint.interface == endpoint.stated =>
            {
                let outcome = probe.get(endpoint.interface, self.http_path()).await;
                Search { probe, edition, endpoint, candidates }
                    .unless_neighbour(outcome, endpoint.stated)
                    .await
            }
            (ProbeMode::Http, _) => probe.get(endpoint.interface, self.http_path()).await,
            (ProbeMode::A2a, Some(candidates)) => Search { probe, edition, endpoint, candidates }.run().await,
            _ => probe.ask(endpoint.interface).await,
        }
    }

    /// The policy's path, or else that of the card, which every agent serves.
    fn http_path(&self) -> &str {
        let origin = self.endpoint.interface.http_url().map(|url| url.origin());
        let card_url = self.instance.record.card.base.as_deref();
        let card_path = card_url.filter(|url| Some(url.origin()) == origin).map(Url::path);
        self.policy.path.as_deref().or(card_path).unwrap_or(CARD_PATH)
    }

    fn remedy(&self, outcome: &Outcome) -> Option<&'static str> {
        match outcome.obstacle {
            Some(Obstacle::TimedOut) => Some(
                "if the agent is slow, raise its `probe` timeout, and if it is elsewhere, give `endpoint`",
            ),
            Some(Obstacle::Unavailable) => None,
            _ if self.policy.mode == ProbeMode::Http && outcome.is_absent() && outcome.latency.is_some() => {
                Some("check the path in the agent's `probe`")
            }
            _ => Some("if the agent answers elsewhere, give that address as `endpoint`"),
        }
    }

    fn check(&self, outcome: Outcome, earlier_failures: u32) -> Check {
        let rank = match outcome.verdict {
            Verdict::Healthy => Rank::Confirmed,
            Verdict::Unconfirmed => Rank::Unconfirmed,
            Verdict::Unknown => Rank::Unknown,
            Verdict::Degraded => Rank::Degraded,
            Verdict::Down => Rank::Down,
        };
        let Endpoint { stated, check: known, .. } = self.endpoint;
        // What was learned about the address and the version stands until a reply shows otherwise.
        let repair = if outcome.is_alive() && self.policy.mode == ProbeMode::A2a && self.candidates.is_some()
        {
            outcome.moved.and_then(|working| Repair::between(stated, &working)).map(Box::new)
        } else {
            known.and_then(|known| known.repair.clone())
        };
        let mut addresses = if rank == Rank::Down { Vec::new() } else { outcome.addresses };
        addresses.sort_unstable();
        Check {
            interface: interface_key(stated),
            rank,
            evidence: outcome.evidence,
            latency_ms: outcome.latency.map(|latency| (latency.as_micros() / 100) as f32 / 10.0),
            at: now(),
            speaks: if outcome.in_protocol {
                outcome.speaks
            } else {
                known.and_then(|known| known.speaks.clone())
            },
            repair,
            turned_away: rank == Rank::Degraded && !outcome.in_protocol,
            shook_hands: outcome.shook_hands,
            addresses,
            failures: if rank == Rank::Down { earlier_failures.saturating_add(1) } else { 0 },
            stale: false,
        }
    }
}
