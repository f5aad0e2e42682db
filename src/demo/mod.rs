//! The small working agents behind `serve --demo`.

mod agents;
mod server;
mod skills;
mod tasks;
#[cfg(test)]
mod tests;

use std::io;

use actix_web::dev::ServerHandle;
use futures_util::future::join_all;

use crate::model::{DEFAULT_NAMESPACE, SourceRecord, slug};
use agents::AGENTS;

/// The running agents.
pub struct Fleet(Vec<Replica>);

/// One copy of an agent, on a loopback port of its own.
struct Replica {
    agent: &'static agents::Agent,
    url: String,
    server: ServerHandle,
}

/// Starts every agent. They accept connections as soon as this returns.
pub async fn start() -> io::Result<Fleet> {
    let replicas = AGENTS.iter().flat_map(|agent| std::iter::repeat_n(agent, agent.replicas));
    let start = |agent| server::start(agent).map(|(url, server)| Replica { agent, url, server });
    replicas.map(start).collect::<io::Result<_>>().map(Fleet)
}

impl Fleet {
    /// Replicas count as one.
    pub fn agent_count(&self) -> usize {
        AGENTS.len()
    }

    /// What to crawl. Replicas become one agent by the name that their sources share.
    pub fn sources(&self) -> Vec<SourceRecord> {
        let source = |Replica { agent, url, .. }: &Replica| SourceRecord {
            url: url.clone(),
            namespace: DEFAULT_NAMESPACE.into(),
            name: (agent.replicas > 1).then(|| slug(agent.name).into()),
            ..SourceRecord::default()
        };
        self.0.iter().map(source).collect()
    }

    /// What a visitor needs to know and cannot read from the cards, a line each.
    pub fn hints(&self) -> Vec<String> {
        AGENTS.iter().filter_map(agents::Agent::hint).collect()
    }

    pub async fn stop(self) {
        join_all(self.0.iter().map(|replica| replica.server.stop(false))).await;
    }
}
