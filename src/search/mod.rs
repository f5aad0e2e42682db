//! Text and vector ranking. It knows cards by number only; filters and visibility are the caller's.

mod backlog;
mod calibration;
mod confidence;
mod embedder;
mod endpoint;
mod feedback;
mod http;
mod hub;
mod indexing;
mod keyword;
mod learned;
mod onnx;
mod passages;
mod query;
mod ranking;
mod score;
mod script;
mod semantic;
mod settings;
mod sketch;
mod table;
mod text_index;
mod vectors;
mod window;
mod words;

use std::sync::{Arc, mpsc};

use anyhow::Context;
use serde::Serialize;
use tokio::sync::watch;
use tokio::task::AbortHandle;

pub use self::backlog::CardChange;
pub use self::confidence::RIVALS;
pub use self::embedder::VectorStore;
pub use self::feedback::{Confirmation, query_key};
use self::indexing::Indexes;
pub use self::passages::clip;
use self::ranking::or_empty;
pub use self::ranking::{Question, Ranking};
pub use self::score::Clue;
pub use self::settings::Settings;
use crate::egress;
use crate::pool::give_way;
use crate::tasks::{Vital, spawn_vital};

/// One distinct card of an agent. Numbers rise and are never used again.
pub type DocId = u64;

/// A card that answers a query.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hit {
    pub doc: DocId,
    pub score: f32,
}

/// How queries are ranked right now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = SearchMode)]
pub enum Mode {
    Keyword,
    Hybrid,
}

/// The state of search on this node.
#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = SearchStatus)]
pub struct Status {
    pub mode: Mode,
    /// Cards not yet fully indexed. Vectors count from when the model is ready.
    pub pending: usize,
    /// The model that is set, ready or not.
    pub model: Option<String>,
    /// The download's progress, or why keyword search serves.
    pub detail: Option<String>,
}

/// The search indexes. Their background work ends when this is dropped.
pub struct Search {
    indexes: Arc<Indexes>,
    model: Option<String>,
    words_due: mpsc::SyncSender<()>,
    embedding: Option<AbortHandle>,
}

impl Search {
    /// Returns at once, and gets the model ready in the background. Needs a tokio runtime.
    pub fn start(
        settings: &Settings,
        egress: &egress::Settings,
        vectors: Arc<dyn VectorStore>,
    ) -> anyhow::Result<Arc<Self>> {
        Self::start_from(settings.source(egress)?, &settings.model, vectors)
    }

    fn start_from(
        source: Option<settings::Source>,
        model: &str,
        vectors: Arc<dyn VectorStore>,
    ) -> anyhow::Result<Arc<Self>> {
        let detail = if source.is_some() { format!("loading {model}") } else { "no model is set".to_owned() };
        tracing::info!("keyword search serves: {detail}");
        // On Linux, the threads that tantivy starts take the priority of the one that starts them.
        let writer = std::thread::spawn(|| {
            give_way();
            text_index::Writer::new()
        });
        let mut writer = writer.join().expect("it does not panic").context("cannot create the text index")?;
        let indexes = Arc::new(Indexes::new(&mut writer, detail)?);
        let (words_due, due) = mpsc::sync_channel(1);
        let for_words = indexes.clone();
        std::thread::Builder::new().name("search-words".into()).spawn(move || {
            let _vital = Vital("the text index");
            give_way();
            for_words.index_words(writer, &due);
        })?;
        let embedding = source.map(|source| {
            spawn_vital("the vector index", indexes.clone().index_vectors(model.to_owned(), source, vectors))
        });
        let model = embedding.is_some().then(|| model.to_owned());
        Ok(Arc::new(Self { indexes, model, words_due, embedding }))
    }

    /// Queues changes, in order.
    pub fn follow(&self, changes: Vec<CardChange>) {
        if !changes.is_empty() {
            changes.into_iter().for_each(|change| self.indexes.backlog.lock().follow(change));
            self.wake();
        }
    }

    /// Makes every query wait until the cards that are queued now are in the text index, so that none misses one.
    pub fn hold_until_indexed(&self) {
        let backlog = self.indexes.backlog.lock();
        self.indexes.awaited.send_replace(backlog.words.newest());
    }

    /// Waits for what [`Self::hold_until_indexed`] asks for.
    pub async fn until_whole(&self) {
        if self.indexes.awaited.borrow().is_some() {
            self.indexes.awaited.subscribe().wait_for(Option::is_none).await.ok();
        }
    }

    /// Replaces the confirmed queries of a card that was put.
    pub fn set_feedback(&self, id: DocId, confirmations: &[Confirmation]) {
        if self.indexes.backlog.lock().set_feedback(id, confirmations) {
            self.wake();
        }
    }

    fn wake(&self) {
        // A full channel means that the thread has a call waiting already.
        self.words_due.try_send(()).ok();
        self.indexes.vectors_due.notify_one();
    }

    /// Has the model read `text`. Words alone decide while the model is absent, too busy or failing.
    pub async fn question(&self, text: &str, min_score: Option<f32>) -> Question {
        self.until_whole().await;
        let keywords = self.indexes.keywords.read().clone();
        Question::new(keywords, self.indexes.semantic.get(), text, min_score).await
    }

    /// Whether a model serves that cannot read the letters of `text`.
    pub fn is_unreadable(&self, text: &str) -> bool {
        let readable = self.indexes.semantic.get().map(|semantic| semantic.calibration.readable(text));
        text.contains(char::is_alphabetic) && readable.is_some_and(|share| score::query_trust(share) == 0.0)
    }

    /// The other cards that are like this one. A copy scores about 1. The work grows with the fleet.
    pub fn similar(&self, id: DocId) -> Ranking {
        let Some(doc) = self.indexes.backlog.lock().get(id) else { return Ranking::default() };
        let keywords = self.indexes.keywords.read().clone();
        or_empty(Ranking::of_card(&keywords, self.indexes.semantic.get(), &doc))
    }

    pub fn status(&self) -> Status {
        let detail = match self.indexes.semantic.get() {
            Some(semantic) => semantic.failure(),
            None => Some(self.indexes.detail.lock().clone()),
        };
        Status {
            mode: if detail.is_some() { Mode::Keyword } else { Mode::Hybrid },
            pending: self.indexes.backlog.lock().pending(),
            model: self.model.clone(),
            detail,
        }
    }

    /// Rises whenever more cards have become searchable.
    pub fn indexed(&self) -> watch::Receiver<u64> {
        self.indexes.indexed.subscribe()
    }
}

impl Drop for Search {
    fn drop(&mut self) {
        self.embedding.iter().for_each(AbortHandle::abort);
    }
}

#[cfg(test)]
mod tests;
