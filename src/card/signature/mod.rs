//! Checking a card's JWS signatures, and deciding how far a valid one can be trusted.

mod coverage;
mod jwk;
mod model;
mod payload;

use std::cell::OnceCell;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;
use utoipa::ToSchema;

use super::read::json;
use super::text::clip;
use super::{Card, Reading};
pub use jwk::*;
use payload::Recipe;

const MAX_SIGNATURES: usize = 4;
/// Keys tried for one signature, among the pinned and again among the fetched.
const MAX_CANDIDATES: usize = 4;

/// The keys that a `jku` address served.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FetchedKeys {
    pub url: Url,
    pub keys: Vec<Jwk>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum SignatureStatus {
    #[default]
    Unsigned,
    /// A trusted key signed the card's endpoints and auth.
    Verified,
    /// The key is unknown or not trusted, or the signature leaves out the endpoints or the auth.
    Untrusted,
    /// The signature is malformed, or does not match the card under the key that it names.
    Invalid,
}

impl SignatureStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unsigned => "unsigned",
            Self::Verified => "verified",
            Self::Untrusted => "untrusted",
            Self::Invalid => "invalid",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SignatureReport {
    pub status: SignatureStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_id: Option<String>,
    /// How the signed bytes were made from the card, where the signature matched.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub recipe: Option<&'static str>,
    /// Why a signed card is not verified.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub detail: Option<&'static str>,
}

impl SignatureReport {
    pub const UNSIGNED: Self =
        Self { status: SignatureStatus::Unsigned, key_id: None, recipe: None, detail: None };
}

/// The distinct `jku` addresses of a card's signatures. The card's author chose them.
pub fn key_urls(bytes: &[u8]) -> Vec<Url> {
    let mut urls = Vec::new();
    let signatures = SignedCard::parse(bytes).map(|card| card.signatures).unwrap_or_default();
    for url in signatures.iter().filter_map(Jws::key_url) {
        if !urls.contains(&url) {
            urls.push(url);
        }
    }
    urls
}

/// Judges a card as received by the best of its signatures. `reading` is that of the same bytes and source.
pub fn verify(
    bytes: &[u8],
    reading: &Reading,
    source: Option<&Url>,
    pinned: &[Jwk],
    fetched: &[FetchedKeys],
) -> SignatureReport {
    let Some(signed) = SignedCard::parse(bytes) else { return SignatureReport::default() };
    let reports =
        signed.signatures.iter().map(|jws| signed.judge(jws, &reading.card, source, pinned, fetched));
    // A signature that cannot be checked must not hide one that is known to be wrong.
    let rank = |report: &SignatureReport| {
        (
            report.status != SignatureStatus::Verified,
            report.recipe.is_none(),
            report.status != SignatureStatus::Invalid,
        )
    };
    reports.min_by_key(rank).unwrap_or_default()
}

struct Jws {
    protected: String,
    /// Null where it cannot be decoded.
    header: Value,
    signature: Option<Vec<u8>>,
}

impl Jws {
    fn parse(entry: &Value) -> Option<Self> {
        let protected = entry["protected"].as_str()?;
        let header = jwk::decode(protected)
            .and_then(|header| serde_json::from_slice(&header).ok())
            .unwrap_or_default();
        Some(Self {
            protected: protected.to_owned(),
            header,
            signature: jwk::decode(entry["signature"].as_str()?),
        })
    }

    fn key_url(&self) -> Option<Url> {
        Url::parse(self.header["jku"].as_str()?).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
    }

    /// The keys that may have made this signature.
    fn candidates<'k>(&self, keys: &'k [Jwk]) -> Vec<&'k Jwk> {
        let kid = self.header["kid"].as_str();
        let named = keys.iter().filter(|key| key.kid() == kid);
        let unnamed = keys.iter().filter(|key| key.kid().is_none() != kid.is_none());
        named.chain(unnamed).take(MAX_CANDIDATES).collect()
    }
}

struct SignedCard {
    /// Without its signatures.
    card: Value,
    signatures: Vec<Jws>,
    /// In base64url, for each of `Recipe::ALL`, made when first needed.
    payloads: [OnceCell<Option<String>>; Recipe::ALL.len()],
}

impl SignedCard {
    fn parse(bytes: &[u8]) -> Option<Self> {
        if !std::str::from_utf8(bytes).ok()?.contains("\"signatures\"") {
            return None;
        }
        let mut card = json::parse(bytes).ok()?;
        let listed = card.as_object_mut()?.shift_remove("signatures")?;
        let signatures = listed.as_array()?.iter().filter_map(Jws::parse).take(MAX_SIGNATURES).collect();
        Some(Self { card, signatures, payloads: Default::default() })
    }

    fn judge(
        &self,
        jws: &Jws,
        card: &Card,
        source: Option<&Url>,
        pinned: &[Jwk],
        fetched: &[FetchedKeys],
    ) -> SignatureReport {
        use SignatureStatus::{Invalid, Untrusted, Verified};
        let kid = jws.header["kid"].as_str();
        let report = |status, recipe: Option<Recipe>, detail| SignatureReport {
            status,
            key_id: kid.map(|kid| clip(kid, 200).to_owned()),
            recipe: recipe.map(Recipe::as_str),
            detail,
        };
        let alg = jws.header["alg"].as_str().filter(|alg| jwk::ALGORITHMS.contains(alg));
        let (Some(alg), Some(signature), None) = (alg, &jws.signature, jws.header.get("crit")) else {
            return report(
                Invalid,
                None,
                Some("the signature is malformed or of an unsupported kind; sign with ES256, RS256 or EdDSA"),
            );
        };
        let key_set = jws.key_url().and_then(|url| fetched.iter().find(|set| set.url == url));
        let (pinned, served) =
            (jws.candidates(pinned), key_set.map(|set| jws.candidates(&set.keys)).unwrap_or_default());

        let is_own = key_set.is_some_and(|set| coverage::is_own_origin(&set.url, card));
        let by_pinned = self.matching_recipe(jws, alg, signature, &pinned);
        let by_served = self.matching_recipe(jws, alg, signature, &served);
        let Some(recipe) = by_pinned.or(by_served) else {
            return if pinned.iter().chain(&served).any(|key| key.kid() == kid) {
                report(
                    Invalid,
                    None,
                    Some("the signature does not match the card; sign it again after every change"),
                )
            } else {
                report(
                    Untrusted,
                    None,
                    Some(
                        "the signing key is not known; pin it, or serve it at a `jku` on the agent's origin",
                    ),
                )
            };
        };
        let by_origin = is_own && by_served.is_some();
        // The source is not signed. It may complete an address only where that origin itself serves the key.
        let detail = if by_pinned.is_none() && !by_origin {
            Some("the signature is valid, but its key is neither pinned nor served from the agent's origin")
        } else if !coverage::covers(recipe, &self.card, card, source.filter(|_| by_origin)) {
            Some(
                "the signature is valid, but an endpoint, the auth or another part of the card lies outside the signed bytes",
            )
        } else {
            None
        };
        report(if detail.is_none() { Verified } else { Untrusted }, Some(recipe), detail)
    }

    fn matching_recipe(&self, jws: &Jws, alg: &str, signature: &[u8], keys: &[&Jwk]) -> Option<Recipe> {
        if keys.is_empty() {
            return None;
        }
        Recipe::ALL.into_iter().zip(&self.payloads).find_map(|(recipe, payload)| {
            let encode = || Some(URL_SAFE_NO_PAD.encode(recipe.encode(&recipe.content(&self.card))?));
            let message = format!("{}.{}", jws.protected, payload.get_or_init(encode).as_ref()?);
            keys.iter().any(|key| key.verifies(alg, message.as_bytes(), signature)).then_some(recipe)
        })
    }
}
