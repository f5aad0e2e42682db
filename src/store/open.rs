//! Connecting to a database, and bringing its schema up to date.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AnyConnection, AnyPool, ConnectOptions, Connection, Executor, SqlSafeStr};

use super::{Store, within};

/// Description, SQLite text and PostgreSQL text. A released one is never edited.
const MIGRATIONS: &[(&str, &str, &str)] = &[(
    "registry",
    include_str!("../../migrations/sqlite/0001_registry.sql"),
    include_str!("../../migrations/postgres/0001_registry.sql"),
)];
/// The version of the last migration.
pub(super) const SCHEMA: i64 = MIGRATIONS.len() as i64;

/// `FULL` makes a commit survive a power cut, and not only the death of the process.
const SQLITE_SESSION: &str = "PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 67108864";
/// A node that hangs or vanishes inside a write must not keep the other nodes' writers waiting, and the server's
/// defaults must not weaken a commit or make the writers' lock fail.
const POSTGRES_SESSION: &str = "SET idle_in_transaction_session_timeout = '4s'; \
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3; \
    SET default_transaction_isolation = 'read committed'; SET client_min_messages = warning; \
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";
const FIRST_CONTACT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres(String),
}

impl Location {
    pub fn new(database_url: Option<&str>, data_dir: &Path) -> anyhow::Result<Self> {
        let Some(url) = database_url else {
            return Ok(Self::Sqlite(data_dir.join("callsign.db")));
        };
        match url.split_once(':') {
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres(url.into())),
            Some(("sqlite", _)) if !url.contains(":memory:") => {
                Ok(Self::Sqlite(url.parse::<SqliteConnectOptions>()?.get_filename().into()))
            }
            _ => bail!("--database-url must be postgres://USER:PASSWORD@HOST/DATABASE or sqlite://FILE"),
        }
    }

    async fn pool(&self, size: u32) -> super::Result<AnyPool> {
        let (url, session) = match self {
            Self::Sqlite(path) => {
                let path = path.to_string_lossy();
                (format!("sqlite:{}?mode=rwc", utf8_percent_encode(&path, NON_ALPHANUMERIC)), SQLITE_SESSION)
            }
            Self::Postgres(url) => (url.clone(), POSTGRES_SESSION),
        };
        let is_remote = matches!(self, Self::Postgres(_));
        let options = url.parse::<AnyConnectOptions>()?.disable_statement_logging();
        // A pool retries until its time is up and then hides the cause, so the first contact is made directly.
        within(FIRST_CONTACT, async { Ok(options.connect().await?.close().await?) }).await?;
        let mut pool = AnyPoolOptions::new();
        if is_remote {
            // The pool's own test has no time limit, so a silent connection would keep its place for good.
            pool = pool
                .before_acquire(|connection, _| Box::pin(answers(connection)))
                .after_release(|connection, _| Box::pin(answers(connection)));
        }
        Ok(pool
            .max_connections(size)
            .test_before_acquire(false)
            .acquire_timeout(Duration::from_secs(if is_remote { 3 } else { 30 }))
            .after_connect(move |connection, _| {
                Box::pin(async move { connection.execute(session).await.map(drop) })
            })
            .connect_lazy_with(options))
    }

    fn migrator(&self) -> Migrator {
        let migrations = MIGRATIONS.iter().zip(1..).map(|(&(description, sqlite, postgres), version)| {
            let sql = if matches!(self, Self::Sqlite(_)) { sqlite } else { postgres };
            Migration::new(version, description.into(), MigrationType::Simple, sql.into_sql_str(), false)
        });
        Migrator::with_migrations(migrations.collect())
    }
}

/// An error makes the pool drop the connection without a goodbye, which would hang too.
async fn answers(connection: &mut AnyConnection) -> sqlx::Result<bool> {
    let ping = tokio::time::timeout(Duration::from_secs(1), connection.ping());
    ping.await.map_err(std::io::Error::from)?.map(|()| true)
}

/// Leaves out the password.
impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Sqlite(path) => write!(f, "SQLite at {}", path.display()),
            Self::Postgres(url) => match url::Url::parse(url) {
                Ok(url) => write!(f, "PostgreSQL at {}{}", url.host_str().unwrap_or("localhost"), url.path()),
                Err(_) => f.write_str("PostgreSQL"),
            },
        }
    }
}

impl Store {
    pub async fn open(location: &Location) -> anyhow::Result<Self> {
        sqlx::any::install_default_drivers();
        let lock = match location {
            Location::Sqlite(path) => Some(lock(path)?),
            Location::Postgres(_) => None,
        };
        let opening = || format!("cannot open {location}");
        let writers = location.pool(if lock.is_some() { 1 } else { 4 }).await.with_context(opening)?;
        match location.migrator().run(&writers).await {
            Err(MigrateError::VersionMissing(version)) => bail!(
                "{location} was written by a newer release of Callsign (schema {version}) and is left \
                 untouched: run that release or a later one"
            ),
            other => other.with_context(|| format!("cannot migrate {location}"))?,
        }
        if lock.is_some() {
            writers.execute("PRAGMA journal_mode = WAL").await?;
        }
        sqlx::query("INSERT INTO registry VALUES (1, $1, 0, 0, 0) ON CONFLICT (id) DO NOTHING")
            .bind(fastrand::i64(1..))
            .execute(&writers)
            .await?;
        let readers = location.pool(4).await.with_context(opening)?;
        Ok(Self { writers, readers, lock })
    }
}

/// The system releases the lock when the process ends, however it ends.
fn lock(database: &Path) -> anyhow::Result<File> {
    let path = database.with_added_extension("lock");
    let file = File::create(&path).with_context(|| format!("cannot create {}", path.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => bail!(
            "{} is in use by another Callsign process: stop that one, choose another --data-dir, or use \
             PostgreSQL to run several nodes",
            database.display()
        ),
        Err(TryLockError::Error(error)) => {
            Err(error).with_context(|| format!("cannot lock {}", path.display()))
        }
    }
}
