//! The wire formats that Callsign speaks. Nothing here does I/O.

pub mod a2a;
mod json;
pub mod jsonrpc;
pub mod mcp;
pub mod sse;

pub use json::Json;
