//! Bringing the registry in line with one Service, and which node does that.
//!
//! Every node watches, and one owns each Service. The others step in only for a terminating pod, or when the owner
//! has left a difference standing. A write that another node made already changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Discovery;
use super::cache::{Scope, View};
use super::cards::{CardJob, Target};
use super::plan::{Plan, is_final_drain};
use crate::model::{InstanceId, ServiceId, ServiceRecord};
use crate::registry::ServiceChange;

/// How long the other nodes leave a difference to the owner, which may have lost the API server.
const TAKEOVER: Duration = Duration::from_secs(10);
/// How long the last terminating pods stay in rotation while a ready successor's card is on its way. Kubernetes ends
/// the old pod the moment that the new one is ready.
const HANDOVER: Duration = Duration::from_millis(600);
const RETRY: Duration = Duration::from_secs(1);
/// Every Service is compared this often, which repairs whatever no event announced.
const RESYNC: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Progress {
    pub cards: BTreeMap<InstanceId, CardJob>,
    /// Whether the registry had all the Service's ready endpoints, and nothing else, when it was last compared.
    pub is_synced: bool,
    /// Why the last write failed.
    pub problem: Option<String>,
    /// Since when the owner has left a difference standing.
    waiting_since: Option<Instant>,
    handover_ends: Option<Instant>,
}

impl Progress {
    /// Whether a node that does not own the Service has waited long enough.
    fn takes_over(&mut self, now: Instant) -> bool {
        if self.is_synced {
            self.waiting_since = None;
            return false;
        }
        let waited = now - *self.waiting_since.get_or_insert(now);
        // A turn lasts for a few writes. Then the owner gets its chance again, since a difference may be for good.
        self.waiting_since.take_if(|_| waited >= TAKEOVER + 2 * RETRY);
        waited >= TAKEOVER
    }

    /// Until when the plan's final drains wait, if they do.
    fn handover(&mut self, plan: &Plan, now: Instant) -> Option<Instant> {
        let is_handover = plan.lacks_ready && !plan.keeps_serving && plan.changes.iter().any(is_final_drain);
        self.handover_ends = is_handover.then(|| self.handover_ends.unwrap_or(now + HANDOVER));
        self.handover_ends.filter(|&end| now < end)
    }
}

impl Discovery {
    /// Returns when the Service is to be compared again, unless an event comes first.
    pub(super) async fn sync(self: Arc<Self>, id: ServiceId) -> Option<Instant> {
        let view = self.cache.lock().view(&id)?;
        let plan = Plan::new(&id, &view, &self.registry.catalog.snapshot());
        let (changes, next) = self.decide(&id, &view, plan);
        if changes.is_empty() {
            return next;
        }
        let problem = self.registry.change_service(id.clone(), changes).await.err();
        let pause = if problem.is_some() { RETRY } else { Duration::ZERO };
        self.progress.lock().entry(id).or_default().problem = problem.map(|problem| problem.detail);
        Some(Instant::now() + pause)
    }

    /// Starts the fetches that are due. Returns the changes that this node makes now, and when to look again if it
    /// makes none.
    fn decide(&self, id: &ServiceId, view: &View, mut plan: Plan) -> (Vec<ServiceChange>, Option<Instant>) {
        let (now, is_owner) = (Instant::now(), self.owns(id));
        let targets = Target::all(view, &plan.endpoints);
        let mut all = self.progress.lock();
        if view.marks.is_none() && plan.changes.is_empty() {
            all.remove(id);
            return (Vec::new(), None);
        }
        let progress = all.entry(id.clone()).or_default();
        progress.is_synced = plan.changes.is_empty() && !plan.lacks_ready;
        progress.problem.take_if(|_| plan.changes.is_empty());
        let acts = view.is_current && (progress.takes_over(now) || is_owner);
        // A card is placed only once the Service's record is stored.
        let is_linked = !matches!(plan.changes.first(), Some(ServiceChange::Link(_)));
        for instance in CardJob::update(&mut progress.cards, targets, &plan.missing, acts && is_linked) {
            self.fetches.plan((id.clone(), instance), now);
        }
        let handover = progress.handover(&plan, now);
        plan.changes.retain(|change| if is_final_drain(change) { handover.is_none() } else { acts });
        let is_waiting = view.is_current && !is_owner && !progress.is_synced;
        (plan.changes, handover.or(is_waiting.then_some(now + RETRY)))
    }

    pub(super) fn owns(&self, id: &ServiceId) -> bool {
        self.registry.cluster.owns(&[&id.source()])
    }

    /// Makes every Service of a scope due within `window`: those in the cluster, and those in the registry.
    pub(super) fn sync_all(&self, scope: &Scope, window: Duration) {
        let mut ids = BTreeSet::new();
        ids.extend(self.cache.lock().scope(scope).services.objects.keys().map(|(id, _)| id.clone()));
        let prefix = scope.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
        let state = self.registry.catalog.snapshot();
        ids.extend(
            state.records.starting_with::<ServiceRecord>(&prefix).filter_map(|(id, _)| ServiceId::parse(id)),
        );
        let is_in_scope = |id: &&ServiceId| scope.as_ref().is_none_or(|namespace| id.namespace == *namespace);
        ids.extend(self.progress.lock().keys().filter(is_in_scope).cloned());
        let now = Instant::now();
        ids.into_iter().for_each(|id| self.syncs.plan(id, now + window.mul_f64(fastrand::f64())));
    }

    pub(super) async fn resync(self: Arc<Self>) {
        let scopes = Vec::from_iter(self.cache.lock().scopes.keys().cloned());
        loop {
            tokio::time::sleep(RESYNC).await;
            scopes.iter().for_each(|scope| self.sync_all(scope, RESYNC));
        }
    }
}
