//! Keeping large work off the threads that answer lookups, and pages within a size.

use std::sync::Arc;

use super::App;
use crate::catalog::{Found, State, Target};
use crate::model::{Agent, Edition, Problem};

/// Work on fewer bytes than this is done on the spot. It takes a fraction of a millisecond.
const LIGHT: usize = 64 << 10;
/// A page ends with the item that takes it past this many bytes.
const PAGE_BYTES: usize = 1 << 20;

/// Roughly the bytes that it takes to show something, which also measures the work of showing it.
pub trait Weight {
    fn weight(&self) -> usize;
}

impl Weight for Edition {
    fn weight(&self) -> usize {
        // A skill that the original gives as one word is shown as an object.
        self.size() + 64 * self.card.skills.len()
    }
}

impl Weight for Agent {
    fn weight(&self) -> usize {
        self.newest.weight() + 256 * self.instances.len()
    }
}

impl Weight for Found {
    fn weight(&self) -> usize {
        self.agent.weight()
    }
}

impl Weight for Target {
    fn weight(&self) -> usize {
        let (interface, version) = (self.endpoint().interface, &self.instance.edition.card.version);
        let skills = self.matched_skills.iter().flatten().map(|id| id.len() + 3).sum::<usize>();
        let labels = self.instance.record.labels.iter().map(|(key, value)| key.len() + value.len() + 6);
        256 + interface.url.len()
            + labels.sum::<usize>()
            + interface.tenant.as_ref().map_or(0, |it| it.len())
            + version.len()
            + skills
    }
}

impl<T: Weight> Weight for Arc<T> {
    fn weight(&self) -> usize {
        T::weight(self)
    }
}

impl<T: Weight> Weight for [T] {
    fn weight(&self) -> usize {
        self.iter().map(T::weight).sum()
    }
}

/// The room that is left on a page.
pub struct PageBudget(usize);

impl Default for PageBudget {
    fn default() -> Self {
        Self(PAGE_BYTES)
    }
}

impl PageBudget {
    /// Whether an item of that weight still goes on the page. The first always does, so no item is ever cut.
    pub fn admits(&mut self, weight: usize) -> bool {
        let has_room = self.0 > 0;
        self.0 = self.0.saturating_sub(weight);
        has_room
    }
}

impl App {
    /// Does `work` on the spot if its [`Weight`] is small, and else on the pool, which gives a 503 when it is full.
    pub async fn compute<T: Send + 'static>(
        &self,
        weight: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Problem> {
        if weight < LIGHT { Ok(work()) } else { self.catalog.pool.run(work).await }
    }

    /// Runs work that grows with the fleet on the pool.
    pub(super) async fn scan<T: Send + 'static>(
        &self,
        work: impl FnOnce(&State) -> T + Send + 'static,
    ) -> Result<T, Problem> {
        self.catalog.scan(work).await
    }
}
