//! Keeping the database from growing without bound.

use std::time::Duration;

use super::rows::text;
use super::{Result, Store, within};

const KEPT_AUDIT_ENTRIES: i64 = 1_000_000;
const KEPT_USAGE_ROWS: i64 = 3_000_000;
/// Generous, but a silent connection must not end upkeep for good.
const LONGEST_ROUND: Duration = Duration::from_secs(60);

impl Store {
    /// Drops all but the newest `kept` changes.
    pub async fn trim_log(&self, kept: u64) -> Result<()> {
        let trim = "DELETE FROM changes WHERE seq <= (SELECT seq FROM registry) - $1";
        let trim = sqlx::query(trim).bind(kept.cast_signed());
        within(LONGEST_ROUND, async { Ok(trim.execute(&self.writers).await.map(drop)?) }).await
    }

    /// Drops old audit entries and usage, cards that nothing refers to, and stale shared data.
    pub async fn tidy(&self, most_vectors: usize) -> Result<()> {
        within(LONGEST_ROUND, self.trim_audit(KEPT_AUDIT_ENTRIES)).await?;
        within(LONGEST_ROUND, self.trim_usage(KEPT_USAGE_ROWS)).await?;
        within(LONGEST_ROUND, self.collect_cards()).await?;
        within(LONGEST_ROUND, self.forget_stale(i64::try_from(most_vectors).unwrap_or(i64::MAX))).await
    }

    async fn trim_audit(&self, kept: i64) -> Result<()> {
        let oldest: Option<i64> =
            sqlx::query_scalar("SELECT seq FROM audit ORDER BY seq DESC LIMIT 1 OFFSET $1")
                .bind(kept)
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
        // An instance cannot be served without its card, so the mark alone is not trusted.
        let expired = "SELECT digest FROM cards WHERE unused_at < (SELECT MIN(seq) FROM changes) \
                       EXCEPT SELECT digest FROM instances EXCEPT SELECT last_digest FROM agents";
        let expired: Vec<String> = sqlx::query_scalar(expired).fetch_all(&mut *snapshot.transaction).await?;
        drop(snapshot);
        if unused.is_empty() && expired.is_empty() {
            return Ok(());
        }

        let mut writing = self.begin().await?;
        let since: Vec<String> = sqlx::query_scalar("SELECT digest FROM revisions WHERE seq > $1")
            .bind(searched_at.cast_signed())
            .fetch_all(&mut *writing.transaction.connection)
            .await?;
        let used_again: std::collections::HashSet<String> = since.into_iter().collect();
        let unused =
            unused.iter().filter(|digest| !used_again.contains(*digest)).map(|digest| [text(digest)]);
        let mark = "UPDATE cards SET unused_at = (SELECT seq FROM registry) WHERE digest IN ({rows})";
        writing.script.add(mark, unused);
        let delete =
            "DELETE FROM cards WHERE digest IN ({rows}) AND unused_at < (SELECT MIN(seq) FROM changes)";
        writing.script.add(delete, expired.iter().map(|digest| [text(digest)]));
        writing.commit(&[], &[]).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Location;

    async fn store_with(rows: &'static str) -> (Store, tempfile::TempDir) {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&Location::new(None, folder.path()).unwrap()).await.unwrap();
        run(&store, rows).await;
        (store, folder)
    }

    async fn run(store: &Store, sql: &'static str) {
        sqlx::raw_sql(sql).execute(&store.writers).await.unwrap();
    }

    async fn column(store: &Store, sql: &'static str) -> Vec<String> {
        sqlx::query_scalar(sql).fetch_all(&store.readers).await.unwrap()
    }

    #[tokio::test]
    async fn a_card_goes_only_when_neither_an_agent_nor_the_log_needs_it() {
        let (store, _folder) = store_with(
            "INSERT INTO cards (digest, bytes) VALUES \
                 ('earlier', x'00'), ('last', x'00'), ('reused', x'00'), ('running', x'00'), ('unused', x'00');
             INSERT INTO agents VALUES ('a', NULL, ''), ('b', 'last', '');
             INSERT INTO instances VALUES ('a', '1', 'running', '');
             INSERT INTO revisions VALUES ('a', 'earlier', 1, '');
             INSERT INTO changes VALUES (1, ''), (2, ''); UPDATE registry SET seq = 2",
        )
        .await;
        let tidied = async |kept_changes| {
            store.trim_log(kept_changes).await.unwrap();
            store.tidy(0).await.unwrap();
            column(&store, "SELECT digest FROM cards ORDER BY digest").await
        };
        assert_eq!(tidied(2).await.len(), 5);
        run(&store, "INSERT INTO changes VALUES (3, ''); UPDATE registry SET seq = 3").await;
        run(&store, "INSERT INTO instances VALUES ('a', '2', 'reused', '')").await;
        assert_eq!(tidied(2).await.len(), 5);
        assert_eq!(tidied(1).await, ["earlier", "last", "reused", "running"]);
    }

    #[tokio::test]
    async fn the_oldest_audit_entries_vectors_and_observations_go() {
        let (store, _folder) = store_with(
            "INSERT INTO audit VALUES (1, NULL, 'first'), (5, NULL, 'second'), (9, NULL, 'third');
             INSERT INTO vectors VALUES ('recent', x'00', 2), ('forgotten', x'00', 1);
             INSERT INTO observations SELECT 'probe fresh', now_ms, '' FROM clock;
             INSERT INTO observations SELECT 'probe of yesterday', now_ms - 86400000, '' FROM clock;
             INSERT INTO observations SELECT 'crawl of yesterday', now_ms - 86400000, '' FROM clock;
             INSERT INTO observations VALUES ('crawl of long ago', 0, '')",
        )
        .await;
        store.trim_audit(2).await.unwrap();
        store.tidy(1).await.unwrap();
        assert_eq!(column(&store, "SELECT record FROM audit ORDER BY seq").await, ["second", "third"]);
        assert_eq!(column(&store, "SELECT digest FROM vectors").await, ["recent"]);
        let observed = column(&store, "SELECT subject FROM observations ORDER BY subject").await;
        assert_eq!(observed, ["crawl of yesterday", "probe fresh"]);
    }
}
