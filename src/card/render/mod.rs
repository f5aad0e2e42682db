//! The canonical card as strict JSON for each generation of client.

mod auth;
mod interfaces;

use std::str::FromStr;

use serde_json::{Value, json};

use super::{Card, Extension, Skill, Warning};
use auth::Auth;

/// A form in which a card is served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    V1,
    V03,
    /// Both merged, for a client that does not say which it reads.
    Hybrid,
}

impl Dialect {
    fn has_v1(self) -> bool {
        self != Self::V03
    }

    fn has_v03(self) -> bool {
        self != Self::V1
    }
}

impl FromStr for Dialect {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "1.0" => Ok(Self::V1),
            "0.3" => Ok(Self::V03),
            "hybrid" => Ok(Self::Hybrid),
            _ => Err(format!("{name:?} is not a form of card; use 1.0, 0.3 or hybrid")),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rendering {
    pub card: Value,
    /// What the dialect cannot express. Their pointers refer to the canonical card.
    pub warnings: Vec<Warning>,
}

pub fn render(card: &Card, dialect: Dialect) -> Rendering {
    let mut warnings = Vec::new();
    let mut out = json!({"name": card.name, "description": card.description, "version": card.version});
    interfaces::write(&mut out, &card.interfaces, dialect, &mut warnings);
    if let Some(provider) = &card.provider {
        out["provider"] = json!({"organization": provider.organization, "url": provider.url.as_deref().unwrap_or_default()});
    }
    put(&mut out, "documentationUrl", json!(card.documentation_url));
    put(&mut out, "iconUrl", json!(card.icon_url));
    write_capabilities(&mut out, card, dialect);
    out["defaultInputModes"] = json!(card.input_modes);
    out["defaultOutputModes"] = json!(card.output_modes);

    let mut auth = Auth::new(dialect);
    if let Some(security) = &card.security {
        auth.write_schemes(&mut out, &security.schemes, &mut warnings);
        auth.write_requirements(&mut out, &security.requirements);
    }
    out["skills"] = card.skills.iter().map(|each| skill(each, &mut auth)).collect();
    warnings.extend(auth.shortfall());
    Rendering { card: out, warnings }
}

/// Sets an optional field, unless it has nothing to say.
fn put(object: &mut Value, key: &str, value: Value) {
    if !(value.is_null() || value == "" || value == false || value.as_array().is_some_and(Vec::is_empty)) {
        object[key] = value;
    }
}

fn write_capabilities(out: &mut Value, card: &Card, dialect: Dialect) {
    let stated = &card.capabilities;
    let mut flags = json!({"streaming": stated.streaming, "pushNotifications": stated.push_notifications});
    put(&mut flags, "extendedAgentCard", json!(stated.extended_agent_card && dialect.has_v1()));
    put(&mut flags, "extensions", stated.extensions.iter().map(extension).collect());
    out["capabilities"] = flags;
    put(out, "supportsAuthenticatedExtendedCard", json!(stated.extended_agent_card && dialect.has_v03()));
}

fn extension(extension: &Extension) -> Value {
    let mut out = json!({"uri": extension.uri});
    put(&mut out, "description", json!(extension.description));
    put(&mut out, "required", json!(extension.required));
    put(&mut out, "params", json!(extension.params));
    out
}

fn skill(skill: &Skill, auth: &mut Auth) -> Value {
    let mut out =
        json!({"id": skill.id, "name": skill.name, "description": skill.description, "tags": skill.tags});
    put(&mut out, "examples", json!(skill.examples));
    put(&mut out, "inputModes", json!(skill.input_modes));
    put(&mut out, "outputModes", json!(skill.output_modes));
    auth.write_requirements(&mut out, &skill.security);
    out
}
