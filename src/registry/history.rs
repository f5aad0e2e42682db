//! An agent's earlier cards, with what changed between them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::Registry;
use crate::card::{self, Card, Diff};
use crate::model::{Agent, Caller, Code, Edition, PastCardRecord, Problem, Role, Time, Visibility};

pub struct PastCard {
    pub edition: Arc<Edition>,
    pub at: Time,
    /// The digest of the card that it followed and the difference, while that card is kept.
    pub since: Option<(String, Diff)>,
}

impl Registry {
    /// The cards of the agent that `caller` may see, newest first.
    pub async fn card_history(&self, caller: &Caller, agent: &Agent) -> Result<Vec<PastCard>, Problem> {
        let records = self.visible_cards(caller, agent).await?;
        let cards =
            self.store.cards(records.iter().map(|record| record.card.digest.as_str()).collect()).await?;
        let editions: HashMap<&str, Arc<Edition>> = records
            .iter()
            .filter_map(|record| {
                Some((record.card.digest.as_str(), Arc::new(self.stored_edition(&record.card, &cards).ok()?)))
            })
            .collect();
        let history = records.iter().filter_map(|record| {
            let edition = editions.get(record.card.digest.as_str())?.clone();
            let since = record.previous.as_ref().and_then(|digest| {
                Some((
                    digest.clone(),
                    diff(&editions.get(digest.as_str())?.card, &edition.card, record.replica),
                ))
            });
            Some(PastCard { edition, at: record.at, since })
        });
        Ok(history.collect())
    }

    /// The bytes of one of the agent's cards, as they were received.
    pub async fn original(&self, caller: &Caller, agent: &Agent, digest: &str) -> Result<Vec<u8>, Problem> {
        let missing = || {
            let remedy = format!("GET /v1/agents/{}/revisions lists the ones that are kept.", agent.id);
            Problem::not_found(format_args!("revision {digest:?} of {}", agent.id), &remedy)
        };
        let running = agent.editions().map(|edition| edition.record.clone());
        let earlier = self.visible_cards(caller, agent).await?.into_iter().map(|past| past.card);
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

    /// Outside its namespace, an agent's history has only the cards that it has shown while public.
    async fn visible_cards(&self, caller: &Caller, agent: &Agent) -> Result<Vec<PastCardRecord>, Problem> {
        let mut cards = self.store.past_cards(&agent.id).await?;
        if !caller.belongs_to(agent.id.namespace()) {
            let has_unmarked = cards.iter().any(|(_, past)| past.visibility.is_none());
            let public_since =
                if has_unmarked { self.store.last_visibility_change(&agent.id).await? } else { None };
            let came_public = cards.iter().filter(|(seq, past)| match past.visibility {
                Some(visibility) => visibility == Visibility::Public,
                None => public_since.is_none_or(|since| *seq > since),
            });
            // The card that a public one followed was on show until then.
            let shown: HashSet<String> = came_public
                .flat_map(|(_, past)| past.previous.iter().chain([&past.card.digest]))
                .cloned()
                .collect();
            cards.retain(|(_, past)| shown.contains(&past.card.digest) || agent.has_card(&past.card.digest));
        }
        Ok(cards.into_iter().map(|(_, past)| past).collect())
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
