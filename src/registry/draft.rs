//! The changes of one batch, laid over the catalog until they are committed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use compact_str::CompactString;

use super::Registry;
use crate::catalog::{Next, State, Step};
use crate::model::{
    Agent, AgentId, AuditEntry, CRASH_EVIDENCE, Change, Event, FeedbackRecord, Format, InstanceId, Need,
    Problem, Rank, Reason, Record, RecordKind, Records, Revision, SettingChange, Slice, SourceId,
    SourceRecord, Subject, Time, TokenRecord, Transition, now,
};
use crate::store::{NewCard, PendingChange};

pub struct Draft<'a> {
    /// After the changes so far.
    pub revision: Revision,
    pub now: Time,
    pub registry: &'a Registry,
    /// The newest format that all running nodes read.
    pub(super) writable: Format,
    pub(super) actor: Option<CompactString>,
    /// For the audit entries that are being made.
    detail: Option<String>,
    pub(super) changes: Vec<PendingChange>,
    /// For each change, its event if it concerns an agent.
    events: Vec<Option<Arc<Event>>>,
    /// Position of each agent's newest event.
    agents: HashMap<AgentId, usize>,
    records: Records,
    /// In order, so that those of a rule that fails can be taken back.
    renewed: Vec<(AgentId, InstanceId, Duration)>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(registry: &'a Registry, writable: Format) -> Self {
        let state = registry.catalog.snapshot();
        Self {
            revision: state.revision,
            now: now(),
            registry,
            writable,
            records: state.records.clone(),
            actor: None,
            detail: None,
            changes: Vec::new(),
            events: Vec::new(),
            agents: HashMap::new(),
            renewed: Vec::new(),
        }
    }

    /// Runs `rule`, and takes back its changes if it fails or if a running node could not follow them.
    pub fn attempt<T>(
        &mut self,
        actor: Option<CompactString>,
        rule: impl FnOnce(&mut Self) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let (length, revision) = (self.changes.len(), self.revision);
        let (records, renewed) = (self.records.clone(), self.renewed.len());
        let outer = std::mem::replace(&mut self.actor, actor);
        let outcome = rule(self).and_then(|value| {
            let mut needs = self.changes[length..].iter().map(|pending| Need::of(&pending.change));
            needs
                .find(|need| need.format > self.writable)
                .map_or(Ok(value), |need| Err(need.refusal(self.writable)))
        });
        (self.actor, self.detail) = (outer, None);
        if outcome.is_err() {
            self.records = records;
            self.renewed.truncate(renewed);
        }
        if outcome.is_err() && self.changes.len() > length {
            self.revision = revision;
            self.changes.truncate(length);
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

    /// Runs `change`, whose audit entries get `detail`.
    pub fn explained(&mut self, detail: Option<String>, change: impl FnOnce(&mut Self)) {
        self.detail = detail;
        change(self);
        self.detail = None;
    }

    /// The agents of a namespace that this batch has changed.
    pub fn changed_in(&self, namespace: &str) -> Vec<AgentId> {
        self.agents.keys().filter(|id| id.namespace() == namespace).cloned().collect()
    }

    pub fn agent(&self, id: &str) -> Option<Arc<Agent>> {
        match self.agents.get(id) {
            Some(&at) => self.events[at].as_ref()?.after.clone(),
            None => self.registry.catalog.snapshot().agents.get(id).cloned(),
        }
    }

    /// The first committed agent whose id starts with `prefix` and that is `wanted`. The search is bounded, so that a
    /// write stays cheap.
    pub fn find_among(&self, prefix: &str, wanted: impl Fn(&Agent) -> bool) -> Option<AgentId> {
        let state = self.registry.catalog.snapshot();
        let alike = state.agents.after(prefix).take_while(|agent| agent.id.as_str().starts_with(prefix));
        alike.take(1000).find(|agent| wanted(agent)).map(|agent| agent.id.clone())
    }

    /// The agents that may have an instance from `source`.
    pub fn crawled_from(&self, source: &str) -> Vec<Arc<Agent>> {
        let state = self.registry.catalog.snapshot();
        let unchanged =
            state.agents.crawled_from(source).filter(|agent| !self.agents.contains_key(&agent.id));
        let changed = self.agents.values().filter_map(|&at| self.events[at].as_ref()?.after.as_ref());
        unchanged.chain(changed).cloned().collect()
    }

    pub fn source(&self, wanted: &str) -> Option<SourceRecord> {
        let drafted = self.changes.iter().rev().find_map(|pending| match &pending.change.subject {
            Subject::Source { id, after } if id == wanted => Some(after.clone()),
            _ => None,
        });
        drafted.unwrap_or_else(|| {
            self.registry.catalog.snapshot().sources.get(wanted).map(|source| source.record.clone())
        })
    }

    pub fn token(&self, wanted: &str) -> Option<TokenRecord> {
        let drafted = self.changes.iter().rev().find_map(|pending| match &pending.change.subject {
            Subject::Token { id, after } if id == wanted => Some(after.clone()),
            _ => None,
        });
        drafted.unwrap_or_else(|| self.registry.keyring.get(wanted))
    }

    /// Replaces an agent, or with `None` deletes it. Nothing is logged if nothing differs.
    pub fn set_agent(&mut self, reason: Reason, id: &AgentId, after: Option<Agent>, card: Option<NewCard>) {
        let before = self.agent(id.as_str());
        let old = before.as_deref().map(|agent| Slice::of(agent, after.as_ref()));
        let new = after.as_ref().map(|agent| Slice::of(agent, before.as_deref()));
        if old == new {
            return;
        }
        if let Some(gone) = before.as_ref().filter(|_| after.is_none()) {
            self.drop_feedback(id);
            self.keep_settings(id, &gone.record, reason);
        }
        let touched =
            new.iter().chain(&old).map(|slice| &slice.instances).find(|instances| !instances.is_empty());
        let instances: Vec<String> =
            touched.into_iter().flatten().map(|record| record.id.to_string()).collect();
        let transition = instances
            .first()
            .and_then(|instance| self.transition(instance, before.as_deref(), after.as_ref()?));
        let audit =
            self.audit(reason, || format!("agent {id}"), Some(id.namespace()), instances).map(|entry| {
                let instance = entry.instances.first().map(String::as_str);
                AuditEntry {
                    changes: SettingChange::of_agent(before.as_deref(), after.as_ref(), instance),
                    ..entry
                }
            });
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
        self.changes.push(PendingChange { change, card, transition, audit });
    }

    /// Feedback goes with its agent. The audit trail has the agent's deletion for it.
    pub(super) fn drop_feedback(&mut self, agent: &AgentId) {
        let (records, actor) = (self.records.clone(), self.actor.take());
        records.feedback_for(agent.as_str()).for_each(|(id, _)| self.set_record::<FeedbackRecord>(id, None));
        let kind = FeedbackRecord::KIND;
        for damaged in self.registry.set_aside.keys("records", &format!("{kind} {agent} ")) {
            self.set_record::<FeedbackRecord>(&damaged[kind.len() + 1..], None);
        }
        self.actor = actor;
    }

    pub fn set_source(&mut self, id: &SourceId, after: Option<SourceRecord>) {
        let before = self.source(id);
        let Some(record) = after.as_ref().or(before.as_ref()).filter(|_| before != after) else { return };
        let reason = reason(before.is_some(), after.is_some());
        let audit =
            self.audit(reason, || format!("source {id} {}", record.url), Some(&record.namespace), Vec::new());
        let changes = || SettingChange::of_source(before.as_ref(), after.as_ref());
        let audit = audit.map(|entry| AuditEntry { changes: changes(), ..entry });
        self.push(reason, Subject::Source { id: id.clone(), after }, audit);
    }

    pub fn set_token(&mut self, id: &CompactString, after: Option<TokenRecord>) {
        let before = self.token(id);
        let Some(record) = after.as_ref().or(before.as_ref()) else { return };
        let reason = reason(before.is_some(), after.is_some());
        let namespace = record.grant.namespace.as_deref();
        let audit = self.audit(reason, || format!("token {id} {}", record.name), namespace, Vec::new());
        let changes = || SettingChange::of_token(before.as_ref(), after.as_ref());
        let audit = audit.map(|entry| AuditEntry { changes: changes(), ..entry });
        self.push(reason, Subject::Token { id: id.clone(), after }, audit);
    }

    pub fn record<T: Record>(&self, id: &str) -> Option<&T> {
        self.records.get(id)
    }

    pub fn records(&self) -> &Records {
        &self.records
    }

    /// Stores a record, or with `None` deletes it. Nothing is logged if nothing differs.
    pub fn set_record<T: Record>(&mut self, id: &str, record: Option<&T>) {
        let [before, after] = [self.record(id), record].map(|side| Some(self.records.json(id, side?)));
        if before == after && !self.registry.set_aside.has("records", &format!("{} {id}", T::KIND)) {
            return;
        }
        let kind = RecordKind::named(T::KIND).expect("every kind of record is listed");
        self.records.apply(&kind.update(id, after.as_ref()).expect("a record reads what it writes"));
        let reason = reason(before.is_some(), after.is_some());
        let audit = self.audit(reason, || format!("{} {id}", T::KIND), T::namespace(id), Vec::new());
        self.push(
            reason,
            Subject::Record { kind: T::KIND.into(), id: id.into(), after },
            audit.filter(|_| T::AUDITED),
        );
    }

    /// As [`Self::set_record`], for a record that the audit trail shows as a decision about an agent.
    pub fn set_record_about<T: Record>(&mut self, id: &AgentId, action: Reason, record: Option<&T>) {
        let (earlier, audit) = (
            self.changes.len(),
            self.audit(action, || format!("agent {id}"), Some(id.namespace()), Vec::new()),
        );
        self.set_record(id.as_str(), record);
        if let Some(change) = self.changes.get_mut(earlier) {
            change.audit = audit;
        }
    }

    /// Deletes the rows of an agent, a source or a token that was set aside. `subject` has no `after`.
    pub fn discard(&mut self, subject: Subject, name: String, namespace: Option<&str>) {
        let audit = self.audit(Reason::Deleted, || name, namespace, Vec::new());
        self.push(Reason::Deleted, subject, audit);
    }

    /// Starts a new period of a lease, which is no change in the log.
    pub fn renew(&mut self, agent: &AgentId, instance: &InstanceId, ttl: Duration) {
        self.renewed.push((agent.clone(), instance.clone(), ttl));
    }

    pub fn is_renewed(&self, agent: &AgentId, instance: &str) -> bool {
        self.renewed.iter().any(|renewed| renewed.0 == *agent && renewed.1 == instance)
    }

    /// The renewed leases that the whole batch leaves standing.
    pub(super) fn renewals(&self) -> Vec<(AgentId, InstanceId, Duration)> {
        let standing = |agent: &AgentId, instance: &str| {
            !self.agents.contains_key(agent)
                || self
                    .agent(agent.as_str())
                    .is_some_and(|a| a.instance(instance).is_some_and(|i| i.record.ttl.is_some()))
        };
        let latest: HashMap<_, _> =
            self.renewed.iter().map(|(agent, instance, ttl)| ((agent, instance), ttl)).collect();
        let renewed = latest.into_iter().filter(|((agent, instance), _)| standing(agent, instance));
        renewed.map(|((agent, instance), ttl)| (agent.clone(), instance.clone(), *ttl)).collect()
    }

    /// The catalog's state once the changes are committed.
    pub(super) fn prepare(&self) -> Option<Next> {
        let steps = self.changes.iter().zip(&self.events).filter_map(|(pending, event)| {
            event
                .clone()
                .map(Step::Agent)
                .or_else(|| self.registry.step_beside_agents(&pending.change.subject))
        });
        (!self.changes.is_empty()).then(|| self.registry.catalog.prepare(self.revision, steps))
    }

    /// Makes the committed changes known on this node, and gives the state that `next` replaces.
    pub(super) fn publish(&self, next: Next) -> Arc<State> {
        self.changes.iter().for_each(|pending| self.registry.take_in(&pending.change.subject));
        self.registry.catalog.publish(next)
    }

    fn push(&mut self, reason: Reason, subject: Subject, audit: Option<AuditEntry>) {
        let change = self.change(reason, subject);
        self.events.push(None);
        self.changes.push(PendingChange { change, card: None, transition: None, audit });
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
            source_url: None,
            at: self.now,
            actor,
            action,
            subject: subject(),
            namespace: namespace.map(Into::into),
            instances,
            detail: self.detail.clone(),
            changes: Vec::new(),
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
