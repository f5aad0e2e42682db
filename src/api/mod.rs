//! The REST door, and what the other HTTP doors share with it.

mod agents;
mod audit;
mod caller;
mod cards;
mod events;
mod input;
mod instances;
mod metrics;
mod openapi;
mod problem;
mod rate;
mod resolve;
mod routing;
mod skills;
mod sources;
mod status;
mod tokens;
pub mod views;

use std::net::SocketAddr;
use std::sync::Arc;

use actix_web::HttpResponse;
use actix_web::http::{Method, StatusCode, header};
use serde::Serialize;

pub use caller::{Admin, Reader, Writer, bearer};
pub use cards::Validation;
pub use input::{Params, agent_id, read_body};
pub use metrics::Metrics;
pub use rate::{Limiter, Settings as RateSettings};
pub use routing::{Route, mount};

use crate::access::Gate;
use crate::catalog::Catalog;
use crate::discovery::crawl::Crawler;
use crate::health::Prober;
use crate::model::Problem;
use crate::registry::Registry;

/// What handlers work with.
pub struct Services {
    pub registry: Arc<Registry>,
    pub catalog: Arc<Catalog>,
    pub crawler: Arc<Crawler>,
    pub prober: Arc<Prober>,
    pub gate: Gate,
    pub limiter: Limiter,
    pub metrics: Metrics,
    /// How others reach this registry, without a final slash.
    pub public_url: String,
    /// The zone, and where it is served. Absent if DNS is off.
    pub dns: Option<(String, SocketAddr)>,
}

pub type Shared = actix_web::web::Data<Services>;
pub type Reply = Result<HttpResponse, Problem>;

/// Routes are tried in order, so the busiest come first.
pub fn routes() -> Vec<Route> {
    const AGENT: &str = "/v1/agents/{namespace}/{name}";
    let agent = |rest: &str| format!("{AGENT}{rest}");
    let instance = |rest: &str| format!("{AGENT}/instances/{{instance}}{rest}");
    vec![
        Route::new(Method::GET, "/v1/resolve", resolve::resolve),
        Route::new(Method::GET, "/v1/agents", agents::list),
        Route::new(Method::POST, "/v1/agents", agents::register),
        Route::new(Method::PUT, instance("/lease"), instances::renew),
        Route::new(Method::GET, AGENT, agents::show),
        Route::new(Method::PATCH, AGENT, agents::change),
        Route::new(Method::DELETE, AGENT, agents::delete),
        Route::new(Method::GET, agent("/.well-known/agent-card.json"), cards::agent_card),
        Route::new(Method::GET, agent("/.well-known/agent.json"), cards::old_agent_card),
        Route::new(Method::GET, instance("/.well-known/agent-card.json"), cards::instance_card),
        Route::new(Method::GET, instance("/.well-known/agent.json"), cards::old_instance_card),
        Route::new(Method::GET, agent("/revisions"), cards::revisions),
        Route::new(Method::GET, agent("/revisions/{digest}"), cards::original),
        Route::new(Method::GET, agent("/similar"), agents::similar),
        Route::new(Method::GET, agent("/transitions"), instances::transitions),
        Route::new(Method::POST, agent("/check"), agents::check),
        Route::new(Method::DELETE, instance(""), instances::deregister),
        Route::new(Method::PUT, instance("/drain"), instances::drain),
        Route::new(Method::DELETE, instance("/drain"), instances::undrain),
        Route::new(Method::GET, "/v1/events", events::events),
        Route::new(Method::GET, "/v1/skills", skills::skills),
        Route::new(Method::POST, "/v1/validate", cards::validate),
        Route::new(Method::GET, "/v1/sources", sources::list),
        Route::new(Method::POST, "/v1/sources", sources::add),
        Route::new(Method::GET, "/v1/sources/{id}", sources::show),
        Route::new(Method::DELETE, "/v1/sources/{id}", sources::delete),
        Route::new(Method::POST, "/v1/sources/{id}/crawl", sources::crawl),
        Route::new(Method::GET, "/v1/tokens", tokens::list),
        Route::new(Method::POST, "/v1/tokens", tokens::create),
        Route::new(Method::DELETE, "/v1/tokens/{id}", tokens::revoke),
        Route::new(Method::GET, "/v1/audit", audit::audit),
        Route::new(Method::GET, "/v1/status", status::status),
        Route::new(Method::GET, "/healthz", status::alive),
        Route::new(Method::GET, "/readyz", status::ready),
        Route::new(Method::GET, "/metrics", metrics::metrics),
        Route::new(Method::GET, "/openapi.json", openapi::document),
        Route::new(Method::GET, "/docs", openapi::to_docs),
        Route::new(Method::GET, "/docs/{file:.*}", openapi::docs),
    ]
}

/// Serialises into a buffer that is seldom too small.
fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(1000);
    serde_json::to_writer(&mut bytes, value).expect("views have string keys only");
    bytes
}

fn json(status: StatusCode, value: &impl Serialize) -> HttpResponse {
    encoded(status, encode(value))
}

fn encoded(status: StatusCode, body: Vec<u8>) -> HttpResponse {
    let mut response = HttpResponse::with_body(status, body).map_into_boxed_body();
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static("application/json"));
    response
}

fn ok(value: &impl Serialize) -> Reply {
    Ok(json(StatusCode::OK, value))
}

fn created_or_ok(is_new: bool, value: &impl Serialize) -> Reply {
    Ok(json(if is_new { StatusCode::CREATED } else { StatusCode::OK }, value))
}

fn no_content() -> Reply {
    Ok(HttpResponse::NoContent().finish())
}
