//! The one transaction in which changes are appended to the log and made to the tables.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use sqlx::{Any, AnyConnection, Transaction};

use super::rows::{Cell, json, seq, text, with_rows};
use super::{Result, Store, histories, within};
use crate::model::{
    AgentId, AgentRecord, AuditEntry, Change, InstanceId, InstanceRecord, Revision, RevisionRecord, Subject,
    Transition,
};

/// A change, and what is kept beside it.
pub struct Entry {
    pub change: Change,
    pub card: Option<NewCard>,
    pub transition: Option<(InstanceId, Transition)>,
    pub audit: Option<AuditEntry>,
}

/// A card that its agent did not have before the change.
pub struct NewCard {
    pub bytes: Bytes,
    pub revision: RevisionRecord,
}

/// Holds the lock that all writers on all nodes take. Dropping it writes nothing.
pub struct Writing {
    pub revision: Revision,
    /// For how long no node has looked after the leases.
    pub leases_unwatched: Duration,
    now_ms: i64,
    patience: Duration,
    pub(super) transaction: Transaction<'static, Any>,
}

impl Store {
    pub async fn begin(&self) -> Result<Writing> {
        let patience = self.patience();
        // Otherwise the server would go on waiting for each node that has given up, and run out of connections.
        let begin = if self.is_shared() { "BEGIN; SET LOCAL lock_timeout = '5s'" } else { "BEGIN" };
        within(patience, async {
            let mut transaction = self.writers.begin_with(begin).await?;
            let lock = "UPDATE registry SET seq = seq RETURNING store_id, seq, leases_watched_at, (SELECT now_ms FROM clock)";
            let (store, seq, watched_at, now_ms): (i64, i64, i64, i64) =
                sqlx::query_as(lock).fetch_one(&mut *transaction).await?;
            Ok(Writing {
                revision: Revision { store: store.cast_unsigned(), seq: seq.cast_unsigned() },
                leases_unwatched: Duration::from_millis(now_ms.abs_diff(watched_at)),
                now_ms,
                patience,
                transaction,
            })
        })
        .await
    }
}

impl Writing {
    /// Notes that the leases are looked after, and lists the ones that have run out.
    /// With `grace`, all of them first start a new period.
    pub async fn watch_leases(&mut self, grace: bool) -> Result<Vec<(String, String)>> {
        let (connection, now) = (&mut *self.transaction, self.now_ms);
        within(self.patience, async {
            let note = if grace {
                "UPDATE registry SET leases_watched_at = $1, leases_resumed_at = $1"
            } else {
                "UPDATE registry SET leases_watched_at = $1"
            };
            sqlx::query(note).bind(now).execute(&mut *connection).await?;
            let expired = "SELECT agent, instance FROM leases WHERE expires_at < $1 \
                           AND ttl < $1 - (SELECT leases_resumed_at FROM registry) LIMIT 1000";
            Ok(sqlx::query_as(expired).bind(now).fetch_all(connection).await?)
        })
        .await
    }

    /// Durable once it returns. `renewals` are leases, with their lengths, that start a new period.
    pub async fn commit(
        mut self,
        entries: &[Entry],
        renewals: &[(AgentId, InstanceId, Duration)],
    ) -> Result<()> {
        let rows = u32::try_from(entries.len()).unwrap_or(u32::MAX);
        within(self.patience + Duration::from_millis(5) * rows, async {
            let connection = &mut *self.transaction;
            if let Some(last) = entries.last() {
                Outcome::of(entries)?.write(connection).await?;
                let advance = sqlx::query("UPDATE registry SET seq = $1").bind(last.change.seq.cast_signed());
                advance.execute(&mut *connection).await?;
            }
            let leases = renewals.iter().map(|(agent, instance, ttl)| {
                let ttl = i64::try_from(ttl.as_millis()).unwrap_or(i64::MAX);
                [text(agent.as_str()), text(instance), Cell::Int(ttl), Cell::Int(self.now_ms.saturating_add(ttl))]
            });
            let renew = "INSERT INTO leases {rows} \
                         ON CONFLICT (agent, instance) DO UPDATE SET ttl = excluded.ttl, expires_at = excluded.expires_at";
            with_rows(connection, renew, leases.collect()).await?;
            Ok(self.transaction.commit().await?)
        })
        .await
    }
}

/// Where a run of entries leaves the tables, so that each table takes one statement however long the run.
#[derive(Default)]
struct Outcome<'a> {
    changes: Vec<[Cell; 2]>,
    audit: Vec<[Cell; 3]>,
    cards: BTreeMap<&'a str, &'a Bytes>,
    /// Agents that were deleted along the way, whether or not they came back.
    deleted: BTreeSet<&'a str>,
    agents: BTreeMap<&'a str, AgentOutcome<'a>>,
    sources: BTreeMap<&'a str, Option<Cell>>,
    tokens: BTreeMap<&'a str, Option<Cell>>,
}

#[derive(Default)]
struct AgentOutcome<'a> {
    /// Only if it changed.
    record: Option<&'a AgentRecord>,
    instances: BTreeMap<&'a str, &'a InstanceRecord>,
    removed: BTreeSet<&'a str>,
    unleased: BTreeSet<&'a str>,
    revisions: BTreeMap<&'a str, (u64, &'a RevisionRecord)>,
    transitions: Vec<(&'a str, u64, &'a Transition)>,
    /// Instances that had been probed before, so that their histories may have grown too long.
    moved_again: BTreeSet<&'a str>,
}

impl<'a> Outcome<'a> {
    fn of(entries: &'a [Entry]) -> Result<Self> {
        let mut outcome = Self::default();
        for entry in entries {
            let at = entry.change.seq;
            outcome.changes.push([seq(at), json(&entry.change)?]);
            if let Some(audit) = &entry.audit {
                outcome.audit.push([seq(at), Cell::Text(audit.namespace.clone()), json(audit)?]);
            }
            match &entry.change.subject {
                Subject::Source { id, after } => {
                    drop(outcome.sources.insert(id, after.as_ref().map(json).transpose()?))
                }
                Subject::Token { id, after } => {
                    drop(outcome.tokens.insert(id, after.as_ref().map(json).transpose()?))
                }
                Subject::Agent { id, after: None, .. } => {
                    outcome.deleted.insert(id.as_str());
                    outcome.agents.remove(id.as_str());
                }
                Subject::Agent { id, before, after: Some(after) } => {
                    let agent = outcome.agents.entry(id.as_str()).or_default();
                    if before.as_ref().is_none_or(|before| before.agent != after.agent) {
                        agent.record = Some(&after.agent);
                    }
                    for old in before.iter().flat_map(|before| &before.instances) {
                        agent.leave(old, after.instances.iter().find(|new| new.id == old.id));
                    }
                    agent.instances.extend(after.instances.iter().map(|new| (new.id.as_str(), new)));
                    if let Some((instance, transition)) = &entry.transition {
                        agent.transitions.push((instance, at, transition));
                    }
                    if let Some(NewCard { bytes, revision }) = &entry.card {
                        agent.revisions.insert(&revision.card.digest, (at, revision));
                        outcome.cards.insert(&revision.card.digest, bytes);
                    }
                }
            }
        }
        Ok(outcome)
    }

    async fn write(self, connection: &mut AnyConnection) -> Result<()> {
        for sql in [
            "DELETE FROM agents WHERE id IN ({rows})",
            "DELETE FROM instances WHERE agent IN ({rows})",
            "DELETE FROM leases WHERE agent IN ({rows})",
            "DELETE FROM revisions WHERE agent IN ({rows})",
            "DELETE FROM transitions WHERE agent IN ({rows})",
        ] {
            with_rows(connection, sql, self.deleted.iter().map(|id| [text(id)]).collect()).await?;
        }
        write_agents(connection, &self.agents).await?;

        let cards = self.cards.iter().map(|(digest, bytes)| [text(digest), Cell::Bytes(bytes.to_vec())]);
        let keep =
            "INSERT INTO cards (digest, bytes) {rows} ON CONFLICT (digest) DO UPDATE SET unused_at = NULL";
        with_rows(connection, keep, cards.collect()).await?;
        let put = "INSERT INTO sources {rows} ON CONFLICT (id) DO UPDATE SET record = excluded.record";
        write_records(connection, put, "DELETE FROM sources WHERE id IN ({rows})", self.sources).await?;
        let put = "INSERT INTO tokens {rows} ON CONFLICT (id) DO UPDATE SET record = excluded.record";
        write_records(connection, put, "DELETE FROM tokens WHERE id IN ({rows})", self.tokens).await?;
        with_rows(connection, "INSERT INTO audit {rows}", self.audit).await?;
        with_rows(connection, "INSERT INTO changes {rows}", self.changes).await?;
        Ok(())
    }
}

impl<'a> AgentOutcome<'a> {
    fn leave(&mut self, old: &'a InstanceRecord, new: Option<&InstanceRecord>) {
        let id = old.id.as_str();
        if old.ttl.is_some() && new.is_none_or(|new| new.ttl.is_none()) {
            self.unleased.insert(id);
        }
        if new.is_none() {
            self.removed.insert(id);
            self.instances.remove(id);
            self.transitions.retain(|&(instance, ..)| instance != id);
        } else if !old.checks.is_empty() {
            self.moved_again.insert(id);
        }
    }
}

async fn write_agents(
    connection: &mut AnyConnection,
    outcomes: &BTreeMap<&str, AgentOutcome<'_>>,
) -> Result<()> {
    let (mut agents, mut instances, mut revisions, mut transitions) = (vec![], vec![], vec![], vec![]);
    for (&id, agent) in outcomes {
        for (sql, gone) in [
            ("DELETE FROM instances WHERE agent = $1 AND id = $2", &agent.removed),
            ("DELETE FROM transitions WHERE agent = $1 AND instance = $2", &agent.removed),
            ("DELETE FROM leases WHERE agent = $1 AND instance = $2", &agent.unleased),
        ] {
            for &instance in gone {
                sqlx::query(sql).bind(id).bind(instance).execute(&mut *connection).await?;
            }
        }
        if let Some(record) = agent.record {
            let last_digest = record.last_card.as_ref().map(|card| card.digest.clone());
            agents.push([text(id), Cell::Text(last_digest), json(record)?]);
        }
        for (instance, record) in &agent.instances {
            instances.push([text(id), text(instance), text(&record.card.digest), json(record)?]);
        }
        for (digest, (at, record)) in &agent.revisions {
            revisions.push([text(id), text(digest), seq(*at), json(record)?]);
        }
        for (instance, at, record) in &agent.transitions {
            transitions.push([text(id), text(instance), seq(*at), json(record)?]);
        }
    }
    let put = "INSERT INTO agents {rows} \
               ON CONFLICT (id) DO UPDATE SET last_digest = excluded.last_digest, record = excluded.record";
    with_rows(connection, put, agents).await?;
    let put = "INSERT INTO instances {rows} \
               ON CONFLICT (agent, id) DO UPDATE SET digest = excluded.digest, record = excluded.record";
    with_rows(connection, put, instances).await?;
    let put = "INSERT INTO revisions {rows} \
               ON CONFLICT (agent, digest) DO UPDATE SET seq = excluded.seq, record = excluded.record";
    with_rows(connection, put, revisions).await?;
    with_rows(connection, "INSERT INTO transitions {rows}", transitions).await?;

    for (&id, agent) in outcomes {
        if agent.revisions.values().any(|(_, revision)| revision.previous.is_some()) {
            histories::trim_revisions(connection, id).await?;
        }
        for (instance, ..) in
            agent.transitions.iter().filter(|(instance, ..)| agent.moved_again.contains(instance))
        {
            histories::trim_transitions(connection, id, instance).await?;
        }
    }
    Ok(())
}

async fn write_records(
    connection: &mut AnyConnection,
    put: &'static str,
    delete: &'static str,
    records: BTreeMap<&str, Option<Cell>>,
) -> Result<()> {
    let (mut kept, mut gone) = (Vec::new(), Vec::new());
    for (id, record) in records {
        match record {
            Some(record) => kept.push([text(id), record]),
            None => gone.push([text(id)]),
        }
    }
    with_rows(connection, put, kept).await?;
    with_rows(connection, delete, gone).await?;
    Ok(())
}
