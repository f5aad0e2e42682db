//! The skills and the tags of a listing by name, each with exactly the agents that its filter finds.

use std::sync::Arc;

use compact_str::CompactString;
use foldhash::{HashMap, HashSet};

use super::{Availability, Filter, Lookup, OverBudget};
use crate::card::Skill;
use crate::model::{Agent, Edition, fold};

/// What a directory lists.
#[derive(Clone, Copy)]
pub enum Topic {
    Skills,
    Tags,
}

pub struct DirectoryEntry<'a> {
    /// As the first of its agents spells it. The topic's filter takes it.
    pub name: &'a str,
    /// The first skill that has the name, or the tag.
    pub skill: &'a Skill,
    /// By id, each with the state of its best instance that the filter finds.
    pub agents: Vec<(&'a Arc<Agent>, Availability)>,
}

impl DirectoryEntry<'_> {
    pub fn healthy(&self) -> usize {
        self.agents.iter().filter(|(_, state)| *state == Availability::HEALTHY).count()
    }
}

impl<'a> Lookup<'a> {
    /// The entries of the instances that match the query, in order, whose name or skill id has `part` in it.
    pub fn directory(&self, topic: Topic, part: Option<&str>) -> Result<Vec<DirectoryEntry<'a>>, OverBudget> {
        let filter = &self.query.filter;
        let mut agents = Vec::from_iter(self.matches()?.iter().map(|scored| scored.agent));
        agents.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        let hits = self.ranking.map(|ranking| HashSet::from_iter(ranking.hits.iter().map(|hit| hit.doc)));
        let is_found = |card: &Edition| {
            hits.as_ref().is_none_or(|hits| card.document_ids().any(|doc| hits.contains(&doc)))
        };
        let offers = || {
            let all = agents.iter().flat_map(|&agent| offers(agent, filter).map(move |it| (agent, it)));
            all.filter(|(_, (card, _))| is_found(card))
        };
        let part = part.map(fold);
        let has_part = |text: &str| part.as_ref().is_none_or(|part| fold(text).contains(part.as_str()));

        let mut entries: HashMap<CompactString, DirectoryEntry> = HashMap::default();
        for skill in offers().flat_map(|(_, (edition, _))| &edition.card.skills) {
            let (names, is_asked) = match topic {
                Topic::Skills => (vec![skill.name.as_str()], has_part(&skill.id)),
                Topic::Tags => (skill.tags.iter().collect(), false),
            };
            for name in names.into_iter().filter(|name| is_asked || has_part(name)) {
                entries.entry(fold(name)).or_insert(DirectoryEntry { name, skill, agents: Vec::new() });
            }
        }
        // A second pass, since the filter `skill` also finds the agents that have the name as an id.
        for (agent, (edition, state)) in offers() {
            let keys = match topic {
                Topic::Skills => &edition.skill_keys,
                Topic::Tags => &edition.tag_keys,
            };
            for key in keys {
                let Some(entry) = entries.get_mut(key) else { continue };
                match entry.agents.last_mut() {
                    Some((last, best)) if last.id == agent.id => *best = state.min(*best),
                    _ => entry.agents.push((agent, state)),
                }
            }
        }
        let mut entries = Vec::from_iter(entries);
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Ok(entries.into_iter().map(|(_, entry)| entry).collect())
    }
}

/// The cards of the agent's instances that match, or its last card if it has no instance.
pub(super) fn offers<'a>(
    agent: &'a Agent,
    filter: &'a Filter,
) -> impl Iterator<Item = (&'a Edition, Availability)> {
    let running =
        filter.fitting(agent).map(|(own, endpoint)| (&*own.edition, Availability::of(agent, own, &endpoint)));
    running.chain(agent.instances.is_empty().then_some((&*agent.newest, Availability::DOWN)))
}
