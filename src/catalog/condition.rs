//! One filter with its value: reading it, and judging by it.

use std::str::FromStr;

use compact_str::{CompactString, format_compact};

use super::FilterName;
use super::media_type::MediaType;
use crate::card::signature::SignatureStatus;
use crate::card::{AuthKind, Binding, Card};
use crate::model::{Agent, AgentId, Edition, Health, InstanceRecord, Kind, VersionRange, check_label, fold};

#[derive(Clone, Debug)]
pub(super) enum Condition {
    Agent(AgentId),
    Namespace(Vec<CompactString>),
    Owner(CompactString),
    Contact(CompactString),
    Kind(Kind),
    Skill(CompactString),
    Tag(CompactString),
    Version(VersionRange),
    Auth(Vec<AuthKind>),
    Credentials(Vec<AuthKind>),
    Input(MediaType),
    Output(MediaType),
    /// One of [`FLAGS`], or an extension's URI.
    Capability(CompactString),
    Provider(CompactString),
    Verified(bool),
    Instance(CompactString),
    Label(CompactString, CompactString),
    /// A label as DNS names it, where case does not count. Without a value, any will do.
    DnsLabel(CompactString, Option<CompactString>),
    Protocol(CompactString),
    Binding(Binding),
    Health(Vec<Health>),
}

/// The part of an agent that is being judged. A condition on a part that is left out passes.
#[derive(Clone, Copy, Default)]
pub(super) struct Facts<'a> {
    pub agent: Option<&'a Agent>,
    pub card: Option<&'a Edition>,
    /// The inner `None` stands for an agent without instances.
    pub instance: Option<Option<&'a InstanceRecord>>,
    /// A binding and a protocol version.
    pub interface: Option<(&'a Binding, &'a str)>,
    pub health: Option<Health>,
}

type Flag = (&'static str, fn(&Card) -> bool);

/// Capabilities by their folded names.
const FLAGS: [Flag; 3] = [
    ("streaming", |card| card.capabilities.streaming),
    ("pushnotifications", |card| card.capabilities.push_notifications),
    ("extendedagentcard", |card| card.capabilities.extended_agent_card),
];

impl Condition {
    /// The error says what to write instead.
    pub fn parse(name: FilterName, value: &str) -> Result<Self, String> {
        if value.trim().is_empty() {
            return Err("give a value, or leave the filter out".into());
        }
        Ok(match name {
            FilterName::Agent => Self::Agent(value.parse()?),
            FilterName::Namespace => {
                let names = value.split(',').map(|name| check_label(name).map(|()| name.into()));
                Self::Namespace(names.collect::<Result<_, _>>()?)
            }
            FilterName::Owner => Self::Owner(fold(value)),
            FilterName::Contact => Self::Contact(fold(value)),
            FilterName::Kind => Self::Kind(value.parse()?),
            FilterName::Skill => Self::Skill(fold(value)),
            FilterName::Tag => Self::Tag(fold(value)),
            FilterName::Version => Self::Version(VersionRange::parse(value)?),
            FilterName::Auth => Self::Auth(list(value)?),
            FilterName::Credentials => Self::Credentials(list(value)?),
            FilterName::Input => Self::Input(media_type(value)?),
            FilterName::Output => Self::Output(media_type(value)?),
            FilterName::Capability => Self::Capability(capability(value)?),
            FilterName::Provider => Self::Provider(fold(value)),
            FilterName::Verified => Self::Verified(value.parse().map_err(|_| "use true or false")?),
            FilterName::Instance => Self::Instance(value.into()),
            FilterName::Label => {
                let (key, value) = value.split_once('=').ok_or("write it as key=value")?;
                Self::Label(key.into(), value.into())
            }
            FilterName::Protocol => {
                Self::Protocol(protocol(value).ok_or("use a version such as 0.3 or 1.0")?)
            }
            // An unescaped `+` in a query reads as a space.
            FilterName::Binding => Self::Binding(Binding::parse(&value.replace(' ', "+"))),
            FilterName::Health => Self::Health(list(value)?),
        })
    }

    pub fn admits(&self, facts: &Facts) -> bool {
        let Facts { agent, card: edition, instance, interface, health } = *facts;
        let card = edition.map(|edition| &*edition.card);
        match self {
            Self::Agent(id) => agent.is_none_or(|agent| agent.id == *id),
            Self::Namespace(names) => {
                agent.is_none_or(|agent| names.iter().any(|name| name == agent.id.namespace()))
            }
            Self::Owner(key) => agent.is_none_or(|agent| agent.owner().is_some_and(|own| fold(own) == key)),
            Self::Contact(key) => {
                agent.is_none_or(|agent| agent.contact().is_some_and(|own| fold(own) == key))
            }
            Self::Kind(kind) => agent.is_none_or(|agent| agent.record.kind == *kind),
            Self::Skill(key) => edition.is_none_or(|edition| edition.skill_keys.contains(key)),
            Self::Tag(key) => edition.is_none_or(|edition| edition.tag_keys.contains(key)),
            Self::Version(range) => edition.is_none_or(|edition| range.contains(edition.version.as_ref())),
            Self::Auth(kinds) => edition.is_none_or(|edition| kinds.iter().any(|k| edition.auth.contains(k))),
            Self::Credentials(held) => card.is_none_or(|card| card.callable_with(held)),
            Self::Input(wanted) => card.is_none_or(|card| input_modes(card).any(|mode| mode.meets(wanted))),
            Self::Output(wanted) => card.is_none_or(|card| output_modes(card).any(|mode| mode.meets(wanted))),
            Self::Capability(name) => card.is_none_or(|card| capabilities(card).any(|own| own == name)),
            Self::Provider(key) => card.is_none_or(|card| provider(card).as_ref() == Some(key)),
            Self::Verified(wanted) => edition.is_none_or(|edition| is_verified(edition) == *wanted),
            Self::Instance(id) => instance.is_none_or(|record| record.is_some_and(|record| record.id == id)),
            Self::Label(key, value) => {
                instance.is_none_or(|record| record.and_then(|record| record.labels.get(key)) == Some(value))
            }
            Self::DnsLabel(key, value) => instance.is_none_or(|record| {
                record.into_iter().flat_map(|record| &record.labels).any(|(own_key, own_value)| {
                    own_key.eq_ignore_ascii_case(key)
                        && value.as_ref().is_none_or(|value| own_value.eq_ignore_ascii_case(value))
                })
            }),
            Self::Protocol(wanted) => interface.is_none_or(|(_, version)| version == wanted),
            Self::Binding(wanted) => interface.is_none_or(|(binding, _)| binding == wanted),
            Self::Health(wanted) => health.is_none_or(|health| wanted.contains(&health)),
        }
    }
}

/// The media types that the card or any of its skills takes.
pub(super) fn input_modes(card: &Card) -> impl Iterator<Item = MediaType> {
    card.input_modes.iter().chain(card.skills.iter().flat_map(|s| &s.input_modes)).map(|m| MediaType::new(m))
}

/// The media types that the card or any of its skills gives.
pub(super) fn output_modes(card: &Card) -> impl Iterator<Item = MediaType> {
    card.output_modes
        .iter()
        .chain(card.skills.iter().flat_map(|s| &s.output_modes))
        .map(|m| MediaType::new(m))
}

/// The flags that the card sets, and the URIs of its extensions.
pub(super) fn capabilities(card: &Card) -> impl Iterator<Item = &str> {
    let flags = FLAGS.into_iter().filter(|(_, is_set)| is_set(card)).map(|(name, _)| name);
    flags.chain(card.capabilities.extensions.iter().map(|extension| extension.uri.as_str()))
}

/// The provider's organisation, folded.
pub(super) fn provider(card: &Card) -> Option<CompactString> {
    card.provider.as_ref().map(|provider| fold(&provider.organization))
}

pub(super) fn is_verified(edition: &Edition) -> bool {
    edition.signature().status == SignatureStatus::Verified
}

fn list<T: FromStr<Err: ToString>>(text: &str) -> Result<Vec<T>, String> {
    text.split(',').map(|word| word.trim().parse().map_err(|error: T::Err| error.to_string())).collect()
}

fn media_type(text: &str) -> Result<MediaType, &'static str> {
    let is_one = text.contains('/') || text == "*";
    is_one.then(|| MediaType::new(text)).ok_or("use a media type such as text/plain or image/*")
}

fn capability(text: &str) -> Result<CompactString, &'static str> {
    match fold(text) {
        flag if FLAGS.iter().any(|(known, _)| flag == known) => Ok(flag),
        _ if text.contains([':', '/', '.']) => Ok(text.into()),
        _ => Err("use streaming, pushNotifications, extendedAgentCard or an extension's URI"),
    }
}

/// Major and minor of an A2A version, or the date of an MCP revision.
fn protocol(text: &str) -> Option<CompactString> {
    if chrono::NaiveDate::from_str(text).is_ok() {
        return Some(text.into());
    }
    crate::card::semver(text).map(|version| format_compact!("{}.{}", version.major, version.minor))
}
