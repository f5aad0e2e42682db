//! What an owner sets on an agent, in the one form in which the API both takes and shows it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::lifecycle::{DeprecationView, TrafficView};
use crate::model::{
    AgentPatch, Callers, Overlay, OverlaySkill, ProbeMode, ProbePolicy, Problem, ToolCallers, Update,
    Visibility, duration_within,
};

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct AgentChange {
    pub visibility: Option<Visibility>,
    #[serde(default)]
    #[schema(value_type = Option<ProbeView>)]
    pub probe: Update<ProbeView>,
    #[serde(default)]
    #[schema(value_type = Option<OverlayView>)]
    pub overlay: Update<OverlayView>,
    /// In place of its namespace's.
    #[serde(default)]
    #[schema(value_type = Option<String>)]
    pub owner: Update<CompactString>,
    #[serde(default)]
    #[schema(value_type = Option<String>)]
    pub contact: Update<CompactString>,
    /// The namespaces whose tokens may call it through the gateway.
    #[serde(default)]
    #[schema(value_type = Option<Vec<String>>)]
    pub callers: Update<BTreeSet<String>>,
    /// The same for single tools of an MCP server.
    #[serde(default)]
    #[schema(value_type = Option<BTreeMap<String, Vec<String>>>)]
    pub tool_callers: Update<BTreeMap<String, BTreeSet<String>>>,
    #[serde(default)]
    #[schema(value_type = Option<DeprecationView>)]
    pub deprecation: Update<DeprecationView>,
    #[serde(default)]
    #[schema(value_type = Option<TrafficView>)]
    pub traffic: Update<TrafficView>,
}

impl TryFrom<AgentChange> for AgentPatch {
    type Error = Problem;

    fn try_from(change: AgentChange) -> Result<Self, Problem> {
        let by_tool =
            |tools: BTreeMap<_, _>| tools.into_iter().map(|(tool, names)| (tool, Callers(names))).collect();
        Ok(Self {
            visibility: change.visibility,
            probe: change.probe.try_map(TryInto::try_into)?,
            overlay: change.overlay.map(Into::into),
            owner: change.owner,
            contact: change.contact,
            callers: change.callers.map(Callers),
            tool_callers: change.tool_callers.map(by_tool).map(ToolCallers),
            deprecation: change.deprecation.try_map(TryInto::try_into)?,
            traffic: change.traffic.try_map(TryInto::try_into)?,
        })
    }
}

/// How the agent's endpoints are probed.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Probe)]
pub struct ProbeView {
    /// `a2a` if left out.
    mode: Option<ProbeMode>,
    /// For `http`. That of the agent's card if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(example = "/healthz")]
    path: Option<String>,
    /// From 1s to 1day. The setting `probe-interval` if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(example = "10m")]
    interval: Option<String>,
    /// From 1s to 2m.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(example = "30s")]
    timeout: Option<String>,
}

impl From<&ProbePolicy> for ProbeView {
    fn from(policy: &ProbePolicy) -> Self {
        let words = |duration: Duration| humantime::format_duration(duration).to_string();
        Self {
            mode: Some(policy.mode),
            path: policy.path.as_deref().map(Into::into),
            interval: policy.interval.map(words),
            timeout: policy.timeout.map(words),
        }
    }
}

impl TryFrom<ProbeView> for ProbePolicy {
    type Error = Problem;

    fn try_from(view: ProbeView) -> Result<Self, Problem> {
        let duration = |field: &str, text: Option<String>, most_seconds| {
            let read = |text: String| {
                duration_within(&text, Duration::from_secs(1), Duration::from_secs(most_seconds))
                    .map_err(|remedy| Problem::invalid(field, &text, remedy))
            };
            text.map(read).transpose()
        };
        Ok(Self {
            mode: view.mode.unwrap_or(ProbeMode::A2a),
            path: view.path.map(Into::into),
            interval: duration("probe.interval", view.interval, 86_400)?,
            timeout: duration("probe.timeout", view.timeout, 120)?,
        })
    }
}

/// What is laid over every card of the agent.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Overlay)]
pub struct OverlayView {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(example = "Reconciles invoices with bank statements.")]
    description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "1.4.0")]
    version: Option<CompactString>,
    /// Each replaces the card's skill with its id, or else is added.
    #[serde(skip_serializing_if = "Option::is_none")]
    skills: Option<Vec<OverlaySkillView>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schema(as = OverlaySkill)]
struct OverlaySkillView {
    #[schema(value_type = String, example = "reconcile_invoice")]
    id: CompactString,
    /// The id if left out.
    #[schema(value_type = Option<String>)]
    name: Option<CompactString>,
    #[serde(default)]
    description: String,
    #[serde(default)]
    #[schema(value_type = Vec<String>)]
    tags: Vec<CompactString>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    examples: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    input_modes: Vec<CompactString>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    output_modes: Vec<CompactString>,
}

impl From<&Overlay> for OverlayView {
    fn from(overlay: &Overlay) -> Self {
        let Overlay { description, version, skills } = overlay.clone();
        let skill = |OverlaySkill { id, name, description, tags, examples, input_modes, output_modes }| {
            OverlaySkillView { id, name: Some(name), description, tags, examples, input_modes, output_modes }
        };
        Self {
            description,
            version,
            skills: (!skills.is_empty()).then(|| skills.into_iter().map(skill).collect()),
        }
    }
}

impl From<OverlayView> for Overlay {
    fn from(OverlayView { description, version, skills }: OverlayView) -> Self {
        let skill =
            |OverlaySkillView { id, name, description, tags, examples, input_modes, output_modes }| {
                let name = name.unwrap_or_else(|| id.clone());
                OverlaySkill { id, name, description, tags, examples, input_modes, output_modes }
            };
        Self { description, version, skills: skills.into_iter().flatten().map(skill).collect() }
    }
}
