//! Probing every endpoint on schedule, and turning the results into health.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::isolation::Isolation;
use super::{Outcome, Verdict, judge};
use crate::agenda::Agenda;
use crate::catalog::Notice;
use crate::egress::Client;
use crate::model::{Agent, AgentId, Check, Endpoint, Event, Instance, InstanceId, Rank, interface_key, now};
use crate::registry::Registry;
use crate::tasks::spawn_vital;

const FAILURES_FOR_DOWN: u32 = 3;
const RETRY_AFTER: Duration = Duration::from_millis(500);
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
    isolation: Isolation,
    /// Probes made so far.
    pub probes: AtomicU64,
    /// How late the last one began.
    pub delay_ms: AtomicU64,
}

impl Prober {
    pub fn start(registry: Arc<Registry>, client: Client, interval: Duration) -> Arc<Self> {
        let prober = Arc::new(Self {
            registry,
            client,
            interval,
            agenda: Agenda::default(),
            isolation: Isolation::default(),
            probes: AtomicU64::new(0),
            delay_ms: AtomicU64::new(0),
        });
        spawn_vital("the planning of probes", prober.clone().follow());
        spawn_vital("the prober", prober.clone().run());
        prober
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

    async fn follow(self: Arc<Self>) {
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

    /// Makes the interfaces that an event brought due at once.
    fn plan_new(&self, event: &Event) {
        let Some(agent) = &event.after else { return };
        for instance in event.entered() {
            let earlier = event.before.as_ref().and_then(|before| before.instance(instance.id()));
            if earlier.is_none_or(|old| old.edition.card.interfaces != instance.edition.card.interfaces) {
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
        endpoint.is_main
            && !endpoint.interface.foreign_loopback
            && (!self.client.is_off() || endpoint.check.is_some())
    }

    async fn run(self: Arc<Self>) {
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
                    prober.instance(&key).map(|_| prober.interval)
                };
                prober.agenda.done(key, pause.map(|pause| began + pause));
                drop(permit);
            });
        }
    }

    /// Without the database no node hears another's findings, so each probes everything. What a node withholds
    /// it goes on probing, until that is recorded or has recovered.
    fn is_own(&self, key: &Key) -> bool {
        !self.registry.database_answers()
            || self.registry.cluster.owns(&[key.0.as_str(), &key.1])
            || self.instance(key).is_some_and(|i| i.endpoints().nth(key.2).is_some_and(|e| e.is_withheld))
    }

    fn instance(&self, (agent, instance, _): &Key) -> Option<Arc<Instance>> {
        self.registry.catalog.snapshot().agents.get(agent.as_str())?.instance(instance).cloned()
    }

    /// Probes one endpoint and records the result. Returns the time until the next probe, if there is to be one.
    async fn probe(&self, key: &Key) -> Option<Duration> {
        let instance = self.instance(key)?;
        let endpoint = instance.endpoints().nth(key.2).filter(|endpoint| self.is_probed(endpoint))?;
        let spoke = endpoint.check.and_then(|check| check.speaks.as_deref());
        let outcome = judge(&self.client, endpoint.interface, spoke, self.timeout()).await;
        self.probes.fetch_add(1, Ordering::Relaxed);

        let unreachable = outcome.unreachable;
        let mut check =
            check(outcome, &endpoint, instance.latest_check(&endpoint).map_or(0, |last| last.failures));
        let falls = check.rank == Rank::Down && endpoint.check.is_some_and(|known| known.rank != Rank::Down);
        let in_doubt = falls && check.failures < FAILURES_FOR_DOWN;
        if falls && !in_doubt && unreachable {
            check.stale = self
                .isolation
                .holds(&self.registry.catalog, &self.client, self.timeout(), self.interval)
                .await;
        }
        let pause = if in_doubt { RETRY_AFTER } else { self.pause(&check) };
        let is_news = endpoint.check.map_or(check.rank != Rank::Unknown, |known| !known.agrees_with(&check));
        self.registry.observe_probe(&key.0, &instance, check.clone());
        let counts = is_news && !in_doubt && !check.stale;
        instance.withhold(key.2, counts && check.rank == Rank::Down);
        if counts {
            // If the database is away, the next probe finds the same news.
            self.registry.record_check(key.0.clone(), key.1.clone(), check).await.ok();
        }
        Some(pause)
    }

    fn timeout(&self) -> Duration {
        self.interval.clamp(Duration::from_secs(3), Duration::from_secs(5))
    }

    /// The longer an endpoint has been down, the less often it is asked. The jitter keeps probes spread out.
    fn pause(&self, check: &Check) -> Duration {
        let intervals = match check.failures {
            _ if check.stale => 1,
            ..10 => 1,
            10..20 => 2,
            _ => 4,
        };
        (self.interval * intervals).mul_f64(1.0 - 0.1 * fastrand::f64())
    }
}

fn check(outcome: Outcome, endpoint: &Endpoint, earlier_failures: u32) -> Check {
    let rank = match outcome.verdict {
        Verdict::Healthy => Rank::Confirmed,
        Verdict::Unconfirmed => Rank::Unconfirmed,
        Verdict::Unknown => Rank::Unknown,
        Verdict::Degraded => Rank::Degraded,
        Verdict::Down => Rank::Down,
    };
    // Only an answer in A2A shows which version is spoken.
    let shows_version = matches!(rank, Rank::Confirmed | Rank::Degraded);
    let mut addresses = if rank == Rank::Down { Vec::new() } else { outcome.addresses };
    addresses.sort_unstable();
    Check {
        interface: interface_key(endpoint.interface),
        rank,
        evidence: outcome.evidence,
        latency_ms: outcome.latency.map(|latency| (latency.as_micros() / 100) as f32 / 10.0),
        at: now(),
        speaks: if shows_version {
            outcome.speaks
        } else {
            endpoint.check.and_then(|known| known.speaks.clone())
        },
        addresses,
        failures: if rank == Rank::Down { earlier_failures.saturating_add(1) } else { 0 },
        stale: false,
    }
}
