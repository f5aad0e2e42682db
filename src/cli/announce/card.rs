//! Following the card of a running agent.

use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::watch;
use url::Url;

use super::Trouble;
use crate::discovery::crawl::{Address, EntryState, Failure, Finder, Harvest, Memo, SourceEntry};

const WHILE_THERE: Duration = Duration::from_secs(1);
const WHILE_MISSING: Duration = Duration::from_millis(500);
/// One broken connection may be chance, so a second try has to confirm a crash.
const TO_CONFIRM: Duration = Duration::from_millis(100);

#[derive(Clone, PartialEq)]
pub struct Served {
    pub bytes: Bytes,
    /// Where it was found.
    pub base: Url,
}

/// What the sidecar knows of the agent.
#[derive(Clone, PartialEq)]
pub enum Presence {
    /// It has served no card yet, or none for too long.
    Missing,
    Serving(Served),
    /// Its port closed, and it has served no card since.
    Crashed,
}

/// Keeps `current` up to date. A card may be missing for `patience` as long as the agent's port is open.
/// Ends only if the address can never be fetched.
pub async fn follow(
    finder: Finder,
    address: Address,
    patience: Duration,
    current: watch::Sender<Presence>,
) -> anyhow::Error {
    let (mut memo, mut trouble) = (Memo::default(), Trouble::default());
    let (mut last_seen, mut was_closed) = (Instant::now(), false);
    let publish = |new: Presence| current.send_if_modified(|old| std::mem::replace(old, new) != *old);
    loop {
        let found = finder.find(&address, &mut memo).await;
        let is_closed = found.as_ref().is_err_and(Failure::is_port_closed);
        let found = match found {
            Ok(harvest) => changed_card(harvest),
            Err(failure) if failure.forbidden => return failure.into(),
            Err(failure) => Err(format!("the search {failure}")),
        };
        let pause = match found {
            Ok(card) => {
                last_seen = Instant::now();
                trouble.end("The card is there.");
                if let Some(card) = card {
                    publish(Presence::Serving(card));
                }
                WHILE_THERE
            }
            Err(cause) => {
                trouble.report(format!("Waiting for the card: {cause}"));
                // The card has to come whole when it is back, not as "unchanged".
                memo = Memo::default();
                let is_serving = matches!(*current.borrow(), Presence::Serving(_));
                if is_serving && is_closed && was_closed {
                    publish(Presence::Crashed);
                } else if is_serving && !is_closed && last_seen.elapsed() > patience {
                    publish(Presence::Missing);
                }
                if is_closed && !was_closed { TO_CONFIRM } else { WHILE_MISSING }
            }
        };
        was_closed = is_closed;
        tokio::time::sleep(pause).await;
    }
}

/// `None` if it is the same as last time.
fn changed_card(harvest: Harvest) -> Result<Option<Served>, String> {
    let is_own = |entry: &&SourceEntry| harvest.entries.len() == 1 || entry.key.is_empty();
    if harvest.entries.iter().find(is_own).is_some_and(|entry| entry.state == EntryState::Unchanged) {
        return Ok(None);
    }
    harvest.into_card().map(|(bytes, base)| Some(Served { bytes, base }))
}
