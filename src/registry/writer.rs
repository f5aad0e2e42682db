//! The one task that changes the catalog: it commits this node's writes, follows those of other nodes, and ends leases.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior};

use super::{Draft, Registry};
use crate::catalog::State;
use crate::model::Reason;
use crate::store::{self, ExpiredLease, Writing};

/// Runs a rule, and returns what answers its caller once the batch is committed.
pub type Job = Box<dyn FnOnce(&mut Draft) -> Answer + Send>;
type Answer = Box<dyn FnOnce() + Send>;

/// A batch takes no further job once it has this many jobs, or this many changes.
const MOST_JOBS: usize = 256;
const MOST_CHANGES: usize = 1000;
const FOLLOW_EVERY: Duration = Duration::from_millis(100);
const WATCH_LEASES_EVERY: Duration = Duration::from_millis(250);
const TEST_WRITES_EVERY: Duration = Duration::from_secs(1);
/// Longer than this without renewals being taken counts as downtime, after which every lease starts a new period.
const DOWNTIME: Duration = Duration::from_secs(1);

pub struct Writer {
    registry: Arc<Registry>,
    queue: mpsc::Receiver<Job>,
    /// The job that began this round, until it has run.
    first: Option<Job>,
    /// The answers of the jobs that have run. Dropping one tells its caller that the write failed.
    answers: Vec<Answer>,
    /// The catalog's state before the last commit. It is freed when no caller has to wait for that.
    outdated: Option<Arc<State>>,
    queue_emptied: Instant,
    leases_due: Instant,
    /// Whether this node has been unable to take renewals since it last looked after the leases.
    was_away: bool,
    /// Set while the database refuses writes: when to find out whether it still does.
    write_test_due: Option<Instant>,
}

impl Writer {
    pub fn new(registry: Arc<Registry>, queue: mpsc::Receiver<Job>) -> Self {
        Self {
            // However short the restart of a sole node was, nobody accepted renewals meanwhile.
            was_away: !registry.store.is_shared(),
            registry,
            queue,
            first: None,
            answers: Vec::new(),
            outdated: None,
            queue_emptied: Instant::now(),
            leases_due: Instant::now(),
            write_test_due: None,
        }
    }

    /// Ends only if a later release has written what this one cannot follow.
    pub async fn run(mut self) {
        let mut ticks = tokio::time::interval(FOLLOW_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                job = self.queue.recv() => self.first = job,
                _ = ticks.tick() => self.outdated = None,
            }
            match self.round().await {
                Ok(()) => {}
                Err(error @ store::Error::Newer(_)) => return tracing::error!("{error}"),
                Err(error) => self.fail(&error),
            }
            // A commit follows the log too, and the next writes should not wait for another look at it.
            ticks.reset();
        }
    }

    async fn round(&mut self) -> store::Result<()> {
        let (registry, began) = (self.registry.clone(), Instant::now());
        if self.queue.is_empty() {
            self.queue_emptied = Instant::now();
        }
        let watch_leases = self.leases_due <= Instant::now()
            && registry.catalog.snapshot().agents.leases() > 0
            && registry.pulse.lag().is_some();
        if watch_leases || self.first.is_some() {
            if let Err(error) = self.commit(&registry, watch_leases).await {
                // A database that takes no writes from this node can still be followed.
                if error.write_refusal().is_some() && registry.follow().await.is_ok() {
                    registry.last_sync.note(began.into_std());
                }
                return Err(error);
            }
        } else if registry.store.is_shared() || !registry.database_answers() {
            registry.follow().await?;
        }
        registry.last_sync.note(began.into_std());

        if let Some(due) = self.write_test_due {
            if due > Instant::now() {
                return Ok(());
            }
            registry.store.test_write().await?;
            self.write_test_due = None;
        }
        if !registry.database_answers() {
            registry.outage.store(None);
            tracing::info!("the database answers again, and takes writes");
        }
        Ok(())
    }

    fn fail(&mut self, error: &store::Error) {
        let problem = Arc::new(error.problem());
        let is_news =
            self.registry.outage.swap(Some(problem.clone())).is_none_or(|old| old.detail != problem.detail);
        match error.write_refusal() {
            // Probes go on writing while the node stops.
            _ if self.registry.store.is_closed() => {}
            Some(cause) if is_news => tracing::error!(%error, "the database takes no writes: {cause}"),
            None if is_news => {
                tracing::error!(%error, "the database does not answer; lookups go on from memory")
            }
            _ => {}
        }
        if error.write_refusal().is_some() {
            self.write_test_due = Some(Instant::now() + TEST_WRITES_EVERY);
        } else {
            self.registry.cluster.lose_contact();
        }
        self.was_away = true;
        self.first = None;
        self.answers.clear();
        // Those who queued meanwhile would only wait for the same failure.
        while self.queue.try_recv().is_ok() {}
    }

    async fn commit(&mut self, registry: &Registry, watch_leases: bool) -> store::Result<()> {
        let mut writing = lock(registry, watch_leases).await?;
        if !registry.is_near(writing.revision) {
            writing.release().await?;
            registry.follow().await?;
            writing = lock(registry, watch_leases).await?;
        }
        registry.catch_up(writing.revision).await?;
        // Read before the queue is, so that every renewal that the threads had passed on by then is in the queue.
        let thread_lag = registry.pulse.lag().unwrap_or(Duration::MAX);
        let mut draft = Draft::new(registry, registry.cluster.learn(writing.formats));
        self.run_jobs(&mut draft);
        if watch_leases {
            let lag = thread_lag.max(self.queue_emptied.elapsed());
            if self.was_away || lag.max(writing.leases_unwatched) > DOWNTIME {
                writing.restart_leases();
            }
            writing.watch_leases();
            // The renewal of a lease that ran out more recently may still be on its way through this node.
            writing
                .expired
                .iter()
                .filter(|lease| lease.overdue > lag)
                .for_each(|lease| expire(&mut draft, lease));
        }
        let (renewals, outdated) = (draft.renewals(), self.outdated.take());
        // The commit is sent first, so that this thread works while the database does.
        let (committed, next) = tokio::join!(biased; writing.commit(&draft.changes, &renewals), async {
            drop(outdated);
            draft.prepare()
        });
        committed?;
        self.outdated = next.map(|next| draft.publish(next));
        self.answers.drain(..).for_each(|answer| answer());
        if watch_leases {
            (self.leases_due, self.was_away) = (Instant::now() + WATCH_LEASES_EVERY, false);
        }
        Ok(())
    }

    /// Writes that came while the lock was being taken share this commit, instead of waiting for the next.
    fn run_jobs(&mut self, draft: &mut Draft) {
        while self.answers.len() < MOST_JOBS && draft.changes.len() < MOST_CHANGES {
            let Some(job) = self.first.take().or_else(|| self.queue.try_recv().ok()) else {
                self.queue_emptied = Instant::now();
                return;
            };
            self.answers.push(job(draft));
        }
    }
}

async fn lock(registry: &Registry, with_leases: bool) -> store::Result<Writing> {
    if with_leases { registry.store.begin_with_leases().await } else { registry.store.begin().await }
}

fn expire(draft: &mut Draft, ExpiredLease { agent, instance, .. }: &ExpiredLease) {
    let Some(agent) = draft.agent(agent) else { return };
    let still_leased = agent.instance(instance).is_some_and(|instance| instance.record.ttl.is_some());
    if still_leased && !draft.is_renewed(&agent.id, instance) {
        draft.set_agent(Reason::Expired, &agent.id, Some(agent.without(instance, draft.now)), None);
    }
}
