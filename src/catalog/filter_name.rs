//! The names of the filters, and what each takes.

use crate::model::words;

words! {
    /// In the order in which a failed lookup is explained.
    FilterName {
        Agent = "agent",
        Skill = "skill",
        Tag = "tag",
        Namespace = "namespace",
        Kind = "kind",
        Version = "version",
        Instance = "instance",
        Label = "label",
        Owner = "owner",
        Contact = "contact",
        Provider = "provider",
        Capability = "capability",
        Input = "input",
        Output = "output",
        Auth = "auth",
        Credentials = "credentials",
        Verified = "verified",
        Protocol = "protocol",
        Binding = "binding",
        Health = "health",
    }
}

impl FilterName {
    /// What the filter takes, for help texts and schemas.
    pub fn help(self) -> &'static str {
        match self {
            Self::Agent => "NAMESPACE/NAME, or a name in `default`",
            Self::Skill => "A skill's id or name; case and separators do not count",
            Self::Tag => "A skill's tag; case and separators do not count",
            Self::Namespace => "A namespace; of several, any",
            Self::Kind => "a2a or mcp; resolving takes a2a unless told otherwise",
            Self::Version => "A semver range, such as ^1.2, 1.x or >=1.2 <2",
            Self::Instance => "An instance's id",
            Self::Label => "An instance's label, as key=value",
            Self::Owner => "The agent's owner, or else its namespace's; case and separators do not count",
            Self::Contact => "The agent's contact, or else its namespace's",
            Self::Provider => "The provider's organisation",
            Self::Capability => "streaming, pushNotifications, extendedAgentCard or an extension's URI",
            Self::Input => "A media type that the agent takes, such as image/*",
            Self::Output => "A media type that the agent gives",
            Self::Auth => {
                "A kind that the card declares: none, api-key, bearer, basic, oauth2, oidc, mtls or other"
            }
            Self::Credentials => {
                "The kinds of auth that you hold: finds agents that these suffice for, and open ones"
            }
            Self::Verified => "true or false: whether a trusted key signed the card",
            Self::Protocol => "An interface's version, such as 0.3 or 1.0",
            Self::Binding => "An interface's binding: JSONRPC, HTTP+JSON or GRPC",
            Self::Health => "healthy, unknown, degraded or down; of several, any",
        }
    }

    /// The filter that is spelt `name`.
    pub fn find(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|known| known.as_str() == name)
    }

    /// Every filter's name, as users write it.
    pub fn spellings() -> impl Iterator<Item = &'static str> {
        Self::ALL.iter().map(|name| name.as_str())
    }
}
