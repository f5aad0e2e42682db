//! The bounded histories: cards of an agent, health of an instance, and who changed what.

use std::collections::HashMap;

use sqlx::AnyConnection;

use super::rows::records;
use super::{Result, Store, in_time};
use crate::model::{AgentId, AuditEntry, InstanceId, RevisionRecord, Transition};

const KEPT_REVISIONS: i64 = 50;
const KEPT_TRANSITIONS: i64 = 50;

impl Store {
    /// Newest first.
    pub async fn revisions(&self, agent: &AgentId) -> Result<Vec<RevisionRecord>> {
        let query = sqlx::query_scalar("SELECT record FROM revisions WHERE agent = $1 ORDER BY seq DESC")
            .bind(agent.as_str());
        in_time(async { records(&query.fetch_all(&self.readers).await?) }).await
    }

    /// For each instance, newest first.
    pub async fn transitions(&self, agent: &AgentId) -> Result<HashMap<InstanceId, Vec<Transition>>> {
        let sql = "SELECT instance, record FROM transitions WHERE agent = $1 ORDER BY seq DESC";
        let query = sqlx::query_as::<_, (String, String)>(sql).bind(agent.as_str());
        let mut found: HashMap<InstanceId, Vec<Transition>> = HashMap::new();
        for (instance, record) in in_time(async { Ok(query.fetch_all(&self.readers).await?) }).await? {
            found.entry(instance.into()).or_default().push(serde_json::from_str(&record)?);
        }
        Ok(found)
    }

    /// Entries before the position `before`, newest first, each with its position.
    pub async fn audit(
        &self,
        namespace: Option<&str>,
        before: i64,
        limit: u32,
    ) -> Result<Vec<(i64, AuditEntry)>> {
        let sql = "SELECT seq, record FROM audit WHERE seq < $1 AND ($2 = '' OR namespace = $2) \
                   ORDER BY seq DESC LIMIT $3";
        let query = sqlx::query_as::<_, (i64, String)>(sql)
            .bind(before)
            .bind(namespace.unwrap_or_default())
            .bind(i64::from(limit));
        let rows = in_time(async { Ok(query.fetch_all(&self.readers).await?) }).await?;
        rows.into_iter().map(|(seq, record)| Ok((seq, serde_json::from_str(&record)?))).collect()
    }
}

pub(super) async fn trim_revisions(connection: &mut AnyConnection, agent: &str) -> Result<()> {
    let sql = "DELETE FROM revisions WHERE agent = $1 AND seq <= \
               (SELECT seq FROM revisions WHERE agent = $1 ORDER BY seq DESC LIMIT 1 OFFSET $2)";
    sqlx::query(sql).bind(agent).bind(KEPT_REVISIONS).execute(connection).await?;
    Ok(())
}

pub(super) async fn trim_transitions(
    connection: &mut AnyConnection,
    agent: &str,
    instance: &str,
) -> Result<()> {
    let sql = "DELETE FROM transitions WHERE agent = $1 AND instance = $2 AND seq <= \
               (SELECT seq FROM transitions WHERE agent = $1 AND instance = $2 ORDER BY seq DESC LIMIT 1 OFFSET $3)";
    sqlx::query(sql).bind(agent).bind(instance).bind(KEPT_TRANSITIONS).execute(connection).await?;
    Ok(())
}
