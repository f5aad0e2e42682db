//! The periodic rounds of a node.

use std::time::Duration;

use tokio_cron_scheduler::{JobScheduler, JobSchedulerError};

use super::services::Shared;
use crate::tasks::spawn_periodic;

/// Starts the rounds, and `scheduler` with its cron schedules. The rounds are no jobs of the scheduler, since it never
/// runs a repeated job again that has been a whole period late.
pub async fn start(
    scheduler: &JobScheduler,
    services: &Shared,
    reap_after: Option<Duration>,
) -> Result<(), JobSchedulerError> {
    let seconds = Duration::from_secs;
    spawn_periodic("the heartbeat", seconds(1), services, |services| async move {
        services.registry.exchange().await;
    });
    if let Some(relay) = &services.relay {
        spawn_periodic("the check of the gateway's key", seconds(1), relay, |relay| async move {
            relay.refresh_key().await;
        });
    }
    spawn_periodic("the trimming of the log", seconds(10), services, |services| async move {
        services.limiter.tidy();
        services.registry.tidy(false).await;
        services.registry.finish_sweeps().await;
    });
    spawn_periodic("the saving of usage", seconds(10), services, |services| async move {
        services.registry.observe_token_uses();
        services.usage.flush().await;
    });
    spawn_periodic("the tidying of the store", seconds(300), services, |services| async move {
        services.registry.tidy(true).await;
    });
    // The allocator gives free memory back only while it is busy, so an idle node would stay at its peak.
    spawn_periodic("the return of free memory", seconds(2), &(), |()| async {
        tokio::task::spawn_blocking(|| mimalloc::collect(true)).await.ok();
    });
    if let Some(after) = reap_after {
        let period = (after / 10).clamp(seconds(1), seconds(60));
        spawn_periodic("reaping", period, services, move |services| async move {
            services.registry.reap(after).await.unwrap_or_default();
        });
    }
    scheduler.start().await
}
