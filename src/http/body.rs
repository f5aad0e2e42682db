//! Reading a request's body, within limits of size and time.

use std::time::Duration;

use actix_web::http::header;
use actix_web::{HttpRequest, web};
use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;

use crate::card::MAX_BYTES;
use crate::model::{Code, Problem};

const BODY_TIME: Duration = Duration::from_secs(10);
/// An oversized body up to this size is read to its end, since many clients see no reply before they have sent all.
const LARGEST_DRAINED: usize = 16 * MAX_BYTES;

/// A body of at most a card's size, which has to arrive in time.
pub async fn read_body(request: &HttpRequest, mut payload: web::Payload) -> Result<Bytes, Problem> {
    let too_large =
        || Problem::new(Code::TOO_LARGE, "The body is over the limit of 1 MiB (1048576 bytes). Shorten it.");
    let declared =
        request.headers().get(header::CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
    if request.headers().get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(Problem::new(
            Code::INVALID_BODY,
            "The body has a `Content-Encoding`. Send it uncompressed.",
        ));
    }
    let (mut body, mut length) = (BytesMut::new(), 0);
    let read = async {
        while length.max(declared.unwrap_or(0)) <= LARGEST_DRAINED {
            let is_refused = length.max(declared.unwrap_or(0)) > MAX_BYTES;
            let patience = if is_refused { Duration::from_millis(200) } else { BODY_TIME };
            let Ok(Some(chunk)) = tokio::time::timeout(patience, payload.next()).await else { break };
            let chunk = chunk
                .map_err(|error| Problem::new(Code::INVALID_BODY, format!("The body broke off: {error}.")))?;
            length += chunk.len();
            if length <= MAX_BYTES {
                body.extend_from_slice(&chunk);
            }
        }
        Ok::<(), Problem>(())
    };
    let began = tokio::time::Instant::now();
    tokio::time::timeout(BODY_TIME, read).await.unwrap_or(Ok(()))?;
    if length.max(declared.unwrap_or(0)) > MAX_BYTES {
        return Err(too_large());
    }
    if began.elapsed() >= BODY_TIME {
        return Err(Problem::new(
            Code::SLOW_BODY,
            "The body did not arrive within the limit of 10 s. Send it again.",
        ));
    }
    Ok(body.freeze())
}

pub async fn read_json<T: DeserializeOwned>(
    request: &HttpRequest,
    payload: web::Payload,
) -> Result<T, Problem> {
    let manual = if request.path().starts_with("/v1/") { " /docs describes the body." } else { "" };
    let refuse = |cause: String| Problem::new(Code::INVALID_BODY, format!("{cause}.{manual}"));
    let body = read_body(request, payload).await?;
    let object: serde_json::Map<String, serde_json::Value> = serde_json::from_slice(&body)
        .map_err(|error| refuse(format!("The body is no JSON object: {error}")))?;
    serde_path_to_error::deserialize(serde_json::Value::Object(object)).map_err(|error| {
        match error.path().to_string() {
            path if path == "." => refuse(format!("In the body: {}", error.inner())),
            path => refuse(format!("In the body, at `{path}`: {}", error.inner())).with("field", path),
        }
    })
}
