//! The one place where a call's end is noted: a log line, the metrics and the agent's usage, and never any content.

use std::sync::Arc;
use std::time::Instant;

use compact_str::ToCompactString;
use rmcp::model::CallToolResult;

use super::failure::Outcome;
use super::upstream::Upstream;
use super::{Address, Failure, Relay};
use crate::model::Caller;
use crate::protocol::a2a::{Method, Version};

/// Written when it is dropped, so that a call whose caller hangs up is noted too.
pub struct Record {
    pub relay: Arc<Relay>,
    pub caller: Arc<Caller>,
    pub address: Address,
    pub method: Method,
    /// The instance that was tried last.
    pub upstream: Option<Arc<Upstream>>,
    outcome: Outcome,
    code: Option<i64>,
    began: Instant,
}

impl Record {
    pub fn begin(relay: Arc<Relay>, caller: Arc<Caller>, address: Address, method: Method) -> Self {
        let began = Instant::now();
        Self {
            relay,
            caller,
            address,
            method,
            upstream: None,
            outcome: Outcome::Abandoned,
            code: None,
            began,
        }
    }

    pub fn end(&mut self, failure: Option<&Failure>) {
        self.outcome = failure.map_or(Outcome::Answered, |failure| failure.outcome);
        self.code = failure.map(|failure| failure.error.code);
    }

    /// For a message to an MCP server. It has no `result` if it called no tool.
    pub fn end_tool(&mut self, result: Option<&CallToolResult>) {
        self.outcome = match result {
            Some(result) if result.is_error == Some(true) => Outcome::AgentError,
            Some(_) => Outcome::Answered,
            None => Outcome::Refused,
        };
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let (took, upstream) = (self.began.elapsed(), self.upstream.as_deref());
        upstream.map_or(&self.relay.meters.other, |it| &it.meter).record(self.outcome, took);
        let owner = upstream.map(|upstream| &upstream.owner);
        if let Some(owner) = owner {
            let has_failed = !matches!(self.outcome, Outcome::Answered | Outcome::Abandoned);
            self.relay.counters.call(&self.caller.identity, &owner.agent, has_failed);
        }
        tracing::info!(
            target: "callsign::gateway",
            caller = self.caller.identity.to_compact_string().as_str(),
            agent = owner.map(|owner| &owner.agent).or(self.address.named_agent()).map(|agent| agent.as_str()),
            instance = owner.map(|owner| owner.instance.as_str()),
            skill = self.address.named_skill(),
            method = self.method.name(Version::V1),
            outcome = self.outcome.as_str(),
            code = self.code,
            ms = took.as_millis() as u64,
        );
    }
}
