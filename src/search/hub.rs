//! Downloading a model from Hugging Face into the cache folder.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use reqwest::StatusCode;
use ring::digest::{self, SHA256};
use tokio::io::AsyncWriteExt;

use super::http;
use super::onnx::{Files, POOLING, TOKENIZER, WEIGHTS};
use crate::egress;

pub const DEFAULT_MODEL: &str = "Xenova/all-MiniLM-L6-v2";

/// A model at one commit, with the SHA-256 of each file.
pub struct Pin {
    pub id: &'static str,
    pub commit: &'static str,
    pub files: [(&'static str, &'static str); 2],
}

static PINS: [Pin; 2] = [
    Pin {
        id: DEFAULT_MODEL,
        commit: "751bff37182d3f1213fa05d7196b954e230abad9",
        files: [
            (TOKENIZER, "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0"),
            ("onnx/model_quantized.onnx", "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1"),
        ],
    },
    Pin {
        id: "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        commit: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
        files: [
            (TOKENIZER, "2c3387be76557bd40970cec13153b3bbf80407865484b209e655e5e4729076b8"),
            (
                "onnx/model_quint8_avx2.onnx",
                "98a01d88b7de996cdea58c32ca71208c09968d143798814b2ea09d3439dc334f",
            ),
        ],
    },
];

/// Is told the bytes received of a file, and its size where that is known.
pub type Progress<'a> = &'a (dyn Fn(&str, u64, Option<u64>) + Sync);

pub struct Hub {
    client: reqwest::Client,
    repository: String,
    folder: PathBuf,
    pin: Option<&'static Pin>,
}

impl Hub {
    pub fn new(base: &str, id: &str, cache: &Path, egress: &egress::Settings) -> anyhow::Result<Self> {
        Ok(Self {
            client: http::client(egress)?.read_timeout(Duration::from_secs(120)).build()?,
            repository: format!("{}/{id}", base.trim_end_matches('/')),
            folder: cache.join(id),
            pin: PINS.iter().find(|pin| pin.id.eq_ignore_ascii_case(id)),
        })
    }

    #[cfg(test)]
    pub fn pinned(self, pin: &'static Pin) -> Self {
        Self { pin: Some(pin), ..self }
    }

    /// Downloads what the cache lacks. A complete cache needs no network.
    pub async fn fetch(&self, progress: Progress<'_>) -> anyhow::Result<Files> {
        match self.pin {
            Some(pin) => self.fetch_pinned(pin, progress).await?,
            None if Files::find(&self.folder).is_ok() => {}
            None => self.fetch_latest(progress).await?,
        }
        Files::find(&self.folder)
    }

    async fn fetch_pinned(&self, pin: &Pin, progress: Progress<'_>) -> anyhow::Result<()> {
        for (file, sha256) in pin.files {
            let path = self.folder.join(file);
            let cached = tokio::task::spawn_blocking(move || super::onnx::sha256_of(&path)).await?;
            if !cached.is_ok_and(|cached| cached == sha256) {
                // Some mirrors keep only the main branch. The digest decides either way.
                let found = self.download(pin.commit, file, Some(sha256), progress).await?
                    || self.download("main", file, Some(sha256), progress).await?;
                ensure!(found, "the hub has no {file}: check HF_ENDPOINT, or set --model to a folder");
            }
        }
        Ok(())
    }

    /// The weights come last, so that their presence marks a complete download.
    async fn fetch_latest(&self, progress: Progress<'_>) -> anyhow::Result<()> {
        ensure!(
            self.download("main", TOKENIZER, None, progress).await?,
            "there is no such folder, and no public model of that name with a {TOKENIZER}: check --model"
        );
        self.download("main", POOLING, None, progress).await?;
        for file in WEIGHTS {
            if self.download("main", file, None, progress).await? {
                return Ok(());
            }
        }
        bail!("the model has none of {}: choose one with ONNX weights", WEIGHTS.join(", "))
    }

    /// Returns whether the hub has the file. It appears under its name only when whole and checked,
    /// so several processes may download it at once.
    async fn download(
        &self,
        revision: &str,
        file: &str,
        sha256: Option<&str>,
        progress: Progress<'_>,
    ) -> anyhow::Result<bool> {
        let failed = |error: reqwest::Error| {
            anyhow::Error::new(error.without_url()).context(format!("cannot download {file}"))
        };
        let url = format!("{}/resolve/{revision}/{file}", self.repository);
        let reply = self.client.get(url).send().await.map_err(failed)?;
        // The hub answers 401 for a repository that does not exist.
        if matches!(reply.status(), StatusCode::NOT_FOUND | StatusCode::UNAUTHORIZED) {
            return Ok(false);
        }
        let mut reply = reply.error_for_status().map_err(failed)?;

        let path = self.folder.join(file);
        let parent = path.parent().unwrap_or(&self.folder);
        let unwritable = || format!("cannot write to {}", parent.display());
        tokio::fs::create_dir_all(parent).await.with_context(unwritable)?;
        let (output, temporary) =
            tempfile::NamedTempFile::new_in(parent).with_context(unwritable)?.into_parts();
        let mut output = tokio::fs::File::from_std(output);
        let (size, mut received, mut hash) = (reply.content_length(), 0, digest::Context::new(&SHA256));
        while let Some(chunk) = reply.chunk().await.map_err(failed)? {
            hash.update(&chunk);
            output.write_all(&chunk).await.with_context(unwritable)?;
            received += chunk.len() as u64;
            progress(file, received, size);
        }
        output.flush().await.with_context(unwritable)?;
        output.sync_all().await.with_context(unwritable)?;
        ensure!(
            sha256.is_none_or(|expected| expected == hex::encode(hash.finish())),
            "{file} does not match its pinned SHA-256 digest: check HF_ENDPOINT and any proxy"
        );
        temporary.persist(&path).with_context(unwritable)?;
        Ok(true)
    }
}
