//! Caps on open calls. They bound the node's memory, and a loop of agents that pass no chain on.

use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::Relay;
use super::upstream::Upstream;
use crate::protocol::a2a::{self, ErrorKind};

#[derive(Default)]
pub struct OpenCalls {
    hasher: foldhash::quality::RandomState,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    /// By a hash of the caller, the agent and whether the calls stream.
    by_caller: HashMap<u64, usize>,
    streams: usize,
}

impl OpenCalls {
    pub fn streams(&self) -> usize {
        self.counts.lock().streams
    }
}

/// Counts one call against the caps and as load on its instance, until it is dropped.
pub struct Permit {
    pub relay: Arc<Relay>,
    pub upstream: Arc<Upstream>,
    key: u64,
    streams: bool,
}

impl Permit {
    pub fn take(
        relay: &Arc<Relay>,
        subject: &str,
        upstream: &Arc<Upstream>,
        streams: bool,
    ) -> Result<Self, a2a::Error> {
        let (settings, agent) = (&relay.settings, &upstream.owner.agent);
        let (limit, what) =
            if streams { (settings.caller_streams, "streams") } else { (settings.caller_calls, "calls") };
        let key = relay.open_calls.hasher.hash_one((subject, agent, streams));
        let mut counts = relay.open_calls.counts.lock();
        if streams && counts.streams >= settings.streams {
            let message = format!(
                "This node has {} streams open (`gateway-streams`). Try again shortly.",
                settings.streams
            );
            return Err(ErrorKind::Internal.because(message).with_status(503));
        }
        if counts.by_caller.get(&key).copied().unwrap_or_default() >= limit {
            let message = format!(
                "You have {limit} {what} to {agent} open (`gateway-caller-{what}`). \
                 Wait for one to end, and check that no agents delegate in a loop."
            );
            return Err(ErrorKind::Internal.because(message).with_status(429));
        }
        *counts.by_caller.entry(key).or_default() += 1;
        counts.streams += usize::from(streams);
        drop(counts);
        upstream.open_calls.fetch_add(1, Relaxed);
        Ok(Self { relay: relay.clone(), upstream: upstream.clone(), key, streams })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.upstream.open_calls.fetch_sub(1, Relaxed);
        let mut counts = self.relay.open_calls.counts.lock();
        counts.streams -= usize::from(self.streams);
        match counts.by_caller.entry(self.key) {
            Entry::Occupied(count) if *count.get() == 1 => drop(count.remove()),
            entry => drop(entry.and_modify(|count| *count -= 1)),
        }
    }
}
