//! A server's event stream on its way to a client, with the ids and the `retry` by which that client resumes it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use tokio::time::sleep;

use super::screen::{Outcome, Screen};
use crate::egress::StreamedBody;
use crate::model::Caller;
use crate::protocol::{jsonrpc, mcp, sse};
use crate::relay::body::EventReader;
use crate::relay::failure::CallStatus;
use crate::relay::record::Record;
use crate::relay::transport::Link;
use crate::relay::{Failure, Reservation, offload};

/// How often a stream without an end asks whether it may go on.
const RECHECK: Duration = Duration::from_secs(2);

/// Gives the caller that a request's token stands for now, or `None` once that token no longer works.
pub type Readmit = Box<dyn Fn() -> BoxFuture<'static, Option<Arc<Caller>>> + Send + Sync>;

/// One request of a client, once an instance has begun to answer it.
pub struct Exchange {
    pub link: Arc<Link>,
    pub screen: Arc<Screen>,
    pub record: Record,
    /// The JSON of the ids that wait for a response.
    pub awaited: Vec<String>,
    /// Whether its errors say nothing of the server, and are no failed use of it.
    pub is_greeting: bool,
}

impl Exchange {
    pub fn note(&mut self, responses: &[(Option<String>, Outcome)]) {
        for (id, outcome) in responses {
            self.awaited.retain(|awaited| id.as_ref().is_some_and(|id| id != awaited));
            match outcome {
                Outcome::Result if self.record.status == CallStatus::AgentError => {}
                Outcome::Result => self.record.status = CallStatus::Answered,
                Outcome::ToolError => self.record.status = CallStatus::AgentError,
                Outcome::Error(_) if self.is_greeting => self.record.status = CallStatus::Answered,
                Outcome::Error(code) => self.record.fail_with_code(*code),
            }
            // An error is the answer to this request, and says nothing of the instance.
            self.link.attempt.end(matches!(outcome, Outcome::Result).then_some(false));
        }
    }

    pub fn fail(&mut self, failure: &Failure) {
        self.link.attempt.fail(failure);
        self.record.fail(failure);
        self.record.is_use = true;
    }

    /// The bytes for the client. `listener` is given for a stream that waits for notifications and has no end.
    pub fn stream(self, body: StreamedBody, listener: Option<Readmit>) -> BoxStream<'static, Vec<u8>> {
        let (reader, memory) = (EventReader::new(&self.link, body), self.link.relay.memory.reserve());
        let events = Events { exchange: self, reader, memory, listener, id: None, retry_ms: None };
        let chunks = stream::unfold(Some(events), async |events| {
            let mut events = events?;
            Some(match events.next().await {
                Ok(Some(event)) => (event, Some(events)),
                Ok(None) => (events.end(None), None),
                Err(failure) => (events.end(Some(failure)), None),
            })
        });
        // An empty chunk would end the reply.
        chunks.filter(|chunk| std::future::ready(!chunk.is_empty())).boxed()
    }
}

struct Events {
    exchange: Exchange,
    reader: EventReader,
    memory: Reservation,
    listener: Option<Readmit>,
    /// What the client has been told last.
    id: Option<String>,
    retry_ms: Option<u32>,
}

impl Events {
    async fn next(&mut self) -> Result<Option<Vec<u8>>, Failure> {
        let link = self.exchange.link.clone();
        loop {
            // Before the read too, since a server that keeps sending would always come before a check that has to wait.
            if is_dismissed(&link, self.listener.as_ref()).await {
                return Ok(None);
            }
            let read = tokio::select! {
                biased;
                () = dismissal(&link, self.listener.as_ref()) => return Ok(None),
                read = link.relay.unless_cut(self.reader.next(&link, &mut self.memory, 0)) => read,
            };
            let sse::Event { event, data, .. } = match read {
                Ok(Some(event)) => event,
                Ok(None) => return Ok(None),
                // A server may have nothing to tell for days.
                Err(failure) if self.listener.is_some() && failure.error.status == Some(504) => continue,
                Err(failure) => return Err(failure),
            };
            // An event without data gives the client an id to resume from.
            let mut json = bytes::Bytes::new();
            if !data.is_empty() {
                let Some(screened) = self.exchange.screen.pass(data.into()).await else { continue };
                self.exchange.note(&screened.responses);
                json = screened.json;
            }
            let (mut fields, bytes) = (self.news(), json.len());
            let write = move || {
                fields.extend(sse::json_event(Some(&event), |out| out.extend_from_slice(&json)));
                fields
            };
            return Ok(Some(offload(bytes, write).await));
        }
    }

    /// The `id` and `retry` fields that the client has yet to get.
    fn news(&mut self) -> Vec<u8> {
        let (decoder, mut fields) = (self.reader.decoder(), String::new());
        if decoder.last_id() != self.id.as_deref() {
            self.id = decoder.last_id().map(Into::into);
            fields += &format!("id: {}\n", self.id.as_deref().unwrap_or_default());
        }
        if let Some(ms) = decoder.retry_ms().filter(|ms| Some(*ms) != self.retry_ms) {
            self.retry_ms = Some(ms);
            fields += &format!("retry: {ms}\n");
        }
        fields.into()
    }

    /// The last bytes. A client that can resume the stream is left to do so, and any other gets the failure.
    fn end(mut self, failure: Option<Failure>) -> Vec<u8> {
        let mut last = self.news();
        if !last.is_empty() {
            last.push(b'\n');
        }
        let exchange = &mut self.exchange;
        let Some(failure) = failure.filter(|_| !exchange.awaited.is_empty()) else {
            if exchange.record.status == CallStatus::Abandoned {
                exchange.record.status = CallStatus::Answered;
            }
            return last;
        };
        exchange.fail(&failure);
        if self.id.is_none() || failure.call_status == CallStatus::InvalidReply {
            for id in &exchange.awaited {
                let error = mcp::error_response(id, jsonrpc::INTERNAL_ERROR, &failure.error.message);
                last.extend(sse::json_event(Some("message"), |out| out.extend(error.bytes())));
            }
        }
        last
    }
}

/// Returns when a listener has to go. Its client then reconnects.
async fn dismissal(link: &Link, listener: Option<&Readmit>) {
    if listener.is_none() {
        return std::future::pending().await;
    }
    sleep(RECHECK).await;
    while !is_dismissed(link, listener).await {
        sleep(RECHECK).await;
    }
}

/// Whether the node stops, the listener's token has ended, or the server no longer admits it.
async fn is_dismissed(link: &Link, listener: Option<&Readmit>) -> bool {
    let Some(readmit) = listener else { return false };
    let relay = &link.relay;
    let may_call = |caller: Arc<Caller>| {
        let server = relay.catalog.agent(link.agent(), &caller);
        server.is_ok_and(|server| relay.check_caller(&caller, &server).is_ok())
    };
    relay.catalog.is_closed() || !readmit().await.is_some_and(may_call)
}
