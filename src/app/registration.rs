//! Registering, changing and removing agents and their instances.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use url::Url;

use super::App;
use crate::discovery::crawl::{fetch_keys, mcp_registry};
use crate::egress::Scope;
use crate::model::{
    Agent, AgentId, AgentPatch, Caller, Deprecation, Edition, InstanceId, Precondition, ProbeMode, Problem,
    Rank, Update, now,
};
use crate::registry::{Registered, Registration, Removal, Submission};

impl App {
    /// Registers the card in `bytes`, which came from `base`. Returns the outcome, and the card as it was read.
    pub async fn register(
        &self,
        caller: &Caller,
        push: Registration,
        bytes: Bytes,
        base: Option<Url>,
    ) -> Result<(Registered, Arc<Edition>), Problem> {
        let card = self.read_pushed_card(caller, &push, bytes, base).await?;
        let edition = card.edition.clone();
        let done = self.registry.register(caller, card, push).await?;

        // The prober takes up new instances by itself. One that registers while it is down has most likely just
        // been restarted, and should not have to wait for its turn.
        if !done.is_new
            && let Ok(agent) = self.catalog.agent(&done.agent, caller)
            && agent.instance(&done.instance).is_some_and(|instance| instance.rank == Rank::Down)
        {
            let (prober, instance) = (self.prober.clone(), done.instance.clone());
            tokio::spawn(async move { prober.check_now(&agent, Some(&instance)).await });
        }
        Ok((done, edition))
    }

    /// Reads a card with the keys that its signatures name, or for an MCP registry's entry the card of its server. Both
    /// are fetched with the credentials of the push's place, so the caller has to be allowed to write there.
    pub(super) async fn read_pushed_card(
        &self,
        caller: &Caller,
        push: &Registration,
        bytes: Bytes,
        base: Option<Url>,
    ) -> Result<Submission, Problem> {
        let namespace = push.check(caller)?;
        let client = self.client.scoped(Scope::new(namespace, push.name.as_deref()));
        let bytes =
            mcp_registry::card_for(&client, bytes, |url| self.registry.check_host(namespace, url)).await?;
        let keys = fetch_keys(&client, &bytes).await;
        self.read_card(bytes, base, keys).await
    }

    /// Returns the length of the lease.
    pub async fn renew(
        &self,
        caller: &Caller,
        id: AgentId,
        instance: InstanceId,
    ) -> Result<Duration, Problem> {
        self.registry.renew(caller, id, instance).await
    }

    /// Takes an instance out of rotation, or puts it back.
    pub async fn set_drained(
        &self,
        caller: &Caller,
        id: AgentId,
        instance: InstanceId,
        drained: bool,
        seen: Precondition,
    ) -> Result<(), Problem> {
        self.registry.drain(caller, id, instance, drained, seen).await
    }

    /// Makes an instance `down` until it registers again.
    pub async fn report_crash(
        &self,
        caller: &Caller,
        id: AgentId,
        instance: InstanceId,
    ) -> Result<(), Problem> {
        self.registry.report_crash(caller, id, instance).await
    }

    pub async fn deregister(
        &self,
        caller: &Caller,
        id: AgentId,
        instance: InstanceId,
        seen: Precondition,
    ) -> Result<(), Problem> {
        self.registry.deregister(caller, id, instance, seen).await
    }

    /// Changes what an owner sets on an agent. Returns the agent after the change.
    pub async fn change_agent(
        &self,
        caller: &Caller,
        id: &AgentId,
        patch: AgentPatch,
        seen: Precondition,
    ) -> Result<Arc<Agent>, Problem> {
        let stops_probes = matches!(&patch.probe, Update::Set(policy) if policy.mode == ProbeMode::Off);
        self.registry.patch(caller, id.clone(), patch, seen).await?;
        if stops_probes {
            // This sends nothing, and has the agent handed out by the time of the answer.
            self.prober.check_now(&*self.agent(caller, id).await?, None).await;
        }
        self.agent(caller, id).await
    }

    /// What is allowed in a deprecation of `agent` but is probably a mistake, in words.
    pub fn deprecation_warnings(
        &self,
        caller: &Caller,
        agent: &Agent,
        deprecation: &Deprecation,
    ) -> Vec<String> {
        let covers_any = agent.editions().any(|edition| deprecation.covers(edition));
        let range = deprecation.version.as_ref().filter(|_| !covers_any).map(|range| {
            format!("{} runs no version in {range}, so nothing is deprecated for now.", agent.id)
        });
        let sunset = (covers_any && deprecation.is_over(now())).then(|| {
            "The sunset is in the past, so the deprecated versions go out of service at once.".into()
        });
        let successor = deprecation.successor.as_ref().and_then(|id| match self.catalog.agent(id, caller) {
            Err(_) => Some(format!(
                "There is no agent {id}, so callers are sent to a successor that they cannot find."
            )),
            Ok(_) if *id == agent.id && deprecation.version.is_none() => {
                Some(format!("{id} is named as its own successor, though all its versions are deprecated."))
            }
            Ok(_) => None,
        });
        [range, sunset, successor].into_iter().flatten().collect()
    }

    /// Crawls the agent's sources, and then probes its instances. Returns the agent after that.
    pub async fn check_now(&self, caller: &Caller, id: &AgentId) -> Result<Arc<Agent>, Problem> {
        self.registry.check_writer(caller, id)?;
        let sources = self.visible_sources(caller, &*self.agent(caller, id).await?);
        // A failed crawl shows on its source, and is no reason not to probe.
        join_all(sources.iter().map(|source| self.crawler.crawl_now(caller, source))).await;
        self.prober.check_now(&*self.agent(caller, id).await?, None).await;
        self.agent(caller, id).await
    }

    /// Changes nothing if the next crawl of a source that supplies the agent would bring it back.
    pub async fn remove_agent(&self, caller: &Caller, id: AgentId, removal: Removal) -> Result<(), Problem> {
        self.registry.delete(caller, id, removal).await
    }
}
