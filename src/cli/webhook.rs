//! `callsign webhook`.

use reqwest::Method;
use serde_json::{Value, json};

use super::common::Common;
use super::lookup::Filters;
use super::output::{self, items, text};
use crate::model::{FilterTerms, WebhookFormat, path_segment};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Post every later change that passes the filters to a URL, and print the signing secret this once
    Add {
        /// Where the events go
        #[arg(value_name = "URL")]
        receiver: String,
        /// Adding the same name again changes that webhook, which keeps its secret and its queue
        #[arg(long)]
        name: Option<String>,
        /// json for the feed's events, or text for a chat tool's incoming webhook
        #[arg(long = "format", value_name = "FORMAT", default_value = "json")]
        body: WebhookFormat,
        /// Let it see only what this namespace may, and let that namespace's admins manage it
        /// [default: the token's]
        #[arg(long = "for", value_name = "NAMESPACE")]
        scope: Option<String>,
        /// A secret of your own: whsec_ and the base64 of 24 to 64 bytes
        #[arg(long, env = "CALLSIGN_WEBHOOK_SECRET", hide_env_values = true)]
        secret: Option<String>,
        #[command(flatten)]
        filters: Filters,
        #[command(flatten)]
        common: Common,
    },
    /// List the webhooks, and how their deliveries go
    List(Common),
    /// Remove a webhook, and all that waits for it
    Remove {
        id: String,
        #[command(flatten)]
        common: Common,
    },
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        let (Self::Add { common, .. } | Self::List(common) | Self::Remove { common, .. }) = &self;
        let (client, format) = (common.connection.open()?, common.format);
        match self {
            Self::Add { receiver, name, body, scope, secret, filters, .. } => {
                let mut filter = FilterTerms::new();
                for (name, value) in filters.0 {
                    filter.entry(name.into()).or_default().push(value);
                }
                let new = json!({
                    "url": receiver, "name": name, "namespace": scope, "filter": filter, "format": body, "secret": secret,
                });
                let reply = client.json(client.request(Method::POST, "/v1/webhooks").json(&new)).await;
                format.print(reply, |webhook| print_added(webhook, secret.is_some()))
            }
            Self::List(_) => {
                format.print(client.json(client.request(Method::GET, "/v1/webhooks")).await, print_list)
            }
            Self::Remove { id, .. } => {
                let request = client.request(Method::DELETE, &format!("/v1/webhooks/{}", path_segment(&id)));
                format.print(client.json(request).await.map(|_| json!({"removed": id})), |_| {
                    output::line(format!("Removed the webhook {id}."))
                })
            }
        }
    }
}

fn print_added(webhook: &Value, knows_secret: bool) -> anyhow::Result<()> {
    let id = text(&webhook["id"]);
    match webhook["secret"].as_str() {
        None => output::note(format!("Updated the webhook {id}.")),
        Some(_) if knows_secret => output::note(format!("Added the webhook {id}.")),
        Some(secret) => {
            output::note(format!("Added the webhook {id}. Its secret cannot be shown again."));
            return output::line(secret);
        }
    }
    Ok(())
}

fn print_list(webhooks: &Value) -> anyhow::Result<()> {
    let webhooks = items(&webhooks["items"]);
    if webhooks.is_empty() {
        output::note("There is no webhook.");
        return Ok(());
    }
    let rows = webhooks.iter().map(|webhook| {
        let [id, origin, format, state, waiting, delivered] =
            ["id", "origin", "format", "state", "waiting", "lastDeliveryAt"].map(|name| text(&webhook[name]));
        let terms = webhook["filter"].as_object().into_iter().flatten();
        let filter = Vec::from_iter(terms.map(|(name, value)| format!("{name}={}", text(value)))).join(" ");
        let error = if state == "active" { String::new() } else { text(&webhook["lastError"]) };
        [id, origin, filter, format, state, waiting, delivered, error]
    });
    output::table(["ID", "ORIGIN", "FILTER", "FORMAT", "STATE", "WAITING", "LAST DELIVERY", "ERROR"], rows)
}
