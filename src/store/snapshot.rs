//! Reading the whole state as it was at one revision.

use std::collections::BTreeMap;
use std::time::Duration;

use compact_str::CompactString;
use serde::de::DeserializeOwned;
use sqlx::any::AnyRow;
use sqlx::{Any, Row, Transaction};

use super::damage::{Damaged, Stored};
use super::log::{self, Cards};
use super::rows::by_digest;
use super::{Result, Store, in_time, within};
use crate::model::{
    AgentId, InstanceRecord, RecordKind, Records, Revision, Slice, SourceRecord, TokenRecord,
};

const LONGEST_READ: Duration = Duration::from_secs(30);

pub struct Snapshot<'a> {
    pub revision: Revision,
    /// The rows that were left out so far, apart from those of [`AgentRows`].
    pub damaged: Vec<Damaged>,
    store: &'a Store,
    pub(super) transaction: Transaction<'static, Any>,
    /// The id after which the next agents come, or `None` after the last.
    last_agent: Option<String>,
}

impl Store {
    pub async fn snapshot(&self) -> Result<Snapshot<'_>> {
        in_time(self.begin_snapshot()).await
    }

    async fn begin_snapshot(&self) -> Result<Snapshot<'_>> {
        let mut transaction = self.readers.begin().await?;
        if self.is_shared() {
            // SQLite's transactions are like this unasked. This one holds no lock, so it may take its time.
            let mode = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY; \
                        SET LOCAL idle_in_transaction_session_timeout = '5min'";
            sqlx::raw_sql(mode).execute(&mut *transaction).await?;
        }
        let revision = log::revision(&mut transaction).await?;
        Ok(Snapshot {
            revision,
            damaged: Vec::new(),
            store: self,
            transaction,
            last_agent: Some(String::new()),
        })
    }
}

/// The rows of some agents, with those of their instances and cards. Reading them is left to any thread.
pub struct AgentRows {
    agents: Vec<AnyRow>,
    instances: Vec<AnyRow>,
    cards: Vec<AnyRow>,
}

impl AgentRows {
    /// The agents, whole, with their cards. `damaged` gets the rows that are left out.
    pub fn read(self, mut damaged: impl FnMut(Damaged)) -> Result<(Vec<(AgentId, Slice)>, Cards)> {
        let mut instances: BTreeMap<String, Vec<InstanceRecord>> = BTreeMap::new();
        for (stored, row) in Stored::all("instances", &self.instances)?.iter().zip(&self.instances) {
            match stored.parse() {
                Ok(record) => instances.entry(row.try_get(2)?).or_default().push(record),
                Err(cause) => damaged(cause),
            }
        }
        let mut slices = Vec::new();
        for row in Stored::all("agents", &self.agents)? {
            let instances = instances.remove(&row.key).unwrap_or_default();
            let id = serde_json::from_value(row.key.as_str().into()).map_err(|error| row.damaged(error));
            match id.and_then(|id| Ok((id, Slice { agent: row.parse()?, instances }))) {
                Ok(slice) => slices.push(slice),
                Err(cause) => damaged(cause),
            }
        }
        instances.into_keys().for_each(|agent| damaged(Damaged::new("agents", agent, "it is missing")));
        Ok((slices, log::intact(by_digest(&self.cards)?)))
    }
}

impl Snapshot<'_> {
    /// Some more agents. In parts, so that the originals are never all in memory.
    pub async fn next_agents(&mut self) -> Result<Option<AgentRows>> {
        let Some(after) = self.last_agent.take() else { return Ok(None) };
        within(LONGEST_READ, self.agent_rows(after)).await.map(Some)
    }

    async fn agent_rows(&mut self, after: String) -> Result<AgentRows> {
        let select = |sql| sqlx::query(self.store.reading(sql)).bind(&after);
        let connection = &mut *self.transaction;
        let sql = "SELECT id, {record} FROM agents WHERE id > $1 ORDER BY id LIMIT 512";
        let agents = select(sql).fetch_all(&mut *connection).await?;
        self.last_agent = agents.last().map(|row| row.try_get(0)).transpose()?;
        let Some(last) = &self.last_agent else {
            // These have no agent.
            let sql = "SELECT agent || ' ' || id, {record}, agent FROM instances WHERE agent > $1";
            return Ok(AgentRows {
                agents,
                instances: select(sql).fetch_all(connection).await?,
                cards: Vec::new(),
            });
        };
        let sql =
            "SELECT agent || ' ' || id, {record}, agent FROM instances WHERE agent > $1 AND agent <= $2";
        let instances = select(sql).bind(last).fetch_all(&mut *connection).await?;
        let sql = "SELECT digest, bytes FROM cards WHERE digest IN (\
                   SELECT digest FROM instances WHERE agent > $1 AND agent <= $2 UNION ALL \
                   SELECT last_digest FROM agents WHERE id > $1 AND id <= $2)";
        Ok(AgentRows { agents, instances, cards: select(sql).bind(last).fetch_all(connection).await? })
    }

    pub async fn sources(&mut self) -> Result<Vec<(CompactString, SourceRecord)>> {
        self.parsed("sources", "SELECT id, {record} FROM sources").await
    }

    pub async fn tokens(&mut self) -> Result<Vec<(CompactString, TokenRecord)>> {
        self.parsed("tokens", "SELECT id, {record} FROM tokens").await
    }

    pub async fn records(&mut self) -> Result<Records> {
        let mut records = Records::default();
        for row in self.rows("records", "SELECT kind || ' ' || id, {record} FROM records").await? {
            let (kind, id) = row.key.split_once(' ').unwrap_or_default();
            let Some(kind) = RecordKind::named(kind) else { continue };
            let update =
                row.parse().and_then(|json| kind.update(id, Some(&json)).map_err(|e| row.damaged(e)));
            records.apply(&update.unwrap_or_else(|damaged| {
                self.damaged.push(damaged);
                kind.stand_in(id)
            }));
        }
        Ok(records)
    }

    async fn parsed<T: DeserializeOwned>(
        &mut self,
        table: &'static str,
        sql: &'static str,
    ) -> Result<Vec<(CompactString, T)>> {
        let mut found = Vec::new();
        for row in self.rows(table, sql).await? {
            match row.parse() {
                Ok(record) => found.push((row.key.into(), record)),
                Err(damaged) => self.damaged.push(damaged),
            }
        }
        Ok(found)
    }

    async fn rows(&mut self, table: &'static str, sql: &'static str) -> Result<Vec<Stored>> {
        let query = sqlx::query(self.store.reading(sql));
        within(LONGEST_READ, async { Stored::all(table, &query.fetch_all(&mut *self.transaction).await?) })
            .await
    }
}
