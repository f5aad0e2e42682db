//! Keeping the database from growing without bound.

use std::time::Duration;

use super::rows::{text, with_rows};
use super::{Result, Store, within};

const KEPT_AUDIT_ENTRIES: i64 = 1_000_000;
/// Generous, but a silent connection must not end upkeep for good.
const LONGEST_ROUND: Duration = Duration::from_secs(60);

impl Store {
    /// Drops all but the newest `kept` changes.
    pub async fn trim_log(&self, kept: u64) -> Result<()> {
        let trim = "DELETE FROM changes WHERE seq <= (SELECT seq FROM registry) - $1";
        let trim = sqlx::query(trim).bind(kept.cast_signed());
        within(LONGEST_ROUND, async { Ok(trim.execute(&self.writers).await.map(drop)?) }).await
    }

    /// Drops old audit entries, cards that nothing refers to, and stale shared data.
    pub async fn tidy(&self, most_vectors: usize) -> Result<()> {
        within(LONGEST_ROUND, self.trim_audit()).await?;
        within(LONGEST_ROUND, self.collect_cards()).await?;
        within(LONGEST_ROUND, self.forget_stale(i64::try_from(most_vectors).unwrap_or(i64::MAX))).await
    }

    async fn trim_audit(&self) -> Result<()> {
        let oldest: Option<i64> =
            sqlx::query_scalar("SELECT seq FROM audit ORDER BY seq DESC LIMIT 1 OFFSET $1")
                .bind(KEPT_AUDIT_ENTRIES)
                .fetch_optional(&self.readers)
                .await?;
        if let Some(oldest) = oldest {
            sqlx::query("DELETE FROM audit WHERE seq <= $1").bind(oldest).execute(&self.writers).await?;
        }
        Ok(())
    }

    /// A card that the tables no longer name is marked, and goes once the log has moved past the mark.
    /// A write that uses it again clears the mark. The search runs without the writers' lock.
    async fn collect_cards(&self) -> Result<()> {
        let mut snapshot = self.snapshot().await?;
        let searched_at = snapshot.revision.seq;
        let unused = "SELECT digest FROM cards WHERE unused_at IS NULL EXCEPT SELECT digest FROM revisions \
                      EXCEPT SELECT digest FROM instances EXCEPT SELECT last_digest FROM agents";
        let unused: Vec<String> = sqlx::query_scalar(unused).fetch_all(&mut *snapshot.transaction).await?;
        // A node cannot load without a card that an agent names, so the mark alone is not trusted.
        let expired = "SELECT digest FROM cards WHERE unused_at < (SELECT MIN(seq) FROM changes) \
                       EXCEPT SELECT digest FROM instances EXCEPT SELECT last_digest FROM agents";
        let expired: Vec<String> = sqlx::query_scalar(expired).fetch_all(&mut *snapshot.transaction).await?;
        drop(snapshot);
        if unused.is_empty() && expired.is_empty() {
            return Ok(());
        }

        let mut writing = self.begin().await?;
        let connection = &mut *writing.transaction;
        let since: Vec<String> = sqlx::query_scalar("SELECT digest FROM revisions WHERE seq > $1")
            .bind(searched_at.cast_signed())
            .fetch_all(&mut *connection)
            .await?;
        let used_again: std::collections::HashSet<String> = since.into_iter().collect();
        let unused =
            unused.iter().filter(|digest| !used_again.contains(*digest)).map(|digest| [text(digest)]);
        let mark = "UPDATE cards SET unused_at = (SELECT seq FROM registry) WHERE digest IN ({rows})";
        with_rows(connection, mark, unused.collect()).await?;
        let delete =
            "DELETE FROM cards WHERE digest IN ({rows}) AND unused_at < (SELECT MIN(seq) FROM changes)";
        with_rows(connection, delete, expired.iter().map(|digest| [text(digest)]).collect()).await?;
        writing.commit(&[], &[]).await
    }
}
