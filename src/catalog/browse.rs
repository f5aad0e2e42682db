//! Numbered pages of a listing, with the number of agents that each further filter would leave.

use std::hash::BuildHasher;
use std::num::NonZeroUsize;
use std::sync::Arc;

use compact_str::CompactString;
use lru::LruCache;
use parking_lot::Mutex;

use super::facets::{self, Facet};
use super::{Catalog, Filter, FilterName, Lookup, OverBudget, Page, Query};
use crate::model::{Caller, Problem, Revision};
use crate::search::Ranking;

const CACHED: NonZeroUsize = NonZeroUsize::new(256).unwrap();
/// Counting an agent's facets takes about as long as testing this many agents.
const COUNTING_COST: usize = 5;

pub(super) struct Cache {
    counted: Mutex<LruCache<Key, Arc<[Facet]>>>,
    hasher: foldhash::quality::RandomState,
}

/// All that the counts depend on, so that an entry is never stale.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    revision: (u64, u64),
    terms: Vec<(FilterName, CompactString)>,
    /// The namespaces whose private agents count, with `None` for all.
    inside: Vec<Option<CompactString>>,
    /// Stands for the cards that a text found. The text would not do, since the index lags the revision.
    hits: Option<u64>,
}

impl Default for Cache {
    fn default() -> Self {
        Self { counted: Mutex::new(LruCache::new(CACHED)), hasher: Default::default() }
    }
}

impl Cache {
    fn key(&self, revision: Revision, filter: &Filter, ranking: Option<&Ranking>, caller: &Caller) -> Key {
        let reveals =
            |namespace: &Option<CompactString>| caller.belongs_to(namespace.as_deref().unwrap_or(""));
        let digest = |ranking: &Ranking| {
            ranking.hits.iter().map(|hit| self.hasher.hash_one(hit.doc)).fold(0, u64::wrapping_add)
        };
        Key {
            revision: (revision.store, revision.seq),
            terms: filter.terms.iter().map(|term| (term.name, term.text.clone())).collect(),
            inside: caller.grants.iter().map(|grant| grant.namespace.clone()).filter(reveals).collect(),
            hits: ranking.map(digest),
        }
    }
}

impl Catalog {
    /// The `limit` agents that follow the first `skip`, in the order of [`Self::list`], and the facets of all.
    pub async fn browse(
        &self,
        query: &Query,
        caller: &Caller,
        skip: usize,
        limit: usize,
    ) -> Result<(Page, Arc<[Facet]>), Problem> {
        let cache = self.facets.clone();
        self.look_up(self.snapshot(), query, caller, move |lookup| lookup.browse(&cache, skip, limit)).await
    }
}

impl Lookup<'_> {
    fn browse(&self, cache: &Cache, skip: usize, limit: usize) -> Result<(Page, Arc<[Facet]>), OverBudget> {
        let filter = &self.query.filter;
        let key = cache.key(self.state.revision, filter, self.ranking, self.caller);
        let known = cache.counted.lock().get(&key).cloned();
        if let Some(facets) = known.as_ref().filter(|_| self.is_of_all()) {
            return Ok((self.page_of_all("", skip, limit)?, facets.clone()));
        }
        let mut matches = self.matches()?;
        let facets = match known {
            Some(facets) => facets,
            None => {
                self.budget.spend(COUNTING_COST * matches.len())?;
                let facets = facets::count(&matches, filter, self.ranking);
                cache.counted.lock().put(key, facets.clone());
                facets
            }
        };
        let total = matches.len();
        if (1..total).contains(&skip) {
            matches.select_nth_unstable_by(skip, |a, b| a.order(b.score, &b.agent.id));
        }
        matches.drain(..skip.min(total));
        Ok((Page { total, ..self.page_of(matches, None, limit) }, facets))
    }
}
