//! The canonical card: A2A 1.0's model, whatever generation the original was written in.

use compact_str::CompactString;
use serde_json::Value;

/// What an agent says about itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Card {
    pub name: CompactString,
    pub description: String,
    /// The agent's own version, as written.
    pub version: CompactString,
    /// In the agent's order of preference.
    pub interfaces: Vec<Interface>,
    pub provider: Option<Box<Provider>>,
    pub documentation_url: Option<String>,
    pub icon_url: Option<String>,
    pub capabilities: Capabilities,
    pub input_modes: Vec<CompactString>,
    pub output_modes: Vec<CompactString>,
    pub skills: Vec<Skill>,
}

/// One address at which the agent can be called.
#[derive(Clone, Debug, PartialEq)]
pub struct Interface {
    pub url: String,
    pub binding: Binding,
    /// Major and minor only, such as `0.3`.
    pub protocol_version: CompactString,
    pub tenant: Option<CompactString>,
    /// A loopback address in a card that came from another host. It would lead callers to themselves.
    pub foreign_loopback: bool,
}

/// How calls are carried to an interface.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Binding {
    JsonRpc,
    HttpJson,
    Grpc,
    /// MCP's streamable HTTP, which is not A2A.
    Mcp,
    Other(CompactString),
}

impl Binding {
    pub fn as_str(&self) -> &str {
        match self {
            Self::JsonRpc => "JSONRPC",
            Self::HttpJson => "HTTP+JSON",
            Self::Grpc => "GRPC",
            Self::Mcp => "MCP",
            Self::Other(name) => name,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Provider {
    pub organization: String,
    pub url: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Capabilities {
    pub streaming: bool,
    pub push_notifications: bool,
    pub extended_agent_card: bool,
    pub extensions: Vec<Extension>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Extension {
    pub uri: String,
    pub description: String,
    pub required: bool,
    pub params: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Skill {
    pub id: CompactString,
    pub name: CompactString,
    pub description: String,
    pub tags: Vec<CompactString>,
    pub examples: Vec<String>,
    /// Empty where the card's defaults apply.
    pub input_modes: Vec<CompactString>,
    pub output_modes: Vec<CompactString>,
}
