//! An agent's earlier cards, with what changed between them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::Registry;
use crate::card::{self, Card, Diff};
use crate::model::{Agent, Caller, Code, Edition, PastCardRecord, Problem, Role, Time, Visibility};

/// A page ends with the card that takes it past this many bytes.
const PAGE_BYTES: usize = 1 << 20;

pub struct PastCard {
    pub edition: Arc<Edition>,
    pub at: Time,
    /// The digest of the card that it followed and the difference, while that card is kept.
    pub since: Option<(String, Diff)>,
}

impl Registry {
    /// The cards of the agent that `caller` may see, newest first, from the one after the position `before` on.
    /// Also returns the position of the last, if the page ended early because its cards are large.
    pub async fn card_history(
        &self,
        caller: &Caller,
        agent: &Arc<Agent>,
        before: Option<i64>,
    ) -> Result<(Vec<PastCard>, Option<i64>), Problem> {
        let records = self.visible_cards(caller, agent).await?;
        let known: HashMap<&str, &PastCardRecord> =
            records.iter().map(|(_, past)| (past.card.digest.as_str(), past)).collect();
        let rest =
            Vec::from_iter(records.iter().filter(|(seq, _)| before.is_none_or(|before| *seq < before)));
        let (mut history, mut bytes) = (Vec::new(), 0);
        for (at, (seq, past)) in rest.iter().enumerate() {
            let previous = past.previous.as_deref().and_then(|digest| known.get(digest).copied());
            let Some(entry) = self.past_card(caller, agent, past, previous).await? else { continue };
            bytes += entry.edition.size();
            history.push(entry);
            if bytes >= PAGE_BYTES && at + 1 < rest.len() {
                return Ok((history, Some(*seq)));
            }
        }
        Ok((history, None))
    }

    /// `None` for a card that is lost, or that a review keeps from `caller`. Cards are read on the pool.
    async fn past_card(
        &self,
        caller: &Caller,
        agent: &Arc<Agent>,
        past: &PastCardRecord,
        previous: Option<&PastCardRecord>,
    ) -> Result<Option<PastCard>, Problem> {
        let digests = [past].into_iter().chain(previous).map(|past| past.card.digest.as_str());
        let cards = self.store.cards(digests.collect()).await?;
        let (past, previous, pinned) = (past.clone(), previous.cloned(), self.pinned_keys.clone());
        let (agent, caller) = (agent.clone(), caller.clone());
        let compare = move || {
            let hidden = caller.hidden_tools(&agent);
            let read = |past: &PastCardRecord| {
                let edition =
                    Edition::read(past.card.clone(), cards.get(&past.card.digest)?, &pinned).ok()?;
                is_cleared(&caller, &agent, &edition, Some(past.at))
                    .then(|| Arc::new(edition).without_tools(&hidden))
            };
            let edition = read(&past)?;
            let since = previous.as_ref().and_then(read).map(|previous| {
                (previous.record.digest.clone(), diff(&previous.card, &edition.card, past.replica))
            });
            Some(PastCard { edition, at: past.at, since })
        };
        self.catalog.pool.run(compare).await
    }

    /// The bytes of one of the agent's cards, as they were received.
    pub async fn original(
        &self,
        caller: &Caller,
        agent: &Arc<Agent>,
        digest: &str,
    ) -> Result<Vec<u8>, Problem> {
        let missing = || {
            let remedy = format!("GET /v1/agents/{}/revisions lists the ones that are kept.", agent.id);
            Problem::not_found(format_args!("revision {digest:?} of {}", agent.id), &remedy)
        };
        let running = agent.editions().map(|edition| (edition.record.clone(), None));
        let earlier =
            self.visible_cards(caller, agent).await?.into_iter().map(|(_, past)| (past.card, Some(past.at)));
        let (record, at) =
            earlier.chain(running).find(|(record, _)| record.digest == digest).ok_or_else(missing)?;
        let bytes = self.store.cards([digest].into()).await?.remove(digest).ok_or_else(missing)?;
        let (own, reader) = (agent.clone(), caller.clone());
        let judge = move || {
            let holds_secret = card::read(&bytes, record.base.as_deref()).map_or(true, |it| it.holds_secret);
            let hidden = reader.hidden_tools(&own);
            let is_shown_whole = |edition: Edition| {
                let tools = edition.card.skills.len();
                is_cleared(&reader, &own, &edition, at)
                    && Arc::new(edition).without_tools(&hidden).card.skills.len() == tools
            };
            let is_withheld = (own.review().is_some() || !hidden.is_empty())
                && !Edition::read(record, &bytes, &[]).is_ok_and(is_shown_whole);
            (!is_withheld).then_some((bytes, holds_secret))
        };
        let (bytes, holds_secret) = self.catalog.pool.run(judge).await?.ok_or_else(missing)?;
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
    async fn visible_cards(
        &self,
        caller: &Caller,
        agent: &Agent,
    ) -> Result<Vec<(i64, PastCardRecord)>, Problem> {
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
        Ok(cards)
    }
}

/// Whether no review keeps the card, which first came `at` that time, from `caller`.
fn is_cleared(caller: &Caller, agent: &Agent, edition: &Edition, at: Option<Time>) -> bool {
    caller.belongs_to(agent.id.namespace())
        || agent.review().is_none_or(|review| review.clears(&agent.record, edition, at))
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
