//! The background work: committing words, getting the model ready, and embedding cards.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};

use super::DocId;
use super::backlog::{Backlog, Batch, Doc};
use super::embedder::{Backend, Embedder, VectorStore};
use super::endpoint::Refused;
use super::keyword::Keywords;
use super::onnx::Onnx;
use super::semantic::Semantic;
use super::settings::Source;
use super::text_index::Writer;

/// A commit costs about the same for one card as for fifty, and leaves a segment to be merged. So a stream of writes
/// is gathered, and for longer the faster it comes.
const SHORTEST_COMMIT_PAUSE: Duration = Duration::from_millis(200);
const COMMIT_PAUSE_PER_CARD: Duration = Duration::from_millis(1);
const LONGEST_COMMIT_PAUSE: Duration = Duration::from_millis(750);
const CARDS_PER_COMMIT: usize = 4000;
/// How soon after the last commit the snapshot picks up finished merges.
const SETTLE: Duration = Duration::from_secs(2);
const CARDS_PER_EMBEDDING: usize = 32;
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_LOAD_RETRY: Duration = Duration::from_secs(300);
const LAST_EMBED_RETRY: Duration = Duration::from_secs(30);

/// What the background work fills, and queries read.
pub struct Indexes {
    pub backlog: Mutex<Backlog>,
    pub keywords: RwLock<Arc<Keywords>>,
    pub semantic: OnceLock<Arc<Semantic>>,
    /// Why there is no `semantic` yet.
    pub detail: Mutex<String>,
    pub vectors_due: Notify,
    pub indexed: watch::Sender<u64>,
    /// The newest card whose words all queries wait for.
    pub awaited: watch::Sender<Option<DocId>>,
}

impl Indexes {
    pub fn new(writer: &mut Writer, detail: String) -> tantivy::Result<Self> {
        Ok(Self {
            backlog: Mutex::default(),
            keywords: RwLock::new(Arc::new(Keywords::new(writer.snapshot()?))),
            semantic: OnceLock::new(),
            detail: Mutex::new(detail),
            vectors_due: Notify::new(),
            indexed: watch::Sender::new(0),
            awaited: watch::Sender::new(None),
        })
    }

    /// Runs on a thread of its own until the sender of `due` is dropped.
    pub fn index_words(&self, mut writer: Writer, due: &Receiver<()>) {
        while due.recv().is_ok() {
            loop {
                self.catch_up_words(&mut writer);
                match due.recv_timeout(SETTLE) {
                    Ok(()) => {}
                    Err(RecvTimeoutError::Timeout) => break,
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
            if let Err(error) = self.publish(&mut writer) {
                tracing::error!("cannot read the text index: {error}");
            }
        }
    }

    fn catch_up_words(&self, writer: &mut Writer) {
        loop {
            let batch = self.backlog.lock().next_words(CARDS_PER_COMMIT);
            if batch.is_empty() {
                return;
            }
            let Batch { added, removed } = batch;
            // The index is in memory, so a failure is a fault that another try would repeat.
            if let Err(error) = writer.commit(&added, &removed).and_then(|()| self.publish(writer)) {
                tracing::error!("cannot index the words of {} cards: {error}", added.len());
            }
            let mut backlog = self.backlog.lock();
            backlog.words_done(&added);
            self.awaited
                .send_if_modified(|newest| newest.take_if(|id| backlog.words.has_passed(*id)).is_some());
            drop(backlog);
            self.announce(&added);
            if added.len() < CARDS_PER_COMMIT {
                let pause = SHORTEST_COMMIT_PAUSE + COMMIT_PAUSE_PER_CARD * added.len() as u32;
                std::thread::sleep(pause.min(LONGEST_COMMIT_PAUSE));
            }
        }
    }

    fn publish(&self, writer: &mut Writer) -> tantivy::Result<()> {
        let keywords = Arc::new(Keywords::new(writer.snapshot()?));
        let earlier = std::mem::replace(&mut *self.keywords.write(), keywords);
        // Freed only now, with the lock released.
        drop(earlier);
        Ok(())
    }

    fn announce(&self, added: &[Arc<Doc>]) {
        if !added.is_empty() {
            self.indexed.send_modify(|count| *count += 1);
        }
    }

    /// Runs until it is aborted.
    pub async fn index_vectors(self: Arc<Self>, model: String, source: Source, store: Arc<dyn VectorStore>) {
        let mut pause = FIRST_RETRY;
        let semantic = loop {
            match self.load(&model, &source, store.clone()).await {
                Ok(semantic) => break Arc::new(semantic),
                Err(error) => {
                    let detail = format!("{model} is not available: {error:#}");
                    tracing::warn!("keyword search serves; next try in {} s. {detail}", pause.as_secs());
                    *self.detail.lock() = detail;
                }
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 4).min(LAST_LOAD_RETRY);
        };
        // In this order, so that no status says both `hybrid` and nothing pending too early.
        self.backlog.lock().start_vectors();
        self.semantic.get_or_init(|| semantic.clone());
        tracing::info!("hybrid search serves, with {model}");

        pause = FIRST_RETRY;
        loop {
            let batch = self.backlog.lock().next_vectors(CARDS_PER_EMBEDDING);
            if batch.is_empty() {
                self.vectors_due.notified().await;
                continue;
            }
            semantic.remove(batch.removed).await;
            if batch.added.is_empty() || self.embed(&semantic, &batch.added).await.is_ok() {
                pause = FIRST_RETRY;
            } else {
                tokio::time::sleep(pause).await;
                pause = (pause * 2).min(LAST_EMBED_RETRY);
            }
        }
    }

    async fn load(
        &self,
        model: &str,
        source: &Source,
        store: Arc<dyn VectorStore>,
    ) -> anyhow::Result<Semantic> {
        let files = match source {
            Source::Endpoint(endpoint) => {
                return Semantic::new(Embedder::new(Backend::Endpoint(endpoint.clone()), store).await?).await;
            }
            Source::Folder(files) => files.clone(),
            Source::Hub(hub) => hub.fetch(&self.progress(model)).await?,
        };
        *self.detail.lock() = format!("loading {model}");
        let onnx = tokio::task::spawn_blocking(move || Onnx::load(&files)).await??;
        Semantic::new(Embedder::new(Backend::Onnx(Arc::new(onnx)), store).await?).await
    }

    /// Shows a download in the status, and every few seconds in the log.
    fn progress(&self, model: &str) -> impl Fn(&str, u64, Option<u64>) + Sync {
        let logged = Mutex::new(None::<std::time::Instant>);
        move |file, received, size| {
            let megabytes = |bytes| format!("{:.1}", bytes as f64 / 1e6);
            let size = size.map(|size| format!(" of {}", megabytes(size))).unwrap_or_default();
            let detail = format!("downloading {model}: {file}, {}{size} MB", megabytes(received));
            let mut logged = logged.lock();
            if logged.is_none_or(|at| at.elapsed() > Duration::from_secs(5)) {
                tracing::info!("{detail}; keyword search serves meanwhile");
                *logged = Some(std::time::Instant::now());
            }
            *self.detail.lock() = detail;
        }
    }

    /// A card that the endpoint refuses is left to keyword search, so that it holds up no other.
    async fn embed(&self, semantic: &Arc<Semantic>, docs: &[Arc<Doc>]) -> anyhow::Result<()> {
        match semantic.add(docs).await {
            Err(error) if error.is::<Refused>() => {
                for doc in docs {
                    match semantic.add(std::slice::from_ref(doc)).await {
                        Err(error) if error.is::<Refused>() => {
                            tracing::warn!(agent = %doc.name, "found by its words only: {error}");
                        }
                        result => result?,
                    }
                }
            }
            result => result?,
        }
        self.backlog.lock().vectors_done(docs);
        self.announce(docs);
        Ok(())
    }
}
