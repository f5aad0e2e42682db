//! Connecting to a database, and bringing its schema up to date.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AnyConnection, AnyPool, ConnectOptions, Connection, Executor, SqlSafeStr};
use url::Url;

use super::{Store, formats, within};
use crate::model::Format;

/// Description, SQLite text and PostgreSQL text. A released one is never edited.
type Step = (&'static str, &'static str, &'static str);

/// The schema of release 0.1.0. The versions after it in `_sqlx_migrations` are formats: see [`formats`].
const FIRST_SCHEMA: &[Step] = &[(
    "registry",
    include_str!("../../migrations/sqlite/0001_registry.sql"),
    include_str!("../../migrations/postgres/0001_registry.sql"),
)];
/// Migrations beside which older nodes run and restart. They are tracked in a table of their own, and a release
/// ignores those that it does not know.
const ADDITIVE: &[Step] = &[
    (
        "formats and records",
        include_str!("../../migrations/sqlite/additive/0001_formats_and_records.sql"),
        include_str!("../../migrations/postgres/additive/0001_formats_and_records.sql"),
    ),
    (
        "webhooks and usage",
        include_str!("../../migrations/sqlite/additive/0002_webhooks_and_usage.sql"),
        include_str!("../../migrations/postgres/additive/0002_webhooks_and_usage.sql"),
    ),
];

/// `FULL` makes a commit survive a power cut, and not only the death of the process.
const SQLITE_SESSION: &str = "PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 67108864";
/// A node that hangs or vanishes inside a write must not keep the other nodes' writers waiting, and the server's
/// defaults must not weaken a commit or make the writers' lock fail.
const POSTGRES_SESSION: &str = "SET idle_in_transaction_session_timeout = '4s'; \
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3; \
    SET default_transaction_isolation = 'read committed'; SET client_min_messages = warning; \
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";
/// A connection that was tested on its return this recently is spared the round trip of another test.
const JUST_TESTED: Duration = Duration::from_millis(500);
const FIRST_CONTACT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres(Url),
}

impl Location {
    pub fn new(database_url: Option<&str>, data_dir: &Path) -> anyhow::Result<Self> {
        let Some(url) = database_url else {
            return Ok(Self::Sqlite(data_dir.join("callsign.db")));
        };
        match url.split_once(':') {
            Some(("postgres" | "postgresql", _)) => {
                Ok(Self::Postgres(url.parse().context("--database-url is no URL")?))
            }
            Some(("sqlite", _)) if !url.contains(":memory:") => {
                Ok(Self::Sqlite(url.parse::<SqliteConnectOptions>()?.get_filename().into()))
            }
            _ => bail!("--database-url must be postgres://USER:PASSWORD@HOST/DATABASE or sqlite://FILE"),
        }
    }

    /// Trusts the authorities in `ca_file` besides the system's, unless PostgreSQL was given a file of its own.
    pub fn trust(&mut self, ca_file: &Path) {
        if self.root_certificates().is_none()
            && let Self::Postgres(url) = self
        {
            url.query_pairs_mut().append_pair("sslrootcert", &ca_file.to_string_lossy());
        }
    }

    fn root_certificates(&self) -> Option<String> {
        let Self::Postgres(url) = self else { return None };
        let named =
            url.query_pairs().find(|(key, _)| ["sslrootcert", "ssl-root-cert", "ssl-ca"].contains(&&**key));
        named.map(|(_, file)| file.into()).or_else(|| std::env::var("PGSSLROOTCERT").ok())
    }

    /// The context for a failure to connect. The driver skips a certificate behind a byte order mark, and then says
    /// only that the server's issuer is unknown.
    pub(super) fn cannot_open(&self) -> String {
        let is_marked = |file: &String| std::fs::read(file).is_ok_and(|pem| pem.starts_with(b"\xef\xbb\xbf"));
        match self.root_certificates().filter(is_marked) {
            Some(file) => format!("cannot open {self} (save {file} without its byte order mark)"),
            None => format!("cannot open {self}"),
        }
    }

    async fn pool(&self, size: u32) -> super::Result<AnyPool> {
        let (url, session) = match self {
            Self::Sqlite(path) => {
                let path = path.to_string_lossy();
                (format!("sqlite:{}?mode=rwc", utf8_percent_encode(&path, NON_ALPHANUMERIC)), SQLITE_SESSION)
            }
            Self::Postgres(url) => (url.to_string(), POSTGRES_SESSION),
        };
        let is_remote = matches!(self, Self::Postgres(_));
        let options = url.parse::<AnyConnectOptions>()?.disable_statement_logging();
        // A pool retries until its time is up and then hides the cause, so the first contact is made directly.
        within(FIRST_CONTACT, async { Ok(options.connect().await?.close().await?) }).await?;
        let mut pool = AnyPoolOptions::new();
        if is_remote {
            // The pool's own test has no time limit, so a silent connection would keep its place for good.
            pool = pool
                .before_acquire(|connection, about| {
                    Box::pin(async move { Ok(about.idle_for < JUST_TESTED || answers(connection).await?) })
                })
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

    fn migrator(&self, steps: &[Step], table: &'static str) -> Migrator {
        let migrations = steps.iter().zip(1..).map(|(&(description, sqlite, postgres), version)| {
            let sql = if matches!(self, Self::Sqlite(_)) { sqlite } else { postgres };
            Migration::new(version, description.into(), MigrationType::Simple, sql.into_sql_str(), false)
        });
        let mut migrator = Migrator::with_migrations(migrations.collect());
        migrator.set_ignore_missing(true);
        migrator.dangerous_set_table_name(table);
        migrator
    }

    /// Leaves a database of a later release untouched.
    async fn migrate(&self, writers: &AnyPool) -> anyhow::Result<()> {
        // A new database has no table to ask, and any other failure comes again in the next step.
        let format = formats::stored(&mut *writers.acquire().await?).await;
        format.map_or(Ok(Format::V1), formats::readable)?;
        self.migrator(FIRST_SCHEMA, "_sqlx_migrations").run(writers).await?;
        Ok(self.migrator(ADDITIVE, "additive_migrations").run(writers).await?)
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
            Self::Postgres(url) => {
                write!(f, "PostgreSQL at {}{}", url.host_str().unwrap_or("localhost"), url.path())
            }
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
        let opening = || location.cannot_open();
        let writers = location.pool(if lock.is_some() { 1 } else { 4 }).await.with_context(opening)?;
        location.migrate(&writers).await.with_context(opening)?;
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
