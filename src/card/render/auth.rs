//! Schemes and requirements: flat for 0.3, wrapped for 1.0, and both in one object for the hybrid.

use compact_str::{CompactString, format_compact};
use foldhash::{HashMap, HashSet};
use serde_json::{Map, Value, json};

use super::{Dialect, put};
use crate::card::text::pointer_step;
use crate::card::{Code, FlowKind, Grant, Mechanism, OauthFlow, Requirement, Scheme, Warning};

/// Splitting flows copies requirements. These bound the copies of one list, and the bytes of all.
const MAX_ALTERNATIVES: usize = 64;
const MAX_COPIED_BYTES: usize = 128 * 1024;

pub struct Auth {
    dialect: Dialect,
    /// For a scheme with several flows, the names of the schemes that carry all but the first.
    siblings: HashMap<CompactString, Vec<CompactString>>,
    copied_bytes: usize,
    cut_short: bool,
}

impl Auth {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, siblings: HashMap::default(), copied_bytes: 0, cut_short: false }
    }

    pub fn write_schemes(&mut self, out: &mut Value, schemes: &[Scheme], warnings: &mut Vec<Warning>) {
        let mut taken: HashSet<_> = schemes.iter().map(|scheme| scheme.name.clone()).collect();
        let mut written = Map::new();
        for scheme in schemes {
            if let Some(loss) = loss(&scheme.mechanism, self.dialect) {
                let pointer = format!("/securitySchemes/{}", pointer_step(&scheme.name));
                warnings.push(Warning::new(Code::NotExpressible, pointer, loss));
            }
            let flows = match &scheme.mechanism {
                Mechanism::Oauth2 { flows, .. } => flows.as_slice(),
                _ => &[],
            };
            // 1.0 allows one flow in a scheme, so each further flow becomes a scheme of its own.
            let (own, further) =
                flows.split_at(if self.dialect.has_v1() { flows.len().min(1) } else { flows.len() });
            written.insert(scheme.name.to_string(), definition(scheme, own, self.dialect));
            for flow in further {
                let mut name = format_compact!("{}_{}", scheme.name, flow.kind.as_str());
                while !taken.insert(name.clone()) {
                    name.push('_');
                }
                written
                    .insert(name.to_string(), definition(scheme, std::slice::from_ref(flow), self.dialect));
                self.siblings.entry(scheme.name.clone()).or_default().push(name);
            }
        }
        out["securitySchemes"] = written.into();
    }

    pub fn write_requirements(&mut self, out: &mut Value, requirements: &[Requirement]) {
        let alternatives = self.with_siblings(requirements);
        let map = |all: &Requirement, scopes: fn(&Grant) -> Value| -> Value {
            all.iter().map(|grant| (grant.scheme.as_str(), scopes(grant))).collect()
        };
        if self.dialect.has_v1() {
            let wrapped = |all| json!({"schemes": map(all, |grant| json!({"list": grant.scopes}))});
            put(out, "securityRequirements", alternatives.iter().map(wrapped).collect());
        }
        if self.dialect.has_v03() {
            put(
                out,
                "security",
                alternatives.iter().map(|all| map(all, |grant| json!(grant.scopes))).collect(),
            );
        }
    }

    /// Adds an alternative for each choice of flows. Leaving some out offers fewer ways in, never an easier one.
    fn with_siblings(&mut self, requirements: &[Requirement]) -> Vec<Requirement> {
        let mut alternatives = requirements.to_vec();
        let mut next = 0;
        // Each copy is visited in turn, and varies only the schemes after the one that made it.
        let mut varied_from = vec![0; alternatives.len()];
        while let Some(original) = alternatives.get(next).filter(|_| !self.siblings.is_empty()).cloned() {
            let texts = original.iter().flat_map(|grant| grant.scopes.iter().chain([&grant.scheme]));
            let bytes: usize = texts.map(|text| text.len() + 16).sum();
            for (position, grant) in original.iter().enumerate().skip(varied_from[next]) {
                for name in self.siblings.get(&grant.scheme).into_iter().flatten() {
                    if alternatives.len() >= MAX_ALTERNATIVES || self.copied_bytes + bytes > MAX_COPIED_BYTES
                    {
                        self.cut_short = true;
                        return alternatives;
                    }
                    self.copied_bytes += bytes;
                    let mut copy = original.clone();
                    copy[position].scheme = name.clone();
                    alternatives.push(copy);
                    varied_from.push(position + 1);
                }
            }
            next += 1;
        }
        alternatives
    }

    pub fn shortfall(&self) -> Option<Warning> {
        let message =
            "there are too many combinations of OAuth flows to list them all; give each scheme one flow";
        self.cut_short.then(|| Warning::new(Code::NotExpressible, "/securityRequirements", message))
    }
}

fn loss(mechanism: &Mechanism, dialect: Dialect) -> Option<&'static str> {
    match (mechanism, dialect) {
        (Mechanism::ApiKey { location, name }, _)
            if dialect.has_v03() && (location.is_none() || name.is_none()) =>
        {
            Some("0.3 needs an API key's name and location, so this is given as the HTTP scheme `api-key`")
        }
        (Mechanism::Oauth2 { flows, .. }, Dialect::V03)
            if flows.iter().any(|flow| flow.kind == FlowKind::DeviceCode || flow.pkce_required) =>
        {
            Some("0.3 has neither the device code flow nor `pkceRequired`, so they are left out")
        }
        (Mechanism::Mtls, Dialect::Hybrid) => Some("0.2 clients reject a card with mutual TLS"),
        _ => None,
    }
}

fn definition(scheme: &Scheme, flows: &[OauthFlow], dialect: Dialect) -> Value {
    let (flat_type, wrapper, mut body) = match &scheme.mechanism {
        Mechanism::ApiKey { location, name } => {
            let body = json!({"location": location.unwrap_or_default(), "name": name.as_deref().unwrap_or_default()});
            ("apiKey", "apiKeySecurityScheme", body)
        }
        Mechanism::Http { scheme, bearer_format } => {
            let mut body = json!({"scheme": scheme});
            put(&mut body, "bearerFormat", json!(bearer_format));
            ("http", "httpAuthSecurityScheme", body)
        }
        Mechanism::Oauth2 { metadata_url, .. } => {
            let known = flows.iter().filter(|each| dialect.has_v1() || each.kind != FlowKind::DeviceCode);
            let mut body = json!({"flows": known.map(|each| (each.kind.as_str(), flow(each, dialect))).collect::<Value>()});
            put(&mut body, "oauth2MetadataUrl", json!(metadata_url));
            ("oauth2", "oauth2SecurityScheme", body)
        }
        Mechanism::Oidc { url } => (
            "openIdConnect",
            "openIdConnectSecurityScheme",
            json!({"openIdConnectUrl": url.as_deref().unwrap_or_default()}),
        ),
        Mechanism::Mtls => ("mutualTLS", "mtlsSecurityScheme", json!({})),
    };
    put(&mut body, "description", json!(scheme.description));
    let mut out = json!({});
    if dialect.has_v03() {
        out = match &scheme.mechanism {
            Mechanism::ApiKey { location: Some(location), name: Some(name) } => {
                json!({"type": flat_type, "in": location, "name": name})
            }
            Mechanism::ApiKey { .. } => json!({"type": "http", "scheme": "api-key"}),
            _ => {
                let mut flat = body.clone();
                flat["type"] = json!(flat_type);
                flat
            }
        };
        put(&mut out, "description", json!(scheme.description));
    }
    if dialect.has_v1() {
        out[wrapper] = body;
    }
    out
}

/// A required URL that the card did not give is written empty, never made up.
fn flow(flow: &OauthFlow, dialect: Dialect) -> Value {
    let mut out = json!({});
    if let Some(key) = flow.kind.authorization_key() {
        out[key] = json!(flow.authorization_url.as_deref().unwrap_or_default());
    }
    if flow.kind != FlowKind::Implicit {
        out["tokenUrl"] = json!(flow.token_url.as_deref().unwrap_or_default());
    }
    put(&mut out, "refreshUrl", json!(flow.refresh_url));
    out["scopes"] = flow.scopes.iter().map(|(scope, text)| (scope.as_str(), text.as_str())).collect();
    put(&mut out, "pkceRequired", json!(flow.pkce_required && dialect.has_v1()));
    out
}
