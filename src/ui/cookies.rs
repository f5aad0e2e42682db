//! The catalogue's cookies. Each holds all that is needed, so any node can take the next request.

use actix_web::HttpResponse;
use actix_web::http::header::{self, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};

use super::text::base_path;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub struct Cookie {
    name: &'static str,
    /// Without it, the cookie lasts until the browser closes.
    seconds: Option<u32>,
}

/// The visitor's token.
pub const SESSION: Cookie = Cookie { name: "callsign_session", seconds: None };
/// The secret behind the forms of a visitor who has no token.
pub const FORMS: Cookie = Cookie { name: "callsign_forms", seconds: None };
/// A single sign-on that is under way.
pub const PENDING: Cookie = Cookie { name: "callsign_pending", seconds: Some(600) };

impl Cookie {
    pub fn read(&self, request: &actix_web::HttpRequest) -> Option<String> {
        let pairs =
            request.headers().get_all(header::COOKIE).flat_map(|line| line.as_bytes().split(|&b| b == b';'));
        let mut values =
            pairs.filter_map(|pair| pair.trim_ascii().strip_prefix(self.name.as_bytes())?.strip_prefix(b"="));
        values.find(|value| !value.is_empty()).map(|value| percent_decode(value).decode_utf8_lossy().into())
    }

    pub fn set(&self, response: &mut HttpResponse, public_url: &str, value: &str) {
        let value = utf8_percent_encode(value, ESCAPED);
        let path = Some(base_path(public_url)).filter(|base| !base.is_empty()).unwrap_or("/");
        // Lax, so that a link from a chat or from the identity provider arrives signed in.
        let mut line = format!("{}={value}; Path={path}; HttpOnly; SameSite=Lax", self.name);
        if public_url.starts_with("https:") {
            line.push_str("; Secure");
        }
        line.extend(self.seconds.map(|seconds| format!("; Max-Age={seconds}")));
        let line = HeaderValue::try_from(line).expect("the value is escaped, and the path is a URL's");
        response.headers_mut().append(header::SET_COOKIE, line);
    }

    pub fn clear(&self, response: &mut HttpResponse, public_url: &str) {
        Self { seconds: Some(0), ..*self }.set(response, public_url, "");
    }
}
