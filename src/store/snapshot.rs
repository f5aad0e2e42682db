//! Reading the whole state as it was at one revision.

use std::collections::HashMap;
use std::time::Duration;

use compact_str::CompactString;
use serde::de::DeserializeOwned;
use sqlx::{Any, Transaction};

use super::log::{self, Cards};
use super::{Result, Store, in_time, within};
use crate::model::{AgentId, InstanceRecord, Revision, Slice, SourceRecord, TokenRecord};

const LONGEST_READ: Duration = Duration::from_secs(30);

pub struct Snapshot {
    pub revision: Revision,
    pub(super) transaction: Transaction<'static, Any>,
    last_agent: String,
}

impl Store {
    pub async fn snapshot(&self) -> Result<Snapshot> {
        in_time(self.begin_snapshot()).await
    }

    async fn begin_snapshot(&self) -> Result<Snapshot> {
        let mut transaction = self.readers.begin().await?;
        if self.is_shared() {
            // SQLite's transactions are like this unasked. This one holds no lock, so it may take its time.
            let mode = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY; \
                        SET LOCAL idle_in_transaction_session_timeout = '5min'";
            sqlx::raw_sql(mode).execute(&mut *transaction).await?;
        }
        let revision = log::revision(&mut transaction).await?;
        Ok(Snapshot { revision, transaction, last_agent: String::new() })
    }
}

impl Snapshot {
    /// Some more agents, whole, with their cards. In parts, so that the originals are never all in memory.
    pub async fn next_agents(&mut self) -> Result<Option<(Vec<(AgentId, Slice)>, Cards)>> {
        within(LONGEST_READ, self.read_agents()).await
    }

    async fn read_agents(&mut self) -> Result<Option<(Vec<(AgentId, Slice)>, Cards)>> {
        let agents: Vec<(String, String)> =
            sqlx::query_as("SELECT id, record FROM agents WHERE id > $1 ORDER BY id LIMIT 512")
                .bind(&self.last_agent)
                .fetch_all(&mut *self.transaction)
                .await?;
        let Some((last, _)) = agents.last() else { return Ok(None) };
        let rows: Vec<(String, String)> =
            sqlx::query_as("SELECT agent, record FROM instances WHERE agent > $1 AND agent <= $2")
                .bind(std::mem::replace(&mut self.last_agent, last.clone()))
                .bind(last)
                .fetch_all(&mut *self.transaction)
                .await?;
        let mut instances: HashMap<String, Vec<InstanceRecord>> = HashMap::new();
        for (agent, record) in rows {
            instances.entry(agent).or_default().push(serde_json::from_str(&record)?);
        }
        let mut slices = Vec::new();
        for (id, record) in agents {
            let instances = instances.remove(&id).unwrap_or_default();
            slices.push((
                serde_json::from_value(id.into())?,
                Slice { agent: serde_json::from_str(&record)?, instances },
            ));
        }
        let digests =
            slices.iter().flat_map(|(_, slice)| slice.cards()).map(|card| card.digest.as_str()).collect();
        let cards = log::cards(&mut self.transaction, digests).await?;
        Ok(Some((slices, cards)))
    }

    pub async fn sources(&mut self) -> Result<Vec<(CompactString, SourceRecord)>> {
        self.all("SELECT id, record FROM sources").await
    }

    pub async fn tokens(&mut self) -> Result<Vec<(CompactString, TokenRecord)>> {
        self.all("SELECT id, record FROM tokens").await
    }

    async fn all<T: DeserializeOwned>(&mut self, sql: &'static str) -> Result<Vec<(CompactString, T)>> {
        let read = async { Ok(sqlx::query_as(sql).fetch_all(&mut *self.transaction).await?) };
        let rows: Vec<(String, String)> = within(LONGEST_READ, read).await?;
        rows.into_iter().map(|(id, record)| Ok((id.into(), serde_json::from_str(&record)?))).collect()
    }
}
