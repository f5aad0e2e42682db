//! The one auth model, and the views of it that callers get.

use std::str::FromStr;

use compact_str::CompactString;
use serde::Serialize;
use utoipa::ToSchema;

use super::text::same_key;
use super::{Card, Skill};

/// A kind of credential.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum AuthKind {
    None,
    ApiKey,
    Bearer,
    Basic,
    Oauth2,
    Oidc,
    Mtls,
    Other,
}

impl AuthKind {
    pub const ALL: [Self; 8] = [
        Self::None,
        Self::ApiKey,
        Self::Bearer,
        Self::Basic,
        Self::Oauth2,
        Self::Oidc,
        Self::Mtls,
        Self::Other,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::ApiKey => "api-key",
            Self::Bearer => "bearer",
            Self::Basic => "basic",
            Self::Oauth2 => "oauth2",
            Self::Oidc => "oidc",
            Self::Mtls => "mtls",
            Self::Other => "other",
        }
    }
}

impl FromStr for AuthKind {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|kind| same_key(kind.as_str(), name)).ok_or_else(|| {
            format!("{name:?} is not a kind of auth; use one of {}", Self::ALL.map(Self::as_str).join(", "))
        })
    }
}

/// A card's schemes, and which of them a call needs. Neither list is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Security {
    pub schemes: Vec<Scheme>,
    /// Alternatives: any one will do.
    pub requirements: Vec<Requirement>,
}

/// Schemes that are all needed, ordered by name. An empty one admits anybody.
pub type Requirement = Vec<Grant>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Grant {
    pub scheme: CompactString,
    pub scopes: Vec<CompactString>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Scheme {
    pub name: CompactString,
    pub description: String,
    pub mechanism: Mechanism,
}

/// How a credential is presented. A detail is `None` where the card does not give it.
#[derive(Clone, Debug, PartialEq)]
pub enum Mechanism {
    ApiKey {
        location: Option<&'static str>,
        name: Option<CompactString>,
    },
    /// Also holds what A2A has no type for, as this is its only open-ended one.
    Http {
        scheme: CompactString,
        bearer_format: Option<CompactString>,
    },
    Oauth2 {
        flows: Vec<OauthFlow>,
        metadata_url: Option<String>,
    },
    Oidc {
        url: Option<String>,
    },
    Mtls,
}

impl Mechanism {
    pub fn kind(&self) -> AuthKind {
        match self {
            Self::ApiKey { .. } => AuthKind::ApiKey,
            Self::Http { scheme, .. } => [AuthKind::Bearer, AuthKind::Basic, AuthKind::ApiKey]
                .into_iter()
                .find(|kind| same_key(scheme, kind.as_str()))
                .unwrap_or(AuthKind::Other),
            Self::Oauth2 { .. } => AuthKind::Oauth2,
            Self::Oidc { .. } => AuthKind::Oidc,
            Self::Mtls => AuthKind::Mtls,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum FlowKind {
    AuthorizationCode,
    ClientCredentials,
    DeviceCode,
    Implicit,
    Password,
}

impl FlowKind {
    pub const ALL: [Self; 5] =
        [Self::AuthorizationCode, Self::ClientCredentials, Self::DeviceCode, Self::Implicit, Self::Password];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::AuthorizationCode => "authorizationCode",
            Self::ClientCredentials => "clientCredentials",
            Self::DeviceCode => "deviceCode",
            Self::Implicit => "implicit",
            Self::Password => "password",
        }
    }

    /// The key of the address at which the user consents, for the flows that have one.
    pub(super) fn authorization_key(self) -> Option<&'static str> {
        match self {
            Self::AuthorizationCode | Self::Implicit => Some("authorizationUrl"),
            Self::DeviceCode => Some("deviceAuthorizationUrl"),
            Self::ClientCredentials | Self::Password => None,
        }
    }
}

/// One way to get an OAuth 2 token.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct OauthFlow {
    pub kind: FlowKind,
    /// For `deviceCode`, the device authorization address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authorization_url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refresh_url: Option<String>,
    pub pkce_required: bool,
    /// The scopes on offer, each with its description.
    #[serde(skip)]
    pub scopes: Vec<(CompactString, String)>,
}

/// One way to be admitted: present every scheme listed. With none listed, anybody may call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct AuthRequirement {
    pub schemes: Vec<RequiredScheme>,
}

/// A credential, with what a caller needs to obtain and present it.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RequiredScheme {
    /// The card's name for the scheme.
    pub name: String,
    pub kind: AuthKind,
    pub scopes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// Where an API key goes: `header`, `query` or `cookie`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    /// The name of that header, query parameter or cookie.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parameter: Option<String>,
    /// The HTTP scheme, or the card's word for auth of the kind `other`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheme: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bearer_format: Option<String>,
    /// The OpenID Connect or OAuth 2 metadata document.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub discovery_url: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub flows: Vec<OauthFlow>,
}

impl RequiredScheme {
    fn new(scheme: &Scheme, grant: &Grant) -> Self {
        let mut view = Self {
            name: scheme.name.to_string(),
            kind: scheme.mechanism.kind(),
            scopes: grant.scopes.iter().map(ToString::to_string).collect(),
            description: Some(super::text::clip(&scheme.description, 1000).to_owned())
                .filter(|text| !text.is_empty()),
            location: None,
            parameter: None,
            scheme: None,
            bearer_format: None,
            discovery_url: None,
            flows: Vec::new(),
        };
        match &scheme.mechanism {
            Mechanism::ApiKey { location, name } => {
                view.location = location.map(str::to_owned);
                view.parameter = name.as_deref().map(str::to_owned);
            }
            Mechanism::Http { scheme, bearer_format } => {
                view.scheme = Some(scheme.to_string());
                view.bearer_format = bearer_format.as_deref().map(str::to_owned);
            }
            Mechanism::Oauth2 { flows, metadata_url } => {
                view.flows = flows.iter().map(OauthFlow::without_scopes).collect();
                view.discovery_url.clone_from(metadata_url);
            }
            Mechanism::Oidc { url } => view.discovery_url.clone_from(url),
            Mechanism::Mtls => {}
        }
        view
    }
}

impl OauthFlow {
    fn without_scopes(&self) -> Self {
        Self {
            authorization_url: self.authorization_url.clone(),
            token_url: self.token_url.clone(),
            refresh_url: self.refresh_url.clone(),
            scopes: Vec::new(),
            ..*self
        }
    }
}

impl Security {
    pub fn scheme(&self, name: &str) -> Option<&Scheme> {
        self.schemes.iter().find(|scheme| scheme.name == name)
    }

    fn view(&self, requirements: &[Requirement]) -> Vec<AuthRequirement> {
        let scheme = |grant: &Grant| Some(RequiredScheme::new(self.scheme(&grant.scheme)?, grant));
        requirements
            .iter()
            .map(|all| AuthRequirement { schemes: all.iter().filter_map(scheme).collect() })
            .collect()
    }
}

impl Card {
    /// The kinds that the card declares, in order, with `None` only where it can be called without credentials.
    pub fn auth_kinds(&self) -> Vec<AuthKind> {
        let Some(security) = &self.security else { return vec![AuthKind::None] };
        let mut kinds: Vec<_> = security.schemes.iter().map(|scheme| scheme.mechanism.kind()).collect();
        if security.requirements.iter().any(Vec::is_empty) {
            kinds.push(AuthKind::None);
        }
        kinds.sort_unstable();
        kinds.dedup();
        kinds
    }

    /// Whether these kinds of credential meet one of the card's requirements in full.
    pub fn callable_with(&self, held: &[AuthKind]) -> bool {
        let Some(security) = &self.security else { return true };
        let is_held = |grant: &Grant| {
            security.scheme(&grant.scheme).is_some_and(|scheme| held.contains(&scheme.mechanism.kind()))
        };
        security.requirements.iter().any(|all| all.iter().all(is_held))
    }

    /// The alternatives. Empty for a card that declares no auth.
    pub fn auth_requirements(&self) -> Vec<AuthRequirement> {
        self.security.as_ref().map(|security| security.view(&security.requirements)).unwrap_or_default()
    }

    /// The alternatives that one of this card's skills states. Empty where the card's apply.
    pub fn skill_auth_requirements(&self, skill: &Skill) -> Vec<AuthRequirement> {
        self.security.as_ref().map(|security| security.view(&skill.security)).unwrap_or_default()
    }
}
