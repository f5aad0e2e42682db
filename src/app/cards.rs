//! Reading cards, and looking back at an agent's earlier ones.

use std::sync::Arc;

use bytes::Bytes;
use url::Url;

use super::App;
use crate::card::signature::FetchedKeys;
use crate::discovery::crawl::fetch_keys;
use crate::model::{Agent, Caller, Edition, Problem};
use crate::registry::{PastCard, Submission};

impl App {
    /// Reads a card, storing and fetching nothing. `base` is where it came from.
    pub async fn validate(&self, bytes: Bytes, base: Option<Url>) -> Result<Arc<Edition>, Problem> {
        Ok(self.read_card(bytes, base, Vec::new()).await?.edition)
    }

    /// The first page of the agent's cards over time, newest first.
    pub async fn revisions(&self, caller: &Caller, agent: &Arc<Agent>) -> Result<Vec<PastCard>, Problem> {
        Ok(self.revisions_before(caller, agent, None).await?.0)
    }

    /// A page of the agent's cards over time, and the `before` of the next.
    pub async fn revisions_before(
        &self,
        caller: &Caller,
        agent: &Arc<Agent>,
        before: Option<i64>,
    ) -> Result<(Vec<PastCard>, Option<i64>), Problem> {
        self.registry.card_history(caller, agent, before).await
    }

    /// The bytes of one of the agent's cards, as they were received.
    pub async fn original(
        &self,
        caller: &Caller,
        agent: &Arc<Agent>,
        digest: &str,
    ) -> Result<Vec<u8>, Problem> {
        self.registry.original(caller, agent, digest).await
    }

    /// Reads a card with the keys that its signatures name.
    pub(super) async fn read_signed_card(
        &self,
        bytes: Bytes,
        base: Option<Url>,
    ) -> Result<Submission, Problem> {
        let keys = fetch_keys(&self.client, &bytes).await;
        self.read_card(bytes, base, keys).await
    }

    async fn read_card(
        &self,
        bytes: Bytes,
        base: Option<Url>,
        keys: Vec<FetchedKeys>,
    ) -> Result<Submission, Problem> {
        let registry = self.registry.clone();
        self.compute(bytes.len(), move || registry.read_card(bytes, base, keys)).await?
    }
}
