//! Who is calling. What a caller may do is on [`Caller`].

mod tokens;

use std::sync::Arc;

pub use tokens::{Keyring, new_secret};

use crate::model::{Caller, Code, Grant, Problem, Role, sha256};

#[derive(clap::Args, Clone, Debug)]
#[group(id = "access-settings")]
pub struct Settings {
    /// Whether public agents can be read without a token
    #[arg(
        long, env = "CALLSIGN_ANONYMOUS_READ", value_name = "BOOL", default_value = "true",
        num_args = 0..=1, default_missing_value = "true", action = clap::ArgAction::Set,
        value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true,
    )]
    pub anonymous_read: bool,
}

pub struct Gate {
    keyring: Arc<Keyring>,
    admin_hash: String,
    admin: Arc<Caller>,
    /// Absent where reading needs a token.
    anonymous: Option<Arc<Caller>>,
}

impl Gate {
    /// `http` makes clients for addresses that the operator gave.
    pub async fn new(
        settings: &Settings,
        keyring: Arc<Keyring>,
        admin_token: &str,
        _http: reqwest::ClientBuilder,
    ) -> anyhow::Result<Self> {
        let admin =
            Caller { name: "admin token".into(), grants: vec![Grant { role: Role::Admin, namespace: None }] };
        Ok(Self {
            keyring,
            admin_hash: sha256(admin_token),
            admin: Arc::new(admin),
            anonymous: settings.anonymous_read.then(Arc::default),
        })
    }

    /// The caller that `token` stands for. Whoever gets through may read.
    pub async fn admit(&self, token: Option<&str>) -> Result<Arc<Caller>, Problem> {
        let Some(token) = token else {
            let detail =
                "This registry needs a token for every request. Send it as `Authorization: Bearer TOKEN`.";
            return self.anonymous.clone().ok_or_else(|| Problem::new(Code::UNAUTHENTICATED, detail));
        };
        // Only hashes are compared, so the time that it takes tells nothing about a token.
        let hash = sha256(token);
        if hash == self.admin_hash { Ok(self.admin.clone()) } else { self.keyring.caller(&hash) }
    }
}
