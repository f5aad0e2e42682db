//! The queues of the webhooks, and the lease of the one node that works on them.

use std::collections::BTreeMap;

use super::damage::Stored;
use super::rows::{Cell, json, seq, text, with_rows};
use super::{Result, Store, in_time, within};
use crate::model::{QueueRecord, Revision, WebhookMessage};

/// How long the other nodes leave the webhooks to a node that has fallen silent.
pub const DISPATCH_LEASE_MS: i64 = 6000;

/// What one transaction does to the queues. Each is named by its number.
#[derive(Default)]
pub struct QueueChanges {
    pub added: Vec<(u64, WebhookMessage)>,
    /// The positions of messages that are done with.
    pub finished: Vec<(u64, u64)>,
    pub records: Vec<(u64, QueueRecord)>,
    /// The queues of webhooks that were removed.
    pub dropped: Vec<u64>,
}

impl Store {
    pub async fn webhook_queues(&self) -> Result<BTreeMap<u64, QueueRecord>> {
        let query =
            sqlx::query(self.reading("SELECT CAST(queue AS TEXT) AS name, {record} FROM webhook_queues"));
        let rows =
            in_time(async { Stored::all("webhook_queues", &query.fetch_all(&self.readers).await?) }).await?;
        Ok(rows.iter().filter_map(|row| Some((row.key.parse().ok()?, row.parse_or_log()?))).collect())
    }

    /// The first few messages of a queue after the position `after`.
    pub async fn webhook_messages(&self, queue: u64, after: u64) -> Result<Vec<WebhookMessage>> {
        let sql = "SELECT seq, id, agent, body FROM webhook_messages WHERE queue = $1 AND seq > $2 \
                   ORDER BY seq LIMIT 16";
        let query = sqlx::query_as(sql).bind(queue.cast_signed()).bind(after.cast_signed());
        let rows: Vec<(i64, String, String, Vec<u8>)> =
            in_time(async { Ok(query.fetch_all(&self.readers).await?) }).await?;
        let messages = rows.into_iter().map(|(seq, id, agent, body)| WebhookMessage {
            seq: seq.cast_unsigned(),
            id,
            agent,
            body: body.into(),
        });
        Ok(messages.collect())
    }

    /// Takes the lease on the webhooks, unless another node holds it. A sole node needs none.
    pub async fn claim_dispatch(&self, node: &str) -> Result<bool> {
        if !self.is_shared() {
            return Ok(true);
        }
        let claim = "INSERT INTO duties VALUES ('webhooks', $1, (SELECT now_ms FROM clock) + $2) \
                     ON CONFLICT (name) DO UPDATE SET node = excluded.node, held_until = excluded.held_until \
                     WHERE duties.node = excluded.node OR duties.held_until < (SELECT now_ms FROM clock)";
        let claim = sqlx::query(claim).bind(node).bind(DISPATCH_LEASE_MS);
        within(self.patience(), async { Ok(claim.execute(&self.writers).await?.rows_affected() == 1) }).await
    }

    pub async fn release_dispatch(&self, node: &str) -> Result<()> {
        let release = sqlx::query("DELETE FROM duties WHERE name = 'webhooks' AND node = $1").bind(node);
        Ok(release.execute(&self.writers).await.map(drop)?)
    }

    /// Commits `changes` and renews the node's lease. It does neither, and returns false, if the node has lost the
    /// lease or the log does not reach the revision that the changes were made from, as after a restore.
    pub async fn change_queues(&self, node: &str, from: Revision, changes: QueueChanges) -> Result<bool> {
        let QueueChanges { added, finished, records, dropped } = changes;
        let added = Vec::from_iter(added.into_iter().map(|(queue, message)| {
            [seq(queue), seq(message.seq), text(&message.id), text(&message.agent), Cell::Bytes(message.body)]
        }));
        let finished = Vec::from_iter(finished.into_iter().map(|(queue, at)| [seq(queue), seq(at)]));
        let records: Vec<[Cell; 2]> =
            records.iter().map(|(queue, record)| Ok([seq(*queue), json(record)?])).collect::<Result<_>>()?;
        let dropped = || Vec::from_iter(dropped.iter().map(|queue| [seq(*queue)]));
        within(self.patience(), async {
            let mut transaction = self.writers.begin().await?;
            let add = "INSERT INTO webhook_messages {rows} ON CONFLICT (queue, seq) DO NOTHING";
            with_rows(&mut transaction, add, added).await?;
            let finish = "DELETE FROM webhook_messages \
                          WHERE (queue, seq) IN (SELECT column1, column2 FROM ({rows}) AS gone)";
            with_rows(&mut transaction, finish, finished).await?;
            with_rows(&mut transaction, "DELETE FROM webhook_messages WHERE queue IN ({rows})", dropped()).await?;
            with_rows(&mut transaction, "DELETE FROM webhook_queues WHERE queue IN ({rows})", dropped()).await?;
            let put = "INSERT INTO webhook_queues {rows} ON CONFLICT (queue) DO UPDATE SET record = excluded.record";
            with_rows(&mut transaction, put, records).await?;
            // Last, so that it also sees a restore that the statements above had to wait for.
            if self.is_shared() {
                let renew = "UPDATE duties SET held_until = (SELECT now_ms FROM clock) + $1 \
                             WHERE name = 'webhooks' AND node = $2 \
                             AND EXISTS (SELECT 1 FROM registry WHERE store_id = $3 AND seq >= $4)";
                let renew = sqlx::query(renew)
                    .bind(DISPATCH_LEASE_MS)
                    .bind(node)
                    .bind(from.store.cast_signed())
                    .bind(from.seq.cast_signed());
                if renew.execute(&mut *transaction).await?.rows_affected() == 0 {
                    return Ok(false);
                }
            }
            transaction.commit().await?;
            Ok(true)
        })
        .await
    }
}
