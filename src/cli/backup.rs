//! `callsign backup` and `callsign restore`, which work on the database directly.

use std::fs::{self, File};
use std::io::{BufReader, BufWriter, ErrorKind, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::output;
use crate::server::StoreSettings;
use crate::store::backup::{self, Contents};
use crate::store::{Location, Store};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy the whole registry into a file, also while it runs
    Backup {
        /// The file to write. An earlier backup there is replaced
        file: PathBuf,
        #[command(flatten)]
        store: StoreSettings,
        /// PEM file of certificate authorities to trust for PostgreSQL, besides the system's
        #[arg(long, env = "CALLSIGN_CA_FILE", value_name = "FILE")]
        ca_file: Option<PathBuf>,
    },
    /// Fill a database of either engine from a backup
    Restore {
        /// A file that `callsign backup` wrote
        file: PathBuf,
        /// Replace all that the database holds
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        store: StoreSettings,
        /// PEM file of certificate authorities to trust for PostgreSQL, besides the system's
        #[arg(long, env = "CALLSIGN_CA_FILE", value_name = "FILE")]
        ca_file: Option<PathBuf>,
    },
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Backup { file, store, ca_file } => {
                let location = store.location(ca_file.as_deref())?;
                let contents = save(&location, &file)
                    .await
                    .with_context(|| format!("cannot back up to {}", file.display()))?;
                name_damage(&contents);
                output::line(format!("Saved {} from {location} to {}", summary(&contents), file.display()))
            }
            Self::Restore { file, force, store, ca_file } => {
                let input = checked(&file).with_context(|| format!("cannot restore {}", file.display()))?;
                let location = store.location(ca_file.as_deref())?;
                if matches!(location, Location::Sqlite(_)) {
                    store.data_dir.create()?;
                }
                let target = Store::open(&location).await?;
                let restored = backup::restore(&target, input, force).await;
                target.close().await;
                let contents = restored.with_context(|| format!("cannot restore into {location}"))?;
                name_damage(&contents);
                output::line(format!("Restored {} into {location}", summary(&contents)))?;
                output::line(
                    "The admin token is no part of a backup: the server keeps its own, or makes one.",
                )
            }
        }
    }
}

/// The file appears whole or not at all, and for its owner only.
async fn save(location: &Location, path: &Path) -> anyhow::Result<Contents> {
    ensure!(
        is_replaceable(path)?,
        "it exists and is no Callsign backup, so it is left alone; name another file"
    );
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let draft = tempfile::Builder::new().prefix(".callsign-backup-").tempfile_in(folder)?;
    let contents = backup::write(location, BufWriter::new(draft.as_file())).await?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    #[cfg(unix)]
    File::open(folder)?.sync_all()?;
    Ok(contents)
}

/// A slip of the hand must not put a backup in the place of the database, a device or a link.
fn is_replaceable(path: &Path) -> std::io::Result<bool> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_file() => {
            let mut start = Vec::new();
            File::open(path)?.take(backup::MAGIC.len() as u64).read_to_end(&mut start)?;
            Ok(backup::MAGIC.starts_with(&start))
        }
        Ok(_) => Ok(false),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
        Err(error) => Err(error),
    }
}

/// The backup, known to be whole, from its start.
fn checked(path: &Path) -> anyhow::Result<BufReader<File>> {
    ensure!(fs::metadata(path)?.is_file(), "it is read twice, so it has to be a plain file");
    let mut input = BufReader::new(File::open(path)?);
    backup::check(&mut input)?;
    input.rewind()?;
    Ok(input)
}

fn name_damage(contents: &Contents) {
    for damaged in &contents.damaged {
        output::note(format!("Warning: {damaged}. It was copied as it is, and a server sets it aside."));
    }
}

fn summary(contents: &Contents) -> String {
    let count = |noun: &str| match contents.counts.get(format!("{noun}s").as_str()).copied().unwrap_or(0) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    };
    format!("{}, {} and {}", count("agent"), count("source"), count("token"))
}
