//! How far behind the threads are that take renewals. A renewal that waits for one of them must not cost its lease.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const BEAT: Duration = Duration::from_millis(100);
/// A thread whose beat takes longer than this has work waiting.
const SLOWEST_BEAT: Duration = Duration::from_millis(250);

/// For each thread, the time up to which it has handled all that it was sent.
#[derive(Default)]
pub struct Pulse(Mutex<Vec<Weak<Mutex<Instant>>>>);

impl Pulse {
    /// A task for each thread that takes renewals. Until one runs, this node ends no lease.
    pub fn beat(&self) -> impl Future<Output = ()> + use<> {
        let caught_up = Arc::new(Mutex::new(Instant::now()));
        self.0.lock().push(Arc::downgrade(&caught_up));
        async move {
            loop {
                let began = Instant::now();
                tokio::time::sleep(BEAT).await;
                if began.elapsed() < SLOWEST_BEAT {
                    *caught_up.lock() = began;
                }
            }
        }
    }

    /// How long a renewal may have been waiting for its thread. `None` while no thread takes renewals.
    pub(super) fn lag(&self) -> Option<Duration> {
        self.0.lock().iter().filter_map(Weak::upgrade).map(|caught_up| caught_up.lock().elapsed()).max()
    }
}
