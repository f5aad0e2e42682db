//! A caller's word that an agent was right for a task.

use std::sync::Arc;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::{AgentId, Format, Record, Records, Time, sha256};

/// Its id is `AGENT QUERY CALLER`, the last two as digests. So an agent's feedback lies together, and a repeat gets the
/// id of what it repeats.
#[derive(Clone, Serialize, Deserialize)]
pub struct FeedbackRecord {
    pub query: Arc<str>,
    /// Absent where it could not be told which skill the query is for.
    pub skill: Option<CompactString>,
    /// See [`super::Identity::stable_id`].
    pub caller: CompactString,
    pub caller_name: CompactString,
    /// Whether the caller was of the agent's own team.
    pub own: bool,
    pub at: Time,
}

impl Record for FeedbackRecord {
    const KIND: &'static str = "feedback";
    const SINCE: Format = Format::V2;

    fn namespace(id: &str) -> Option<&str> {
        Some(id.split_once('/')?.0)
    }

    fn when_damaged() -> Option<Self> {
        None
    }
}

impl FeedbackRecord {
    /// `query_key` is the same for queries that count as one.
    pub fn id(agent: &AgentId, query_key: &str, caller: &str) -> String {
        format!("{agent} {} {}", &sha256(query_key)[..16], &sha256(caller)[..16])
    }

    /// The agent in a record's id.
    pub fn agent_of(id: &str) -> &str {
        id.split_once(' ').map_or(id, |(agent, _)| agent)
    }

    /// The same for all ids that have one agent and one query.
    pub fn topic_of(id: &str) -> &str {
        id.rsplit_once(' ').map_or(id, |(topic, _)| topic)
    }
}

impl Records {
    /// An agent's feedback, with the ids.
    pub fn feedback_for<'a>(&'a self, agent: &str) -> impl Iterator<Item = (&'a str, &'a FeedbackRecord)> {
        // A space sorts before any character of a name, so no other agent's feedback comes in between.
        self.after(agent).take_while(move |(id, _)| FeedbackRecord::agent_of(id) == agent)
    }
}
