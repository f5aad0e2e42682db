//! The capability map: each skill, with the agents that have it.

use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;

use super::{Catalog, Filter};
use crate::card::Skill;
use crate::model::{Agent, Caller, Edition, Health, Revision, fold};

pub struct SkillSummary<'a> {
    /// The folded id, by which skills are merged and ordered.
    pub key: CompactString,
    /// As the first of its agents describes it.
    pub skill: &'a Skill,
    /// By id, each with the health of its best instance that has the skill and is in rotation.
    pub agents: Vec<(&'a Arc<Agent>, Health)>,
}

impl SkillSummary<'_> {
    pub fn healthy(&self) -> usize {
        self.agents.iter().filter(|(_, health)| *health == Health::Healthy).count()
    }
}

/// The agents that matched a filter at one revision. Going through all their skills takes too long to be done
/// while writes wait.
pub struct SkillMap<'a> {
    pub revision: Revision,
    filter: &'a Filter,
    agents: Vec<Arc<Agent>>,
}

impl Catalog {
    pub fn skill_map<'a>(&self, filter: &'a Filter, caller: &Caller) -> SkillMap<'a> {
        let state = self.read();
        let (revision, mut agents) =
            (state.revision, Vec::from_iter(filter.apply(&state.agents, caller).cloned()));
        drop(state);
        agents.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        SkillMap { revision, filter, agents }
    }
}

impl SkillMap<'_> {
    /// The skills of the instances that match, in order.
    pub fn skills(&self) -> Vec<SkillSummary<'_>> {
        let mut skills: HashMap<CompactString, SkillSummary> = HashMap::default();
        for agent in &self.agents {
            for (edition, health) in offers(agent, self.filter) {
                for skill in &edition.card.skills {
                    let summary = skills.entry(fold(&skill.id)).or_insert_with_key(|key| SkillSummary {
                        key: key.clone(),
                        skill,
                        agents: Vec::new(),
                    });
                    match summary.agents.last_mut() {
                        Some((last, best)) if last.id == agent.id => *best = health.min(*best),
                        _ => summary.agents.push((agent, health)),
                    }
                }
            }
        }
        let mut skills: Vec<SkillSummary> = skills.into_values().collect();
        skills.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        skills
    }
}

fn offers<'a>(agent: &'a Agent, filter: &'a Filter) -> impl Iterator<Item = (&'a Edition, Health)> {
    let running = agent.instances.iter().filter_map(|instance| {
        let health = filter.endpoint_of(instance)?.rank.health();
        Some((&*instance.edition, if instance.record.drained { Health::Down } else { health }))
    });
    running.chain(agent.instances.is_empty().then_some((&*agent.shown, Health::Down)))
}
