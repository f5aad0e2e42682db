//! Reading a request's body, within limits of size and time.

use std::time::Duration;

use actix_web::http::header;
use actix_web::{HttpRequest, web};
use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;

use crate::card::MAX_BYTES;
use crate::model::{Code, Problem};

/// How far beyond its limit a body is read to its end, since many clients see no reply before they have sent all.
const MOST_DRAINED: usize = 15 * MAX_BYTES;

#[derive(Clone, Copy)]
pub struct BodyLimit {
    bytes: usize,
    time: Duration,
    /// The setting that holds the limit, if there is one.
    setting: Option<&'static str>,
}

impl BodyLimit {
    const CARD: Self = Self { bytes: MAX_BYTES, time: Duration::from_secs(10), setting: None };

    /// For a body that may hold files.
    pub fn large(bytes: usize, setting: &'static str) -> Self {
        Self { bytes, time: Duration::from_secs(300), setting: Some(setting) }
    }

    fn exceeded(self) -> Problem {
        let limit = match self.setting {
            Some(setting) => format!("{} bytes (`{setting}`)", self.bytes),
            None => format!("{} MiB ({} bytes)", self.bytes >> 20, self.bytes),
        };
        Problem::new(Code::TOO_LARGE, format!("The body is over the limit of {limit}. Shorten it."))
    }
}

/// A body of at most a card's size, which has to arrive in time.
pub async fn read_body(request: &HttpRequest, payload: web::Payload) -> Result<Bytes, Problem> {
    read_body_within(request, payload, BodyLimit::CARD).await
}

pub async fn read_body_within(
    request: &HttpRequest,
    mut payload: web::Payload,
    limit: BodyLimit,
) -> Result<Bytes, Problem> {
    let declared =
        request.headers().get(header::CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
    if request.headers().get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(Problem::new(
            Code::INVALID_BODY,
            "The body has a `Content-Encoding`. Send it uncompressed.",
        ));
    }
    let (mut body, mut length) = (BytesMut::new(), 0);
    let largest_drained = limit.bytes.saturating_mul(2).max(limit.bytes.saturating_add(MOST_DRAINED));
    let read = async {
        while length.max(declared.unwrap_or(0)) <= largest_drained {
            let is_refused = length.max(declared.unwrap_or(0)) > limit.bytes;
            let patience = if is_refused { Duration::from_millis(200) } else { limit.time };
            let Ok(Some(chunk)) = tokio::time::timeout(patience, payload.next()).await else { break };
            let chunk = chunk
                .map_err(|error| Problem::new(Code::INVALID_BODY, format!("The body broke off: {error}.")))?;
            length += chunk.len();
            if length <= limit.bytes {
                body.extend_from_slice(&chunk);
            }
        }
        Ok::<(), Problem>(())
    };
    let began = tokio::time::Instant::now();
    tokio::time::timeout(limit.time, read).await.unwrap_or(Ok(()))?;
    if length.max(declared.unwrap_or(0)) > limit.bytes {
        return Err(limit.exceeded());
    }
    if began.elapsed() >= limit.time {
        return Err(Problem::new(
            Code::SLOW_BODY,
            format!("The body did not arrive within the limit of {} s. Send it again.", limit.time.as_secs()),
        ));
    }
    Ok(body.freeze())
}

pub async fn read_json<T: DeserializeOwned>(
    request: &HttpRequest,
    payload: web::Payload,
) -> Result<T, Problem> {
    parse_json(request, &read_body(request, payload).await?)
}

/// An empty body counts as an empty object.
pub async fn read_optional_json<T: DeserializeOwned>(
    request: &HttpRequest,
    payload: web::Payload,
) -> Result<T, Problem> {
    let body = read_body(request, payload).await?;
    parse_json(request, if body.is_empty() { b"{}" } else { &body })
}

fn parse_json<T: DeserializeOwned>(request: &HttpRequest, body: &[u8]) -> Result<T, Problem> {
    let manual = if request.path().starts_with("/v1/") { " /docs describes the body." } else { "" };
    let refuse = |cause: String| Problem::new(Code::INVALID_BODY, format!("{cause}.{manual}"));
    let object: serde_json::Map<String, serde_json::Value> = serde_json::from_slice(body)
        .map_err(|error| refuse(format!("The body is no JSON object: {error}")))?;
    serde_path_to_error::deserialize(serde_json::Value::Object(object)).map_err(|error| {
        match error.path().to_string() {
            path if path == "." => refuse(format!("In the body: {}", error.inner())),
            path => refuse(format!("In the body, at `{path}`: {}", error.inner())).with("field", path),
        }
    })
}
