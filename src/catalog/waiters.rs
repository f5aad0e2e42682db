//! Waking the callers who wait for a match, and only those whom a change may concern.

use std::hash::{BuildHasher, Hash};

use tokio::sync::{Notify, Semaphore};

use super::group::{self, Group, Key};
use super::{Filter, Index};
use crate::model::{AgentId, Event};

const BELLS: usize = 4096;

/// A waiting caller listens to the bells of some groups, or of one agent. Those that share a bell wake each other's
/// callers in vain, which costs each one lookup.
pub(super) struct Waiters {
    bells: Box<[Notify]>,
    hasher: foldhash::quality::RandomState,
    /// Callers who were woken search one at a time, so that any number of them takes one place in the pool.
    pub turn: Semaphore,
}

impl Default for Waiters {
    fn default() -> Self {
        let bells = std::iter::repeat_with(Notify::new).take(BELLS).collect();
        Self { bells, hasher: Default::default(), turn: Semaphore::new(1) }
    }
}

impl Waiters {
    /// Ends at the first change after this call that may give `filter` a match.
    pub fn listen(&self, filter: &Filter, agents: &Index) -> impl Future + use<'_> {
        let bells = match filter.named_agent() {
            Some(id) => vec![self.bell(id)],
            None => {
                let smallest =
                    filter.conditions().map(group::always_covering).min_by_key(|keys| agents.size(keys));
                smallest.unwrap_or_else(|| vec![Group::All.key()]).iter().map(|key| self.bell(key)).collect()
            }
        };
        futures_util::future::select_all(bells.into_iter().map(|bell| Box::pin(bell.notified())))
    }

    /// `groups` are those of the agent and of its new or changed instances.
    pub fn wake(&self, event: &Event, groups: &[Key]) {
        let Some(after) = &event.after else { return };
        // A change to the agent itself, such as its visibility, concerns every instance.
        if event.entered().is_empty() && event.left().is_empty() {
            return self.wake_all();
        }
        self.bell::<AgentId>(&after.id).notify_waiters();
        groups.iter().for_each(|key| self.bell(key).notify_waiters());
    }

    pub fn wake_all(&self) {
        self.bells.iter().for_each(Notify::notify_waiters);
    }

    fn bell<T: Hash>(&self, subject: &T) -> &Notify {
        &self.bells[self.hasher.hash_one(subject) as usize % BELLS]
    }
}
