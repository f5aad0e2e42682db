//! Reading the change log, and the cards that it refers to.

use std::collections::{HashMap, HashSet};

use sqlx::AnyConnection;

use super::rows::{bytes_by_digest, records};
use super::{Result, Store, in_time, within};
use crate::model::{Change, Revision};

/// Original bytes by digest.
pub type Cards = HashMap<String, Vec<u8>>;

impl Store {
    /// The end of the log.
    pub async fn revision(&self) -> Result<Revision> {
        within(self.patience(), async { revision(&mut *self.readers.acquire().await?).await }).await
    }

    /// Gives the store another identity, unless another node just did, so that no earlier revision counts any more.
    pub async fn disown(&self, revision: Revision) -> Result<()> {
        let query = sqlx::query("UPDATE registry SET store_id = $1 WHERE store_id = $2")
            .bind(fastrand::i64(1..))
            .bind(revision.store.cast_signed());
        within(self.patience(), async { Ok(query.execute(&self.writers).await.map(drop)?) }).await
    }

    /// The changes after `after` up to and including `until`, as far as they are kept.
    pub async fn changes(&self, after: u64, until: u64) -> Result<Vec<Change>> {
        let query =
            sqlx::query_scalar("SELECT record FROM changes WHERE seq > $1 AND seq <= $2 ORDER BY seq")
                .bind(after.cast_signed())
                .bind(until.cast_signed());
        in_time(async { records(&query.fetch_all(&self.readers).await?) }).await
    }

    pub async fn cards(&self, digests: HashSet<&str>) -> Result<Cards> {
        in_time(async { cards(&mut *self.readers.acquire().await?, digests).await }).await
    }
}

pub(super) async fn revision(connection: &mut AnyConnection) -> Result<Revision> {
    let (store, seq): (i64, i64) =
        sqlx::query_as("SELECT store_id, seq FROM registry").fetch_one(connection).await?;
    Ok(Revision { store: store.cast_unsigned(), seq: seq.cast_unsigned() })
}

pub(super) async fn cards(connection: &mut AnyConnection, digests: HashSet<&str>) -> Result<Cards> {
    bytes_by_digest(connection, "SELECT digest, bytes FROM cards WHERE digest IN ({rows})", digests).await
}
