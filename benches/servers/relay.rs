//! A proxy on the gateway's HTTP libraries that does nothing else: the ceiling for the gateway.

use actix_web::error::ErrorBadGateway;
use actix_web::{HttpResponse, web};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;

/// Each thread has its own, as in the gateway.
pub type Connections = web::Data<Client<HttpConnector, Full<Bytes>>>;

pub fn connections() -> Connections {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    web::Data::new(Client::builder(TokioExecutor::new()).build(connector))
}

/// Passes a call on to the constant agent at a loopback port.
pub async fn pass(
    port: web::Path<u16>,
    body: Bytes,
    connections: Connections,
) -> actix_web::Result<HttpResponse> {
    let request =
        http::Request::post(format!("http://127.0.0.1:{port}/agent/constant")).body(Full::new(body));
    let reply = connections.request(request.map_err(ErrorBadGateway)?).await.map_err(ErrorBadGateway)?;
    let body = reply.into_body().collect().await.map_err(ErrorBadGateway)?.to_bytes();
    Ok(HttpResponse::Ok().content_type("application/json").body(body))
}
