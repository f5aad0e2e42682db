//! Statements that take many rows at once, since a round trip costs more than a row.

use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe};

use super::Result;

const ROWS_PER_STATEMENT: usize = 64;

pub enum Cell {
    Int(i64),
    Text(Option<String>),
    Bytes(Vec<u8>),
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

pub fn records<T: DeserializeOwned>(texts: &[String]) -> Result<Vec<T>> {
    texts.iter().map(|text| Ok(serde_json::from_str(text)?)).collect()
}

/// Runs `sql` with `{rows}` standing for a list of bound rows, in as many parts as it takes.
pub async fn with_rows<const WIDTH: usize>(
    connection: &mut AnyConnection,
    sql: &'static str,
    rows: Vec<[Cell; WIDTH]>,
) -> Result<Vec<AnyRow>> {
    let mut found = Vec::new();
    let mut rows = rows.into_iter();
    while rows.len() > 0 {
        let count = rows.len().min(ROWS_PER_STATEMENT);
        let row =
            |row: usize| (1..=WIDTH).map(|at| format!("${}", row * WIDTH + at)).collect::<Vec<_>>().join(",");
        let places = (0..count).map(row).collect::<Vec<_>>().join("),(");
        let mut query = sqlx::query(AssertSqlSafe(sql.replace("{rows}", &format!("VALUES ({places})"))));
        for cell in rows.by_ref().take(count).flatten() {
            query = match cell {
                Cell::Int(value) => query.bind(value),
                Cell::Text(value) => query.bind(value),
                Cell::Bytes(value) => query.bind(value),
            };
        }
        found.extend(query.fetch_all(&mut *connection).await?);
    }
    Ok(found)
}

/// Runs a query for `(digest, bytes)` over the given digests.
pub async fn bytes_by_digest<'a>(
    connection: &mut AnyConnection,
    sql: &'static str,
    digests: impl IntoIterator<Item = &'a str>,
) -> Result<std::collections::HashMap<String, Vec<u8>>> {
    use sqlx::Row;
    let rows = digests.into_iter().map(|digest| [text(digest)]).collect();
    with_rows(connection, sql, rows).await?.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
}
