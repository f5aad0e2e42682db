//! The doors for other discovery protocols: ARD, MCP and A2A.

mod a2a;
mod answers;
mod ard;
mod mcp;
mod reply;

use actix_web::http::Method;

use crate::api::{Route, Shared};

#[derive(clap::Args, Clone, Debug)]
#[group(id = "interop-settings")]
pub struct Settings {
    /// The domain in this registry's ARD identifiers [default: that of --public-url, else callsign.internal]
    #[arg(long, env = "CALLSIGN_PUBLISHER", value_name = "DOMAIN")]
    publisher: Option<ard::Publisher>,
}

/// What these doors share between workers.
pub struct Interop {
    services: Shared,
    publisher: ard::Publisher,
    mcp: mcp::Service,
}

impl Interop {
    pub fn new(settings: &Settings, services: Shared) -> anyhow::Result<Self> {
        let publisher =
            settings.publisher.clone().unwrap_or_else(|| ard::Publisher::at(&services.public_url));
        Ok(Self { mcp: mcp::Service::new(services.clone())?, publisher, services })
    }
}

type Doors = actix_web::web::Data<Interop>;

pub fn routes() -> Vec<Route> {
    vec![
        Route::new(Method::POST, "/ard/search", ard::search),
        Route::new(Method::POST, "/ard/explore", ard::explore),
        Route::new(Method::GET, "/ard/agents", ard::list),
        Route::new(Method::GET, "/ard/agents/{identifier}", ard::show),
        Route::new(Method::GET, "/ard/catalog", ard::nested_manifest),
        Route::new(Method::GET, "/ard/servers/{namespace}/{name}/server-card", ard::server_card),
        Route::new(Method::GET, "/.well-known/ard.json", ard::manifest),
        Route::new(Method::GET, "/.well-known/ai-catalog.json", ard::manifest),
        Route::new(Method::POST, "/mcp", mcp::call),
        Route::new(Method::POST, "/a2a", a2a::call),
        Route::new(Method::GET, "/.well-known/agent-card.json", a2a::own_card),
        Route::new(Method::GET, "/.well-known/agent.json", a2a::own_card),
    ]
}
