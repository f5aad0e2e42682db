//! Loading the catalog whole: at the start, and where the log does not lead to the store's state.

use std::sync::Arc;

use rayon::prelude::*;
use tokio::sync::mpsc;

use super::Registry;
use super::follow::{CHANGES_AT_ONCE, Walked};
use super::set_aside::SetAside;
use super::stored_cards::StoredCards;
use crate::card::signature::Jwk;
use crate::catalog::{History, Index, Reload, State};
use crate::model::{Agent, Change, Event, Slice, Source, Subject};
use crate::store::{self, AgentRows, Snapshot};

/// How far fetching rows may run ahead of reading them.
const PAGES_AHEAD: usize = 4;

impl Registry {
    pub(super) async fn load(&self) -> store::Result<()> {
        let mut snapshot = self.store.snapshot().await?;
        let history = History::new(snapshot.revision.seq, self.history);
        let mut state = State { revision: snapshot.revision, history, ..State::default() };
        let (reload, set_aside) = self.load_agents(&mut snapshot).await?;
        for (id, record) in snapshot.sources().await? {
            state.sources.insert(id.clone(), Arc::new(Source { id, record, status: Arc::default() }));
        }
        let tokens = snapshot.tokens().await?;
        state.records = snapshot.records().await?;
        snapshot.damaged.drain(..).for_each(|damaged| set_aside.add(damaged, None));
        drop(snapshot);
        self.recall(&mut state.history, reload.agents()).await?;

        self.keyring.replace(tokens);
        self.set_aside.replace(set_aside);
        self.catalog.replace(state, reload);
        Ok(())
    }

    /// This task fetches the rows, while all cores read the cards and one thread indexes the agents.
    async fn load_agents(&self, snapshot: &mut Snapshot<'_>) -> store::Result<(Reload, SetAside)> {
        let (sender, mut pages) = mpsc::channel(PAGES_AHEAD);
        let (mut reload, earlier) = (self.catalog.reload(), self.catalog.snapshot());
        let pinned_keys = self.pinned_keys.clone();
        let indexing = tokio::task::spawn_blocking(move || {
            let (set_aside, mut agents) = (SetAside::default(), Ok(Vec::new()));
            while let Some(rows) = pages.blocking_recv() {
                let last_page = std::mem::replace(&mut agents, Ok(Vec::new()))?;
                rayon::in_place_scope(|scope| {
                    scope.spawn(|_| agents = read_agents(rows, &earlier.agents, &pinned_keys, &set_aside));
                    last_page.into_iter().for_each(|agent| reload.add(agent));
                });
            }
            agents?.into_iter().for_each(|agent| reload.add(agent));
            reload.finish();
            Ok((reload, set_aside))
        });
        while let Some(page) = snapshot.next_agents().await?
            && sender.send(page).await.is_ok()
        {}
        drop(sender);
        indexing.await.expect("loading agents does not panic")
    }

    /// Fills the feed's history by undoing the newest changes, one after another, from the `present` agents.
    async fn recall(&self, history: &mut History, present: &Index) -> store::Result<()> {
        let mut walked = Walked::new();
        let oldest = history.floor().saturating_sub(self.history as u64);
        while history.floor() > oldest {
            let until = history.floor();
            let changes =
                self.store.changes(oldest.max(until.saturating_sub(CHANGES_AT_ONCE)), until).await?;
            let cards = self.cards_of(&changes, |before, after| (after, before)).await?;
            let cards = StoredCards { cards: &cards, pinned_keys: &self.pinned_keys };
            for Change { seq, at, reason, subject } in changes.into_iter().rev() {
                if seq != history.floor() {
                    return Ok(());
                }
                let mut event = None;
                if let Subject::Agent { id, before: old, after: new } = subject {
                    let after = walked.remove(&id).unwrap_or_else(|| present.get(id.as_str()).cloned());
                    let read = |record: &_| cards.edition(record);
                    let undone =
                        old.as_ref().map(|old| old.applied(&id, after.as_deref(), new.as_deref(), read));
                    // The history ends where a state cannot be worked out.
                    let before = match undone {
                        Some(Ok(Some(before))) if after.is_some() == new.is_some() => Some(Arc::new(before)),
                        None if after.is_some() == new.is_some() => None,
                        _ => return Ok(()),
                    };
                    walked.insert(id.clone(), before.clone());
                    event = (before.is_some() || after.is_some())
                        .then(|| Arc::new(Event { seq, at, reason, id, before, after }));
                }
                if !history.extend_back(event) {
                    return Ok(());
                }
            }
            if history.floor() == until {
                break;
            }
        }
        Ok(())
    }
}

/// A card that an `earlier` agent has is not read again, and so stays in the search index.
fn read_agents(
    rows: AgentRows,
    earlier: &Index,
    pinned_keys: &[Jwk],
    set_aside: &SetAside,
) -> store::Result<Vec<Arc<Agent>>> {
    let (slices, cards) = rows.read(|damaged| set_aside.add(damaged, None))?;
    let cards = StoredCards { cards: &cards, pinned_keys };
    let agents = slices.into_par_iter().filter_map(|(id, slice)| {
        let known = earlier.get(id.as_str()).map(Arc::as_ref);
        let replaced = known.map(|known| Slice::of(known, None));
        cards.salvaged(&id, known, replaced.as_deref(), &slice, set_aside)
    });
    Ok(agents.collect())
}
