//! The capability map.

use actix_web::HttpRequest;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::Serialize;
use utoipa::ToSchema;

use super::openapi::Filters;
use super::{Params, Reader, Reply, Shared, ok};
use crate::catalog::SkillSummary;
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
pub async fn skills(Reader(caller): Reader, services: Shared, request: HttpRequest) -> Reply {
    let mut params = Params::of(&request);
    let (filter, limit) = (params.filter()?, params.limit(200, 1000)?);
    let after = params.with("cursor", decode_cursor)?.unwrap_or_default();
    params.finish()?;
    let map = services.catalog.skill_map(&filter, &caller);
    let all = map.skills();
    let rest = &all[all.partition_point(|summary| summary.key.as_str() <= after.as_str())..];
    let page = &rest[..rest.len().min(limit)];
    let next_cursor =
        page.last().filter(|_| rest.len() > limit).map(|last| BASE64_URL_SAFE_NO_PAD.encode(&last.key));
    ok(&SkillPage {
        items: page.iter().map(Into::into).collect(),
        total: all.len(),
        next_cursor,
        revision: map.revision,
    })
}

fn decode_cursor(text: &str) -> Result<String, &'static str> {
    let key = BASE64_URL_SAFE_NO_PAD.decode(text).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    key.ok_or("use the `nextCursor` of the page before, unchanged")
}
