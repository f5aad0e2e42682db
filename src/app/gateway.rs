//! Calling agents through the gateway.

use std::sync::Arc;

use prometheus_client::registry::Registry;

use super::App;
use crate::card::Card;
use crate::model::{Caller, Code, Problem};
use crate::relay::{Address, Failure, Relay, Reply, Request, Settings};

impl App {
    /// The gateway's settings, if it is on.
    pub fn gateway(&self) -> Option<&Settings> {
        self.relay.as_ref().map(|relay| &relay.settings)
    }

    /// Relays an A2A call to an instance, and gives its response or its events.
    pub async fn call_agent(&self, caller: &Arc<Caller>, request: Request) -> Result<Reply, Failure> {
        self.relay()?.call(caller, request).await
    }

    /// The card with which a client calls `address`.
    pub async fn gateway_card(&self, caller: &Caller, address: &Address) -> Result<Card, Problem> {
        self.relay()?.card(caller, address).await
    }

    /// Adds the gateway's metrics, for the agents that `caller` may see.
    pub fn gateway_metrics(&self, caller: &Caller, registry: &mut Registry) {
        self.relay.iter().for_each(|relay| relay.register_metrics(caller, registry));
    }

    fn relay(&self) -> Result<&Arc<Relay>, Problem> {
        self.relay.as_ref().ok_or_else(gateway_is_off)
    }
}

pub fn gateway_is_off() -> Problem {
    Problem::new(
        Code::NOT_FOUND,
        "The gateway is off. Start the registry with `--gateway tokens` or `--gateway open`.",
    )
}
