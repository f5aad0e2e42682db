//! Finding the damaged rows among those that a backup carries. They are carried all the same: a node that finds an
//! agent's row damaged keeps the agent's name private, and could not if the row were gone.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::tables::Table;
use crate::model::{
    AgentRecord, AuditEntry, Change, InstanceRecord, PastCardRecord, RecordKind, SourceRecord, TokenRecord,
    Transition, sha256,
};
use crate::store::Damaged;

pub fn inspect(table: &Table, cells: &[Value]) -> Option<Damaged> {
    let text = |at: usize| cells[at].as_str().unwrap_or_default();
    let record = text(cells.len() - 1);
    let (key_columns, fault) = match table.name {
        "changes" => (1, fault::<Change>(record)),
        "agents" => (1, fault::<AgentRecord>(record)),
        "instances" => (2, fault::<InstanceRecord>(record)),
        "revisions" => (2, fault::<PastCardRecord>(record)),
        "transitions" => (3, fault::<Transition>(record)),
        "sources" => (1, fault::<SourceRecord>(record)),
        "tokens" => (1, fault::<TokenRecord>(record)),
        "audit" => (1, fault::<AuditEntry>(record)),
        "records" => {
            let kind = RecordKind::named(text(0))?;
            let read = serde_json::from_str(record).and_then(|json| kind.update(text(1), Some(&json)));
            (2, read.err().map(|error| error.to_string()))
        }
        "cards" => {
            let is_whole = BASE64_STANDARD.decode(text(1)).is_ok_and(|bytes| sha256(bytes) == text(0));
            (1, (!is_whole).then(|| "its bytes have another digest".into()))
        }
        _ => return None,
    };
    let fault = fault?;
    let key =
        cells[..key_columns].iter().map(|cell| cell.as_str().map_or_else(|| cell.to_string(), Into::into));
    Some(Damaged::new(table.name, key.collect::<Vec<_>>().join(" "), fault))
}

fn fault<T: DeserializeOwned>(record: &str) -> Option<String> {
    serde_json::from_str::<T>(record).err().map(|error| error.to_string())
}
