//! Keeping the lists of what `callsign apply` has made.

use super::{Draft, Registry};
use crate::model::{AppliedSet, Caller, Problem, Role, check_label};

impl Registry {
    /// A set that was never applied is empty.
    pub fn applied_set(&self, caller: &Caller, name: &str) -> Result<AppliedSet, Problem> {
        Ok(self.catalog.snapshot().records.get(&id(caller, name)?).cloned().unwrap_or_default())
    }

    pub async fn put_applied_set(&self, caller: &Caller, name: &str, set: AppliedSet) -> Result<(), Problem> {
        let id = id(caller, name)?;
        let rule = move |draft: &mut Draft| {
            draft.set_record(&id, Some(&set).filter(|set| !set.made.is_empty()));
            Ok(())
        };
        self.write(Some(caller), rule).await
    }
}

/// Only callers with the same rights share a set. Otherwise a caller could add to a list, and have someone with more
/// rights prune what it names.
fn id(caller: &Caller, name: &str) -> Result<String, Problem> {
    caller.require_somewhere(Role::Writer)?;
    check_label(name).map_err(|remedy| Problem::invalid("set", name, remedy))?;
    let writing = caller.grants.iter().filter(|grant| grant.role >= Role::Writer);
    let mut scopes = Vec::from_iter(writing.map(|grant| match &grant.namespace {
        Some(namespace) => format!("{namespace}.{}", grant.role),
        None => grant.role.to_string(),
    }));
    scopes.sort();
    scopes.dedup();
    Ok(format!("{}:{name}", scopes.join("+")))
}
