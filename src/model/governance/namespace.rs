//! A namespace's record, and the part of it that its agents carry.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::Hosts;
use crate::model::{Caller, Code, Format, Problem, Record, Role, Visibility};

/// Every field has to be stored, if only as null, so that damage cannot lift a restriction.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NamespaceRecord {
    pub owner: Option<CompactString>,
    pub contact: Option<CompactString>,
    /// That of a new agent which names none.
    #[serde(deserialize_with = "Option::deserialize")]
    pub visibility: Option<Visibility>,
    pub listed: bool,
    /// Without it, the setting `review` decides.
    #[serde(deserialize_with = "Option::deserialize")]
    pub review: Option<bool>,
    #[serde(deserialize_with = "Option::deserialize")]
    pub hosts: Option<Hosts>,
}

impl Default for NamespaceRecord {
    fn default() -> Self {
        Self { owner: None, contact: None, visibility: None, listed: true, review: None, hosts: None }
    }
}

impl Record for NamespaceRecord {
    const KIND: &'static str = "namespace";
    const SINCE: Format = Format::V2;

    fn namespace(id: &str) -> Option<&str> {
        Some(id)
    }

    fn when_damaged() -> Option<Self> {
        Some(Self {
            visibility: Some(Visibility::Private),
            listed: false,
            review: Some(true),
            hosts: Hosts::try_from(Vec::new()).ok(),
            ..Self::default()
        })
    }
}

impl NamespaceRecord {
    fn check(&self) -> Result<(), Problem> {
        [("owner", &self.owner), ("contact", &self.contact)].into_iter().try_for_each(|(field, text)| {
            text.iter()
                .try_for_each(|text| check_line(text).map_err(|remedy| Problem::invalid(field, text, remedy)))
        })
    }

    /// `None` if its agents get nothing from it.
    pub fn inherited(&self) -> Option<Inherited> {
        let Self { owner, contact, listed, hosts, .. } = self.clone();
        let has_any = owner.is_some() || contact.is_some() || !listed || hosts.is_some();
        has_any.then_some(Inherited { owner, contact, listed, hosts })
    }
}

/// A record as a caller gives it.
#[derive(Clone, Default)]
pub struct NamespaceChange {
    pub record: NamespaceRecord,
    /// Whether `listed` was given, and is not only the default.
    pub names_listed: bool,
}

impl NamespaceChange {
    /// With the `listed`, `review` and `hosts` of `known` where it names none.
    pub fn keeping_restrictions_of(mut self, known: &NamespaceRecord) -> Self {
        let own = &mut self.record;
        own.listed = if self.names_listed { own.listed } else { known.listed };
        own.review = own.review.or(known.review);
        own.hosts = own.hosts.take().or_else(|| known.hosts.clone());
        self
    }

    /// The record that replaces `known`. Unless `caller` is an unbound admin, the restrictions of `known` stay, and
    /// asking for others is refused.
    pub fn over(self, known: &NamespaceRecord, caller: &Caller) -> Result<NamespaceRecord, Problem> {
        let Self { record, names_listed } = self;
        record.check()?;
        if caller.has(Role::Admin, None) {
            return Ok(record);
        }
        let changes = [
            ("listed", names_listed && record.listed != known.listed),
            ("review", record.review.is_some() && record.review != known.review),
            ("hosts", record.hosts.is_some() && record.hosts != known.hosts),
        ];
        if let Some((field, _)) = changes.into_iter().find(|(_, is_changed)| *is_changed) {
            let detail =
                format!("Only an admin of all namespaces changes `{field}`. Leave it out to keep it.");
            return Err(Problem::new(Code::FORBIDDEN, detail).with("field", field));
        }
        Ok(NamespaceRecord {
            listed: known.listed,
            review: known.review,
            hosts: known.hosts.clone(),
            ..record
        })
    }
}

/// An agent's copy of what its namespace says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inherited {
    pub owner: Option<CompactString>,
    pub contact: Option<CompactString>,
    pub listed: bool,
    #[serde(deserialize_with = "Option::deserialize")]
    pub hosts: Option<Hosts>,
}

/// Marks a namespace whose change has not reached all its agents yet. Any node goes on from here.
#[derive(Default, Serialize, Deserialize)]
pub struct NamespaceSweep {
    /// The name of the last agent that has the change.
    pub after: String,
}

impl Record for NamespaceSweep {
    const KIND: &'static str = "namespace-sweep";
    const SINCE: Format = Format::V2;
    const AUDITED: bool = false;

    fn when_damaged() -> Option<Self> {
        Some(Self::default())
    }
}

/// For an owner or a contact.
pub fn check_line(text: &str) -> Result<(), String> {
    let fits = !text.trim().is_empty() && text.len() <= 256 && !text.contains(char::is_control);
    if fits { Ok(()) } else { Err("write it as one line of 1 to 256 bytes".into()) }
}
