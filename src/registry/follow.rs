//! Bringing the catalog to where the store is, by the log.

use std::collections::HashMap;
use std::sync::Arc;

use super::Registry;
use super::stored_cards::StoredCards;
use crate::catalog::Step;
use crate::model::{Agent, AgentId, CardRecord, Change, Event, RecordKind, Revision, Slice, Subject};
use crate::store::{self, Cards, Damaged};

pub(super) const CHANGES_AT_ONCE: u64 = 500;

/// Agents as far as a walk through the log has changed them.
pub(super) type Walked = HashMap<AgentId, Option<Arc<Agent>>>;

impl Registry {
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
            let cards = StoredCards { cards: &cards, pinned_keys: &self.pinned_keys };
            let (mut steps, mut walked) = (Vec::new(), Walked::new());
            for Change { seq, at, reason, subject } in changes {
                self.take_in(&subject);
                let Subject::Agent { id, before: old, after: new } = subject else {
                    steps.extend(self.step_beside_agents(&subject));
                    continue;
                };
                let known = || self.catalog.snapshot().agents.get(id.as_str()).cloned();
                let before = walked.remove(&id).unwrap_or_else(known);
                let after = new.and_then(|new| {
                    cards.salvaged(&id, before.as_deref(), old.as_deref(), &new, &self.set_aside)
                });
                walked.insert(id.clone(), after.clone());
                if before.is_some() || after.is_some() {
                    steps.push(Step::Agent(Arc::new(Event { seq, at, reason, id, before, after })));
                }
            }
            self.catalog.publish(self.catalog.prepare(Revision { seq: until, ..head }, steps));
        }
    }

    /// The originals that it takes to cross `changes`. `direction` orders a change's sides as from and to.
    pub(super) async fn cards_of<'a>(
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

    /// Takes in what a committed change means outside the catalog.
    pub(super) fn take_in(&self, subject: &Subject) {
        self.set_aside.mend(subject);
        if let Subject::Token { id, after } = subject {
            self.keyring.set(id, after.clone());
        }
    }

    /// The catalog's step for a change of a source or a record.
    pub(super) fn step_beside_agents(&self, subject: &Subject) -> Option<Step> {
        match subject {
            Subject::Source { id, after } => Some(Step::Source(id.clone(), after.clone())),
            Subject::Record { kind, id, after } => {
                let known = RecordKind::named(kind)?;
                Some(Step::Record(known.update(id, after.as_ref()).unwrap_or_else(|error| {
                    self.set_aside.add(Damaged::new("records", format!("{kind} {id}"), error), None);
                    known.stand_in(id)
                })))
            }
            Subject::Agent { .. } | Subject::Token { .. } | Subject::Unknown => None,
        }
    }
}
