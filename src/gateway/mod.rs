//! The gateway's door: one A2A endpoint for each agent and skill, in every dialect.

mod request;
mod respond;

use actix_web::http::Method;
use actix_web::{HttpRequest, HttpResponse, ResponseError, web};
use tokio::time::timeout;

use crate::app::{Failure, GatewayRequest, gateway_is_off, parse_aside};
use crate::card;
use crate::http::{self, BodyLimit, Document, Route, SharedApp};
use crate::protocol::a2a::{self, Call, Dialect, Envelope};

pub fn routes() -> Vec<Route> {
    let route = |method| Route::new(method, format!("/gateway{}", http::ALL_BELOW), serve);
    [Method::POST, Method::GET, Method::DELETE].map(route).into()
}

async fn serve(app: SharedApp, request: HttpRequest, body: web::Payload) -> HttpResponse {
    let Some(settings) = app.gateway() else { return gateway_is_off().error_response() };
    let limit = BodyLimit::large(settings.body_limit, "gateway-body-limit");
    let (base, rest) = request::split_path(request.uri().path());
    let served = match rest {
        a2a::CARD_PATH | a2a::OLD_CARD_PATH => serve_card(&app, &request, base).await,
        // Clients that want the card's own URL are often given the base.
        "" if request.method().is_safe() => serve_card(&app, &request, base).await,
        _ => serve_call(app, &request, body, limit).await,
    };
    served.unwrap_or_else(|failure| {
        let envelope = if rest.is_empty() { Envelope::new(Dialect::Rpc03) } else { Envelope::for_rest(rest) };
        respond::failure(&envelope, &failure)
    })
}

async fn serve_card(app: &SharedApp, request: &HttpRequest, base: &str) -> Result<HttpResponse, Failure> {
    let caller = request::admit(app, request).await?;
    let (card, deprecation) = app.gateway_card(&caller, &request::address(base)?).await?;
    let document = Document::new(&card::render(&card, http::asked_dialect(request)).card);
    Ok(http::with_deprecation(document.respond_as_card(request), deprecation.as_ref()))
}

async fn serve_call(
    app: SharedApp,
    request: &HttpRequest,
    body: web::Payload,
    limit: BodyLimit,
) -> Result<HttpResponse, Failure> {
    let caller = request::admit(&app, request).await?;
    let (base, rest) = request::split_path(request.uri().path());
    let address = request::address(base)?;
    let body = http::read_body_within(request, body, limit).await?;
    let (version, route) =
        (http::asked_version(request), (!rest.is_empty()).then(|| request::rest_route(request, rest)));
    let (envelope, call) = parse_aside(body.len(), move || match route {
        Some([verb, path, query]) => Call::read_rest(&verb, &path, &query, &body, version.as_deref()),
        None => Call::read_json_rpc(&body, version.as_deref()),
    })
    .await;
    let call = match call {
        Ok(call) => call,
        Err(error) => return Ok(respond::failure(&envelope, &error.into())),
    };
    let streams = call.method().streams();
    let call = GatewayRequest {
        address,
        call,
        version: envelope.dialect.version(),
        headers: request::headers(request),
    };
    let mut reply = Box::pin(async move { app.call_agent(&caller, call).await });
    if !streams {
        return Ok(respond::reply(envelope, reply.await));
    }
    Ok(match timeout(respond::KEEP_ALIVE, &mut reply).await {
        Ok(reply) => respond::reply(envelope, reply),
        Err(_) => respond::late_stream(envelope, reply),
    })
}
