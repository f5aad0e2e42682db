//! What a caller can expect of an agent: the instance that lookups prefer, and its state.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::card::Card;
use crate::catalog::{Filter, Found};
use crate::model::{Agent, Availability, Edition, Health, Instance};
use crate::views::CheckView;

/// A card and a state that belong to the same instance.
pub struct Outlook {
    pub availability: Availability,
    pub edition: Arc<Edition>,
    /// `None` for an agent without instances.
    pub instance: Option<Arc<Instance>>,
}

impl Outlook {
    /// The work grows with the agent's instances.
    pub fn of(agent: &Agent) -> Self {
        Self::among(agent, |instance| Some(instance.rank.health()))
    }

    /// Only the instances for which the agent was found count.
    pub fn of_match(found: &Found, filter: &Filter) -> Self {
        Self::among(&found.agent, |instance| {
            let has_skill = found.matched_skills.first().is_none_or(|id| instance.edition.has_skill(id));
            filter.endpoint_of(instance).filter(|_| has_skill).map(|endpoint| endpoint.rank.health())
        })
    }

    /// `health` gives `None` for an instance that does not count. Of equals, the largest share of the traffic wins, and
    /// then the newest.
    fn among(agent: &Agent, health: impl Fn(&Instance) -> Option<Health>) -> Self {
        let judged = agent.instances.iter().filter_map(|it| Some((agent.availability(it, health(it)?), it)));
        let preference =
            |it: &Edition| (agent.deprecation_of(it).is_some(), Reverse(agent.traffic_weight(it)));
        match judged.min_by_key(|(state, it)| (*state, preference(&it.edition))) {
            Some((availability, instance)) => {
                Self { availability, edition: instance.edition.clone(), instance: Some(instance.clone()) }
            }
            None => Self {
                availability: agent.bar().map_or(Availability::DOWN, Availability::Barred),
                edition: agent.shown.clone(),
                instance: None,
            },
        }
    }

    /// The card as clients should act on it.
    pub fn served_card(&self) -> Card {
        self.instance.as_ref().map_or_else(|| Card::clone(&self.edition.card), |it| it.served_card())
    }

    /// Why it is degraded or down.
    pub fn evidence(&self) -> Option<String> {
        let is_ailing =
            matches!(self.availability, Availability::InRotation(Health::Degraded | Health::Down));
        is_ailing.then(|| evidence(self.instance.as_deref()))
    }
}

/// What the latest probe of `instance` found, in words.
pub(super) fn evidence(instance: Option<&Instance>) -> String {
    let Some(instance) = instance else { return "No instance is left.".into() };
    let check = instance.best_endpoint().and_then(|endpoint| CheckView::new(instance, &endpoint));
    check.map_or_else(|| "Its card names no address that callers can reach.".into(), |check| check.evidence)
}
