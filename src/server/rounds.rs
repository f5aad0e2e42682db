//! The periodic rounds of a node.

use std::sync::Arc;
use std::time::Duration;

use tokio_cron_scheduler::{Job, JobScheduler, JobSchedulerError};

use super::services::Shared;

pub async fn start(
    scheduler: &JobScheduler,
    services: &Shared,
    reap_after: Option<Duration>,
) -> Result<(), JobSchedulerError> {
    let seconds = Duration::from_secs;
    let mut jobs = vec![
        every(seconds(1), services, |services| async move { services.registry.exchange().await })?,
        every(seconds(10), services, |services| async move {
            services.limiter.tidy();
            services.registry.tidy(false).await;
            services.registry.finish_sweeps().await;
        })?,
        every(seconds(10), services, |services| async move { services.usage.flush().await })?,
        every(seconds(300), services, |services| async move { services.registry.tidy(true).await })?,
    ];
    if let Some(after) = reap_after {
        let reap =
            move |services: Shared| async move { services.registry.reap(after).await.unwrap_or_default() };
        jobs.push(every((after / 10).clamp(seconds(1), seconds(60)), services, reap)?);
    }
    for job in jobs {
        scheduler.add(job).await?;
    }
    scheduler.start().await
}

/// A round that is due while the one before still runs is left out.
fn every<F: Future<Output = ()> + Send + 'static>(
    period: Duration,
    services: &Shared,
    round: impl Fn(Shared) -> F + Send + Sync + 'static,
) -> Result<Job, JobSchedulerError> {
    let (services, running) = (services.clone(), Arc::new(tokio::sync::Mutex::new(())));
    Job::new_repeated_async(period, move |_, _| {
        let (turn, round) = (running.clone().try_lock_owned(), round(services.clone()));
        Box::pin(async move {
            if let Ok(_turn) = turn {
                round.await;
            }
        })
    })
}
