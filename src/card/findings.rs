//! Warnings and refusals, with the codes that clients rely on.

use serde::Serialize;
use utoipa::ToSchema;

macro_rules! codes {
    ($($name:ident = $code:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Code { $($name,)* }

        impl Code {
            #[cfg(test)]
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$name => $code,)* }
            }
        }
    };
}

codes! {
    CardTooLarge = "card_too_large",
    NotUtf8 = "not_utf8",
    NotJson = "not_json",
    TooDeep = "card_too_deep",
    TooManySkills = "too_many_skills",
    AuthTooLarge = "auth_too_large",
    NotACard = "not_a_card",
    NoName = "no_name",
    NoEndpoint = "no_endpoint",

    KeySpelling = "key_spelling",
    DuplicateKey = "duplicate_key",
    NullValue = "null_value",
    WrongType = "wrong_type",
    MissingField = "missing_field",
    MisplacedField = "misplaced_field",
    UnknownField = "unknown_field",
    LooseVersion = "loose_version",
    ProtocolVersion = "protocol_version",
    BindingSpelling = "binding_spelling",
    UnknownBinding = "unknown_binding",
    RelativeAddress = "relative_address",
    ListenAddress = "listen_address",
    ForeignLoopback = "foreign_loopback",
    UnusableAddress = "unusable_address",
    SuspectAddress = "suspect_address",
    UnlistedEndpoint = "unlisted_endpoint",
    LooseMode = "loose_mode",
    NoSkills = "no_skills",
    DuplicateSkill = "duplicate_skill",
    LegacyAuth = "legacy_auth",
    AuthShape = "auth_shape",
    IncompleteAuth = "incomplete_auth",
    OtherAuth = "other_auth",
    UndefinedScheme = "undefined_scheme",
    NoRequirement = "no_requirement",
    PossibleSecret = "possible_secret",
    MalformedSignature = "malformed_signature",
    Truncated = "truncated",

    NotExpressible = "not_expressible",
    VersionRaised = "version_raised",
    InterfaceWithheld = "interface_withheld",
    BreakingWithoutMajor = "breaking_without_major",
}

/// Something that was repaired, left out or found doubtful.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Warning {
    #[schema(value_type = String, example = "loose_mode")]
    pub code: &'static str,
    /// A JSON pointer to the place.
    #[schema(example = "/defaultInputModes/0")]
    pub pointer: String,
    /// What is wrong, and what to write instead.
    pub message: String,
}

impl Warning {
    pub(super) fn new(code: Code, pointer: impl Into<String>, message: impl Into<String>) -> Self {
        Self { code: code.as_str(), pointer: pointer.into(), message: message.into() }
    }
}

/// Why some bytes cannot be taken as a card.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    code: Code,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    TooLarge,
    NotJson,
    NotACard,
}

impl Refusal {
    pub(super) fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub fn code(&self) -> &'static str {
        self.code.as_str()
    }

    pub fn kind(&self) -> RefusalKind {
        match self.code {
            Code::CardTooLarge => RefusalKind::TooLarge,
            Code::NotUtf8 | Code::NotJson => RefusalKind::NotJson,
            _ => RefusalKind::NotACard,
        }
    }
}
