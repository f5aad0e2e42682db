//! The capability map.

use askama::Template;

use super::links::{Chip, Listing, Pager, Window};
use super::visit::Visit;
use crate::api::{Params, Reply};
use crate::catalog::SkillSummary;
use crate::model::fold;

const SHOWN_AGENTS: usize = 3;

#[derive(Template)]
#[template(path = "skills.html")]
struct SkillsPage<'a> {
    visit: &'a Visit,
    listing: &'a Listing<'a>,
    chips: Vec<Chip<'a>>,
    /// Each with its healthiest agent first.
    rows: Vec<SkillSummary<'a>>,
    total: usize,
    /// How many of them have no healthy agent.
    gaps: usize,
    only_gaps: bool,
    pager: Pager,
}

pub async fn show(visit: &Visit) -> Reply {
    let mut params = Params::of(&visit.request);
    let (query, window) = (params.query()?, Window::read(&mut params, 50)?);
    let only_gaps =
        params.with("gaps", |text| text.parse().map_err(|_| "use true or false"))?.unwrap_or(false);
    params.finish()?;
    if let Some(reply) = visit.unchanged(|_| true) {
        return Ok(reply);
    }
    let map = visit.services.catalog.skill_map(&query.filter, &visit.caller);
    let mut skills = map.skills();
    if let Some(text) = query.text.as_deref().map(fold) {
        let has_text = |name: &str| fold(name).contains(text.as_str());
        skills.retain(|row| has_text(&row.skill.id) || has_text(&row.skill.name));
    }
    let (total, gaps) = (skills.len(), skills.iter().filter(|row| row.healthy() == 0).count());
    skills.retain(|row| !only_gaps || row.healthy() == 0);
    let listing = &Listing::of(visit);
    let pager = window.pager(listing, skills.len());
    let mut rows: Vec<_> = skills.into_iter().skip(window.skip()).take(window.size).collect();
    rows.iter_mut().for_each(|row| row.agents.sort_by_key(|(_, health)| *health));
    visit.show(&SkillsPage { visit, listing, chips: listing.chips(), rows, total, gaps, only_gaps, pager })
}
