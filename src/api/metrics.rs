//! Prometheus metrics. Labels come from fixed sets, never from a request or a card.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::{Reader, Services, Shared};
use crate::model::{Caller, Health};
use crate::search::Mode;

type Labels = Vec<(&'static str, String)>;

#[derive(Clone)]
pub struct Metrics {
    requests: Family<Labels, Counter>,
    seconds: Family<Labels, Histogram, fn() -> Histogram>,
}

impl Default for Metrics {
    fn default() -> Self {
        let histogram = || Histogram::new(exponential_buckets(0.000_25, 4.0, 8));
        Self { requests: Family::default(), seconds: Family::new_with_constructor(histogram) }
    }
}

/// One route's series, each looked up once, when it is first needed.
pub struct Meter {
    metrics: Metrics,
    route: String,
    by_class: [OnceLock<Counter>; 10],
    seconds: OnceLock<Histogram>,
}

impl Metrics {
    pub(super) fn meter(&self, route: &str) -> Arc<Meter> {
        Arc::new(Meter {
            metrics: self.clone(),
            route: route.into(),
            by_class: Default::default(),
            seconds: OnceLock::new(),
        })
    }
}

impl Meter {
    pub fn record(&self, status: StatusCode, took: Duration) {
        let (class, route) = (status.as_u16() / 100, || ("route", self.route.clone()));
        let counter =
            || self.metrics.requests.get_or_create_owned(&vec![route(), ("status", format!("{class}xx"))]);
        self.by_class[usize::from(class)].get_or_init(counter).inc();
        self.seconds
            .get_or_init(|| self.metrics.seconds.get_or_create_owned(&vec![route()]))
            .observe(took.as_secs_f64());
    }
}

/// Get Prometheus metrics
///
/// Agents, instances and sources are counted as far as the caller may see them.
#[utoipa::path(
    get, path = "/metrics", tag = "Administration", operation_id = "getMetrics",
    responses((status = 200, description = "The metrics", body = String, content_type = "application/openmetrics-text")),
)]
pub async fn metrics(Reader(caller): Reader, services: Shared) -> HttpResponse {
    let mut registry = Registry::with_prefix("callsign");
    registry.register(
        "http_requests",
        "Requests by route and class of status",
        services.metrics.requests.clone(),
    );
    registry.register("http_request_seconds", "Time until the reply began", services.metrics.seconds.clone());
    fleet(&mut registry, &services, &caller);
    node(&mut registry, &services);
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .expect("writing to a string does not fail");
    HttpResponse::Ok().content_type("application/openmetrics-text; version=1.0.0; charset=utf-8").body(text)
}

fn fleet(registry: &mut Registry, services: &Services, caller: &Caller) {
    let state = services.catalog.read();
    let (mut agents, mut instances) = ([0; 4], [0; 4]);
    for agent in state.agents.all().filter(|agent| caller.sees(agent)) {
        agents[agent.health() as usize] += 1;
        agent.instances.iter().for_each(|instance| instances[instance.rank.health() as usize] += 1);
    }
    for (name, help, counts) in
        [("agents", "Agents by health", agents), ("instances", "Instances by health", instances)]
    {
        let family = Family::<Labels, Gauge>::default();
        for &health in Health::ALL {
            family.get_or_create(&vec![("health", health.to_string())]).set(counts[health as usize]);
        }
        registry.register(name, help, family);
    }
    let sources = state.sources.values().filter(|source| caller.belongs_to(&source.record.namespace));
    let failing = sources.filter(|source| source.status.lock().error.is_some()).count();
    registry.register("sources_failing", "Sources whose last crawl failed", ConstGauge::new(failing as f64));
    registry.register("changes", "Position in the change log", ConstCounter::new(state.revision.seq));
}

fn node(registry: &mut Registry, services: &Services) {
    let (prober, search) = (&services.prober, services.catalog.search.status());
    registry.register(
        "probes",
        "Probes that this node made",
        ConstCounter::new(prober.probes.load(Ordering::Relaxed)),
    );
    for (name, help, value) in [
        (
            "probe_delay_seconds",
            "How late the last probe began",
            prober.delay_ms.load(Ordering::Relaxed) as f64 / 1000.0,
        ),
        (
            "health_stale",
            "1 while this node seems cut off and holds the last health",
            prober.is_holding().into(),
        ),
        ("database_up", "1 while the database answers", services.registry.database_answers().into()),
        ("nodes", "Nodes that share the database", services.registry.cluster.size() as f64),
        ("search_hybrid", "1 while a model takes part in search", (search.mode == Mode::Hybrid).into()),
        ("search_pending", "Cards not yet fully indexed", search.pending as f64),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
}
