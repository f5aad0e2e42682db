//! What a valid signature vouches for.

use serde_json::Value;
use url::Url;

use super::payload::Recipe;
use crate::card::read::read_value;
use crate::card::{AuthRequirement, Card};

/// Whether a key address speaks for the agent: it has an interface's origin, and every interface is on its host.
pub fn is_own_origin(key_url: &Url, card: &Card) -> bool {
    let parse =
        |url: &str| if url.contains("://") { Url::parse(url) } else { Url::parse(&format!("grpc://{url}")) };
    let urls: Result<Vec<_>, _> = card.interfaces.iter().map(|interface| parse(&interface.url)).collect();
    !card.interfaces.iter().any(|interface| interface.foreign_loopback)
        && urls.is_ok_and(|urls| {
            urls.iter().all(|url| url.host_str() == key_url.host_str())
                && urls.iter().any(|url| url.origin() == key_url.origin())
        })
}

/// Whether the signed part alone reads as the same identity, endpoints, auth and skills as the whole card.
pub fn covers(recipe: Recipe, received: &Value, card: &Card, source: Option<&Url>) -> bool {
    let mut content = recipe.content(received);
    if let (Recipe::Sdk03, Some(fields)) = (recipe, content.as_object_mut()) {
        // This recipe signs the default version by leaving it out.
        fields.entry("protocolVersion").or_insert("0.3.0".into());
    }
    let Ok(signed) = read_value(&content, source).map(|reading| reading.card) else { return false };
    // The SDKs' recipes drop requirements without scopes. With several schemes, nothing signed then says how they combine.
    let is_lossy = !matches!(recipe, Recipe::AsReceived | Recipe::Spec);
    let states_requirements = content.get("securityRequirements").or(content.get("security")).is_some();
    if is_lossy
        && !states_requirements
        && signed.security.as_ref().is_some_and(|security| security.schemes.len() > 1)
    {
        return false;
    }
    let endpoints = |card: &Card| -> Vec<_> {
        let all = card.interfaces.iter().cloned();
        all.map(|interface| (interface.url, interface.binding, interface.protocol_version, interface.tenant))
            .collect()
    };
    let same_skills = signed.skills.len() == card.skills.len()
        && signed.skills.iter().zip(&card.skills).all(|(a, b)| {
            a.id == b.id
                && same_alternatives(&signed.skill_auth_requirements(a), &card.skill_auth_requirements(b))
        });
    (&signed.name, &signed.description, &signed.version) == (&card.name, &card.description, &card.version)
        && (&signed.provider, &signed.documentation_url, &signed.icon_url)
            == (&card.provider, &card.documentation_url, &card.icon_url)
        && endpoints(&signed) == endpoints(card)
        && signed.auth_kinds() == card.auth_kinds()
        && same_alternatives(&signed.auth_requirements(), &card.auth_requirements())
        && same_skills
}

fn same_alternatives(left: &[AuthRequirement], right: &[AuthRequirement]) -> bool {
    left.len() == right.len() && left.iter().all(|alternative| right.contains(alternative))
}
