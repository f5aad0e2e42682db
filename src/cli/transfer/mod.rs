//! `callsign import` and `callsign export`.

mod export;
mod import;
mod input;
mod record;
mod rules;

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use super::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Register a folder of cards, JSON Lines, a list of URLs, or an export
    Import(import::Args),
    /// Write all agents and sources as JSON Lines that `import` reads
    Export(export::Args),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Import(args) => args.run().await,
            Self::Export(args) => args.run().await,
        }
    }
}

/// A count on standard error: one line that is rewritten on a terminal, and a line now and then elsewhere.
struct Progress {
    done: usize,
    shown_at: Instant,
    is_terminal: bool,
}

impl Progress {
    fn new() -> Self {
        Self { done: 0, shown_at: Instant::now(), is_terminal: std::io::stderr().is_terminal() }
    }

    fn step(&mut self, total: usize) {
        self.done += 1;
        let pause = Duration::from_millis(if self.is_terminal { 100 } else { 2000 });
        if self.done == total || self.shown_at.elapsed() >= pause {
            self.shown_at = Instant::now();
            let end = if self.is_terminal { '\r' } else { '\n' };
            write!(std::io::stderr(), "{} of {}{end}", self.done, total.max(self.done)).ok();
        }
    }

    fn note(&self, text: &str) {
        self.clear();
        output::note(text);
    }

    fn clear(&self) {
        if self.is_terminal {
            write!(std::io::stderr(), "\x1b[K").ok();
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}
