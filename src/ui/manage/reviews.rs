//! The claims that wait for review, and the agents that are blocked.

use actix_web::ResponseError;
use actix_web::http::StatusCode;
use askama::Template;

use super::{comparison, settings};
use crate::app::{ReviewDecision, Submitted};
use crate::http::{HttpResult, agent_id};
use crate::model::{AgentId, Block, Code, Problem, ReviewState, Role};
use crate::ui::actions::{conclude, is_stale};
use crate::ui::form::Form;
use crate::ui::links::Listing;
use crate::ui::visit::{Visit, html};
use crate::ui::visitor::Visitor;
use crate::ui::wording;

const PAGE_SIZE: usize = 20;

#[derive(Template)]
#[template(path = "manage/reviews.html")]
struct ReviewsPage<'a> {
    visit: &'a Visitor,
    submitted: Vec<Submitted>,
    more_submitted: Option<String>,
    blocks: Vec<(String, Block)>,
    more_blocks: Option<String>,
}

/// One agent's claims.
#[derive(Template)]
#[template(path = "manage/review.html")]
struct ReviewPage<'a> {
    visit: &'a Visitor,
    id: AgentId,
    submitted: Vec<Submitted>,
    /// The decision that was refused, and why.
    form: Form,
    problem: Option<Problem>,
}

/// What follows a decision. It has no button, since the second click of a double click lands on it.
#[derive(Template)]
#[template(path = "manage/decided.html")]
struct DecidedPage<'a> {
    visit: &'a Visitor,
    id: AgentId,
    has_more: bool,
}

pub async fn show(visit: &Visit) -> HttpResult {
    let (app, caller, listing) = (&visit.app, &visit.caller, Listing::of(visit));
    let named = |name| {
        let id = Some(listing.get(name)).filter(|id| !id.is_empty());
        id.map(|id| id.parse::<AgentId>().map_err(|remedy| Problem::invalid(name, id, remedy))).transpose()
    };
    if let Some(id) = named("agent")? {
        return show_agent(visit, id, Form::default(), None).await;
    }
    if let Some(id) = named("decided")? {
        let has_more = !app.reviews(caller, ReviewState::Waiting, String::new(), 1).await?.items.is_empty();
        return visit.show(&DecidedPage { visit, id, has_more });
    }
    let waiting = app.reviews(caller, ReviewState::Waiting, listing.get("after").into(), PAGE_SIZE).await?;
    let blocks = app.blocks(caller, listing.get("blocksAfter").into(), PAGE_SIZE).await?;
    let more_submitted = waiting.next.map(|next| listing.with("after", &next));
    let more_blocks = blocks.next.map(|next| listing.with("blocksAfter", &next));
    let weight = waiting.items.iter().map(|item| item.agent.newest.size()).sum();
    let (submitted, blocks) = (waiting.items, blocks.items);
    let render =
        move |visit: &Visitor| html(&ReviewsPage { visit, submitted, more_submitted, blocks, more_blocks });
    visit.show_large(weight, render).await
}

async fn show_agent(visit: &Visit, id: AgentId, form: Form, problem: Option<Problem>) -> HttpResult {
    let submitted = visit.app.claims(&visit.caller, &id).await?;
    let status = problem.as_ref().map_or(StatusCode::OK, Problem::status_code);
    let weight = submitted.iter().map(|item| item.agent.newest.size()).sum();
    visit
        .render_large(status, weight, move |visit| html(&ReviewPage { visit, id, submitted, form, problem }))
        .await
}

pub async fn decide(visit: &Visit, form: &Form) -> HttpResult {
    let approves = match form.get("decision") {
        "approve" => true,
        "reject" => false,
        _ => return Err(Problem::new(Code::INVALID_BODY, "Choose Approve or Reject.")),
    };
    let answer = ReviewDecision {
        digest: form.get("digest").into(),
        approves,
        reason: form.filled("reason").map(Into::into),
    };
    let id = agent_id(&visit.request)?;
    let problem = match visit.app.review(&visit.caller, &id, answer, form.seen()).await {
        Ok(_) => return Ok(visit.redirect(&decided(&id))),
        Err(problem) if is_stale(&problem) => {
            let detail = "Nothing was done: these claims have been decided or replaced since you saw them. \
                          This is their present state.";
            Problem::new(problem.code, detail)
        }
        Err(problem) if problem.code == Code::INVALID_PARAMETER => wording::for_form(problem),
        Err(problem) => return Err(problem),
    };
    show_agent(visit, id, form.clone(), Some(problem)).await
}

/// Its form is a part of the settings page.
pub async fn block(visit: &Visit, form: &Form) -> HttpResult {
    let (id, reason) = (agent_id(&visit.request)?, form.filled("reason").map(Into::into));
    visit.caller.require_unbound_admin()?;
    let outcome = visit.app.block(&visit.caller, id.clone(), reason, form.seen_in("seen.block")).await;
    let notice = outcome.map(|warning| if warning.is_some() { "silent" } else { "saved" });
    settings::conclude(visit, form, &id, "block", notice).await
}

/// A block outlives its agent, so there may be no agent's page to go back to.
pub async fn unblock(visit: &Visit, form: &Form) -> HttpResult {
    let id = agent_id(&visit.request)?;
    visit.caller.require_unbound_admin()?;
    let outcome = visit.app.unblock(&visit.caller, id.clone(), form.seen_in("seen.block")).await;
    match form.get("subject") {
        "block" => settings::conclude(visit, form, &id, "block", outcome.map(|()| "saved")).await,
        _ => conclude(visit, outcome, &decided(&id), "/manage/reviews"),
    }
}

fn decided(id: &AgentId) -> String {
    format!("/manage/reviews?decided={id}#saved")
}

impl ReviewPage<'_> {
    fn typed_reason(&self) -> &str {
        self.form.get("reason")
    }
}

impl ReviewsPage<'_> {
    fn typed_reason(&self) -> &str {
        ""
    }
}
