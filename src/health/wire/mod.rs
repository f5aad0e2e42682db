//! Asks an endpoint for a task that does not exist. A2A has no ping, and "task not found" shows that A2A
//! code answered without starting any work.

mod grpc;
mod jsonrpc;
mod mcp;
mod rest;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use url::Url;

use super::{Outcome, Verdict};
use crate::{
    card::{Binding, Interface},
    egress::{Client, Error, Reply, Request},
};

/// Room for a web framework's error page. An A2A answer takes a few hundred bytes.
const MAX_REPLY_BYTES: usize = 256 << 10;

/// Probes one interface within `timeout`. `spoke` is the last outcome's `speaks`, and is tried first.
pub async fn judge(
    client: &Client,
    interface: &Interface,
    spoke: Option<&str>,
    timeout: Duration,
) -> Outcome {
    if interface.foreign_loopback {
        let evidence =
            "the card came from another host but names a loopback address, which callers cannot reach";
        return Outcome::new(Verdict::Down, evidence);
    }
    let (wire, urls) = match &interface.binding {
        Binding::JsonRpc => (&jsonrpc::WIRE, Url::parse(&interface.url).map(|url| (url, None))),
        Binding::HttpJson => (&rest::WIRE, Url::parse(&interface.url).map(|url| (url, None))),
        Binding::Grpc => (&grpc::WIRE, grpc::urls(&interface.url)),
        Binding::Mcp => return mcp::judge(client, &interface.url, timeout).await,
        Binding::Other(name) => {
            return Outcome::new(Verdict::Unknown, &format!("there is no probe for the binding {name:?}"));
        }
    };
    let (url, cleartext) = match urls {
        Ok(urls) => urls,
        Err(error) => return bad_address(error),
    };
    let tenant = interface.tenant.as_deref().filter(|tenant| !tenant.is_empty());
    let mut probe = Probe { client, wire, url, cleartext, tenant, timeout };
    let claimed = Generation::of(&interface.protocol_version);
    let first = spoke.and_then(Generation::of).or(claimed).unwrap_or(Generation::Current);
    let outcome = tokio::time::timeout(timeout, probe.run(first, claimed)).await;
    outcome.unwrap_or_else(|_| Error::Timeout(timeout).into())
}

fn bad_address(error: url::ParseError) -> Outcome {
    Outcome::new(Verdict::Down, &format!("the card's address is not a URL: {error}"))
}

/// The two dialects on the wire. 0.1 and 0.2 ask for a task just as 0.3 does.
#[derive(Clone, Copy, PartialEq)]
enum Generation {
    Legacy,
    Current,
}

impl Generation {
    fn of(version: &str) -> Option<Self> {
        match version.split('.').next() {
            Some("0") => Some(Self::Legacy),
            Some("1") => Some(Self::Current),
            _ => None,
        }
    }

    fn version(self) -> &'static str {
        match self {
            Self::Legacy => "0.3",
            Self::Current => "1.0",
        }
    }

    fn other(self) -> Self {
        match self {
            Self::Legacy => Self::Current,
            Self::Current => Self::Legacy,
        }
    }
}

/// How one binding puts the question and reads the answer. Neither does I/O.
struct Wire {
    request: fn(Url, &Question) -> Request,
    read: fn(&Reply, &Question) -> Answer,
}

struct Question<'a> {
    generation: Generation,
    task: String,
    /// Only 1.0 has tenants.
    tenant: Option<&'a str>,
}

impl Question<'_> {
    /// Whether an error's text says so in any spelling: `Task not found`, `TaskNotFoundError`,
    /// `task <id> not found`. A complaint about the route or the method does not count.
    fn says_task_not_found(&self, text: &str) -> bool {
        let mut letters = text.replace(&self.task, "").to_ascii_lowercase();
        letters.retain(|c| c.is_ascii_alphabetic());
        letters.replace("gettask", "").contains("tasknotfound")
    }
}

/// What a reply shows, with the evidence.
enum Answer {
    Expected(String),
    Protected(String),
    Unexpected(String),
    /// Not A2A, or not this generation of it.
    Foreign(String),
}

impl Answer {
    fn not_a2a(reply: &Reply) -> Self {
        Self::Foreign(format!("HTTP {}, but not an A2A reply", reply.status.as_u16()))
    }
}

struct Probe<'a> {
    client: &'a Client,
    wire: &'static Wire,
    url: Url,
    /// Where to turn if `url` does not speak TLS.
    cleartext: Option<Url>,
    tenant: Option<&'a str>,
    timeout: Duration,
}

impl Probe<'_> {
    async fn run(&mut self, first: Generation, claimed: Option<Generation>) -> Outcome {
        let (outcome, try_other) = self.ask(first, claimed).await;
        if try_other {
            let (second, _) = self.ask(first.other(), claimed).await;
            if !matches!(second.verdict, Verdict::Down | Verdict::Unknown) {
                return second;
            }
        }
        outcome
    }

    /// The outcome in one generation, and whether the other might do better.
    async fn ask(&mut self, generation: Generation, claimed: Option<Generation>) -> (Outcome, bool) {
        let tenant = self.tenant.filter(|_| generation == Generation::Current);
        let question = Question { generation, task: uuid::Uuid::new_v4().to_string(), tenant };
        let (reply, latency) = match self.send(&question).await {
            Ok(answered) => answered,
            Err(error) => {
                let replied = matches!(error, Error::TooLarge(_) | Error::Redirect(_));
                return (error.into(), replied);
            }
        };
        let answer = if reply.is_protected() {
            Answer::Protected(format!("HTTP {}", reply.status.as_u16()))
        } else {
            (self.wire.read)(&reply, &question)
        };
        let (verdict, mut evidence) = match answer {
            Answer::Expected(evidence) => (Verdict::Healthy, evidence),
            Answer::Protected(code) => {
                (Verdict::Unconfirmed, format!("{code}: reachable, but wants credentials"))
            }
            Answer::Unexpected(evidence) => (Verdict::Degraded, evidence),
            Answer::Foreign(evidence) => (Verdict::Down, evidence),
        };
        let differs = matches!(verdict, Verdict::Healthy | Verdict::Degraded) && claimed != Some(generation);
        if differs {
            evidence += &format!("; it speaks A2A {}, which its card does not claim", generation.version());
        }
        // An overloaded server or its gateway would only say the same again.
        let overloaded = matches!(reply.status.as_u16(), 429 | 502..=504);
        let outcome = Outcome {
            latency: Some(latency),
            speaks: differs.then(|| generation.version().into()),
            addresses: reply.addresses,
            ..Outcome::new(verdict, &evidence)
        };
        (outcome, verdict == Verdict::Down && !overloaded)
    }

    async fn send(&mut self, question: &Question<'_>) -> Result<(Reply, Duration), Error> {
        loop {
            let mut request = (self.wire.request)(self.url.clone(), question);
            // No header means 0.3, and some servers that speak both fail on an explicit one.
            if question.generation == Generation::Current {
                request = request.header("a2a-version", question.generation.version());
            }
            let started = Instant::now();
            let sent = self.client.send(request.max_bytes(MAX_REPLY_BYTES).timeout(self.timeout)).await;
            match (sent, self.cleartext.take()) {
                (Err(Error::Connection(_) | Error::Refused), Some(cleartext)) => self.url = cleartext,
                (sent, _) => return Ok((sent?, started.elapsed())),
            }
        }
    }
}
