//! What callers do to agents and their instances.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use compact_str::CompactString;

use super::placement::{Placed, Placement, owned_elsewhere};
use super::rehearsal::{Candidate, Rehearsal};
use super::sources::supplies_only;
use super::{Draft, Registration, Registry, Submission, history, naming};
use crate::card::Warning;
use crate::model::{
    Agent, AgentId, AgentPatch, Caller, Code, Instance, InstanceId, Kept, KeptOut, Precondition, Problem,
    Reason, Revision, Role, SourceId,
};

/// What goes with an agent that is removed.
#[derive(Default)]
pub struct Removal {
    /// Those of them that supply no other agent are removed too.
    pub sources: Vec<SourceId>,
    /// Whether to refuse the catalogues' entries that would bring it back.
    pub keeps_out: bool,
    /// On [`Agent::removal_tag`].
    pub seen: Precondition,
}

pub struct Registered {
    pub agent: AgentId,
    pub instance: InstanceId,
    pub is_new: bool,
    pub revision: Revision,
    pub warnings: Vec<Warning>,
    /// What a new agent has taken over from its name.
    pub kept: Vec<Kept>,
    /// The agent with this write in it.
    pub state: Arc<Agent>,
}

impl Registry {
    pub async fn register(
        &self,
        caller: &Caller,
        card: Submission,
        push: Registration,
    ) -> Result<Registered, Problem> {
        let namespace = CompactString::from(push.check(caller)?);
        let candidate = Candidate { card, crawled: None };
        let card = candidate.card.at(push.endpoint.as_ref());
        let edition = card.edition.clone();
        let rule = move |draft: &mut Draft| {
            push.seen.check(|| Rehearsal::tag(&draft.rehearse(&namespace, &push, &[candidate])))?;
            let agent = match &push.name {
                Some(name) => {
                    AgentId::new(&namespace, name).map_err(|remedy| Problem::invalid("name", name, remedy))?
                }
                None => naming::agent_id(draft, &namespace, &card.edition, None)?,
            };
            let made = || naming::instance_id(draft.agent(agent.as_str()).as_deref(), &card.edition, None);
            let instance = push.instance.unwrap_or_else(made);
            let placement = Placement {
                agent: agent.clone(),
                instance: instance.clone(),
                card: &card,
                labels: push.labels,
                ttl: push.ttl,
                visibility: push.visibility,
                is_stated: true,
                probe: push.probe,
                drained: false,
                crawled: None,
                replaces: None,
            };
            let placed = placement.apply(draft)?;
            let state = draft.agent(agent.as_str()).ok_or_else(|| Problem::no_agent(&agent))?;
            Ok((state, instance, placed, draft.revision))
        };
        let (state, instance, placed, revision) = self.write(Some(caller), rule).await?;
        let mut warnings = edition.warnings.to_vec();
        if let Some((previous, replica)) = &placed.follows {
            warnings.extend(
                history::diff(&previous.original().card, &edition.original().card, *replica).warnings,
            );
        }
        let Placed { is_new, kept, .. } = placed;
        Ok(Registered { agent: state.id.clone(), instance, is_new, revision, warnings, kept, state })
    }

    /// Returns the length of the lease.
    pub async fn renew(
        &self,
        caller: &Caller,
        id: AgentId,
        instance: InstanceId,
    ) -> Result<Duration, Problem> {
        self.edit_instance(caller, id, instance, |draft, agent, instance| {
            let Some(ttl) = instance.record.ttl else {
                let detail = "This instance has no lease. Register it with `ttl` to give it one.";
                return Err(Problem::new(Code::NO_LEASE, detail));
            };
            draft.renew(&agent.id, instance.id(), ttl);
            Ok(ttl)
        })
        .await
    }

    pub async fn drain(
        &self,
        caller: &Caller,
        id: AgentId,
        instance: InstanceId,
        drained: bool,
        seen: Precondition,
    ) -> Result<(), Problem> {
        self.edit_instance(caller, id, instance, move |draft, agent, instance| {
            seen.check(|| instance.tag())?;
            let reason = if drained { Reason::Drained } else { Reason::Undrained };
            draft.set_agent(
                reason,
                &agent.id,
                Some(agent.with(instance.edited(|record| record.drained = drained))),
                None,
            );
            Ok(())
        })
        .await
    }

    pub async fn report_crash(
        &self,
        caller: &Caller,
        id: AgentId,
        instance: InstanceId,
    ) -> Result<(), Problem> {
        self.edit_instance(caller, id, instance, |draft, agent, instance| {
            // No push would ever bring a crawled instance back.
            if instance.record.owner.is_some() {
                return Err(owned_elsewhere(draft, &agent.id, instance));
            }
            let crashed = instance.edited(|record| record.crashed_at = record.crashed_at.or(Some(draft.now)));
            draft.set_agent(Reason::Crashed, &agent.id, Some(agent.with(crashed)), None);
            Ok(())
        })
        .await
    }

    pub async fn deregister(
        &self,
        caller: &Caller,
        id: AgentId,
        instance: InstanceId,
        seen: Precondition,
    ) -> Result<(), Problem> {
        self.edit_instance(caller, id, instance, move |draft, agent, instance| {
            seen.check(|| instance.tag())?;
            if instance.record.owner.is_some() {
                return Err(owned_elsewhere(draft, &agent.id, instance));
            }
            draft.set_agent(
                Reason::Deregistered,
                &agent.id,
                Some(agent.without(instance.id(), draft.now)),
                None,
            );
            Ok(())
        })
        .await
    }

    /// `seen` may be on the tag of all settings, or on that of the ones which `patch` replaces.
    pub async fn patch(
        &self,
        caller: &Caller,
        id: AgentId,
        patch: AgentPatch,
        seen: Precondition,
    ) -> Result<(), Problem> {
        self.edit_agent(caller, id, move |draft, agent| {
            patch.check(agent.record.kind)?;
            seen.check(|| agent.settings_tag())
                .or_else(|_| seen.check(|| agent.settings_tag_for(&patch.names())))?;
            let (mut patched, summary) = (agent.record.clone(), patch.summary());
            patch.apply(&mut patched);
            if patched.overlay != agent.record.overlay {
                let mut cards = HashSet::new();
                let editions = agent.editions().filter(|edition| cards.insert(&edition.record.digest));
                let digests = editions.map(|edition| patched.claims_digest(edition));
                let review = draft.reviewed(&agent.id, Some(agent), agent.review(), digests)?;
                patched.govern(|own| own.review = review);
            }
            let changed = agent.edited(|record| *record = patched);
            let is_visibility = changed.record.visibility != agent.record.visibility;
            let reason = if is_visibility { Reason::Visibility } else { Reason::Updated };
            draft.explained(Some(summary), |draft| draft.set_agent(reason, &agent.id, Some(changed), None));
            Ok(())
        })
        .await
    }

    /// Changes nothing if the next crawl of a source that supplies the agent would bring it back.
    pub async fn delete(&self, caller: &Caller, id: AgentId, removal: Removal) -> Result<(), Problem> {
        let Removal { sources, keeps_out, seen } = removal;
        self.check_writer(caller, &id)?;
        let rule = move |draft: &mut Draft| {
            let Some(agent) = draft.agent(id.as_str()) else {
                draft.drop_feedback(&id);
                if let Some(record) = draft.registry.set_aside.agent_record(&id) {
                    draft.keep_settings(&id, &record, Reason::Deleted);
                }
                return draft.discard_damaged_agent(&id).then_some(()).ok_or_else(|| Problem::no_agent(&id));
            };
            seen.check(|| agent.removal_tag())?;
            let going: Vec<_> = sources.iter().filter(|source| supplies_only(draft, source, &id)).collect();
            let stays = |instance: &&Arc<Instance>| {
                instance.record.owner.as_ref().is_some_and(|owner| {
                    !(going.contains(&&owner.source) || keeps_out && owner.is_catalogue_entry())
                }) && !draft.registry.is_left_behind(instance)
            };
            if let Some(crawled) = agent.instances.iter().find(stays) {
                return Err(owned_elsewhere(draft, &id, crawled));
            }
            draft.set_agent(Reason::Deleted, &id, None, None);
            if keeps_out {
                draft.set_record(id.as_str(), Some(&KeptOut {}));
            }
            going.into_iter().for_each(|source| draft.set_source(source, None));
            Ok(())
        };
        self.write(Some(caller), rule).await
    }

    /// Refuses a caller who may not write to the agent's namespace. To an outsider, a private agent
    /// and a missing one give the same answer.
    pub fn check_writer(&self, caller: &Caller, id: &AgentId) -> Result<(), Problem> {
        caller.require_somewhere(Role::Writer)?;
        caller.require(Role::Writer, Some(id.namespace())).or_else(|refusal| {
            self.catalog.agent(id, caller)?;
            Err(refusal)
        })
    }

    async fn edit_agent<T: Send + 'static>(
        &self,
        caller: &Caller,
        id: AgentId,
        rule: impl FnOnce(&mut Draft, &Arc<Agent>) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        self.check_writer(caller, &id)?;
        let rule = move |draft: &mut Draft| {
            let agent = draft.agent(id.as_str()).ok_or_else(|| Problem::no_agent(&id))?;
            rule(draft, &agent)
        };
        self.write(Some(caller), rule).await
    }

    async fn edit_instance<T: Send + 'static>(
        &self,
        caller: &Caller,
        id: AgentId,
        instance: InstanceId,
        rule: impl FnOnce(&mut Draft, &Agent, &Instance) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        self.edit_agent(caller, id, move |draft, agent| {
            rule(
                draft,
                agent,
                agent.instance(&instance).ok_or_else(|| Problem::no_instance(&agent.id, &instance))?,
            )
        })
        .await
    }
}
