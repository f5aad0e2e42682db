//! Making and revoking API tokens.

use std::time::Duration;

use compact_str::CompactString;

use super::{Draft, Registry};
use crate::access::new_secret;
use crate::model::{Caller, Grant, Problem, Role, Subject, TokenRecord, check_label, now, sha256};

impl Registry {
    /// Returns the id, the record, and the token itself, which cannot be shown again.
    pub async fn create_token(
        &self,
        caller: &Caller,
        name: String,
        grant: Grant,
        lifetime: Option<Duration>,
    ) -> Result<(CompactString, TokenRecord, String), Problem> {
        if name.trim().is_empty() || name.chars().count() > 100 || name.contains(char::is_control) {
            return Err(Problem::invalid("name", &name, "use 1 to 100 printable characters"));
        }
        if let Some(namespace) = &grant.namespace {
            check_label(namespace).map_err(|remedy| Problem::invalid("namespace", namespace, remedy))?;
        }
        caller.require(Role::Admin, grant.namespace.as_deref())?;
        let (id, secret) = (compact_str::format_compact!("{:016x}", fastrand::u64(..)), new_secret());
        let expires_at = lifetime.map(|lifetime| now() + lifetime);
        let record = TokenRecord { name, grant, hash: sha256(&secret), created_at: now(), expires_at };
        let rule = move |draft: &mut Draft| {
            draft.set_token(&id, Some(record.clone()));
            Ok((id, record, secret))
        };
        self.write(Some(caller), rule).await
    }

    /// The tokens that `caller` manages.
    pub fn tokens(&self, caller: &Caller) -> Result<Vec<(CompactString, TokenRecord)>, Problem> {
        caller.require_somewhere(Role::Admin)?;
        let mut tokens = self.keyring.all();
        tokens.retain(|(_, token)| manages(caller, token));
        tokens.sort_by_key(|(_, token)| token.created_at);
        Ok(tokens)
    }

    pub async fn revoke_token(&self, caller: &Caller, id: CompactString) -> Result<(), Problem> {
        caller.require_somewhere(Role::Admin)?;
        let own = caller.clone();
        let rule = move |draft: &mut Draft| {
            let missing =
                || Problem::not_found(format_args!("token {id:?}"), "GET /v1/tokens lists the tokens.");
            if own.has(Role::Admin, None) && draft.registry.set_aside.has("tokens", &id) {
                draft.discard(Subject::Token { id: id.clone(), after: None }, format!("token {id}"), None);
                return Ok(());
            }
            draft.token(&id).filter(|token| manages(&own, token)).ok_or_else(missing)?;
            draft.set_token(&id, None);
            Ok(())
        };
        self.write(Some(caller), rule).await
    }
}

fn manages(caller: &Caller, token: &TokenRecord) -> bool {
    caller.has(Role::Admin, token.grant.namespace.as_deref())
}
