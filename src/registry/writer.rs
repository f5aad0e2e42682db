//! The one task that changes the catalog: it commits this node's writes, follows those of other nodes, and ends leases.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior};

use super::{Draft, Registry};
use crate::model::Reason;

/// Runs a rule, and returns what answers its caller once the batch is committed.
pub type Job = Box<dyn FnOnce(&mut Draft) -> Box<dyn FnOnce() + Send> + Send>;

const LARGEST_BATCH: usize = 256;
const FOLLOW_EVERY: Duration = Duration::from_millis(100);
const WATCH_LEASES_EVERY: Duration = Duration::from_millis(250);
/// Longer than this without any node watching the leases counts as downtime, in which renewals may have failed.
const DOWNTIME: Duration = Duration::from_secs(1);

pub async fn run(registry: Arc<Registry>, mut queue: mpsc::Receiver<Job>) {
    let mut ticks = tokio::time::interval(FOLLOW_EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut leases_due = Instant::now();
    // However short the restart of a sole node was, nobody accepted renewals meanwhile.
    let mut was_away = !registry.store.is_shared();
    let mut queue_emptied = Instant::now();
    loop {
        let mut jobs = Vec::new();
        tokio::select! {
            _ = queue.recv_many(&mut jobs, LARGEST_BATCH) => {}
            _ = ticks.tick() => {}
        }
        if queue.is_empty() {
            queue_emptied = Instant::now();
        }
        // Renewals that were sent in time may be stuck in the backlog.
        was_away |= queue_emptied.elapsed() > DOWNTIME;
        let watch_leases = leases_due <= Instant::now() && registry.catalog.snapshot().agents.leases() > 0;
        let round = if watch_leases || !jobs.is_empty() {
            commit(&registry, jobs, &mut queue, watch_leases.then_some(was_away)).await
        } else if registry.store.is_shared() || !registry.database_answers() {
            registry.follow().await
        } else {
            continue;
        };
        let answered_before = registry.database_answers.swap(round.is_ok(), Ordering::Relaxed);
        match round {
            Ok(()) if !answered_before => tracing::info!("the database answers again"),
            Ok(()) => {}
            Err(error) => {
                if answered_before {
                    tracing::error!(%error, "the database does not answer; lookups go on from memory");
                }
                was_away = true;
                // Those who queued meanwhile would only wait for the same failure.
                while queue.try_recv().is_ok() {}
                continue;
            }
        }
        if watch_leases {
            (leases_due, was_away) = (Instant::now() + WATCH_LEASES_EVERY, false);
        }
    }
}

/// `leases` is set in rounds that end leases, to whether they get a new period of grace in any case.
async fn commit(
    registry: &Registry,
    mut jobs: Vec<Job>,
    queue: &mut mpsc::Receiver<Job>,
    leases: Option<bool>,
) -> anyhow::Result<()> {
    let mut writing = registry.store.begin().await?;
    if !registry.is_near(writing.revision) {
        drop(writing);
        registry.follow().await?;
        writing = registry.store.begin().await?;
    }
    registry.catch_up(writing.revision).await?;
    let expired = match leases {
        Some(grace) => writing.watch_leases(grace || writing.leases_unwatched > DOWNTIME).await?,
        None => Vec::new(),
    };
    // Writes that came while the lock was taken share this commit, instead of waiting for the next.
    jobs.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(LARGEST_BATCH - jobs.len()));
    let mut draft = Draft::new(&registry.catalog, &registry.keyring);
    let answers: Vec<_> = jobs.into_iter().map(|job| job(&mut draft)).collect();
    for (agent, instance) in expired {
        let Some(agent) = draft.agent(&agent) else { continue };
        let still_leased = agent.instance(&instance).is_some_and(|instance| instance.record.ttl.is_some());
        if still_leased && !draft.is_renewed(&agent.id, &instance) {
            draft.set_agent(Reason::Expired, &agent.id, Some(agent.without(&instance, draft.now)), None);
        }
    }
    let renewals = draft.renewals();
    if leases.is_some() || !draft.entries.is_empty() || !renewals.is_empty() {
        writing.commit(&draft.entries, &renewals).await?;
    }
    draft.publish();
    answers.into_iter().for_each(|answer| answer());
    Ok(())
}
