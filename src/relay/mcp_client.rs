//! One call of an MCP server's tool. rmcp speaks the protocol, and its requests go over a [`Link`], as those to agents do.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, Response};
use hyper::body::Incoming;
use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ClientCapabilities, ClientConfig,
    ClientJsonRpcMessage, ClientRequest, ContentBlock, ErrorData, Implementation, ProtocolVersion,
    RequestMetaObject, ServerJsonRpcMessage,
};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, ServiceError};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::common::client_side_sse::BoxedSseResponse;
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError,
    StreamableHttpPostResponse,
};
use sse_stream::Sse;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::headers::BAGGAGE;
use super::link::{Delivery, Fault, Link, is_event_stream};
use super::{Failure, parse_aside};
use crate::egress::EventReader;
use crate::model::input_schema;
use crate::protocol::a2a::Outbound;
use crate::protocol::mcp;

/// Freeing a session is a courtesy, and not worth a long wait.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const UNANSWERED: &str = "ended the call without an answer in MCP. The tool may have acted";

type Headers = HashMap<HeaderName, HeaderValue>;
type Outcome<T> = Result<T, StreamableHttpError<Reported>>;

/// Stands for the fault that the transport has reported itself.
#[derive(Debug, thiserror::Error)]
#[error("the exchange failed")]
struct Reported;

#[derive(Clone)]
struct Transport {
    link: Arc<Link>,
    /// Takes the first fault, which ends the call. rmcp would only pass on its text.
    fault: Arc<Mutex<Option<oneshot::Sender<Fault>>>>,
}

/// Opens a session where the server has them, calls the tool, and closes the session, also if the caller hangs up.
pub async fn call_tool(link: Arc<Link>, mut params: CallToolRequestParams) -> Result<CallToolResult, Fault> {
    let upstream = link.permit.upstream.clone();
    let (sender, mut faults) = oneshot::channel();
    let transport = Transport { link: link.clone(), fault: Arc::new(Mutex::new(Some(sender))) };
    let config =
        StreamableHttpClientTransportConfig::with_uri(upstream.url.as_str()).reinit_on_expired_session(false);
    let lifecycle = match upstream.mcp_revision.as_deref().is_some_and(|revision| revision >= mcp::STATELESS)
    {
        true => ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            legacy_version: None,
        },
        false => ClientLifecycleMode::Initialize,
    };
    let client = ClientConfig::new(
        ClientCapabilities::default(),
        Implementation::new("callsign", env!("CARGO_PKG_VERSION")),
    );
    let invalid = |what: &str| Fault::from(Failure::invalid_reply(link.agent(), what));
    let opening =
        client.serve_with_lifecycle(StreamableHttpClientTransport::with_client(transport, config), lifecycle);
    let mut session = tokio::select! {
        biased;
        Ok(fault) = &mut faults => Err(fault),
        session = opening => session.map_err(|_| faults.try_recv().unwrap_or_else(|_| invalid("did not answer in MCP"))),
    }
    // No tool has been called yet, so another instance may be tried.
    .map_err(|fault| Fault { delivery: Delivery::Unsent, ..fault })?;

    // Servers pass on `_meta` more readily than headers.
    if let Some(baggage) = link.headers.get(BAGGAGE).and_then(|value| value.to_str().ok()) {
        params.meta.get_or_insert_with(RequestMetaObject::new).set_baggage(baggage);
    }
    let calling = async {
        // rmcp learns from the list which arguments have to be repeated in headers.
        if input_schema(&upstream.edition.card, &params.name)
            .is_some_and(|it| it.to_string().contains("x-mcp-header"))
        {
            session.list_all_tools().await?;
        }
        session.call_tool_once(params).await
    };
    let outcome = tokio::select! {
        biased;
        Ok(fault) = &mut faults => Err(fault),
        answer = calling => result_of(answer).ok_or_else(|| faults.try_recv().unwrap_or_else(|_| invalid(UNANSWERED))),
    };
    session.close_with_timeout(CLOSE_TIMEOUT).await.ok();
    outcome
}

/// `None` if the server gave no answer in MCP.
fn result_of(answer: Result<CallToolResponse, ServiceError>) -> Option<CallToolResult> {
    let refusal = match answer {
        Ok(CallToolResponse::Complete(result)) => return Some(result),
        Ok(_) => "The tool asks for more input, or runs as a task. The gateway relays neither.".into(),
        Err(ServiceError::McpError(error)) => {
            format!("The server refused the call (MCP error {}): {}", error.code.0, error.message)
        }
        Err(_) => return None,
    };
    Some(CallToolResult::error(vec![ContentBlock::text(refusal)]))
}

impl Transport {
    fn report(&self, fault: impl Into<Fault>) -> Reported {
        self.fault.lock().take().map(|sender| sender.send(fault.into()));
        Reported
    }

    async fn send(
        &self,
        method: Method,
        body: Vec<u8>,
        session: Option<&str>,
        own: Headers,
    ) -> Result<Response<Incoming>, Fault> {
        let mut headers: HeaderMap = self.link.headers.clone();
        headers.extend(own);
        headers.insert(header::ACCEPT, HeaderValue::from_static(mcp::ACCEPT));
        if let Some(Ok(session)) = session.map(HeaderValue::try_from) {
            headers.insert(mcp::SESSION_HEADER, session);
        }
        self.link.send(Outbound { method, path: String::new(), query: String::new(), body }, headers).await
    }

    fn events(&self, body: Incoming) -> BoxedSseResponse {
        let settings = &self.link.permit.relay.settings;
        let reader = EventReader::new(body, settings.event_limit, settings.idle);
        let events = stream::try_unfold((reader, self.clone()), async |(mut reader, transport)| {
            let event = reader
                .next()
                .await
                .map_err(|error| SseError::Body(transport.report(transport.link.broke(error)).into()))?;
            let event = event.map(|event| Sse {
                event: Some(event.event.to_string()),
                data: Some(event.data.to_string()),
                id: event.last_event_id.as_deref().map(Into::into),
                ..Sse::default()
            });
            Ok(event.map(|event| (event, (reader, transport))))
        });
        events.boxed()
    }

    async fn post(
        &self,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, Fault> {
        let link = &self.link;
        let body = serde_json::to_vec(&message).expect("messages are plain data");
        let (head, body) = self.send(Method::POST, body, session.as_deref(), headers).await?.into_parts();
        let status = head.status.as_u16();
        if matches!(status, 401 | 403) {
            return Err(link.denial(status, &head.headers).into());
        }
        let ClientJsonRpcMessage::Request(request) = message else {
            return Ok(StreamableHttpPostResponse::Accepted);
        };
        let opened = head.headers.get(mcp::SESSION_HEADER).and_then(|id| id.to_str().ok()).map(str::to_owned);
        if is_event_stream(&head) {
            return Ok(StreamableHttpPostResponse::Sse(self.events(body), opened));
        }
        let body: Bytes = link.read_body(body).await?;
        let reply =
            parse_aside(body.len(), move || serde_json::from_slice::<ServerJsonRpcMessage>(&body).ok()).await;
        let error = match reply {
            Some(ServerJsonRpcMessage::Error(refusal)) => refusal.error,
            Some(reply) if status == 200 => return Ok(StreamableHttpPostResponse::Json(reply, opened)),
            _ if matches!(request.request, ClientRequest::DiscoverRequest(_)) && status < 500 => {
                ErrorData::invalid_request("The server does not know this revision.", None)
            }
            _ => {
                return Err(Failure::invalid_reply(
                    link.agent(),
                    format_args!("answered with HTTP {status}, but not in MCP"),
                )
                .into());
            }
        };
        // Some older servers open a session even for a request that they reject.
        if let Some(stray) = opened.filter(|_| session.is_none()) {
            self.free(&stray, Headers::new()).await;
        }
        // An error need not name its request, and rmcp would then wait for ever.
        Ok(StreamableHttpPostResponse::Json(ServerJsonRpcMessage::error(error, Some(request.id)), None))
    }

    /// A server may close a call's stream while its tool is at work, and send the rest on another.
    async fn resume(
        &self,
        session: Option<&str>,
        last_event_id: HeaderValue,
        mut headers: Headers,
    ) -> Result<BoxedSseResponse, Fault> {
        headers.insert(HeaderName::from_static("last-event-id"), last_event_id);
        let (head, body) = self.send(Method::GET, Vec::new(), session, headers).await?.into_parts();
        if !is_event_stream(&head) {
            return Err(Failure::invalid_reply(self.link.agent(), UNANSWERED).into());
        }
        Ok(self.events(body))
    }

    /// A server may refuse this, and then expires the session by itself.
    async fn free(&self, session: &str, headers: Headers) {
        timeout(CLOSE_TIMEOUT, self.send(Method::DELETE, Vec::new(), Some(session), headers)).await.ok();
    }
}

impl StreamableHttpClient for Transport {
    type Error = Reported;

    async fn post_message(
        &self,
        _: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Outcome<StreamableHttpPostResponse> {
        self.post(message, session, headers)
            .await
            .map_err(|fault| StreamableHttpError::Client(self.report(fault)))
    }

    async fn delete_session(
        &self,
        _: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Outcome<()> {
        self.free(&session, headers).await;
        Ok(())
    }

    /// A session that lasts for one call has no use for the server's own stream, and only resumes that of its call.
    async fn get_stream(
        &self,
        _: Arc<str>,
        session: Option<Arc<str>>,
        last_event_id: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Outcome<BoxedSseResponse> {
        let last_event_id = last_event_id.and_then(|id| HeaderValue::try_from(id).ok());
        let last_event_id = last_event_id.ok_or(StreamableHttpError::ServerDoesNotSupportSse)?;
        self.resume(session.as_deref(), last_event_id, headers).await.map_err(|fault| {
            // The tool has been called, whatever became of this request.
            StreamableHttpError::Client(self.report(fault.failure))
        })
    }
}
