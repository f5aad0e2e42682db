//! The canonical card: A2A 1.0's model, whatever generation the original was written in.

use compact_str::CompactString;
use serde_json::Value;
use thin_vec::ThinVec;
use url::Url;

use super::lists::{Modes, Texts};
use super::security::{Requirement, Security};
use super::text::{clip, fold};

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
    pub documentation_url: Option<Box<str>>,
    pub icon_url: Option<Box<str>>,
    pub capabilities: Capabilities,
    pub input_modes: Modes,
    pub output_modes: Modes,
    pub skills: Vec<Skill>,
    /// `None` for a card that declares no scheme.
    pub security: Option<Box<Security>>,
}

/// The shape in which a card was written, which is often not the version that it declares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generation {
    V01,
    V02,
    V03,
    V1,
    /// Both `supportedInterfaces` and a root `url`.
    Hybrid,
}

impl Generation {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::V01 => "0.1",
            Self::V02 => "0.2",
            Self::V03 => "0.3",
            Self::V1 => "1.0",
            Self::Hybrid => "hybrid",
        }
    }
}

/// One address at which the agent can be called.
#[derive(Clone, Debug, PartialEq)]
pub struct Interface {
    pub url: String,
    pub binding: Binding,
    /// Major and minor only, such as `0.3`. For MCP, the version as written.
    pub protocol_version: CompactString,
    pub tenant: Option<CompactString>,
    /// A loopback address in a card that came from another host. It would lead callers to themselves.
    pub foreign_loopback: bool,
}

impl Interface {
    /// Its URL, if it is called over plain HTTP. gRPC is not, though its address may look so.
    pub fn http_url(&self) -> Option<Url> {
        let is_http = |url: &Url| matches!(url.scheme(), "http" | "https") && self.binding != Binding::Grpc;
        Url::parse(&self.url).ok().filter(is_http)
    }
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
    /// Reads any spelling. A URI names a custom binding, whatever words it holds.
    pub fn parse(name: &str) -> Self {
        let name = name.trim();
        let folded = if name.contains(':') { CompactString::default() } else { fold(name) };
        match folded.as_str() {
            other if other.contains("mcp") || other == "streamablehttp" => Self::Mcp,
            other if other.contains("jsonrpc") => Self::JsonRpc,
            "httpjson" | "httpsjson" | "jsonhttp" | "rest" | "restful" | "restjson" | "httprest" | "http"
            | "https" => Self::HttpJson,
            "grpc" | "grpcs" => Self::Grpc,
            _ => Self::Other(clip(name, 256).into()),
        }
    }

    /// One of the three bindings that A2A defines.
    pub fn is_standard(&self) -> bool {
        matches!(self, Self::JsonRpc | Self::HttpJson | Self::Grpc)
    }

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
    pub extensions: ThinVec<Extension>,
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
    pub tags: Texts,
    pub examples: ThinVec<String>,
    /// Empty where the card's defaults apply.
    pub input_modes: Modes,
    pub output_modes: Modes,
    /// Alternatives that this skill asks for. Empty where the card's apply.
    pub security: ThinVec<Requirement>,
}
