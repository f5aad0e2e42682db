//! All SQL, with one text per query for SQLite and PostgreSQL.

pub mod backup;
mod damage;
mod formats;
mod histories;
mod log;
mod net_changes;
mod open;
mod postgres;
mod rows;
mod shared;
mod snapshot;
mod upkeep;
mod usage;
mod webhooks;
mod write;

use std::time::Duration;

use sqlx::AnyPool;

pub use damage::Damaged;
pub use formats::Formats;
pub use log::Cards;
pub use net_changes::{NewCard, PendingChange};
pub use open::Location;
pub use shared::KnownNode;
pub use snapshot::{AgentRows, Snapshot};
pub use usage::{UsageKey, UsageSums};
pub use webhooks::{DISPATCH_LEASE_MS, QueueChanges};
pub use write::{ExpiredLease, Writing};

use crate::model::{Code, Format, Problem};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Database(#[from] sqlx::Error),
    #[error("a record cannot be written as JSON: {0}")]
    Record(#[from] serde_json::Error),
    #[error("the database did not answer in time")]
    Timeout,
    #[error("the database was written by a newer release of Callsign ({0}): run that release or a later one")]
    Newer(Format),
}

impl Error {
    /// Why a database that answers takes no writes, if this error says so.
    pub fn write_refusal(&self) -> Option<&'static str> {
        let Self::Database(sqlx::Error::Database(error)) = self else { return None };
        // PostgreSQL's codes have five characters, and SQLite's extended ones fewer.
        match &*error.code()? {
            "53100" | "13" => Some("its disk is full"),
            "58030" | "778" | "1034" | "4874" => {
                Some("it cannot write to its disk, which may be full or failing")
            }
            "22P05" => {
                Some("its encoding lacks a character of this one; move the registry to a UTF8 database")
            }
            "25006" | "8" => Some("it is read-only"),
            _ => None,
        }
    }

    /// What a caller is told.
    pub fn problem(&self) -> Problem {
        self.write_refusal().map_or_else(Problem::database_unavailable, |cause| {
            let detail = format!("The database takes no writes: {cause}. Lookups go on; tell the operator.");
            Problem::new(Code::UNAVAILABLE, detail)
        })
    }
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        tracing::warn!(%error, "a database request failed");
        error.problem()
    }
}

pub struct Store {
    /// On SQLite a single connection, so that writers queue here and not on the file.
    writers: AnyPool,
    readers: AnyPool,
    /// Held by the one process that may use a SQLite file.
    lock: Option<std::fs::File>,
    /// Only where the URL lists several servers.
    failover: Option<open::Failover>,
}

impl Store {
    /// Whether other nodes may write to it.
    pub fn is_shared(&self) -> bool {
        self.lock.is_none()
    }

    /// How long a small step may take while writers wait for it. A file is only ever slow, never silent.
    fn patience(&self) -> Duration {
        Duration::from_secs(if self.is_shared() { 5 } else { 30 })
    }

    pub async fn close(&self) {
        let both = async {
            self.readers.close().await;
            self.writers.close().await;
        };
        // A database that is gone must not hold up the end of the process.
        tokio::time::timeout(Duration::from_secs(2), both).await.ok();
    }

    pub fn is_closed(&self) -> bool {
        self.readers.is_closed()
    }
}

/// Gives up on a connection that has gone silent.
async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    within(Duration::from_secs(10), work).await
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, work).await.unwrap_or(Err(Error::Timeout))
}
