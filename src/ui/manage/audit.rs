//! The audit trail.

use actix_web::ResponseError;
use actix_web::http::StatusCode;
use askama::Template;

use crate::app::AuditPage;
use crate::http::HttpResult;
use crate::model::{AuditEntry, AuditFilter, Problem, Role, time_or_date};
use crate::ui::links::Listing;
use crate::ui::visit::Visit;

const PAGE_SIZE: usize = 50;

#[derive(Template)]
#[template(path = "manage/audit.html")]
struct TrailPage<'a> {
    visit: &'a Visit,
    listing: &'a Listing<'a>,
    entries: Vec<AuditEntry>,
    older: Option<String>,
    problem: Option<Problem>,
}

pub async fn show(visit: &Visit) -> HttpResult {
    visit.caller.require_somewhere(Role::Admin)?;
    let listing = &Listing::of(visit);
    let (entries, older, problem) = match read(visit, listing).await {
        Ok(page) => (page.entries, page.next.map(|next| listing.with("before", &next.to_string())), None),
        Err(problem) => (Vec::new(), None, Some(problem)),
    };
    let status = problem.as_ref().map_or(StatusCode::OK, Problem::status_code);
    Ok(visit.render(status, &TrailPage { visit, listing, entries, older, problem }))
}

async fn read(visit: &Visit, listing: &Listing<'_>) -> Result<AuditPage, Problem> {
    let time = |text: &str| time_or_date(text).ok_or("use a date such as 2027-06-30");
    let agent = listing.parsed("agent", str::parse)?;
    let own = Some(visit.administered_namespace()).filter(|own| !own.is_empty() && agent.is_none());
    let filter = AuditFilter {
        namespace: listing.parsed("namespace", str::parse)?.or(own.map(Into::into)),
        agent,
        actor: listing.parsed("actor", str::parse)?,
        since: listing.parsed("since", time)?,
        until: listing.parsed("until", time)?,
    };
    visit.app.audit(&visit.caller, filter, listing.parsed("before", str::parse)?, PAGE_SIZE).await
}
