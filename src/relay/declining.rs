//! Telling an agent that lacks a method from one that has acted and then failed. Only the first may be sent the same
//! message by the other method.

use super::upstream::Upstream;
use crate::protocol::a2a::{self, ErrorKind, Method, Unreadable};

/// A framework's refusal is short, and names its cause at the start.
const MOST_JUDGED_BYTES: usize = 2048;

pub fn is_declining_error(error: &a2a::Error) -> bool {
    match error.kind() {
        Some(ErrorKind::MethodNotFound) => true,
        Some(ErrorKind::UnsupportedOperation | ErrorKind::InvalidRequest) => {
            mentions(&error.message, &["stream", "streams", "streaming", "sendstreamingmessage"])
        }
        _ => false,
    }
}

/// For a reply that is not A2A, as when a web framework turns away a request that its route does not take.
pub fn is_declining_reply(
    upstream: &Upstream,
    method: Method,
    (status, body): (u16, &[u8]),
    unreadable: &Unreadable,
) -> bool {
    // A2A code that answers probes would have refused in A2A, so a bare status needs more to show that it did nothing.
    let is_message = matches!(method, Method::Send | Method::Stream);
    let suffices = !is_message || !upstream.is_confirmed;
    let blames_the_request = || {
        let start = String::from_utf8_lossy(&body[..body.len().min(MOST_JUDGED_BYTES)]);
        mentions(&start, &["stream", "streaming", "method", "invalid request", "invalid a2a request"])
    };
    match status {
        405 | 406 => true,
        _ if is_message && upstream.has_taken(method.streams()) => false,
        // In HTTP+JSON each method has a route of its own.
        404 => suffices || upstream.dialect.is_rest(),
        400 | 422 => *unreadable == Unreadable::NotA2a && (suffices || blames_the_request()),
        _ => false,
    }
}

/// Whether `text` has one of `phrases` as whole words, so that "upstream" is not "stream".
fn mentions(text: &str, phrases: &[&str]) -> bool {
    let words = format!(" {} ", text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), " "));
    phrases.iter().any(|phrase| words.contains(&format!(" {phrase} ")))
}
