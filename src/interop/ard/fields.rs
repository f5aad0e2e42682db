//! The paths into an entry by which ARD filters and counts.

use std::borrow::Cow;

use serde_json::Value;

use super::entry::{ArdEntry, METADATA};
use super::identifier::publisher_of;
use super::server_card;
use crate::app::Filter;
use crate::model::{Kind, Problem, fold};

/// In one request, over all fields.
const MOST_VALUES: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    Identifier,
    Publisher,
    DisplayName,
    Type,
    Url,
    Version,
    Tags,
    Capabilities,
    Queries,
    Metadata(&'static str),
}

const NAMES: [(&str, Field); 10] = [
    ("type", Field::Type),
    ("tags", Field::Tags),
    ("capabilities", Field::Capabilities),
    ("publisher", Field::Publisher),
    ("publisherId", Field::Publisher),
    ("identifier", Field::Identifier),
    ("displayName", Field::DisplayName),
    ("version", Field::Version),
    ("url", Field::Url),
    ("representativeQueries", Field::Queries),
];

impl Field {
    /// `place` names the part of the request that holds `path`.
    pub fn parse(place: &str, path: &str) -> Result<Self, Problem> {
        let metadata = || METADATA.into_iter().find(|key| path.strip_prefix("metadata.") == Some(key));
        let named = NAMES.into_iter().find(|(name, _)| *name == path).map(|(_, field)| field);
        named.or_else(|| metadata().map(Self::Metadata)).ok_or_else(|| {
            let (names, keys) = (NAMES.map(|(name, _)| name).join(", "), METADATA.join(", "));
            Problem::invalid(
                place,
                path,
                format_args!("use one of {names}, or `metadata.` and one of {keys}"),
            )
        })
    }

    /// Each once.
    pub fn values<'a>(self, entry: &ArdEntry<'a>) -> Vec<Cow<'a, str>> {
        let card = &entry.edition().card;
        match self {
            Self::Identifier => vec![entry.identifier()],
            Self::Publisher => {
                Vec::from_iter(publisher_of(&entry.identifier()).map(|it| it.to_owned().into()))
            }
            Self::DisplayName => vec![card.name.as_str().into()],
            Self::Type => vec![entry.media_type().into()],
            Self::Url => vec![entry.url().into()],
            Self::Version => vec![card.version.as_str().into()],
            Self::Tags => entry.tags().into_iter().map(Into::into).collect(),
            Self::Capabilities => entry.capabilities().map(Into::into).collect(),
            Self::Queries => entry.queries().into_iter().flatten().map(Into::into).collect(),
            Self::Metadata("auth") => entry.auth().into_iter().map(Into::into).collect(),
            Self::Metadata(key) => Vec::from_iter(scalar(&entry.metadata(key)).map(Into::into)),
        }
    }

    /// The filter, with its value, that every entry with this [`Self::normal`] value passes.
    fn as_filter(self, value: &str) -> Option<(&'static str, &str)> {
        Some(match self {
            Self::Tags => ("tag", value),
            Self::Capabilities => ("skill", value),
            Self::Type if value == server_card::MEDIA_TYPE => ("kind", Kind::Mcp.as_str()),
            Self::Type => ("kind", Kind::A2a.as_str()),
            Self::Metadata("id") => ("agent", value),
            Self::Metadata(key @ ("namespace" | "kind" | "auth" | "provider" | "verified"))
                if !value.ends_with('…') =>
            {
                (key, value)
            }
            _ => return None,
        })
    }

    /// The form in which values are compared.
    fn normal(self, value: &str) -> Cow<'_, str> {
        match self {
            Self::Tags | Self::Capabilities => fold(value).into_string().into(),
            Self::Publisher => value.to_ascii_lowercase().into(),
            Self::Type if value == "application/mcp-server+json" => server_card::MEDIA_TYPE.into(),
            _ => value.into(),
        }
    }
}

/// Every field has to have one of its values.
#[derive(Default)]
pub struct Conditions(Vec<(Field, Vec<String>)>);

impl Conditions {
    pub fn add(&mut self, field: Field, values: &[impl AsRef<str>]) -> Result<(), Problem> {
        self.0.push((field, values.iter().map(|value| field.normal(value.as_ref()).into_owned()).collect()));
        match self.0.iter().map(|(_, values)| values.len()).sum() {
            ..=MOST_VALUES => Ok(()),
            count => Err(Problem::invalid(
                "filter",
                &format!("{count} values"),
                format_args!("give at most {MOST_VALUES}"),
            )),
        }
    }

    /// The conditions as far as the registry's filters express them, so that its indexes choose the candidates.
    /// These still have to pass [`Self::admit`]: a filter looks at every card of an agent, and an entry shows one.
    pub fn filter(&self) -> Filter {
        let mut filter = Filter::default();
        for (field, values) in &self.0 {
            if let [only] = &values[..]
                && let Some((name, value)) = field.as_filter(only)
            {
                // In ARD a value that no entry can have is no mistake. It matches nothing.
                filter.add(name, value).ok();
            }
        }
        filter
    }

    pub fn admit(&self, entry: &ArdEntry) -> bool {
        self.0.iter().all(|(field, wanted)| {
            field
                .values(entry)
                .iter()
                .map(|own| field.normal(own))
                .any(|own| wanted.iter().any(|it| *it == own))
        })
    }
}

pub fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}
