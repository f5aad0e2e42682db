//! The work of the node that holds the lease: filling the queues, and storing what their senders report.
//!
//! Each round is one transaction for all webhooks, so their deliveries share an `fsync`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::sender::{Outcome, Report, Sender};
use super::subscription::Subscription;
use crate::catalog::State;
use crate::egress::WebhookClient;
use crate::model::{QueueRecord, Webhook, now};
use crate::registry::Registry;
use crate::store::{self, DISPATCH_LEASE_MS, QueueChanges};
use crate::views::GatewayUrls;

const RENEW_EVERY: Duration = Duration::from_secs(1);
/// A node that has not renewed its lease for this long stops sending, well before another may start.
const GIVE_UP_AFTER: Duration = Duration::from_millis(DISPATCH_LEASE_MS as u64 * 2 / 3);
/// A full queue takes no events until its receiver has taken some.
const QUEUE_BYTES: usize = 128 << 20;
/// Roughly what one round adds to all queues together.
const ROUND_BYTES: usize = 1 << 20;

/// Dropping it stops all senders.
pub struct Dispatcher {
    registry: Arc<Registry>,
    client: WebhookClient,
    gateway: GatewayUrls,
    /// The id of the store whose positions the queues hold.
    store_id: u64,
    /// When the last renewal of the lease was asked for.
    renewed: Instant,
    queues: BTreeMap<u64, Queue>,
    /// The queues' records as the store has them.
    stored: BTreeMap<u64, QueueRecord>,
    senders: JoinSet<Option<()>>,
    reporter: mpsc::UnboundedSender<Report>,
    reports: mpsc::UnboundedReceiver<Report>,
}

struct Queue {
    record: QueueRecord,
    /// Tells the sender of changes to its webhook, and wakes it for new messages.
    subscription: watch::Sender<Arc<Subscription>>,
}

impl Dispatcher {
    /// `None` while another node holds the lease.
    pub async fn claim(
        registry: &Arc<Registry>,
        client: &WebhookClient,
        gateway: &GatewayUrls,
    ) -> store::Result<Option<Self>> {
        let renewed = Instant::now();
        if !registry.store.claim_dispatch(&registry.cluster.node).await? {
            return Ok(None);
        }
        let (head, stored) = (registry.store.revision().await?, registry.store.webhook_queues().await?);
        // The last holder may have known of webhooks and events that this node has yet to hear of.
        let has_reached = || {
            let own = registry.catalog.revision();
            own.store == head.store && own.seq >= head.seq
        };
        let mut changes = registry.catalog.changes();
        let reached = async { while !has_reached() && changes.changed().await.is_ok() {} };
        if timeout_at(renewed + GIVE_UP_AFTER, reached).await.is_err() {
            return Ok(None);
        }
        let (reporter, reports) = mpsc::unbounded_channel();
        Ok(Some(Self {
            registry: registry.clone(),
            client: client.clone(),
            gateway: gateway.clone(),
            store_id: head.store,
            renewed,
            queues: BTreeMap::new(),
            stored,
            senders: JoinSet::new(),
            reporter,
            reports,
        }))
    }

    /// Returns when the lease is lost, or no webhook is left.
    pub async fn run(mut self) -> store::Result<()> {
        let (mut changes, mut reports) = (self.registry.catalog.changes(), Vec::new());
        loop {
            let (is_shared, deadline) = (self.registry.store.is_shared(), self.renewed + GIVE_UP_AFTER);
            if is_shared && Instant::now() >= deadline {
                return Err(store::Error::Timeout);
            }
            reports.extend(std::iter::from_fn(|| self.reports.try_recv().ok()));
            let round = self.round(std::mem::take(&mut reports));
            let holds_lease = if is_shared {
                timeout_at(deadline, round).await.unwrap_or(Err(store::Error::Timeout))?
            } else {
                round.await?
            };
            if !holds_lease || self.queues.is_empty() {
                return Ok(());
            }
            let head = self.registry.catalog.revision().seq;
            let is_behind = self.queues.values().any(|queue| queue.takes_events_up_to(head));
            tokio::select! {
                () = tokio::task::yield_now(), if is_behind => {}
                _ = changes.changed() => {}
                report = self.reports.recv() => reports.extend(report),
                () = tokio::time::sleep_until(self.renewed + RENEW_EVERY) => {}
                // A sender that has panicked is started anew with all the others.
                Some(Err(_)) = self.senders.join_next() => return Ok(()),
            }
        }
    }

    /// Returns whether this node may go on.
    async fn round(&mut self, reports: Vec<Report>) -> store::Result<bool> {
        let (began, state) = (Instant::now(), self.registry.catalog.snapshot());
        if state.revision.store != self.store_id {
            return Ok(false);
        }
        self.follow_webhooks(&state);
        let mut changes = QueueChanges::default();
        changes.dropped.extend(self.stored.keys().filter(|number| !self.queues.contains_key(*number)));
        for report in &reports {
            if let Some(queue) = self.queues.get_mut(&report.queue) {
                changes.finished.extend(queue.note(&report.outcome).map(|seq| (report.queue, seq)));
            }
        }
        self.enqueue(&state, &mut changes).await;

        // A position that has moved over other webhooks' events alone can wait for the next renewal.
        let is_urgent = !(changes.added.is_empty() && changes.dropped.is_empty() && reports.is_empty());
        if !is_urgent && began < self.renewed + RENEW_EVERY {
            return Ok(true);
        }
        let records =
            BTreeMap::from_iter(self.queues.iter().map(|(number, queue)| (*number, queue.record.clone())));
        let changed = records.iter().filter(|(number, record)| self.stored.get(*number) != Some(*record));
        changes.records.extend(changed.map(|(number, record)| (*number, record.clone())));
        let mut filled = Vec::from_iter(changes.added.iter().map(|(number, _)| *number));
        filled.dedup();

        let Registry { store, cluster, .. } = &*self.registry;
        let must_write = is_urgent || store.is_shared() || !changes.records.is_empty();
        if must_write && !store.change_queues(&cluster.node, state.revision, changes).await? {
            return Ok(false);
        }
        (self.stored, self.renewed) = (records, began);
        filled.iter().for_each(|number| self.queues[number].subscription.send_modify(|_| {}));
        for report in reports.into_iter().filter(|report| self.queues.contains_key(&report.queue)) {
            report.stored.send(()).ok();
        }
        Ok(true)
    }

    /// Gives each webhook a queue with a sender. The sender of a removed one ends by itself.
    fn follow_webhooks(&mut self, state: &State) {
        let mut earlier = std::mem::take(&mut self.queues);
        for (id, webhook) in state.records.starting_with::<Webhook>("") {
            let queue = earlier.remove(&webhook.since).unwrap_or_else(|| self.open(id, webhook));
            if queue.subscription.borrow().webhook != *webhook {
                queue.subscription.send_replace(Subscription::new(id, webhook, self.gateway.clone()));
            }
            self.queues.insert(webhook.since, queue);
        }
    }

    fn open(&mut self, id: &str, webhook: &Webhook) -> Queue {
        let empty = || QueueRecord { position: webhook.since, ..QueueRecord::default() };
        let record = self.stored.get(&webhook.since).cloned().unwrap_or_else(empty);
        let subscription = watch::Sender::new(Subscription::new(id, webhook, self.gateway.clone()));
        let sender = Sender {
            registry: self.registry.clone(),
            client: self.client.clone(),
            queue: webhook.since,
            subscription: subscription.subscribe(),
            reporter: self.reporter.clone(),
            failure: record.last_failure.clone(),
        };
        self.senders.spawn(sender.run());
        Queue { record, subscription }
    }

    /// Renders the next events of each queue that is behind.
    async fn enqueue(&mut self, state: &Arc<State>, changes: &mut QueueChanges) {
        let mut behind = Vec::new();
        for (number, queue) in &self.queues {
            if queue.takes_events_up_to(state.revision.seq) {
                behind.push((*number, queue.subscription.borrow().clone(), queue.record.position));
            }
        }
        if behind.is_empty() {
            return;
        }
        let (state, share) = (state.clone(), ROUND_BYTES / behind.len());
        let rendered = tokio::task::spawn_blocking(move || {
            Vec::from_iter(behind.iter().map(|(number, subscription, position)| {
                (*number, subscription.messages_after(&state, *position, share))
            }))
        });
        for (number, (messages, position)) in rendered.await.expect("rendering does not panic") {
            let record = &mut self.queues.get_mut(&number).expect("no queue has gone meanwhile").record;
            record.position = position;
            record.waiting += messages.len();
            record.waiting_bytes += messages.iter().map(|message| message.body.len()).sum::<usize>();
            changes.added.extend(messages.into_iter().map(|message| (number, message)));
        }
    }
}

impl Queue {
    fn takes_events_up_to(&self, head: u64) -> bool {
        self.record.position < head
            && self.record.waiting_bytes < QUEUE_BYTES
            && self.subscription.borrow().is_readable()
    }

    /// Returns the position of the message that the outcome takes off the queue, if it does.
    fn note(&mut self, outcome: &Outcome) -> Option<u64> {
        let record = &mut self.record;
        match outcome {
            Outcome::Failed(failure) => {
                record.last_failure = Some(failure.clone());
                None
            }
            Outcome::Finished { seq, bytes, was_sent } => {
                record.waiting = record.waiting.saturating_sub(1);
                record.waiting_bytes = record.waiting_bytes.saturating_sub(*bytes);
                if *was_sent {
                    record.delivered_at = Some(now());
                    record.last_failure.iter_mut().for_each(|failure| failure.attempts = 0);
                }
                Some(*seq)
            }
        }
    }
}
