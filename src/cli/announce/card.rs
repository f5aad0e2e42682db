//! Following the card of a running agent.

use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::watch;
use url::Url;

use super::Trouble;
use crate::discovery::crawl::{Address, Entry, EntryState, Finder, Harvest, Memo};

const WHILE_THERE: Duration = Duration::from_secs(2);
const WHILE_MISSING: Duration = Duration::from_millis(500);

#[derive(Clone, PartialEq)]
pub struct Served {
    pub bytes: Bytes,
    /// Where it was found.
    pub base: Url,
}

/// Keeps the agent's card in `current`, and takes it out once it has been missing for longer than `patience`.
/// Ends only if the address can never be fetched.
pub async fn follow(
    finder: Finder,
    address: Address,
    patience: Duration,
    current: watch::Sender<Option<Served>>,
) -> anyhow::Error {
    let (mut memo, mut trouble) = (Memo::default(), Trouble::default());
    let mut last_seen = Instant::now();
    let publish = |card: Option<Served>| current.send_if_modified(|old| std::mem::replace(old, card) != *old);
    loop {
        let found = match finder.find(&address, &mut memo).await {
            Ok(harvest) => changed_card(harvest),
            Err(failure) if failure.forbidden => return failure.into(),
            Err(failure) => Err(failure.to_string()),
        };
        let pause = match found {
            Ok(card) => {
                last_seen = Instant::now();
                trouble.end("The card is there.");
                if card.is_some() {
                    publish(card);
                }
                WHILE_THERE
            }
            Err(cause) => {
                trouble.report(format!("Waiting for the card: {cause}"));
                // The card has to come whole when it is back, not as "unchanged".
                memo = Memo::default();
                if last_seen.elapsed() > patience {
                    publish(None);
                }
                WHILE_MISSING
            }
        };
        tokio::time::sleep(pause).await;
    }
}

/// `None` if it is the same as last time.
fn changed_card(harvest: Harvest) -> Result<Option<Served>, String> {
    let is_own = |entry: &&Entry| harvest.entries.len() == 1 || entry.key.is_empty();
    if harvest.entries.iter().find(is_own).is_some_and(|entry| entry.state == EntryState::Unchanged) {
        return Ok(None);
    }
    harvest.into_card().map(|(bytes, base)| Some(Served { bytes, base }))
}
