//! Judging what a caller says of a webhook.

use std::collections::BTreeSet;

use super::subscription::parse_filter;
use crate::model::{Caller, Code, Problem, Role, Webhook, check_label};
use crate::registry::WebhookSettings;

const LONGEST_URL: usize = 4096;

/// Refuses bad values, and a caller who may not add the webhook. Returns the namespace whose rights it has, which by
/// default is the caller's own.
pub fn check<'a>(
    caller: &'a Caller,
    namespace: Option<&'a str>,
    settings: &WebhookSettings,
) -> Result<Option<&'a str>, Problem> {
    let namespace = namespace.or_else(|| sole_namespace(caller));
    check_values(namespace, settings)?;
    caller.require(Role::Admin, namespace).map(|()| namespace)
}

/// The namespace of a caller who is an admin of exactly one.
fn sole_namespace(caller: &Caller) -> Option<&str> {
    let admin = caller.grants.iter().filter(|grant| grant.role >= Role::Admin);
    let mut namespaces = BTreeSet::from_iter(admin.map(|grant| grant.namespace.as_deref()));
    namespaces.pop_first().flatten().filter(|_| namespaces.is_empty())
}

/// No refusal repeats the URL or the secret, since it may end up in a pipeline's log.
fn check_values(namespace: Option<&str>, settings: &WebhookSettings) -> Result<(), Problem> {
    let refuse = |field: &str, rule: &str| {
        Err(Problem::new(Code::INVALID_PARAMETER, format!("`{field}` has to be {rule}."))
            .with("field", field))
    };
    for (field, label) in [("namespace", namespace), ("name", settings.name.as_deref())] {
        if let Some(label) = label {
            check_label(label).map_err(|remedy| Problem::invalid(field, label, remedy))?;
        }
    }
    if !matches!(settings.url.scheme(), "http" | "https") || settings.url.as_str().len() > LONGEST_URL {
        return refuse("url", "an http or https URL of at most 4,096 bytes");
    }
    if settings.secret.as_deref().is_some_and(|secret| Webhook::key(secret).is_none()) {
        return refuse("secret", "whsec_ and the base64 of 24 to 64 random bytes; without it, one is made");
    }
    parse_filter(&settings.filter).map(drop)
}
