//! Agents as the API shows them.

use compact_str::CompactString;
use serde::{Serialize, Serializer};
use serde_json::Value;
use utoipa::ToSchema;

use super::card_url::CardUrl;
use super::gateway_url::{GatewayUrl, GatewayUrls};
use super::instance::{CheckView, InstanceView};
use super::{BlockView, DeprecationView, OverlayView, ProbeView, ReviewView, TrafficView};
use crate::card::signature::{SignatureReport, SignatureStatus};
use crate::card::{self, AuthKind, AuthRequirement, Dialect, Skill, Texts, Warning};
use crate::catalog::{Found, Prefer, Representative, Routings};
use crate::model::{
    Agent, AgentId, Caller, Callers, Ejections, Health, Kind, Quarantine, Time, ToolCallers, Visibility,
};

/// An agent in a listing or an event.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentItem<'a> {
    #[schema(value_type = AgentId)]
    id: &'a AgentId,
    kind: Kind,
    #[schema(example = "Order Desk")]
    display_name: &'a str,
    #[schema(example = "Looks up orders and their delivery.")]
    description: &'a str,
    /// As the card or the overlay writes it.
    #[schema(example = "1.4.0")]
    version: &'a str,
    health: Health,
    /// Whether all of its instances are drained, so that it is not handed out whatever its health.
    drained: bool,
    #[schema(value_type = Vec<AuthKind>)]
    auth: &'a [AuthKind],
    #[serde(serialize_with = "skills")]
    #[schema(value_type = Vec<SkillItem>)]
    skills: &'a [Skill],
    visibility: Visibility,
    /// Whether a trusted key signed the card.
    verified: bool,
    /// Its own, or else its namespace's.
    #[serde(skip_serializing_if = "Option::is_none")]
    owner: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    contact: Option<&'a str>,
    /// Only while it is handed to nobody, and found only in its namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    standing: Option<Quarantine>,
    /// It may cover only some of its versions.
    #[serde(skip_serializing_if = "Option::is_none")]
    deprecation: Option<DeprecationView>,
    #[serde(skip_serializing_if = "Option::is_none")]
    traffic: Option<TrafficView>,
    /// Where any A2A client can call the agent. Only while the gateway is on.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    gateway_url: Option<GatewayUrl<'a>>,
    /// Where any MCP client can use it. Only for an MCP server, while the gateway is on.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    mcp_url: Option<GatewayUrl<'a>>,
    /// Only with `q`. From 0 to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    score: Option<f32>,
    /// Only with `q`. How likely this agent is the right one, from 0 to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    confidence: Option<f32>,
    /// Only with `q`. Skill ids, best first.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<String>>)]
    matched_skills: Option<&'a [CompactString]>,
    /// Only in `nearest`: it is below the cut-off, and may not do what was asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    uncertain: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct SkillItem<'a> {
    #[schema(example = "query_order")]
    id: &'a str,
    #[schema(example = "Query order")]
    name: &'a str,
    description: &'a str,
    #[schema(value_type = Vec<String>)]
    tags: &'a Texts,
}

fn skills<S: Serializer>(skills: &&[Skill], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(skills.iter().map(|s| SkillItem {
        id: &s.id,
        name: &s.name,
        description: &s.description,
        tags: &s.tags,
    }))
}

impl<'a> AgentItem<'a> {
    pub fn new(agent: &'a Agent, gateway: &'a GatewayUrls) -> Self {
        Self::represented(agent, &Representative::of(agent), gateway)
    }

    fn represented(agent: &'a Agent, by: &Representative<'a>, gateway: &'a GatewayUrls) -> Self {
        let card = &by.edition.card;
        Self {
            id: &agent.id,
            kind: agent.record.kind,
            display_name: &card.name,
            description: &card.description,
            version: &card.version,
            health: by.health(),
            drained: by.is_drained(),
            auth: &by.edition.auth,
            skills: &card.skills,
            visibility: agent.record.visibility,
            verified: by.edition.signature().status == SignatureStatus::Verified,
            owner: agent.owner(),
            contact: agent.contact(),
            standing: agent.quarantine(),
            deprecation: agent.record.governance().deprecation.as_ref().map(Into::into),
            traffic: agent.record.governance().traffic.as_ref().map(Into::into),
            gateway_url: gateway.of(&agent.id),
            mcp_url: gateway.for_mcp(agent),
            score: None,
            confidence: None,
            matched_skills: None,
            uncertain: None,
        }
    }

    pub fn nearest(found: &'a Found, gateway: &'a GatewayUrls) -> Self {
        Self { uncertain: Some(true), ..Self::found(found, gateway) }
    }

    pub fn found(found: &'a Found, gateway: &'a GatewayUrls) -> Self {
        let matched_skills = found.score.map(|_| found.matched_skills.as_slice());
        Self {
            score: found.score,
            confidence: found.confidence,
            matched_skills,
            ..Self::new(&found.agent, gateway)
        }
    }
}

/// All that is known of an agent.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentDetail<'a> {
    #[serde(flatten)]
    item: AgentItem<'a>,
    /// In A2A 1.0.
    #[schema(value_type = Object)]
    card: Value,
    #[schema(value_type = String)]
    card_url: CardUrl<'a>,
    /// The generation in which the card was written.
    #[schema(example = "0.3")]
    generation: &'a str,
    /// Alternatives. Each needs all of its schemes.
    auth_requirements: Vec<AuthRequirement>,
    #[schema(value_type = SignatureReport)]
    signature: &'a SignatureReport,
    #[schema(value_type = Vec<Warning>)]
    warnings: &'a [Warning],
    /// That of the instance whose health the agent shows.
    check: Option<CheckView>,
    /// Newest version first.
    instances: Vec<InstanceView<'a>>,
    /// Absent for an agent that is probed as all are.
    #[serde(skip_serializing_if = "Option::is_none")]
    probe: Option<ProbeView>,
    /// What its owner has laid over its cards. All other fields already include it.
    #[serde(skip_serializing_if = "Option::is_none")]
    overlay: Option<OverlayView>,
    /// Which of `owner` and `contact` are its namespace's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    inherited: Vec<&'static str>,
    /// The namespaces that may call it through the gateway. This and the next three are for its own namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<String>>)]
    callers: Option<&'a Callers>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<std::collections::BTreeMap<String, Vec<String>>>)]
    tool_callers: Option<&'a ToolCallers>,
    /// Its claims that wait for review, or were rejected.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    reviews: Vec<ReviewView<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    block: Option<BlockView<'a>>,
    /// For an agent from another catalogue, its identifier there.
    #[serde(skip_serializing_if = "Option::is_none")]
    identifier: Option<&'a str>,
    #[schema(value_type = String, format = DateTime)]
    created_at: Time,
    #[schema(value_type = String, format = DateTime)]
    updated_at: Time,
}

impl<'a> AgentDetail<'a> {
    pub fn new(
        agent: &'a Agent,
        ejections: &Ejections,
        caller: &Caller,
        prefer: &Prefer,
        public_url: &'a str,
        gateway: &'a GatewayUrls,
    ) -> Self {
        let (by, routings) = (Representative::nearest(agent, prefer), Routings::of(agent, prefer));
        let (own, is_member) = (agent.record.governance(), caller.belongs_to(agent.id.namespace()));
        let reviews = Vec::from_iter(agent.unapproved_claims().filter_map(|it| ReviewView::new(agent, it)));
        let inherited = [("owner", agent.owner(), &own.owner), ("contact", agent.contact(), &own.contact)];
        let inherited = inherited.into_iter().filter(|(_, shown, own)| shown.is_some() && own.is_none());
        Self {
            item: AgentItem::represented(agent, &by, gateway),
            card: card::render(&by.served_card(), Dialect::V1).card,
            card_url: CardUrl { public_url, agent: &agent.id, instance: None },
            generation: by.edition.generation.as_str(),
            auth_requirements: by.edition.card.auth_requirements(),
            signature: by.edition.signature(),
            warnings: &by.edition.warnings,
            check: by
                .instance
                .zip(by.endpoint)
                .and_then(|(instance, endpoint)| CheckView::new(instance, &endpoint)),
            instances: agent
                .instances
                .iter()
                .map(|instance| InstanceView::new(agent, instance, &routings, ejections, caller, public_url))
                .collect(),
            probe: agent.record.probe.as_deref().map(Into::into),
            overlay: agent
                .record
                .overlay
                .as_deref()
                .filter(|_| is_member || (reviews.is_empty() && caller.hidden_tools(agent).is_empty()))
                .map(Into::into),
            inherited: inherited.map(|(field, ..)| field).collect(),
            callers: own.callers.as_ref().filter(|_| is_member),
            tool_callers: own.tool_callers.as_ref().filter(|_| is_member),
            reviews: if is_member { reviews } else { Vec::new() },
            block: own.block.as_ref().map(Into::into),
            identifier: agent.record.identifier.as_deref(),
            created_at: agent.record.created_at,
            updated_at: agent.record.updated_at,
        }
    }
}
