//! One security scheme, in any of its spellings.

use compact_str::CompactString;
use serde_json::Value;

use super::fields::{Reader, entries, exact, items, peek, peek_any, peek_text, words};
use super::identity::checked_link;
use super::secrets::{self, is_parameter_name};
use crate::card::text::{clip, contains_any, fold};
use crate::card::{AuthKind, Code, FlowKind, Mechanism, OauthFlow, Scheme};

pub const MAX_SCHEMES: usize = 64;
/// The word for auth that the card requires without saying which.
const UNSPECIFIED: &str = "unspecified";
const MAX_LABEL: usize = 128;
/// Wrapper keys of 1.0, each with the one that early Go releases wrote.
const WRAPPERS: [(&str, &str); 5] = [
    ("apiKeySecurityScheme", "apiKey"),
    ("httpAuthSecurityScheme", "http"),
    ("oauth2SecurityScheme", "oauth2"),
    ("openIdConnectSecurityScheme", "openIdConnect"),
    ("mtlsSecurityScheme", "mutualTLS"),
];
const HEADER_KEYS: &[&str] = &["header", "headerName", "apiKeyHeader", "keyHeader"];

/// The kind that a free-text name stands for.
pub fn kind_of(word: &str) -> AuthKind {
    // Taken out first, as it has `oauth` in it.
    let word = fold(word).replace("noauth", "none");
    match word.as_str() {
        "public" | "anonymous" | "open" | "unauthenticated" => AuthKind::None,
        _ if contains_any(&word, &["openid", "oidc"]) => AuthKind::Oidc,
        _ if word.contains("oauth") && !word.contains("oauth1") => AuthKind::Oauth2,
        _ if contains_any(&word, &["bearer", "jwt"]) => AuthKind::Bearer,
        _ if word.contains("apikey") => AuthKind::ApiKey,
        _ if word.starts_with("basic") || word.starts_with("httpbasic") => AuthKind::Basic,
        _ if contains_any(&word, &["mtls", "mutualtls", "clientcert"]) => AuthKind::Mtls,
        _ if word.starts_with("none") => AuthKind::None,
        _ => AuthKind::Other,
    }
}

pub fn unspecified(name: &str) -> Scheme {
    let mechanism = Mechanism::Http { scheme: UNSPECIFIED.into(), bearer_format: None };
    Scheme { name: name.into(), description: String::new(), mechanism }
}

/// A scheme's definition. `None` is one that says "no auth".
pub fn definition(reader: &mut Reader, name: &str, value: &Value) -> Option<Scheme> {
    let (word, body) = unwrap(reader, name, value);
    let mechanism = mechanism(reader, value, word, &[body])?;
    let description = reader.text_field(body, "description").unwrap_or_default().into_owned();
    Some(Scheme { name: name.into(), description, mechanism })
}

/// The word that names the scheme's type, and the object that holds its details.
fn unwrap<'a>(reader: &mut Reader, name: &'a str, value: &'a Value) -> (&'a str, &'a Value) {
    for (wrapper, word) in WRAPPERS {
        if let Some(body) = reader.field(value, wrapper) {
            return (word, body);
        }
    }
    let stated = reader.field(value, "type").and_then(words);
    if let Some(word) = stated.filter(|word| WRAPPERS.iter().any(|(_, proper)| proper == word)) {
        return (word, value);
    }
    let message = "write this scheme with a wrapper such as `httpAuthSecurityScheme` (1.0) or a `type` such as `http` (0.3)";
    reader.warn(Code::AuthShape, value, message);
    let internal = peek(value, "scheme").unwrap_or(value);
    let wrapped = WRAPPERS.iter().find_map(|&(wrapper, word)| {
        let body = if internal["$case"] == wrapper { internal.get("value") } else { peek(value, word) };
        Some((word, body.filter(|body| body.is_object())?))
    });
    // A string that names no known kind may be the credential itself.
    let as_word = words(value).filter(|word| kind_of(word) != AuthKind::Other);
    let by_name = || Some(name).filter(|name| kind_of(name) != AuthKind::None);
    wrapped.unwrap_or_else(|| {
        (stated.or(as_word).or(implied_type(value)).or_else(by_name).unwrap_or(UNSPECIFIED), value)
    })
}

/// The type that a scheme's fields give away.
pub fn implied_type(value: &Value) -> Option<&'static str> {
    let has = |keys: &[&str]| peek_any(value, keys).is_some();
    if has(&["openIdConnectUrl"]) {
        Some("openIdConnect")
    } else if has(&["flows", "tokenUrl", "authorizationUrl", "oauth2MetadataUrl"]) {
        Some("oauth2")
    } else if let Some(scheme) = peek_text(value, &["scheme"]) {
        let is_http =
            kind_of(scheme) == AuthKind::Other || matches!(fold(scheme).as_str(), "bearer" | "basic");
        Some(if is_http { "http" } else { kind_of(scheme).as_str() })
    } else if has(&["bearerFormat"]) {
        Some("bearer")
    } else if has(&["in", "location", "apiKeyHeader"]) {
        Some("apiKey")
    } else {
        None
    }
}

/// Builds the mechanism that `word` names from the first of `details` that states each part.
pub fn mechanism(reader: &mut Reader, place: &Value, word: &str, details: &[&Value]) -> Option<Mechanism> {
    let is_http = matches!(fold(word).as_str(), "http" | "httpauth" | "httpauthsecurityscheme");
    let stated_scheme = is_http.then(|| detail(reader, details, "scheme", &[]).and_then(words)).flatten();
    let mechanism = match (stated_scheme, kind_of(word)) {
        // What follows a space is no part of the scheme's name, and may be a token.
        (Some(scheme), _) => http(reader, scheme.split_whitespace().next().unwrap_or(scheme), details),
        (None, AuthKind::None) => return None,
        (None, AuthKind::Bearer) => http(reader, "Bearer", details),
        (None, AuthKind::Basic) => http(reader, "Basic", details),
        (None, AuthKind::ApiKey) => api_key(reader, place, details),
        (None, AuthKind::Mtls) => Mechanism::Mtls,
        (None, AuthKind::Oidc) => {
            Mechanism::Oidc { url: link(reader, details, "openIdConnectUrl", &["discoveryUrl"]) }
        }
        (None, AuthKind::Oauth2) => Mechanism::Oauth2 {
            flows: flows(reader, details),
            metadata_url: link(reader, details, "oauth2MetadataUrl", &["metadataUrl", "openIdConnectUrl"]),
        },
        (None, AuthKind::Other) => {
            let message = "A2A has no type for this auth, so it is listed as `other`; describe it in `securitySchemes` if one fits";
            reader.warn(Code::OtherAuth, place, message);
            Mechanism::Http {
                scheme: clip(if is_http || word.trim().is_empty() { UNSPECIFIED } else { word }, MAX_LABEL)
                    .trim()
                    .replace(char::is_whitespace, "-")
                    .into(),
                bearer_format: None,
            }
        }
    };
    if let Some(lacking) = lacking(&mechanism) {
        let message = format_args!("callers cannot use this scheme from the card alone; give {lacking}");
        reader.warn(Code::IncompleteAuth, place, message);
    }
    Some(mechanism)
}

fn lacking(mechanism: &Mechanism) -> Option<&'static str> {
    let is_partial = |flow: &OauthFlow| {
        (flow.kind.authorization_key().is_some() && flow.authorization_url.is_none())
            || (flow.kind != FlowKind::Implicit && flow.token_url.is_none())
    };
    match mechanism {
        Mechanism::ApiKey { location: None, .. } | Mechanism::ApiKey { name: None, .. } => {
            Some("the key's name and location")
        }
        Mechanism::Oidc { url: None } => Some("`openIdConnectUrl`"),
        Mechanism::Oauth2 { flows, metadata_url: None } if flows.is_empty() => Some("a flow with its URLs"),
        Mechanism::Oauth2 { flows, .. } if flows.iter().any(is_partial) => Some("every URL of its flows"),
        _ => None,
    }
}

fn detail<'a>(reader: &mut Reader, details: &[&'a Value], key: &str, others: &[&str]) -> Option<&'a Value> {
    details.iter().find_map(|holder| reader.field_or(holder, key, others))
}

fn link(reader: &mut Reader, details: &[&Value], key: &str, others: &[&str]) -> Option<String> {
    let value = detail(reader, details, key, others)?;
    checked_link(reader, value)
}

fn http(reader: &mut Reader, scheme: &str, details: &[&Value]) -> Mechanism {
    let format = detail(reader, details, "bearerFormat", &[]).and_then(words);
    Mechanism::Http {
        scheme: clip(scheme, MAX_LABEL).into(),
        bearer_format: format.map(|text| clip(text, MAX_LABEL).trim().into()),
    }
}

fn api_key(reader: &mut Reader, place: &Value, details: &[&Value]) -> Mechanism {
    let header = details.iter().find_map(|holder| peek_text(holder, HEADER_KEYS));
    let stated = detail(reader, details, "in", &[])
        .or_else(|| detail(reader, details, "location", &[]))
        .and_then(words);
    let location = stated.and_then(|place| {
        ["header", "query", "cookie"].into_iter().find(|known| place.eq_ignore_ascii_case(known))
    });
    let name = header
        .or_else(|| detail(reader, details, "name", &["parameter", "paramName", "keyName"]).and_then(words));
    if name.is_some_and(|name| name.contains([':', '='])) {
        secrets::found(reader, place);
    }
    Mechanism::ApiKey {
        location: location.or(header.map(|_| "header")),
        name: name.filter(|name| is_parameter_name(name)).map(Into::into),
    }
}

fn flows(reader: &mut Reader, details: &[&Value]) -> Vec<OauthFlow> {
    let holders = detail(reader, details, "flows", &[]).map_or_else(|| details.to_vec(), |flows| vec![flows]);
    let mut found = Vec::new();
    for kind in FlowKind::ALL {
        if let Some(body) = detail(reader, &holders, kind.as_str(), &[]).filter(|body| body.is_object()) {
            found.push(flow(reader, kind, &[body]));
        } else if let Some(holder) = holders.iter().find(|holder| holder["flow"]["$case"] == kind.as_str()) {
            found.push(flow(reader, kind, &[&holder["flow"]["value"]]));
        }
    }
    if found.is_empty() {
        found.extend(loose_flow_kind(details).map(|kind| flow(reader, kind, details)));
    }
    exact(found)
}

/// The flow that URLs written beside the scheme belong to.
fn loose_flow_kind(details: &[&Value]) -> Option<FlowKind> {
    let text = |keys: &[&str]| details.iter().find_map(|holder| peek_text(holder, keys));
    let named =
        details.iter().find_map(|holder| items(peek_any(holder, &["flow", "grantType", "flows"])?).first());
    let named = named
        .and_then(words)
        .and_then(|name| FlowKind::ALL.into_iter().find(|kind| fold(kind.as_str()) == fold(name)));
    named.or(
        match (text(&["authorizationUrl", "authorizationEndpoint"]), text(&["tokenUrl", "tokenEndpoint"])) {
            _ if text(&["deviceAuthorizationUrl"]).is_some() => Some(FlowKind::DeviceCode),
            (Some(_), _) => Some(FlowKind::AuthorizationCode),
            (None, Some(_)) => Some(FlowKind::ClientCredentials),
            (None, None) => None,
        },
    )
}

fn flow(reader: &mut Reader, kind: FlowKind, details: &[&Value]) -> OauthFlow {
    let takes_token = kind != FlowKind::Implicit;
    let pkce = detail(reader, details, "pkceRequired", &[]).is_some_and(|flag| reader.flag(flag));
    OauthFlow {
        kind,
        authorization_url: kind
            .authorization_key()
            .and_then(|key| link(reader, details, key, &["authorizationEndpoint"])),
        token_url: takes_token.then(|| link(reader, details, "tokenUrl", &["tokenEndpoint"])).flatten(),
        refresh_url: link(reader, details, "refreshUrl", &[]),
        pkce_required: pkce && kind == FlowKind::AuthorizationCode,
        scopes: detail(reader, details, "scopes", &["scope"]).map(offered_scopes).unwrap_or_default(),
    }
}

fn offered_scopes(value: &Value) -> Vec<(CompactString, String)> {
    let described =
        entries(value).map(|(scope, text)| (scope.into(), words(text).unwrap_or_default().to_owned()));
    let listed = scope_names(value).into_iter().map(|scope| (scope, String::new()));
    exact(described.chain(listed).collect())
}

/// Scopes as a list, or as OAuth's space-separated string, without repeats.
pub fn scope_names(value: &Value) -> Vec<CompactString> {
    let mut seen = foldhash::HashSet::default();
    let names: Vec<&str> = match value {
        Value::String(text) => text.split_whitespace().collect(),
        _ => items(value).iter().filter_map(words).collect(),
    };
    exact(names.into_iter().filter(|name| seen.insert(*name)).map(Into::into).collect())
}
