//! Numbers, times and the text of cards, as the pages word them.

use std::borrow::Cow;
use std::fmt::Display;

use chrono::TimeDelta;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

use crate::card::AuthKind;
use crate::model::{Time, now};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/');

/// The path under which a proxy serves the registry, without a final slash.
pub fn base_path(public_url: &str) -> &str {
    let (_, rest) = public_url.split_once("://").unwrap_or_default();
    rest.find('/').map_or("", |at| &rest[at..])
}

/// As a value in a query.
pub fn escaped(value: &str) -> impl Display {
    utf8_percent_encode(value, ESCAPED)
}

/// At most about `bytes` bytes, with an ellipsis where something was cut.
pub fn clip(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        return text.into();
    }
    format!("{}…", text[..text.floor_char_boundary(bytes)].trim_end()).into()
}

/// `1 agent`, `10,000 agents`.
pub fn counted(count: impl ToString, noun: &str) -> String {
    let mut digits = count.to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    format!("{digits} {noun}{}", if digits == "1" { "" } else { "s" })
}

pub fn span(span: TimeDelta) -> String {
    match span.num_seconds().max(0) {
        seconds @ ..60 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

pub fn ago(time: &Time) -> String {
    let passed = now() - time;
    if passed.num_seconds() < 5 { "just now".into() } else { format!("{} ago", span(passed)) }
}

pub fn exact(time: &Time) -> String {
    time.to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
}

/// The address, if a page may link to it.
pub fn web_url(address: &str) -> Option<Url> {
    Url::parse(address).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// Splits a message at its backticks. The flag marks what stood between two.
pub fn pieces(message: &str) -> impl Iterator<Item = (bool, &str)> {
    let is_balanced = message.matches('`').count().is_multiple_of(2);
    message.split(move |c| is_balanced && c == '`').enumerate().map(|(at, piece)| (at % 2 == 1, piece))
}

/// A problem's detail without the sentences that send a program to a route of the API.
pub fn without_routes(detail: &str) -> String {
    detail
        .split_inclusive(". ")
        .filter(|sentence| !sentence.contains(" /v1/"))
        .collect::<String>()
        .trim_end()
        .into()
}

/// `path` if it stays on this site, else the catalogue. Browsers read `//` and `/\` as the start of a host.
pub fn local_path(path: &str) -> &str {
    let stays = path.strip_prefix('/').is_some_and(|rest| !rest.starts_with(['/', '\\']));
    if stays && path.bytes().all(|byte| byte.is_ascii_graphic()) { path } else { "/" }
}

pub fn auth_name(kind: &AuthKind) -> &'static str {
    match kind {
        AuthKind::None => "No auth",
        AuthKind::ApiKey => "API key",
        AuthKind::Bearer => "Bearer token",
        AuthKind::Basic => "Basic auth",
        AuthKind::Oauth2 => "OAuth 2",
        AuthKind::Oidc => "OpenID Connect",
        AuthKind::Mtls => "Mutual TLS",
        AuthKind::Other => "Other auth",
    }
}
