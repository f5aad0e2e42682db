//! What one probe found.

use std::{net::IpAddr, time::Duration};

use compact_str::CompactString;

use crate::card::Interface;
use crate::egress;

const MAX_EVIDENCE_CHARS: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Healthy,
    /// Alive, but it did not show that it speaks the protocol: it wants credentials, or refuses the question.
    Unconfirmed,
    /// Not asked: egress or the agent's policy forbids it, or the binding is not one that can be probed.
    Unknown,
    /// Alive, but a caller who follows the card is likely to fail.
    Degraded,
    Down,
}

/// Why a probe learned nothing about what runs at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// No connection, so the fault may be this node's own network.
    Unreachable,
    TimedOut,
    /// A proxy in front of the agent, or the agent itself, said that it is not ready.
    Unavailable,
    /// With the wait that the server asked for.
    RateLimited(Option<Duration>),
    /// A fault of this node, such as having no free descriptor.
    Local,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub verdict: Verdict,
    /// One short line, the same for the same behaviour. It holds the endpoint's codes but never its
    /// words, which could echo a credential or disclose an internal page.
    pub evidence: String,
    /// How long the request that decided took, if it got a reply.
    pub latency: Option<Duration>,
    /// The reply was the protocol's own. Only such a reply shows which address, binding and version work.
    pub in_protocol: bool,
    /// `0.3` or `1.0`, only where the endpoint answered in another generation than its card claims.
    pub speaks: Option<CompactString>,
    /// The interface to hand out, where that is not the one that was asked about.
    pub moved: Option<Box<Interface>>,
    /// An MCP server needed the handshake of the revisions that have sessions.
    pub shook_hands: bool,
    pub addresses: Vec<IpAddr>,
    pub obstacle: Option<Obstacle>,
}

impl Outcome {
    pub(super) fn new(verdict: Verdict, evidence: &str) -> Self {
        Self {
            verdict,
            evidence: one_line(evidence),
            latency: None,
            in_protocol: false,
            speaks: None,
            moved: None,
            shook_hands: false,
            addresses: Vec::new(),
            obstacle: None,
        }
    }

    /// The same outcome with another verdict, and with `more` after its evidence.
    pub(super) fn revised(self, verdict: Verdict, more: &str) -> Self {
        Self { verdict, evidence: one_line(&format!("{}; {more}", self.evidence)), ..self }
    }

    /// Whether there was no reply at all.
    pub(super) fn is_silent(&self) -> bool {
        matches!(self.obstacle, Some(Obstacle::Unreachable | Obstacle::TimedOut))
    }

    pub(super) fn is_alive(&self) -> bool {
        !matches!(self.verdict, Verdict::Down | Verdict::Unknown)
    }

    /// Whether a server answered, and showed that the agent is not at that address.
    pub(super) fn is_absent(&self) -> bool {
        self.verdict == Verdict::Down && self.obstacle.is_none()
    }
}

fn one_line(text: &str) -> String {
    text.chars().filter(|c| !c.is_control()).take(MAX_EVIDENCE_CHARS).collect()
}

impl Obstacle {
    pub(super) fn of(reply: &egress::Reply) -> Option<Self> {
        match reply.status.as_u16() {
            429 => Some(Self::RateLimited(egress::retry_after(&reply.headers))),
            502..=504 => Some(Self::Unavailable),
            _ => None,
        }
    }
}

impl From<egress::Error> for Outcome {
    fn from(error: egress::Error) -> Self {
        use egress::Error::*;
        let (verdict, obstacle) = match error {
            Forbidden(_) => (Verdict::Unknown, None),
            Local(_) => (Verdict::Unknown, Some(Obstacle::Local)),
            Timeout(_) => (Verdict::Down, Some(Obstacle::TimedOut)),
            NameNotFound(_) | Connection(_) | Refused => (Verdict::Down, Some(Obstacle::Unreachable)),
            Unprocessed => (Verdict::Down, Some(Obstacle::Unavailable)),
            TooLarge(_) | Tls(_) | Redirect(_) | Invalid(_) => (Verdict::Down, None),
        };
        Self { obstacle, ..Self::new(verdict, &error.to_string()) }
    }
}
