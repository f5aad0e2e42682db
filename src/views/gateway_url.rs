//! The addresses at which agents are called through the gateway.

use std::fmt;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use crate::model::AgentId;

/// Gives each agent's gateway URL, or none while the gateway is off.
#[derive(Clone)]
pub struct GatewayUrls {
    public_url: Option<Arc<str>>,
}

impl GatewayUrls {
    pub fn new(public_url: &Arc<str>, is_on: bool) -> Self {
        Self { public_url: is_on.then(|| public_url.clone()) }
    }

    pub fn of<'a>(&'a self, agent: &'a AgentId) -> Option<GatewayUrl<'a>> {
        Some(GatewayUrl { public_url: self.public_url.as_deref()?, agent })
    }
}

#[derive(Clone, Copy)]
pub struct GatewayUrl<'a> {
    public_url: &'a str,
    agent: &'a AgentId,
}

impl fmt::Display for GatewayUrl<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/gateway/agents/{}", self.public_url, self.agent)
    }
}

impl Serialize for GatewayUrl<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
