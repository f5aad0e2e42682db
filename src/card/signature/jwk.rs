//! Public keys in JWK form, and checking one signature with one.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::signature::{self as ring_signature, RsaPublicKeyComponents, UnparsedPublicKey};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const MAX_KEYS: usize = 100;
pub(super) const ALGORITHMS: &[&str] =
    &["ES256", "ES384", "RS256", "RS384", "RS512", "PS256", "EdDSA", "Ed25519"];

/// The public parts of a signing key. Private parts are never read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Jwk {
    #[serde(skip_serializing_if = "Option::is_none")]
    kid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    alg: Option<String>,
    #[serde(flatten)]
    material: Material,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kty", rename_all = "UPPERCASE")]
enum Material {
    Ec { crv: String, x: String, y: String },
    Rsa { n: String, e: String },
    Okp { crv: String, x: String },
}

/// Reads a JWK set, skipping keys that cannot check a supported signature.
pub fn parse_key_set(bytes: &[u8]) -> Result<Vec<Jwk>, String> {
    let bytes = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes);
    let remedy = r#"give a JWK set in UTF-8, such as {"keys": [{"kty": "EC", …}]}"#;
    let set: Value = serde_json::from_slice(bytes)
        .map_err(|error| format!("the key set is not JSON ({error}); {remedy}"))?;
    let listed = set["keys"].as_array().ok_or_else(|| format!("the key set has no `keys` list; {remedy}"))?;
    let for_signing = listed.iter().filter(|key| key.get("use").is_none_or(|purpose| purpose == "sig"));
    let keys: Vec<_> =
        for_signing.filter_map(|key| Jwk::deserialize(key).ok()).filter(Jwk::is_supported).collect();
    if keys.len() > MAX_KEYS {
        return Err(format!("the key set has more than {MAX_KEYS} keys; remove those no longer in use"));
    }
    Ok(keys)
}

pub(super) fn decode(text: &str) -> Option<Vec<u8>> {
    URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok()
}

impl Jwk {
    pub fn kid(&self) -> Option<&str> {
        self.kid.as_deref()
    }

    fn is_supported(&self) -> bool {
        match &self.material {
            Material::Ec { crv, .. } => crv == "P-256" || crv == "P-384",
            Material::Okp { crv, .. } => crv == "Ed25519",
            Material::Rsa { .. } => true,
        }
    }

    /// Whether this key made `signature` over `message`. An algorithm that does not suit the key never verifies.
    pub fn verifies(&self, alg: &str, message: &[u8], signature: &[u8]) -> bool {
        self.alg.as_deref().is_none_or(|own| own == alg) && self.check(alg, message, signature).is_some()
    }

    fn check(&self, alg: &str, message: &[u8], signature: &[u8]) -> Option<()> {
        match &self.material {
            Material::Ec { crv, x, y } => {
                let algorithm = match (alg, crv.as_str()) {
                    ("ES256", "P-256") => &ring_signature::ECDSA_P256_SHA256_FIXED,
                    ("ES384", "P-384") => &ring_signature::ECDSA_P384_SHA384_FIXED,
                    _ => return None,
                };
                let uncompressed_point = [vec![4], decode(x)?, decode(y)?].concat();
                UnparsedPublicKey::new(algorithm, uncompressed_point).verify(message, signature).ok()
            }
            Material::Rsa { n, e } => {
                let algorithm = match alg {
                    "RS256" => &ring_signature::RSA_PKCS1_2048_8192_SHA256,
                    "RS384" => &ring_signature::RSA_PKCS1_2048_8192_SHA384,
                    "RS512" => &ring_signature::RSA_PKCS1_2048_8192_SHA512,
                    "PS256" => &ring_signature::RSA_PSS_2048_8192_SHA256,
                    _ => return None,
                };
                let (n, e) = (decode(n)?, decode(e)?);
                // Java writes the modulus with a sign byte, which ring rejects.
                let n = n.strip_prefix(&[0]).unwrap_or(&n);
                RsaPublicKeyComponents { n, e: &e }.verify(algorithm, message, signature).ok()
            }
            Material::Okp { crv, x } if crv == "Ed25519" && matches!(alg, "EdDSA" | "Ed25519") => {
                UnparsedPublicKey::new(&ring_signature::ED25519, decode(x)?).verify(message, signature).ok()
            }
            Material::Okp { .. } => None,
        }
    }
}
