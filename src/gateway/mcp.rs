//! The MCP URL of a registered server.

use actix_web::http::{StatusCode, header};
use actix_web::{HttpRequest, HttpResponse};
use futures_util::{StreamExt, stream};
use tokio::time::timeout;

use super::respond::KEEP_ALIVE;
use super::{body, request};
use crate::app::{Admission, Failure, McpBody, McpReply, McpRequest};
use crate::http::{BodyReader, SharedApp, with_deprecation};
use crate::protocol::mcp::Outline;
use crate::protocol::sse;

/// What follows a gateway base.
pub const PATH: &str = "/mcp";

pub async fn serve(
    app: &SharedApp,
    request: &HttpRequest,
    base: &str,
    mut reader: BodyReader,
) -> HttpResponse {
    let method = match request.method().as_str() {
        "POST" => http::Method::POST,
        "GET" => http::Method::GET,
        "DELETE" => http::Method::DELETE,
        _ => {
            return HttpResponse::MethodNotAllowed()
                .insert_header((header::ALLOW, "GET, POST, DELETE"))
                .finish();
        }
    };
    let size = reader.declared().or((method != http::Method::POST).then_some(0));
    let failure = match admit(app, request, base, size).await {
        Ok((mut admission, token)) => match body::read(&mut reader, &mut admission).await {
            Ok(body) => {
                let call = McpRequest { method, headers: headers(request), body };
                let reply = app.clone().into_inner().relay_mcp(admission, token, call).await;
                return respond(app, request, reply);
            }
            Err(failure) => admission.refuse(failure),
        },
        Err(failure) => failure,
    };
    let outlines = body::skip(reader).await.and_then(|body| Outline::of_all(&body).ok());
    let id = outlines.into_iter().flatten().find_map(|outline| outline.id);
    respond(app, request, McpReply::refusal(failure, id.as_deref()))
}

/// With the admission comes the token that got it.
async fn admit<'a>(
    app: &SharedApp,
    request: &'a HttpRequest,
    base: &str,
    size: Option<usize>,
) -> Result<(Admission, Option<&'a str>), Failure> {
    let caller = request::admit(app, request).await?;
    let address = request::address(app, request, base)?;
    Ok((app.admit_mcp(&caller, address, request::headers(request), size).await?, request::token(request)?))
}

fn headers(request: &HttpRequest) -> http::HeaderMap {
    let mut headers = http::HeaderMap::new();
    for (name, value) in request.headers().iter().filter(|(name, _)| McpRequest::takes(name.as_str())) {
        if let (Ok(name), Ok(value)) =
            (http::HeaderName::try_from(name.as_str()), value.as_bytes().try_into())
        {
            headers.append(name, value);
        }
    }
    headers
}

fn respond(app: &SharedApp, request: &HttpRequest, reply: McpReply) -> HttpResponse {
    let McpReply { status, headers, body, deprecation, wants_token } = reply;
    let mut response =
        HttpResponse::build(StatusCode::from_u16(status.as_u16()).unwrap_or(StatusCode::BAD_GATEWAY));
    for (name, value) in &headers {
        response.append_header((name.as_str(), value.as_bytes()));
    }
    if let Some(challenge) = wants_token.then(|| app.mcp_challenge(request.path())).flatten() {
        response.insert_header((header::WWW_AUTHENTICATE, challenge));
    }
    response.insert_header((header::CACHE_CONTROL, "no-store"));
    let response = match body {
        McpBody::Whole(json, memory) => response.body(body::whole(json, memory)),
        McpBody::Events(events) => {
            let chunks = stream::unfold(events, async |mut events| {
                let chunk =
                    timeout(KEEP_ALIVE, events.next()).await.unwrap_or_else(|_| Some(sse::KEEP_ALIVE.into()));
                Some((chunk?, events))
            });
            // nginx would otherwise collect the events.
            response.content_type(sse::MEDIA_TYPE).insert_header(("x-accel-buffering", "no"));
            response.streaming(body::chunked(chunks.boxed_local()))
        }
    };
    with_deprecation(response, deprecation.as_ref())
}
