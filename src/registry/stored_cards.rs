//! Making agents from their stored records and cards.

use std::borrow::Cow;
use std::fmt::Display;
use std::sync::Arc;

use super::set_aside::SetAside;
use crate::card::signature::Jwk;
use crate::model::{Agent, AgentId, CardRecord, Edition, Slice};
use crate::store::{Cards, Damaged};

pub(super) struct StoredCards<'a> {
    pub cards: &'a Cards,
    pub pinned_keys: &'a [Jwk],
}

impl StoredCards<'_> {
    /// The agent that `current` becomes when `to` takes the place of `from`. What has no readable card is set aside.
    pub fn salvaged(
        &self,
        id: &AgentId,
        current: Option<&Agent>,
        from: Option<&Slice>,
        to: &Slice,
        set_aside: &SetAside,
    ) -> Option<Arc<Agent>> {
        let mut readable = Cow::Borrowed(to);
        loop {
            match readable.applied(id, current, from, |record| self.edition(record)) {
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

    pub fn edition(&self, record: &Arc<CardRecord>) -> Result<Edition, Damaged> {
        let damaged = |cause: &dyn Display| Damaged::new("cards", &*record.digest, cause);
        let bytes =
            self.cards.get(&record.digest).ok_or_else(|| damaged(&"it is missing, or has another digest"))?;
        Edition::read(record.clone(), bytes, self.pinned_keys).map_err(|refusal| damaged(&refusal))
    }
}
