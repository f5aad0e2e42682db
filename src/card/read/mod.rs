//! Any published card to the canonical one, as a sequence of small steps that each report their repairs.

mod address;
mod auth;
mod candidate;
mod capabilities;
mod document;
mod endpoints;
mod fields;
mod generation;
mod identity;
pub(super) mod json;
mod legacy_auth;
mod modes;
mod schemes;
mod secrets;
mod skills;
mod stray_endpoints;

use serde_json::Value;
use url::Url;

pub use json::MAX_BYTES;

use super::{Binding, Card, Generation, Refusal, Warning};
pub use address::is_loopback;
use document::Document;
use fields::Reader;

/// A card, and what reading it brought to light.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    pub card: Card,
    pub generation: Generation,
    /// Their pointers refer to the original document.
    pub warnings: Vec<Warning>,
    /// The original bytes may hold a secret. Nothing else in a reading does.
    pub holds_secret: bool,
}

/// Reads a card of any generation. `source` is where it came from.
pub fn read(bytes: &[u8], source: Option<&Url>) -> Result<Reading, Refusal> {
    read_value(&json::parse(bytes)?, source)
}

pub(super) fn read_value(root: &Value, source: Option<&Url>) -> Result<Reading, Refusal> {
    let reader = &mut Reader::default();
    let document = Document::recognise(reader, root)?;
    let name = identity::name(reader, &document)?;
    let shape = generation::detect(reader, &document);
    let endpoints = endpoints::read(reader, &document, &shape, source)?;
    let only_mcp = endpoints.interfaces.iter().all(|interface| interface.binding == Binding::Mcp);
    reader.waives_descriptive_fields = shape.is_plainly_01 || only_mcp;

    let (mut skills, skill_entries) = skills::read(reader, &document)?;
    let security = auth::read(reader, &document, &shape, &endpoints, &mut skills, &skill_entries)?;
    let card = Card {
        name,
        description: identity::description(reader, &document),
        version: identity::version(reader, &document),
        interfaces: endpoints.interfaces,
        provider: identity::provider(reader, &document),
        documentation_url: identity::link(
            reader,
            &document,
            "documentationUrl",
            &["documentation", "docsUrl"],
        ),
        icon_url: identity::link(reader, &document, "iconUrl", &["icon", "logoUrl"]),
        capabilities: capabilities::read(reader, &document),
        input_modes: modes::defaults(reader, &document, "defaultInputModes", &["inputModes", "inputMode"]),
        output_modes: modes::defaults(
            reader,
            &document,
            "defaultOutputModes",
            &["outputModes", "outputMode"],
        ),
        skills,
        security,
    };
    document.check_rest(reader);
    Ok(Reading {
        card,
        generation: shape.generation,
        holds_secret: reader.holds_secret,
        warnings: reader.finish(root),
    })
}
