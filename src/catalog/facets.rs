//! Counting how many of a listing's agents each further filter would leave.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};

use compact_str::CompactString;
use foldhash::{HashMap, HashSet};

use super::media_type::MediaType;
use super::{Filter, FilterName, Scored};
use crate::card::Skill;
use crate::model::{Agent, Edition, Endpoint, Health, Instance, fold};
use crate::search::Ranking;

const MOST_VALUES: usize = 8;
const LONGEST_VALUE: usize = 100;

pub struct Facet {
    /// The filter that takes its values.
    pub filter: FilterName,
    pub values: Vec<Tally>,
}

pub struct Tally {
    pub value: CompactString,
    pub agents: usize,
}

/// Agents that are counted as one, and the position of the first of them among the matches.
#[derive(Clone, Copy, Default)]
struct Batch {
    first: usize,
    agents: usize,
}

/// Reading an agent's card and instances is what takes the time, so one agent is read for all with its outline.
pub(super) fn count(matches: &[Scored], filter: &Filter, ranking: Option<&Ranking>) -> Arc<[Facet]> {
    let (mut counters, mut alike) = (Counters::default(), HashMap::default());
    let mut hits: Option<HashSet<_>> = None;
    for (first, Scored { agent, .. }) in matches.iter().enumerate() {
        let alone = Batch { first, agents: 1 };
        if let Some(outline) = known_outline(agent) {
            alike.entry(outline).or_insert(Batch { first, agents: 0 }).agents += 1;
            counters.tags(alone, &agent.newest);
            continue;
        }
        for instance in &agent.instances {
            // Of several cards, only those that the text found count.
            let is_found = ranking.is_none_or(|ranking| {
                let hits = hits.get_or_insert_with(|| ranking.hits.iter().map(|hit| hit.doc).collect());
                instance.edition.document_ids().any(|document| hits.contains(&document))
            });
            if is_found && let Some(matched) = filter.endpoint_of(instance) {
                counters.tags(alone, &instance.edition);
                counters.instance(alone, agent, instance, matched, filter);
            }
        }
    }
    for batch in alike.into_values() {
        counters.agent(batch, matches[batch.first].agent, filter);
    }
    counters.finish()
}

/// As [`outline`], worked out once for each state of an agent.
fn known_outline(agent: &Agent) -> Option<u64> {
    const SEVERAL_CARDS: u64 = 1;
    let mut known = agent.outline.load(Ordering::Relaxed);
    if known == 0 {
        known = outline(agent).map_or(SEVERAL_CARDS, |digest| digest.max(SEVERAL_CARDS + 1));
        agent.outline.store(known, Ordering::Relaxed);
    }
    (known != SEVERAL_CARDS).then_some(known)
}

/// A digest of all that [`Counters::agent`] reads of an agent that matched. `None` for one with several cards.
fn outline(agent: &Agent) -> Option<u64> {
    static SEED: LazyLock<std::hash::RandomState> = LazyLock::new(Default::default);
    let (mut hasher, card) = (SEED.build_hasher(), &agent.newest.card);
    (agent.id.namespace(), agent.owner(), agent.record.kind.as_str(), &agent.newest.auth).hash(&mut hasher);
    (&card.input_modes, &card.output_modes, card.interfaces.len(), agent.instances.len()).hash(&mut hasher);
    for interface in &card.interfaces {
        (&interface.binding, &interface.protocol_version).hash(&mut hasher);
    }
    for instance in &agent.instances {
        if !Arc::ptr_eq(&instance.edition, &agent.newest) {
            return None;
        }
        // A filter on ids or labels tells only several instances apart.
        (agent.instances.len() > 1).then_some((instance.id(), &instance.record.labels)).hash(&mut hasher);
        instance.endpoints().for_each(|end| (end.rank, end.protocol_version()).hash(&mut hasher));
    }
    for skill in card.skills.iter().filter(|skill| skill.input_modes.len() + skill.output_modes.len() > 0) {
        (&skill.input_modes, &skill.output_modes).hash(&mut hasher);
    }
    Some(hasher.finish())
}

#[derive(Default)]
struct Counters<'a> {
    health: Counter<'a>,
    namespace: Counter<'a>,
    owner: Counter<'a>,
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
    fn tags(&mut self, batch: Batch, edition: &'a Edition) {
        edition.tag_keys.iter().for_each(|key| self.tag.add(batch, key, edition));
    }

    /// All but the tags, of an agent with one card.
    fn agent(&mut self, batch: Batch, agent: &'a Agent, filter: &Filter) {
        for instance in &agent.instances {
            if let Some(matched) = filter.endpoint_of(instance) {
                self.instance(batch, agent, instance, matched, filter);
            }
        }
        if agent.instances.is_empty() {
            self.card(batch, agent, &agent.newest);
            self.health.add(batch, Health::Down.as_str(), &agent.newest);
            for interface in &agent.newest.card.interfaces {
                self.protocol.add(batch, &interface.protocol_version, &agent.newest);
            }
        }
    }

    fn instance(
        &mut self,
        batch: Batch,
        agent: &'a Agent,
        instance: &'a Instance,
        matched: Endpoint,
        filter: &Filter,
    ) {
        let edition = &*instance.edition;
        self.card(batch, agent, edition);
        self.health.add(batch, matched.recorded_health().as_str(), edition);
        for version in instance.endpoints().map(|endpoint| endpoint.protocol_version()) {
            let also_matches = |narrowed: &Filter| narrowed.endpoint_of(instance).is_some();
            let narrow = || {
                let mut narrowed = filter.clone();
                narrowed.require(FilterName::Protocol, version).ok().map(|()| narrowed)
            };
            if version == matched.protocol_version()
                || self.by_protocol.entry(version).or_insert_with(narrow).as_ref().is_some_and(also_matches)
            {
                self.protocol.add(batch, version, edition);
            }
        }
    }

    fn card(&mut self, batch: Batch, agent: &'a Agent, edition: &'a Edition) {
        self.namespace.add(batch, agent.id.namespace(), edition);
        agent.owner().into_iter().for_each(|owner| self.owner.add(batch, owner, edition));
        self.kind.add(batch, agent.record.kind.as_str(), edition);
        edition.auth.iter().for_each(|kind| self.auth.add(batch, kind.as_str(), edition));
        self.input.add(batch, edition, &edition.card.input_modes, |skill| &skill.input_modes);
        self.output.add(batch, edition, &edition.card.output_modes, |skill| &skill.output_modes);
    }

    fn finish(self) -> Arc<[Facet]> {
        let as_is = |value: &str, _: &Edition| CompactString::from(value);
        let as_written = |key: &str, edition: &Edition| {
            let mut tags = edition.card.skills.iter().flat_map(|skill| &skill.tags);
            tags.find(|tag| tag.len() <= LONGEST_VALUE && fold(tag) == key).unwrap_or(key).into()
        };
        let mut health = self.health.facet(FilterName::Health, as_is);
        health.values.sort_by_key(|tally| tally.value.parse::<Health>().ok());
        Arc::new([
            health,
            self.namespace.facet(FilterName::Namespace, as_is),
            self.owner.merge_spellings().facet(FilterName::Owner, as_is),
            self.kind.facet(FilterName::Kind, as_is),
            self.tag.facet(FilterName::Tag, as_written),
            self.auth.facet(FilterName::Auth, as_is),
            self.protocol.facet(FilterName::Protocol, as_is),
            self.input.facet(FilterName::Input),
            self.output.facet(FilterName::Output),
        ])
    }
}

#[derive(Default)]
struct Counter<'a>(HashMap<&'a str, Count<'a>>);

struct Count<'a> {
    agents: usize,
    /// The batch that was counted last, so that each counts once.
    last: usize,
    example: &'a Edition,
}

impl<'a> Counter<'a> {
    fn add(&mut self, batch: Batch, value: &'a str, example: &'a Edition) {
        let count = self.0.entry(value).or_insert(Count { agents: batch.agents, last: batch.first, example });
        if std::mem::replace(&mut count.last, batch.first) != batch.first {
            count.agents += batch.agents;
        }
    }

    /// Counts the values that a filter takes for the same as one. No agent may have several of them.
    fn merge_spellings(self) -> Self {
        let mut merged = HashMap::<CompactString, (&'a str, Count<'a>)>::default();
        for (value, count) in self.0 {
            let (spelling, all) = merged.entry(fold(value)).or_insert((value, Count { agents: 0, ..count }));
            (*spelling, all.agents) = (value.min(*spelling), all.agents + count.agents);
        }
        Self(merged.into_values().collect())
    }

    /// The most common of the values that `filter` takes.
    fn facet(self, filter: FilterName, spell: impl Fn(&str, &Edition) -> CompactString) -> Facet {
        let mut counts: Vec<_> =
            self.0.into_iter().filter(|(value, _)| value.len() <= LONGEST_VALUE).collect();
        counts.sort_unstable_by(|a, b| b.1.agents.cmp(&a.1.agents).then(a.0.cmp(b.0)));
        let values = counts
            .into_iter()
            .map(|(value, count)| Tally { value: spell(value, count.example), agents: count.agents })
            .filter(|tally| Filter::default().require(filter, &tally.value).is_ok());
        Facet { filter, values: values.take(MOST_VALUES).collect() }
    }
}

/// A media type also finds the agents that cover it by a wildcard or another spelling.
#[derive(Default)]
struct Modes<'a> {
    plain: Counter<'a>,
    /// Every mode of the current batch.
    own: (Batch, Vec<&'a str>),
    /// The same for each batch that has a mode that is not plain.
    loose: Vec<(Batch, Vec<&'a str>)>,
}

impl<'a> Modes<'a> {
    fn add(
        &mut self,
        batch: Batch,
        edition: &'a Edition,
        defaults: &'a [CompactString],
        of_skill: impl Fn(&'a Skill) -> &'a [CompactString],
    ) {
        if self.own.0.first != batch.first {
            self.close_batch();
        }
        self.own.0 = batch;
        for mode in defaults.iter().chain(edition.card.skills.iter().flat_map(of_skill)) {
            self.own.1.push(mode);
            if is_plain(mode) {
                self.plain.add(batch, mode, edition);
            }
        }
    }

    fn close_batch(&mut self) {
        if !self.own.1.iter().all(|mode| is_plain(mode)) {
            self.loose.push(self.own.clone());
        }
        self.own.1.clear();
    }

    fn facet(mut self, filter: FilterName) -> Facet {
        self.close_batch();
        let mut facet = self.plain.facet(filter, |value, _| value.into());
        for Tally { value, agents } in &mut facet.values {
            let covers = |(_, modes): &&(Batch, Vec<&str>)| {
                !modes.contains(&value.as_str())
                    && modes.iter().any(|mode| MediaType::new(mode).meets(&MediaType::new(value)))
            };
            *agents += self.loose.iter().filter(covers).map(|(batch, _)| batch.agents).sum::<usize>();
        }
        facet.values.sort_by_key(|tally| std::cmp::Reverse(tally.agents));
        facet
    }
}

fn is_plain(mode: &str) -> bool {
    mode.contains('/') && !mode.bytes().any(|byte| matches!(byte, b'*' | b';' | b' ' | b'A'..=b'Z'))
}
