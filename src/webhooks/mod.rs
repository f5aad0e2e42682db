//! Delivering the change feed to webhooks, in order and at least once.
//!
//! One node at a time holds a lease on this work. Its [`Dispatcher`] copies each webhook's events into a queue in the
//! store, where they outlast restarts and the feed's history. Each queue has a sender of its own, which goes on to
//! the next message only once the store knows that the last one was delivered.

mod dispatcher;
mod sender;
mod settings;
mod subscription;
mod text;

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;

pub use settings::check;

use crate::egress::WebhookClient;
use crate::model::Webhook;
use crate::registry::Registry;
use crate::store;
use crate::tasks::Vital;
use crate::views::GatewayUrls;
use dispatcher::Dispatcher;

/// How often a node asks for the lease while there are webhooks.
const CLAIM_EVERY: Duration = Duration::from_secs(1);

/// The task ends when the catalog closes, and then hands the lease to the other nodes.
pub fn start(registry: Arc<Registry>, client: WebhookClient, gateway: GatewayUrls) -> JoinHandle<()> {
    tokio::spawn(async move {
        let _vital = Vital("the delivery of webhooks");
        let mut changes = registry.catalog.changes();
        let closed = async { changes.wait_for(|is_closed| *is_closed).await.is_ok() };
        tokio::select! {
            () = keep_dispatching(&registry, &client, &gateway) => {}
            _ = closed => {}
        }
        // Failing that, the lease runs out.
        tokio::time::timeout(CLAIM_EVERY, registry.store.release_dispatch(&registry.cluster.node)).await.ok();
    })
}

/// After any failure it starts over from what the store holds, which also settles a commit that is in doubt.
async fn keep_dispatching(registry: &Arc<Registry>, client: &WebhookClient, gateway: &GatewayUrls) {
    loop {
        if let Err(error) = dispatch(registry, client, gateway).await
            && registry.database_answers()
        {
            tracing::warn!(%error, "the delivery of webhooks is interrupted");
        }
        tokio::time::sleep(CLAIM_EVERY).await;
    }
}

async fn dispatch(
    registry: &Arc<Registry>,
    client: &WebhookClient,
    gateway: &GatewayUrls,
) -> store::Result<()> {
    let has_webhooks = || registry.catalog.snapshot().records.starting_with::<Webhook>("").next().is_some();
    let mut changes = registry.catalog.changes();
    // The queue of the last webhook may be left to drop.
    if !has_webhooks() && registry.store.webhook_queues().await?.is_empty() {
        while !has_webhooks() && changes.changed().await.is_ok() {}
    }
    match Dispatcher::claim(registry, client, gateway).await? {
        Some(dispatcher) => dispatcher.run().await,
        None => Ok(()),
    }
}
