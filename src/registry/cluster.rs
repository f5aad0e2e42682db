//! Which nodes are alive, and whose turn each probe and crawl is.

use std::time::Duration;

use parking_lot::RwLock;
use ring::digest::{SHA256, digest};

use crate::store::{self, Store};

/// A node that has been silent this long is taken for dead, and its share goes to the others.
const SILENCE: Duration = Duration::from_secs(4);

pub struct Cluster {
    /// New at every start.
    pub node: String,
    others: RwLock<Vec<String>>,
}

impl Default for Cluster {
    fn default() -> Self {
        Self { node: format!("{:016x}", fastrand::u64(..)), others: RwLock::default() }
    }
}

impl Cluster {
    pub fn size(&self) -> usize {
        self.others.read().len() + 1
    }

    /// Whether `subject` is this node's to look after. It goes to the node whose hash with it is the highest,
    /// so all nodes agree without talking, and a node that comes or goes moves only its own share.
    pub fn owns(&self, subject: &[&str]) -> bool {
        let others = self.others.read();
        if others.is_empty() {
            return true;
        }
        let subject = subject.join(" ");
        let claim = |node: &str| digest(&SHA256, format!("{node} {subject}").as_bytes());
        let own = claim(&self.node);
        others.iter().all(|other| claim(other).as_ref() < own.as_ref())
    }

    pub(super) async fn greet(&self, store: &Store) -> store::Result<()> {
        if store.is_shared() {
            let mut alive = store.greet(&self.node, SILENCE).await?;
            alive.retain(|node| *node != self.node);
            *self.others.write() = alive;
        }
        Ok(())
    }
}
