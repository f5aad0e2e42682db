//! A fresh database for each test: SQLite, or PostgreSQL if `CALLSIGN_TEST_POSTGRES` names a server.

use std::path::Path;

use sqlx::{AnyConnection, AssertSqlSafe, Connection, Executor};
use tempfile::TempDir;

pub struct Database {
    folder: TempDir,
    pub postgres_url: Option<String>,
}

impl Database {
    pub async fn new() -> Self {
        let Ok(server) = std::env::var("CALLSIGN_TEST_POSTGRES") else { return Self::sqlite() };
        sqlx::any::install_default_drivers();
        let name = format!("callsign_test_{:x}", fastrand::u64(..));
        let mut connection = AnyConnection::connect(&server).await.expect("CALLSIGN_TEST_POSTGRES answers");
        connection.execute(AssertSqlSafe(format!("CREATE DATABASE {name}"))).await.unwrap();
        let mut url = url::Url::parse(&server).unwrap();
        url.set_path(&name);
        Self { postgres_url: Some(url.into()), ..Self::sqlite() }
    }

    pub fn sqlite() -> Self {
        Self { folder: TempDir::new().unwrap(), postgres_url: None }
    }

    /// The data folder of the nodes that use it.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The variables that point a command at it.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let url = self.postgres_url.clone().map(|url| ("CALLSIGN_DATABASE_URL", url));
        [("CALLSIGN_DATA_DIR", self.folder().display().to_string())].into_iter().chain(url).collect()
    }

    pub async fn connect(&self) -> AnyConnection {
        sqlx::any::install_default_drivers();
        let file = || format!("sqlite://{}", self.folder().join("callsign.db").display());
        AnyConnection::connect(&self.postgres_url.clone().unwrap_or_else(file)).await.unwrap()
    }
}
