//! What probes found, and how findings rank.

use std::net::IpAddr;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::Time;
use crate::card::Interface;

words! {
    /// Best first.
    Health { Healthy = "healthy", Unknown = "unknown", Degraded = "degraded", Down = "down" }
}

/// Health in the order in which endpoints are handed out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rank {
    Confirmed,
    /// It asked for credentials, so it is there, but may not be A2A.
    Unconfirmed,
    Unknown,
    Degraded,
    Down,
}

impl Rank {
    /// The ranks that may be handed out, best first.
    pub const ALIVE: [Self; 4] = [Self::Confirmed, Self::Unconfirmed, Self::Unknown, Self::Degraded];

    pub fn health(self) -> Health {
        match self {
            Self::Confirmed | Self::Unconfirmed => Health::Healthy,
            Self::Unknown => Health::Unknown,
            Self::Degraded => Health::Degraded,
            Self::Down => Health::Down,
        }
    }
}

/// The result of one probe of one interface.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    /// See [`interface_key`].
    pub interface: String,
    pub rank: Rank,
    pub evidence: String,
    pub latency_ms: Option<f32>,
    pub at: Time,
    /// The protocol version that worked, where the card claims another.
    pub speaks: Option<CompactString>,
    /// Sorted.
    pub addresses: Vec<IpAddr>,
    /// Failures in a row, this one included.
    pub failures: u32,
    /// The failure is being disregarded, because this node seems to have lost its network.
    pub stale: bool,
}

impl Check {
    /// Whether callers would be told the same after either check.
    pub fn agrees_with(&self, other: &Self) -> bool {
        (self.rank, &self.speaks, &self.addresses) == (other.rank, &other.speaks, &other.addresses)
    }
}

/// Names an interface by its content, so that its health outlives other changes to the card.
pub fn interface_key(interface: &Interface) -> String {
    let Interface { url, binding, protocol_version, tenant, .. } = interface;
    format!("{} {protocol_version} {url} {}", binding.as_str(), tenant.as_deref().unwrap_or_default())
}

/// An instance's move to another health.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Transition {
    #[schema(value_type = String, format = DateTime)]
    pub at: Time,
    pub health: Health,
    pub evidence: String,
}
