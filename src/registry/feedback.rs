//! Storing feedback within its bounds, and deleting it.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::{Draft, Registry};
use crate::model::{AgentId, Caller, FeedbackRecord, Problem};
use crate::search::query_key;

const MOST_OF_A_CALLER_FOR_A_SKILL: usize = 5;
const MOST_FOR_A_SKILL: usize = 30;
/// It also bounds the write that deletes the agent.
const MOST_FOR_AN_AGENT: usize = 500;
const DELETIONS_AT_ONCE: usize = 500;

impl Registry {
    /// Returns whether it is new. A repeat changes nothing, unless it `corrects` the skill or that skill is gone.
    pub async fn add_feedback(
        &self,
        agent: AgentId,
        record: FeedbackRecord,
        corrects: bool,
    ) -> Result<(bool, FeedbackRecord), Problem> {
        let id = FeedbackRecord::id(&agent, &query_key(&record.query), &record.caller);
        let rule = move |draft: &mut Draft| {
            let present = draft.agent(agent.as_str()).ok_or_else(|| Problem::no_agent(&agent))?;
            let stands = |earlier: &FeedbackRecord| {
                let has_skill =
                    earlier.skill.as_ref().is_none_or(|id| present.skills().any(|it| it.id == id));
                earlier.skill == record.skill || (!corrects && has_skill)
            };
            let earlier = draft.record::<FeedbackRecord>(&id).cloned();
            if let Some(same) = earlier.clone().filter(stands) {
                return Ok((false, same));
            }
            draft.set_record(&id, Some(&record));
            if let Some(surplus) = surplus(draft, &agent, &id, &record) {
                draft.set_record::<FeedbackRecord>(&surplus, None);
            }
            Ok((earlier.is_none(), record))
        };
        // The record names its caller, and the audit trail is not for something so frequent.
        self.write(None, rule).await
    }

    pub async fn delete_feedback(&self, caller: &Caller, ids: Vec<String>) -> Result<(), Problem> {
        for ids in ids.chunks(DELETIONS_AT_ONCE).map(<[String]>::to_vec) {
            let rule = move |draft: &mut Draft| {
                ids.iter().for_each(|id| draft.set_record::<FeedbackRecord>(id, None));
                Ok(())
            };
            self.write(Some(caller), rule).await?;
        }
        Ok(())
    }
}

/// The id of the record that has to go now that `new` is there: under the narrowest bound that is exceeded, the oldest
/// of the caller who has the most. So a flood replaces its own earlier feedback, and not that of others.
/// Feedback that review keeps from counting goes before any other, and next a query that someone had confirmed before.
fn surplus(draft: &Draft, agent: &AgentId, new_id: &str, new: &FeedbackRecord) -> Option<String> {
    let of_agent = Vec::from_iter(draft.records().feedback_for(agent.as_str()));
    let of_skill = Vec::from_iter(of_agent.iter().copied().filter(|(_, it)| it.skill == new.skill));
    let of_caller = Vec::from_iter(of_skill.iter().copied().filter(|(_, it)| it.caller == new.caller));
    let bounds = [
        (of_caller, MOST_OF_A_CALLER_FOR_A_SKILL),
        (of_skill, MOST_FOR_A_SKILL),
        (of_agent, MOST_FOR_AN_AGENT),
    ];
    let (crowded, _) = bounds.into_iter().find(|(records, most)| records.len() > *most)?;
    let mut counts = HashMap::<&str, usize>::default();
    crowded.iter().for_each(|(_, it)| *counts.entry(&it.caller).or_default() += 1);
    let is_reviewed = draft.registry.catalog.is_reviewed(draft.records(), agent.namespace());
    let mut firsts = HashMap::default();
    for &(id, it) in &crowded {
        let first = firsts.entry((FeedbackRecord::topic_of(id), &it.skill)).or_insert((it.at, id));
        *first = (it.at, id).min(*first);
    }
    let first_to_go = crowded.iter().max_by_key(|(id, it)| {
        let is_repeat = firsts[&(FeedbackRecord::topic_of(id), &it.skill)].1 != *id;
        (is_reviewed && it.own, is_repeat, counts[it.caller.as_str()], *id != new_id, Reverse(it.at))
    });
    first_to_go.map(|&(id, _)| id.to_owned())
}
