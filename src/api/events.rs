//! The change feed, as server-sent events.

use std::convert::Infallible;
use std::io::Write;
use std::time::Duration;

use actix_web::http::header;
use actix_web::{HttpRequest, HttpResponse};
use bytes::Bytes;
use serde::Serialize;
use tokio::sync::watch;
use tokio::time::Instant;
use utoipa::ToSchema;

use super::openapi::Filters;
use super::views::AgentItem;
use super::{Params, Reader, Reply, Shared, bearer, encode};
use crate::catalog::{Filter, Update};
use crate::model::{AgentId, Caller, Code, Problem, Reason, Revision, Time};

const KEEP_ALIVE: Duration = Duration::from_secs(10);
const EVENTS_AT_ONCE: usize = 256;
/// How long this node gets to reach a revision that the reader has from another.
const CATCH_UP: Duration = Duration::from_secs(2);

/// The `data` of one event.
#[derive(Serialize, ToSchema)]
#[schema(as = Event)]
struct EventView<'a> {
    /// `upsert`, or `remove` when the agent is gone, hidden, or no longer matches.
    #[schema(example = "upsert")]
    r#type: &'a str,
    #[schema(value_type = AgentId)]
    agent: &'a AgentId,
    reason: Reason,
    /// The same as the event's id.
    #[schema(value_type = String, example = "5f0c1e9a7b3d4c21-42")]
    revision: Revision,
    #[schema(value_type = String, format = DateTime)]
    at: Time,
    /// With `upsert`.
    #[serde(skip_serializing_if = "Option::is_none")]
    item: Option<AgentItem<'a>>,
}

/// Follow changes
///
/// Server-sent events in log order, without gaps or repeats. A listing, and the events since its `revision` under
/// the same filters, give the current state. A 410 means that the changes are no longer kept: list again.
#[utoipa::path(
    get, path = "/v1/events", tag = "Lookup", operation_id = "followEvents",
    params(
        Filters,
        ("since" = Option<String>, Query, description = "A listing's `revision`. From now if left out"),
        ("Last-Event-ID" = Option<String>, Header, nullable = false, description = "Goes before `since`"),
    ),
    responses((status = 200, description = "An endless stream", body = EventView, content_type = "text/event-stream")),
)]
pub async fn events(_: Reader, services: Shared, request: HttpRequest) -> Reply {
    let mut params = Params::of(&request);
    let (filter, since) = (params.filter()?, params.get::<Revision>("since")?);
    params.finish()?;
    let resumed = request.headers().get("last-event-id").map(|id| String::from_utf8_lossy(id.as_bytes()));
    let resumed = resumed
        .filter(|id| !id.is_empty())
        .map(|id| id.parse().map_err(|e| Problem::invalid("Last-Event-ID", &id, e)));

    let mut changes = services.catalog.changes();
    let position = resumed.transpose()?.or(since).unwrap_or_else(|| services.catalog.revision());
    if services.registry.store.is_shared() {
        let is_reached = |own: Revision| own.store != position.store || own.seq >= position.seq;
        let reached =
            async { while !is_reached(services.catalog.revision()) && changes.changed().await.is_ok() {} };
        if tokio::time::timeout(CATCH_UP, reached).await.is_err() {
            // Only the database can tell a place that this node has yet to reach from one that never existed.
            let head = services.registry.store.revision().await?;
            if head.store == position.store && head.seq >= position.seq {
                let detail = format!("This node has not reached {position} yet. Ask again, or ask another.");
                return Err(Problem::new(Code::UNAVAILABLE, detail));
            }
        }
    }
    services.catalog.read().events_after(position).map(drop)?;

    let token = bearer(&request)?.map(str::to_owned);
    let feed = Feed { services, filter, token, changes, position, quiet_until: Instant::now() };
    let stream = futures_util::stream::unfold(feed, |mut feed| async {
        Some((Ok::<_, Infallible>(feed.next().await?), feed))
    });
    Ok(HttpResponse::Ok()
        .content_type("text/event-stream")
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .insert_header(("x-accel-buffering", "no"))
        .streaming(stream))
}

/// One reader's place. It is moved on only as fast as the reader takes what it is sent.
struct Feed {
    services: Shared,
    filter: Filter,
    token: Option<String>,
    changes: watch::Receiver<bool>,
    position: Revision,
    quiet_until: Instant,
}

impl Feed {
    /// `None` ends the stream: at shutdown, when the token no longer works, or when the reader has fallen out of
    /// the history. Connecting again then gives the problem.
    async fn next(&mut self) -> Option<Bytes> {
        while !*self.changes.borrow_and_update() {
            let caller = self.services.gate.admit(self.token.as_deref()).await.ok()?;
            let (mut text, is_behind) = self.read(&caller)?;
            if text.is_empty() && self.quiet_until <= Instant::now() {
                // An id alone is no event, but lets a reader whose filters match little resume from here.
                write!(text, ": keep-alive\nid: {}\n\n", self.position).ok()?;
            }
            if !text.is_empty() {
                self.quiet_until = Instant::now() + KEEP_ALIVE;
                return Some(text.into());
            }
            if !is_behind {
                tokio::time::timeout_at(self.quiet_until, self.changes.changed()).await.ok();
            }
        }
        None
    }

    /// The next events as text, and whether more are waiting.
    fn read(&mut self, caller: &Caller) -> Option<(Vec<u8>, bool)> {
        let state = self.services.catalog.read();
        let events: Vec<_> = state.events_after(self.position).ok()?.take(EVENTS_AT_ONCE).cloned().collect();
        let is_behind = events.len() == EVENTS_AT_ONCE;
        self.position.seq = events.last().filter(|_| is_behind).map_or(state.revision.seq, |last| last.seq);
        drop(state);
        let mut text = Vec::new();
        for event in &events {
            let (r#type, item) = match Update::of(event, &self.filter, caller) {
                Some(Update::Upsert(agent)) => ("upsert", Some(AgentItem::from(&**agent))),
                Some(Update::Remove) => ("remove", None),
                None => continue,
            };
            let revision = Revision { seq: event.seq, ..self.position };
            write!(text, "id: {revision}\nevent: {type}\ndata: ").ok()?;
            text.extend(encode(&EventView {
                r#type,
                agent: &event.id,
                reason: event.reason,
                revision,
                at: event.at,
                item,
            }));
            text.extend(b"\n\n");
        }
        Some((text, is_behind))
    }
}
