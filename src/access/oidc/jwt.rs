//! Taking a signed JSON Web Token apart, and reading its claims.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::Deserialize;
use serde_json::Value;

use crate::card::signature::Jwk;

use crate::model::{Identity, Time, now};

/// How far the issuer's clock may be ahead of this one.
const CLOCK_SKEW: Duration = Duration::from_secs(60);
/// With these escaped, a subject cannot imitate the end of another caller's name.
const IN_SUBJECT: &AsciiSet = &CONTROLS.add(b'%').add(b'(').add(b')');

#[derive(Deserialize)]
pub struct Header {
    pub alg: String,
    pub kid: Option<String>,
    pub crit: Option<Value>,
}

/// Nothing in it is to be believed until [`Self::is_signed_by`] holds.
pub struct Jwt<'a> {
    pub header: Header,
    pub claims: Value,
    signed: &'a str,
    signature: Vec<u8>,
}

impl<'a> Jwt<'a> {
    pub fn parse(token: &'a str) -> Option<Self> {
        let decode = |part| URL_SAFE_NO_PAD.decode(part).ok();
        let (signed, signature) = token.rsplit_once('.')?;
        let (header, claims) = signed.split_once('.')?;
        Some(Self {
            header: serde_json::from_slice(&decode(header)?).ok()?,
            claims: serde_json::from_slice(&decode(claims)?).ok()?,
            signed,
            signature: decode(signature)?,
        })
    }

    pub fn is_signed_by(&self, keys: &[Jwk]) -> bool {
        let Header { alg, kid, .. } = &self.header;
        let mut candidates = keys.iter().filter(|key| kid.is_none() || key.kid() == kid.as_deref());
        candidates.any(|key| key.verifies(alg, self.signed.as_bytes(), &self.signature))
    }

    pub fn text(&self, claim: &str) -> Option<&str> {
        self.claims[claim].as_str().filter(|text| !text.is_empty())
    }

    pub fn time(&self, claim: &str) -> Option<Time> {
        Time::from_timestamp(self.claims[claim].as_f64()? as i64, 0)
    }

    /// When the token expires, or why it does not hold now.
    pub fn expiry(&self) -> Result<Time, String> {
        let expires_at = self.time("exp").ok_or("has no expiry (`exp`)")?;
        if expires_at <= now() {
            return Err(format!("expired at {expires_at}"));
        }
        if self.claims.get("nbf").is_some() && self.time("nbf").is_none_or(|start| start > now() + CLOCK_SKEW)
        {
            return Err("is not valid yet (`nbf`)".into());
        }
        Ok(expires_at)
    }

    /// Whether the issuer says that it left `claim` out for its size, as Microsoft Entra does with groups.
    pub fn has_overage(&self, claim: &str) -> bool {
        let has_groups = claim == "groups" && matches!(self.claims["hasgroups"].as_bool(), Some(true));
        self.values(claim).is_empty() && (has_groups || self.claims["_claim_names"].get(claim).is_some())
    }

    /// The strings in the claim that `path` names.
    pub fn values(&self, path: &str) -> Vec<&str> {
        match member(&self.claims, path) {
            Some(Value::Array(values)) => values.iter().filter_map(Value::as_str).collect(),
            // Only scopes are a list in one string. A group's name may hold spaces.
            Some(Value::String(scopes)) if matches!(path, "scope" | "scp") => scopes.split(' ').collect(),
            Some(Value::String(value)) => vec![value],
            _ => Vec::new(),
        }
    }

    /// For the audit trail. People can often choose what they are called, so the subject tells them apart.
    pub fn identity(&self) -> Option<Identity> {
        let subject = self.text("sub")?;
        let called = ["email", "preferred_username", "name"].into_iter().find_map(|claim| self.text(claim));
        let called: String =
            called.unwrap_or(subject).chars().filter(|c| !c.is_control()).take(100).collect();
        Some(Identity::User {
            subject: utf8_percent_encode(subject, IN_SUBJECT).to_string().into(),
            name: called.into(),
        })
    }
}

/// Follows a dotted path. A name on the way may hold dots itself, as in `kubernetes.io.namespace` or in a URL.
fn member<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    let below = |(at, _)| member(value.get(&path[..at])?, &path[at + 1..]);
    value.get(path).or_else(|| path.match_indices('.').find_map(below))
}
