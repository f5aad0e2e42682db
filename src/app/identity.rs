//! Who is calling, the tokens that callers hold, and the trail of what they did.

use std::sync::Arc;
use std::time::Duration;

use compact_str::CompactString;

use super::App;
use crate::access::{ProtectedResource, SignIn};
use crate::model::{AuditEntry, Caller, Grant, Problem, Role, TokenRecord};

pub struct AuditPage {
    /// Newest first.
    pub entries: Vec<AuditEntry>,
    /// The `before` of the next page.
    pub next: Option<i64>,
}

impl App {
    /// The caller that `token` stands for. Whoever gets through may read.
    pub async fn admit(&self, token: Option<&str>) -> Result<Arc<Caller>, Problem> {
        self.gate.admit(token).await
    }

    pub async fn reading_needs_token(&self) -> bool {
        self.admit(None).await.is_err()
    }

    /// Single sign-on for the pages, where it is set up.
    pub fn sign_in(&self) -> Option<&SignIn> {
        self.gate.sign_in()
    }

    pub fn has_identity_provider(&self) -> bool {
        self.gate.has_identity_provider()
    }

    /// Where an MCP client gets a token. `None` without an identity provider.
    pub async fn protected_resource(&self) -> Option<ProtectedResource> {
        self.gate.protected_resource().await
    }

    /// Returns the id, the record, and the token itself, which cannot be shown again.
    pub async fn create_token(
        &self,
        caller: &Caller,
        name: String,
        grant: Grant,
        lifetime: Option<Duration>,
    ) -> Result<(CompactString, TokenRecord, String), Problem> {
        self.registry.create_token(caller, name, grant, lifetime).await
    }

    /// The tokens that `caller` manages, by id.
    pub fn tokens(&self, caller: &Caller) -> Result<Vec<(CompactString, TokenRecord)>, Problem> {
        self.registry.tokens(caller)
    }

    pub async fn revoke_token(&self, caller: &Caller, id: &str) -> Result<(), Problem> {
        self.registry.revoke_token(caller, id.into()).await
    }

    /// The audit trail of one namespace, or of all.
    pub async fn audit(
        &self,
        caller: &Caller,
        namespace: Option<&str>,
        before: Option<i64>,
        limit: usize,
    ) -> Result<AuditPage, Problem> {
        caller.require(Role::Admin, namespace)?;
        let mut found =
            self.registry.store.audit(namespace, before.unwrap_or(i64::MAX), limit as u32 + 1).await?;
        let mut budget = super::PageBudget::default();
        let weight =
            |entry: &AuditEntry| entry.subject.len() + entry.instances.iter().map(String::len).sum::<usize>();
        let count = found.iter().take(limit).take_while(|(_, entry)| budget.admits(weight(entry))).count();
        let has_more = found.len() > count;
        found.truncate(count);
        let next = found.last().filter(|_| has_more).map(|(position, _)| *position);
        Ok(AuditPage { entries: found.into_iter().map(|(_, entry)| entry).collect(), next })
    }
}
