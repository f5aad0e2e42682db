//! MCP's streamable HTTP, as far as a client needs it to describe a server.

use serde_json::{Value, json};

/// The revision without sessions.
pub const STATELESS: &str = "2026-07-28";
/// The newest revision with a handshake.
pub const HANDSHAKE: &str = "2025-11-25";

pub const SESSION_HEADER: &str = "mcp-session-id";
pub const VERSION_HEADER: &str = "mcp-protocol-version";
/// The stateless revision repeats the method in this header.
pub const METHOD_HEADER: &str = "mcp-method";
pub const ACCEPT: &str = "application/json, text/event-stream";

pub const DISCOVER: &str = "server/discover";
pub const INITIALIZE: &str = "initialize";
pub const INITIALIZED: &str = "notifications/initialized";

/// What a server says about itself when it is greeted.
#[derive(Default)]
pub struct Greeting {
    /// The server's `serverInfo` (`name`, `version`, perhaps `title` and more), or null.
    pub info: Value,
    pub instructions: Option<String>,
    /// An object with a key for each feature, such as `tools`.
    pub capabilities: Value,
    pub protocol_version: String,
}

impl Greeting {
    /// Reads the result of [`DISCOVER`]. `None` if the server does not speak [`STATELESS`].
    pub fn discovered(result: Value) -> Option<Self> {
        result["supportedVersions"].as_array()?.iter().find(|version| *version == STATELESS)?;
        let info = result["_meta"]["io.modelcontextprotocol/serverInfo"].clone();
        Some(Self::new(&result, info, STATELESS))
    }

    /// Reads the result of [`INITIALIZE`]. `None` if it names no revision.
    pub fn initialized(result: Value) -> Option<Self> {
        let version = result["protocolVersion"].as_str().filter(|version| is_revision(version))?;
        Some(Self::new(&result, result["serverInfo"].clone(), version))
    }

    fn new(result: &Value, info: Value, version: &str) -> Self {
        Self {
            info,
            instructions: result["instructions"].as_str().map(str::to_owned),
            capabilities: result["capabilities"].clone(),
            protocol_version: version.into(),
        }
    }
}

/// Revisions are dates. This one is sent back in a header and shown to people.
fn is_revision(text: &str) -> bool {
    text.len() == STATELESS.len() && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-')
}

/// Whether only a server of the stateless revision has this error code.
pub fn is_stateless_error(code: i64) -> bool {
    (-32022..=-32020).contains(&code)
}

fn client_info() -> Value {
    json!({"name": "callsign", "version": env!("CARGO_PKG_VERSION")})
}

pub fn initialize_params() -> Value {
    json!({"protocolVersion": HANDSHAKE, "capabilities": {}, "clientInfo": client_info()})
}

/// Completes `call`, which holds the `id` and the `params` if there are any, to a request or a notification.
pub fn message(method: &str, mut call: Value, is_stateless: bool) -> Value {
    call["jsonrpc"] = "2.0".into();
    call["method"] = method.into();
    if is_stateless {
        call["params"]["_meta"] = json!({
            "io.modelcontextprotocol/protocolVersion": STATELESS,
            "io.modelcontextprotocol/clientCapabilities": {},
            "io.modelcontextprotocol/clientInfo": client_info(),
        });
    }
    call
}

/// A response's result, which is always an object, or its error's code. `None` if it is not MCP.
pub fn outcome(mut response: Value) -> Option<Result<Value, i64>> {
    match (response["jsonrpc"] == "2.0", response["error"]["code"].as_i64()) {
        (true, Some(code)) => Some(Err(code)),
        (true, None) if response["result"].is_object() => Some(Ok(response["result"].take())),
        _ => None,
    }
}
