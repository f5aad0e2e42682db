//! An MCP server at its own gateway URL. Each HTTP request of a client goes to one instance, and the gateway keeps
//! nothing between two of them.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::response::Parts;
use http::{Method, StatusCode};

use super::events::{Exchange, Readmit};
use super::handles::{Opened, Sealer, Session};
use super::offer::Offer;
use super::reply::{McpBody, McpReply, no_server, no_session};
use super::rights::Rights;
use super::screen::Screen;
use crate::egress::StreamedBody;
use crate::egress::mcp::Request;
use crate::protocol::jsonrpc::{INTERNAL_ERROR, INVALID_REQUEST};
use crate::protocol::mcp::{self, Outline, headers};
use crate::relay::admit::Ingress;
use crate::relay::body::{is_event_stream, read_body};
use crate::relay::failure::CallStatus;
use crate::relay::limits::Class;
use crate::relay::record::Record;
use crate::relay::trace::McpCall;
use crate::relay::transport::{JSON, Link};
use crate::relay::upstream::Owner;
use crate::relay::{Admission, Failure, Reservation, offload};

const LISTEN: &str = "subscriptions/listen";

pub struct McpRequest {
    pub method: Method,
    /// Those for which [`Self::takes`] is true.
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl McpRequest {
    /// Whether a header is part of MCP's transport.
    pub fn takes(name: &str) -> bool {
        name.starts_with("mcp-") || matches!(name, "accept" | mcp::RESUME_HEADER)
    }
}

/// A request that an instance has begun to answer.
struct Sent {
    link: Arc<Link>,
    screen: Screen,
    head: Parts,
    body: StreamedBody,
}

impl Admission {
    /// Relays one HTTP request to the MCP server at the admitted address.
    pub async fn relay_mcp(self, mut request: McpRequest, readmit: Readmit) -> McpReply {
        // Only a POST is judged, and some servers would read a message in any body.
        if request.method != Method::POST {
            request.body.clear();
        }
        let (body, headers) = (request.body.clone(), &request.headers);
        let outlines = match request.method {
            Method::POST => offload(body.len(), move || Outline::of_all(&body)).await,
            _ => Ok(Vec::new()),
        };
        let outlines = match outlines {
            Ok(outlines) => outlines,
            Err(malformed) => return McpReply::refusal(self.refuse(malformed.into()), None),
        };
        // A batch is logged as its first call of a tool.
        let main = outlines.iter().find(|it| it.tool().is_some()).or(outlines.first());
        let method = main
            .map_or(request.method.as_str(), |it| if it.method.is_empty() { "response" } else { &it.method });
        let (ingress, mut record, memory) = self.begin_mcp(McpCall {
            method,
            name: main
                .and_then(|it| it.name.as_deref())
                .filter(|_| matches!(method, mcp::CALL_TOOL | "prompts/get")),
            version: headers.get(mcp::VERSION_HEADER).and_then(|version| version.to_str().ok()),
            traceparent: main.and_then(|it| it.traceparent.as_deref()),
            tracestate: main.and_then(|it| it.tracestate.as_deref()),
        });
        let listens = request.method == Method::GET || method == LISTEN;
        let is_greeting = method == mcp::DISCOVER;
        record.is_use = !listens && outlines.iter().any(acts);
        let id = main.and_then(|it| it.id.as_deref());

        let sent = ingress.relay.unless_cut(send(&ingress, &mut record, request, &outlines, listens)).await;
        drop(memory);
        let Sent { link, screen, head, body } = match sent {
            Ok(sent) => sent,
            Err(failure) => {
                record.fail(&failure);
                return McpReply::refusal(failure, id);
            }
        };
        let awaited = outlines.iter().filter_map(|it| it.id.clone()).collect();
        let mut exchange =
            Exchange { link: link.clone(), screen: screen.into(), record, awaited, is_greeting };
        let mut reply = McpReply {
            status: head.status,
            headers: reply_headers(&link, &head.headers),
            body: McpBody::Whole(Vec::new(), None),
            deprecation: link.attempt.agent.deprecation_of(&link.upstream().edition).cloned(),
            wants_token: false,
        };
        if is_event_stream(&head) {
            link.attempt.answer();
            if listens {
                exchange.record.status = CallStatus::Answered;
                link.attempt.end(None);
            }
            reply.body = McpBody::Events(exchange.stream(body, listens.then_some(readmit)));
            return reply;
        }
        match ingress.relay.unless_cut(whole(&mut exchange, &head, body, id)).await {
            Ok((json, memory)) => {
                if !json.is_empty() {
                    reply.headers.insert(header::CONTENT_TYPE, JSON);
                }
                McpReply { body: McpBody::Whole(json, Some(memory)), ..reply }
            }
            Err(failure) => {
                exchange.fail(&failure);
                McpReply::refusal(failure, id)
            }
        }
    }
}

/// Opens the handles of a request, sends it, and seals the session that its reply names.
async fn send(
    ingress: &Ingress,
    record: &mut Record,
    McpRequest { method, mut headers, mut body }: McpRequest,
    outlines: &[Outline],
    listens: bool,
) -> Result<Sent, Failure> {
    let server = ingress.address.named_agent().ok_or_else(|| no_server(ingress))?;
    outlines.iter().try_for_each(|outline| outline.check(&headers))?;
    let sealer = Sealer {
        signer: ingress.relay.signer.clone(),
        subject: ingress.subject.clone(),
        server: server.clone(),
    };
    let session = match headers.remove(mcp::SESSION_HEADER).filter(|sealed| !sealed.is_empty()) {
        Some(sealed) => {
            Some(sealer.open_session(&sealed).ok_or_else(|| no_session("It is not yours, or unknown."))?)
        }
        None => None,
    };
    let version = headers.get(mcp::VERSION_HEADER).and_then(|version| version.to_str().ok());
    let is_stateless = session.is_none() && version.is_some_and(mcp::is_stateless);
    let mut holder = None;
    if is_stateless {
        let (sealer, given) = (sealer.clone(), body.clone());
        if let Some(Opened { body: own, instance, task }) =
            offload(body.len(), move || sealer.open_in(&given)).await?
        {
            if let Some(task) = task.filter(|_| outlines.iter().all(is_for_task)) {
                headers.insert(mcp::NAME_HEADER, headers::encode(&task));
            }
            (body, holder) = (own.into(), Some(Owner { agent: server.clone(), instance }));
        }
    }
    if let Some(Session { id, cookies, .. }) = &session {
        headers.extend((!id.is_empty()).then(|| (HeaderName::from_static(mcp::SESSION_HEADER), id.clone())));
        headers.extend(cookies.header().map(|cookies| (header::COOKIE, cookies)));
    }
    let offer = Offer {
        ingress,
        outlines,
        // An answer to the server must get through while its caller has all the calls open that it may.
        class: if listens || outlines.iter().all(|it| it.id.is_none()) { Class::Stream } else { Class::Call },
        request: Request { method, headers, body, acts: outlines.iter().any(acts) },
    };
    let (link, response) = match &session {
        Some(session) => offer.in_session(record, server, session).await?,
        None => offer.to_any(record, holder.as_ref()).await?,
    };

    let (mut head, body) = response.into_parts();
    let instance = link.upstream().owner.instance.clone();
    let is_opening = head.status.is_success() && outlines.iter().any(|it| it.method == mcp::INITIALIZE);
    let id = head.headers.remove(mcp::SESSION_HEADER);
    let is_new = session.is_none() || id.as_ref() != session.as_ref().map(|it| &it.id);
    let mut cookies = session.map(|session| session.cookies).unwrap_or_default();
    if is_new {
        cookies.keep(&head.headers);
    }
    // A client keeps no cookies for the gateway, so a server that sets some gets a session for them.
    if let Some(id) =
        id.or_else(|| (is_opening && cookies.header().is_some()).then(|| HeaderValue::from_static("")))
    {
        let session = Session { instance: instance.clone(), id, cookies };
        head.headers.insert(mcp::SESSION_HEADER, sealer.seal_session(&session));
    }
    let screen = Screen {
        rights: Rights::new(ingress, &link),
        sealer: is_stateless.then_some(sealer),
        instance,
        is_for_task: outlines.iter().any(is_for_task),
    };
    Ok(Sent { link, screen, head, body })
}

fn acts(outline: &Outline) -> bool {
    outline.tool().is_some() || (outline.id.is_some() && !mcp::only_describes(&outline.method))
}

fn is_for_task(outline: &Outline) -> bool {
    outline.method.starts_with("tasks/")
}

/// Reads a reply that is no stream. Its status always goes on, since clients act on it, and its body only if it is MCP.
async fn whole(
    exchange: &mut Exchange,
    head: &Parts,
    body: StreamedBody,
    id: Option<&str>,
) -> Result<(Vec<u8>, Reservation), Failure> {
    let (link, status) = (exchange.link.clone(), head.status);
    let mut memory = link.relay.memory.reserve();
    let json = read_body(&link, body, &mut memory).await?;
    if let Some(screened) = exchange.screen.pass(json).await {
        exchange.note(&screened.responses);
        return Ok((offload(screened.json.len(), move || screened.json.into()).await, memory));
    }
    let is_accepted = status == StatusCode::ACCEPTED || (status.is_success() && id.is_none());
    if is_accepted {
        exchange.record.status = CallStatus::Answered;
        link.attempt.end(None);
        return Ok((Vec::new(), memory));
    }
    let mut failure = link.unreadable(status.as_u16(), "MCP");
    if !(status.is_client_error() || status.is_server_error()) {
        return Err(failure);
    }
    // A server says by these that it has no such revision, stream or session.
    if matches!(status.as_u16(), 404 | 405) || exchange.is_greeting {
        failure.counts_against_instance = false;
    }
    if status == StatusCode::METHOD_NOT_ALLOWED && id.is_none() || exchange.is_greeting {
        exchange.record.status = CallStatus::Answered;
        link.attempt.end(None);
    } else {
        exchange.fail(&failure);
    }
    let code = if status.is_server_error() { INTERNAL_ERROR } else { INVALID_REQUEST };
    Ok((mcp::error_response(id.unwrap_or("null"), code, &failure.error.message).into(), memory))
}

fn reply_headers(link: &Link, given: &HeaderMap) -> HeaderMap {
    let passes = |name: &HeaderName| {
        name.as_str().starts_with("mcp-")
            || [header::ALLOW, header::RETRY_AFTER].contains(name)
            || link.relay.settings.forward_headers.has(name)
    };
    let mut headers: HeaderMap = given
        .iter()
        .filter(|(name, _)| passes(name))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    HeaderValue::try_from(link.agent().as_str())
        .ok()
        .and_then(|agent| headers.insert("callsign-agent", agent));
    headers
}
