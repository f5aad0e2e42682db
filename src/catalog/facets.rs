//! Numbered pages of a listing, with the number of agents that each further filter would leave.

use std::hash::BuildHasher;
use std::num::NonZeroUsize;
use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;
use lru::LruCache;
use parking_lot::Mutex;

use super::filter::media_types_meet;
use super::{Catalog, Filter, Page, Query, Scored};
use crate::card::Skill;
use crate::model::{Agent, Caller, Edition, Health, Instance, Revision, fold};
use crate::search::Ranking;

const MOST_VALUES: usize = 8;
const LONGEST_VALUE: usize = 100;
const CACHED: NonZeroUsize = NonZeroUsize::new(256).unwrap();

pub struct Facet {
    /// The filter that takes its values.
    pub filter: &'static str,
    pub values: Vec<Tally>,
}

pub struct Tally {
    pub value: CompactString,
    pub agents: usize,
}

pub(super) struct Cache {
    counted: Mutex<LruCache<Key, Arc<[Facet]>>>,
    hasher: foldhash::quality::RandomState,
}

/// All that the counts depend on, so that an entry is never stale.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    revision: (u64, u64),
    terms: Vec<(&'static str, CompactString)>,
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
    ) -> (Page, Arc<[Facet]>) {
        let ranking = self.rank(query).await;
        let (filter, ranking) = (&query.filter, ranking.as_ref());
        let state = self.read();
        let key = self.facets.key(state.revision, filter, ranking, caller);
        let known = self.facets.counted.lock().get(&key).cloned();
        if let Some(facets) = known.as_ref().filter(|_| skip == 0) {
            return (state.page(filter, ranking, caller, None, limit), facets.clone());
        }
        // The index has all agents in order, so their later pages need no scan either.
        if let Some(facets) = known.as_ref().filter(|_| ranking.is_none() && filter.terms.is_empty()) {
            let shown = state.agents.after("").filter(|agent| caller.sees(agent)).skip(skip).take(limit + 1);
            let shown = shown.map(|agent| Scored { agent, score: 0.0, document: None }).collect();
            let page = Page { total: state.agents.count(caller), ..state.page_of(shown, None, None, limit) };
            return (page, facets.clone());
        }
        let mut matches = state.matches(filter, ranking, caller);
        let facets = known.unwrap_or_else(|| {
            let facets = count(&matches, filter, ranking);
            self.facets.counted.lock().put(key, facets.clone());
            facets
        });
        let total = matches.len();
        if (1..total).contains(&skip) {
            matches.select_nth_unstable_by(skip, |a, b| a.order(b.score, &b.agent.id));
        }
        matches.drain(..skip.min(total));
        (Page { total, ..state.page_of(matches, ranking, None, limit) }, facets)
    }
}

fn count(matches: &[Scored], filter: &Filter, ranking: Option<&Ranking>) -> Arc<[Facet]> {
    let mut counters = Counters::default();
    let mut hits: Option<foldhash::HashSet<_>> = None;
    for (at, Scored { agent, .. }) in matches.iter().enumerate() {
        if agent.instances.is_empty() {
            counters.card(at, agent, &agent.shown);
            counters.health.add(at, Health::Down.as_str(), &agent.shown);
            for interface in &agent.shown.card.interfaces {
                counters.protocol.add(at, &interface.protocol_version, &agent.shown);
            }
        }
        for instance in &agent.instances {
            // Of several cards, only those that the text found count.
            if let Some(ranking) = ranking.filter(|_| agent.instances.len() > 1) {
                let hits = hits.get_or_insert_with(|| ranking.hits.iter().map(|hit| hit.doc).collect());
                if !instance.edition.document.get().is_some_and(|document| hits.contains(document)) {
                    continue;
                }
            }
            counters.instance(at, agent, instance, filter);
        }
    }
    counters.finish()
}

#[derive(Default)]
struct Counters<'a> {
    health: Counter<'a>,
    namespace: Counter<'a>,
    kind: Counter<'a>,
    tag: Counter<'a>,
    auth: Counter<'a>,
    protocol: Counter<'a>,
    input: Modes<'a>,
    output: Modes<'a>,
    /// The filter, narrowed to each protocol version that it accepts.
    by_protocol: HashMap<&'a str, Option<Filter>>,
}

impl<'a> Counters<'a> {
    fn instance(&mut self, at: usize, agent: &'a Agent, instance: &'a Instance, filter: &Filter) {
        let Some(matched) = filter.endpoint_of(instance) else { return };
        let edition = &*instance.edition;
        self.card(at, agent, edition);
        self.health.add(at, matched.rank.health().as_str(), edition);
        for version in instance.endpoints().map(|endpoint| endpoint.protocol_version()) {
            let also_matches = |narrowed: &Filter| narrowed.endpoint_of(instance).is_some();
            let narrow = || {
                let mut narrowed = filter.clone();
                narrowed.add("protocol", version).ok().map(|_| narrowed)
            };
            if version == matched.protocol_version()
                || self.by_protocol.entry(version).or_insert_with(narrow).as_ref().is_some_and(also_matches)
            {
                self.protocol.add(at, version, edition);
            }
        }
    }

    fn card(&mut self, at: usize, agent: &'a Agent, edition: &'a Edition) {
        self.namespace.add(at, agent.id.namespace(), edition);
        self.kind.add(at, agent.record.kind.as_str(), edition);
        edition.tag_keys.iter().for_each(|key| self.tag.add(at, key, edition));
        edition.auth.iter().for_each(|kind| self.auth.add(at, kind.as_str(), edition));
        self.input.add(at, edition, &edition.card.input_modes, |skill| &skill.input_modes);
        self.output.add(at, edition, &edition.card.output_modes, |skill| &skill.output_modes);
    }

    fn finish(self) -> Arc<[Facet]> {
        let as_is = |value: &str, _: &Edition| CompactString::from(value);
        let as_written = |key: &str, edition: &Edition| {
            let mut tags = edition.card.skills.iter().flat_map(|skill| &skill.tags);
            tags.find(|tag| tag.len() <= LONGEST_VALUE && fold(tag) == key).map_or(key.into(), Clone::clone)
        };
        let mut health = self.health.facet("health", as_is);
        health.values.sort_by_key(|tally| tally.value.parse::<Health>().ok());
        Arc::new([
            health,
            self.namespace.facet("namespace", as_is),
            self.kind.facet("kind", as_is),
            self.tag.facet("tag", as_written),
            self.auth.facet("auth", as_is),
            self.protocol.facet("protocol", as_is),
            self.input.facet("input"),
            self.output.facet("output"),
        ])
    }
}

#[derive(Default)]
struct Counter<'a>(HashMap<&'a str, Count<'a>>);

struct Count<'a> {
    agents: usize,
    /// The position of the agent that was counted last, so that each counts once.
    last: usize,
    example: &'a Edition,
}

impl<'a> Counter<'a> {
    fn add(&mut self, at: usize, value: &'a str, example: &'a Edition) {
        let count = self.0.entry(value).or_insert(Count { agents: 1, last: at, example });
        count.agents += usize::from(std::mem::replace(&mut count.last, at) != at);
    }

    /// The most common of the values that `filter` takes.
    fn facet(self, filter: &'static str, spell: impl Fn(&str, &Edition) -> CompactString) -> Facet {
        let mut counts: Vec<_> =
            self.0.into_iter().filter(|(value, _)| value.len() <= LONGEST_VALUE).collect();
        counts.sort_unstable_by(|a, b| b.1.agents.cmp(&a.1.agents).then(a.0.cmp(b.0)));
        let values = counts
            .into_iter()
            .map(|(value, count)| Tally { value: spell(value, count.example), agents: count.agents })
            .filter(|tally| Filter::default().add(filter, &tally.value).is_ok());
        Facet { filter, values: values.take(MOST_VALUES).collect() }
    }
}

/// A media type also finds the agents that cover it by a wildcard or another spelling.
#[derive(Default)]
struct Modes<'a> {
    plain: Counter<'a>,
    /// Every mode of the current agent.
    own: (usize, Vec<&'a str>),
    /// The same for each agent that has a mode that is not plain.
    loose: Vec<Vec<&'a str>>,
}

impl<'a> Modes<'a> {
    fn add(
        &mut self,
        at: usize,
        edition: &'a Edition,
        defaults: &'a [CompactString],
        of_skill: impl Fn(&'a Skill) -> &'a Vec<CompactString>,
    ) {
        if std::mem::replace(&mut self.own.0, at) != at {
            self.close_agent();
        }
        for mode in defaults.iter().chain(edition.card.skills.iter().flat_map(of_skill)) {
            self.own.1.push(mode);
            if is_plain(mode) {
                self.plain.add(at, mode, edition);
            }
        }
    }

    fn close_agent(&mut self) {
        if !self.own.1.iter().all(|mode| is_plain(mode)) {
            self.loose.push(self.own.1.clone());
        }
        self.own.1.clear();
    }

    fn facet(mut self, filter: &'static str) -> Facet {
        self.close_agent();
        let mut facet = self.plain.facet(filter, |value, _| value.into());
        for Tally { value, agents } in &mut facet.values {
            let covers = |modes: &&Vec<&str>| {
                !modes.contains(&value.as_str()) && modes.iter().any(|mode| media_types_meet(mode, value))
            };
            *agents += self.loose.iter().filter(covers).count();
        }
        facet.values.sort_by_key(|tally| std::cmp::Reverse(tally.agents));
        facet
    }
}

fn is_plain(mode: &str) -> bool {
    mode.contains('/') && !mode.bytes().any(|byte| matches!(byte, b'*' | b';' | b' ' | b'A'..=b'Z'))
}
