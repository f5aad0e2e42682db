//! The bound on concurrent requests to one host.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use url::{Position, Url};

pub const REQUESTS_PER_HOST: usize = 4;

/// Holds only the hosts that have a request running or waiting. Each port counts as a host, so that a hung
/// agent does not hold up its neighbours on one machine.
#[derive(Default)]
pub struct Hosts(Mutex<HashMap<String, Host>>);

struct Host {
    permits: Arc<Semaphore>,
    turns: usize,
}

/// The right to one request, until it is dropped.
pub struct Turn<'a> {
    hosts: &'a Hosts,
    name: String,
    permit: Option<OwnedSemaphorePermit>,
}

impl Hosts {
    pub async fn turn(&self, url: &Url) -> Turn<'_> {
        let name = url[Position::BeforeHost..Position::AfterPort].to_owned();
        let permits = {
            let mut hosts = self.0.lock();
            let idle = || Host { permits: Arc::new(Semaphore::new(REQUESTS_PER_HOST)), turns: 0 };
            let host = hosts.entry(name.clone()).or_insert_with(idle);
            host.turns += 1;
            host.permits.clone()
        };
        // Made before the wait, so that a cancelled wait is counted off too.
        let mut turn = Turn { hosts: self, name, permit: None };
        turn.permit = permits.acquire_owned().await.ok();
        turn
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut hosts = self.hosts.0.lock();
        self.permit.take();
        if let Some(host) = hosts.get_mut(&self.name) {
            host.turns -= 1;
            if host.turns == 0 {
                hosts.remove(&self.name);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_full_host_delays_no_other_and_an_idle_one_is_forgotten() {
        let hosts = Hosts::default();
        let [busy, other] = ["http://a.example", "http://b.example"].map(|url| Url::parse(url).unwrap());
        let mut turns = Vec::new();
        for _ in 0..REQUESTS_PER_HOST {
            turns.push(hosts.turn(&busy).await);
        }
        assert!(hosts.turn(&busy).now_or_never().is_none());
        assert!(hosts.turn(&other).now_or_never().is_some());
        drop(turns);
        assert!(hosts.0.lock().is_empty());
    }
}
