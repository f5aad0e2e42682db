//! The probe in A2A's gRPC binding. The request has two string fields, so it is encoded here.

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use url::{ParseError, Url};

use super::{Answer, Question, Wire};
use crate::egress::{Reply, Request};
use crate::protocol::a2a::Version;

pub const WIRE: Wire = Wire { request, read, interface_url: |_, _| None };

/// The URL to try, and a cleartext one to fall back on. A bare `host:port` does not say whether it has
/// TLS. TLS goes first, so that an endpoint which has it is never sent credentials in the clear.
pub fn urls(address: &str) -> Result<(Url, Option<Url>), ParseError> {
    let address = address.strip_prefix("dns:///").unwrap_or(address);
    let with = |scheme: &str, rest: &str| Url::parse(&format!("{scheme}://{rest}"));
    match address.split_once("://") {
        Some(("grpcs", rest)) => Ok((with("https", rest)?, None)),
        Some(("grpc", rest)) => urls(rest),
        Some(_) => Ok((Url::parse(address)?, None)),
        None => {
            let secure = with("https", address)?;
            let cleartext = secure.port().map(|_| with("http", address)).transpose()?;
            Ok((secure, cleartext))
        }
    }
}

fn request(mut url: Url, question: &Question) -> Request {
    let mut message = Vec::new();
    match question.version {
        Version::V03 => put_string(&mut message, 1, &format!("tasks/{}", question.task)),
        Version::V1 => {
            if let Some(tenant) = question.tenant {
                put_string(&mut message, 1, tenant);
            }
            put_string(&mut message, 2, &question.task);
        }
    }
    url.set_path(&format!("/{}/GetTask", question.version.grpc_service()));
    url.set_query(None);
    let uncompressed = [0];
    let frame = [&uncompressed[..], &(message.len() as u32).to_be_bytes(), &message].concat();
    Request::post(url).http2().header("content-type", "application/grpc").header("te", "trailers").body(frame)
}

/// Appends a protobuf field: its number and wire type, its length as a varint, and its bytes.
fn put_string(message: &mut Vec<u8>, field: u8, text: &str) {
    message.push(field << 3 | 2);
    let mut length = text.len();
    while length >= 0x80 {
        message.push(length as u8 | 0x80);
        length >>= 7;
    }
    message.push(length as u8);
    message.extend(text.as_bytes());
}

fn read(reply: &Reply, question: &Question) -> Answer {
    // A reply without a message carries its status in the headers.
    let field = |name| reply.trailers.get(name).and_then(|value| value.to_str().ok()).or(reply.header(name));
    let Some(status) = field("grpc-status").and_then(|status| status.parse::<u8>().ok()) else {
        return Answer::not_a2a(reply);
    };
    let details = field("grpc-status-details-bin").unwrap_or_default().trim_end_matches('=');
    let details = STANDARD_NO_PAD.decode(details).unwrap_or_default();
    let said = format!("{} {}", field("grpc-message").unwrap_or_default(), String::from_utf8_lossy(&details));
    let mentions = |word| said.to_ascii_lowercase().contains(word);
    match status {
        5 => Answer::Expected("GetTask answered gRPC NOT_FOUND, as it should".into()),
        7 => Answer::Protected { code: "gRPC PERMISSION_DENIED".into(), in_a2a: false },
        16 => Answer::Protected { code: "gRPC UNAUTHENTICATED".into(), in_a2a: false },
        9 | 12 if mentions("unsupported_operation") => {
            Answer::Expected("GetTask answered \"unsupported operation\"".into())
        }
        12 => Answer::Foreign("gRPC, but not A2A: GetTask is UNIMPLEMENTED".into()),
        // A proxy's word for an agent that is gone.
        14 => Answer::Foreign("gRPC UNAVAILABLE".into()),
        9 if mentions("extension") => {
            Answer::Expected("GetTask answered that an extension is required".into())
        }
        9 if mentions("version") => {
            Answer::Foreign(format!("A2A {} is refused with FAILED_PRECONDITION", question.version.as_str()))
        }
        0 => Answer::Expected("GetTask answered with a task".into()),
        _ => Answer::Unexpected(format!("GetTask failed with gRPC status {status}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_address_without_a_scheme_or_port_443_may_be_cleartext() {
        for (address, first, fallback) in [
            ("a.example:50051", "https://a.example:50051/", Some("http://a.example:50051/")),
            ("grpc://[fd00::1]:80", "https://[fd00::1]:80/", Some("http://[fd00::1]/")),
            ("dns:///a.example:443", "https://a.example/", None),
            ("a.example", "https://a.example/", None),
            ("grpcs://a.example:1", "https://a.example:1/", None),
            ("https://a.example:1", "https://a.example:1/", None),
            ("http://a.example:1", "http://a.example:1/", None),
        ] {
            let (url, cleartext) = urls(address).unwrap();
            assert_eq!((url.as_str(), cleartext.as_ref().map(Url::as_str)), (first, fallback));
        }
    }

    #[test]
    fn a_long_string_takes_two_length_bytes() {
        let mut message = Vec::new();
        put_string(&mut message, 1, &"x".repeat(300));
        assert_eq!((&message[..3], message.len()), (&[0x0a, 0xac, 0x02][..], 303));
    }
}
