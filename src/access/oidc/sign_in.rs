//! Signing a person in through a browser: the authorization code flow, with PKCE.
//!
//! No node remembers anything. What must last from the first step to the second travels in a cookie, and
//! the session is the provider's ID token.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use url::Url;

use super::provider::unavailable;
use super::{Verifier, parse};
use crate::access::tokens::random_hex;
use crate::model::{Code, Problem, sha256};

/// Browsers drop a cookie of more than 4,096 bytes, with its name and attributes.
const LONGEST_SESSION_TOKEN: usize = 3900;

pub struct SignIn {
    verifier: Arc<Verifier>,
    client_id: String,
}

#[derive(Deserialize)]
struct TokenAnswer {
    id_token: Option<String>,
    error: Option<String>,
}

impl SignIn {
    /// `None` without a client.
    pub(in crate::access) fn new(verifier: &Arc<Verifier>) -> Option<Self> {
        Some(Self { client_id: verifier.settings.oidc_client_id.clone()?, verifier: verifier.clone() })
    }

    /// Where to send the browser, and the value that it must bring back to [`Self::finish`] in a cookie.
    pub async fn begin(&self, redirect_uri: &str) -> Result<(Url, String), Problem> {
        let published = self.verifier.provider.published().await?;
        let mut url = published.discovery.authorization_endpoint.clone().ok_or_else(no_browser_flow)?;
        let [state, nonce, proof] = std::array::from_fn(|_| random_hex());
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &self.client_id),
            ("redirect_uri", redirect_uri),
            ("scope", &Vec::from_iter(self.verifier.settings.scopes()).join(" ")),
            ("state", &state),
            ("nonce", &nonce),
            ("code_challenge", &URL_SAFE_NO_PAD.encode(digest(&SHA256, proof.as_bytes()))),
            ("code_challenge_method", "S256"),
        ]);
        Ok((url, format!("{state}.{nonce}.{proof}")))
    }

    /// Trades the provider's `code` for a token that every node admits until it expires.
    pub async fn finish(
        &self,
        redirect_uri: &str,
        pending: &str,
        state: &str,
        code: &str,
    ) -> Result<String, Problem> {
        let foreign = || failure("This sign-in was not begun in this browser, or a later one replaced it.");
        let [own_state, nonce, proof] = pending.split('.').collect::<Vec<_>>()[..] else {
            return Err(foreign());
        };
        if sha256(own_state) != sha256(state) {
            return Err(foreign());
        }
        let token = self.redeem(redirect_uri, code, proof).await?;
        let jwt = parse(&token)?;
        if jwt.text("nonce") != Some(nonce) || !self.verifier.is_for_the_pages(&jwt) {
            return Err(foreign());
        }
        self.verifier.verify(&jwt).await?;
        if token.len() > LONGEST_SESSION_TOKEN {
            let detail = format!(
                "Your ID token has {} bytes, and a cookie holds {LONGEST_SESSION_TOKEN}. Ask an admin to have \
                 the identity provider send only the groups that this registry uses.",
                token.len()
            );
            return Err(Problem::new(Code::FORBIDDEN, detail));
        }
        Ok(token)
    }

    async fn redeem(&self, redirect_uri: &str, code: &str, proof: &str) -> Result<String, Problem> {
        let Verifier { provider, settings, http, .. } = &*self.verifier;
        let published = provider.published().await?;
        let endpoint = published.discovery.token_endpoint.clone().ok_or_else(no_browser_flow)?;
        let methods = published.discovery.token_endpoint_auth_methods_supported.as_ref();
        let takes_basic = methods.is_none_or(|all| all.iter().any(|method| method == "client_secret_basic"));
        let mut request = http.post(endpoint);
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", redirect_uri),
            ("code_verifier", proof),
        ];
        match settings.oidc_client_secret.as_deref() {
            Some(secret) if takes_basic => {
                // RFC 6749, section 2.3.1: both halves are form-encoded first.
                let encode =
                    |text: &str| url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
                request = request.basic_auth(encode(&self.client_id), Some(encode(secret)));
            }
            Some(secret) => form.extend([("client_id", self.client_id.as_str()), ("client_secret", secret)]),
            None => form.push(("client_id", &self.client_id)),
        }
        let answer = async { request.form(&form).send().await?.json::<TokenAnswer>().await };
        let answer = answer.await.map_err(|error| {
            tracing::warn!(
                error = format!("{:#}", anyhow::Error::from(error)),
                "cannot redeem a sign-in code"
            );
            unavailable()
        })?;
        answer.id_token.ok_or_else(|| match answer.error.as_deref() {
            Some("invalid_client") => Problem::new(
                Code::UNAVAILABLE,
                "The identity provider refused this registry. Ask an admin to check `oidc-client-id` and \
                 `oidc-client-secret`.",
            ),
            Some(error) => failure(&format!("The identity provider refused the sign-in ({error:?}).")),
            None => failure("The identity provider sent no ID token."),
        })
    }
}

fn failure(cause: &str) -> Problem {
    Problem::new(Code::UNAUTHENTICATED, format!("{cause} Sign in again."))
}

fn no_browser_flow() -> Problem {
    Problem::new(Code::UNAVAILABLE, "The identity provider offers no sign-in for browsers. Use an API token.")
}
