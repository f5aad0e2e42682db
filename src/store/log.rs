//! Reading the change log, and the cards that it refers to.

use std::collections::{HashMap, HashSet};

use sqlx::AnyConnection;

use super::damage::Stored;
use super::rows::bytes_by_digest;
use super::{Result, Store, formats, in_time, within};
use crate::model::{Change, Revision, sha256};

/// Original bytes by digest.
pub type Cards = HashMap<String, Vec<u8>>;

impl Store {
    /// The end of the log.
    pub async fn revision(&self) -> Result<Revision> {
        within(self.patience(), async { revision(&mut *self.readers.acquire().await?).await }).await
    }

    /// Gives the store another id, unless another node just did, so that no earlier revision counts any more.
    pub async fn replace_id(&self, old: u64) -> Result<()> {
        let query = sqlx::query("UPDATE registry SET store_id = $1 WHERE store_id = $2")
            .bind(fastrand::i64(1..))
            .bind(old.cast_signed());
        within(self.patience(), async { Ok(query.execute(&self.writers).await.map(drop)?) }).await
    }

    /// The changes after `after` up to and including `until`, as far as they are kept and can be read.
    pub async fn changes(&self, after: u64, until: u64) -> Result<Vec<Change>> {
        let sql = "SELECT CAST(seq AS TEXT) AS position, {record} FROM changes WHERE seq > $1 AND seq <= $2 ORDER BY seq";
        let query = sqlx::query(self.reading(sql)).bind(after.cast_signed()).bind(until.cast_signed());
        let rows = in_time(async { Stored::all("changes", &query.fetch_all(&self.readers).await?) }).await?;
        Ok(rows.iter().filter_map(Stored::parse_or_log).collect())
    }

    /// Leaves out a card whose bytes no longer have its digest.
    pub async fn cards(&self, digests: HashSet<&str>) -> Result<Cards> {
        if digests.is_empty() {
            return Ok(Cards::new());
        }
        let select = "SELECT digest, bytes FROM cards WHERE digest IN ({rows})";
        in_time(async { bytes_by_digest(&mut *self.readers.acquire().await?, select, digests).await })
            .await
            .map(intact)
    }
}

pub(super) async fn revision(connection: &mut AnyConnection) -> Result<Revision> {
    let sql = "SELECT store_id, seq, (SELECT MAX(version) FROM _sqlx_migrations) FROM registry";
    let (store, seq, format): (i64, i64, i64) = sqlx::query_as(sql).fetch_one(connection).await?;
    formats::readable(format)?;
    Ok(Revision { store: store.cast_unsigned(), seq: seq.cast_unsigned() })
}

/// Leaves out each card whose bytes no longer have its digest.
pub(super) fn intact(mut cards: Cards) -> Cards {
    cards.retain(|digest, bytes| *digest == sha256(bytes));
    cards
}
