//! Listing the tasks of several instances. A page takes them one instance after another, and its token says
//! where to go on.

use std::sync::Arc;

use super::call::Job;
use super::ids::{Kind, Owner, Unwrapped};
use super::link::{Delivery, Fault};
use super::routing::no_instance;
use super::upstream::Upstream;
use super::{Body, Failure, Reply};
use crate::protocol::a2a::{Call, ErrorKind, Response, TaskFilter, TaskPage};

/// A2A's default.
const PAGE_SIZE: u32 = 50;
const MAX_INSTANCES_A_PAGE: usize = 32;

impl Job<'_> {
    pub(super) async fn list_tasks(
        &self,
        call: &Call,
        current: &mut Option<Arc<Upstream>>,
    ) -> Result<Reply, Failure> {
        let Call::ListTasks(filter) = call else { return Err(ErrorKind::MethodNotFound.into()) };
        let cursor = filter.page_token.as_ref().map(|token| self.cursor(token)).transpose()?;
        let mut upstreams = self.holders().await?;
        upstreams
            .retain(|it| cursor.as_ref().is_none_or(|cursor| position(&it.owner) >= position(&cursor.owner)));
        let size = filter.page_size.unwrap_or(PAGE_SIZE);
        // Counts the tasks of the instances that are finished with.
        let mut earlier: u64 =
            cursor.as_ref().and_then(|cursor| cursor.note.parse().ok()).unwrap_or_default();
        let mut page = TaskPage { page_size: size.into(), total_size: earlier, ..TaskPage::default() };
        let (mut listed, mut skipped) = (None, None);
        for (asked, upstream) in upstreams.iter().enumerate() {
            let token = |id: &str| {
                Some(self.wrapper().wrap(Kind::PageToken, &upstream.owner, &earlier.to_string(), id))
            };
            let room = size.saturating_sub(page.tasks.len() as u32);
            if (asked > 0 && room == 0) || asked == MAX_INSTANCES_A_PAGE {
                page.next_page_token = token("");
                break;
            }
            let own_token = cursor.as_ref().filter(|it| it.owner == upstream.owner && !it.id.is_empty());
            let own = TaskFilter {
                page_size: Some(room),
                page_token: own_token.map(|it| it.id.clone()),
                ..filter.clone()
            };
            let own = match self.page_of(current.insert(upstream.clone()), own).await {
                Ok(own) => own,
                Err(Fault { failure, delivery: Delivery::Unsent | Delivery::Declined }) => {
                    skipped = Some(failure);
                    continue;
                }
                Err(fault) => return Err(fault.failure),
            };
            listed = Some(&upstream.owner.agent);
            page.tasks.extend(own.tasks);
            page.total_size = earlier + own.total_size;
            if let Some(next) = own.next_page_token {
                page.next_page_token = token(&next);
                break;
            }
            earlier = page.total_size;
        }
        // A later page may be empty because its instance has gone.
        let agent = listed.or(cursor.as_ref().map(|cursor| &cursor.owner.agent));
        let agent = agent.ok_or_else(|| skipped.unwrap_or_else(|| no_instance(self.address)))?.clone();
        Ok(Reply { agent, deprecation: None, extensions: None, body: Body::Response(Response::Tasks(page)) })
    }

    fn cursor(&self, token: &str) -> Result<Unwrapped, Failure> {
        let unknown =
            || ErrorKind::InvalidParams.because("The `pageToken` is not one that you were given.").into();
        self.wrapper().unwrap(Kind::PageToken, token).ok_or_else(unknown)
    }

    /// The instances that may hold tasks, in a fixed order.
    async fn holders(&self) -> Result<Vec<Arc<Upstream>>, Failure> {
        let (relay, caller, address) = (self.relay, self.caller, self.address);
        let mut upstreams = match self.presented.owner() {
            Some(owner) => vec![relay.owning(caller, address, owner)?],
            None => {
                let members = relay.callable_members(caller, address).await?;
                members.iter().filter_map(|it| relay.upstream(&it.agent, &it.instance)).collect()
            }
        };
        if upstreams.iter().any(|upstream| upstream.credential(caller).is_some()) {
            let message = "Tasks cannot be listed here: the agent is called with a stored credential, and cannot \
                           tell its callers apart.";
            return Err(ErrorKind::UnsupportedOperation.because(message).into());
        }
        upstreams.sort_by(|a, b| position(&a.owner).cmp(&position(&b.owner)));
        Ok(upstreams)
    }

    async fn page_of(&self, upstream: &Arc<Upstream>, filter: TaskFilter) -> Result<TaskPage, Fault> {
        let mut call = Call::ListTasks(filter);
        let mut link = self.link(upstream, &mut call)?;
        let mut response = link.ask(&call).await?;
        link.wrap(&mut response);
        match response {
            Response::Tasks(page) => Ok(page),
            _ => Err(Failure::invalid_reply(link.agent(), "answered without a list").into()),
        }
    }
}

fn position(owner: &Owner) -> (&str, &str) {
    (owner.agent.as_str(), &owner.instance)
}
