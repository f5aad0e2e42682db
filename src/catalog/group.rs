//! The sets of agents that the index keeps: those that an agent is in, and those that a condition asks for.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::LazyLock;

use semver::Version;

use super::condition::{Condition, capabilities, input_modes, is_verified, output_modes, provider};
use super::identifiers;
use super::media_type::{ANY, MediaType};
use crate::card::{AuthKind, Binding};
use crate::model::{Agent, Caller, Edition, Health, Instance, Kind, fold};

/// The hash of a [`Group`]. Two groups may share one, so whoever takes agents from the index tests each.
pub(super) type Key = u64;

/// Beyond this many versions in the fleet, trying a range on each would be a scan of its own.
const MOST_VERSIONS: usize = 256;

#[derive(Clone, Copy, Hash)]
pub(super) enum Group<'a> {
    All,
    /// The agents that anyone may see.
    Public,
    /// The agents that a query finds without naming them or their namespace.
    Listed,
    /// The agents with an instance in this health that is not drained.
    Undrained(Health),
    /// The agents that have `toolCallers`.
    WithHiddenTools,
    Source(&'a str),
    Namespace(&'a str),
    Owner(&'a str),
    Contact(&'a str),
    /// A word of an owner, a contact or a namespace.
    TeamWord(&'a str),
    /// What another catalogue calls the agent.
    Identifier(&'a str),
    /// That of an interface or of the provider.
    Host(AnyCase<'a>),
    Kind(Kind),
    Skill(&'a str),
    Tag(&'a str),
    Version(Option<&'a Version>),
    Auth(AuthKind),
    /// A media type's main type, with its subtype or with `None` for all of them.
    Mode(Direction, &'a str, Option<&'a str>),
    Capability(&'a str),
    Provider(&'a str),
    Verified(bool),
    Instance(&'a str),
    Label(AnyCase<'a>, AnyCase<'a>),
    Protocol(&'a str),
    Binding(&'a Binding),
    Health(Health),
}

#[derive(Clone, Copy, Hash)]
pub(super) enum Direction {
    Input,
    Output,
}

/// A text whose hash ignores ASCII case, as DNS does.
#[derive(Clone, Copy)]
pub(super) struct AnyCase<'a>(&'a str);

impl Hash for AnyCase<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.bytes().for_each(|byte| state.write_u8(byte.to_ascii_lowercase()));
        state.write_u8(0xff);
    }
}

impl<'a> Group<'a> {
    pub fn label(key: &'a str, value: &'a str) -> Self {
        Self::Label(AnyCase(key), AnyCase(value))
    }

    pub fn host(name: &'a str) -> Self {
        Self::Host(AnyCase(name))
    }

    pub fn key(self) -> Key {
        static SEED: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);
        SEED.hash_one(self)
    }
}

/// The groups that an agent is in by itself, whichever instances it has.
pub(super) fn of_agent(agent: &Agent) -> Vec<Key> {
    let own = [Group::All, Group::Namespace(agent.id.namespace()), Group::Kind(agent.record.kind)];
    let public = Caller::default().sees(agent).then_some(Group::Public);
    let (owner, contact) = (agent.owner().map(fold), agent.contact().map(fold));
    let governed = [
        public,
        agent.record.governance().tool_callers.as_ref().map(|_| Group::WithHiddenTools),
        agent.is_listed().then_some(Group::Listed),
        owner.as_deref().map(Group::Owner),
        contact.as_deref().map(Group::Contact),
    ];
    let mut keys = Vec::from_iter(own.into_iter().chain(governed.into_iter().flatten()).map(Group::key));
    keys.extend(identifiers::groups_of_agent(agent));
    if agent.instances.is_empty() {
        add_card(&mut keys, &agent.newest);
        keys.push(Group::Health(Health::Down).key());
        for interface in &agent.newest.card.interfaces {
            keys.extend(
                [Group::Binding(&interface.binding), Group::Protocol(&interface.protocol_version)]
                    .map(Group::key),
            );
        }
    }
    distinct(keys)
}

/// The groups that an instance puts its agent in.
pub(super) fn of_instance(instance: &Instance) -> Vec<Key> {
    let record = &instance.record;
    let labels = record.labels.iter().map(|(key, value)| Group::label(key, value));
    let source = record.owner.as_ref().map(|owner| Group::Source(&owner.source));
    let undrained = (!record.drained).then_some(Group::Undrained(instance.rank.health()));
    let endpoints = instance.endpoints().flat_map(|endpoint| {
        let health = Group::Health(endpoint.recorded_health());
        [Group::Binding(&endpoint.interface.binding), Group::Protocol(endpoint.protocol_version()), health]
    });
    let groups = labels.chain(source).chain(undrained).chain(endpoints).chain([Group::Instance(&record.id)]);
    let mut keys = Vec::from_iter(groups.map(Group::key));
    add_card(&mut keys, &instance.edition);
    distinct(keys)
}

fn add_card(keys: &mut Vec<Key>, edition: &Edition) {
    let (card, provider) = (&*edition.card, provider(&edition.card));
    let groups = [Group::Version(edition.version.as_ref()), Group::Verified(is_verified(edition))]
        .into_iter()
        .chain(edition.skill_keys.iter().map(Group::Skill))
        .chain(edition.tag_keys.iter().map(Group::Tag))
        .chain(edition.auth.iter().copied().map(Group::Auth))
        .chain(capabilities(card).map(Group::Capability))
        .chain(provider.as_deref().map(Group::Provider));
    keys.extend(groups.map(Group::key).chain(identifiers::groups_of_card(card)));
    let inputs = input_modes(card).map(|mode| (Direction::Input, mode));
    for (direction, mode) in inputs.chain(output_modes(card).map(|mode| (Direction::Output, mode))) {
        keys.extend(
            [None, Some(&*mode.subtype)].map(|subtype| Group::Mode(direction, &mode.main, subtype).key()),
        );
    }
}

fn distinct(mut keys: Vec<Key>) -> Vec<Key> {
    keys.sort_unstable();
    keys.dedup();
    keys
}

/// Groups that together hold every agent that meets `condition`. `versions` are all that occur in the fleet.
pub(super) fn covering<'a>(
    condition: &Condition,
    versions: impl ExactSizeIterator<Item = &'a Version>,
) -> Vec<Key> {
    if let Condition::Version(range) = condition
        && versions.len() <= MOST_VERSIONS
    {
        let fitting = versions.map(Some).chain([None]).filter(|version| range.contains(*version));
        return fitting.map(|version| Group::Version(version).key()).collect();
    }
    always_covering(condition)
}

/// Groups that together hold every agent that meets `condition`, whatever versions come to the fleet.
pub(super) fn always_covering(condition: &Condition) -> Vec<Key> {
    let one = |group: Group| vec![group.key()];
    let auth = |kind: &AuthKind| Group::Auth(*kind).key();
    match condition {
        Condition::Agent(id) => one(Group::Namespace(id.namespace())),
        Condition::Namespace(names) => names.iter().map(|name| Group::Namespace(name).key()).collect(),
        Condition::Owner(key) => one(Group::Owner(key)),
        Condition::Contact(key) => one(Group::Contact(key)),
        Condition::Kind(kind) => one(Group::Kind(*kind)),
        Condition::Skill(key) => one(Group::Skill(key)),
        Condition::Tag(key) => one(Group::Tag(key)),
        Condition::Version(_) | Condition::DnsLabel(_, None) => one(Group::All),
        Condition::Auth(kinds) => kinds.iter().map(auth).collect(),
        Condition::Credentials(held) => held.iter().chain(&[AuthKind::None]).map(auth).collect(),
        Condition::Input(wanted) => meeting(Direction::Input, wanted),
        Condition::Output(wanted) => meeting(Direction::Output, wanted),
        Condition::Capability(name) => one(Group::Capability(name)),
        Condition::Provider(key) => one(Group::Provider(key)),
        Condition::Verified(wanted) => one(Group::Verified(*wanted)),
        Condition::Instance(id) => one(Group::Instance(id)),
        Condition::Label(key, value) | Condition::DnsLabel(key, Some(value)) => one(Group::label(key, value)),
        Condition::Protocol(version) => one(Group::Protocol(version)),
        Condition::Binding(binding) => one(Group::Binding(binding)),
        Condition::Health(wanted) => wanted.iter().map(|health| Group::Health(*health).key()).collect(),
    }
}

fn meeting(direction: Direction, wanted: &MediaType) -> Vec<Key> {
    let mode = |main, subtype| Group::Mode(direction, main, subtype).key();
    match (wanted.main.as_str(), wanted.subtype.as_str()) {
        (ANY, _) => vec![Group::All.key()],
        (main, ANY) => vec![mode(main, None), mode(ANY, None)],
        (main, subtype) => vec![mode(main, Some(subtype)), mode(main, Some(ANY)), mode(ANY, None)],
    }
}

/// Groups that together hold every agent that `caller` may see.
pub(super) fn visible_to(caller: &Caller) -> Vec<Key> {
    if caller.belongs_to_all() {
        return vec![Group::All.key()];
    }
    let own = caller.grants.iter().filter_map(|grant| grant.namespace.as_deref()).map(Group::Namespace);
    own.chain([Group::Public]).map(Group::key).collect()
}
