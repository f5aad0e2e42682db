//! The log, on standard error. A thread of its own writes it, so that a reader that stalls holds up no request.

use std::io::{BufWriter, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Context;
use crossbeam_channel::{Receiver, Sender};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Lines that may wait for standard error. Further ones are dropped, and counted.
const WAITING_LINES: usize = 10_000;
/// The rest after each write, in which lines gather. Waking the thread for every line would slow a busy gateway.
const PAUSE: Duration = Duration::from_millis(5);
/// How long a node that ends waits for its last lines to be written.
const LAST_LINES: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Dropping it waits for the lines that were logged so far.
pub struct Log(Arc<Queue>);

struct Queue {
    messages: Sender<Message>,
    dropped: AtomicU64,
}

enum Message {
    Line(Vec<u8>),
    /// Its sender is dropped once all before it is written.
    Mark(Sender<()>),
}

pub fn start(format: Format, filter: &str) -> anyhow::Result<Log> {
    let filter: Targets =
        filter.parse().context("--log takes a level such as debug, or module=level pairs")?;
    let (messages, waiting) = crossbeam_channel::bounded(WAITING_LINES);
    let queue = Arc::new(Queue { messages, dropped: AtomicU64::new(0) });
    let lines = tracing_subscriber::fmt::layer().with_writer(queue.clone());
    let lines = match format {
        Format::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).try_init()?;
    let log = Log(queue.clone());
    std::thread::Builder::new().name("log".into()).spawn(move || write_out(&queue, &waiting))?;
    Ok(log)
}

fn write_out(queue: &Queue, waiting: &Receiver<Message>) {
    let mut output = BufWriter::new(std::io::stderr());
    for first in waiting {
        for message in std::iter::once(first).chain(waiting.try_iter()) {
            match message {
                Message::Line(line) => drop(output.write_all(&line)),
                Message::Mark(_written) => drop(output.flush()),
            }
        }
        output.flush().ok();
        if let dropped @ 1.. = queue.dropped.swap(0, Ordering::Relaxed) {
            tracing::warn!(dropped, "log lines were dropped, because standard error was not read in time");
        }
        std::thread::sleep(PAUSE);
    }
}

/// Each write is one whole line.
impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        if self.messages.try_send(Message::Line(line.into())).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let (mark, written) = crossbeam_channel::bounded(0);
        if self.0.messages.try_send(Message::Mark(mark)).is_ok() {
            written.recv_timeout(LAST_LINES).ok();
        }
    }
}
