//! Listing and searching, a page at a time.

use std::cmp::Ordering;
use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashSet;

use super::{Catalog, Cursor, Filter, State};
use crate::model::{Agent, AgentId, Caller, Edition, Problem, Revision};
use crate::search::{DocId, Hit, Ranking};

const LONGEST_TEXT: usize = 4000;

/// What every door turns a request into.
#[derive(Clone, Debug, Default)]
pub struct Query {
    pub filter: Filter,
    pub text: Option<String>,
    /// In place of the default cut-off.
    pub min_score: Option<f32>,
}

impl Query {
    /// Takes `q`, `minScore` or a filter as a user wrote it. Returns false for any other `name`.
    pub fn add(&mut self, name: &str, value: &str) -> Result<bool, Problem> {
        match name {
            "q" if value.chars().count() > LONGEST_TEXT => {
                return Err(Problem::invalid(name, value, "shorten it to the limit of 4,000 characters"));
            }
            "q" => self.text = Some(value.trim().to_owned()).filter(|text| !text.is_empty()),
            "minScore" => {
                let score = value.parse().ok().filter(|score| (0.0..=1.0).contains(score));
                self.min_score =
                    Some(score.ok_or_else(|| Problem::invalid(name, value, "use a number from 0 to 1"))?);
            }
            _ => return self.filter.add(name, value),
        }
        Ok(true)
    }
}

pub struct Page {
    pub items: Vec<Found>,
    pub total: usize,
    pub next: Option<Cursor>,
    pub revision: Revision,
}

pub struct Found {
    pub agent: Arc<Agent>,
    /// Only for a text query.
    pub score: Option<f32>,
    /// Ids, best first.
    pub matched_skills: Vec<CompactString>,
}

/// An agent that matched, with the score of its best card.
#[derive(Clone, Copy)]
pub struct Scored<'a> {
    pub agent: &'a Arc<Agent>,
    pub score: f32,
    pub(super) document: Option<DocId>,
}

impl<'a> Scored<'a> {
    /// The card that got the score.
    pub(super) fn edition(&self) -> Option<&'a Arc<Edition>> {
        let document = self.document?;
        self.agent.editions().find(|own| is_document(document)(own))
    }

    /// Best first, then by id.
    pub(super) fn order(&self, score: f32, id: &AgentId) -> Ordering {
        score.total_cmp(&self.score).then_with(|| self.agent.id.cmp(id))
    }
}

impl Catalog {
    /// `None` for a query without text.
    pub async fn rank(&self, query: &Query) -> Option<Ranking> {
        Some(self.search.rank(query.text.as_deref()?, query.min_score).await)
    }

    pub async fn list(&self, query: &Query, caller: &Caller, cursor: Option<&Cursor>, limit: usize) -> Page {
        let ranking = self.rank(query).await;
        self.read().page(&query.filter, ranking.as_ref(), caller, cursor, limit)
    }

    /// Other agents with cards like this one's, most alike first.
    pub async fn similar(&self, agent: &Agent, caller: &Caller, limit: usize) -> Vec<Found> {
        let Some(&document) = agent.shown.document.get() else { return Vec::new() };
        let mut ranking = self.search.similar(document).await;
        ranking.hits.retain(|hit| agent.editions().all(|own| own.document.get() != Some(&hit.doc)));
        self.read().page(&Filter::default(), Some(&ranking), caller, None, limit).items
    }
}

impl State {
    /// Every agent that matches, in no order. With a ranking, only those that it has.
    pub fn matches<'a>(
        &'a self,
        filter: &'a Filter,
        ranking: Option<&Ranking>,
        caller: &'a Caller,
    ) -> Vec<Scored<'a>> {
        let Some(ranking) = ranking else {
            return filter
                .apply(&self.agents, caller)
                .map(|agent| Scored { agent, score: 0.0, document: None })
                .collect();
        };
        let (mut found, mut several_cards) = (Vec::with_capacity(ranking.hits.len()), Vec::new());
        for &Hit { doc, score } in &ranking.hits {
            let Some(agent) = self.agents.with_document(doc) else { continue };
            let scored = Scored { agent, score, document: Some(doc) };
            if agent.instances.len() > 1 {
                several_cards.extend(filter.matches_with(agent, caller, is_document(doc)).then_some(scored));
            } else if filter.matches(agent, caller) {
                found.push(scored);
            }
        }
        several_cards.sort_by(|a, b| b.score.total_cmp(&a.score));
        let mut seen = HashSet::default();
        found.extend(several_cards.into_iter().filter(|scored| seen.insert(&scored.agent.id)));
        found
    }

    pub fn page(
        &self,
        filter: &Filter,
        ranking: Option<&Ranking>,
        caller: &Caller,
        cursor: Option<&Cursor>,
        limit: usize,
    ) -> Page {
        if ranking.is_some() || !filter.terms.is_empty() {
            return self.page_of(self.matches(filter, ranking, caller), ranking, cursor, limit);
        }
        self.page_of_all(caller, cursor.map_or("", |cursor| cursor.last().as_str()), 0, limit)
    }

    /// Leaves out the ids up to `after`, and `skip` more. The index has all agents in order, so this needs no scan.
    pub(super) fn page_of_all(&self, caller: &Caller, after: &str, skip: usize, limit: usize) -> Page {
        let rest = self.agents.after(after).filter(|agent| caller.sees(agent)).skip(skip);
        let first = rest.take(limit + 1).map(|agent| Scored { agent, score: 0.0, document: None }).collect();
        Page { total: self.agents.count(caller), ..self.page_of(first, None, None, limit) }
    }

    /// The page of `matches` that follows `cursor`.
    pub fn page_of(
        &self,
        mut matches: Vec<Scored>,
        ranking: Option<&Ranking>,
        cursor: Option<&Cursor>,
        limit: usize,
    ) -> Page {
        let total = matches.len();
        if let Some(cursor) = cursor {
            cursor.skip_listed(&mut matches, ranking.is_some());
        }
        let order = |a: &Scored, b: &Scored| a.order(b.score, &b.agent.id);
        if matches.len() > limit {
            matches.select_nth_unstable_by(limit, order);
            matches.truncate(limit + 1);
        }
        matches.sort_unstable_by(order);
        let following = matches.split_off(limit.min(matches.len()));
        let next = matches.last().zip(following.first()).map(|(last, next)| Cursor::between(last, next));
        let items = matches.iter().map(|scored| found(scored, ranking)).collect();
        Page { items, total, next, revision: self.revision }
    }
}

fn is_document(document: DocId) -> impl Fn(&Edition) -> bool {
    move |edition| edition.document.get() == Some(&document)
}

fn found(scored: &Scored, ranking: Option<&Ranking>) -> Found {
    Found {
        agent: scored.agent.clone(),
        score: ranking.map(|_| scored.score),
        matched_skills: ranking
            .zip(scored.edition())
            .map(|(ranking, edition)| matched_skills(ranking, edition))
            .unwrap_or_default(),
    }
}

pub(super) fn matched_skills(ranking: &Ranking, edition: &Edition) -> Vec<CompactString> {
    let positions = edition.document.get().map(|&document| ranking.matched_skills(document, &edition.card));
    positions.into_iter().flatten().filter_map(|at| Some(edition.card.skills.get(at)?.id.clone())).collect()
}
