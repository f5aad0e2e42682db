//! Copying a whole store into a file that suits either engine.

mod file;
mod restore;
mod tables;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::TryStreamExt;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use sqlx::any::{AnyConnectOptions, AnyRow};
use sqlx::{AnyConnection, AssertSqlSafe, ConnectOptions, Connection, Executor, Row};

pub use file::{Counts, MAGIC};
pub use restore::{check, restore};

use super::Location;
use super::open::SCHEMA;
use tables::{Kind, TABLES};

/// Writes the store as it is at one moment. It takes no lock and changes nothing, so nodes may be running.
pub async fn write(location: &Location, output: impl Write) -> anyhow::Result<Counts> {
    let mut connection = snapshot(location).await.with_context(|| format!("cannot open {location}"))?;
    let copied = copy(location, &mut connection, output).await;
    // SQLite removes its side files only in an orderly close.
    connection.close().await.ok();
    copied
}

async fn copy(
    location: &Location,
    connection: &mut AnyConnection,
    output: impl Write,
) -> anyhow::Result<Counts> {
    let schema: i64 = sqlx::query_scalar("SELECT MAX(version) FROM _sqlx_migrations")
        .fetch_one(&mut *connection)
        .await
        .with_context(|| {
            format!("{location} holds no readable registry; check --data-dir and --database-url")
        })?;
    ensure!(
        schema == SCHEMA,
        "{location} was written by {} release of Callsign (schema {schema}): back it up with that release",
        if schema > SCHEMA { "a newer" } else { "an older" }
    );
    let (mut file, mut counts) = (file::Writer::begin(output)?, Counts::new());
    for table in TABLES {
        file.table(table)?;
        let select = format!("SELECT {} FROM {}", table.column_names().join(", "), table.name);
        let mut rows = sqlx::query(AssertSqlSafe(select)).fetch(&mut *connection);
        while let Some(row) = rows.try_next().await? {
            let cells = table.columns.iter().enumerate().map(|(at, &(_, kind))| cell(&row, at, kind));
            file.row(cells.collect::<sqlx::Result<_>>()?)?;
            *counts.entry(table.name).or_default() += 1;
        }
    }
    file.end()?;
    Ok(counts)
}

fn cell(row: &AnyRow, at: usize, kind: Kind) -> sqlx::Result<Value> {
    Ok(match kind {
        Kind::Int => row.try_get::<Option<i64>, _>(at)?.into(),
        Kind::Text => row.try_get::<Option<String>, _>(at)?.into(),
        Kind::Bytes => BASE64_STANDARD.encode(row.try_get::<Vec<u8>, _>(at)?).into(),
    })
}

/// A connection inside a read-only transaction.
async fn snapshot(location: &Location) -> anyhow::Result<AnyConnection> {
    sqlx::any::install_default_drivers();
    let (url, begin) = match location {
        Location::Sqlite(path) => (sqlite_url(path)?, "PRAGMA query_only = ON; BEGIN"),
        Location::Postgres(url) => {
            (url.clone(), "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL statement_timeout = 0")
        }
    };
    let mut connection = url.parse::<AnyConnectOptions>()?.disable_statement_logging().connect().await?;
    connection.execute(begin).await?;
    Ok(connection)
}

fn sqlite_url(path: &Path) -> anyhow::Result<String> {
    ensure!(path.try_exists()?, "there is no such file; give the server's --data-dir or --database-url");
    // A connection that may write folds a log that it finds into the file, and one that may not leaves
    // behind a log that it made. This way the folder stays as it was.
    let mut log = path.as_os_str().to_owned();
    log.push("-wal");
    let mode = if Path::new(&log).exists() { "ro" } else { "rw" };
    Ok(format!("sqlite:{}?mode={mode}", utf8_percent_encode(&path.to_string_lossy(), NON_ALPHANUMERIC)))
}
