//! The running parts of a node, which the wiring starts, schedules and stops.

use std::sync::Arc;

use actix_web::web::Data;

use crate::app::App;
use crate::catalog::Catalog;
use crate::discovery::crawl::Crawler;
use crate::egress::WebhookClient;
use crate::http::Limiter;
use crate::registry::Registry;
use crate::relay::Relay;
use crate::usage::Usage;

pub struct Services {
    /// All that the doors get.
    pub app: Data<App>,
    pub limiter: Data<Limiter>,
    pub registry: Arc<Registry>,
    pub catalog: Arc<Catalog>,
    pub crawler: Arc<Crawler>,
    /// Absent while the gateway is off.
    pub relay: Option<Arc<Relay>>,
    pub usage: Arc<Usage>,
    pub webhook_client: WebhookClient,
}

pub type Shared = Arc<Services>;
