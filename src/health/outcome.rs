//! What one probe found.

use std::{net::IpAddr, time::Duration};

use compact_str::CompactString;

use crate::egress;

const MAX_EVIDENCE_CHARS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Healthy,
    /// Reachable, but it wants credentials before it shows what it speaks.
    Unconfirmed,
    /// Not asked: egress forbids it, or the binding is not one that can be probed.
    Unknown,
    /// It speaks the protocol, but answered with an unexpected error.
    Degraded,
    Down,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub verdict: Verdict,
    /// One short line, the same for the same behaviour. It holds the endpoint's codes but never its
    /// words, which could echo a credential or disclose an internal page.
    pub evidence: String,
    /// How long the request that decided took, if it got a reply.
    pub latency: Option<Duration>,
    /// `0.3` or `1.0`, only where the endpoint answered in another generation than its card claims.
    pub speaks: Option<CompactString>,
    pub addresses: Vec<IpAddr>,
    /// There was no reply at all, so the fault may be this node's own network.
    pub unreachable: bool,
}

impl Outcome {
    pub(super) fn new(verdict: Verdict, evidence: &str) -> Self {
        let evidence = evidence.chars().filter(|c| !c.is_control()).take(MAX_EVIDENCE_CHARS).collect();
        Self { verdict, evidence, latency: None, speaks: None, addresses: Vec::new(), unreachable: false }
    }
}

impl From<egress::Error> for Outcome {
    fn from(error: egress::Error) -> Self {
        use egress::Error::{Connection, Local, NameNotFound, Refused, Timeout};
        let verdict =
            if error.is_forbidden() || matches!(error, Local(_)) { Verdict::Unknown } else { Verdict::Down };
        let unreachable = matches!(error, Timeout(_) | NameNotFound(_) | Connection(_) | Refused);
        Self { unreachable, ..Self::new(verdict, &error.to_string()) }
    }
}
