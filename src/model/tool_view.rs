//! An MCP server as one caller sees it: without the tools that `toolCallers` keeps from that caller.
//!
//! Lookups put this view in the place of the agent before they filter or show it, so no door has a rule of its own.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use compact_str::CompactString;

use super::{Agent, Caller, Document, Edition, ToolCallers, fold, retain_input_schemas};
use crate::card::Card;

/// The folded names of tools, sorted.
pub type HiddenTools = Vec<CompactString>;

/// The views that have been made of one state of an agent. The list only grows, so a view lives as long as the state.
#[derive(Debug, Default)]
pub struct ToolViews(OnceLock<Box<(HiddenTools, Arc<Agent>, ToolViews)>>);

impl Caller {
    /// The agent as this caller sees it.
    pub fn view<'a>(&self, agent: &'a Arc<Agent>) -> &'a Arc<Agent> {
        agent.without_tools(&self.hidden_tools(agent))
    }

    /// A server's own namespace sees all of its tools, since it sets the rules.
    pub fn hidden_tools(&self, server: &Agent) -> HiddenTools {
        let rules = server.record.governance.as_deref().and_then(|own| own.tool_callers.as_ref());
        let Some(rules) = rules.filter(|_| !self.belongs_to(server.id.namespace())) else {
            return Vec::new();
        };
        let closed = rules.0.iter().filter(|(_, callers)| !callers.admit(self));
        let mut hidden = Vec::from_iter(closed.map(|(tool, _)| fold(tool)));
        hidden.sort_unstable();
        hidden
    }
}

impl Agent {
    pub fn without_tools<'a>(self: &'a Arc<Self>, hidden: &HiddenTools) -> &'a Arc<Self> {
        if hidden.is_empty() {
            return self;
        }
        let mut views = &self.tool_views;
        loop {
            let made = || Box::new((hidden.clone(), Arc::new(self.redacted(hidden)), ToolViews::default()));
            let (key, view, rest) = &**views.0.get_or_init(made);
            if key == hidden {
                return view;
            }
            views = rest;
        }
    }

    fn redacted(&self, hidden: &HiddenTools) -> Self {
        // Replicas that share an edition go on sharing one.
        let mut editions = HashMap::new();
        let mut redact = |edition: &Arc<Edition>| {
            editions.entry(Arc::as_ptr(edition)).or_insert_with(|| edition.without_tools(hidden)).clone()
        };
        let instances = self.instances.iter().map(|it| Arc::new(it.showing(redact(&it.edition)))).collect();
        self.showing(instances, redact(&self.newest))
    }
}

impl Edition {
    pub fn without_tools(self: &Arc<Self>, hidden: &HiddenTools) -> Arc<Self> {
        let is_shown = |tool: &str| hidden.binary_search(&fold(tool)).is_err();
        if self.card.skills.iter().all(|tool| is_shown(&tool.id)) {
            return self.clone();
        }
        let mut card = Card::clone(&self.card);
        card.skills.retain(|tool| is_shown(&tool.id));
        retain_input_schemas(&mut card);
        // Warnings quote the card.
        let mut edition = self.with_card(card, Vec::new(), self.signature().clone());
        let is_readable = |part: &&Arc<Document>| part.card.skills.iter().all(|tool| is_shown(&tool.id));
        edition.parts = Some(self.parts.iter().flatten().filter(is_readable).cloned().collect());
        edition.amended = self.amended.clone();
        Arc::new(edition)
    }
}

/// `card` in parts for the search index: one with its open tools, and one for the tools of each set of rules. A caller
/// may read all of a part or none of it, so a hidden tool never finds its server. `None` if no tool has a rule.
pub(super) fn search_parts(card: &Card, rules: &ToolCallers) -> Option<Box<[Arc<Document>]>> {
    let rules = Vec::from_iter(rules.0.iter().map(|(tool, callers)| (fold(tool), &callers.0)));
    let mut by_rules = BTreeMap::from([(Vec::new(), Vec::new())]);
    for tool in &card.skills {
        let name = fold(&tool.id);
        let own = rules.iter().filter(|(ruled, _)| *ruled == name).map(|(_, callers)| *callers);
        by_rules.entry(own.collect()).or_default().push(tool.clone());
    }
    let part = |(rules, skills): (Vec<_>, _)| {
        let (name, description) = (card.name.clone(), card.description.clone());
        let mut part = Card { name, description, skills, provider: card.provider.clone(), ..Card::default() };
        // Resources and prompts are for every caller.
        if rules.is_empty() {
            part.capabilities = card.capabilities.clone();
            retain_input_schemas(&mut part);
        }
        Arc::new(Document { id: OnceLock::new(), card: Arc::new(part) })
    };
    (by_rules.len() > 1).then(|| by_rules.into_iter().map(part).collect())
}
