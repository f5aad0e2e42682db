//! A change of an agent, as the feed tells it.

use serde::Serialize;
use utoipa::ToSchema;

use super::agent::AgentItem;
use super::gateway_url::GatewayUrls;
use crate::catalog::{Filter, Update};
use crate::model::{AgentId, Caller, Event, Reason, Revision, Time};

/// The `data` of one event.
#[derive(Serialize, ToSchema)]
#[schema(as = Event)]
pub struct EventView<'a> {
    /// `upsert`, or `remove` when the agent is gone, hidden, or no longer matches.
    #[schema(example = "upsert")]
    pub r#type: &'a str,
    #[schema(value_type = AgentId)]
    agent: &'a AgentId,
    reason: Reason,
    /// The same as the event's id.
    #[schema(value_type = String, example = "5f0c1e9a7b3d4c21-42")]
    pub revision: Revision,
    #[schema(value_type = String, format = DateTime)]
    at: Time,
    /// With `upsert`.
    #[serde(skip_serializing_if = "Option::is_none")]
    item: Option<AgentItem<'a>>,
}

impl<'a> EventView<'a> {
    /// `None` if the event does not concern a reader with this filter and these rights. `store` is the store's id.
    pub fn new(
        event: &'a Event,
        store: u64,
        filter: &Filter,
        caller: &Caller,
        gateway: &'a GatewayUrls,
    ) -> Option<Self> {
        let (r#type, item) = match Update::of(event, filter, caller)? {
            Update::Upsert(agent) => ("upsert", Some(AgentItem::new(agent, gateway))),
            Update::Remove => ("remove", None),
        };
        let revision = Revision { store, seq: event.seq };
        Some(Self { r#type, agent: &event.id, reason: event.reason, revision, at: event.at, item })
    }
}
