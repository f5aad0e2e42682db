//! `callsign token`.

use reqwest::Method;
use serde_json::json;

use super::client::Connection;
use super::common::change;
use super::output::{self, Format, items, text};
use crate::model::{Role, Time, now, path_segment};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a token, and print it this once
    Create {
        /// What the audit trail calls it
        name: String,
        /// reader, writer or admin
        #[arg(long)]
        role: Role,
        /// Bind it to one namespace
        #[arg(long)]
        namespace: Option<String>,
        /// How long it works, such as 90d [default: for ever]
        #[arg(long, value_name = "TIME")]
        ttl: Option<String>,
        #[command(flatten)]
        common: Common,
    },
    /// List the tokens
    List(Common),
    /// Give a token a new secret, and print that this once
    Rotate {
        id: String,
        /// How long the present secret goes on working [default: 1h]
        #[arg(long, value_name = "TIME")]
        grace: Option<String>,
        /// How long the token works from now [default: its expiry stays]
        #[arg(long, value_name = "TIME")]
        ttl: Option<String>,
        #[command(flatten)]
        common: Common,
    },
    /// Revoke a token
    Revoke {
        id: String,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        let (Self::Create { common, .. }
        | Self::List(common)
        | Self::Rotate { common, .. }
        | Self::Revoke { common, .. }) = &self;
        let (client, format) = (common.connection.open()?, common.format);
        match self {
            Self::Create { name, role, namespace, ttl, .. } => {
                let body = json!({"name": name, "role": role, "namespace": namespace, "ttl": ttl});
                format.print(
                    client.json(client.request(Method::POST, "/v1/tokens").json(&body)).await,
                    |made| {
                        output::note(format!(
                            "Made the token {}. It cannot be shown again.",
                            text(&made["id"])
                        ));
                        output::line(text(&made["token"]))
                    },
                )
            }
            Self::List(_) => {
                format.print(client.json(client.request(Method::GET, "/v1/tokens")).await, |tokens| {
                    let columns = ["id", "name", "role", "namespace", "expiresAt", "lastUsedAt"];
                    let rows = items(&tokens["items"]).iter().map(|token| {
                        let mut row = columns.map(|name| text(&token[name]));
                        if row[4].parse::<Time>().is_ok_and(|end| end <= now()) {
                            row[4] += " (expired)";
                        }
                        row
                    });
                    output::table(["ID", "NAME", "ROLE", "NAMESPACE", "EXPIRES", "LAST USED"], rows)
                })
            }
            Self::Rotate { id, grace, ttl, .. } => {
                let request =
                    client.request(Method::POST, &format!("/v1/tokens/{}/rotate", path_segment(&id)));
                format.print(client.json(request.json(&json!({"grace": grace, "ttl": ttl}))).await, |token| {
                    let old = token["graceEndsAt"]
                        .as_str()
                        .map_or("has ended".into(), |end| format!("works until {end}"));
                    output::note(format!(
                        "Rotated the token {id}. Its old secret {old}. The new one cannot be shown again."
                    ));
                    token["warning"].as_str().inspect(|warning| output::note(format!("warning: {warning}")));
                    output::line(text(&token["token"]))
                })
            }
            Self::Revoke { id, .. } => {
                let request = client.request(Method::DELETE, &format!("/v1/tokens/{}", path_segment(&id)));
                format.print(change(&client, request, json!({"revoked": id})).await, |_| {
                    output::line(format!("Revoked the token {id}."))
                })
            }
        }
    }
}
