//! The write operations and their rules.
//!
//! A rule is a plain function over a [`Draft`]. One task runs the rules that are waiting against the catalog,
//! under the store's lock, and commits them together.

mod agents;
mod applied_sets;
mod cluster;
mod draft;
mod feedback;
mod follow;
mod health;
mod history;
mod kept;
mod kubernetes;
mod load;
mod log_end;
mod namespaces;
mod naming;
mod observations;
mod placement;
mod pulse;
mod push;
mod rehearsal;
mod review;
mod set_aside;
mod signing_keys;
mod sources;
mod staleness;
mod stored_cards;
#[cfg(test)]
mod tests;
mod tokens;
mod vectors;
mod webhooks;
mod writer;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use url::Url;

pub use agents::{Registered, Removal};
pub use applied_sets::SetId;
pub use history::PastCard;
pub use kubernetes::{ServiceChange, ServiceEndpoint};
pub use push::Registration;
pub use rehearsal::{Candidate, CrawledAs, Rehearsal, Rehearsed};
pub use review::ReviewDecision;
pub use sources::{AddedSource, Crawled, Orphans};
pub use tokens::Rotation;
pub use vectors::StoredVectors;
pub use webhooks::WebhookSettings;

use crate::access::Keyring;
use crate::card::signature::{FetchedKeys, Jwk};
use crate::catalog::Catalog;
use crate::model::{Caller, CardRecord, Code, Edition, FeedbackRecord, Problem, WatchedNamespaces, sha256};
use crate::store::Store;
use crate::tasks::spawn_vital;
use draft::Draft;

/// Writes that may wait for the writer. Further ones wait to be queued.
const QUEUE: usize = 4096;

pub struct Registry {
    pub catalog: Arc<Catalog>,
    pub keyring: Arc<Keyring>,
    pub store: Arc<Store>,
    pub cluster: cluster::Cluster,
    pub pulse: pulse::Pulse,
    pub set_aside: set_aside::SetAside,
    pub deliveries: parking_lot::Mutex<crate::model::DeliveryStats>,
    /// Where this node discovers Kubernetes Services, if it does.
    pub watched: OnceLock<WatchedNamespaces>,
    /// Keys whose signatures on cards are trusted.
    pub pinned_keys: Vec<Jwk>,
    /// How many changes the feed can go back.
    history: usize,
    queue: mpsc::Sender<writer::Job>,
    observations: observations::Outbox,
    /// What writers are told while the database does not answer or takes no writes.
    outage: ArcSwapOption<Problem>,
    last_sync: staleness::LastSync,
    first_signing_key: ArcSwapOption<signing_keys::FirstKey>,
}

/// A card that was read, on its way in.
#[derive(Clone)]
pub struct Submission {
    pub edition: Arc<Edition>,
    bytes: Bytes,
}

impl Registry {
    /// Loads the catalog and starts following the store.
    pub async fn start(
        store: Arc<Store>,
        catalog: Arc<Catalog>,
        pinned_keys: Vec<Jwk>,
        history: usize,
    ) -> anyhow::Result<Arc<Self>> {
        let (queue, jobs) = mpsc::channel(QUEUE);
        let registry = Arc::new(Self {
            catalog,
            keyring: Arc::default(),
            store,
            cluster: cluster::Cluster::default(),
            watched: OnceLock::new(),
            pinned_keys,
            history,
            queue,
            observations: observations::Outbox::default(),
            outage: ArcSwapOption::empty(),
            last_sync: staleness::LastSync::default(),
            first_signing_key: ArcSwapOption::empty(),
            pulse: pulse::Pulse::default(),
            set_aside: set_aside::SetAside::default(),
            deliveries: Default::default(),
        });
        registry.load().await?;
        registry.exchange().await;
        registry.have_misses_checked();
        spawn_vital("the writer", writer::Writer::new(registry.clone(), jobs).run());
        Ok(registry)
    }

    /// Reads a card. `base` is where it came from, and `keys` what its `jku` addresses served.
    pub fn read_card(
        &self,
        bytes: Bytes,
        base: Option<Url>,
        keys: Vec<FetchedKeys>,
    ) -> Result<Submission, Problem> {
        let record = CardRecord { digest: sha256(&bytes), base: base.map(Box::new), keys: keys.into() };
        let edition = Edition::read(Arc::new(record), &bytes, &self.pinned_keys)?;
        Ok(Submission { edition: Arc::new(edition), bytes })
    }

    /// Whether the database answers this node and takes its writes.
    pub fn database_answers(&self) -> bool {
        self.outage.load().is_none()
    }

    /// The round in which a node tells the others that it is alive and what it saw, and hears the same.
    pub async fn exchange(&self) {
        let exchange = async {
            self.cluster.greet(&self.store).await?;
            self.exchange_observations().await?;
            self.refresh_signing_keys().await
        };
        if let Err(error) = exchange.await {
            tracing::debug!(%error, "cannot exchange observations");
            self.store.follow_primary().await;
        }
    }

    /// Hands this node's share to the others at once, for a shutdown.
    pub async fn leave(&self) {
        self.observe_token_uses();
        let leave = async {
            self.exchange_observations().await?;
            self.cluster.leave(&self.store).await
        };
        // Failing that, the others notice the silence.
        tokio::time::timeout(std::time::Duration::from_secs(1), leave).await.ok();
    }

    /// Drops what is no longer needed from the store.
    pub async fn tidy(&self, thoroughly: bool) {
        let tidy = async {
            self.store.trim_log(2 * self.history as u64).await?;
            if thoroughly {
                let texts = self
                    .catalog
                    .snapshot()
                    .agents
                    .all()
                    .flat_map(|a| a.editions())
                    .map(|e| e.card.skills.len() + 1)
                    .sum::<usize>();
                let confirmed = self.catalog.snapshot().records.after::<FeedbackRecord>("").count();
                // Room for a second model, and for cards that come back.
                self.store.tidy(2 * (texts + confirmed) + 10_000).await?;
            }
            Ok::<(), crate::store::Error>(())
        };
        if let Err(error) = tidy.await {
            tracing::warn!(%error, "cannot tidy the store");
        }
    }

    /// Runs `rule` and returns once its changes are durable and in the catalog. If it fails, nothing changes.
    /// `actor` is who the audit trail names.
    async fn write<T: Send + 'static>(
        &self,
        actor: Option<&Caller>,
        rule: impl FnOnce(&mut Draft) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let (sender, receiver) = oneshot::channel();
        let actor = actor.map(|caller| caller.identity.to_string().into());
        let job: writer::Job = Box::new(move |draft| {
            // A bug in one rule fails that write alone.
            let outcome = draft.attempt(actor, |draft| {
                catch_unwind(AssertUnwindSafe(|| rule(draft))).unwrap_or_else(|_| {
                    Err(Problem::new(
                        Code::INTERNAL,
                        "A fault in Callsign stopped this write. Its log says more.",
                    ))
                })
            });
            Box::new(move || drop(sender.send(outcome)))
        });
        let failure = || self.outage.load().as_deref().cloned().unwrap_or_else(Problem::database_unavailable);
        self.queue.send(job).await.map_err(|_| failure())?;
        // A batch that fails drops its jobs.
        receiver.await.unwrap_or_else(|_| Err(failure()))
    }

    /// Runs `rule` in one commit after another, until it returns that it is done.
    async fn write_until_done(
        &self,
        actor: Option<&Caller>,
        rule: impl Fn(&mut Draft) -> Result<bool, Problem> + Send + Sync + 'static,
    ) -> Result<(), Problem> {
        let rule = Arc::new(rule);
        loop {
            let rule = rule.clone();
            if self.write(actor, move |draft| rule(draft)).await? {
                return Ok(());
            }
        }
    }
}
