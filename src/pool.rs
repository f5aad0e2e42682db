//! The threads for work that grows with the fleet. They give way to the threads that answer lookups.

use std::panic::{AssertUnwindSafe, catch_unwind};

use thread_priority::{ThreadPriority, ThreadPriorityValue};
use tokio::sync::oneshot;

use crate::model::{Code, Problem};

/// Jobs that may wait for a thread. Further ones are refused.
const QUEUE: usize = 256;
/// On a scale from 0 to 99, where other threads have about 50. On Linux this is a niceness of 9.
const PRIORITY: u8 = 25;

type Job = Box<dyn FnOnce() + Send>;

/// One thread for each core. The threads end when the pool is dropped.
pub struct Pool {
    queue: crossbeam_channel::Sender<Job>,
}

impl Pool {
    pub fn start() -> std::io::Result<Self> {
        // A job may spread over rayon's threads, so those give way too. A second call changes nothing.
        rayon::ThreadPoolBuilder::new().start_handler(|_| give_way()).build_global().ok();
        let (queue, jobs) = crossbeam_channel::bounded::<Job>(QUEUE);
        for _ in 0..std::thread::available_parallelism()?.get() {
            let jobs = jobs.clone();
            std::thread::Builder::new().name("scan".into()).spawn(move || {
                give_way();
                // A job that panics has been reported by the panic hook, and must not cost the pool a thread.
                jobs.into_iter().for_each(|job| drop(catch_unwind(AssertUnwindSafe(job))));
            })?;
        }
        Ok(Self { queue })
    }

    /// Queues `job`, for a caller that cannot wait for its result.
    pub fn spawn(&self, job: impl FnOnce() + Send + 'static) -> Result<(), Problem> {
        self.queue.try_send(Box::new(job)).map_err(|_| {
            let detail = "This node has too many searches and listings to work on. Try again shortly.";
            Problem::new(Code::UNAVAILABLE, detail)
        })
    }

    /// Runs `work`, unless the caller has gone by the time that it is its turn.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Problem> {
        let (sender, receiver) = oneshot::channel();
        self.spawn(move || {
            if !sender.is_closed() {
                sender.send(work()).ok();
            }
        })?;
        let detail = "This node failed while it worked on the request. Its log has the cause.";
        receiver.await.map_err(|_| Problem::new(Code::UNAVAILABLE, detail))
    }
}

/// Lowers the calling thread's priority. Where the system refuses, lookups merely share the cores evenly.
pub fn give_way() {
    if let Ok(priority) = ThreadPriorityValue::try_from(PRIORITY) {
        ThreadPriority::Crossplatform(priority).set_for_current().ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_full_pool_refuses_and_a_panic_costs_it_no_thread() {
        let pool = Pool::start().unwrap();
        let (release, held) = crossbeam_channel::bounded::<()>(0);
        let hold = || {
            let held = held.clone();
            pool.spawn(move || held.recv().unwrap_or_default())
        };
        let refusal = std::iter::repeat_with(hold).find_map(Result::err).unwrap();
        assert_eq!(refusal.code, Code::UNAVAILABLE);
        drop(release);
        while !pool.queue.is_empty() {
            tokio::task::yield_now().await;
        }
        for _ in 0..=std::thread::available_parallelism().unwrap().get() {
            assert!(pool.run::<()>(|| std::panic::resume_unwind(Box::new(()))).await.is_err());
        }
        assert_eq!(pool.run(|| 7).await.unwrap(), 7);
    }
}
