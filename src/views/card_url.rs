//! The addresses of cards on this registry.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::model::AgentId;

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
