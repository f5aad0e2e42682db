//! Storing and removing webhooks.

use url::Url;

use super::{Draft, Registry};
use crate::model::{Caller, FilterTerms, Problem, Record, Role, Webhook, WebhookFormat};

/// What a caller says of a webhook.
pub struct WebhookSettings {
    pub name: Option<String>,
    pub url: Url,
    /// Without one, a known webhook keeps its secret and a new one is given a fresh one.
    pub secret: Option<String>,
    pub filter: FilterTerms,
    pub format: WebhookFormat,
}

impl Registry {
    /// Returns the webhook, and whether it is new. A known one keeps its queue.
    pub async fn put_webhook(
        &self,
        caller: &Caller,
        id: String,
        settings: WebhookSettings,
    ) -> Result<(Webhook, bool), Problem> {
        caller.require(Role::Admin, Webhook::namespace(&id))?;
        let WebhookSettings { name, url, secret, filter, format } = settings;
        let rule = move |draft: &mut Draft| {
            let known = draft.record::<Webhook>(&id);
            let is_new = known.is_none();
            let secret = secret.or_else(|| known.map(|known| known.secret.clone()));
            let (since, created_at) =
                known.map_or((draft.revision.seq + 1, draft.now), |known| (known.since, known.created_at));
            let secret = secret.unwrap_or_else(Webhook::new_secret);
            let webhook = Webhook { name, url, secret, filter, format, since, created_at };
            draft.set_record(&id, Some(&webhook));
            Ok((webhook, is_new))
        };
        self.write(Some(caller), rule).await
    }

    pub async fn remove_webhook(&self, caller: &Caller, id: String) -> Result<(), Problem> {
        caller.require_somewhere(Role::Admin)?;
        let is_managed = caller.has(Role::Admin, Webhook::namespace(&id));
        let rule = move |draft: &mut Draft| {
            let is_damaged = draft.registry.set_aside.has("records", &format!("{} {id}", Webhook::KIND));
            if !is_managed || (draft.record::<Webhook>(&id).is_none() && !is_damaged) {
                return Err(Problem::not_found(
                    format_args!("webhook {id:?}"),
                    "GET /v1/webhooks lists the webhooks.",
                ));
            }
            draft.set_record::<Webhook>(&id, None);
            Ok(())
        };
        self.write(Some(caller), rule).await
    }
}
