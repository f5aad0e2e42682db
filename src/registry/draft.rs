//! The changes of one batch, laid over the catalog until they are committed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use compact_str::CompactString;

use crate::access::Keyring;
use crate::catalog::{Catalog, Step};
use crate::model::{
    Agent, AgentId, AuditEntry, CRASH_EVIDENCE, Change, Event, InstanceId, Problem, Rank, Reason, Revision,
    Slice, SourceId, SourceRecord, Subject, Time, TokenRecord, Transition, now,
};
use crate::store::{Entry, NewCard};

pub struct Draft<'a> {
    /// After the changes so far.
    pub revision: Revision,
    pub now: Time,
    catalog: &'a Catalog,
    keyring: &'a Keyring,
    actor: Option<CompactString>,
    pub(super) entries: Vec<Entry>,
    /// For each entry, its event if it concerns an agent.
    events: Vec<Option<Arc<Event>>>,
    /// Position of each agent's newest event.
    agents: HashMap<AgentId, usize>,
    renewed: HashMap<(AgentId, InstanceId), Duration>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(catalog: &'a Catalog, keyring: &'a Keyring) -> Self {
        Self {
            revision: catalog.revision(),
            now: now(),
            catalog,
            keyring,
            actor: None,
            entries: Vec::new(),
            events: Vec::new(),
            agents: HashMap::new(),
            renewed: HashMap::new(),
        }
    }

    /// Runs `rule`, and takes back its changes if it fails.
    pub fn attempt<T>(
        &mut self,
        actor: Option<CompactString>,
        rule: impl FnOnce(&mut Self) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let (length, revision) = (self.entries.len(), self.revision);
        let outer = std::mem::replace(&mut self.actor, actor);
        let outcome = rule(self);
        self.actor = outer;
        if outcome.is_err() && self.entries.len() > length {
            self.revision = revision;
            self.entries.truncate(length);
            self.events.truncate(length);
            self.agents = self
                .events
                .iter()
                .enumerate()
                .filter_map(|(at, e)| Some((e.as_ref()?.id.clone(), at)))
                .collect();
        }
        outcome
    }

    pub fn agent(&self, id: &str) -> Option<Arc<Agent>> {
        match self.agents.get(id) {
            Some(&at) => self.events[at].as_ref()?.after.clone(),
            None => self.catalog.snapshot().agents.get(id).cloned(),
        }
    }

    /// The first committed agent whose id starts with `prefix` and that is `wanted`. The search is bounded, so that a
    /// write stays cheap.
    pub fn find_among(&self, prefix: &str, wanted: impl Fn(&Agent) -> bool) -> Option<AgentId> {
        let state = self.catalog.snapshot();
        let alike = state.agents.after(prefix).take_while(|agent| agent.id.as_str().starts_with(prefix));
        alike.take(1000).find(|agent| wanted(agent)).map(|agent| agent.id.clone())
    }

    /// The agents that may have an instance from `source`.
    pub fn crawled_from(&self, source: &str) -> Vec<Arc<Agent>> {
        let state = self.catalog.snapshot();
        let unchanged =
            state.agents.crawled_from(source).filter(|agent| !self.agents.contains_key(&agent.id));
        let changed = self.agents.values().filter_map(|&at| self.events[at].as_ref()?.after.as_ref());
        unchanged.chain(changed).cloned().collect()
    }

    pub fn source(&self, wanted: &str) -> Option<SourceRecord> {
        let drafted = self.entries.iter().rev().find_map(|entry| match &entry.change.subject {
            Subject::Source { id, after } if id == wanted => Some(after.clone()),
            _ => None,
        });
        drafted.unwrap_or_else(|| {
            self.catalog.snapshot().sources.get(wanted).map(|source| source.record.clone())
        })
    }

    pub fn token(&self, wanted: &str) -> Option<TokenRecord> {
        let drafted = self.entries.iter().rev().find_map(|entry| match &entry.change.subject {
            Subject::Token { id, after } if id == wanted => Some(after.clone()),
            _ => None,
        });
        drafted.unwrap_or_else(|| self.keyring.get(wanted))
    }

    /// Replaces an agent, or with `None` deletes it. Nothing is logged if nothing differs.
    pub fn set_agent(&mut self, reason: Reason, id: &AgentId, after: Option<Agent>, card: Option<NewCard>) {
        let before = self.agent(id.as_str());
        let old = before.as_deref().map(|agent| Slice::of(agent, after.as_ref()));
        let new = after.as_ref().map(|agent| Slice::of(agent, before.as_deref()));
        if old == new {
            return;
        }
        let touched =
            new.iter().chain(&old).map(|slice| &slice.instances).find(|instances| !instances.is_empty());
        let instances: Vec<String> =
            touched.into_iter().flatten().map(|record| record.id.to_string()).collect();
        let transition = instances
            .first()
            .and_then(|instance| self.transition(instance, before.as_deref(), after.as_ref()?));
        let audit = self.audit(reason, || format!("agent {id}"), Some(id.namespace()), instances);
        let change = self.change(reason, Subject::Agent { id: id.clone(), before: old, after: new });
        let event = Event {
            seq: change.seq,
            at: change.at,
            reason,
            id: id.clone(),
            before,
            after: after.map(Arc::new),
        };
        self.agents.insert(id.clone(), self.events.len());
        self.events.push(Some(Arc::new(event)));
        self.entries.push(Entry { change, card, transition, audit });
    }

    pub fn set_source(&mut self, id: &SourceId, after: Option<SourceRecord>) {
        let before = self.source(id);
        let Some(record) = after.as_ref().or(before.as_ref()).filter(|_| before != after) else { return };
        let reason = reason(before.is_some(), after.is_some());
        let audit =
            self.audit(reason, || format!("source {id} {}", record.url), Some(&record.namespace), Vec::new());
        self.push(reason, Subject::Source { id: id.clone(), after }, audit);
    }

    pub fn set_token(&mut self, id: &CompactString, after: Option<TokenRecord>) {
        let before = self.token(id);
        let Some(record) = after.as_ref().or(before.as_ref()) else { return };
        let reason = reason(before.is_some(), after.is_some());
        let namespace = record.grant.namespace.as_deref();
        let audit = self.audit(reason, || format!("token {id} {}", record.name), namespace, Vec::new());
        self.push(reason, Subject::Token { id: id.clone(), after }, audit);
    }

    /// Starts a new period of a lease, which is no change in the log.
    pub fn renew(&mut self, agent: &AgentId, instance: &InstanceId, ttl: Duration) {
        self.renewed.insert((agent.clone(), instance.clone()), ttl);
    }

    pub fn is_renewed(&self, agent: &AgentId, instance: &str) -> bool {
        self.renewed.contains_key(&(agent.clone(), instance.into()))
    }

    /// The renewed leases that the whole batch leaves standing.
    pub(super) fn renewals(&self) -> Vec<(AgentId, InstanceId, Duration)> {
        let standing = |agent: &AgentId, instance: &str| {
            !self.agents.contains_key(agent)
                || self
                    .agent(agent.as_str())
                    .is_some_and(|a| a.instance(instance).is_some_and(|i| i.record.ttl.is_some()))
        };
        let renewed = self.renewed.iter().filter(|((agent, instance), _)| standing(agent, instance));
        renewed.map(|((agent, instance), ttl)| (agent.clone(), instance.clone(), *ttl)).collect()
    }

    /// Makes the committed changes known on this node.
    pub(super) fn publish(self) {
        if self.entries.is_empty() {
            return;
        }
        let steps = self.entries.into_iter().zip(self.events).filter_map(|(entry, event)| {
            match entry.change.subject {
                Subject::Agent { .. } => event.map(Step::Agent),
                Subject::Source { id, after } => Some(Step::Source(id, after)),
                Subject::Token { id, after } => {
                    self.keyring.set(&id, after);
                    None
                }
            }
        });
        self.catalog.advance(self.revision, steps.collect());
    }

    fn push(&mut self, reason: Reason, subject: Subject, audit: Option<AuditEntry>) {
        let change = self.change(reason, subject);
        self.events.push(None);
        self.entries.push(Entry { change, card: None, transition: None, audit });
    }

    fn change(&mut self, reason: Reason, subject: Subject) -> Change {
        self.revision.seq += 1;
        Change { seq: self.revision.seq, at: self.now, reason, subject }
    }

    fn audit(
        &self,
        action: Reason,
        subject: impl FnOnce() -> String,
        namespace: Option<&str>,
        instances: Vec<String>,
    ) -> Option<AuditEntry> {
        let actor = self.actor.as_ref()?.to_string();
        Some(AuditEntry {
            at: self.now,
            actor,
            action,
            subject: subject(),
            namespace: namespace.map(Into::into),
            instances,
        })
    }

    fn transition(
        &self,
        id: &str,
        before: Option<&Agent>,
        after: &Agent,
    ) -> Option<(InstanceId, Transition)> {
        let instance = after.instance(id)?;
        let was = before.and_then(|agent| agent.instance(id)).map_or(Rank::Unknown, |old| old.rank);
        let health = instance.rank.health();
        (health != was.health()).then(|| {
            let check = instance.best_endpoint().and_then(|endpoint| endpoint.check);
            let evidence = match instance.record.crashed_at {
                Some(_) => CRASH_EVIDENCE.into(),
                None => check.map_or_else(|| "not probed".into(), |check| check.evidence.clone()),
            };
            (id.into(), Transition { at: self.now, health, evidence })
        })
    }
}

fn reason(existed: bool, exists: bool) -> Reason {
    match (existed, exists) {
        (false, _) => Reason::Registered,
        (true, true) => Reason::Updated,
        (true, false) => Reason::Deleted,
    }
}
