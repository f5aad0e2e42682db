//! All SQL, with one text per query for SQLite and PostgreSQL.

pub mod backup;
mod histories;
mod log;
mod open;
mod rows;
mod shared;
mod snapshot;
mod upkeep;
mod write;

use std::time::Duration;

use sqlx::AnyPool;

pub use log::Cards;
pub use open::Location;
pub use write::{Entry, NewCard};

use crate::model::Problem;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Database(#[from] sqlx::Error),
    #[error("a stored record cannot be read: {0}")]
    Record(#[from] serde_json::Error),
    #[error("the database did not answer in time")]
    Timeout,
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        tracing::warn!(%error, "a database request failed");
        Self::database_unavailable()
    }
}

pub struct Store {
    /// On SQLite a single connection, so that writers queue here and not on the file.
    writers: AnyPool,
    readers: AnyPool,
    /// Held by the one process that may use a SQLite file.
    lock: Option<std::fs::File>,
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
}

/// Gives up on a connection that has gone silent.
async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    within(Duration::from_secs(10), work).await
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, work).await.unwrap_or(Err(Error::Timeout))
}
