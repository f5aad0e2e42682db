//! Bringing the catalog to where the store is: whole at the start, and by the log after that.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;

use super::Registry;
use crate::catalog::{History, State, Step};
use crate::model::{Agent, AgentId, CardRecord, Change, Edition, Event, Revision, Slice, Source, Subject};
use crate::store::Cards;

const CHANGES_AT_ONCE: u64 = 500;

/// Agents as far as a walk through the log has changed them.
type Walked = HashMap<AgentId, Option<Arc<Agent>>>;

impl Registry {
    pub(super) async fn load(&self) -> anyhow::Result<()> {
        let mut snapshot = self.store.snapshot().await?;
        let history = History::new(snapshot.revision.seq, self.history);
        let mut state = State { revision: snapshot.revision, history, ..State::default() };
        let mut agents = Vec::new();
        while let Some((slices, cards)) = snapshot.next_agents().await? {
            for (id, slice) in slices {
                // A card that this node has already is not read again, and so stays in the search index.
                let known = self.catalog.snapshot().agents.get(id.as_str()).cloned();
                let replaced = known.as_deref().map(|known| Slice::of(known, None));
                agents.extend(self.moved(
                    &id,
                    known.as_deref(),
                    replaced.as_deref(),
                    Some(&slice),
                    &cards,
                )?);
            }
        }
        for (id, record) in snapshot.sources().await? {
            state.sources.insert(id.clone(), Arc::new(Source { id, record, status: Arc::default() }));
        }
        let tokens = snapshot.tokens().await?;
        drop(snapshot);
        self.recall(&mut state.history, &agents).await?;

        // Nothing fails from here on, so the search index gets no cards that the catalog lacks.
        self.keyring.replace(tokens);
        self.catalog.replace(state, agents);
        Ok(())
    }

    /// Fills the feed's history by undoing the newest changes, one after another, from the present `agents`.
    async fn recall(&self, history: &mut History, agents: &[Arc<Agent>]) -> anyhow::Result<()> {
        let present: HashMap<&AgentId, &Arc<Agent>> = agents.iter().map(|agent| (&agent.id, agent)).collect();
        let mut walked = Walked::new();
        let oldest = history.floor().saturating_sub(self.history as u64);
        while history.floor() > oldest {
            let until = history.floor();
            let changes =
                self.store.changes(oldest.max(until.saturating_sub(CHANGES_AT_ONCE)), until).await?;
            let cards = self.cards_of(&changes, |before, after| (after, before)).await?;
            for Change { seq, at, reason, subject } in changes.into_iter().rev() {
                if seq != history.floor() {
                    return Ok(());
                }
                let mut event = None;
                if let Subject::Agent { id, before: old, after: new } = subject {
                    let after = walked.remove(&id).unwrap_or_else(|| present.get(&id).copied().cloned());
                    let before = self.moved(&id, after.as_deref(), new.as_deref(), old.as_deref(), &cards)?;
                    walked.insert(id.clone(), before.clone());
                    event = Some(Arc::new(Event { seq, at, reason, id, before, after }));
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

    /// Catches up with the end of the log, without the writers' lock.
    pub(super) async fn follow(&self) -> anyhow::Result<()> {
        let (own, mut head) = (self.catalog.revision(), self.store.revision().await?);
        if own.store == head.store && own.seq > head.seq {
            // The lost positions will be used again, and nodes and watchers that are past them would never notice.
            tracing::error!(%own, %head, "the database has lost changes, as after a failover; all nodes start over from what it holds");
            self.store.disown(head).await?;
            head = self.store.revision().await?;
        }
        self.catch_up(head).await
    }

    /// Whether catching up with `head` is quick enough to be done under the writers' lock.
    pub(super) fn is_near(&self, head: Revision) -> bool {
        let own = self.catalog.revision();
        let reach = CHANGES_AT_ONCE.min(self.history as u64);
        own.store == head.store && (own.seq..=own.seq + reach).contains(&head.seq)
    }

    /// Applies the changes up to `head`, or loads everything if the log does not lead there.
    pub(super) async fn catch_up(&self, head: Revision) -> anyhow::Result<()> {
        loop {
            let own = self.catalog.revision();
            if own == head {
                return Ok(());
            }
            let until = head.seq.min(own.seq + CHANGES_AT_ONCE);
            let changes = self.store.changes(own.seq, until).await?;
            if own.store != head.store || own.seq > head.seq || changes.len() as u64 != until - own.seq {
                tracing::warn!(%own, %head, "the log does not lead from this node's state to the store's; loading it whole");
                return self.load().await;
            }
            let cards = self.cards_of(&changes, |before, after| (before, after)).await?;
            let (mut steps, mut walked) = (Vec::new(), Walked::new());
            for Change { seq, at, reason, subject } in changes {
                match subject {
                    Subject::Agent { id, before: old, after: new } => {
                        let known = || self.catalog.snapshot().agents.get(id.as_str()).cloned();
                        let before = walked.remove(&id).unwrap_or_else(known);
                        let after =
                            self.moved(&id, before.as_deref(), old.as_deref(), new.as_deref(), &cards)?;
                        walked.insert(id.clone(), after.clone());
                        steps.push(Step::Agent(Arc::new(Event { seq, at, reason, id, before, after })));
                    }
                    Subject::Source { id, after } => steps.push(Step::Source(id, after)),
                    Subject::Token { id, after } => self.keyring.set(&id, after),
                }
            }
            self.catalog.advance(Revision { seq: until, ..head }, steps);
        }
    }

    /// The originals that it takes to cross `changes`. `direction` orders a change's sides as from and to.
    async fn cards_of<'a>(
        &self,
        changes: &'a [Change],
        direction: impl Fn(Option<&'a Slice>, Option<&'a Slice>) -> (Option<&'a Slice>, Option<&'a Slice>),
    ) -> anyhow::Result<Cards> {
        let needed = changes.iter().filter_map(|change| match &change.subject {
            Subject::Agent { before, after, .. } => Some(direction(before.as_deref(), after.as_deref())),
            _ => None,
        });
        let needed = needed.flat_map(|(from, to)| {
            let is_new =
                move |card: &&Arc<CardRecord>| from.is_none_or(|from| from.cards().all(|had| had != *card));
            to.into_iter().flat_map(Slice::cards).filter(is_new)
        });
        let digests = needed.map(|card| card.digest.as_str()).collect();
        Ok(self.store.cards(digests).await?)
    }

    fn moved(
        &self,
        id: &AgentId,
        current: Option<&Agent>,
        from: Option<&Slice>,
        to: Option<&Slice>,
        cards: &Cards,
    ) -> anyhow::Result<Option<Arc<Agent>>> {
        let Some(to) = to else { return Ok(None) };
        let agent = to.applied(id, current, from, |record| self.stored_edition(record, cards));
        Ok(agent.with_context(|| format!("cannot read a stored card of {id}"))?.map(Arc::new))
    }

    pub(super) fn stored_edition(&self, record: &Arc<CardRecord>, cards: &Cards) -> anyhow::Result<Edition> {
        let bytes =
            cards.get(&record.digest).with_context(|| format!("the card {} is missing", record.digest))?;
        Ok(Edition::read(record.clone(), bytes, &self.pinned_keys)?)
    }
}
