//! What a request to the gateway says besides its body: whom it calls, who calls, and with which headers.

use std::sync::Arc;

use actix_web::HttpRequest;
use actix_web::http::header::{AUTHORIZATION, USER_AGENT};

use crate::app::{Address, App, CallerHeaders, GatewayClient, TOKEN_HEADER};
use crate::http;
use crate::model::{Caller, Code, Problem};
use crate::protocol::a2a::{self, Call, Dialect, Envelope};

/// Splits a path after its base, `/gateway/{kind}/{namespace}/{name}`. A lone slash after the base is dropped.
pub fn split_path(path: &str) -> (&str, &str) {
    let (base, rest) = path.split_at(path.match_indices('/').nth(4).map_or(path.len(), |(at, _)| at));
    // A client that joins a base with a final slash and a path doubles the slash.
    let rest = if rest.starts_with("//") { &rest[1..] } else { rest };
    (base, if rest == "/" { "" } else { rest })
}

pub fn address(app: &App, request: &HttpRequest, base: &str) -> Result<Address, Problem> {
    Address::from_url(base, request.query_string(), &app.public_url)
}

/// What reads the request's call from its body, on any thread.
pub fn parser(request: &HttpRequest) -> impl Fn(&[u8]) -> (Envelope, Result<Call, a2a::Error>) + use<> {
    let (version, path) = (http::asked_version(request), split_path(request.uri().path()).1);
    let route = (!path.is_empty())
        .then(|| [request.method().as_str(), path, request.query_string()].map(String::from));
    move |body| match &route {
        Some([verb, path, query]) => Call::read_rest(verb, path, query, body, version.as_deref()),
        None => Call::read_json_rpc(body, version.as_deref()),
    }
}

pub fn client(request: &HttpRequest, dialect: Dialect) -> GatewayClient {
    let user_agent = request.headers().get(USER_AGENT).and_then(|name| name.to_str().ok());
    GatewayClient::new(dialect, user_agent.unwrap_or_default())
}

pub fn asks_for_extensions(request: &HttpRequest) -> bool {
    [a2a::EXTENSIONS_HEADER, a2a::OLD_EXTENSIONS_HEADER]
        .iter()
        .any(|name| request.headers().contains_key(*name))
}

/// How to answer a request whose body has not been read.
pub fn unread_envelope(request: &HttpRequest) -> Envelope {
    match split_path(request.uri().path()).1 {
        "" => Envelope::new(Dialect::Rpc03),
        path => Envelope::for_rest(path),
    }
}

/// The caller of a call, which no page of an unknown origin may make.
pub async fn admit(app: &App, request: &HttpRequest) -> Result<Arc<Caller>, Problem> {
    http::check_origin(request, &app.public_url, "the gateway")?;
    caller(request).await
}

/// `Authorization` is Callsign's, unless its own header is there. Cookies never count.
pub fn token(request: &HttpRequest) -> Result<Option<&str>, Problem> {
    match own_token(request) {
        Some(token) => Ok(Some(token).filter(|token| !token.eq_ignore_ascii_case("anonymous"))),
        None => http::bearer(request).map_err(hint),
    }
}

pub async fn caller(request: &HttpRequest) -> Result<Arc<Caller>, Problem> {
    let token = token(request)?;
    http::admit_token(request, token)
        .await
        .map_err(|problem| if token.is_some() { hint(problem) } else { problem })
}

fn hint(mut problem: Problem) -> Problem {
    if problem.code == Code::UNAUTHENTICATED {
        problem.detail += " If `Authorization` is meant for the agent, send Callsign's token, or the word \
                           `anonymous`, as `Callsign-Token`.";
    }
    problem
}

fn own_token(request: &HttpRequest) -> Option<&str> {
    let token = request.headers().get(TOKEN_HEADER)?.to_str().unwrap_or_default();
    Some(token.strip_prefix("Bearer ").unwrap_or(token).trim())
}

pub fn headers(request: &HttpRequest) -> CallerHeaders {
    // A client that puts Callsign's token into both headers does not mean it for the agent.
    let is_agents =
        || own_token(request).is_some_and(|own| http::bearer(request).ok().flatten() != Some(own));
    let mut headers = CallerHeaders::default();
    for (name, value) in request.headers().iter().filter(|(name, _)| *name != AUTHORIZATION || is_agents()) {
        headers.add(name.as_str(), value.as_bytes());
    }
    headers.query = request.query_string().into();
    headers
}
