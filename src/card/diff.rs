//! What changed between two cards, and whether it breaks callers.

use compact_str::CompactString;
use foldhash::{HashMap, HashSet};
use serde::Serialize;
use utoipa::ToSchema;

use super::text::{pointer_step, quoted};
use super::{Card, Code, Grant, Interface, Mechanism, Requirement, Skill, Warning, semver};

const MAX_CHANGES: usize = 2000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct Diff {
    pub changes: Vec<Difference>,
    /// Whether any of the changes is.
    pub breaking: bool,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Difference {
    /// A JSON pointer into the 1.0 card: the older one for a removal, else the newer.
    pub pointer: String,
    #[schema(example = "skill `refund` removed")]
    pub summary: String,
    /// A caller that worked before may fail now.
    pub breaking: bool,
}

pub fn diff(old: &Card, new: &Card) -> Diff {
    let mut diff = Diff::default();
    diff.identity(old, new);
    diff.interfaces(&old.interfaces, &new.interfaces);
    diff.capabilities(old, new);
    diff.modes("/defaultInputModes", "input", &old.input_modes, &new.input_modes);
    diff.modes("/defaultOutputModes", "output", &old.output_modes, &new.output_modes);
    diff.schemes(old, new);
    diff.requirements("/securityRequirements", "", (old, requirements(old)), (new, requirements(new)));
    diff.skills(old, new);
    let major_rose =
        semver(&old.version).zip(semver(&new.version)).is_some_and(|(old, new)| new.major > old.major);
    if diff.breaking && !major_rose {
        let (from, to) = (quoted(&old.version), quoted(&new.version));
        let message = format!(
            "this change breaks callers, but the version went from {from} to {to}; raise the major version"
        );
        diff.warnings.push(Warning::new(Code::BreakingWithoutMajor, "/version", message));
    }
    diff
}

fn requirements(card: &Card) -> &[Requirement] {
    card.security.as_ref().map_or(&[], |security| &security.requirements)
}

fn mechanism<'a>(card: &'a Card, name: &str) -> Option<&'a Mechanism> {
    Some(&card.security.as_ref()?.scheme(name)?.mechanism)
}

impl Diff {
    fn push(&mut self, pointer: impl Into<String>, summary: String, breaking: bool) {
        self.breaking |= breaking;
        if self.changes.len() < MAX_CHANGES {
            self.changes.push(Difference { pointer: pointer.into(), summary, breaking });
        } else if self.warnings.is_empty() {
            let message = format!(
                "only the first {MAX_CHANGES} changes are listed; compare the two revisions for the rest"
            );
            self.warnings.push(Warning::new(Code::Truncated, "", message));
        }
    }

    fn identity(&mut self, old: &Card, new: &Card) {
        for (field, old, new) in [("name", &old.name, &new.name), ("version", &old.version, &new.version)] {
            if old != new {
                self.push(
                    format!("/{field}"),
                    format!("{field} changed from {} to {}", quoted(old), quoted(new)),
                    false,
                );
            }
        }
        let fields = [
            ("description", old.description != new.description),
            ("provider", old.provider != new.provider),
            ("documentationUrl", old.documentation_url != new.documentation_url),
            ("iconUrl", old.icon_url != new.icon_url),
        ];
        for (field, _) in fields.into_iter().filter(|(_, changed)| *changed) {
            self.push(format!("/{field}"), format!("{field} changed"), false);
        }
    }

    fn interfaces(&mut self, old: &[Interface], new: &[Interface]) {
        let before = self.changes.len();
        let same = |a: &Interface, b: &Interface| {
            (&a.url, &a.binding, &a.protocol_version, &a.tenant)
                == (&b.url, &b.binding, &b.protocol_version, &b.tenant)
        };
        for (these, others, verb) in [(old, new, "removed"), (new, old, "added")] {
            for (index, each) in
                these.iter().enumerate().filter(|(_, each)| !others.iter().any(|other| same(each, other)))
            {
                let protocol = quoted(&format!("{} {}", each.binding.as_str(), each.protocol_version));
                let summary = format!("interface {protocol} at {} {verb}", quoted(&each.url));
                self.push(format!("/supportedInterfaces/{index}"), summary, verb == "removed");
            }
        }
        if self.changes.len() == before && !old.iter().zip(new).all(|(a, b)| same(a, b)) {
            self.push("/supportedInterfaces", "interfaces reordered".to_owned(), false);
        }
    }

    fn capabilities(&mut self, old: &Card, new: &Card) {
        let (old, new) = (&old.capabilities, &new.capabilities);
        let flags = [
            ("streaming", old.streaming, new.streaming),
            ("pushNotifications", old.push_notifications, new.push_notifications),
            ("extendedAgentCard", old.extended_agent_card, new.extended_agent_card),
        ];
        for (flag, had, _) in flags.into_iter().filter(|(_, had, has)| had != has) {
            self.push(
                format!("/capabilities/{flag}"),
                format!("{flag} turned {}", if had { "off" } else { "on" }),
                had,
            );
        }
        let pointer = |index| format!("/capabilities/extensions/{index}");
        for (index, each) in old.extensions.iter().enumerate() {
            if !new.extensions.iter().any(|other| other.uri == each.uri) {
                self.push(pointer(index), format!("extension {} removed", quoted(&each.uri)), true);
            }
        }
        for (index, each) in
            new.extensions.iter().enumerate().filter(|(_, each)| !old.extensions.contains(each))
        {
            let earlier = old.extensions.iter().find(|other| other.uri == each.uri);
            let newly_required = each.required && !earlier.is_some_and(|earlier| earlier.required);
            let verb = if newly_required {
                "now required"
            } else if earlier.is_some() {
                "changed"
            } else {
                "added"
            };
            self.push(pointer(index), format!("extension {} {verb}", quoted(&each.uri)), newly_required);
        }
    }

    fn modes(&mut self, pointer: &str, what: &str, old: &[CompactString], new: &[CompactString]) {
        for (these, others, verb) in [(old, new, "removed"), (new, old, "added")] {
            let others: HashSet<_> = others.iter().collect();
            let only: Vec<_> =
                these.iter().filter(|mode| !others.contains(mode)).map(CompactString::as_str).collect();
            if !only.is_empty() {
                self.push(
                    pointer,
                    format!("{what} modes {} {verb}", quoted(&only.join(", "))),
                    verb == "removed",
                );
            }
        }
    }

    /// Whether such a change breaks callers is judged where requirements use the scheme.
    fn schemes(&mut self, old: &Card, new: &Card) {
        for (card, other, verb) in [(old, new, "removed"), (new, old, "added")] {
            for scheme in card.security.iter().flat_map(|security| &security.schemes) {
                let verb = match other.security.as_ref().and_then(|security| security.scheme(&scheme.name)) {
                    None => verb,
                    Some(twin) if twin != scheme && verb == "added" => "changed",
                    Some(_) => continue,
                };
                let summary =
                    format!("{} scheme {} {verb}", scheme.mechanism.kind().as_str(), quoted(&scheme.name));
                self.push(format!("/securitySchemes/{}", pointer_step(&scheme.name)), summary, false);
            }
        }
    }

    fn requirements(
        &mut self,
        pointer: &str,
        of: &str,
        old: (&Card, &[Requirement]),
        new: (&Card, &[Requirement]),
    ) {
        let open = [Requirement::new()];
        let [before, after] = [old.1, new.1].map(|list| if list.is_empty() { &open[..] } else { list });
        let still_admits = |held: &Requirement| {
            let is_met = |needed: &Grant| held.iter().any(|grant| meets((old.0, grant), (new.0, needed)));
            after.iter().any(|all| all.iter().all(is_met))
        };
        for held in before {
            let breaking = !still_admits(held);
            if breaking && held.is_empty() {
                self.push(pointer, format!("credentials are now required{of}"), true);
            } else if breaking || (!held.is_empty() && !after.contains(held)) {
                let verb = if after.contains(held) { "changed" } else { "removed" };
                self.push(pointer, format!("auth alternative {}{of} {verb}", describe(held)), breaking);
            }
        }
        for added in after.iter().filter(|all| !before.contains(all)) {
            let summary = match added.is_empty() {
                true => format!("credentials are no longer required{of}"),
                false => format!("auth alternative {}{of} added", describe(added)),
            };
            self.push(pointer, summary, false);
        }
    }

    fn skills(&mut self, old: &Card, new: &Card) {
        let earlier: HashMap<_, _> = old.skills.iter().map(|skill| (&skill.id, skill)).collect();
        let kept: HashSet<_> = new.skills.iter().map(|skill| &skill.id).collect();
        for (index, skill) in old.skills.iter().enumerate().filter(|(_, skill)| !kept.contains(&skill.id)) {
            self.push(format!("/skills/{index}"), format!("skill {} removed", quoted(&skill.id)), true);
        }
        for (index, skill) in new.skills.iter().enumerate() {
            let pointer = format!("/skills/{index}");
            match earlier.get(&skill.id) {
                None => self.push(pointer, format!("skill {} added", quoted(&skill.id)), false),
                Some(earlier) => self.skill(&pointer, (old, earlier), (new, skill)),
            }
        }
    }

    fn skill(&mut self, pointer: &str, (old_card, old): (&Card, &Skill), (new_card, new): (&Card, &Skill)) {
        let id = quoted(&new.id);
        let fields = [
            ("name", old.name != new.name),
            ("description", old.description != new.description),
            ("tags", old.tags != new.tags),
            ("examples", old.examples != new.examples),
        ];
        for (field, _) in fields.into_iter().filter(|(_, changed)| *changed) {
            self.push(format!("{pointer}/{field}"), format!("{field} of skill {id} changed"), false);
        }
        let modes = [
            ("input", [&old.input_modes, &new.input_modes], [&old_card.input_modes, &new_card.input_modes]),
            (
                "output",
                [&old.output_modes, &new.output_modes],
                [&old_card.output_modes, &new_card.output_modes],
            ),
        ];
        for (side, own, defaults) in modes.into_iter().filter(|(_, own, _)| own[0] != own[1]) {
            let [before, after] = [0, 1].map(|at| if own[at].is_empty() { defaults[at] } else { own[at] });
            self.modes(&format!("{pointer}/{side}Modes"), &format!("skill {id}: {side}"), before, after);
        }
        if !old.security.is_empty() || !new.security.is_empty() {
            let [before, after] = [(old_card, old), (new_card, new)].map(|(card, skill)| {
                (card, if skill.security.is_empty() { requirements(card) } else { &skill.security })
            });
            self.requirements(
                &format!("{pointer}/securityRequirements"),
                &format!(" for skill {id}"),
                before,
                after,
            );
        }
    }
}

fn describe(requirement: &Requirement) -> String {
    let grant = |grant: &Grant| match grant.scopes.is_empty() {
        true => grant.scheme.to_string(),
        false => format!("{} ({})", grant.scheme, grant.scopes.join(" ")),
    };
    quoted(&requirement.iter().map(grant).collect::<Vec<_>>().join(" + "))
}

/// Whether a caller that was set up for `held` satisfies `needed`. The scheme's name does not matter.
fn meets((old, held): (&Card, &Grant), (new, needed): (&Card, &Grant)) -> bool {
    let mechanisms = mechanism(old, &held.scheme).zip(mechanism(new, &needed.scheme));
    mechanisms.is_some_and(|(old, new)| still_works(old, new)) && {
        let scopes: HashSet<_> = held.scopes.iter().collect();
        needed.scopes.iter().all(|scope| scopes.contains(scope))
    }
}

/// Stating a detail that was missing changes nothing for callers.
fn still_works(old: &Mechanism, new: &Mechanism) -> bool {
    fn kept<T: PartialEq>(old: &Option<T>, new: &Option<T>) -> bool {
        old.is_none() || old == new
    }
    match (old, new) {
        (
            Mechanism::ApiKey { location, name },
            Mechanism::ApiKey { location: new_location, name: new_name },
        ) => kept(location, new_location) && kept(name, new_name),
        (Mechanism::Http { scheme: old, .. }, Mechanism::Http { scheme: new, .. }) => {
            old.eq_ignore_ascii_case(new)
        }
        (Mechanism::Oauth2 { flows: old, .. }, Mechanism::Oauth2 { flows: new, .. }) => {
            old.iter().all(|old| {
                new.iter().any(|new| {
                    old.kind == new.kind
                        && kept(&old.token_url, &new.token_url)
                        && kept(&old.authorization_url, &new.authorization_url)
                        && (old.pkce_required || !new.pkce_required)
                })
            })
        }
        (Mechanism::Oidc { url: old }, Mechanism::Oidc { url: new }) => kept(old, new),
        (Mechanism::Mtls, Mechanism::Mtls) => true,
        _ => false,
    }
}
