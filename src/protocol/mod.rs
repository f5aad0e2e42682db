//! The wire formats that Callsign speaks. Nothing here does I/O.
#![allow(dead_code, unused_imports, reason = "the gateway and the probes are moving onto this module")]

pub mod a2a;
mod json;
pub mod jsonrpc;
pub mod mcp;
pub mod sse;

pub use json::Json;
