//! The latest crawl of each source and probe of each interface, which reach other nodes outside the change log.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Registry;
use crate::model::{AgentId, Check, CrawlStatus, Instance, InstanceId, Source, SourceId, sha256};
use crate::store;

/// Writes may commit in another order than that of their times, so each read reaches back this far.
const OVERLAP_MS: i64 = 2000;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Observation {
    Crawl(SourceId, CrawlStatus),
    Probe(AgentId, InstanceId, Check),
}

#[derive(Default)]
pub struct Outbox {
    /// By subject. In order, so that two nodes lock rows in the same order.
    unsent: Mutex<BTreeMap<String, Observation>>,
    read_until: AtomicI64,
}

impl Registry {
    pub fn observe_crawl(&self, source: &Source, status: CrawlStatus) {
        source.status.lock().clone_from(&status);
        self.observations
            .unsent
            .lock()
            .insert(source.id.to_string(), Observation::Crawl(source.id.clone(), status));
    }

    pub fn observe_probe(&self, agent: &AgentId, instance: &Instance, check: Check) {
        if self.cluster.size() > 1 {
            let subject =
                format!("probe {}", sha256(format!("{agent} {} {}", instance.id(), check.interface)));
            let observation = Observation::Probe(agent.clone(), instance.id().clone(), check.clone());
            self.observations.unsent.lock().insert(subject, observation);
        }
        instance.note_check(check);
    }

    pub(super) async fn exchange_observations(&self) -> store::Result<()> {
        let unsent = std::mem::take(&mut *self.observations.unsent.lock());
        if !unsent.is_empty() {
            let rows = unsent.into_iter().map(|(subject, seen)| Ok((subject, serde_json::to_string(&seen)?)));
            self.store.share_observations(rows.collect::<store::Result<_>>()?).await?;
        }
        let read_until = &self.observations.read_until;
        // A sole node has only its own last run to hear from.
        if self.store.is_shared() || read_until.fetch_max(1, Ordering::Relaxed) == 0 {
            for (at, record) in
                self.store.observations(read_until.load(Ordering::Relaxed) - OVERLAP_MS).await?
            {
                read_until.fetch_max(at, Ordering::Relaxed);
                // One that a newer release wrote must not keep the rest from being heard.
                if let Ok(observation) = serde_json::from_str(&record) {
                    self.hear(observation);
                }
            }
        }
        Ok(())
    }

    fn hear(&self, observation: Observation) {
        let state = self.catalog.snapshot();
        match observation {
            Observation::Crawl(id, heard) => {
                let known = state.sources.get(&id).map(|source| source.status.lock());
                if let Some(mut known) = known.filter(|known| known.last_crawl < heard.last_crawl) {
                    *known = heard;
                }
            }
            Observation::Probe(agent, instance, check) => {
                if let Some(instance) =
                    state.agents.get(agent.as_str()).and_then(|agent| agent.instance(&instance))
                {
                    instance.note_check(check);
                }
            }
        }
    }
}
