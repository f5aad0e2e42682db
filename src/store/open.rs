//! Connecting to a database, and bringing its schema up to date.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AnyConnection, AnyPool, ConnectOptions, Connection, Executor, SqlSafeStr};
use url::Url;

use super::postgres::{self, Servers};
use super::{Store, formats};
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
    (
        "webhook log",
        include_str!("../../migrations/sqlite/additive/0003_webhook_log.sql"),
        include_str!("../../migrations/postgres/additive/0003_webhook_log.sql"),
    ),
    (
        "bindings",
        include_str!("../../migrations/sqlite/additive/0004_bindings.sql"),
        include_str!("../../migrations/postgres/additive/0004_bindings.sql"),
    ),
];

/// `FULL` makes a commit survive a power cut, and not only the death of the process. Writes wait for each checkpoint,
/// and rarer ones copy each busy page less often.
const SQLITE_SESSION: &str =
    "PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 67108864; PRAGMA wal_autocheckpoint = 8000";
/// A node that hangs or vanishes inside a write must not keep the other nodes' writers waiting, and the server's
/// defaults must not weaken a commit or make the writers' lock fail.
const POSTGRES_SESSION: &str = "SET idle_in_transaction_session_timeout = '4s'; \
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3; \
    SET default_transaction_isolation = 'read committed'; SET client_min_messages = warning; \
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";
/// A connection that was tested on its return this recently is spared the round trip of another test.
const JUST_TESTED: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres(Servers),
}

/// When the pools were last pointed at another server.
type Moved = Arc<Mutex<Option<Instant>>>;

/// What it takes to follow the primary from one server to another.
pub(super) struct Failover {
    servers: Servers,
    primary: Mutex<Url>,
    moved: Moved,
}

impl Location {
    pub fn new(database_url: Option<&str>, data_dir: &Path) -> anyhow::Result<Self> {
        let Some(url) = database_url else {
            return Ok(Self::Sqlite(data_dir.join("callsign.db")));
        };
        match url.split_once(':') {
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres(Servers::parse(url)?)),
            Some(("sqlite", _)) if !url.contains(":memory:") => {
                Ok(Self::Sqlite(url.parse::<SqliteConnectOptions>()?.get_filename().into()))
            }
            _ => bail!("--database-url must be postgres://USER:PASSWORD@HOST/DATABASE or sqlite://FILE"),
        }
    }

    /// Trusts the authorities in `ca_file` besides the system's, unless PostgreSQL was given a file of its own.
    pub fn trust(&mut self, ca_file: &Path) {
        if self.root_certificates().is_none()
            && let Self::Postgres(Servers(urls)) = self
        {
            for url in urls {
                url.query_pairs_mut().append_pair("sslrootcert", &ca_file.to_string_lossy());
            }
        }
    }

    fn root_certificates(&self) -> Option<String> {
        let Self::Postgres(Servers(urls)) = self else { return None };
        let named = urls[0]
            .query_pairs()
            .find(|(key, _)| ["sslrootcert", "ssl-root-cert", "ssl-ca"].contains(&&**key));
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

    /// The URL of the file, or of the server that takes writes.
    async fn url(&self) -> anyhow::Result<Url> {
        match self {
            Self::Sqlite(path) => {
                let path = path.to_string_lossy();
                let url =
                    format!("sqlite:{}?mode=rwc", utf8_percent_encode(&path, NON_ALPHANUMERIC)).parse()?;
                // A pool retries until its time is up and then hides the cause, so the first contact is made directly.
                options(&url)?.connect().await?.close().await?;
                Ok(url)
            }
            Self::Postgres(servers) => servers.primary().await.cloned(),
        }
    }

    fn pool(&self, url: &Url, size: u32, moved: &Moved) -> sqlx::Result<AnyPool> {
        let is_remote = matches!(self, Self::Postgres(_));
        let session = if is_remote { POSTGRES_SESSION } else { SQLITE_SESSION };
        let mut pool = AnyPoolOptions::new();
        if is_remote {
            let moved = moved.clone();
            // The pool's own test has no time limit, so a silent connection would keep its place for good.
            pool = pool
                .before_acquire(move |connection, about| {
                    let is_to_former_primary = moved.lock().is_some_and(|at| at.elapsed() < about.age);
                    Box::pin(async move {
                        if is_to_former_primary {
                            return Err(std::io::Error::other("the primary has moved").into());
                        }
                        Ok(about.idle_for < JUST_TESTED || answers(connection).await?)
                    })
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
            .connect_lazy_with(options(url)?))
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
        if matches!(self, Self::Postgres(_))
            && let Some(encoding) = postgres::narrow_encoding(&mut *writers.acquire().await?).await?
        {
            let remedy = "make a database with `createdb --encoding UTF8 --template template0`";
            ensure!(format.is_ok(), "its encoding is {encoding}, which cannot hold all text: {remedy}");
            tracing::error!(
                "the database's encoding is {encoding}, so writes with other characters will fail: {remedy}, and move \
                 the registry there with `callsign backup` and `callsign restore`"
            );
        }
        format.map_or(Ok(Format::V1), formats::readable)?;
        self.migrator(FIRST_SCHEMA, "_sqlx_migrations").run(writers).await?;
        Ok(self.migrator(ADDITIVE, "additive_migrations").run(writers).await?)
    }
}

fn options(url: &Url) -> sqlx::Result<AnyConnectOptions> {
    Ok(url.as_str().parse::<AnyConnectOptions>()?.disable_statement_logging())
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
            Self::Postgres(servers) => write!(f, "PostgreSQL at {servers}"),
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
        let (url, moved) = (location.url().await.with_context(opening)?, Moved::default());
        let writers = location.pool(&url, if lock.is_some() { 1 } else { 4 }, &moved)?;
        location.migrate(&writers).await.with_context(opening)?;
        if lock.is_some() {
            writers.execute("PRAGMA journal_mode = WAL").await?;
        }
        sqlx::query("INSERT INTO registry VALUES (1, $1, 0, 0, 0) ON CONFLICT (id) DO NOTHING")
            .bind(fastrand::i64(1..))
            .execute(&writers)
            .await?;
        let readers = location.pool(&url, 4, &moved)?;
        let failover = match location {
            Location::Postgres(servers) if servers.0.len() > 1 => {
                Some(Failover { servers: servers.clone(), primary: Mutex::new(url), moved })
            }
            _ => None,
        };
        Ok(Self { writers, readers, lock, failover })
    }

    /// Moves to another of the listed servers, if that is the primary now. It is called after a failure.
    pub async fn follow_primary(&self) {
        let Some(Failover { servers, primary, moved }) = &self.failover else { return };
        let Ok(found) = servers.primary().await else { return };
        if *primary.lock() != *found
            && let Ok(options) = options(found)
        {
            tracing::warn!("the primary is now {}", postgres::address(found));
            self.writers.set_connect_options(options.clone());
            self.readers.set_connect_options(options);
            primary.lock().clone_from(found);
            *moved.lock() = Some(Instant::now());
        }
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
