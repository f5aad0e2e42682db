//! The filters that every door shares. Each is judged per instance.

use std::hash::{Hash, Hasher};
use std::str::FromStr;
use std::sync::Arc;

use compact_str::CompactString;

use super::index::{Group, Index};
use super::version::Range;
use crate::card::signature::SignatureStatus;
use crate::card::{AuthKind, Binding, Card};
use crate::model::{
    Agent, AgentId, Caller, Edition, Endpoint, Health, Instance, Kind, Problem, check_label, fold,
};

const MOST_TERMS: usize = 64;

/// Conditions that all have to hold.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub(super) terms: Vec<Term>,
}

#[derive(Clone, Debug)]
pub(super) struct Term {
    pub name: &'static str,
    pub text: CompactString,
    pub test: Test,
}

#[derive(Clone, Debug)]
pub(super) enum Test {
    Agent(AgentId),
    Namespace,
    Kind(Kind),
    Skill(CompactString),
    Tag(CompactString),
    Version(Range),
    Auth(Vec<AuthKind>),
    Credentials(Vec<AuthKind>),
    Input,
    Output,
    Capability(CompactString),
    Provider(CompactString),
    Verified(bool),
    Label,
    Protocol(CompactString),
    Binding(Binding),
    Health(Vec<Health>),
}

impl Filter {
    /// Each filter's name and what it takes, in the order in which a failed lookup is explained.
    pub const KNOWN: [(&str, &str); 17] = [
        ("agent", "NAMESPACE/NAME, or a name in `default`"),
        ("skill", "A skill's id or name; case and separators do not count"),
        ("tag", "A skill's tag; case and separators do not count"),
        ("namespace", "A namespace"),
        ("kind", "a2a or mcp; resolving takes a2a unless told otherwise"),
        ("version", "A semver range, such as ^1.2, 1.x or >=1.2 <2"),
        ("label", "An instance's label, as key=value"),
        ("provider", "The provider's organisation"),
        ("capability", "streaming, pushNotifications, extendedAgentCard or an extension's URI"),
        ("input", "A media type that the agent takes, such as image/*"),
        ("output", "A media type that the agent gives"),
        ("auth", "A kind that the card declares: none, api-key, bearer, basic, oauth2, oidc, mtls or other"),
        (
            "credentials",
            "The kinds of auth that you hold: finds agents that these suffice for, and open ones",
        ),
        ("verified", "true or false: whether a trusted key signed the card"),
        ("protocol", "An interface's version, such as 0.3 or 1.0"),
        ("binding", "An interface's binding: JSONRPC, HTTP+JSON or GRPC"),
        ("health", "healthy, unknown, degraded or down; of several, any"),
    ];

    pub fn names() -> impl Iterator<Item = &'static str> {
        Self::KNOWN.into_iter().map(|(name, _)| name)
    }

    /// Adds a condition as a user wrote it. Returns false if `name` is no filter.
    pub fn add(&mut self, name: &str, value: &str) -> Result<bool, Problem> {
        let Some(name) = Self::names().find(|&known| known == name) else { return Ok(false) };
        if self.terms.len() == MOST_TERMS {
            return Err(Problem::invalid(name, value, format_args!("give at most {MOST_TERMS} filters")));
        }
        let mut text = CompactString::from(value);
        // A repeat of these adds to one list.
        if matches!(name, "credentials" | "health")
            && let Some(at) = self.terms.iter().position(|term| term.name == name)
        {
            text = compact_str::format_compact!("{},{value}", self.terms.remove(at).text);
        }
        let test = Test::parse(name, &text).map_err(|remedy| Problem::invalid(name, value, remedy))?;
        self.terms.push(Term { name, text, test });
        Ok(true)
    }

    pub fn has(&self, name: &str) -> bool {
        self.terms.iter().any(|term| term.name == name)
    }

    /// Whether the agent is visible to `caller`, and has an instance that meets every condition.
    pub fn matches(&self, agent: &Agent, caller: &Caller) -> bool {
        if self.terms.is_empty() { caller.sees(agent) } else { self.matches_with(agent, caller, |_| true) }
    }

    /// As [`Self::matches`], counting only instances whose card is `wanted`.
    pub(super) fn matches_with(
        &self,
        agent: &Agent,
        caller: &Caller,
        wanted: impl Fn(&Edition) -> bool,
    ) -> bool {
        if !self.admits_agent(agent, caller) {
            return false;
        }
        if agent.instances.is_empty() {
            return wanted(&agent.shown) && self.terms.iter().all(|term| term.admits_vacant(&agent.shown));
        }
        agent
            .instances
            .iter()
            .any(|instance| wanted(&instance.edition) && self.endpoint_of(instance).is_some())
    }

    pub(super) fn admits_agent(&self, agent: &Agent, caller: &Caller) -> bool {
        caller.sees(agent)
            && self.terms.iter().all(|term| match &term.test {
                Test::Agent(id) => agent.id == *id,
                Test::Namespace => agent.id.namespace() == term.text,
                Test::Kind(kind) => agent.record.kind == *kind,
                _ => true,
            })
    }

    /// The instance's healthiest endpoint that meets the conditions, if the instance does.
    pub fn endpoint_of<'a>(&self, instance: &'a Instance) -> Option<Endpoint<'a>> {
        if !self.terms.iter().all(|term| term.admits_card(&instance.edition) && term.admits_labels(instance))
        {
            return None;
        }
        let asked = self.has("binding");
        let fits = |endpoint: &Endpoint| {
            let (binding, version) = (&endpoint.interface.binding, || endpoint.protocol_version());
            (asked || endpoint.is_main)
                && self.terms.iter().all(|term| term.admits_interface(binding, version))
        };
        let best = instance.endpoints().filter(fits).min_by_key(|endpoint| endpoint.rank)?;
        // An interface that is not probed is no healthier than its instance.
        let best = Endpoint { rank: best.rank.max(instance.rank), ..best };
        self.terms.iter().all(|term| term.admits_health(best.rank.health())).then_some(best)
    }

    /// The agents that match, in no order.
    pub fn apply<'a>(
        &'a self,
        agents: &'a Index,
        caller: &'a Caller,
    ) -> impl Iterator<Item = &'a Arc<Agent>> {
        let named = self.named_agent();
        let one = named.and_then(|id| agents.get(id.as_str()));
        let many = named.is_none().then(|| agents.group(self.group())).into_iter().flatten();
        one.into_iter().chain(many).filter(move |agent| self.matches(agent, caller))
    }

    pub(super) fn named_agent(&self) -> Option<&AgentId> {
        self.terms.iter().find_map(|term| if let Test::Agent(id) = &term.test { Some(id) } else { None })
    }

    /// The group that holds all matches and is likely the smallest.
    pub(super) fn group(&self) -> Group<'_> {
        let groups = self.terms.iter().filter_map(|term| match &term.test {
            Test::Skill(key) => Some((0, Group::Skill(key))),
            Test::Tag(key) => Some((1, Group::Tag(key))),
            Test::Namespace => Some((2, Group::Namespace(&term.text))),
            _ => None,
        });
        groups.min_by_key(|(size, _)| *size).map_or(Group::All, |(_, group)| group)
    }
}

impl Hash for Filter {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.terms.iter().for_each(|term| (term.name, &term.text).hash(state));
    }
}

impl Test {
    fn parse(name: &str, value: &str) -> Result<Self, String> {
        if value.trim().is_empty() {
            return Err("give a value, or leave the filter out".into());
        }
        Ok(match name {
            "agent" => Self::Agent(value.parse()?),
            "namespace" => check_label(value).map(|()| Self::Namespace)?,
            "kind" => Self::Kind(value.parse()?),
            "skill" => Self::Skill(fold(value)),
            "tag" => Self::Tag(fold(value)),
            "version" => Self::Version(Range::parse(value)?),
            "auth" => Self::Auth(list(value)?),
            "credentials" => Self::Credentials(list(value)?),
            "input" | "output" if !value.contains('/') && value != "*" => {
                return Err("use a media type such as text/plain or image/*".into());
            }
            "input" => Self::Input,
            "output" => Self::Output,
            "capability" => match fold(value) {
                flag if FLAGS.iter().any(|(known, _)| flag == known) || value.contains([':', '/', '.']) => {
                    Self::Capability(flag)
                }
                _ => {
                    return Err(
                        "use streaming, pushNotifications, extendedAgentCard or an extension's URI".into()
                    );
                }
            },
            "provider" => Self::Provider(fold(value)),
            "verified" => Self::Verified(value.parse().map_err(|_| "use true or false")?),
            "label" if !value.contains('=') => return Err("write it as key=value".into()),
            "label" => Self::Label,
            "protocol" => Self::Protocol(protocol(value).ok_or("use a version such as 0.3 or 1.0")?),
            // An unescaped `+` in a query reads as a space.
            "binding" => Self::Binding(Binding::parse(&value.replace(' ', "+"))),
            _ => Self::Health(list(value)?),
        })
    }
}

type Flag = (&'static str, fn(&Card) -> bool);

/// Capabilities by their folded names.
const FLAGS: [Flag; 3] = [
    ("streaming", |card| card.capabilities.streaming),
    ("pushnotifications", |card| card.capabilities.push_notifications),
    ("extendedagentcard", |card| card.capabilities.extended_agent_card),
];

impl Term {
    fn admits_card(&self, edition: &Edition) -> bool {
        let card = &edition.card;
        let offered = |mode: &CompactString| media_types_meet(mode, &self.text);
        match &self.test {
            Test::Skill(key) => edition.skill_keys.contains(key),
            Test::Tag(key) => edition.tag_keys.contains(key),
            Test::Version(range) => range.contains(edition.version.as_ref()),
            Test::Auth(kinds) => kinds.iter().any(|kind| edition.auth.contains(kind)),
            Test::Credentials(held) => card.callable_with(held),
            Test::Input => {
                card.input_modes.iter().chain(card.skills.iter().flat_map(|s| &s.input_modes)).any(offered)
            }
            Test::Output => {
                card.output_modes.iter().chain(card.skills.iter().flat_map(|s| &s.output_modes)).any(offered)
            }
            Test::Capability(name) => {
                FLAGS.iter().any(|(flag, is_set)| name == flag && is_set(card))
                    || card.capabilities.extensions.iter().any(|extension| extension.uri == self.text)
            }
            Test::Provider(key) => {
                card.provider.as_ref().is_some_and(|provider| fold(&provider.organization) == *key)
            }
            Test::Verified(wanted) => (edition.signature.status == SignatureStatus::Verified) == *wanted,
            _ => true,
        }
    }

    fn admits_labels(&self, instance: &Instance) -> bool {
        let Test::Label = self.test else { return true };
        let (key, value) = self.text.split_once('=').unwrap_or_default();
        instance.record.labels.get(key).is_some_and(|own| own == value)
    }

    fn admits_interface<'a>(&self, binding: &Binding, version: impl Fn() -> &'a str) -> bool {
        match &self.test {
            Test::Protocol(wanted) => wanted == version(),
            Test::Binding(wanted) => wanted == binding,
            _ => true,
        }
    }

    fn admits_health(&self, health: Health) -> bool {
        if let Test::Health(wanted) = &self.test { wanted.contains(&health) } else { true }
    }

    /// An agent without instances is judged by its last card, as down and without labels.
    fn admits_vacant(&self, last: &Edition) -> bool {
        !matches!(self.test, Test::Label)
            && self.admits_card(last)
            && self.admits_health(Health::Down)
            && last.card.interfaces.iter().any(|i| self.admits_interface(&i.binding, || &i.protocol_version))
    }
}

fn list<T: FromStr<Err: ToString>>(text: &str) -> Result<Vec<T>, String> {
    text.split(',').map(|word| word.trim().parse().map_err(|error: T::Err| error.to_string())).collect()
}

/// Major and minor of an A2A version, or the date of an MCP revision.
fn protocol(text: &str) -> Option<CompactString> {
    if chrono::NaiveDate::from_str(text).is_ok() {
        return Some(text.into());
    }
    crate::card::semver(text)
        .map(|version| compact_str::format_compact!("{}.{}", version.major, version.minor))
}

/// Either side may have wildcards. Parameters and case do not count.
pub(super) fn media_types_meet(a: &str, b: &str) -> bool {
    fn parts(media_type: &str) -> (&str, &str) {
        let essence = media_type.split(';').next().unwrap_or_default().trim();
        essence.split_once('/').unwrap_or((essence, "*"))
    }
    let meet = |a: &str, b: &str| {
        a == "*" || b == "*" || a.replace(' ', "+").eq_ignore_ascii_case(&b.replace(' ', "+"))
    };
    let (a, b) = (parts(a), parts(b));
    meet(a.0, b.0) && meet(a.1, b.1)
}
