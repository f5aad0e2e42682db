//! A namespace's record, in the one form in which the API both takes and shows it.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::{Code, Hosts, NamespaceChange, NamespaceRecord, Problem, Visibility};

/// Only an admin of all namespaces changes `listed`, `review` and `hosts`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Namespace)]
pub struct NamespaceView {
    /// It need not be given. If it is, it has to be the one in the path.
    #[schema(example = "shop")]
    pub name: Option<String>,
    /// That of its agents which name none.
    #[schema(value_type = Option<String>, example = "Shop team")]
    pub owner: Option<CompactString>,
    #[schema(value_type = Option<String>, example = "#shop-agents")]
    pub contact: Option<CompactString>,
    /// That of a new agent which names none.
    pub visibility: Option<Visibility>,
    /// If false, its agents are found only by a query that names them or the namespace.
    pub listed: Option<bool>,
    /// Whether new claims wait for approval. Without it, the setting `review` decides.
    pub review: Option<bool>,
    /// The host patterns and CIDRs that its agents may be on. Only its members are shown them.
    #[schema(example = json!(["*.shop.corp.example"]))]
    pub hosts: Option<Vec<String>>,
}

impl NamespaceView {
    pub fn new(name: &str, record: NamespaceRecord, is_member: bool) -> Self {
        let NamespaceRecord { owner, contact, visibility, listed, review, hosts } = record;
        let hosts = hosts.filter(|_| is_member).map(Into::into);
        Self { name: Some(name.into()), owner, contact, visibility, listed: Some(listed), review, hosts }
    }

    /// As a change of the namespace `name`.
    pub fn change_of(self, name: &str) -> Result<NamespaceChange, Problem> {
        let Self { name: given, owner, contact, visibility, listed, review, hosts } = self;
        if let Some(other) = given.filter(|given| given != name) {
            return Err(Problem::invalid("name", &other, "give the name in the path, or leave it out"));
        }
        let hosts = hosts.map(Hosts::try_from).transpose().map_err(|remedy| {
            Problem::new(Code::INVALID_PARAMETER, format!("Bad `hosts`: {remedy}.")).with("field", "hosts")
        })?;
        let record =
            NamespaceRecord { owner, contact, visibility, listed: listed.unwrap_or(true), review, hosts };
        Ok(NamespaceChange { record, names_listed: listed.is_some() })
    }
}
