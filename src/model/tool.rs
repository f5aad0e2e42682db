//! The tools of an MCP server. Its card has a skill for each, and their input schemas in an extension.

use serde_json::Value;

use crate::card::Card;

/// The capability extension that holds an MCP server's `inputSchemas`, `resources` and `prompts`.
pub const MCP_EXTENSION: &str = "urn:callsign:mcp";

/// The JSON Schema of a tool's arguments. A card that was pushed, or that would be too large, has none.
pub fn input_schema<'a>(card: &'a Card, tool: &str) -> Option<&'a Value> {
    let extension = card.capabilities.extensions.iter().find(|extension| extension.uri == MCP_EXTENSION)?;
    extension.params.as_ref()?["inputSchemas"].get(tool)
}

/// Drops the schemas of the tools that are not among the card's skills.
pub fn retain_input_schemas(card: &mut Card) {
    let own = card.capabilities.extensions.iter_mut().filter(|extension| extension.uri == MCP_EXTENSION);
    for schemas in own.filter_map(|it| it.params.as_mut()?.get_mut("inputSchemas")?.as_object_mut()) {
        schemas.retain(|tool, _| card.skills.iter().any(|skill| skill.id == tool));
    }
}
