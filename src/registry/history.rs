//! An agent's earlier cards, with what changed between them.

use std::collections::HashMap;
use std::sync::Arc;

use super::Registry;
use crate::card::{self, Card, Diff};
use crate::model::{Agent, Caller, Code, Edition, Problem, Role, Time};

pub struct CardRevision {
    pub edition: Arc<Edition>,
    pub at: Time,
    /// The digest of the card that it followed and the difference, while that card is kept.
    pub since: Option<(String, Diff)>,
}

impl Registry {
    /// Newest first.
    pub async fn revisions(&self, agent: &Agent) -> Result<Vec<CardRevision>, Problem> {
        let records = self.store.revisions(&agent.id).await?;
        let cards =
            self.store.cards(records.iter().map(|record| record.card.digest.as_str()).collect()).await?;
        let editions: HashMap<&str, Arc<Edition>> = records
            .iter()
            .filter_map(|record| {
                Some((record.card.digest.as_str(), Arc::new(self.stored_edition(&record.card, &cards).ok()?)))
            })
            .collect();
        let revisions = records.iter().filter_map(|record| {
            let edition = editions.get(record.card.digest.as_str())?.clone();
            let since = record.previous.as_ref().and_then(|digest| {
                Some((
                    digest.clone(),
                    diff(&editions.get(digest.as_str())?.card, &edition.card, record.replica),
                ))
            });
            Some(CardRevision { edition, at: record.at, since })
        });
        Ok(revisions.collect())
    }

    /// The bytes of one of the agent's cards, as they were received.
    pub async fn original(&self, caller: &Caller, agent: &Agent, digest: &str) -> Result<Vec<u8>, Problem> {
        let missing = || {
            let remedy = format!("GET /v1/agents/{}/revisions lists the ones that are kept.", agent.id);
            Problem::not_found(format_args!("revision {digest:?} of {}", agent.id), &remedy)
        };
        let running = agent.editions().map(|edition| edition.record.clone());
        let earlier = self.store.revisions(&agent.id).await?.into_iter().map(|revision| revision.card);
        let record = running.chain(earlier).find(|record| record.digest == digest).ok_or_else(missing)?;
        let bytes = self.store.cards([digest].into()).await?.remove(digest).ok_or_else(missing)?;
        let holds_secret =
            card::read(&bytes, record.base.as_deref()).map_or(true, |reading| reading.holds_secret);
        if holds_secret && !caller.has(Role::Writer, Some(agent.id.namespace())) {
            let detail = "This card's original may hold a secret, so only its namespace's writers get it. \
                          The agent's .well-known/agent-card.json has the card without it.";
            return Err(Problem::new(
                if caller.is_anonymous() { Code::UNAUTHENTICATED } else { Code::FORBIDDEN },
                detail,
            ));
        }
        Ok(bytes)
    }
}

/// A further `replica` adds its address and takes none away.
pub(super) fn diff(old: &Card, new: &Card, replica: bool) -> Diff {
    if !replica {
        return card::diff(old, new);
    }
    let mut both = new.clone();
    both.interfaces = old.interfaces.clone();
    both.interfaces.extend(new.interfaces.iter().filter(|added| !old.interfaces.contains(added)).cloned());
    card::diff(old, &both)
}
