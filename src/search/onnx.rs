//! Running a sentence-embedding model in process, with rten.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use ring::digest::{self, SHA256};
use rten::{Model, ModelOptions, NodeId, RunOptions, ThreadPool};
use rten_tensor::prelude::*;
use rten_tensor::{NdTensor, Tensor};
use tokenizers::{Encoding, Tokenizer, TruncationParams};
use tokio::sync::Semaphore;

pub const TOKENIZER: &str = "tokenizer.json";
pub const POOLING: &str = "1_Pooling/config.json";
/// In order of preference: quantised weights are smaller and faster.
pub const WEIGHTS: [&str; 5] = [
    "onnx/model_quantized.onnx",
    "onnx/model_quint8_avx2.onnx",
    "onnx/model.onnx",
    "model_quantized.onnx",
    "model.onnx",
];

const MOST_TOKENS: usize = 128;
/// Queries running or waiting. One more is answered by keywords.
const QUEUE: usize = 32;
/// How long a card gives way to queries before it is embedded anyway.
const GIVE_WAY: Duration = Duration::from_millis(100);

/// The files of a model.
#[derive(Clone)]
pub struct Files {
    folder: PathBuf,
    weights: PathBuf,
}

impl Files {
    pub fn find(folder: &Path) -> anyhow::Result<Self> {
        let shown = folder.display();
        ensure!(folder.join(TOKENIZER).is_file(), "the model folder {shown} needs a {TOKENIZER}");
        let weights = WEIGHTS.iter().map(|file| folder.join(file)).find(|path| path.is_file());
        let weights = weights
            .with_context(|| format!("the model folder {shown} needs one of {}", WEIGHTS.join(", ")))?;
        Ok(Self { folder: folder.to_owned(), weights })
    }

    /// Whether the first token stands for the text, rather than the mean of all.
    fn pools_first_token(&self) -> anyhow::Result<bool> {
        let path = self.folder.join(POOLING);
        if !path.is_file() {
            return Ok(false);
        }
        let config: serde_json::Value = serde_json::from_slice(&std::fs::read(&path)?)
            .with_context(|| format!("cannot read {}", path.display()))?;
        Ok(config["pooling_mode_cls_token"] == true)
    }
}

pub fn sha256_of(path: &Path) -> io::Result<String> {
    let (mut file, mut hash, mut buffer) =
        (File::open(path)?, digest::Context::new(&SHA256), vec![0; 1 << 16]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex::encode(hash.finish())),
            read => hash.update(&buffer[..read]),
        }
    }
}

/// Picks one of the model's inputs from a tokenised text.
type Column = fn(&Encoding) -> &[u32];

pub struct Onnx {
    /// Made from the files' contents, so that it is the same on every node and changes with them.
    pub identity: String,
    model: Model,
    tokenizer: Tokenizer,
    inputs: Vec<(NodeId, Column)>,
    output: NodeId,
    first_token: bool,
    queue: Arc<Semaphore>,
    running: Arc<Semaphore>,
    /// Separate pools, so that a query never waits behind a card.
    query_threads: Arc<ThreadPool>,
    card_threads: Arc<ThreadPool>,
}

impl Onnx {
    /// Blocks while it reads the files.
    pub fn load(files: &Files) -> anyhow::Result<Self> {
        let tokenizer_file = files.folder.join(TOKENIZER);
        let unreadable = |error| anyhow!("cannot read {}: {error}", tokenizer_file.display());
        let mut tokenizer = Tokenizer::from_file(&tokenizer_file).map_err(unreadable)?;
        let truncation = TruncationParams { max_length: MOST_TOKENS, ..Default::default() };
        tokenizer.with_padding(None).with_truncation(Some(truncation)).map_err(unreadable)?;
        // `[SEP]` in a card or a query is text.
        tokenizer.set_encode_special_tokens(true);

        // Packing the weights once costs their size again, and makes a short query three times faster.
        let model = ModelOptions::with_all_ops()
            .prepack_weights(true)
            .load_file(&files.weights)
            .map_err(|error| anyhow!("cannot load {}: {error}", files.weights.display()))?;
        let columns: [(&str, Column); 3] = [
            ("input_ids", Encoding::get_ids),
            ("attention_mask", Encoding::get_attention_mask),
            ("token_type_ids", Encoding::get_type_ids),
        ];
        let inputs =
            columns.into_iter().filter_map(|(name, get)| Some((model.find_node(name)?, get))).collect();
        let output = model.find_node("sentence_embedding").or(model.output_ids().first().copied());
        let first_token = files.pools_first_token()?;
        let (weights, vocabulary) = (sha256_of(&files.weights)?, sha256_of(&tokenizer_file)?);
        let threads = (std::thread::available_parallelism().map_or(1, usize::from) / 2).clamp(1, 4);
        Ok(Self {
            identity: format!("onnx {weights} {vocabulary} {first_token} {MOST_TOKENS}"),
            output: output.context("the model has no output")?,
            model,
            tokenizer,
            inputs,
            first_token,
            queue: Arc::new(Semaphore::new(QUEUE)),
            running: Arc::new(Semaphore::new(threads)),
            query_threads: Arc::new(ThreadPool::with_num_threads(threads)),
            card_threads: Arc::new(ThreadPool::with_num_threads(threads)),
        })
    }

    /// `None` when the queue is full.
    pub async fn embed_query(self: &Arc<Self>, text: &str) -> anyhow::Result<Option<Vec<f32>>> {
        let Ok(place) = self.queue.clone().try_acquire_owned() else { return Ok(None) };
        let turn = self.running.clone().acquire_owned().await?;
        let (this, text) = (self.clone(), text.to_owned());
        tokio::task::spawn_blocking(move || {
            // Held here, because the work goes on when its caller hangs up.
            let _permits = (place, turn);
            this.infer(&text, &this.query_threads).map(Some)
        })
        .await?
    }

    /// One text a run: padding would waste work, and quantisation would make a vector depend on its batch.
    pub async fn embed_cards(self: &Arc<Self>, texts: &[&str]) -> anyhow::Result<Vec<Vec<f32>>> {
        let mut vectors = Vec::with_capacity(texts.len());
        for &text in texts {
            let deadline = tokio::time::Instant::now() + GIVE_WAY;
            while self.queue.available_permits() < QUEUE && tokio::time::Instant::now() < deadline {
                tokio::time::sleep(GIVE_WAY / 10).await;
            }
            let (this, text) = (self.clone(), text.to_owned());
            vectors.push(tokio::task::spawn_blocking(move || this.infer(&text, &this.card_threads)).await??);
        }
        Ok(vectors)
    }

    fn infer(&self, text: &str, threads: &Arc<ThreadPool>) -> anyhow::Result<Vec<f32>> {
        let encoding = self.tokenizer.encode_fast(text, true).map_err(|error| anyhow!(error))?;
        let inputs = self.inputs.iter().map(|(node, column)| {
            let values: Vec<i32> = column(&encoding).iter().map(|&value| value as i32).collect();
            (*node, NdTensor::from_data([1, values.len()], values).into())
        });
        let options = RunOptions::default().with_thread_pool(Some(threads.clone()));
        let [output] = self
            .model
            .run_n(inputs.collect(), [self.output], Some(options))
            .map_err(|error| anyhow!("the model does not run: {error}"))?;
        let output: Tensor<f32> = output.try_into()?;
        let (&[1, width @ (1..)] | &[1, _, width @ (1..)]) = output.shape() else {
            bail!("the model's output has the shape {:?}: choose a sentence-embedding model", output.shape());
        };
        // The sum points the same way as the mean, and only the direction is kept.
        let mut sum = vec![0.0; width];
        let tokens = if self.first_token { 1 } else { usize::MAX };
        for token in output.into_data().chunks_exact(width).take(tokens) {
            sum.iter_mut().zip(token).for_each(|(sum, value)| *sum += value);
        }
        Ok(sum)
    }
}
