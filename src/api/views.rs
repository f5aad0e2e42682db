//! Agents and instances as the API shows them.

use std::fmt;

use compact_str::CompactString;
use serde::{Serialize, Serializer};
use serde_json::Value;
use utoipa::ToSchema;

use crate::card::signature::{SignatureReport, SignatureStatus};
use crate::card::{self, AuthKind, AuthRequirement, Dialect, Skill, Warning};
use crate::catalog::Found;
use crate::model::{
    Agent, AgentId, Caller, Endpoint, Health, Instance, Kind, Labels, Rank, Time, Visibility,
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
    /// As the card writes it.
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
    /// Only with `q`. From 0 to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    score: Option<f32>,
    /// Only with `q`. Skill ids, best first.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<String>>)]
    matched_skills: Option<&'a [CompactString]>,
}

#[derive(Serialize, ToSchema)]
struct SkillItem<'a> {
    #[schema(example = "query_order")]
    id: &'a str,
    #[schema(example = "Query order")]
    name: &'a str,
    description: &'a str,
    #[schema(value_type = Vec<String>)]
    tags: &'a [CompactString],
}

fn skills<S: Serializer>(skills: &&[Skill], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(skills.iter().map(|s| SkillItem {
        id: &s.id,
        name: &s.name,
        description: &s.description,
        tags: &s.tags,
    }))
}

impl<'a> From<&'a Agent> for AgentItem<'a> {
    fn from(agent: &'a Agent) -> Self {
        let card = &agent.shown.card;
        Self {
            id: &agent.id,
            kind: agent.record.kind,
            display_name: &card.name,
            description: &card.description,
            version: &card.version,
            health: agent.health(),
            drained: agent.is_drained(),
            auth: &agent.shown.auth,
            skills: &card.skills,
            visibility: agent.record.visibility,
            verified: agent.shown.signature.status == SignatureStatus::Verified,
            score: None,
            matched_skills: None,
        }
    }
}

impl<'a> From<&'a Found> for AgentItem<'a> {
    fn from(found: &'a Found) -> Self {
        let matched_skills = found.score.map(|_| found.matched_skills.as_slice());
        Self { score: found.score, matched_skills, ..Self::from(&*found.agent) }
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
    /// For an agent from another catalogue, its identifier there.
    #[serde(skip_serializing_if = "Option::is_none")]
    identifier: Option<&'a str>,
    #[schema(value_type = String, format = DateTime)]
    created_at: Time,
    #[schema(value_type = String, format = DateTime)]
    updated_at: Time,
}

impl<'a> AgentDetail<'a> {
    pub fn new(agent: &'a Agent, caller: &Caller, public_url: &'a str) -> Self {
        let best = agent.instances.iter().min_by_key(|instance| (instance.record.drained, instance.rank));
        Self {
            item: agent.into(),
            card: card::render(&agent.served_card(), Dialect::V1).card,
            card_url: CardUrl { public_url, agent: &agent.id, instance: None },
            generation: agent.shown.generation.as_str(),
            auth_requirements: agent.shown.card.auth_requirements(),
            signature: &agent.shown.signature,
            warnings: &agent.shown.warnings,
            check: best.and_then(|instance| CheckView::new(instance, &instance.best_endpoint()?)),
            instances: agent
                .instances
                .iter()
                .map(|instance| InstanceView::new(agent, instance, caller, public_url))
                .collect(),
            identifier: agent.record.identifier.as_deref(),
            created_at: agent.record.created_at,
            updated_at: agent.record.updated_at,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Instance)]
struct InstanceView<'a> {
    id: &'a str,
    /// That of its best interface.
    url: &'a str,
    version: &'a str,
    health: Health,
    check: Option<CheckView>,
    drained: bool,
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    labels: &'a Labels,
    /// The length of its lease.
    #[schema(example = "30s")]
    ttl: Option<String>,
    /// Whether a source keeps it up to date, and not a push.
    crawled: bool,
    /// That source, for those who may see it.
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<&'a str>,
    interfaces: Vec<InterfaceView<'a>>,
    /// Names its card among the agent's revisions.
    digest: &'a str,
    /// Where the card came from, for the namespace's own callers.
    #[serde(skip_serializing_if = "Option::is_none")]
    card_source: Option<&'a str>,
    #[schema(value_type = String)]
    card_url: CardUrl<'a>,
    #[schema(value_type = String, format = DateTime)]
    registered_at: Time,
}

impl<'a> InstanceView<'a> {
    fn new(agent: &'a Agent, instance: &'a Instance, caller: &Caller, public_url: &'a str) -> Self {
        let (record, best) = (&instance.record, instance.best_endpoint());
        let is_insider = caller.belongs_to(agent.id.namespace());
        Self {
            id: &record.id,
            url: best.map_or("", |endpoint| &endpoint.interface.url),
            version: &instance.edition.card.version,
            health: instance.rank.health(),
            check: best.and_then(|endpoint| CheckView::new(instance, &endpoint)),
            drained: record.drained,
            labels: &record.labels,
            ttl: record.ttl.map(|ttl| humantime::format_duration(ttl).to_string()),
            crawled: record.owner.is_some(),
            source: record.owner.as_ref().filter(|_| is_insider).map(|owner| owner.source.as_str()),
            interfaces: instance.endpoints().map(|endpoint| InterfaceView::new(instance, endpoint)).collect(),
            digest: &record.card.digest,
            card_source: record.card.base.as_ref().filter(|_| is_insider).map(|base| base.as_str()),
            card_url: CardUrl { public_url, agent: &agent.id, instance: Some(&record.id) },
            registered_at: record.registered_at,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Interface)]
struct InterfaceView<'a> {
    url: &'a str,
    #[schema(example = "JSONRPC")]
    binding: &'a str,
    /// The version that works.
    #[schema(example = "1.0")]
    protocol_version: &'a str,
    /// Only where the card claims another version.
    #[serde(skip_serializing_if = "Option::is_none")]
    claimed_version: Option<&'a str>,
    health: Health,
    check: Option<CheckView>,
}

impl<'a> InterfaceView<'a> {
    fn new(instance: &Instance, endpoint: Endpoint<'a>) -> Self {
        let (interface, protocol_version) = (endpoint.interface, endpoint.protocol_version());
        Self {
            url: &interface.url,
            binding: interface.binding.as_str(),
            protocol_version,
            claimed_version: Some(interface.protocol_version.as_str())
                .filter(|claimed| *claimed != protocol_version),
            health: endpoint.rank.health(),
            check: CheckView::new(instance, &endpoint),
        }
    }
}

/// The latest probe.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Check)]
pub struct CheckView {
    #[schema(example = "GetTask: task not found (-32001)")]
    pub evidence: String,
    pub latency_ms: Option<f32>,
    #[schema(value_type = String, format = DateTime)]
    pub at: Time,
    /// Whether the answer was A2A's own.
    pub confirmed: bool,
    /// Present where the endpoint asked for credentials, and so showed only that it is there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unconfirmed: Option<bool>,
    /// In a row. The third makes an endpoint `down`.
    pub failures: u32,
    /// Present while the registry seems cut off from most endpoints, and holds their last health.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stale: Option<bool>,
}

impl CheckView {
    /// `None` before the first probe.
    pub fn new(instance: &Instance, endpoint: &Endpoint) -> Option<Self> {
        if endpoint.interface.foreign_loopback {
            let evidence = "not probed: a loopback address in a card that came from another host".into();
            let at = instance.record.registered_at;
            return Some(Self {
                evidence,
                latency_ms: None,
                at,
                confirmed: false,
                unconfirmed: None,
                failures: 0,
                stale: None,
            });
        }
        instance.latest_check(endpoint).map(|check| Self {
            evidence: check.evidence,
            latency_ms: check.latency_ms,
            at: check.at,
            confirmed: matches!(check.rank, Rank::Confirmed | Rank::Degraded),
            unconfirmed: (check.rank == Rank::Unconfirmed).then_some(true),
            failures: check.failures,
            stale: check.stale.then_some(true),
        })
    }
}

/// Where the registry serves the card of an agent, or of one of its instances.
#[derive(Clone, Copy)]
pub struct CardUrl<'a> {
    pub public_url: &'a str,
    pub agent: &'a AgentId,
    pub instance: Option<&'a str>,
}

impl fmt::Display for CardUrl<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/v1/agents/{}", self.public_url, self.agent)?;
        if let Some(instance) = self.instance {
            write!(f, "/instances/{instance}")?;
        }
        f.write_str("/.well-known/agent-card.json")
    }
}

impl Serialize for CardUrl<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// An endpoint to call.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Resolved<'a> {
    #[schema(value_type = AgentId)]
    agent: &'a AgentId,
    #[schema(example = "orders-internal-5f0c1e9a")]
    instance: &'a str,
    #[schema(example = "https://orders.internal/a2a")]
    url: &'a str,
    #[schema(example = "JSONRPC")]
    binding: &'a str,
    /// The version that works, which is not always the one that the card claims.
    #[schema(example = "1.0")]
    protocol_version: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<&'a str>,
    #[schema(example = "1.4.0")]
    version: &'a str,
    health: Health,
    #[schema(value_type = Vec<AuthKind>)]
    auth: &'a [AuthKind],
    #[schema(value_type = String)]
    card_url: CardUrl<'a>,
    /// Only with `q`.
    #[serde(skip_serializing_if = "Option::is_none")]
    score: Option<f32>,
    /// Only with `q`. Skill ids, best first.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<String>>)]
    matched_skills: Option<Vec<CompactString>>,
}

impl<'a> Resolved<'a> {
    pub fn new(target: &crate::catalog::Target<'a>, public_url: &'a str) -> Self {
        let (instance, interface) = (target.instance, target.endpoint.interface);
        Self {
            agent: &target.agent.id,
            instance: instance.id(),
            url: &interface.url,
            binding: interface.binding.as_str(),
            protocol_version: target.endpoint.protocol_version(),
            tenant: interface.tenant.as_deref(),
            version: &instance.edition.card.version,
            health: target.endpoint.rank.health(),
            auth: &instance.edition.auth,
            card_url: CardUrl { public_url, agent: &target.agent.id, instance: Some(instance.id()) },
            score: target.score,
            matched_skills: target.matched_skills(),
        }
    }
}
