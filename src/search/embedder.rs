//! Texts to vectors, from the store where it has them and otherwise from the model.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::ensure;
use futures_util::future::BoxFuture;
use indexmap::IndexSet;
use ring::digest::{SHA256, digest};

use super::endpoint::Endpoint;
use super::onnx::Onnx;
use super::vectors::quantise;

const KEYS_PER_LOAD: usize = 500;
/// The most that common embedding servers take in one request by default.
const TEXTS_PER_BATCH: usize = 32;

/// Keeps vectors across restarts and between nodes. A key is the hex SHA-256 of model identity and text.
pub trait VectorStore: Send + Sync + 'static {
    /// Gives those of at most 500 keys that it has.
    fn load(&self, keys: Vec<String>) -> BoxFuture<'_, anyhow::Result<HashMap<String, Vec<u8>>>>;
    /// A key may be there already, saved by another node.
    fn save(&self, vectors: Vec<(String, Vec<u8>)>) -> BoxFuture<'_, anyhow::Result<()>>;
}

pub enum Backend {
    Onnx(Arc<Onnx>),
    Endpoint(Arc<Endpoint>),
}

impl Backend {
    async fn embed_cards(&self, texts: &[&str]) -> anyhow::Result<Vec<Vec<f32>>> {
        match self {
            Self::Onnx(model) => model.embed_cards(texts).await,
            Self::Endpoint(endpoint) => endpoint.embed_cards(texts).await,
        }
    }
}

pub struct Embedder {
    backend: Backend,
    store: Arc<dyn VectorStore>,
    identity: String,
    dimensions: usize,
}

impl Embedder {
    /// Embeds one word, which shows that the model works and how long its vectors are.
    pub async fn new(backend: Backend, store: Arc<dyn VectorStore>) -> anyhow::Result<Self> {
        let dimensions = quantise(&backend.embed_cards(&["callsign"]).await?.concat())?.len();
        let identity = match &backend {
            Backend::Onnx(model) => model.identity.clone(),
            Backend::Endpoint(endpoint) => endpoint.identity(),
        };
        Ok(Self { backend, store, identity: format!("{identity} int8 {dimensions}"), dimensions })
    }

    /// `None` when the queue is full. Queries are not stored.
    pub async fn query(&self, text: &str) -> anyhow::Result<Option<Vec<u8>>> {
        let vector = match &self.backend {
            Backend::Onnx(model) => model.embed_query(text).await?,
            Backend::Endpoint(endpoint) => endpoint.embed_query(text).await?,
        };
        vector.map(|vector| self.checked(&vector)).transpose()
    }

    /// A vector for each of `texts`. A failing store costs time only.
    pub async fn passages<'a>(
        &self,
        texts: impl Iterator<Item = &'a str>,
    ) -> anyhow::Result<HashMap<&'a str, Vec<u8>>> {
        let texts: Vec<&str> = texts.collect::<IndexSet<_>>().into_iter().collect();
        let mut vectors = HashMap::new();
        for texts in texts.chunks(KEYS_PER_LOAD) {
            let keys: Vec<String> = texts.iter().map(|text| self.key(text)).collect();
            let mut stored = self.store.load(keys.clone()).await.unwrap_or_else(|error| {
                tracing::warn!("cannot load stored vectors, so they are computed again: {error:#}");
                HashMap::new()
            });
            for (&text, key) in texts.iter().zip(keys) {
                let vector = stored.remove(&key).filter(|vector| vector.len() == self.dimensions);
                vectors.extend(vector.map(|vector| (text, vector)));
            }
        }

        let missing: Vec<&str> = texts.into_iter().filter(|text| !vectors.contains_key(text)).collect();
        for texts in missing.chunks(TEXTS_PER_BATCH) {
            let mut rows = Vec::new();
            for (&text, vector) in texts.iter().zip(self.backend.embed_cards(texts).await?) {
                let vector = self.checked(&vector)?;
                rows.push((self.key(text), vector.clone()));
                vectors.insert(text, vector);
            }
            if let Err(error) = self.store.save(rows).await {
                tracing::warn!("cannot store vectors, so a restart will compute them again: {error:#}");
            }
        }
        Ok(vectors)
    }

    fn key(&self, text: &str) -> String {
        hex::encode(digest(&SHA256, format!("{}\n{text}", self.identity).as_bytes()))
    }

    fn checked(&self, vector: &[f32]) -> anyhow::Result<Vec<u8>> {
        let (before, now) = (self.dimensions, vector.len());
        ensure!(
            before == now,
            "the model's vectors changed from {before} to {now} dimensions: restart Callsign"
        );
        quantise(vector)
    }
}
