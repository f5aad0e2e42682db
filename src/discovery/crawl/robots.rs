//! What hosts say in robots.txt.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;
use parking_lot::Mutex;
use texting_robots::Robot;
use tokio::sync::OnceCell;
use url::{Origin, Url};

use super::fetch::{Cause, Fetcher, Miss, Validators};
use super::links;

const PRODUCT_TOKEN: &str = "callsign";
const MAX_BYTES: usize = 512 * 1024;
const LIFETIME: Duration = Duration::from_secs(600);
const HOSTS_KEPT: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

#[derive(Default)]
pub struct Rules {
    robot: Option<Robot>,
    pub agentmaps: Vec<Url>,
}

impl Rules {
    fn read(url: &Url, text: &[u8]) -> Self {
        let lines = String::from_utf8_lossy(text);
        let agentmaps = lines.trim_start_matches('\u{feff}').lines().filter_map(|line| {
            let (field, value) = line.split('#').next()?.split_once(':')?;
            field.trim().eq_ignore_ascii_case("agentmap").then(|| links::resolve(url, value).ok())?
        });
        Self {
            robot: Robot::new(PRODUCT_TOKEN, text).ok(),
            agentmaps: agentmaps.take(links::MAX_LINKS).collect(),
        }
    }

    pub fn allow(&self, url: &Url) -> bool {
        self.robot.as_ref().is_none_or(|robot| robot.allowed(url.as_str()))
    }
}

/// Requests for one host wait on one cell, so its file is fetched once.
type Slot = (Instant, Arc<OnceCell<Arc<Rules>>>);

pub struct Robots(Mutex<LruCache<Origin, Slot>>);

impl Robots {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::new(HOSTS_KEPT)))
    }

    /// Makes the next question about this host fetch its file again.
    pub fn forget(&self, url: &Url) {
        self.0.lock().pop(&url.origin());
    }

    /// As RFC 9309 has it, a missing file allows everything, and one that the server fails to give allows nothing.
    pub async fn rules(&self, fetcher: &Fetcher, url: &Url) -> Result<Arc<Rules>, Miss> {
        let cell = {
            let mut hosts = self.0.lock();
            let empty = || (Instant::now(), Arc::default());
            let slot = hosts.get_or_insert_mut(url.origin(), empty);
            if slot.0.elapsed() > LIFETIME {
                *slot = empty();
            }
            slot.1.clone()
        };
        let fetch = || async {
            let url = location(url);
            match fetcher.get(&url, "text/plain", &Validators::default(), MAX_BYTES).await {
                Ok(reply) => Ok(Arc::new(Rules::read(&reply.url, &reply.body))),
                Err(Miss { cause: Cause::Gone | Cause::Foreign, .. }) => Ok(Arc::default()),
                // Counted as the host's failure, or every entry would fetch the oversized file again.
                Err(miss @ Miss { cause: Cause::Invalid, .. }) => {
                    Err(Miss { cause: Cause::Temporary, ..miss })
                }
                Err(miss) => Err(miss),
            }
        };
        cell.get_or_try_init(fetch).await.cloned()
    }
}

pub fn location(url: &Url) -> Url {
    let mut url = url.clone();
    url.set_path("/robots.txt");
    url.set_query(None);
    url
}
