//! Accepting the tokens of an OpenID Connect provider.

mod jwt;
mod provider;
mod settings;
mod sign_in;

use std::fmt::Display;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;

pub use settings::Settings;
pub use sign_in::SignIn;

use crate::model::{Caller, Code, Problem, Time, now};
use jwt::Jwt;
use provider::{Provider, Published};

const REMEMBERED_TOKENS: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();
const PROVIDER_TIMEOUT: Duration = Duration::from_secs(5);
/// How far the provider's clock may be ahead of this one.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

pub struct Verifier {
    settings: Settings,
    provider: Provider,
    /// The URL of the MCP endpoint, which MCP clients ask the provider to make their tokens' audience.
    mcp_url: String,
    /// By the token's hash.
    verified: Mutex<LruCache<String, Verified>>,
}

struct Verified {
    caller: Arc<Caller>,
    expires_at: Time,
    /// The verdict holds only as long as these are the provider's keys.
    under: Arc<Published>,
}

/// RFC 9728's metadata of the MCP endpoint, which tells a client where to get a token.
#[derive(serde::Serialize)]
pub struct ProtectedResource {
    resource: String,
    authorization_servers: [String; 1],
    scopes_supported: Vec<String>,
    bearer_methods_supported: [&'static str; 1],
    resource_name: &'static str,
}

impl Verifier {
    /// `None` without an issuer. Nothing is fetched yet.
    pub fn new(settings: &Settings, http: reqwest::ClientBuilder, public_url: &str) -> anyhow::Result<Option<Arc<Self>>> {
        let Some(issuer) = settings.oidc_issuer.clone() else { return Ok(None) };
        let http = http.timeout(PROVIDER_TIMEOUT).redirect(reqwest::redirect::Policy::none()).build()?;
        Ok(Some(Arc::new(Self {
            settings: settings.clone(),
            provider: Provider::start(issuer, http, settings.oidc_refresh),
            mcp_url: format!("{public_url}/mcp"),
            verified: Mutex::new(LruCache::new(REMEMBERED_TOKENS)),
        })))
    }

    pub async fn protected_resource(&self) -> ProtectedResource {
        // Clients compare the issuer letter by letter, and the setting may lack the provider's final slash.
        let published = self.provider.published().await;
        let issuer = published.as_ref().map_or(&self.provider.issuer, |it| &it.discovery.issuer);
        ProtectedResource {
            resource: self.mcp_url.clone(),
            authorization_servers: [issuer.clone()],
            scopes_supported: self.settings.scopes().map(Into::into).collect(),
            bearer_methods_supported: ["header"],
            resource_name: "Callsign",
        }
    }

    /// The caller of a token that was verified before and still holds.
    pub fn remembered(&self, hash: &str) -> Option<Arc<Caller>> {
        let mut verified = self.verified.lock();
        let known = verified.get(hash)?;
        (now() < known.expires_at && self.provider.is_current(&known.under)).then(|| known.caller.clone())
    }

    pub async fn admit(&self, token: &str, hash: String) -> Result<Arc<Caller>, Problem> {
        let verified = self.verify(&parse(token)?).await?;
        let caller = verified.caller.clone();
        self.verified.lock().put(hash, verified);
        Ok(caller)
    }

    async fn verify(&self, jwt: &Jwt<'_>) -> Result<Verified, Problem> {
        // The claims come first, so that a token meant for someone else causes no fetch.
        let expires_at = self.check_claims(jwt)?;
        let under = self.check_signature(jwt).await?;
        Ok(Verified { caller: Arc::new(self.caller(jwt)?), expires_at, under })
    }

    /// Returns the expiry.
    fn check_claims(&self, jwt: &Jwt) -> Result<Time, Problem> {
        let issuer = &self.provider.issuer;
        if jwt.text("iss").is_none_or(|claimed| claimed.trim_end_matches('/') != issuer) {
            return Err(refusal(format_args!("was not issued by {issuer} (`iss`)")));
        }
        let audience = self.settings.oidc_audience.as_deref().unwrap_or_default();
        let is_own = |named: &&str| *named == audience || *named == self.mcp_url;
        if !jwt.values("aud").iter().any(is_own) && !self.is_for_the_pages(jwt) {
            return Err(refusal(format_args!("is not meant for {audience} (`aud`)")));
        }
        let expires_at = jwt.time("exp").ok_or_else(|| refusal("has no expiry (`exp`)"))?;
        if expires_at <= now() {
            return Err(refusal(format_args!("expired at {expires_at}")));
        }
        if jwt.claims.get("nbf").is_some() && jwt.time("nbf").is_none_or(|start| start > now() + CLOCK_SKEW) {
            return Err(refusal("is not valid yet (`nbf`)"));
        }
        Ok(expires_at)
    }

    /// Whether it is an ID token that the pages' own client asked for.
    fn is_for_the_pages(&self, jwt: &Jwt) -> bool {
        self.settings.oidc_client_id.as_deref().is_some_and(|client| {
            jwt.values("aud").contains(&client) && jwt.text("azp").is_none_or(|party| party == client)
        })
    }

    async fn check_signature(&self, jwt: &Jwt<'_>) -> Result<Arc<Published>, Problem> {
        let header = &jwt.header;
        if !["RS", "PS", "ES", "Ed"].iter().any(|family| header.alg.starts_with(family))
            || header.crit.is_some()
        {
            return Err(refusal(
                "is not signed in a supported way, such as RS256, ES256 or EdDSA (`alg`, `crit`)",
            ));
        }
        let known = self.provider.published().await?;
        if jwt.is_signed_by(&known.keys) {
            return Ok(known);
        }
        if header.kid.is_none() || known.keys.iter().all(|key| key.kid() != header.kid.as_deref()) {
            let fresh = self.provider.refetched().await?;
            if jwt.is_signed_by(&fresh.keys) {
                return Ok(fresh);
            }
        }
        Err(refusal("is not signed by one of the provider's current keys"))
    }

    fn caller(&self, jwt: &Jwt) -> Result<Caller, Problem> {
        let identity = jwt.identity().ok_or_else(|| refusal("names nobody (`sub`)"))?;
        let Settings { oidc_claim: claim, oidc_roles: rules, .. } = &self.settings;
        let values = jwt.values(claim);
        let met =
            rules.iter().filter(|rule| rule.value.as_deref().is_none_or(|value| values.contains(&value)));
        let grants: Vec<_> = met.map(|rule| rule.grant.clone()).collect();
        if grants.is_empty() {
            let cause =
                if values.is_empty() { "is missing or empty" } else { "has no value in `oidc-roles`" };
            let detail = format!(
                "The {identity} has no role here: the token's claim `{claim}` {cause}. Ask an admin."
            );
            return Err(Problem::new(Code::FORBIDDEN, detail));
        }
        Ok(Caller { identity, grants })
    }
}

fn parse(token: &str) -> Result<Jwt<'_>, Problem> {
    Jwt::parse(token).ok_or_else(|| refusal("is no signed JWT"))
}

fn refusal(fault: impl Display) -> Problem {
    Problem::new(
        Code::UNAUTHENTICATED,
        format!("The token {fault}. Get a new one from the identity provider."),
    )
}
