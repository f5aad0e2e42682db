//! Bringing the catalog to where the store is: whole at the start, and by the log after that.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use super::Registry;
use super::set_aside::SetAside;
use crate::catalog::{History, State, Step};
use crate::model::{
    Agent, AgentId, CardRecord, Change, Edition, Event, RecordKind, Revision, Slice, Source, Subject,
};
use crate::store::{self, Cards, Damaged};

const CHANGES_AT_ONCE: u64 = 500;

/// Agents as far as a walk through the log has changed them.
type Walked = HashMap<AgentId, Option<Arc<Agent>>>;

impl Registry {
    pub(super) async fn load(&self) -> store::Result<()> {
        let mut snapshot = self.store.snapshot().await?;
        let history = History::new(snapshot.revision.seq, self.history);
        let mut state = State { revision: snapshot.revision, history, ..State::default() };
        let (mut agents, set_aside) = (Vec::new(), SetAside::default());
        while let Some((slices, cards)) = snapshot.next_agents().await? {
            for (id, slice) in slices {
                // A card that this node has already is not read again, and so stays in the search index.
                let known = self.catalog.snapshot().agents.get(id.as_str()).cloned();
                let replaced = known.as_deref().map(|known| Slice::of(known, None));
                agents.extend(self.salvaged(
                    &id,
                    known.as_deref(),
                    replaced.as_deref(),
                    &slice,
                    &cards,
                    &set_aside,
                ));
            }
        }
        for (id, record) in snapshot.sources().await? {
            state.sources.insert(id.clone(), Arc::new(Source { id, record, status: Arc::default() }));
        }
        let tokens = snapshot.tokens().await?;
        state.records = snapshot.records().await?;
        snapshot.damaged.drain(..).for_each(|damaged| set_aside.add(damaged, None));
        drop(snapshot);
        self.recall(&mut state.history, &agents).await?;

        // Nothing fails from here on, so the search index gets no cards that the catalog lacks.
        self.keyring.replace(tokens);
        self.set_aside.replace(set_aside);
        self.catalog.replace(state, agents);
        Ok(())
    }

    /// Fills the feed's history by undoing the newest changes, one after another, from the present `agents`.
    async fn recall(&self, history: &mut History, agents: &[Arc<Agent>]) -> store::Result<()> {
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
                    let read = |record: &_| self.stored_edition(record, &cards);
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

    /// Catches up with the end of the log, without the writers' lock.
    pub(super) async fn follow(&self) -> store::Result<()> {
        let (own, mut head) = (self.catalog.revision(), self.store.revision().await?);
        if own.store == head.store && own.seq > head.seq {
            // The lost positions will be used again, and nodes and watchers that are past them would never notice.
            tracing::error!(%own, %head, "the database has lost changes, as after a failover; all nodes start over from what it holds");
            self.store.replace_id(head.store).await?;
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
    pub(super) async fn catch_up(&self, head: Revision) -> store::Result<()> {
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
                self.set_aside.mend(&subject);
                let Subject::Agent { id, before: old, after: new } = subject else {
                    steps.extend(self.step_beside_agents(subject));
                    continue;
                };
                let known = || self.catalog.snapshot().agents.get(id.as_str()).cloned();
                let before = walked.remove(&id).unwrap_or_else(known);
                let after = new.and_then(|new| {
                    self.salvaged(&id, before.as_deref(), old.as_deref(), &new, &cards, &self.set_aside)
                });
                walked.insert(id.clone(), after.clone());
                if before.is_some() || after.is_some() {
                    steps.push(Step::Agent(Arc::new(Event { seq, at, reason, id, before, after })));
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
    ) -> store::Result<Cards> {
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
        self.store.cards(digests).await
    }

    /// Takes in a change of a token, and gives the catalog's step for a change of a source or a record.
    pub(super) fn step_beside_agents(&self, subject: Subject) -> Option<Step> {
        match subject {
            Subject::Source { id, after } => Some(Step::Source(id, after)),
            Subject::Token { id, after } => {
                self.keyring.set(&id, after);
                None
            }
            Subject::Record { kind, id, after } => {
                let known = RecordKind::named(&kind)?;
                Some(Step::Record(known.update(&id, after.as_ref()).unwrap_or_else(|error| {
                    self.set_aside.add(Damaged::new("records", format!("{kind} {id}"), error), None);
                    known.stand_in(&id)
                })))
            }
            Subject::Agent { .. } | Subject::Unknown => None,
        }
    }

    /// The agent that `current` becomes when `to` takes the place of `from`. What has no readable card is set aside.
    fn salvaged(
        &self,
        id: &AgentId,
        current: Option<&Agent>,
        from: Option<&Slice>,
        to: &Slice,
        cards: &Cards,
        set_aside: &SetAside,
    ) -> Option<Arc<Agent>> {
        let mut readable = Cow::Borrowed(to);
        loop {
            match readable.applied(id, current, from, |record| self.stored_edition(record, cards)) {
                Ok(Some(agent)) => return Some(Arc::new(agent)),
                Ok(None) => {
                    let damaged =
                        Damaged::new("agents", id.as_str(), "no instance or card of it can be read");
                    set_aside.add(damaged, Some(to.agent.clone()));
                    return None;
                }
                Err(card) => {
                    let Slice { agent, instances } = readable.to_mut();
                    for lost in instances.extract_if(.., |instance| instance.card.digest == card.key) {
                        set_aside.add(Damaged::new("instances", format!("{id} {}", lost.id), &card), None);
                    }
                    if agent.last_card.take_if(|last| last.digest == card.key).is_some() {
                        card.log();
                    }
                }
            }
        }
    }

    pub(super) fn stored_edition(&self, record: &Arc<CardRecord>, cards: &Cards) -> Result<Edition, Damaged> {
        let damaged = |cause: &dyn Display| Damaged::new("cards", &*record.digest, cause);
        let bytes =
            cards.get(&record.digest).ok_or_else(|| damaged(&"it is missing, or has another digest"))?;
        Edition::read(record.clone(), bytes, &self.pinned_keys).map_err(|refusal| damaged(&refusal))
    }
}
