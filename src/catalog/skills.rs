//! The capability map: each skill, with the agents that have it.

use std::collections::BTreeMap;
use std::sync::Arc;

use compact_str::CompactString;

use super::{Filter, State};
use crate::card::Skill;
use crate::model::{Agent, Caller, Edition, Health, fold};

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

impl State {
    /// The skills of the instances that match, in order.
    pub fn skills<'a>(&'a self, filter: &'a Filter, caller: &'a Caller) -> Vec<SkillSummary<'a>> {
        let mut skills: BTreeMap<CompactString, SkillSummary> = BTreeMap::new();
        for agent in self.agents.after("").filter(|agent| filter.matches(agent, caller)) {
            for (edition, health) in offers(agent, filter) {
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
        skills.into_values().collect()
    }
}

fn offers<'a>(agent: &'a Agent, filter: &'a Filter) -> impl Iterator<Item = (&'a Edition, Health)> {
    let running = agent.instances.iter().filter_map(|instance| {
        let health = filter.endpoint_of(instance)?.rank.health();
        Some((&*instance.edition, if instance.record.drained { Health::Down } else { health }))
    });
    running.chain(agent.instances.is_empty().then_some((&*agent.shown, Health::Down)))
}
