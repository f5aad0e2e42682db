//! The settings that choose a model, and their checks.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use url::Url;

use super::endpoint::Endpoint;
use super::hub::{self, Hub};
use super::onnx::Files;
use crate::egress;

#[derive(clap::Args, Clone, Debug)]
#[group(id = "search")]
pub struct Settings {
    /// Embedding model for search: a Hugging Face id, a folder, or `none` for keywords only.
    /// With --embeddings-url, the name of the model at that endpoint
    #[arg(long, env = "CALLSIGN_MODEL", default_value = hub::DEFAULT_MODEL)]
    pub model: String,

    /// OpenAI-compatible API that computes embeddings instead, such as https://api.openai.com/v1
    #[arg(long, env = "CALLSIGN_EMBEDDINGS_URL", value_name = "URL", hide_env_values = true)]
    pub embeddings_url: Option<Url>,

    /// Bearer token for --embeddings-url
    #[arg(long, env = "CALLSIGN_EMBEDDINGS_KEY", value_name = "KEY", hide_env_values = true)]
    pub embeddings_key: Option<Key>,
}

/// A secret that `Debug` does not print.
#[derive(Clone)]
pub struct Key(String);

impl From<&str> for Key {
    fn from(key: &str) -> Self {
        Self(key.trim().to_owned())
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

/// Where vectors come from.
pub enum Source {
    Folder(Files),
    Hub(Hub),
    Endpoint(Arc<Endpoint>),
}

impl Settings {
    pub(super) fn source(&self, egress: &egress::Settings) -> anyhow::Result<Option<Source>> {
        let model = self.model.as_str();
        if let Some(url) = &self.embeddings_url {
            ensure!(
                model != "none",
                "--embeddings-url needs a model: set --model to its name at that endpoint"
            );
            let key = self.embeddings_key.as_ref().map(|key| key.0.as_str());
            let endpoint = Endpoint::new(url, key, model, egress)?;
            return Ok(Some(Source::Endpoint(Arc::new(endpoint))));
        }
        if model == "none" {
            return Ok(None);
        }
        if Path::new(model).is_dir() {
            return Ok(Some(Source::Folder(Files::find(Path::new(model))?)));
        }
        if !is_hub_id(model) {
            bail!(
                "the model {model:?} is not an existing folder: set --model to a folder, \
                 a Hugging Face id such as {}, or none",
                hub::DEFAULT_MODEL
            );
        }
        let cache = dirs::cache_dir().context(
            "there is no cache folder for the model: set XDG_CACHE_HOME, or set --model to a folder",
        )?;
        let base = std::env::var("HF_ENDPOINT").ok().filter(|base| !base.is_empty());
        let base = base.as_deref().unwrap_or("https://huggingface.co");
        Ok(Some(Source::Hub(Hub::new(base, model, &cache.join("callsign").join("models"), egress)?)))
    }
}

fn is_hub_id(model: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    model.split_once('/').is_some_and(|(owner, name)| is_part(owner) && is_part(name))
}
