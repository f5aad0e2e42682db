//! The verdict on one A2A address, from its answers in the version and binding that the card claims and in the others.

use std::time::{Duration, Instant};

use http::StatusCode;
use url::Url;

use super::outcome::Obstacle;
use super::probe::{MAX_REPLY_BYTES, Probe, bad_address};
use super::wire::{Answer, Question, Wire, grpc, jsonrpc, rest};
use super::{Outcome, Verdict};
use crate::card::{Binding, Interface};
use crate::egress::{Error, Reply, Request};
use crate::protocol::a2a::{VERSION_HEADER, Version};

pub async fn ask(probe: &Probe<'_>, interface: &Interface) -> Outcome {
    let urls = match interface.binding {
        Binding::Grpc => grpc::urls(&interface.url),
        _ => Url::parse(&interface.url).map(|url| (url, None)),
    };
    match urls {
        Ok((url, cleartext)) => Inquiry { probe, interface, url, cleartext }.run().await,
        Err(error) => bad_address(error),
    }
}

struct Inquiry<'a> {
    probe: &'a Probe<'a>,
    interface: &'a Interface,
    url: Url,
    /// Where to turn if `url` does not speak TLS.
    cleartext: Option<Url>,
}

/// What one request showed.
struct Attempt {
    outcome: Outcome,
    /// `None` if the outcome is final.
    doubt: Option<Doubt>,
}

/// Why another version or binding might do better.
#[derive(Clone, Copy, PartialEq)]
enum Doubt {
    Foreign,
    /// A 404 without a body, which is all that a2a-dotnet 0.3 says of an unknown task.
    EmptyNotFound,
    /// Gateways answer 403 to a route that they do not know.
    Forbidden,
    Refused {
        in_json_rpc: bool,
    },
}

impl Inquiry<'_> {
    async fn run(&mut self) -> Outcome {
        let claimed = Version::of(&self.interface.protocol_version);
        let first = self.probe.spoke.and_then(Version::of).or(claimed).unwrap_or(Version::V1);
        let own = &self.interface.binding;
        let Attempt { outcome, doubt } = self.attempt(own, first).await;
        let Some(doubt) = doubt else { return outcome };
        let other_binding = self.other_binding();
        let others = other_binding.iter().flat_map(|binding| [(binding, first), (binding, first.other())]);
        let others: Vec<_> = [(own, first.other())].into_iter().chain(others).collect();
        for (binding, version) in others {
            let other = self.attempt(binding, version).await;
            let is_better = match other.outcome.verdict {
                Verdict::Healthy => true,
                Verdict::Down | Verdict::Unknown => false,
                _ if other.outcome.in_protocol => {
                    binding == own || other.outcome.verdict == Verdict::Unconfirmed
                }
                // The other version's route may be the one that is guarded.
                _ => {
                    doubt == Doubt::Foreign
                        && binding == own
                        && other.doubt.is_none()
                        && other.outcome.obstacle.is_none()
                }
            };
            match other.outcome.obstacle {
                Some(Obstacle::Local) => return other.outcome,
                _ if is_better => return other.outcome,
                Some(obstacle @ Obstacle::RateLimited(_)) => {
                    return Outcome { obstacle: Some(obstacle), ..outcome };
                }
                Some(Obstacle::TimedOut) => break,
                _ => {}
            }
        }
        self.settle(outcome, doubt, first).await
    }

    /// The other HTTP binding, if the card may have mixed the two up.
    fn other_binding(&self) -> Option<Binding> {
        let other = match self.interface.binding {
            Binding::JsonRpc => Binding::HttpJson,
            Binding::HttpJson => Binding::JsonRpc,
            _ => return None,
        };
        // Whatever is posted to the route of a message may be taken for one.
        let is_for_messages = self.url.path().contains("/message:");
        (self.probe.may_repair && !self.probe.lists_both_bindings && !is_for_messages).then_some(other)
    }

    /// Decides on the answer to what the card claims, once nothing else has done better.
    async fn settle(&self, outcome: Outcome, doubt: Doubt, version: Version) -> Outcome {
        let is_known = |outcome: &Outcome| self.probe.last_evidence == outcome.evidence;
        match doubt {
            Doubt::Refused { in_json_rpc: true } if !is_known(&outcome) => {
                let greeting = self.probe.greet_mcp(&self.url).await;
                match greeting.verdict {
                    Verdict::Healthy => Outcome {
                        latency: outcome.latency,
                        ..Outcome::new(
                            Verdict::Down,
                            "this is an MCP server, not an A2A agent; register its URL as such",
                        )
                    },
                    _ if greeting.obstacle == Some(Obstacle::Local) => greeting,
                    _ => outcome,
                }
            }
            Doubt::EmptyNotFound => {
                let routed = Outcome {
                    latency: outcome.latency,
                    addresses: outcome.addresses.clone(),
                    ..Outcome::new(
                        Verdict::Unconfirmed,
                        "HTTP 404 without a body, from a route for tasks that exists",
                    )
                };
                if is_known(&routed) || self.routes_tasks(version).await { routed } else { outcome }
            }
            _ => outcome,
        }
    }

    /// Whether the server treats the path of a task otherwise than a path beside it that means nothing.
    async fn routes_tasks(&self, version: Version) -> bool {
        let question = self.question(version);
        let task = rest::task_url(self.url.clone(), &question);
        let Ok(beside) = task.join(&format!("../callsign-probe/{}", question.task)) else { return false };
        for method in [Request::get, Request::post] {
            let shape = async |url: &Url| {
                self.send(method(url.clone())).await.ok().map(|reply| (reply.status, reply.body.is_empty()))
            };
            match (shape(&task).await, shape(&beside).await) {
                (Some(task), Some(other)) if task != other && other.0 == StatusCode::NOT_FOUND => {
                    return true;
                }
                _ => {}
            }
        }
        false
    }

    fn question(&self, version: Version) -> Question<'_> {
        let tenant = self.interface.tenant.as_deref().filter(|it| !it.is_empty() && version == Version::V1);
        Question { version, task: uuid::Uuid::new_v4().to_string(), tenant }
    }

    async fn attempt(&mut self, binding: &Binding, version: Version) -> Attempt {
        let wire = match binding {
            Binding::Grpc => &grpc::WIRE,
            Binding::HttpJson => &rest::WIRE,
            _ => &jsonrpc::WIRE,
        };
        loop {
            let cleartext = self.cleartext.take();
            let question = self.question(version);
            let mut request = (wire.request)(self.url.clone(), &question);
            if let Some(value) = version.header() {
                request = request.header(VERSION_HEADER, value);
            }
            let started = Instant::now();
            match (self.send(request).await, cleartext) {
                (Ok(reply), _) => return self.read(reply, started.elapsed(), wire, binding, &question),
                (Err(Error::Connection(_) | Error::Refused), Some(cleartext)) => self.url = cleartext,
                (Err(error), _) => {
                    let replied = matches!(error, Error::TooLarge(_) | Error::Redirect(_));
                    return Attempt { outcome: error.into(), doubt: replied.then_some(Doubt::Foreign) };
                }
            }
        }
    }

    async fn send(&self, request: Request) -> Result<Reply, Error> {
        self.probe.client.send(request.max_bytes(MAX_REPLY_BYTES).timeout(self.probe.timeout)).await
    }

    fn read(
        &self,
        reply: Reply,
        latency: Duration,
        wire: &Wire,
        binding: &Binding,
        question: &Question,
    ) -> Attempt {
        let obstacle = Obstacle::of(&reply);
        let answer = match obstacle {
            Some(Obstacle::RateLimited(_)) => Answer::Refused("HTTP 429".into()),
            _ if reply.is_protected() => {
                Answer::Protected { code: format!("HTTP {}", reply.status.as_u16()), in_a2a: false }
            }
            _ => (wire.read)(&reply, question),
        };
        let (verdict, in_protocol, doubt, evidence) = match answer {
            Answer::Expected(evidence) => (Verdict::Healthy, true, None, evidence),
            Answer::Unexpected(evidence) => (Verdict::Degraded, true, None, evidence),
            Answer::Protected { code, in_a2a } if self.probe.is_open => {
                let remedy = "declare its auth in the card, or behind a mesh set the agent's `probe`";
                let evidence =
                    format!("{code}: it wants credentials, but its card says that it is open; {remedy}");
                (Verdict::Degraded, in_a2a, (!in_a2a).then_some(Doubt::Forbidden), evidence)
            }
            Answer::Protected { code, in_a2a } => {
                (Verdict::Unconfirmed, in_a2a, None, format!("{code}: reachable, but wants credentials"))
            }
            Answer::Refused(code) => {
                let doubt = Doubt::Refused { in_json_rpc: reply.json().get("jsonrpc").is_some() };
                (
                    Verdict::Unconfirmed,
                    false,
                    Some(doubt),
                    format!("{code}: alive, but it refuses the probe's question"),
                )
            }
            Answer::Foreign(evidence) => {
                let is_empty = *binding == Binding::HttpJson && reply.status == 404 && reply.body.is_empty();
                (
                    Verdict::Down,
                    false,
                    Some(if is_empty { Doubt::EmptyNotFound } else { Doubt::Foreign }),
                    evidence,
                )
            }
        };
        let mut outcome =
            Outcome { latency: Some(latency), in_protocol, obstacle, ..Outcome::new(verdict, &evidence) };
        let version = question.version.as_str();
        if in_protocol && Version::of(&self.interface.protocol_version) != Some(question.version) {
            outcome =
                outcome.revised(verdict, &format!("it speaks A2A {version}, which its card does not claim"));
            outcome.speaks = Some(version.into());
        }
        if *binding != self.interface.binding {
            outcome.moved = Some(Box::new(Interface { binding: binding.clone(), ..self.interface.clone() }));
        }
        if self.probe.may_repair && !reply.redirects.is_empty() {
            outcome = self.redirected(outcome, &reply, (wire.interface_url)(&reply.url, question));
        }
        outcome.addresses = reply.addresses;
        // An overloaded server or its gateway would only say the same again.
        Attempt { outcome, doubt: doubt.filter(|_| obstacle.is_none()) }
    }

    /// SDKs follow no redirect, so an agent that answers only behind one has to be handed out at its `target`.
    fn redirected(&self, mut outcome: Outcome, reply: &Reply, target: Option<Url>) -> Outcome {
        let status = reply.redirects[0].as_u16();
        if !outcome.is_alive() {
            return outcome.revised(Verdict::Down, &format!("that was after a redirect with HTTP {status}"));
        }
        let Some(target) = target.filter(|target| *target != self.url) else { return outcome };
        let is_upgrade =
            target.host() == self.url.host() && (self.url.scheme(), target.scheme()) == ("http", "https");
        let is_near = target.origin() == self.url.origin() || is_upgrade;
        let keeps_method = reply.redirects.iter().all(|status| matches!(status.as_u16(), 307 | 308));
        // Without an answer in A2A, any other path may as well be that of a login page.
        let is_same_path = target.path().trim_end_matches('/') == self.url.path().trim_end_matches('/');
        if is_near && (outcome.in_protocol || (keeps_method && is_same_path)) {
            outcome.moved.get_or_insert_with(|| Box::new(self.interface.clone())).url = target.into();
            outcome
        } else if outcome.in_protocol || (keeps_method && !reply.is_protected()) {
            let more = format!(
                "that was after an HTTP {status} redirect, which SDKs do not follow; give the final address as `endpoint`"
            );
            Outcome { in_protocol: false, speaks: None, moved: None, ..outcome }
                .revised(Verdict::Degraded, &more)
        } else {
            outcome
        }
    }
}
