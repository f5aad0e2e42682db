//! One running copy of an agent.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use compact_str::CompactString;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use thin_vec::ThinVec;

use super::{
    CardRecord, Check, Edition, EndpointUrl, Health, InstanceId, Occupant, Rank, SourceId, Time,
    interface_key,
};
use crate::card::{Card, Interface};

pub type Labels = BTreeMap<CompactString, CompactString>;

/// What stands in place of a probe's evidence for an instance that has crashed.
pub const CRASH_EVIDENCE: &str = "crashed: its sidecar found the agent's port closed";

pub fn check_labels(labels: &Labels) -> Result<(), String> {
    let key_fits = |key: &str| (1..=128).contains(&key.len()) && !key.contains('=');
    if labels.len() <= 64 && labels.iter().all(|(key, value)| key_fits(key) && value.len() <= 512) {
        return Ok(());
    }
    Err("give at most 64 labels, with keys of 1 to 128 bytes without `=` and values of at most 512".into())
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InstanceRecord {
    pub id: InstanceId,
    pub card: Arc<CardRecord>,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttl: Option<Duration>,
    /// Where it answers, if its owner has said so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<EndpointUrl>,
    /// Absent for a pushed instance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Box<Owner>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drained: bool,
    /// When its process was reported dead. It is then down, whatever probes find, until it registers again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crashed_at: Option<Time>,
    pub registered_at: Time,
    /// For each interface, the check that last changed what callers are told.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Check>,
    #[serde(flatten)]
    pub unknown: super::UnknownFields,
}

/// The source that keeps an instance up to date, and which of its entries the instance is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub source: SourceId,
    pub entry: String,
}

#[derive(Debug)]
pub struct Instance {
    pub record: InstanceRecord,
    /// Its card, with the agent's overlay and its own `endpoint` and repairs.
    pub edition: Arc<Edition>,
    /// The health of its best main interface.
    pub rank: Rank,
    /// One for each interface of the card.
    states: Arc<[EndpointState]>,
    observed: Arc<Observed>,
}

/// What this node has seen of an instance lately. It stays out of the change log, and successive states share it.
#[derive(Debug, Default)]
struct Observed {
    /// The newest check of each interface.
    checks: Mutex<ThinVec<Check>>,
    /// See [`Instance::claim_refresh`].
    refreshed_at: AtomicU64,
}

#[derive(Debug)]
struct EndpointState {
    rank: Rank,
    is_main: bool,
    is_vetted: bool,
    /// Position in the record's checks.
    check: Option<u8>,
    /// See [`Instance::withhold`].
    withheld: AtomicBool,
    /// See [`Instance::doubt`].
    doubted: AtomicBool,
}

/// An interface of an instance, with its health.
#[derive(Clone, Copy, Debug)]
pub struct Endpoint<'a> {
    /// Among the instance's endpoints.
    pub position: usize,
    /// What is handed out.
    pub interface: &'a Interface,
    /// The interface before any repair.
    pub stated: &'a Interface,
    pub rank: Rank,
    /// See [`Edition::main_interfaces`].
    pub is_main: bool,
    /// False for an address that is another's, and for a [misplaced](Edition::is_misplaced) one that no probe vouches for.
    pub is_vetted: bool,
    pub check: Option<&'a Check>,
    /// See [`Instance::withhold`].
    pub is_withheld: bool,
    /// See [`Instance::doubt`].
    pub is_doubted: bool,
    /// The rank of its instance. An interface that is not probed is no healthier than that.
    ceiling: Rank,
}

impl<'a> Endpoint<'a> {
    /// The health by which it is handed out.
    pub fn health(&self) -> Health {
        if self.is_withheld { Health::Down } else { self.recorded_health() }
    }

    /// Its health as all nodes know it.
    pub fn recorded_health(&self) -> Health {
        self.rank.max(self.ceiling).health()
    }

    /// Orders the endpoints of one instance, best first. One that is withheld comes before one that is recorded as down,
    /// so that the instance shows as down only once all of them are recorded so.
    pub fn preference(&self) -> impl Ord + use<> {
        (!self.is_vetted, self.is_withheld || self.rank == Rank::Down, self.rank)
    }

    /// The version that works, which is not always the one that the card claims.
    pub fn protocol_version(&self) -> &'a str {
        self.check.and_then(|check| check.speaks.as_deref()).unwrap_or(&self.interface.protocol_version)
    }
}

impl Instance {
    /// `edition` brings the agent's overlay, and the record all other amendments. `earlier` is the state that this one
    /// follows. Checks of interfaces that are gone are dropped.
    pub fn new(mut record: InstanceRecord, mut edition: Arc<Edition>, earlier: Option<&Self>) -> Self {
        if edition.amendments().and_then(|by| by.endpoint.as_ref()) != record.endpoint.as_ref() {
            edition = edition.at(record.endpoint.as_ref());
        }
        let stated = edition.stated_interfaces();
        let unprobed =
            |interface: &Interface| if interface.foreign_loopback { Rank::Down } else { Rank::Unknown };
        let mut states = Vec::from_iter(stated.iter().map(|interface| EndpointState {
            rank: unprobed(interface),
            is_main: false,
            is_vetted: false,
            check: None,
            withheld: false.into(),
            doubted: false.into(),
        }));
        let (mut known, mut repairs) = (std::mem::take(&mut record.checks), Vec::new());
        for at in edition.main_interfaces() {
            states[at].is_main = true;
            if known.is_empty() {
                continue;
            }
            let key = interface_key(&stated[at]);
            let is_own = |check: &Check| {
                let may_stand =
                    !stated[at].foreign_loopback || check.repair.is_some() || check.rank == Rank::Down;
                check.interface == key && may_stand
            };
            if let Some(check) = known.iter().position(is_own).map(|found| known.swap_remove(found)) {
                states[at].rank = check.rank;
                states[at].check = u8::try_from(record.checks.len()).ok();
                repairs.extend(check.repair.as_deref().map(|repair| (at, repair.clone())));
                record.checks.push(check);
            }
        }
        vet(&mut states, &edition, &record.checks);
        if record.crashed_at.is_some() {
            states.iter_mut().for_each(|state| state.rank = Rank::Down);
        }
        record.checks.shrink_to_fit();
        record.card = edition.record.clone();
        let rank = states.iter().filter(|s| s.is_main).map(|s| s.rank).min().unwrap_or(Rank::Down);
        let same_interfaces = earlier.filter(|earlier| earlier.edition.stated_interfaces() == stated);
        let observed = same_interfaces.map(|earlier| earlier.observed.clone()).unwrap_or_default();
        Self {
            record,
            edition: edition.amend(|by| by.repairs = repairs),
            rank,
            states: states.into(),
            observed,
        }
    }

    /// The same state, with another form of its card that has the same interfaces.
    pub(super) fn showing(&self, edition: Arc<Edition>) -> Self {
        let (states, observed) = (self.states.clone(), self.observed.clone());
        Self { record: self.record.clone(), edition, rank: self.rank, states, observed }
    }

    /// The state that follows an edit of the record.
    pub fn edited(&self, edit: impl FnOnce(&mut InstanceRecord)) -> Self {
        let mut record = self.record.clone();
        edit(&mut record);
        Self::new(record, self.edition.clone(), Some(self))
    }

    pub fn id(&self) -> &InstanceId {
        &self.record.id
    }

    /// In the card's order.
    pub fn endpoints(&self) -> impl Iterator<Item = Endpoint<'_>> {
        let withheld = |state: &EndpointState| state.withheld.load(Ordering::Relaxed);
        let interfaces = self.edition.card.interfaces.iter().zip(self.edition.stated_interfaces());
        interfaces.zip(&*self.states).enumerate().map(move |(position, ((interface, stated), state))| {
            Endpoint {
                position,
                interface,
                stated,
                rank: state.rank,
                is_main: state.is_main,
                is_vetted: state.is_vetted,
                check: state.check.map(|at| &self.record.checks[usize::from(at)]),
                // The others are not probed, and share the fate of the main ones.
                is_withheld: if state.is_main { withheld(state) } else { self.states.iter().any(withheld) },
                is_doubted: state.doubted.load(Ordering::Relaxed),
                ceiling: self.rank,
            }
        })
    }

    /// Makes the endpoint at position `at` down on this node, until the instance's next state. That is for a finding
    /// that the node could not record yet.
    pub fn withhold(&self, at: usize, withheld: bool) {
        self.states[at].withheld.store(withheld, Ordering::Relaxed);
    }

    /// Notes on this node that the endpoint's latest probe failed, though that does not make it down yet.
    pub fn doubt(&self, at: usize, doubted: bool) {
        self.states[at].doubted.store(doubted, Ordering::Relaxed);
    }

    /// Whether it was last looked at before `stale`. If so, it counts as looked at `now`, so only one caller is told.
    /// Both are readings of one clock that starts above 0.
    pub fn claim_refresh(&self, stale: u64, now: u64) -> bool {
        let at = &self.observed.refreshed_at;
        at.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |last| (last < stale).then_some(now)).is_ok()
    }

    /// The endpoint that a caller gets who asks for none in particular.
    pub fn best_endpoint(&self) -> Option<Endpoint<'_>> {
        self.endpoints().filter(|endpoint| endpoint.is_main).min_by_key(Endpoint::preference)
    }

    /// When it went down, if it is down.
    pub fn down_since(&self) -> Option<Time> {
        let last_change = self.record.checks.iter().map(|check| check.at).chain(self.record.crashed_at).max();
        (self.rank == Rank::Down).then(|| last_change.unwrap_or(self.record.registered_at))
    }

    pub fn latest_check(&self, endpoint: &Endpoint) -> Option<Check> {
        let key = interface_key(endpoint.stated);
        let latest = self.observed.checks.lock();
        let candidates =
            endpoint.check.into_iter().chain(latest.iter().filter(|check| check.interface == key));
        candidates.max_by_key(|check| super::recency(check.at)).cloned()
    }

    /// What the endpoint's host resolved to at the latest probe. A host may change its addresses all the time, so
    /// those in the recorded check are only what a node starts with.
    pub fn addresses(&self, endpoint: &Endpoint) -> Vec<IpAddr> {
        let Some(recorded) = endpoint.check else { return Vec::new() };
        let latest = self.observed.checks.lock();
        let is_fresher = |check: &&Check| {
            check.interface == recorded.interface
                && super::recency(check.at) > super::recency(recorded.at)
                && check.repair == recorded.repair
                && !check.addresses.is_empty()
        };
        latest.iter().find(is_fresher).unwrap_or(recorded).addresses.clone()
    }

    /// Keeps `check` unless a newer one of its interface is known.
    pub fn note_check(&self, check: Check) {
        let mut latest = self.observed.checks.lock();
        match latest.iter_mut().find(|known| known.interface == check.interface) {
            Some(known) if super::recency(known.at) > super::recency(check.at) => {}
            Some(known) => *known = check,
            None => {
                latest.reserve_exact(1);
                latest.push(check);
            }
        }
    }

    /// The card as clients should act on it: with the versions that work, dead interfaces last, and no address that
    /// may be another's. That can leave it without any.
    pub fn served_card(&self) -> Card {
        let mut endpoints = Vec::from_iter(self.endpoints().filter(|endpoint| endpoint.is_vetted));
        endpoints.sort_by_key(|endpoint| endpoint.rank == Rank::Down && self.rank != Rank::Down);
        let mut card = Card::clone(&self.edition.card);
        card.interfaces = endpoints
            .iter()
            .map(|e| Interface { protocol_version: e.protocol_version().into(), ..e.interface.clone() })
            .collect();
        card
    }
}

/// Settles [`Endpoint::is_vetted`].
fn vet(states: &mut [EndpointState], edition: &Edition, checks: &[Check]) {
    let stated = edition.stated_interfaces();
    let is_doubtful = |at: usize| stated[at].foreign_loopback || edition.is_misplaced(at);
    let mut own_origins = Vec::new();
    for (at, state) in states.iter_mut().enumerate() {
        state.is_vetted = match state.check.map(|check| &checks[usize::from(check)]) {
            Some(check) if check.occupant == Some(Occupant::Stranger) => false,
            Some(check) if check.repair.is_some() => true,
            _ if !is_doubtful(at) => true,
            Some(check) if check.occupant.is_some() || !matches!(check.rank, Rank::Unknown | Rank::Down) => {
                own_origins.extend(stated[at].http_url().map(|url| url.origin()));
                true
            }
            _ => false,
        };
    }
    // An interface that is not probed is vouched for by one at its origin that is.
    for (state, interface) in states.iter_mut().zip(stated).filter(|(it, _)| !it.is_main && !it.is_vetted) {
        state.is_vetted = interface.http_url().is_some_and(|url| own_origins.contains(&url.origin()));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::model::now;

    #[test]
    fn an_instance_shows_as_down_only_once_that_is_recorded_for_each_interface() {
        let interfaces = ["HTTP+JSON", "JSONRPC"].map(
            |binding| json!({"url": "https://desk.example/a2a", "protocolBinding": binding, "protocolVersion": "1.0"}),
        );
        let card = json!({"name": "Desk", "supportedInterfaces": interfaces}).to_string();
        let edition =
            Edition::read(from_value(json!({"digest": "0"})).unwrap(), card.as_bytes(), &[]).unwrap();
        let checks = edition.card.interfaces.iter().zip(["down", "confirmed"]).map(|(interface, rank)| {
            json!({
                "interface": interface_key(interface), "rank": rank, "evidence": "", "failures": 0, "stale": false,
                "at": now(), "addresses": [],
            })
        });
        let record = json!({"id": "one", "card": {"digest": "0"}, "registered_at": now(), "checks": Vec::from_iter(checks)});
        let instance = Instance::new(from_value(record).unwrap(), Arc::new(edition), None);
        assert_eq!(instance.endpoints().next().unwrap().rank, Rank::Down);

        instance.withhold(1, true);
        let best = instance.best_endpoint().unwrap();
        assert_eq!((best.health(), best.recorded_health()), (Health::Down, Health::Healthy));
    }
}
