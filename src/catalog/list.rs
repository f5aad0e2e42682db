//! Listing and searching, a page at a time.

use std::cmp::Ordering;
use std::sync::Arc;

use compact_str::CompactString;

use super::index::slot_of;
use super::{Budget, Catalog, Cursor, Filter, Lookup, OverBudget, Prefer, Representative};
use crate::model::{Agent, AgentId, Caller, Edition, Problem, Revision};
use crate::search::{DocId, Ranking};

const LONGEST_TEXT: usize = 4000;
/// A card answers a text about as well as its agent's best if it has this share of the score.
const NEAR_BEST_CARD: f32 = 0.8;

/// What every door turns a request into.
#[derive(Clone, Debug, Default)]
pub struct Query {
    pub filter: Filter,
    pub text: Option<String>,
    /// In place of the default cut-off.
    pub min_score: Option<f32>,
    /// Leaves out the results for `text` that are less likely to be the right one.
    pub min_confidence: Option<f32>,
    /// In place of the query's own rotation, so that a conversation stays on one side of an agent's `traffic`.
    pub turn: Option<u64>,
    /// In place of the node's `prefer`.
    pub prefer: Option<Prefer>,
}

impl Query {
    /// Takes `q`, `minScore`, `minConfidence` or a filter as a user wrote it. Returns false for any other `name`.
    pub fn add(&mut self, name: &str, value: &str) -> Result<bool, Problem> {
        let fraction = || {
            let number = value.parse().ok().filter(|number| (0.0..=1.0).contains(number));
            number.ok_or_else(|| Problem::invalid(name, value, "use a number from 0 to 1"))
        };
        match name {
            "q" => {
                Self::check_text(name, value)?;
                self.text = Some(value.trim().to_owned()).filter(|text| !text.is_empty());
            }
            "minScore" => self.min_score = Some(fraction()?),
            "minConfidence" => self.min_confidence = Some(fraction()?),
            _ => return self.filter.add(name, value),
        }
        Ok(true)
    }

    /// Adds a comma list of labels to those that it prefers. With an empty list it prefers none.
    pub fn add_prefer(&mut self, list: &str) -> Result<(), Problem> {
        let prefer = self.prefer.take().unwrap_or_default().followed_by(list);
        self.prefer = Some(prefer.map_err(|remedy| Problem::invalid("prefer", list, remedy))?);
        Ok(())
    }

    /// Refuses a floor on confidence without a text. A script whose text came out empty would get any agent.
    pub fn check_floor(&self) -> Result<(), Problem> {
        match self.min_confidence.filter(|_| self.text.is_none()) {
            Some(floor) => {
                Err(Problem::invalid("minConfidence", &floor.to_string(), "give a task to search for too"))
            }
            None => Ok(()),
        }
    }

    /// Refuses a text that is too long to be a query.
    pub fn check_text(field: &str, text: &str) -> Result<(), Problem> {
        if text.chars().count() > LONGEST_TEXT {
            return Err(Problem::invalid(field, text, "shorten it to the limit of 4,000 characters"));
        }
        Ok(())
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
    /// Only for a text query. How likely this agent is the right one.
    pub confidence: Option<f32>,
    /// Ids, best first.
    pub matched_skills: Vec<CompactString>,
    /// The card that got the score.
    document: Option<DocId>,
    /// Where a text matched no skill and the agent has several instances: the cards that answer it best.
    pub(super) best_cards: Vec<DocId>,
}

impl Found {
    /// Whether [`Self::best_cards`] depends on the scores of other cards than its best.
    pub(super) fn needs_other_cards(&self) -> bool {
        let mut documents = self.agent.editions().flat_map(|edition| edition.document_ids());
        self.is_undecided() && documents.any(|own| Some(own) != self.document)
    }

    fn is_undecided(&self) -> bool {
        self.matched_skills.is_empty() && self.agent.instances.len() > 1
    }
}

impl Page {
    /// Leaves the items after the first `count` to the next page.
    pub fn end_after(&mut self, count: usize) {
        fn scored(found: &Found) -> Scored<'_> {
            Scored { agent: &found.agent, score: found.score.unwrap_or_default(), document: found.document }
        }
        if let Some([last, next, ..]) = self.items.get(count.saturating_sub(1)..) {
            self.next = Some(Cursor::between(&scored(last), &scored(next)));
            self.items.truncate(count.max(1));
        }
    }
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
        self.agent.editions().find(|own| own.document(document).is_some())
    }

    /// The ids of that card's skills that answer the text, best first.
    pub(super) fn matched_skills(&self, ranking: &Ranking) -> Vec<CompactString> {
        let of_card = |(edition, document): (&Arc<Edition>, _)| matched_skills(ranking, edition, document);
        self.edition().zip(self.document).map(of_card).unwrap_or_default()
    }

    /// Best first, then by id.
    pub(super) fn order(&self, score: f32, id: &AgentId) -> Ordering {
        score.total_cmp(&self.score).then_with(|| self.agent.id.cmp(id))
    }
}

impl Catalog {
    pub async fn list(
        &self,
        query: &Query,
        caller: &Caller,
        cursor: Option<&Cursor>,
        limit: usize,
    ) -> Result<Page, Problem> {
        let find = || self.page(query, caller, cursor.cloned(), limit);
        match find().await? {
            none if none.total == 0 && self.has_news_after(none.revision).await => find().await,
            page => Ok(page),
        }
    }

    pub(super) async fn page(
        &self,
        query: &Query,
        caller: &Caller,
        cursor: Option<Cursor>,
        limit: usize,
    ) -> Result<Page, Problem> {
        if let Some(text) = query.text.as_ref().filter(|_| cursor.is_none() && query.filter.is_empty()) {
            let question = self.search.question(text, query.min_score).await;
            let first_page = move |lookup: Lookup| lookup.first_page(question, limit);
            return self.unranked_on_pool(self.snapshot(), query, caller, first_page).await;
        }
        self.look_up(self.snapshot(), query, caller, move |lookup| lookup.page(cursor.as_ref(), limit)).await
    }

    /// The id of the card's skill that answers `text` best, if any does.
    pub async fn best_skill(&self, card: Arc<Edition>, text: &str) -> Result<Option<CompactString>, Problem> {
        let question = self.search.question(text, None).await;
        let best = move || {
            let ranking = question.rank(|hits| hits.retain(|hit| card.document(hit.doc).is_some()));
            let best = ranking.hits.iter().max_by(|a, b| a.score.total_cmp(&b.score)).map(|hit| hit.doc);
            matched_skills(&ranking, &card, best.or(card.document_ids().next())?).into_iter().next()
        };
        self.pool.run(best).await
    }

    /// Other agents with cards like this one's, most alike first.
    pub async fn similar(&self, agent: &Agent, caller: &Caller, limit: usize) -> Result<Vec<Found>, Problem> {
        let Some(document) = Representative::of(agent).edition.document_ids().next() else {
            return Ok(Vec::new());
        };
        self.search.until_whole().await;
        let (search, id, caller) = (self.search.clone(), agent.id.clone(), caller.clone());
        let alike = self.scan(move |state| {
            let mut ranking = search.similar(document);
            ranking
                .hits
                .retain(|hit| state.agents.with_document(hit.doc).is_some_and(|other| other.id != id));
            let (query, prefer, budget) = (&Query::default(), &Prefer::default(), &Budget::unlimited());
            let lookup = Lookup { state, query, caller: &caller, prefer, ranking: Some(&ranking), budget };
            lookup.page_of(lookup.agents_of(ranking.hits.iter()), None, limit).items
        });
        alike.await
    }
}

impl<'a> Lookup<'a> {
    /// Every agent that matches, in no order. With a ranking, only those that it has.
    pub fn matches(&self) -> Result<Vec<Scored<'a>>, OverBudget> {
        let Some(ranking) = self.ranking else {
            return Ok(self.filtered(&self.query.filter, usize::MAX)?.into_iter().map(unscored).collect());
        };
        self.budget.spend(ranking.hits.len())?;
        Ok(self.agents_of(ranking.hits.iter()))
    }

    /// The `limit` matches that follow `cursor`.
    pub fn page(&self, cursor: Option<&Cursor>, limit: usize) -> Result<Page, OverBudget> {
        if self.is_of_all() {
            return self.page_of_all(cursor.map_or("", |cursor| cursor.last().as_str()), 0, limit);
        }
        Ok(self.page_of(self.matches()?, cursor, limit))
    }

    /// Whether the query has neither a text nor a filter.
    pub(super) fn is_of_all(&self) -> bool {
        self.ranking.is_none() && self.query.filter.is_empty()
    }

    /// Leaves out the ids up to `after`, and `skip` more. The index has all agents in order, so this needs no scan.
    pub(super) fn page_of_all(&self, after: &str, skip: usize, limit: usize) -> Result<Page, OverBudget> {
        let mut seen = Vec::new();
        let mut rest = self.state.agents.after(after);
        while seen.len() <= skip.saturating_add(limit)
            && let Some(agent) = rest.next()
        {
            self.budget.spend(1)?;
            seen.extend(
                self.query.filter.matches(agent, self.caller).then(|| unscored(self.caller.view(agent))),
            );
        }
        seen.drain(..skip.min(seen.len()));
        Ok(Page { total: self.state.agents.count(self.caller), ..self.page_of(seen, None, limit) })
    }

    /// The page of `matches` that follows `cursor`.
    pub fn page_of(&self, mut matches: Vec<Scored>, cursor: Option<&Cursor>, limit: usize) -> Page {
        let ranking = self.ranking;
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
        let mut items = Vec::from_iter(matches.iter().map(|scored| found(scored, ranking)));
        ranking.inspect(|ranking| note_best_cards(&mut items, ranking));
        Page { items, total, next, revision: self.state.revision }
    }
}

fn unscored(agent: &Arc<Agent>) -> Scored<'_> {
    Scored { agent, score: 0.0, document: None }
}

fn found(scored: &Scored, ranking: Option<&Ranking>) -> Found {
    let confidence = ranking.and_then(|ranking| ranking.confidence(scored.score));
    Found {
        agent: scored.agent.clone(),
        score: ranking.map(|_| scored.score),
        confidence: confidence.map(|own| if scored.agent.is_withdrawn() { 0.0 } else { own }),
        document: scored.document,
        matched_skills: ranking.map(|ranking| scored.matched_skills(ranking)).unwrap_or_default(),
        best_cards: Vec::new(),
    }
}

fn note_best_cards(items: &mut [Found], ranking: &Ranking) {
    let undecided = items.iter_mut().filter(|it| it.is_undecided());
    let mut by_slot =
        foldhash::HashMap::from_iter(undecided.filter_map(|it| Some((slot_of(it.document?), it))));
    if by_slot.is_empty() {
        return;
    }
    for hit in &ranking.hits {
        if let Some(found) = by_slot.get_mut(&slot_of(hit.doc))
            && Some(hit.score) >= found.score.map(|best| NEAR_BEST_CARD * best)
        {
            found.best_cards.push(hit.doc);
        }
    }
    by_slot.into_values().for_each(|found| found.best_cards.sort_unstable());
}

/// `document` is one of those of `edition`.
pub(super) fn matched_skills(ranking: &Ranking, edition: &Edition, document: DocId) -> Vec<CompactString> {
    let Some(card) = edition.document(document) else { return Vec::new() };
    let positions = ranking.matched_skills(document, card).into_iter();
    positions.filter_map(|at| Some(card.skills.get(at)?.id.clone())).collect()
}
