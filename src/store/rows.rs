//! Statements that take many rows at once, since a round trip costs more than a row.

use std::collections::HashMap;
use std::fmt::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde::Serialize;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AnyConnection, AssertSqlSafe, Database, Executor, Row, Sqlite};

use super::Result;

const CELLS_PER_QUERY: usize = 512;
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

    /// Hands SQLite many statements in one query, since each query waits for the connection's thread to wake. The
    /// first statement that fails ends its query.
    pub async fn commit_locally(self, connection: &mut AnyConnection) -> Result<()> {
        let (mut query, mut values) = (String::new(), Vec::new());
        for Statement { sql, width, cells } in self.0 {
            let mut cells = cells.into_iter();
            while cells.len() > 0 {
                let count = cells.len().min(CELLS_PER_QUERY) / width;
                if values.len() + count * width > CELLS_PER_QUERY {
                    bound(std::mem::take(&mut query), values.drain(..)).execute(&mut *connection).await?;
                }
                query.push_str(&sql.replace("{rows}", &parameters(connection, count, width)));
                query.push(';');
                values.extend(cells.by_ref().take(count * width));
            }
        }
        Ok(bound(query + "COMMIT", values).execute(connection).await.map(drop)?)
    }

    /// Sends the statements to PostgreSQL between `first` and `last`, in one round trip, and gives the rows that they
    /// return. sqlx waits for the answer to each statement that has parameters, so the values are written as constants.
    pub async fn run_remotely(
        self,
        connection: &mut AnyConnection,
        (first, last): (&str, &str),
    ) -> Result<Vec<AnyRow>> {
        let (mut message, mut returned) = (String::from(first), Vec::new());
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
                    returned.extend(connection.fetch_all(AssertSqlSafe(std::mem::take(&mut message))).await?);
                }
            }
        }
        returned.extend(connection.fetch_all(AssertSqlSafe(message + last)).await?);
        Ok(returned)
    }
}

fn bound(sql: String, cells: impl IntoIterator<Item = Cell>) -> Query<'static, Any, AnyArguments> {
    cells.into_iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, cell| match cell {
        Cell::Int(value) => query.bind(value),
        Cell::Text(value) => query.bind(value),
        Cell::Bytes(value) => query.bind(Vec::from(value)),
    })
}

/// `VALUES ($1,$2),($3,$4)` for two rows of two. SQLite gets `?`, since it searches a list for each name.
pub fn parameters(connection: &AnyConnection, rows: usize, width: usize) -> String {
    let numbered =
        |row: usize| Vec::from_iter((1..=width).map(|at| format!("${}", row * width + at))).join(",");
    let rows = match connection.backend_name() {
        Sqlite::NAME => vec![vec!["?"; width].join(","); rows],
        _ => (0..rows).map(numbered).collect(),
    };
    format!("VALUES ({})", rows.join("),("))
}

/// Runs `sql` with `{rows}` standing for a list of bound rows, in as many parts as it takes.
pub async fn with_rows<const WIDTH: usize>(
    connection: &mut AnyConnection,
    sql: &'static str,
    rows: Vec<[Cell; WIDTH]>,
) -> Result<Vec<AnyRow>> {
    let (mut found, mut rows) = (Vec::new(), rows.into_iter());
    while rows.len() > 0 {
        let count = rows.len().min(CELLS_PER_QUERY / WIDTH);
        let sql = sql.replace("{rows}", &parameters(connection, count, WIDTH));
        let query = bound(sql, rows.by_ref().take(count).flatten());
        found.extend(query.fetch_all(&mut *connection).await?);
    }
    Ok(found)
}

/// Runs a query for `(digest, bytes)` over the given digests.
pub async fn bytes_by_digest<'a>(
    connection: &mut AnyConnection,
    sql: &'static str,
    digests: impl IntoIterator<Item = &'a str>,
) -> Result<HashMap<String, Vec<u8>>> {
    let rows = digests.into_iter().map(|digest| [text(digest)]).collect();
    by_digest(&with_rows(connection, sql, rows).await?)
}

/// Reads rows of `(digest, bytes)`.
pub fn by_digest(rows: &[AnyRow]) -> Result<HashMap<String, Vec<u8>>> {
    rows.iter().map(|row| Ok((row.try_get(0)?, bytes(row, 1)?))).collect()
}

/// The content of a column of bytes or of text.
pub fn bytes(row: &AnyRow, at: usize) -> sqlx::Result<Vec<u8>> {
    row.try_get(at).or_else(|_| row.try_get(at).map(String::into_bytes))
}

#[cfg(test)]
mod tests {
    use sqlx::Connection;

    use super::*;

    async fn begun() -> AnyConnection {
        sqlx::any::install_default_drivers();
        let mut connection = AnyConnection::connect("sqlite::memory:").await.unwrap();
        connection.execute("CREATE TABLE names (id BIGINT PRIMARY KEY, name TEXT); BEGIN").await.unwrap();
        connection
    }

    fn inserting(runs: impl IntoIterator<Item = std::ops::Range<u64>>) -> Script {
        let mut script = Script::default();
        for ids in runs {
            script.add("INSERT INTO names {rows}", ids.map(|id| [seq(id), text(&format!("?{id}';"))]));
        }
        script
    }

    /// What is left once an open transaction, if there is one, has been rolled back.
    async fn committed(connection: &mut AnyConnection) -> Vec<(i64, String)> {
        connection.execute("ROLLBACK").await.ok();
        sqlx::query_as("SELECT id, name FROM names ORDER BY id").fetch_all(connection).await.unwrap()
    }

    #[tokio::test]
    async fn each_value_reaches_its_statement_however_the_script_is_divided() {
        let mut connection = begun().await;
        let script = inserting([0..3, 3..3, 3..5, 5..900, 900..901, 901..1000]);
        script.commit_locally(&mut connection).await.unwrap();

        assert_eq!(
            committed(&mut connection).await,
            Vec::from_iter((0..1000).map(|id| (id, format!("?{id}';"))))
        );
    }

    #[tokio::test]
    async fn nothing_is_committed_after_a_statement_that_fails() {
        let mut connection = begun().await;

        assert!(inserting([0..3, 2..4, 7..9]).commit_locally(&mut connection).await.is_err());
        assert_eq!(committed(&mut connection).await, []);
    }
}
