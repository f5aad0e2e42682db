//! Probing every endpoint on schedule, and turning the results into health.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use chrono::TimeDelta;
use foldhash::HashSet;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::examine::Examination;
use super::finding::Obstacle;
use super::isolation::Isolation;
use super::pace::Pace;
use super::repair::Candidates;
use crate::agenda::Agenda;
use crate::catalog::Notice;
use crate::egress::{Client, Scope};
use crate::model::{
    Agent, AgentId, Check, Endpoint, Event, Instance, InstanceId, ProbeMode, ProbePolicy, Rank, now,
};
use crate::protocol::a2a::{CARD_PATH, OLD_CARD_PATH};
use crate::registry::Registry;

const FAILURES_FOR_DOWN: u32 = 3;
const RETRY_AFTER: Duration = Duration::from_millis(500);
const RETRY_OWN_FAULT: Duration = Duration::from_secs(5);
/// How long after its first probe an endpoint that has never been up may still be starting.
const STARTING_TIME: TimeDelta = TimeDelta::seconds(30);
const LOG_ADDRESSES_EVERY: TimeDelta = TimeDelta::hours(1);
/// The least time between an endpoint's last probe and one that [`Prober::probe_soon`] asks for.
const LEAST_GAP: Duration = Duration::from_secs(2);
/// Far more than hang at once in a sound fleet. It only keeps probes from using up the file descriptors.
const MOST_AT_ONCE: usize = 4096;
/// At the start, endpoints are spread this far apart, or over one interval if that is shorter.
const STARTING_GAP: Duration = Duration::from_millis(3);

/// One interface of one instance, by its position in the card.
type Key = (AgentId, InstanceId, usize);

pub struct Prober {
    registry: Arc<Registry>,
    client: Client,
    interval: Duration,
    agenda: Agenda<Key>,
    /// What this node probes out of turn, until it has a result that is not in doubt.
    wanted: Mutex<HashSet<Key>>,
    isolation: Isolation,
    warned_in_minute: AtomicU64,
    /// Probes made so far.
    pub probes: AtomicU64,
    /// How late the last one began.
    pub delay_ms: AtomicU64,
}

impl Prober {
    pub(super) fn new(registry: Arc<Registry>, client: Client, interval: Duration) -> Self {
        Self {
            registry,
            client,
            interval,
            agenda: Agenda::default(),
            wanted: Mutex::default(),
            isolation: Isolation::default(),
            warned_in_minute: AtomicU64::new(0),
            probes: AtomicU64::new(0),
            delay_ms: AtomicU64::new(0),
        }
    }

    /// Whether this node takes itself to be cut off, and is keeping endpoints in their last state.
    pub fn is_holding(&self) -> bool {
        self.isolation.is_holding()
    }

    /// Probes the agent's `instance`, or all of them, whichever node's turn it is.
    pub async fn check_now(&self, agent: &Agent, instance: Option<&str>) {
        let instances = agent.instances.iter().filter(|own| instance.is_none_or(|id| own.id() == id));
        let keys = instances.flat_map(|instance| self.keys(&agent.id, instance));
        join_all(keys.map(|key| async move {
            if let Some(pause) = self.probe(&key).await {
                self.agenda.plan(key, Instant::now() + pause);
            }
        }))
        .await;
    }

    /// Has an instance probed ahead of its turn, whichever node's that is. However often this is called, an endpoint is
    /// asked at most once in two seconds.
    pub fn probe_soon(&self, agent: &AgentId, instance: &InstanceId) {
        self.probe_out_of_turn(agent, instance, LEAST_GAP);
    }

    /// As [`Self::probe_soon`], without the wait. It is for an instance whose port has just been found closed.
    pub(super) fn probe_at_once(&self, agent: &AgentId, instance: &InstanceId) {
        self.probe_out_of_turn(agent, instance, Duration::ZERO);
    }

    fn probe_out_of_turn(&self, agent: &AgentId, instance: &InstanceId, gap: Duration) {
        let Some((_, instance)) = self.subject(&(agent.clone(), instance.clone(), 0)) else { return };
        for key in self.keys(agent, &instance) {
            let latest =
                instance.endpoints().nth(key.2).and_then(|endpoint| instance.latest_check(&endpoint));
            let age = latest.and_then(|latest| (now() - latest.at).to_std().ok()).unwrap_or(gap);
            if self.wanted.lock().insert(key.clone()) {
                self.agenda.plan(key, Instant::now() + gap.saturating_sub(age));
            }
        }
    }

    pub(super) async fn follow(self: Arc<Self>) {
        let mut notices = self.registry.catalog.listen();
        while let Some(notice) = notices.recv().await {
            match notice {
                Notice::Agent(event) => self.plan_new(&event),
                Notice::Everything => self.plan_all(),
                Notice::Source(_) => {}
            }
        }
    }

    fn plan_all(&self) {
        let agents: Vec<Arc<Agent>> = self.registry.catalog.snapshot().agents.all().cloned().collect();
        let keys: Vec<Key> =
            agents.iter().flat_map(|a| a.instances.iter().flat_map(|i| self.keys(&a.id, i))).collect();
        let window = self.interval.min(STARTING_GAP.mul_f64(keys.len() as f64));
        for key in keys {
            self.agenda.plan(key, Instant::now() + window.mul_f64(fastrand::f64()));
        }
    }

    /// Makes due at once the interfaces that an event brought, returned to rotation, or put under another policy.
    fn plan_new(&self, event: &Event) {
        let Some(agent) = &event.after else { return };
        let has_new_policy = event.before.as_ref().is_some_and(|before| is_probed_otherwise(before, agent));
        let touched = if has_new_policy { agent.instances.iter().collect() } else { event.entered() };
        for instance in touched {
            let earlier = event.before.as_ref().and_then(|before| before.instance(instance.id()));
            let is_as_before = |old: &Arc<Instance>| {
                old.edition.stated_interfaces() == instance.edition.stated_interfaces()
                    && old.record.card.base == instance.record.card.base
                    && (!old.record.drained || instance.record.drained)
            };
            if has_new_policy || !earlier.is_some_and(is_as_before) {
                self.keys(&agent.id, instance).for_each(|key| self.agenda.plan(key, Instant::now()));
            }
        }
    }

    fn keys(&self, agent: &AgentId, instance: &Instance) -> impl Iterator<Item = Key> {
        let probed = instance.endpoints().enumerate().filter(|(_, endpoint)| self.is_probed(endpoint));
        probed.map(|(at, _)| (agent.clone(), instance.id().clone(), at))
    }

    /// With egress off, one last probe turns a finding from earlier days into `unknown`.
    fn is_probed(&self, endpoint: &Endpoint) -> bool {
        endpoint.is_main && (!self.client.is_off() || endpoint.check.is_some())
    }

    pub(super) async fn run(self: Arc<Self>) {
        let room = Arc::new(Semaphore::new(MOST_AT_ONCE));
        while let Ok(permit) = room.clone().acquire_owned().await {
            let (due, key) = self.agenda.next().await;
            self.delay_ms.store(due.elapsed().as_millis() as u64, Ordering::Relaxed);
            let prober = self.clone();
            tokio::spawn(async move {
                let began = Instant::now();
                let pause = if prober.is_own(&key) {
                    prober.probe(&key).await
                } else {
                    prober.subject(&key).map(|_| prober.interval)
                };
                if pause != Some(RETRY_AFTER) {
                    prober.wanted.lock().remove(&key);
                }
                prober.agenda.done(key, pause.map(|pause| began + pause));
                drop(permit);
            });
        }
    }

    /// Without the database no node hears another's findings, so each probes everything. What a node withholds
    /// or doubts it goes on probing, until that is recorded or has recovered.
    fn is_own(&self, key: &Key) -> bool {
        !self.registry.database_answers()
            || self.registry.cluster.owns(&[key.0.as_str(), &key.1])
            || self.wanted.lock().contains(key)
            || self.subject(key).is_some_and(|(_, instance)| {
                instance.endpoints().nth(key.2).is_some_and(|own| own.is_withheld || own.is_doubted)
            })
    }

    fn subject(&self, (agent, instance, _): &Key) -> Option<(Arc<Agent>, Arc<Instance>)> {
        let state = self.registry.catalog.snapshot();
        let agent = state.agents.get(agent.as_str())?;
        Some((agent.clone(), agent.instance(instance)?.clone()))
    }

    /// Probes one endpoint and records the result. Returns the time until the next probe, if there is to be one.
    async fn probe(&self, key: &Key) -> Option<Duration> {
        let (agent, instance) = self.subject(key)?;
        let policy = agent.record.probe.as_deref().unwrap_or(&ProbePolicy::DEFAULT);
        let endpoint = instance.endpoints().nth(key.2).filter(|endpoint| self.is_probed(endpoint))?;
        let (timeout, candidates) =
            (policy.timeout.unwrap_or(self.timeout()), &self.candidates(&instance, key.2));
        self.registry.catalog.handed_out.note_seen(&instance);
        let examination = Examination {
            client: &self.client.scoped(Scope::new(agent.id.namespace(), Some(agent.id.name()))),
            hosts: agent.hosts(),
            instance: &instance,
            endpoint,
            policy,
            timeout,
            candidates,
        };
        let (mut check, obstacle) = examination.run().await;
        self.probes.fetch_add(1, Ordering::Relaxed);
        // A finding under the old policy would overwrite one under the new.
        if self.subject(key).is_some_and(|(present, _)| is_probed_otherwise(&agent, &present)) {
            return Some(Duration::ZERO);
        }

        let interval = policy.interval.unwrap_or(self.interval);
        let is_starved = obstacle == Some(Obstacle::Local);
        if is_starved {
            self.warn_of_own_fault(&check);
            return Some(interval.min(RETRY_OWN_FAULT).mul_f64(0.5 + fastrand::f64() / 2.0));
        }
        // A first result counts at once, except for a timeout, which a cold start explains as well.
        let was_up = endpoint.check.is_some_and(|known| known.rank != Rank::Down);
        let may_be_cold = endpoint.rank == Rank::Unknown && obstacle == Some(Obstacle::TimedOut);
        let falls = check.rank == Rank::Down && (was_up || may_be_cold);
        // A 429 shows neither where the agent is nor that it is down.
        let is_put_off = endpoint.check.is_none()
            && candidates.is_misplaced
            && check.rank == Rank::Down
            && matches!(obstacle, Some(Obstacle::RateLimited(_)));
        let in_doubt = is_put_off || (falls && check.failures < FAILURES_FOR_DOWN);
        if falls
            && was_up
            && !in_doubt
            && matches!(obstacle, Some(Obstacle::Unreachable | Obstacle::TimedOut))
        {
            check.stale = self
                .isolation
                .holds(&self.registry.catalog, &self.client, self.timeout(), self.interval)
                .await;
        }
        let may_be_starting =
            endpoint.check.is_none_or(|known| known.failures == 1 && check.at - known.at < STARTING_TIME);
        let pace = Pace { interval, is_drained: instance.record.drained, may_be_starting };
        let pause = if in_doubt && !is_put_off { RETRY_AFTER } else { pace.pause(&check, obstacle) };

        let counts = !in_doubt && !check.stale && is_news(&check, endpoint.check);
        instance.withhold(key.2, counts && check.rank == Rank::Down);
        instance.doubt(key.2, in_doubt || check.stale);
        self.registry.observe_probe(&key.0, &instance, check.clone());
        // If the database is away, the next probe finds the same news.
        let is_settled =
            !counts || self.registry.record_check(key.0.clone(), key.1.clone(), check).await.is_ok();
        if is_settled {
            // The feed's history keeps this state of the instance, and has to show it as it was.
            instance.withhold(key.2, false);
        }
        let is_off = policy.mode == ProbeMode::Off || self.client.is_off();
        (!is_off || !is_settled).then_some(pause)
    }

    /// A catalogue's host says nothing about where its agents run.
    fn candidates(&self, instance: &Instance, at: usize) -> Candidates {
        let candidates = Candidates::of(&instance.edition, at);
        let entry =
            instance.record.owner.as_ref().filter(|owner| !owner.entry.is_empty() && !candidates.is_empty());
        let (Some(entry), Some(card_url)) = (entry, &instance.record.card.base) else { return candidates };
        let catalogue =
            self.registry.catalog.snapshot().sources.get(&entry.source).map(|it| it.record.url.clone());
        // A source's address may lack its scheme.
        let is_on_catalogues_host = catalogue.is_none_or(|address| {
            address.rsplit("://").next().and_then(|rest| rest.split(['/', '?']).next())
                == Some(card_url.authority())
        });
        let is_agents_own = [CARD_PATH, OLD_CARD_PATH].iter().any(|path| card_url.path().ends_with(path));
        if is_agents_own && !is_on_catalogues_host { candidates } else { Candidates::default() }
    }

    /// Logs at most one line a minute, since such a fault strikes every probe.
    fn warn_of_own_fault(&self, check: &Check) {
        let minute = check.at.timestamp() as u64 / 60;
        if self.warned_in_minute.swap(minute, Ordering::Relaxed) != minute {
            tracing::warn!(
                cause = check.evidence,
                "this node cannot probe; endpoints keep their last health"
            );
        }
    }

    fn timeout(&self) -> Duration {
        self.interval.clamp(Duration::from_secs(3), Duration::from_secs(5))
    }
}

fn is_probed_otherwise(before: &Agent, after: &Agent) -> bool {
    before.record.probe != after.record.probe || before.hosts() != after.hosts()
}

/// Whether `check` has to go into the change log. A host's new IP addresses reach DNS without that, so the log has to
/// catch up with them only now and then.
fn is_news(check: &Check, known: Option<&Check>) -> bool {
    let Some(known) = known else { return !check.is_blank() };
    let is_due = check.at - known.at > LOG_ADDRESSES_EVERY;
    !known.agrees_with(check) || (known.addresses != check.addresses && is_due)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::model::Edition;

    #[test]
    fn rotating_addresses_reach_dns_at_once_and_the_log_once_an_hour() {
        let card = json!({"name": "Rotor", "url": "https://rotor.example/a2a", "protocolVersion": "0.3"});
        let record = json!({"id": "one", "card": {"digest": "0"}, "registered_at": now()});
        let edition =
            Edition::read(from_value(record["card"].clone()).unwrap(), card.to_string().as_bytes(), &[]);
        let mut instance = Instance::new(from_value(record).unwrap(), Arc::new(edition.unwrap()), None);
        let (interface, began) = (
            crate::model::interface_key(&instance.edition.card.interfaces[0]),
            now() - TimeDelta::minutes(150),
        );
        let mut logged = Vec::new();
        for minute in 0..150 {
            let check: Check = from_value(json!({
                "interface": interface, "rank": "confirmed", "evidence": "", "failures": 0, "stale": false,
                "at": began + TimeDelta::minutes(minute), "addresses": [format!("10.0.0.{minute}")],
            }))
            .unwrap();
            instance.note_check(check.clone());
            if is_news(&check, instance.record.checks.first()) {
                logged.push(minute);
                instance = instance.edited(|record| record.checks = vec![check.clone()]);
            }
            assert_eq!(instance.addresses(&instance.endpoints().next().unwrap()), check.addresses);
        }
        assert_eq!(logged, [0, 61, 122]);
    }
}
