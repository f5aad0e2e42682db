//! The commands that keep running: `callsign announce` and `callsign watch`.

mod card;
mod sidecar;
mod source;
mod watch;

use super::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Keep a running agent registered, with a lease, until SIGTERM
    Announce(Box<sidecar::Args>),
    /// Print changes as they happen, one a line
    Watch(watch::Args),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Announce(args) => args.run().await,
            Self::Watch(args) => args.run().await,
        }
    }
}

/// A fault that is retried, and is reported once however long it lasts.
#[derive(Default)]
struct Trouble(Option<String>);

impl Trouble {
    fn report(&mut self, message: String) {
        if self.0.as_ref() != Some(&message) {
            output::paragraph(self.0.insert(message));
        }
    }

    fn end(&mut self, message: &str) {
        if self.0.take().is_some() {
            output::note(message);
        }
    }
}
