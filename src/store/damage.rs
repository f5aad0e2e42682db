//! Rows that cannot be read. Each is named and left out, so that it takes no other row with it.

use std::fmt::Display;

use serde::de::DeserializeOwned;
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Row};

use super::rows::bytes;
use super::{Result, Store};

#[derive(Clone, Debug, thiserror::Error)]
#[error("the row {key:?} of the table {table} is damaged ({cause})")]
pub struct Damaged {
    pub table: &'static str,
    /// The columns of the primary key, with spaces between them.
    pub key: String,
    cause: String,
}

impl Damaged {
    pub fn new(table: &'static str, key: impl Into<String>, cause: impl Display) -> Self {
        Self { table, key: key.into(), cause: cause.to_string() }
    }

    pub fn log(&self) {
        tracing::error!("{self}; it is set aside");
    }
}

/// A row's key and its JSON, not yet parsed.
pub struct Stored {
    table: &'static str,
    pub key: String,
    json: Vec<u8>,
}

impl Stored {
    /// `rows` have the key, as text, and then the record.
    pub fn all(table: &'static str, rows: &[AnyRow]) -> Result<Vec<Self>> {
        rows.iter().map(|row| Ok(Self { table, key: row.try_get(0)?, json: bytes(row, 1)? })).collect()
    }

    pub fn parse<T: DeserializeOwned>(&self) -> std::result::Result<T, Damaged> {
        serde_json::from_slice(&self.json).map_err(|error| self.damaged(error))
    }

    pub fn parse_or_log<T: DeserializeOwned>(&self) -> Option<T> {
        self.parse().inspect_err(Damaged::log).ok()
    }

    pub fn damaged(&self, cause: impl Display) -> Damaged {
        Damaged::new(self.table, &*self.key, cause)
    }
}

/// How to select a text `column`. SQLite can hold text that is no UTF-8, which would fail the whole query.
pub fn unchecked_text(column: &str, is_sqlite: bool) -> String {
    if is_sqlite { format!("CAST({column} AS BLOB)") } else { column.into() }
}

impl Store {
    /// `sql` with `{record}` standing for the column `record`, in the form that [`Stored`] reads.
    pub(super) fn reading(&self, sql: &'static str) -> AssertSqlSafe<String> {
        AssertSqlSafe(sql.replace("{record}", &unchecked_text("record", !self.is_shared())))
    }
}
