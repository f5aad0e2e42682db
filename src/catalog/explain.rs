//! Saying why a lookup found nothing, from what the caller may see and nothing else.

use std::collections::BTreeSet;

use super::filter::Term;
use super::{Filter, FilterName, Lookup, OverBudget, Scored};
use crate::card::semver;
use crate::model::{Agent, Code, Problem, fold, now};

/// Near names are looked for in this many agents, so that a miss stays cheap in a large fleet.
const SEARCHED_AGENTS: usize = 10_000;
/// Comparing an agent's names with the wanted one takes about as long as testing this many agents.
const COMPARING_COST: usize = 10;
const SUGGESTIONS: usize = 3;

impl Lookup<'_> {
    /// Tries the conditions one after another, and names the first that leaves nothing.
    pub(super) fn explain(&self) -> Result<Problem, OverBudget> {
        let query = self.query;
        let no_match = |condition: &str, detail: String| {
            Problem::new(Code::NO_MATCH, detail).with("condition", condition)
        };
        let mut terms: Vec<&Term> = query.filter.terms.iter().collect();
        terms.sort_by_key(|term| term.name);
        let mut passed = query.filter.without_terms();
        for term in terms {
            let so_far = described(&passed);
            passed.terms.push(term.clone());
            if !self.filtered(&passed, 1)?.is_empty() {
                continue;
            }
            passed.terms.pop();
            let near = self.near(term, &passed)?;
            let mut detail = match so_far.as_str() {
                "" if self.state.agents.count(self.caller) == 0 => {
                    format!("No agent has {}: none is registered.", term.quoted())
                }
                "" => format!("No agent has {}.", term.quoted()),
                _ => format!("Agents match {so_far}, but none of them has {}.", term.quoted()),
            };
            match term.name {
                _ if near.is_empty() => {}
                FilterName::Version => detail += &format!(" Their versions: {}.", near.join(", ")),
                _ => detail += &format!(" Did you mean {}?", near.join(" or ")),
            }
            return Ok(no_match(term.name.as_str(), detail).with("suggestions", near));
        }

        let matches = self.matches()?;
        if matches.is_empty() {
            let detail =
                "No agent that meets the filters is close enough to `q`. Reword it, or lower `minScore`.";
            return Ok(no_match("q", detail.into()));
        }
        if let Some(problem) = self.withheld(&matches) {
            return Ok(problem);
        }
        let instances = matches.iter().flat_map(|scored| &scored.agent.instances);
        let fitting = instances.filter(|instance| query.filter.endpoint_of(instance).is_some());
        let (drained, down): (Vec<_>, Vec<_>) = fitting.partition(|instance| instance.record.drained);
        let some: Vec<&str> =
            matches.iter().take(SUGGESTIONS).map(|scored| scored.agent.id.as_str()).collect();
        let (condition, state) = match (down.len(), drained.len()) {
            (0, 0) => ("health", "no instance is registered".into()),
            (0, count) => ("drained", format!("every instance is drained ({count})")),
            (count, 0) if down.iter().any(|instance| instance.is_available()) => {
                ("health", format!("every interface that fits is down ({count})"))
            }
            (count, 0) => ("health", format!("every instance is down ({count})")),
            (down, drained) => ("health", format!("every instance is down ({down}) or drained ({drained})")),
        };
        Ok(no_match(
            condition,
            format!("Agents match ({}), but {state}. Ask again with `wait`.", some.join(", ")),
        ))
    }

    /// The cause, where a decision about a matching agent keeps it from being handed out.
    fn withheld(&self, matches: &[Scored]) -> Option<Problem> {
        let no_match =
            |condition: &str, detail| Problem::new(Code::NO_MATCH, detail).with("condition", condition);
        let filter = &self.query.filter;
        matches.iter().find_map(|Scored { agent, .. }| {
            let id = &agent.id;
            if let Some(bar) = agent.bar() {
                return Some(no_match(bar.as_str(), bar.explanation(id)));
            }
            let mut fitting = agent.instances.iter().filter_map(|own| Some((own, filter.endpoint_of(own)?)));
            let last = agent.instances.is_empty().then_some(&agent.shown);
            let mut editions = agent
                .instances
                .iter()
                .filter(|own| filter.endpoint_of(own).is_some())
                .map(|own| &own.edition)
                .chain(last);
            if let Some(ended) =
                editions.find_map(|own| agent.deprecation_of(own).filter(|it| it.is_over(now())))
            {
                let successor = ended.successor.as_ref().map(ToString::to_string);
                return Some(no_match("sunset", ended.notice(id, now())).with("successor", successor));
            }
            fitting.any(|(_, endpoint)| !agent.may_be_at(endpoint.interface)).then(|| {
                no_match("hosts", format!("{id} matches, but is not on the `hosts` of its namespace."))
            })
        })
    }

    /// What the agents that `passed` have in place of the value that `term` asks for.
    fn near(&self, term: &Term, passed: &Filter) -> Result<Vec<String>, OverBudget> {
        let values: for<'a> fn(&'a Agent) -> Vec<&'a str> = match term.name {
            FilterName::Agent => |agent| vec![agent.id.as_str()],
            FilterName::Namespace => |agent| vec![agent.id.namespace()],
            FilterName::Skill => |agent| agent.skills().map(|skill| skill.id.as_str()).collect(),
            FilterName::Tag => |agent| agent.skills().flat_map(|s| &s.tags).map(|tag| tag.as_str()).collect(),
            FilterName::Version => {
                |agent| agent.editions().map(|edition| edition.card.version.as_str()).collect()
            }
            _ => return Ok(Vec::new()),
        };
        let agents = self.filtered(passed, SEARCHED_AGENTS)?;
        self.budget.spend(COMPARING_COST * agents.len())?;
        let known: foldhash::HashSet<&str> = agents.into_iter().flat_map(|agent| values(agent)).collect();
        if term.name == FilterName::Version {
            let versions: BTreeSet<_> = known.into_iter().map(|text| (semver(text), text)).collect();
            return Ok(versions.into_iter().rev().take(10).map(|(_, text)| text.into()).collect());
        }
        // An agent's name may be right and its namespace wrong.
        let key = |text: &str| {
            fold(if term.name == FilterName::Agent { text.rsplit('/').next().unwrap_or(text) } else { text })
        };
        let wanted = key(&term.text);
        let allowed = (wanted.chars().count() / 3).clamp(1, 3);
        let distance = |value: &str| {
            let value = key(value);
            let is_part = wanted.len() >= 4 && value.contains(wanted.as_str());
            let is_close = value.len().abs_diff(wanted.len()) <= allowed && wanted.len() <= 128;
            let edits =
                is_close.then(|| strsim::osa_distance(&value, &wanted)).filter(|&edits| edits <= allowed);
            edits.or(is_part.then_some(allowed + 1))
        };
        let near: BTreeSet<(usize, &str)> =
            known.into_iter().filter_map(|value| Some((distance(value)?, value))).collect();
        Ok(near.into_iter().take(SUGGESTIONS).map(|(_, value)| value.into()).collect())
    }
}

impl Term {
    fn quoted(&self) -> String {
        format!("{} {:?}", self.name, self.text.as_str())
    }
}

/// Leaves out `kind`, which the caller seldom wrote.
fn described(filter: &Filter) -> String {
    let terms = filter.terms.iter().filter(|term| term.name != FilterName::Kind);
    terms.map(Term::quoted).collect::<Vec<_>>().join(" and ")
}
