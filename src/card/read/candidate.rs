//! An address that may become an interface.

use compact_str::CompactString;
use serde_json::Value;

use super::fields::words;
use crate::card::Binding;

/// An address as the card states it, not yet judged.
pub struct Candidate<'a> {
    pub url: &'a Value,
    /// The object that describes it, if it has one of its own.
    pub entry: Option<&'a Value>,
    pub binding: Binding,
    pub version: Option<CompactString>,
    pub tenant: Option<CompactString>,
}

/// A2A's default, unless the address itself says gRPC.
pub fn default_binding(url: &Value) -> Binding {
    let is_grpc = words(url).is_some_and(|url| url.starts_with("grpc://") || url.starts_with("grpcs://"));
    if is_grpc { Binding::Grpc } else { Binding::JsonRpc }
}
