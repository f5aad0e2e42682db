//! `callsign namespace`.

use reqwest::Method;
use serde_json::{Value, json};

use super::common::Common;
use super::output::{self, text};
use crate::model::path_segment;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Change what the flags name in a namespace's record, and keep the rest. An empty value removes a field
    Set {
        name: String,
        /// That of its agents which name none
        #[arg(long)]
        owner: Option<String>,
        /// Likewise
        #[arg(long)]
        contact: Option<String>,
        /// That of a new agent which names none
        #[arg(long, value_parser = ["public", "private", ""], ignore_case = true)]
        visibility: Option<String>,
        /// If false, its agents are found only by a query that names them or the namespace
        #[arg(long, value_name = "BOOL")]
        listed: Option<bool>,
        /// Whether new claims wait for approval [default: the registry's setting]
        #[arg(long, value_name = "BOOL", value_parser = ["true", "false", ""])]
        review: Option<String>,
        /// The host patterns and CIDRs that its agents may be on, with commas between
        #[arg(long, value_name = "LIST")]
        hosts: Option<String>,
        #[command(flatten)]
        common: Common,
    },
    /// List the namespaces that have a record
    List(Common),
    /// Remove a namespace's record, and none of its agents
    Remove {
        name: String,
        #[command(flatten)]
        common: Common,
    },
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        let path = |name: &str| format!("/v1/namespaces/{}", path_segment(name));
        match self {
            Self::Set { name, owner, contact, visibility, listed, review, hosts, common } => {
                let mut record =
                    common.connection.open()?.find(&path(&name)).await?.unwrap_or_else(|| json!({}));
                let changes = [
                    ("owner", unless_empty(owner, Value::from)),
                    ("contact", unless_empty(contact, Value::from)),
                    ("visibility", unless_empty(visibility, Value::from)),
                    ("listed", listed.map(Value::from)),
                    ("review", unless_empty(review, |word| (word == "true").into())),
                    ("hosts", unless_empty(hosts, list)),
                ];
                changes
                    .into_iter()
                    .filter_map(|(field, value)| Some((field, value?)))
                    .for_each(|(field, value)| record[field] = value);
                common.change(Method::PUT, &path(&name), record, format!("Saved the namespace {name}.")).await
            }
            Self::List(common) => {
                let columns = ["name", "owner", "contact", "visibility", "listed", "review", "hosts"];
                let print = |all: &[Value]| {
                    let header = ["NAMESPACE", "OWNER", "CONTACT", "VISIBILITY", "LISTED", "REVIEW", "HOSTS"];
                    output::table(header, all.iter().map(|record| columns.map(|name| text(&record[name]))))
                };
                common.list("/v1/namespaces", "No namespace has a record.", print).await
            }
            Self::Remove { name, common } => {
                let done = format!("Removed what this token may change of the namespace {name}.");
                common.change(Method::DELETE, &path(&name), Value::Null, done).await
            }
        }
    }
}

/// The value of a flag for a request, in which an empty one is null.
pub fn unless_empty(flag: Option<String>, value: impl FnOnce(String) -> Value) -> Option<Value> {
    flag.map(|text| if text.is_empty() { Value::Null } else { value(text) })
}

/// Splits at commas.
pub fn list(text: String) -> Value {
    text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect()
}
