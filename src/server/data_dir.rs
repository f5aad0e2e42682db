//! The data folder: the SQLite file, and what the local command line needs to find the server.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::access::new_secret;
use crate::store::Location;

pub const ADMIN_TOKEN: &str = "admin-token";
const URL: &str = "url";

#[derive(clap::Args, Clone)]
pub struct StoreSettings {
    #[command(flatten)]
    pub data_dir: DataDir,
    /// A postgres:// URL [default: SQLite in the data folder]
    #[arg(long, env = "CALLSIGN_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    database_url: Option<String>,
}

impl StoreSettings {
    pub fn in_folder(path: &Path) -> Self {
        Self { data_dir: DataDir { data_dir: Some(path.into()) }, database_url: None }
    }

    pub fn location(&self, ca_file: Option<&Path>) -> anyhow::Result<Location> {
        let mut location = Location::new(self.database_url.as_deref(), &self.data_dir.path()?)?;
        ca_file.into_iter().for_each(|file| location.trust(file));
        Ok(location)
    }
}

#[derive(clap::Args, Clone)]
pub struct DataDir {
    /// The server's folder for its SQLite file and admin token [default: `callsign` in the user's data folder]
    #[arg(long, env = "CALLSIGN_DATA_DIR", value_name = "FOLDER")]
    data_dir: Option<PathBuf>,
}

impl DataDir {
    pub fn path(&self) -> anyhow::Result<PathBuf> {
        let default = || dirs::data_local_dir().map(|folder| folder.join("callsign"));
        self.data_dir.clone().or_else(default).context("this user has no data folder: give --data-dir")
    }

    /// For its owner only, since it holds private agents and a token.
    pub fn create(&self) -> anyhow::Result<PathBuf> {
        let path = self.path()?;
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder
            .recursive(true)
            .create(&path)
            .with_context(|| format!("cannot create the data folder {}", path.display()))?;
        Ok(path)
    }

    pub fn saved_token(&self) -> Option<String> {
        self.read(ADMIN_TOKEN)
    }

    /// Where the server that last used the folder listens.
    pub fn saved_url(&self) -> Option<String> {
        self.read(URL)
    }

    /// The saved token, made first if there is none.
    pub(super) fn admin_token(&self) -> anyhow::Result<String> {
        if let Some(token) = self.saved_token() {
            return Ok(token);
        }
        let (folder, token) = (self.path()?, new_secret());
        let save = || -> std::io::Result<()> {
            // A temporary file has the mode 0600.
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            writeln!(file, "{token}")?;
            file.as_file().sync_all()?;
            Ok(file.persist_noclobber(folder.join(ADMIN_TOKEN)).map(drop)?)
        };
        // Nodes that start together on one folder all take the token that was saved first.
        let saved = save().with_context(|| format!("cannot save {}", folder.join(ADMIN_TOKEN).display()));
        self.saved_token().map_or_else(|| saved.map(|()| token), Ok)
    }

    pub(super) fn note_url(&self, url: &str) -> anyhow::Result<()> {
        let path = self.path()?.join(URL);
        fs::write(&path, format!("{url}\n")).with_context(|| format!("cannot write {}", path.display()))
    }

    fn read(&self, name: &str) -> Option<String> {
        let text = fs::read_to_string(self.path().ok()?.join(name)).ok()?;
        Some(text.trim().to_owned()).filter(|text| !text.is_empty())
    }
}
