//! Keeping secrets out of the canonical card, and noticing when the original may hold one.

use serde_json::{Map, Value, json};
use url::Url;

use super::fields::{Reader, entries, is_blank, items, words};
use crate::card::Code;
use crate::card::text::{fold, same_key};

const URL_KEYS: &[&str] = &[
    "authorizationUrl",
    "tokenUrl",
    "refreshUrl",
    "deviceAuthorizationUrl",
    "openIdConnectUrl",
    "oauth2MetadataUrl",
];
const WORD_KEYS: &[&str] = &["in", "location", "name", "header", "headerName", "flow", "grantType"];

pub fn found(reader: &mut Reader, place: &Value) {
    reader.holds_secret = true;
    let message = "this may hold a secret, so it is withheld from readers; remove it, and replace the secret if it is one";
    reader.warn(Code::PossibleSecret, place, message);
}

/// Looks through a part of the card that describes auth.
pub fn scan(reader: &mut Reader, value: &Value) {
    for item in value.as_array().into_iter().flatten() {
        scan(reader, item);
    }
    for (key, value) in entries(value).filter(|(key, value)| *key != "scopes" && !is_blank(value)) {
        let is_secret = match fold(key).as_str() {
            "credentials" | "credential" if !is_definition(value) => !public_part(value).1,
            "token" | "accesstoken" | "bearertoken" | "apikey" | "key" | "value" | "password" | "secret"
            | "clientsecret" | "privatekey" | "authorization" => value.is_string(),
            _ => false,
        };
        if is_secret { found(reader, value) } else { scan(reader, value) }
    }
}

/// A scheme, or a requirement's scopes, that merely has the name `credentials`.
fn is_definition(value: &Value) -> bool {
    value.get("list").is_some()
        || entries(value).any(|(key, _)| key.ends_with("SecurityScheme"))
        || matches!(
            value["type"].as_str(),
            Some("apiKey" | "http" | "oauth2" | "openIdConnect" | "mutualTLS")
        )
}

/// The details in a 0.1 `credentials` field that are public by nature, and whether they are all that it holds.
pub fn public_part(credentials: &Value) -> (Value, bool) {
    if let Some(url) = words(credentials).and_then(plain_url) {
        return match url.path() {
            path if path.ends_with("/.well-known/openid-configuration") => {
                (json!({"openIdConnectUrl": url}), true)
            }
            path if path.ends_with("/.well-known/oauth-authorization-server") => {
                (json!({"oauth2MetadataUrl": url}), true)
            }
            _ => (Value::Null, false),
        };
    }
    let parsed = words(credentials).and_then(|text| serde_json::from_str::<Value>(text).ok());
    let Some(fields) = parsed.as_ref().unwrap_or(credentials).as_object() else {
        return (Value::Null, false);
    };
    let is_word = |value: &Value| words(value).is_some_and(is_parameter_name);
    let is_public = |key: &str, value: &Value| {
        let is_among = |keys: &[&str]| keys.iter().any(|known| same_key(key, known));
        if is_among(URL_KEYS) {
            words(value).and_then(plain_url).is_some()
        } else if is_among(&["scopes", "scope"]) {
            items(value).iter().all(Value::is_string)
                || (value.is_object() && entries(value).all(|(_, text)| text.is_string()))
        } else {
            is_among(WORD_KEYS) && is_word(value)
        }
    };
    let public: Map<_, _> = fields
        .iter()
        .filter(|(key, value)| is_public(key, value))
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect();
    let is_all = public.len() == fields.len();
    (public.into(), is_all)
}

/// A URL with no part in which secrets travel.
fn plain_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    (url.username().is_empty()
        && url.password().is_none()
        && url.query().is_none()
        && url.fragment().is_none())
    .then_some(url)
}

/// The name of a header or parameter, as opposed to a whole header line with its value.
pub fn is_parameter_name(text: &str) -> bool {
    text.len() <= 128
        && !text.contains(|c: char| c.is_whitespace() || c.is_control() || matches!(c, ':' | '='))
}
