//! One call's HTTP exchanges with one instance.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::body::Incoming;
use tokio::time::timeout;
use url::Url;

use super::credentials::Credential;
use super::declining::{is_declining_error, is_declining_reply};
use super::failure::Outcome;
use super::headers::{EXTENSIONS, OLD_EXTENSIONS};
use super::ids::{Mapping, Owner};
use super::limits::Permit;
use super::{Body, Failure, Reply, parse_aside};
use crate::egress::{self, EventReader};
use crate::model::AgentId;
use crate::protocol::a2a::{self, Call, ErrorKind, Ids, Method, Outbound, Response, Unreadable};
use crate::protocol::sse;

const MAX_REDIRECTS: usize = 3;
const JSON: HeaderValue = HeaderValue::from_static("application/json");
const EVENTS_OR_JSON: HeaderValue = HeaderValue::from_static("text/event-stream, application/json");
const VERSION: HeaderName = HeaderName::from_static(a2a::VERSION_HEADER);

pub struct Link {
    pub permit: Permit,
    pub headers: HeaderMap,
    /// The caller's API key, for an agent that takes it in the query.
    pub query: String,
    pub credential: Option<Arc<Credential>>,
    pub mapping: Mapping,
    /// The extensions that the agent has activated.
    pub extensions: Option<HeaderValue>,
}

/// An agent answers in either form, whichever it was asked for.
#[expect(clippy::large_enum_variant, reason = "nearly every answer is the large variant")]
pub enum Answer {
    Response(Response),
    Events(Box<EventReader>),
}

/// A failed exchange, with what it proves about the call.
pub struct Fault {
    pub failure: Failure,
    pub delivery: Delivery,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    /// The request never left, so another instance may have it.
    Unsent,
    /// The agent does not have the method, and so has done nothing.
    Declined,
    /// The connection broke, before or after the agent got the request.
    Broken,
    /// The agent may have acted.
    Arrived,
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Self { failure, delivery: Delivery::Arrived }
    }
}

impl Link {
    pub fn agent(&self) -> &AgentId {
        &self.permit.upstream.owner.agent
    }

    /// A reply from this instance.
    pub fn reply(&self, body: Body) -> Reply {
        let Permit { relay, upstream, .. } = &self.permit;
        let state = relay.catalog.snapshot();
        let deprecation =
            state.agents.get(self.agent().as_str()).and_then(|it| it.deprecation_of(&upstream.edition));
        let (agent, extensions) = (self.agent().clone(), self.extensions.clone());
        Reply { agent, deprecation: deprecation.cloned().map(Box::new), extensions, body }
    }

    /// Turns the instance's ids into the caller's.
    pub fn wrap(&mut self, object: &mut impl Ids) {
        self.mapping.wrap(object, &self.permit.relay.signer, &self.permit.upstream.owner);
    }

    /// For a call whose answer is one response. A read is made again if the connection breaks.
    pub async fn ask(&mut self, call: &Call) -> Result<Response, Fault> {
        let mut may_repeat = call.method() != Method::CancelTask;
        let mut events = loop {
            match self.exchange(call).await {
                Ok(Answer::Response(response)) => return Ok(response),
                Ok(Answer::Events(events)) => break events,
                Err(fault) if fault.delivery == Delivery::Broken && std::mem::take(&mut may_repeat) => {}
                Err(fault) => return Err(fault),
            }
        };
        let first = events.next().await.map_err(|error| self.broke(error))?;
        self.read(call.method(), 200, first.map(|event| event.data.into()).unwrap_or_default()).await
    }

    pub async fn exchange(&mut self, call: &Call) -> Result<Answer, Fault> {
        let (method, upstream) = (call.method(), &self.permit.upstream);
        if !method.exists_in(upstream.dialect.version()) {
            let message = format!("{} speaks A2A 0.3, which cannot list tasks.", self.agent());
            let failure = ErrorKind::UnsupportedOperation.because(message).into();
            return Err(Fault { failure, delivery: Delivery::Declined });
        }
        if upstream.mcp_revision.is_some() {
            let message = format!(
                "{} is an MCP server. It answers each message at once, and has no tasks.",
                self.agent()
            );
            let failure = ErrorKind::UnsupportedOperation.because(message).into();
            return Err(Fault { failure, delivery: Delivery::Declined });
        }
        let id = compact_str::ToCompactString::to_compact_string(&fastrand::u64(..));
        let (head, body) = self
            .send(call.write(upstream.dialect, upstream.tenant.as_deref(), &id), self.request_headers(method))
            .await?
            .into_parts();
        let (settings, status) = (&self.permit.relay.settings, head.status.as_u16());
        if self.extensions.is_none() {
            self.extensions =
                joined(&head.headers, EXTENSIONS).or_else(|| joined(&head.headers, OLD_EXTENSIONS));
        }
        if matches!(status, 401 | 403) {
            return Err(self.denial(status, &head.headers).into());
        }
        if is_event_stream(&head) {
            return Ok(Answer::Events(Box::new(EventReader::new(body, settings.event_limit, settings.idle))));
        }
        self.read(method, status, self.read_body(body).await?).await.map(Answer::Response)
    }

    pub async fn read_body(&self, body: Incoming) -> Result<Bytes, Fault> {
        let settings = &self.permit.relay.settings;
        egress::read_body(body, settings.body_limit, settings.idle).await.map_err(|error| match error {
            egress::Error::TooLarge(limit) => self.too_large(limit, "gateway-body-limit").into(),
            error => self.broke(error),
        })
    }

    /// Sends a request, and follows the redirects that keep its method and its origin.
    pub async fn send(
        &self,
        outbound: Outbound,
        mut headers: HeaderMap,
    ) -> Result<http::Response<Incoming>, Fault> {
        let Permit { relay, upstream, .. } = &self.permit;
        let (mut url, body) = (self.url(&outbound), Bytes::from(outbound.body));
        if !body.is_empty() {
            headers.insert(header::CONTENT_TYPE, JSON);
        }
        let mut may_renew_token = true;
        for _ in 0..=MAX_REDIRECTS {
            let mut request = http::Request::new(body.clone());
            *request.method_mut() = outbound.method.clone();
            *request.uri_mut() = url
                .as_ref()
                .map_or_else(|| Ok(upstream.uri.clone()), egress::uri_of)
                .map_err(|error| self.unsent(error))?;
            *request.headers_mut() = headers.clone();
            let oauth = self.credential.as_ref().and_then(|credential| credential.oauth.as_ref());
            let mut token = None;
            if let Some(oauth) = oauth {
                let authorization =
                    oauth.authorization(&relay.client).await.map_err(|cause| self.no_token(&cause))?;
                request.headers_mut().insert(header::AUTHORIZATION, token.insert(authorization).clone());
            }
            let response = match timeout(relay.settings.idle, relay.client.send(request)).await {
                Ok(Ok(response)) => response,
                Ok(Err(failed)) if failed.is_unsent => return Err(self.unsent(failed.error)),
                Ok(Err(failed)) => return Err(self.broke(failed.error)),
                Err(_) => return Err(self.broke(egress::Error::Timeout(relay.settings.idle))),
            };
            match (response.status().as_u16(), oauth.zip(token)) {
                (401, Some((oauth, token))) => {
                    oauth.forget(&token);
                    // It may have been revoked before its time, and a request that is not let in does nothing.
                    if std::mem::take(&mut may_renew_token) {
                        continue;
                    }
                }
                (307 | 308, _) => {
                    url = Some(
                        self.redirect_target(url.as_ref().unwrap_or(&upstream.url), response.headers())?,
                    );
                    continue;
                }
                _ => {}
            }
            return Ok(response);
        }
        Err(Failure::invalid_reply(self.agent(), format_args!("redirects more than {MAX_REDIRECTS} times"))
            .into())
    }

    /// `None` where it is the interface's own.
    fn url(&self, outbound: &Outbound) -> Option<Url> {
        if outbound.path.is_empty() && self.query.is_empty() {
            return None;
        }
        let base = &self.permit.upstream.url;
        let mut url = base.clone();
        if !outbound.path.is_empty() {
            url.set_path(&[base.path().trim_end_matches('/'), &outbound.path].concat());
        }
        let queries = [base.query().unwrap_or_default(), &outbound.query, &self.query];
        let query = Vec::from_iter(queries.into_iter().filter(|query| !query.is_empty())).join("&");
        url.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
        Some(url)
    }

    fn request_headers(&self, method: Method) -> HeaderMap {
        let mut headers = self.headers.clone();
        headers.insert(header::ACCEPT, if method.streams() { EVENTS_OR_JSON } else { JSON });
        if let Some(version) = self.permit.upstream.dialect.version().header() {
            headers.insert(VERSION, HeaderValue::from_static(version));
        }
        headers
    }

    fn redirect_target(&self, from: &Url, headers: &HeaderMap) -> Result<Url, Failure> {
        let target =
            headers.get(header::LOCATION).and_then(|location| from.join(location.to_str().ok()?).ok());
        let may_follow = |to: &Url| {
            to.origin() == from.origin() && self.credential.as_ref().is_none_or(|it| it.covers(to))
        };
        let refusal =
            "redirects to an address that the gateway does not follow; register that address instead";
        target.filter(may_follow).ok_or_else(|| Failure::invalid_reply(self.agent(), refusal))
    }

    async fn read(&self, method: Method, status: u16, body: Bytes) -> Result<Response, Fault> {
        let dialect = self.permit.upstream.dialect;
        let refusal = if status >= 400 { body.clone() } else { Bytes::new() };
        let unreadable =
            match parse_aside(body.len(), move || Response::read(method, dialect, status, &body)).await {
                Ok(response) => return Ok(response),
                Err(Unreadable::Error(error)) => return Err(agent_error(error)),
                Err(unreadable) => unreadable,
            };
        // A proxy's word for an agent that is gone.
        if matches!(status, 502..=504) {
            self.eject();
        }
        let is_declined = is_declining_reply(&self.permit.upstream, method, (status, &refusal), &unreadable);
        Err(Fault {
            failure: Failure::invalid_reply(
                self.agent(),
                format_args!("answered with HTTP {status}, but not in A2A"),
            ),
            delivery: if is_declined { Delivery::Declined } else { Delivery::Arrived },
        })
    }

    pub fn denial(&self, status: u16, headers: &HeaderMap) -> Failure {
        let remedy = match self.credential {
            Some(_) => "It refuses the credential that the gateway holds for it.",
            None => {
                "Send what its card declares to the agent's own gateway URL, or have the operator store a credential."
            }
        };
        let error = ErrorKind::InvalidRequest
            .because(format!("{} answered with HTTP {status}. {remedy}", self.agent()));
        let challenges = headers.get_all(header::WWW_AUTHENTICATE).iter().cloned().collect();
        Failure { challenges, ..Failure::new(Outcome::AgentError, error.with_status(status)) }
    }

    fn no_token(&self, cause: &str) -> Failure {
        Failure::unavailable(format!(
            "The gateway got no token for {} from its token endpoint: {cause}.",
            self.agent()
        ))
    }

    pub fn too_large(&self, limit: usize, setting: &str) -> Failure {
        Failure::invalid_reply(
            self.agent(),
            format_args!("sent more than the limit of {limit} bytes (`{setting}`)"),
        )
    }

    fn unsent(&self, error: egress::Error) -> Fault {
        if !matches!(error, egress::Error::Local(_)) {
            self.eject();
        }
        let owner = &self.permit.upstream.owner;
        let message = format!(
            "{} is unavailable, and nothing was sent. Its instance {}: {error}.",
            owner.agent, owner.instance
        );
        Fault { failure: Failure::unavailable(message), delivery: Delivery::Unsent }
    }

    /// For an error after the request has left.
    pub fn broke(&self, error: egress::Error) -> Fault {
        let agent = self.agent();
        match error {
            egress::Error::TooLarge(limit) => self.too_large(limit, "gateway-event-limit").into(),
            egress::Error::Timeout(_) => self.silent().into(),
            error => {
                self.eject();
                let message = format!(
                    "The connection to {agent} broke: {error}. The agent may have acted on the call."
                );
                Fault { failure: Failure::unavailable(message), delivery: Delivery::Broken }
            }
        }
    }

    pub fn silent(&self) -> Failure {
        let (agent, idle) = (self.agent(), humantime::format_duration(self.permit.relay.settings.idle));
        let message =
            format!("{agent} has been silent for {idle} (`gateway-idle`). It may still be at work.");
        Failure::new(Outcome::Unavailable, ErrorKind::Internal.because(message).with_status(504))
    }

    fn eject(&self) {
        let Permit { relay, upstream, .. } = &self.permit;
        let Owner { agent, instance } = &upstream.owner;
        if upstream.eject() {
            relay.prober.probe_soon(agent, instance);
        }
    }
}

pub fn agent_error(error: a2a::Error) -> Fault {
    let delivery = if is_declining_error(&error) { Delivery::Declined } else { Delivery::Arrived };
    Fault { failure: Failure::new(Outcome::AgentError, error), delivery }
}

pub fn is_event_stream(head: &http::response::Parts) -> bool {
    head.status == 200
        && head.headers.get(header::CONTENT_TYPE).is_some_and(|it| sse::is_media_type(it.as_bytes()))
}

/// A header's lines as one list.
fn joined(headers: &HeaderMap, name: HeaderName) -> Option<HeaderValue> {
    let lines = Vec::from_iter(headers.get_all(name).iter().map(HeaderValue::as_bytes));
    HeaderValue::from_bytes(&lines.join(&b", "[..])).ok().filter(|list| !list.is_empty())
}
