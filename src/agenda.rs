//! A queue of things that come due, of which each runs once at a time.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

pub struct Agenda<K> {
    plans: Mutex<Plans<K>>,
    changed: Notify,
}

struct Plans<K> {
    queue: BTreeSet<(Instant, K)>,
    states: BTreeMap<K, State>,
}

#[derive(Clone, Copy)]
enum State {
    Waiting(Instant),
    /// With the time that was asked for while it ran.
    Running(Option<Instant>),
}

impl<K> Default for Agenda<K> {
    fn default() -> Self {
        Self {
            plans: Mutex::new(Plans { queue: BTreeSet::new(), states: BTreeMap::new() }),
            changed: Notify::new(),
        }
    }
}

impl<K: Ord + Clone> Agenda<K> {
    /// Makes `key` due at `at`, unless it is due earlier.
    pub fn plan(&self, key: K, at: Instant) {
        let mut plans = self.plans.lock();
        match plans.states.get(&key).copied() {
            Some(State::Running(asked)) => {
                plans.states.insert(key, State::Running(Some(asked.map_or(at, |asked| asked.min(at)))));
                return;
            }
            Some(State::Waiting(due)) if due <= at => return,
            Some(State::Waiting(due)) => drop(plans.queue.remove(&(due, key.clone()))),
            None => {}
        }
        if plans.queue.first().is_none_or(|(first, _)| at < *first) {
            self.changed.notify_one();
        }
        plans.states.insert(key.clone(), State::Waiting(at));
        plans.queue.insert((at, key));
    }

    /// Waits for something to come due, and says when it did. It counts as running until [`Self::done`].
    pub async fn next(&self) -> (Instant, K) {
        loop {
            let first = {
                let mut plans = self.plans.lock();
                let first = plans.queue.first().map(|(due, _)| *due);
                if first.is_some_and(|due| due <= Instant::now())
                    && let Some((due, key)) = plans.queue.pop_first()
                {
                    plans.states.insert(key.clone(), State::Running(None));
                    return (due, key);
                }
                first
            };
            match first {
                Some(due) => drop(tokio::time::timeout_at(due, self.changed.notified()).await),
                None => self.changed.notified().await,
            }
        }
    }

    /// Ends the run of `key`. It comes due again at `next`, or when it was asked for meanwhile. A time that
    /// passed during the run becomes now, so that a long run does not make the next one look late.
    pub fn done(&self, key: K, next: Option<Instant>) {
        let asked = match self.plans.lock().states.remove(&key) {
            Some(State::Running(asked)) => asked,
            _ => None,
        };
        if let Some(at) = next.into_iter().chain(asked).min() {
            self.plan(key, at.max(Instant::now()));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn a_run_is_not_due_before_the_last_one_has_ended() {
        let agenda = Agenda::default();
        agenda.plan("probe", Instant::now());
        let (began, key) = agenda.next().await;
        tokio::time::sleep(Duration::from_millis(20)).await;
        let ended = Instant::now();
        agenda.done(key, Some(began + Duration::from_millis(5)));

        assert!(agenda.next().await.0 >= ended);
    }
}
