//! One probe: what it needs to know, and which kind of probe an interface gets.

use std::time::Duration;

use url::Url;

use super::outcome::Obstacle;
use super::wire::describe;
use super::{Outcome, Verdict, a2a};
use crate::card::{Binding, Interface};
use crate::egress::mcp::{self, Session};
use crate::egress::{Client, Request};

/// Room for a web framework's error page. An A2A answer takes a few hundred bytes.
pub(super) const MAX_REPLY_BYTES: usize = 256 << 10;

/// Asks one interface in its own protocol, and repairs nothing but its version. `spoke` is tried first.
pub async fn judge(
    client: &Client,
    interface: &Interface,
    spoke: Option<&str>,
    timeout: Duration,
) -> Outcome {
    Probe { spoke, ..Probe::new(client, timeout) }.ask(interface).await
}

#[derive(Clone, Copy)]
pub(super) struct Probe<'a> {
    pub client: &'a Client,
    /// For each request.
    pub timeout: Duration,
    /// The last outcome's `speaks`.
    pub spoke: Option<&'a str>,
    /// The last outcome's `shook_hands`.
    pub shook_hands: bool,
    /// The last outcome's evidence. What it took further requests to settle then is not settled again.
    pub last_evidence: &'a str,
    /// The card declares no auth.
    pub is_open: bool,
    /// Whether the outcome may name another address or binding.
    pub may_repair: bool,
    /// The card lists both HTTP bindings at this address, so neither stands in for the other.
    pub lists_both_bindings: bool,
}

impl<'a> Probe<'a> {
    pub fn new(client: &'a Client, timeout: Duration) -> Self {
        Self {
            client,
            timeout,
            spoke: None,
            shook_hands: false,
            last_evidence: "",
            is_open: false,
            may_repair: false,
            lists_both_bindings: false,
        }
    }

    /// Asks `interface` in its own protocol.
    pub async fn ask(&self, interface: &Interface) -> Outcome {
        match &interface.binding {
            _ if interface.foreign_loopback => foreign_loopback(),
            Binding::JsonRpc | Binding::HttpJson | Binding::Grpc => a2a::ask(self, interface).await,
            Binding::Mcp => match Url::parse(&interface.url) {
                Ok(url) => self.greet_mcp(&url).await,
                Err(error) => bad_address(error),
            },
            Binding::Other(name) => {
                Outcome::new(Verdict::Unknown, &format!("there is no probe for the binding {name:?}"))
            }
        }
    }

    /// Sends a GET to `path` on the origin of `interface`.
    pub async fn get(&self, interface: &Interface, path: &str) -> Outcome {
        if interface.foreign_loopback {
            return foreign_loopback();
        }
        let is_web = |url: &Url| matches!(url.scheme(), "http" | "https");
        let Some(url) = Url::parse(&interface.url).ok().filter(is_web).and_then(|url| url.join(path).ok())
        else {
            return Outcome::new(Verdict::Unknown, "an HTTP probe needs an http or https address");
        };
        let started = std::time::Instant::now();
        let reply = match self.client.send(Request::get(url.clone()).timeout(self.timeout)).await {
            Ok(reply) => reply,
            Err(error) => return error.into(),
        };
        let obstacle = Obstacle::of(&reply);
        let (verdict, evidence) = if reply.url.host() != url.host() {
            // Any login page would answer 200.
            (Verdict::Down, "a redirect to another host".into())
        } else if reply.status.is_success() || matches!(obstacle, Some(Obstacle::RateLimited(_))) {
            (Verdict::Unconfirmed, format!("HTTP {}", reply.status.as_u16()))
        } else {
            (Verdict::Down, describe(&reply))
        };
        let outcome = Outcome::new(verdict, &format!("the HTTP probe got {evidence}"));
        Outcome { latency: Some(started.elapsed()), addresses: reply.addresses, obstacle, ..outcome }
    }

    /// Opens an MCP session and frees it.
    pub async fn greet_mcp(&self, url: &Url) -> Outcome {
        let started = std::time::Instant::now();
        // Boxed, or the far more common A2A probes would each carry this one's state.
        let opened = Box::pin(Session::open_as(self.client, url, self.timeout, self.shook_hands)).await;
        let latency = Some(started.elapsed());
        let error = match opened {
            Ok(session) => {
                let outcome = Outcome {
                    latency,
                    in_protocol: true,
                    shook_hands: !session.is_stateless(),
                    addresses: session.addresses.clone(),
                    ..Outcome::new(
                        Verdict::Healthy,
                        &format!("answered in MCP {}", session.greeting.protocol_version),
                    )
                };
                Box::pin(session.close()).await;
                return outcome;
            }
            Err(error) => error,
        };
        let with = |verdict, addresses| Outcome {
            latency,
            addresses,
            in_protocol: verdict == Verdict::Degraded,
            shook_hands: self.shook_hands,
            ..Outcome::new(verdict, &error.to_string())
        };
        match &error {
            mcp::Error::Egress(error) => error.clone().into(),
            // MCP's clients learn from this very reply how to sign in, so no card has to say it.
            mcp::Error::Protected { addresses, .. } => with(Verdict::Unconfirmed, addresses.clone()),
            mcp::Error::RateLimited { retry_after, addresses } => Outcome {
                obstacle: Some(Obstacle::RateLimited(*retry_after)),
                ..with(Verdict::Unconfirmed, addresses.clone())
            },
            mcp::Error::NotMcp { addresses, .. } => with(Verdict::Down, addresses.clone()),
            mcp::Error::Failed { addresses, .. } => with(Verdict::Degraded, addresses.clone()),
            mcp::Error::TooLong(_) => with(Verdict::Degraded, Vec::new()),
        }
    }
}

fn foreign_loopback() -> Outcome {
    let evidence = "the card came from another host but names a loopback address, which callers cannot reach";
    Outcome::new(Verdict::Down, evidence)
}

pub(super) fn bad_address(error: url::ParseError) -> Outcome {
    Outcome::new(Verdict::Down, &format!("the card's address is not a URL: {error}"))
}
