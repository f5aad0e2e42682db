//! The small working agents behind `serve --demo`.

mod agents;
mod server;
mod skills;
#[cfg(test)]
mod tests;

use std::io;

use actix_web::dev::ServerHandle;
use futures_util::future::join_all;

use agents::AGENTS;

/// The running agents, each on a loopback port of its own.
pub struct Fleet(Vec<(String, ServerHandle)>);

/// Starts every agent. They accept connections as soon as this returns.
pub async fn start() -> io::Result<Fleet> {
    AGENTS.iter().map(server::start).collect::<io::Result<_>>().map(Fleet)
}

impl Fleet {
    /// The base URLs to crawl.
    pub fn urls(&self) -> Vec<String> {
        self.0.iter().map(|(url, _)| url.clone()).collect()
    }

    /// What a visitor needs to know and cannot read from the cards, a line each.
    pub fn hints(&self) -> Vec<String> {
        AGENTS.iter().filter_map(agents::Agent::hint).collect()
    }

    pub async fn stop(self) {
        join_all(self.0.iter().map(|(_, server)| server.stop(false))).await;
    }
}
