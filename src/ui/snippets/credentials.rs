//! The credentials that a snippet sends, each read from an environment variable.

use crate::card::{AuthKind, AuthRequirement, Card, RequiredScheme, Skill};

#[derive(Default)]
pub struct Credentials {
    pub secrets: Vec<Secret>,
    pub caveat: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Header,
    Query,
}

/// Its texts need no quoting in any language.
pub struct Secret {
    pub place: Place,
    pub name: String,
    /// What comes before the variable's value.
    pub prefix: String,
    pub variable: String,
    pub meaning: &'static str,
}

impl Credentials {
    /// For the simplest of the alternatives that `skill` states, or else of the card's.
    pub fn of(card: &Card, skill: Option<&Skill>) -> Self {
        let own = skill.map(|skill| card.skill_auth_requirements(skill)).filter(|own| !own.is_empty());
        let alternatives = own.unwrap_or_else(|| card.auth_requirements());
        let met = alternatives.iter().map(Self::meeting);
        met.min_by_key(|credentials| (credentials.caveat.is_some(), credentials.secrets.len()))
            .unwrap_or_default()
    }

    /// One secret for each header or parameter in which the card or a skill takes one that passes the gateway.
    pub fn for_any_skill(card: &Card) -> Vec<Secret> {
        const MOST: usize = 6;
        let of_skills = card.skills.iter().flat_map(|skill| card.skill_auth_requirements(skill));
        let schemes = card.auth_requirements().into_iter().chain(of_skills).flat_map(|all| all.schemes);
        let mut names = std::collections::HashSet::new();
        let secrets = schemes.filter_map(|scheme| Secret::of(&scheme)).filter(Secret::passes_gateway);
        secrets.filter(|secret| names.insert(secret.name.to_lowercase())).take(MOST).collect()
    }

    fn meeting(requirement: &AuthRequirement) -> Self {
        let mut all = Self::default();
        for scheme in &requirement.schemes {
            let Some(mut secret) = Secret::of(scheme) else {
                all.caveat = Some("These leave out a credential that it needs. See Authentication.");
                continue;
            };
            if all.at(secret.place).any(|other| other.name.eq_ignore_ascii_case(&secret.name)) {
                continue;
            }
            if all.secrets.iter().any(|other| other.variable == secret.variable) {
                secret.variable = format!("{}_{}", secret.variable, all.secrets.len() + 1);
            }
            all.secrets.push(secret);
        }
        all
    }

    pub fn at(&self, place: Place) -> impl Iterator<Item = &Secret> {
        self.secrets.iter().filter(move |secret| secret.place == place)
    }
}

impl Secret {
    pub fn passes_gateway(&self) -> bool {
        !self.name.eq_ignore_ascii_case("cookie")
    }

    /// The variables' names are never the card's choice, or it could ask for any secret in the environment.
    fn of(scheme: &RequiredScheme) -> Option<Self> {
        let new = |place, name: &str, prefix: &str, (variable, meaning): (&str, _)| {
            Some(Self { place, name: name.into(), prefix: prefix.into(), variable: variable.into(), meaning })
        };
        match scheme.kind {
            AuthKind::Bearer | AuthKind::Oauth2 | AuthKind::Oidc => {
                new(Place::Header, "Authorization", "Bearer ", ("AGENT_TOKEN", "your token for the agent"))
            }
            AuthKind::Basic => {
                new(Place::Header, "Authorization", "Basic ", ("AGENT_LOGIN", "your user:password in Base64"))
            }
            AuthKind::ApiKey => {
                let is_plain = |name: &&str| {
                    !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
                };
                let (name, key) =
                    (scheme.parameter.as_deref().filter(is_plain)?, ("AGENT_KEY", "your API key"));
                match scheme.location.as_deref()? {
                    "query" => new(Place::Query, name, "", key),
                    "cookie" => new(Place::Header, "Cookie", &format!("{name}="), key),
                    _ => new(Place::Header, name, "", key),
                }
            }
            AuthKind::None | AuthKind::Mtls | AuthKind::Other => None,
        }
    }
}
