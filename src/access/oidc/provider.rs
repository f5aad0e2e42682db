//! An issuer's addresses and keys: fetched when first needed, refreshed, and kept through its outages.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use serde::Deserialize;
use tokio::sync::{Notify, watch};
use url::Url;

use super::jwt::Jwt;
use super::settings::is_protected;
use crate::card::signature::{Jwk, parse_key_set};
use crate::model::{Code, Problem};
use crate::tasks::spawn_vital;

/// Anyone can send a token that names an unknown key, so this is what limits the load on the provider.
const BETWEEN_FETCHES: Duration = Duration::from_secs(2);

#[derive(Deserialize, PartialEq)]
pub struct Discovery {
    pub issuer: String,
    jwks_uri: Url,
    /// An issuer of workload tokens has neither of these two.
    pub authorization_endpoint: Option<Url>,
    pub token_endpoint: Option<Url>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

/// What the provider publishes. It stays the same allocation until the provider changes something.
#[derive(PartialEq)]
pub struct Published {
    pub discovery: Discovery,
    pub keys: Vec<Jwk>,
}

#[derive(Default)]
struct Knowledge {
    published: Option<Arc<Published>>,
    last_fetch_failed: bool,
}

/// The keys under which a token was verified.
pub struct KeySet {
    published: Arc<Published>,
    knowledge: watch::Receiver<Knowledge>,
}

impl KeySet {
    /// Whether they are still all the issuer's keys.
    pub fn is_current(&self) -> bool {
        self.knowledge
            .borrow()
            .published
            .as_ref()
            .is_some_and(|current| Arc::ptr_eq(current, &self.published))
    }
}

pub struct Provider {
    knowledge: watch::Receiver<Knowledge>,
    wanted: Arc<Notify>,
}

impl Provider {
    /// One task does all the fetching, so callers share a fetch, and one who hangs up cancels none.
    /// `name` is for the log.
    pub fn start<F>(name: String, refresh: Duration, fetch: impl Fn() -> F + Send + 'static) -> Self
    where
        F: Future<Output = anyhow::Result<Published>> + Send + 'static,
    {
        let (sender, knowledge) = watch::channel(Knowledge::default());
        let wanted = Arc::new(Notify::new());
        let fetching = keep_fetching(name, fetch, refresh, wanted.clone(), sender);
        spawn_vital("the fetching of an issuer's keys", fetching);
        Self { knowledge, wanted }
    }

    /// The keys of which one signed `jwt`. The inner error is the token's fault, and the outer one the issuer's.
    pub async fn signer_of(&self, jwt: &Jwt<'_>) -> Result<Result<KeySet, &'static str>, Problem> {
        let header = &jwt.header;
        if !["RS", "PS", "ES", "Ed"].iter().any(|family| header.alg.starts_with(family))
            || header.crit.is_some()
        {
            return Ok(Err(
                "is not signed in a supported way, such as RS256, ES256 or EdDSA (`alg`, `crit`)",
            ));
        }
        let signed = |published: Arc<Published>| {
            let keys = || KeySet { published: published.clone(), knowledge: self.knowledge.clone() };
            jwt.is_signed_by(&published.keys)
                .then(keys)
                .ok_or("is not signed by one of the provider's current keys")
        };
        let known = self.published().await?;
        let names_known_key =
            header.kid.is_some() && known.keys.iter().any(|key| key.kid() == header.kid.as_deref());
        match signed(known) {
            Err(_) if !names_known_key => self.refetched().await.map(signed),
            verdict => Ok(verdict),
        }
    }

    /// Asks the provider only if it has never answered.
    pub async fn published(&self) -> Result<Arc<Published>, Problem> {
        let known = self.knowledge.borrow().published.clone();
        match known {
            Some(published) => Ok(published),
            None => self.refetched().await,
        }
    }

    /// Waits for the next fetch.
    pub async fn refetched(&self) -> Result<Arc<Published>, Problem> {
        let mut receiver = self.knowledge.clone();
        receiver.mark_unchanged();
        self.wanted.notify_one();
        receiver.changed().await.map_err(|_| unavailable())?;
        let knowledge = receiver.borrow();
        knowledge.published.clone().filter(|_| !knowledge.last_fetch_failed).ok_or_else(unavailable)
    }
}

pub fn unavailable() -> Problem {
    let detail = "The identity provider did not answer as it should; the registry's log has the cause. \
                  Try again shortly, or use an API token.";
    Problem::new(Code::UNAVAILABLE, detail)
}

async fn keep_fetching<F: Future<Output = anyhow::Result<Published>>>(
    issuer: String,
    fetch: impl Fn() -> F,
    refresh: Duration,
    wanted: Arc<Notify>,
    knowledge: watch::Sender<Knowledge>,
) {
    wanted.notified().await;
    while !knowledge.is_closed() {
        let fetching = fetch();
        let fetched = fetching.await.inspect_err(|error| {
            tracing::warn!(issuer, error = format!("{error:#}"), "cannot fetch the identity provider's keys");
        });
        knowledge.send_modify(|known| {
            known.last_fetch_failed = fetched.is_err();
            if let Some(new) = fetched.ok().filter(|new| known.published.as_deref() != Some(new)) {
                known.published = Some(Arc::new(new));
            }
        });
        tokio::time::sleep(BETWEEN_FETCHES).await;
        tokio::time::timeout(refresh.saturating_sub(BETWEEN_FETCHES), wanted.notified()).await.ok();
    }
}

/// What an issuer publishes to anyone, at its own address.
pub async fn fetch(issuer: String, http: reqwest::Client) -> anyhow::Result<Published> {
    let address = format!("{issuer}/.well-known/openid-configuration");
    let discovery: Discovery = serde_json::from_slice(&get(&http, &address).await?)
        .with_context(|| format!("{address} is no OpenID configuration; check --oidc-issuer"))?;
    ensure!(
        discovery.issuer.trim_end_matches('/') == issuer,
        "the provider calls itself {:?}; give that as --oidc-issuer",
        discovery.issuer
    );
    let endpoints = [&discovery.authorization_endpoint, &discovery.token_endpoint];
    for url in endpoints.into_iter().flatten().chain([&discovery.jwks_uri]) {
        ensure!(is_protected(url), "the provider names {url}, which is not https");
    }
    let keys = parse_key_set(&get(&http, discovery.jwks_uri.as_str()).await?).map_err(anyhow::Error::msg)?;
    Ok(Published { discovery, keys })
}

async fn get(http: &reqwest::Client, url: &str) -> anyhow::Result<Bytes> {
    let response = http.get(url).send().await?;
    ensure!(response.status().is_success(), "{url} answered {}", response.status());
    Ok(response.bytes().await?)
}
