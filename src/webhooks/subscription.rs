//! Which events a webhook gets, and the messages that they become.

use std::sync::Arc;

use serde::Serialize;
use serde_json::json;

use super::text;
use crate::catalog::{Filter, FilterName, State};
use crate::model::{
    Caller, Event, FilterTerms, Grant, Problem, Record, Revision, Role, Webhook, WebhookFormat,
    WebhookMessage, now,
};
use crate::views::{EventView, GatewayUrls};

/// What it costs to look at an event, as against rendering so many bytes.
const EVENT_COST: usize = 32;

pub struct Subscription {
    pub id: String,
    pub webhook: Webhook,
    /// `None` if this release cannot read it.
    filter: Option<Filter>,
    /// Has the rights of the webhook's namespace, or of all.
    reader: Caller,
    gateway: GatewayUrls,
}

pub fn parse_filter(terms: &FilterTerms) -> Result<Filter, Problem> {
    let mut filter = Filter::default();
    for (name, values) in terms {
        let Some(known) = FilterName::find(name) else {
            let names = Vec::from_iter(FilterName::spellings()).join(", ");
            return Err(Problem::invalid("filter", name, format!("the filters are {names}")));
        };
        if values.is_empty() {
            return Err(Problem::invalid(name, "[]", "give at least one value, or leave the filter out"));
        }
        values.iter().try_for_each(|value| filter.require(known, value))?;
    }
    Ok(filter)
}

impl Subscription {
    pub fn new(id: &str, webhook: &Webhook, gateway: GatewayUrls) -> Arc<Self> {
        let filter = parse_filter(&webhook.filter)
            .inspect_err(|error| tracing::error!(webhook = id, %error, "a webhook's filter cannot be read"));
        let grant = Grant { role: Role::Admin, namespace: Webhook::namespace(id).map(Into::into) };
        let reader = Caller { grants: vec![grant], ..Caller::default() };
        Arc::new(Self { id: id.into(), webhook: webhook.clone(), filter: filter.ok(), reader, gateway })
    }

    pub fn is_readable(&self) -> bool {
        self.filter.is_some()
    }

    /// False for the state of an agent that has been hidden since it was queued. A `remove` follows in the queue.
    pub fn may_receive(&self, message: &WebhookMessage, state: &State) -> bool {
        state.agents.get(message.agent.as_str()).is_none_or(|agent| self.reader.sees(agent))
    }

    /// The messages for the events after `position`, up to about `budget` bytes, and the position after them.
    pub fn messages_after(
        &self,
        state: &State,
        mut position: u64,
        budget: usize,
    ) -> (Vec<WebhookMessage>, u64) {
        let revision = |seq: u64| Revision { seq, ..state.revision };
        let (mut messages, mut spent) = (Vec::new(), 0);
        if position < state.history.floor() {
            tracing::warn!(webhook = self.id, "a webhook has missed changes that are no longer kept");
            messages.push(self.gap(revision(position), revision(state.history.floor())));
            position = state.history.floor();
        }
        for event in state.events_after(revision(position)).into_iter().flatten() {
            let message = self.event(event, state.revision.store);
            spent += EVENT_COST + message.as_ref().map_or(0, |message| message.body.len());
            messages.extend(message);
            if spent >= budget {
                return (messages, event.seq);
            }
        }
        (messages, state.revision.seq)
    }

    fn event(&self, event: &Event, store: u64) -> Option<WebhookMessage> {
        let view = EventView::new(event, store, self.filter.as_ref()?, &self.reader, &self.gateway)?;
        let shown = if view.item.is_some() { event.id.as_str() } else { "" };
        let after = event.after.as_deref().filter(|agent| self.reader.sees(agent));
        Some(self.message(view.revision, shown, &view, || text::describe(event, after, &view.instances)))
    }

    /// Stands for the events between two revisions.
    fn gap(&self, since: Revision, until: Revision) -> WebhookMessage {
        let notice = json!({"type": "gap", "since": since, "revision": until, "at": now()});
        self.message(until, "", &notice, || text::GAP.into())
    }

    fn message(
        &self,
        revision: Revision,
        agent: &str,
        data: &impl Serialize,
        text: impl FnOnce() -> String,
    ) -> WebhookMessage {
        let body = match self.webhook.format {
            WebhookFormat::Json => serde_json::to_vec(data),
            WebhookFormat::Text => serde_json::to_vec(&json!({"text": text()})),
        };
        WebhookMessage {
            seq: revision.seq,
            id: format!("msg_{revision}_{}", self.webhook.since),
            agent: agent.into(),
            body: body.expect("views have string keys only").into(),
        }
    }
}
