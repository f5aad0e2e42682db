//! What JSON-RPC 2.0 itself defines, for A2A and MCP alike.

use serde_json::{Value, json};

pub const PARSE_ERROR: i64 = -32700;
pub const INVALID_REQUEST: i64 = -32600;
pub const METHOD_NOT_FOUND: i64 = -32601;
pub const INVALID_PARAMS: i64 = -32602;
pub const INTERNAL_ERROR: i64 = -32603;

/// Whether a message is a response, and not a request or a notification.
pub fn is_response(message: &str) -> bool {
    serde_json::from_str::<Value>(message).is_ok_and(|it| it.get("result").or(it.get("error")).is_some())
}

/// The response to a request that was turned away before its id was read.
pub fn refusal(code: i64, message: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": null, "error": {"code": code, "message": message}})
}
