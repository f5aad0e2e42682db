//! Statements that take many rows at once, since a round trip costs more than a row.

use std::collections::HashMap;
use std::fmt::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde::Serialize;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Executor, Row};

use super::Result;

const CELLS_PER_STATEMENT: usize = 512;
/// A [`Script`] that is longer than this is sent in parts.
const BYTES_PER_MESSAGE: usize = 4 << 20;

pub enum Cell {
    Int(i64),
    Text(Option<String>),
    Bytes(Bytes),
}

pub fn text(value: &str) -> Cell {
    Cell::Text(Some(value.into()))
}

pub fn seq(value: u64) -> Cell {
    Cell::Int(value.cast_signed())
}

pub fn json(record: &impl Serialize) -> Result<Cell> {
    Ok(Cell::Text(Some(serde_json::to_string(record)?)))
}

impl Cell {
    /// Appends the value as a PostgreSQL constant. The meaning of an `E'…'` string depends on no server setting.
    fn quote(&self, sql: &mut String) {
        match self {
            Self::Int(value) => write!(sql, "{value}"),
            Self::Text(None) => write!(sql, "NULL"),
            Self::Text(Some(value)) => write!(sql, "E'{}'", value.replace('\\', "\\\\").replace('\'', "''")),
            Self::Bytes(value) => write!(sql, "decode('{}', 'base64')", BASE64_STANDARD.encode(value)),
        }
        .expect("writing to a string does not fail");
    }
}

/// The statements that end a transaction. In each, `{rows}` stands for a list of rows.
#[derive(Default)]
pub struct Script(Vec<Statement>);

struct Statement {
    sql: &'static str,
    width: usize,
    cells: Vec<Cell>,
}

impl Script {
    /// Adds nothing if there is no row.
    pub fn add<const WIDTH: usize>(
        &mut self,
        sql: &'static str,
        rows: impl IntoIterator<Item = [Cell; WIDTH]>,
    ) {
        self.0.push(Statement { sql, width: WIDTH, cells: rows.into_iter().flatten().collect() });
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|statement| statement.cells.is_empty())
    }

    /// Runs the statements one by one, which suits a database in this process.
    pub async fn commit_locally(self, connection: &mut AnyConnection) -> Result<()> {
        for statement in self.0 {
            statement.run(connection).await?;
        }
        Ok(connection.execute("COMMIT").await.map(drop)?)
    }

    /// Sends the statements and the commit to PostgreSQL in one round trip. sqlx waits for the answer to each
    /// statement that has parameters, so the values are written as constants.
    pub async fn commit_remotely(self, connection: &mut AnyConnection) -> Result<()> {
        let mut message = String::new();
        for Statement { sql, width, cells } in &self.0 {
            let mut rows = cells.chunks(*width).peekable();
            while rows.peek().is_some() {
                let mut values = String::new();
                while let Some(row) = rows.next_if(|_| values.len() < BYTES_PER_MESSAGE) {
                    values.push_str(if values.is_empty() { "VALUES (" } else { "),(" });
                    for cell in row {
                        cell.quote(&mut values);
                        values.push(',');
                    }
                    values.pop();
                }
                values.push(')');
                message.push_str(&sql.replace("{rows}", &values));
                message.push(';');
                if message.len() >= BYTES_PER_MESSAGE {
                    connection.execute(AssertSqlSafe(std::mem::take(&mut message))).await?;
                }
            }
        }
        Ok(connection.execute(AssertSqlSafe(message + "COMMIT")).await.map(drop)?)
    }
}

impl Statement {
    async fn run(self, connection: &mut AnyConnection) -> Result<Vec<AnyRow>> {
        let Self { sql, width, cells } = self;
        let (mut found, mut cells) = (Vec::new(), cells.into_iter());
        while cells.len() > 0 {
            let count = cells.len().min(CELLS_PER_STATEMENT) / width;
            let values = parameters(count, width);
            let mut query = sqlx::query(AssertSqlSafe(sql.replace("{rows}", &values)));
            for cell in cells.by_ref().take(count * width) {
                query = match cell {
                    Cell::Int(value) => query.bind(value),
                    Cell::Text(value) => query.bind(value),
                    Cell::Bytes(value) => query.bind(Vec::from(value)),
                };
            }
            found.extend(query.fetch_all(&mut *connection).await?);
        }
        Ok(found)
    }
}

/// `VALUES ($1,$2),($3,$4)` for two rows of two.
pub fn parameters(rows: usize, width: usize) -> String {
    let row =
        |row: usize| (1..=width).map(|at| format!("${}", row * width + at)).collect::<Vec<_>>().join(",");
    format!("VALUES ({})", (0..rows).map(row).collect::<Vec<_>>().join("),("))
}

/// Runs `sql` with `{rows}` standing for a list of bound rows, in as many parts as it takes.
pub async fn with_rows<const WIDTH: usize>(
    connection: &mut AnyConnection,
    sql: &'static str,
    rows: Vec<[Cell; WIDTH]>,
) -> Result<Vec<AnyRow>> {
    Statement { sql, width: WIDTH, cells: rows.into_iter().flatten().collect() }.run(connection).await
}

/// Runs a query for `(digest, bytes)` over the given digests.
pub async fn bytes_by_digest<'a>(
    connection: &mut AnyConnection,
    sql: &'static str,
    digests: impl IntoIterator<Item = &'a str>,
) -> Result<HashMap<String, Vec<u8>>> {
    let rows = digests.into_iter().map(|digest| [text(digest)]).collect();
    with_rows(connection, sql, rows).await?.iter().map(|row| Ok((row.try_get(0)?, bytes(row, 1)?))).collect()
}

/// The content of a column of bytes or of text.
pub fn bytes(row: &AnyRow, at: usize) -> sqlx::Result<Vec<u8>> {
    row.try_get(at).or_else(|_| row.try_get(at).map(String::into_bytes))
}
