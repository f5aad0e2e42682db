//! Keeping the cache up to date through the API server's outages, and saying why that fails.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use compact_str::CompactString;
use futures_util::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::Discovery;
use super::cache::{Key, Objects, Scope, Watched};
use super::endpoints::Slice;
use super::marks::{self, Marks};
use crate::model::ServiceId;

/// The API server ends each watch request after this many seconds, and the next one resumes it.
const WATCH_SECONDS: u32 = 25;
/// A connection that is silent for this long is taken for lost.
pub const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 4);
/// A watch that has lasted this long after its list works. A role may allow the list and refuse the watch.
const PROVEN_AFTER: Duration = Duration::from_millis(500);
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// A kind of object that is watched.
pub trait Watchable:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned + Send + 'static
{
    /// What the cache keeps of it.
    type Kept: PartialEq + Send + Sync;

    fn service_name(&self) -> Option<&String>;
    /// `None` for an object of no interest.
    fn keep(self, id: &ServiceId, domain: &str) -> Option<Self::Kept>;
    fn place(objects: &mut Objects) -> &mut Watched<Self::Kept>;
}

impl Watchable for Service {
    type Kept = Result<Marks, String>;

    fn service_name(&self) -> Option<&String> {
        self.metadata.name.as_ref()
    }

    fn keep(self, id: &ServiceId, domain: &str) -> Option<Self::Kept> {
        marks::read(id, &self, domain)
    }

    fn place(objects: &mut Objects) -> &mut Watched<Self::Kept> {
        &mut objects.services
    }
}

impl Watchable for EndpointSlice {
    type Kept = Slice;

    fn service_name(&self) -> Option<&String> {
        self.labels().get("kubernetes.io/service-name")
    }

    fn keep(self, _: &ServiceId, _: &str) -> Option<Slice> {
        Some(self.into())
    }

    fn place(objects: &mut Objects) -> &mut Watched<Slice> {
        &mut objects.slices
    }
}

/// One list, and the watch that follows it.
struct Attempt<'a, K: Watchable> {
    discovery: &'a Discovery,
    scope: &'a Scope,
    /// The list so far. It replaces the cached one only when it is whole.
    listed: BTreeMap<Key, Arc<K::Kept>>,
    /// The Service of each cached object, by the object's namespace and name. A slice's label can be changed.
    services: BTreeMap<(CompactString, CompactString), ServiceId>,
}

impl Discovery {
    /// Lists and watches for ever. After any failure it lists anew, which also proves that the server is back.
    pub(super) async fn watch<K: Watchable>(self: Arc<Self>, client: kube::Client, scope: Scope) {
        let api: Api<K> = match &scope {
            Some(namespace) => Api::namespaced(client, namespace),
            None => Api::all(client),
        };
        let mut pause = SHORTEST_PAUSE;
        loop {
            let attempt = Attempt {
                discovery: &self,
                scope: &scope,
                listed: BTreeMap::new(),
                services: BTreeMap::new(),
            };
            let (error, has_worked) = attempt.run(api.clone()).await;
            let problem = explain::<K>(&error, &scope);
            {
                let mut cache = self.cache.lock();
                let watched = K::place(cache.scope(&scope));
                watched.is_current = false;
                if let Some(problem) = problem {
                    if watched.problem.is_none() {
                        tracing::warn!(problem, "cannot watch Kubernetes");
                    }
                    watched.problem = Some(problem);
                }
            }
            pause = if has_worked { SHORTEST_PAUSE } else { (pause * 2).min(LONGEST_PAUSE) };
            tokio::time::sleep(pause.mul_f64(1.0 - fastrand::f64() / 2.0)).await;
        }
    }
}

impl<K: Watchable> Attempt<'_, K> {
    /// Returns the first failure, and whether the watch had worked until then.
    async fn run(mut self, api: Api<K>) -> (watcher::Error, bool) {
        let mut events = watcher::watcher(api, watcher::Config::default().timeout(WATCH_SECONDS)).boxed();
        let (mut proven_at, mut has_worked) = (None, false);
        loop {
            let event = tokio::select! {
                Some(event) = events.next() => event,
                () = tokio::time::sleep_until(proven_at.unwrap_or_else(Instant::now)), if proven_at.is_some() => {
                    (proven_at, has_worked) = (None, true);
                    if self.cached(|watched| watched.problem.take()).is_some() {
                        tracing::info!(kind = %K::plural(&()), "watching Kubernetes again");
                    }
                    continue;
                }
            };
            match event {
                Err(error) => return (error, has_worked),
                Ok(Event::Init) => self.listed.clear(),
                Ok(Event::InitApply(object)) => {
                    let entry = self.read(object);
                    self.listed.extend(entry);
                }
                Ok(Event::InitDone) => {
                    let listed = std::mem::take(&mut self.listed);
                    self.cached(|watched| (watched.objects, watched.is_current) = (listed, true));
                    self.discovery.sync_all(self.scope, Duration::ZERO);
                    proven_at = Some(Instant::now() + PROVEN_AFTER);
                }
                Ok(Event::Apply(object)) => self.change(object, true),
                Ok(Event::Delete(object)) => self.change(object, false),
            }
        }
    }

    fn change(&mut self, object: K, exists: bool) {
        let key = key(&object);
        let earlier = self.services.remove(&key);
        let entry = exists.then(|| self.read(object)).flatten();
        let touched = [earlier.clone(), entry.as_ref().map(|((id, _), _)| id.clone())];
        self.cached(|watched| {
            earlier.and_then(|id| watched.objects.remove(&(id, key.1)));
            watched.objects.extend(entry);
        });
        touched.into_iter().flatten().for_each(|id| self.discovery.syncs.plan(id, Instant::now()));
    }

    /// The object's entry in the cache, if it gets one.
    fn read(&mut self, object: K) -> Option<(Key, Arc<K::Kept>)> {
        let (namespace, name) = key(&object);
        let id = ServiceId { namespace: namespace.clone(), name: object.service_name()?.into() };
        let kept = object.keep(&id, &self.discovery.domain)?;
        self.services.insert((namespace, name.clone()), id.clone());
        Some(((id, name), Arc::new(kept)))
    }

    fn cached<T>(&self, edit: impl FnOnce(&mut Watched<K::Kept>) -> T) -> T {
        edit(K::place(self.discovery.cache.lock().scope(self.scope)))
    }
}

/// The object's namespace and name.
fn key(object: &impl ResourceExt) -> (CompactString, CompactString) {
    (object.namespace().unwrap_or_default().into(), object.name_any().into())
}

/// The cause and the remedy. `None` for a watch that has merely expired.
fn explain<K: Watchable>(error: &watcher::Error, scope: &Scope) -> Option<String> {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    let status = match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))
        | WatchError(status) => Some(status),
        _ => None,
    };
    let (resource, group) = (K::plural(&()), K::group(&()));
    let (place, role) = match scope {
        Some(namespace) => (format!("in the namespace {namespace}"), "Role there"),
        None => ("in all namespaces".into(), "ClusterRole"),
    };
    Some(match status.map(|status| status.code) {
        Some(410) => return None,
        Some(403) => format!(
            "Callsign may not list and watch `{resource}` {place}. Bind its service account to a {role} with the \
             verbs `list` and `watch` on `{resource}` of the API group {group:?}, or narrow the setting `kubernetes`."
        ),
        Some(401) => format!(
            "The API server refuses Callsign's credentials for `{resource}` {place}. Check the pod's service \
             account, or `KUBECONFIG`."
        ),
        _ => {
            let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
            let cause = causes.last().map(ToString::to_string).unwrap_or_default();
            format!(
                "The API server does not answer for `{resource}` {place} ({cause}). Agents stay as they were until \
                 it does. If this lasts, check that Callsign's network policy lets it reach the server."
            )
        }
    })
}
