//! The account of a crawl that found nothing.

use std::fmt;
use std::time::Duration;

use super::fetch::Cause;

const FRAMEWORK_HINT: &str = "If the agent lives below a path, give that as its address. Agno has \
    /a2a/agents/AGENT_ID, LangGraph /a2a/ASSISTANT_ID, `adk api_server --a2a` /a2a/APP, and Mastra \
    /api/.well-known/AGENT_ID/agent-card.json.";
const LEGACY_SSE_HINT: &str = "This MCP server speaks only the legacy SSE transport, which Callsign does not \
    list. Switch it to streamable HTTP.";

/// Nothing usable was found.
#[derive(Clone, Debug, Default)]
pub struct Failure {
    pub tried: Vec<Attempt>,
    pub retry_after: Option<Duration>,
    /// The egress rules refused the address.
    pub forbidden: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Attempt {
    pub url: String,
    pub outcome: String,
    pub(super) cause: Option<Cause>,
    /// The start of the reply's body. A writer can aim a crawl at any private host, so the registry never shows it.
    pub(super) said: Option<String>,
}

impl Failure {
    /// Whether nothing listens at the address, or every connection to it broke.
    pub fn is_port_closed(&self) -> bool {
        !self.tried.is_empty() && self.causes().all(|cause| cause == Some(Cause::Closed))
    }

    pub fn hint(&self) -> Option<&'static str> {
        match self.causes().next()? {
            _ if self.causes().any(|cause| cause == Some(Cause::LegacySse)) => Some(LEGACY_SSE_HINT),
            // A card that is there but broken needs no other path.
            Some(Cause::Invalid) => None,
            _ => {
                let is_absent = |cause| matches!(cause, None | Some(Cause::Gone | Cause::Foreign));
                self.causes().any(is_absent).then_some(FRAMEWORK_HINT)
            }
        }
    }

    /// The same failure with the servers' own words, for a crawl from the user's own machine.
    pub fn quoting(mut self) -> Self {
        for attempt in &mut self.tried {
            if let Some(said) = attempt.said.take() {
                attempt.outcome += &format!("; the server said: {said}");
            }
        }
        self
    }

    fn causes(&self) -> impl Iterator<Item = Option<Cause>> {
        self.tried.iter().map(|attempt| attempt.cause)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("found no agent card, catalogue or MCP server. It tried:")?;
        for Attempt { url, outcome, .. } in &self.tried {
            write!(f, "\n{url} ({outcome})")?;
        }
        self.hint().map_or(Ok(()), |hint| write!(f, "\n{hint}"))
    }
}

impl std::error::Error for Failure {}
