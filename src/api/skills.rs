//! The capability map.

use actix_web::HttpRequest;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::Serialize;
use utoipa::ToSchema;

use super::parameters::Filters;
use crate::app::{PageBudget, SkillSummary};
use crate::http::{HttpResult, Params, Reader, SharedApp, encode, ok_encoded};
use crate::model::{AgentId, Health, Revision};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct SkillPage<'a> {
    items: Vec<SkillEntry<'a>>,
    total: usize,
    next_cursor: Option<String>,
    #[schema(value_type = String, example = "5f0c1e9a7b3d4c21-42")]
    revision: Revision,
}

#[derive(Serialize, ToSchema)]
struct SkillEntry<'a> {
    #[schema(example = "query_order")]
    id: &'a str,
    #[schema(example = "Query order")]
    name: &'a str,
    description: &'a str,
    agents: Vec<SkillHolder<'a>>,
    /// How many of the agents have a healthy instance with the skill in rotation.
    healthy: usize,
}

#[derive(Serialize, ToSchema)]
struct SkillHolder<'a> {
    #[schema(value_type = AgentId)]
    id: &'a AgentId,
    health: Health,
}

impl<'a> From<&'a SkillSummary<'a>> for SkillEntry<'a> {
    fn from(summary: &'a SkillSummary<'a>) -> Self {
        let skill = summary.skill;
        let agents =
            summary.agents.iter().map(|&(agent, health)| SkillHolder { id: &agent.id, health }).collect();
        Self {
            id: &skill.id,
            name: &skill.name,
            description: &skill.description,
            agents,
            healthy: summary.healthy(),
        }
    }
}

impl SkillEntry<'_> {
    fn weight(&self) -> usize {
        let holders = self.agents.iter().map(|holder| holder.id.as_str().len() + 32).sum::<usize>();
        64 + self.id.len() + self.name.len() + self.description.len() + holders
    }
}

/// Map skills to agents
///
/// Every skill of the agents that match. Ids that differ only in case and separators are one skill.
#[utoipa::path(
    get, path = "/v1/skills", tag = "Lookup", operation_id = "listSkills",
    params(
        Filters,
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000, description = "200 by default"),
        ("cursor" = Option<String>, Query, description = "The `nextCursor` of the page before"),
    ),
    responses((status = 200, description = "A page, by id", body = SkillPage)),
)]
pub async fn skills(Reader(caller): Reader, app: SharedApp, request: HttpRequest) -> HttpResult {
    let mut params = Params::of(&request);
    let (filter, limit) = (params.filter()?, params.limit(200, 1000)?);
    let after = params.with("cursor", decode_cursor)?.unwrap_or_default();
    params.finish()?;
    let body = app.skill_map(&caller, filter, move |all, revision| {
        let rest = &all[all.partition_point(|summary| summary.key.as_str() <= after.as_str())..];
        let mut budget = PageBudget::default();
        let items = rest.iter().take(limit).map(SkillEntry::from);
        let items = Vec::from_iter(items.take_while(|item| budget.admits(item.weight())));
        let last = rest[..items.len()].last().filter(|_| rest.len() > items.len());
        let next_cursor = last.map(|last| BASE64_URL_SAFE_NO_PAD.encode(&last.key));
        encode(&SkillPage { items, total: all.len(), next_cursor, revision })
    });
    ok_encoded(body.await?)
}

fn decode_cursor(text: &str) -> Result<String, &'static str> {
    let key = BASE64_URL_SAFE_NO_PAD.decode(text).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    key.ok_or("use the `nextCursor` of the page before, unchanged")
}
