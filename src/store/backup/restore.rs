//! Replacing all that a store holds with a backup, in one transaction.

use std::io::BufRead;

use anyhow::{Context, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use sqlx::{AnyConnection, AssertSqlSafe, Executor};

use super::file::{Contents, Reader};
use super::tables::{Kind, TABLES, Table};
use crate::model::Format;
use crate::store::rows::{parameters, with_rows};
use crate::store::{Formats, Store, formats};

/// A row may hold a card of 1 MiB, so this also bounds the memory.
const ROWS_PER_STATEMENT: usize = 64;

/// Reads a backup to its end, to learn whether it is whole before any store is opened.
pub fn check(input: impl BufRead) -> anyhow::Result<()> {
    let mut file = Reader::begin(input)?;
    while file.next_row()?.is_some() {}
    Ok(())
}

/// Refuses a store that has ever been written to, unless `force` is set.
pub async fn restore(store: &Store, input: impl BufRead, force: bool) -> anyhow::Result<Contents> {
    let mut file = Reader::begin(input)?;
    let mut transaction = store.writers.begin().await?;
    if store.is_shared() {
        // Running nodes also write outside the log, without the lock on `registry`.
        let names: Vec<_> = TABLES.iter().map(|table| table.name).collect();
        let lock = format!(
            "SET LOCAL idle_in_transaction_session_timeout = '5min'; SET LOCAL statement_timeout = 0; \
             SET LOCAL lock_timeout = 0; LOCK TABLE {} IN EXCLUSIVE MODE",
            names.join(", ")
        );
        transaction.execute(AssertSqlSafe(lock)).await?;
    }
    let changes: i64 = sqlx::query_scalar("SELECT seq FROM registry").fetch_one(&mut *transaction).await?;
    ensure!(
        changes == 0 || force,
        "it holds a registry already. Restore into an empty one, or give --force to replace all that it holds"
    );
    let common = Formats::read(&mut transaction).await?.common;
    ensure!(
        file.format <= common,
        "the backup is in {}, and a node that reads only {common} ran on it within the last 60 s. Stop that node",
        file.format
    );
    transaction.execute("DELETE FROM _sqlx_migrations WHERE version > 1").await?;
    if file.format > Format::V1 {
        with_rows(&mut transaction, formats::RAISE, vec![formats::fence(file.format)]).await?;
    }
    for table in TABLES {
        transaction.execute(AssertSqlSafe(format!("DELETE FROM {}", table.name))).await?;
    }

    let (mut current, mut rows, mut contents) = (&TABLES[0], Vec::new(), Contents::default());
    while let Some((table, row)) = file.next_row()? {
        if table.name != current.name || rows.len() == ROWS_PER_STATEMENT {
            insert(&mut transaction, current, std::mem::take(&mut rows)).await?;
            current = table;
        }
        contents.note(table, &row);
        rows.push(row);
    }
    insert(&mut transaction, current, rows).await?;

    // Under another id, no cursor or node takes this log for the one that it was following. And leases that
    // nobody has watched start a new period.
    let renew =
        sqlx::query("UPDATE registry SET store_id = $1, leases_watched_at = 0").bind(fastrand::i64(1..));
    ensure!(renew.execute(&mut *transaction).await?.rows_affected() == 1, "the backup holds no registry");
    transaction.commit().await?;
    Ok(contents)
}

async fn insert(connection: &mut AnyConnection, table: &Table, rows: Vec<Vec<Value>>) -> anyhow::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let values = parameters(connection, rows.len(), table.columns.len());
    let sql = format!("INSERT INTO {} ({}) {values}", table.name, table.column_names().join(", "));
    let mut query = sqlx::query(AssertSqlSafe(sql));
    for (cell, (_, kind)) in rows.into_iter().flatten().zip(table.columns.iter().cycle()) {
        query = match kind {
            Kind::Int => query.bind(serde_json::from_value::<Option<i64>>(cell)?),
            Kind::Text => query.bind(serde_json::from_value::<Option<String>>(cell)?),
            Kind::Bytes => query.bind(BASE64_STANDARD.decode(serde_json::from_value::<String>(cell)?)?),
        };
    }
    query.execute(connection).await.with_context(|| format!("cannot fill the table {}", table.name))?;
    Ok(())
}
