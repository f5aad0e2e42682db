//! Saying why a lookup found nothing, from what the caller may see and nothing else.

use std::collections::{BTreeMap, BTreeSet};

use super::filter::Term;
use super::select::{Exclusion, eligibility};
use super::{Filter, FilterName, Lookup, OverBudget, Scored};
use crate::card::semver;
use crate::model::{Agent, Code, Problem, Rank, fold, now};

/// Near names are looked for in this many agents, so that a miss stays cheap in a large fleet.
const SEARCHED_AGENTS: usize = 10_000;
/// Comparing an agent's names with the wanted one takes about as long as testing this many agents.
const COMPARING_COST: usize = 10;
const SUGGESTIONS: usize = 3;

impl Lookup<'_> {
    /// Tries the conditions one after another, and names the first that leaves nothing.
    pub(super) fn explain(&self) -> Result<Problem, OverBudget> {
        let query = self.query;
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
        Ok(self.decided(&matches).unwrap_or_else(|| self.unavailable(&matches)))
    }

    /// The cause, where a decision about a matching agent keeps it from being handed out.
    fn decided(&self, matches: &[Scored]) -> Option<Problem> {
        matches.iter().find_map(|Scored { agent, .. }| {
            let fitting = self.query.filter.fitting(agent);
            let exclusions =
                fitting.filter_map(|(own, end)| Some((eligibility(agent, own, &end).err()?, own)));
            let gravest = exclusions.max_by_key(|(exclusion, _)| *exclusion);
            let (exclusion, detail) = match (gravest, agent.quarantine()) {
                (_, Some(quarantine)) => {
                    (Exclusion::Quarantined(quarantine), quarantine.explanation(&agent.id))
                }
                (Some((exclusion, instance)), _) => (exclusion, exclusion.reason(agent, instance)),
                (None, _) => {
                    let ended = agent.deprecation_of(&agent.newest).filter(|it| it.is_over(now()))?;
                    (Exclusion::Sunset, ended.notice(&agent.id, now()))
                }
            };
            let problem = no_match(exclusion.as_str(), detail);
            match exclusion {
                Exclusion::Down | Exclusion::Unvetted | Exclusion::Drained => None,
                Exclusion::Sunset => Some(problem.with("successor", successor(agent))),
                Exclusion::OutsideHosts | Exclusion::Quarantined(_) => Some(problem),
            }
        })
    }

    /// The cause, where agents match that may get calls again without anybody's decision.
    fn unavailable(&self, matches: &[Scored]) -> Problem {
        let mut counts = BTreeMap::<_, usize>::new();
        for Scored { agent, .. } in matches {
            for (instance, endpoint) in self.query.filter.fitting(agent) {
                let state = match eligibility(agent, instance, &endpoint) {
                    Err(Exclusion::Drained) => (2, "drained"),
                    Err(Exclusion::Unvetted) if endpoint.rank != Rank::Down => {
                        (1, "at a local address that no probe has shown to be its own")
                    }
                    _ if instance.rank != Rank::Down && endpoint.rank == Rank::Down => {
                        (0, "down on the interface that fits")
                    }
                    _ => (0, "down"),
                };
                *counts.entry(state).or_default() += 1;
            }
        }
        let states = Vec::from_iter(counts.iter().map(|((_, words), count)| format!("{words} ({count})")));
        let (condition, remedy) = match counts.first_key_value() {
            Some(((2, _), _)) => ("drained", ""),
            Some(((1, _), _)) => ("unvetted", ", or give the agent its `endpoint`"),
            _ => ("health", ""),
        };
        let state = match states.join(" or ") {
            none if none.is_empty() => "no instance is registered".into(),
            states => format!("every instance is {states}"),
        };
        let some = Vec::from_iter(matches.iter().take(SUGGESTIONS).map(|scored| scored.agent.id.as_str()));
        let replaced = matches.iter().find_map(|Scored { agent, .. }| Some((&agent.id, successor(agent)?)));
        let hint = replaced.as_ref().map(|(id, next)| format!(" The successor of {id} is {next}."));
        // The member `cause` is for doors that have no `wait`.
        let cause = format!("Agents match ({}), but {state}.{}", some.join(", "), hint.unwrap_or_default());
        let problem =
            no_match(condition, format!("{cause} Ask again with `wait`{remedy}.")).with("cause", cause);
        replaced.into_iter().fold(problem, |problem, (_, next)| problem.with("successor", next))
    }

    /// What the agents that `passed` have in place of the value that `term` asks for.
    fn near(&self, term: &Term, passed: &Filter) -> Result<Vec<String>, OverBudget> {
        let values: for<'a> fn(&'a Agent) -> Vec<&'a str> = match term.name {
            FilterName::Agent => |agent| vec![agent.id.as_str()],
            FilterName::Namespace => |agent| vec![agent.id.namespace()],
            FilterName::Skill => |agent| agent.skills().map(|skill| skill.id.as_str()).collect(),
            FilterName::Tag => |agent| agent.skills().flat_map(|s| &s.tags).collect(),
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

fn no_match(condition: &str, detail: String) -> Problem {
    Problem::new(Code::NO_MATCH, detail).with("condition", condition)
}

fn successor(agent: &Agent) -> Option<String> {
    Some(agent.record.governance().deprecation.as_ref()?.successor.as_ref()?.to_string())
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
