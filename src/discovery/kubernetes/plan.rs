//! The difference between a Service and what the registry holds of it. No I/O.

use std::sync::Arc;

use url::Url;

use super::cache::View;
use super::endpoints::{self, Endpoint, Endpoints};
use super::marks::Marks;
use crate::catalog::State;
use crate::model::{AgentId, Instance, InstanceId, Readiness, ServiceId, ServiceRecord};
use crate::registry::ServiceChange;

#[derive(Default)]
pub struct Plan {
    /// Instances that enter rotation come before those that leave it.
    pub changes: Vec<ServiceChange>,
    /// The endpoints whose cards are wanted.
    pub endpoints: Endpoints,
    /// Those of them that are no instance yet.
    pub missing: Vec<InstanceId>,
    /// Whether a ready endpoint is among the missing ones.
    pub lacks_ready: bool,
    /// Whether one of the Service's instances is in rotation after the changes.
    pub keeps_serving: bool,
}

impl Plan {
    pub fn new(id: &ServiceId, view: &View, state: &State) -> Self {
        let record = state.records.get::<ServiceRecord>(&id.to_string());
        let source = id.source();
        let held = Vec::from_iter(state.agents.crawled_from(&source).flat_map(|agent| {
            let is_own = |it: &&Arc<Instance>| it.record.owner.as_ref().is_some_and(|by| by.source == source);
            agent.instances.iter().filter(is_own).map(|instance| (&agent.id, &**instance))
        }));
        let mut plan = Self::default();
        match view.marks.as_deref() {
            None if record.is_none() && held.is_empty() => {}
            None => plan.changes.push(ServiceChange::Withdraw { successor: None }),
            // A wrong mark takes nothing away, but the instances still follow their pods.
            Some(Err(_)) => {
                let pods = held.into_iter().filter(|(_, instance)| !endpoints::is_by_name(instance.id()));
                plan.follow(pods, &endpoints::listed(None, &view.slices));
            }
            Some(Ok(marks)) => {
                let wanted = &marks.record;
                let is_other = record.is_some_and(|it| (&it.agent, it.kind) != (&wanted.agent, wanted.kind))
                    || held.iter().any(|(agent, _)| **agent != wanted.agent);
                if is_other {
                    plan.changes.push(ServiceChange::Withdraw { successor: Some(wanted.clone()) });
                    return plan;
                }
                plan.changes.extend((record != Some(wanted)).then(|| ServiceChange::Link(wanted.clone())));
                plan.supply(marks, view, held);
            }
        }
        plan
    }

    fn supply(&mut self, marks: &Marks, view: &View, held: Vec<(&AgentId, &Instance)>) {
        let mut endpoints = endpoints::wanted(marks, &view.slices);
        let mut missing = endpoints.clone();
        held.iter().for_each(|(_, instance)| drop(missing.remove(instance.id())));
        self.follow(held.into_iter(), &endpoints);
        endpoints.retain(|_, endpoint| endpoint.readiness != Readiness::Terminating);
        missing.retain(|_, endpoint| endpoint.readiness != Readiness::Terminating);
        self.lacks_ready = missing.values().any(|endpoint| endpoint.readiness == Readiness::Ready);
        (self.endpoints, self.missing) = (endpoints, missing.into_keys().collect());
    }

    /// Drains, undrains and removes the instances that are `held`.
    fn follow<'a>(&mut self, held: impl Iterator<Item = (&'a AgentId, &'a Instance)>, endpoints: &Endpoints) {
        let mut leaving = Vec::new();
        for (agent, instance) in held {
            let id = instance.id();
            let set = |readiness| ServiceChange::SetReadiness(agent.clone(), id.clone(), readiness);
            let stored = Readiness::of(instance);
            match endpoints.get(id).map(|endpoint| (endpoint, endpoint.readiness)) {
                // A pod of a StatefulSet comes back at a new address, and its old one may be another pod's by now.
                Some((endpoint, _)) if !endpoints::is_by_name(id) && !is_at(instance, endpoint) => {
                    leaving.push(ServiceChange::Remove(agent.clone(), id.clone()));
                }
                Some((_, Readiness::Ready)) if stored == Some(Readiness::Ready) => {
                    self.keeps_serving |= !instance.record.drained;
                }
                Some((_, Readiness::Ready)) => {
                    self.keeps_serving = true;
                    self.changes.push(set(Readiness::Ready));
                }
                Some((_, readiness)) if stored == Some(readiness) && instance.record.drained => {}
                Some((_, readiness)) => leaving.push(set(readiness)),
                None => leaving.push(ServiceChange::Remove(agent.clone(), id.clone())),
            }
        }
        self.changes.extend(leaving);
    }
}

/// Whether `change` takes a terminating pod out of rotation. No pod ever stops terminating, so even a node whose view
/// is outdated is right about that.
pub fn is_final_drain(change: &ServiceChange) -> bool {
    matches!(change, ServiceChange::SetReadiness(.., Readiness::Terminating))
}

/// Whether the instance is on the endpoint's host. Another port or path waits for the card from there.
fn is_at(instance: &Instance, endpoint: &Endpoint) -> bool {
    let stored = instance.record.endpoint.as_ref().and_then(|url| Url::parse(url.as_str()).ok());
    stored.is_some_and(|url| url.host().map(|host| host.to_owned()) == url::Host::parse(&endpoint.host).ok())
}
