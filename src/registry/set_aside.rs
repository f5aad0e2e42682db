//! The damaged rows that this node left out when it loaded, until a write replaces or deletes them.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::model::{AgentId, AgentRecord, Subject};
use crate::store::Damaged;

/// By table and key. An agent that is out only for lack of a readable card has its record here.
#[derive(Default)]
pub struct SetAside(Mutex<BTreeMap<(&'static str, String), Option<AgentRecord>>>);

impl SetAside {
    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    pub(super) fn has(&self, table: &'static str, key: &str) -> bool {
        self.0.lock().contains_key(&(table, key.into()))
    }

    /// The keys in `table` that start with `prefix`.
    pub(super) fn keys(&self, table: &'static str, prefix: &str) -> Vec<String> {
        let rows = self.0.lock();
        let keys = rows.range((table, prefix.to_owned())..).map(|(row, _)| row);
        keys.take_while(|(own, key)| *own == table && key.starts_with(prefix))
            .map(|row| row.1.clone())
            .collect()
    }

    /// The record of an agent that is out although its own row can be read.
    pub(super) fn agent_record(&self, id: &AgentId) -> Option<AgentRecord> {
        self.0.lock().get(&("agents", id.to_string()))?.clone()
    }

    pub(super) fn add(&self, damaged: Damaged, record: Option<AgentRecord>) {
        if self.0.lock().insert((damaged.table, damaged.key.clone()), record).is_none() {
            damaged.log();
        }
    }

    pub(super) fn replace(&self, loaded: Self) {
        *self.0.lock() = loaded.0.into_inner();
    }

    /// Forgets the rows that a committed change has written anew or deleted.
    pub(super) fn mend(&self, subject: &Subject) {
        let mut rows = self.0.lock();
        if rows.is_empty() {
            return;
        }
        match subject {
            Subject::Agent { id, before, after } => {
                if before.is_none() || after.is_none() {
                    rows.remove(&("agents", id.to_string()));
                }
                let prefix = format!("{id} ");
                rows.retain(|(table, key), _| {
                    match key.strip_prefix(&prefix).filter(|_| *table == "instances") {
                        Some(instance) => after
                            .as_ref()
                            .is_some_and(|after| after.instances.iter().all(|new| new.id != instance)),
                        None => true,
                    }
                });
            }
            Subject::Source { id, .. } => drop(rows.remove(&("sources", id.to_string()))),
            Subject::Token { id, .. } => drop(rows.remove(&("tokens", id.to_string()))),
            Subject::Record { kind, id, .. } => drop(rows.remove(&("records", format!("{kind} {id}")))),
            Subject::Unknown => {}
        }
    }
}
