//! Who a caller is, apart from what it may do.

use std::fmt;
use std::sync::Arc;

use compact_str::{CompactString, format_compact};

/// It is displayed as the audit trail names it, which is different for any two callers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Identity {
    #[default]
    Anonymous,
    /// The holder of the token that the node was started with.
    Admin,
    Token {
        id: CompactString,
        name: Arc<str>,
    },
    /// Someone whom the OIDC provider vouches for. `subject` is the provider's id, percent-encoded.
    User {
        subject: Arc<str>,
        name: Arc<str>,
    },
    /// The pods of a Kubernetes service account. `name` is `namespace/account`.
    ServiceAccount {
        name: Arc<str>,
    },
}

impl Identity {
    /// Tells callers apart without their names, which can change.
    pub fn stable_id(&self) -> CompactString {
        match self {
            Self::Anonymous => "anonymous".into(),
            Self::Admin => "admin".into(),
            Self::Token { id, .. } => format_compact!("token:{id}"),
            Self::User { subject, .. } => format_compact!("user:{subject}"),
            Self::ServiceAccount { name } => format_compact!("service-account:{name}"),
        }
    }

    /// The name without the id that tells namesakes apart.
    pub fn short_name(&self) -> &str {
        match self {
            Self::Anonymous => "anonymous",
            Self::Admin => "admin token",
            Self::Token { name, .. } | Self::User { name, .. } | Self::ServiceAccount { name } => name,
        }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Anonymous | Self::Admin => f.write_str(self.short_name()),
            Self::Token { id, name } => write!(f, "token {name} ({id})"),
            Self::User { subject, name } => write!(f, "user {name} ({subject})"),
            Self::ServiceAccount { name } => write!(f, "service account {name}"),
        }
    }
}
