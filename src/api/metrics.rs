//! Prometheus metrics. Labels come from fixed sets, apart from the gateway's bounded set of agents.

use actix_web::HttpResponse;
use actix_web::web::Data;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use crate::app::{Census, NodeStatus, SearchMode};
use crate::http::{MetricLabels, Metrics, Monitor, SharedApp};
use crate::model::{DeliveryStats, Health, WebhookState};
use crate::reload;

/// Get Prometheus metrics
///
/// Agents, instances and sources are counted as far as the caller may see them.
#[utoipa::path(
    get, path = "/metrics", tag = "Administration", operation_id = "getMetrics",
    responses((status = 200, description = "The metrics", body = String, content_type = "application/openmetrics-text")),
)]
pub async fn metrics(Monitor(caller): Monitor, app: SharedApp, requests: Data<Metrics>) -> HttpResponse {
    let mut registry = Registry::with_prefix("callsign");
    requests.register(&mut registry);
    if let Some(caller) = &caller {
        if let Some(census) = app.census(caller).await {
            fleet(&mut registry, &census);
        }
        app.gateway_metrics(caller, &mut registry);
    }
    node(&mut registry, &app.status(&caller.unwrap_or_default()));
    webhooks(&mut registry, &app.delivery_stats());
    files(&mut registry);
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .expect("writing to a string does not fail");
    HttpResponse::Ok().content_type("application/openmetrics-text; version=1.0.0; charset=utf-8").body(text)
}

fn fleet(registry: &mut Registry, census: &Census) {
    for (name, help, counts) in [
        ("agents", "Agents by health", census.agents),
        ("instances", "Instances by health", census.instances),
    ] {
        let family = Family::<MetricLabels, Gauge>::default();
        for &health in Health::ALL {
            family.get_or_create(&vec![("health", health.to_string())]).set(counts[health as usize] as i64);
        }
        registry.register(name, help, family);
    }
    let failing = ConstGauge::new(census.failing_sources as f64);
    registry.register("sources_failing", "Sources whose last crawl failed", failing);
}

fn node(registry: &mut Registry, node: &NodeStatus) {
    registry.register("changes", "Position in the change log", ConstCounter::new(node.revision.seq));
    registry.register("probes", "Probes that this node made", ConstCounter::new(node.probes));
    let is_hybrid = node.search.mode == SearchMode::Hybrid;
    for (name, help, value) in [
        ("probe_delay_seconds", "How late the last probe began", node.probe_delay.as_secs_f64()),
        (
            "health_stale",
            "1 while this node seems cut off and holds the last health",
            node.holds_health.into(),
        ),
        ("database_up", "1 while the database answers and takes writes", node.database_answers.into()),
        (
            "database_lag_seconds",
            "How long ago this node last read the log to its end",
            node.staleness.as_secs_f64(),
        ),
        ("rows_set_aside", "Damaged rows that this node has left out", node.rows_set_aside as f64),
        ("nodes", "Nodes that share the database", node.nodes as f64),
        ("search_hybrid", "1 while a model takes part in search", is_hybrid.into()),
        ("search_pending", "Cards not yet fully indexed", node.search.pending as f64),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
}

fn files(registry: &mut Registry) {
    let broken = Family::<MetricLabels, Gauge>::default();
    for status in reload::statuses() {
        broken.get_or_create(&vec![("setting", status.setting.into())]).inc_by(status.is_broken.into());
    }
    registry.register(
        "file_broken",
        "1 while a setting's file is unusable and its last good version is used",
        broken,
    );
}

fn webhooks(registry: &mut Registry, stats: &DeliveryStats) {
    let states = Family::<MetricLabels, Gauge>::default();
    for &state in WebhookState::ALL {
        states.get_or_create(&vec![("state", state.to_string())]).set(stats.webhooks[state as usize] as i64);
    }
    registry.register("webhooks", "Webhooks that this node delivers to, by state", states);
    let waiting = ConstGauge::new(stats.waiting as i64);
    registry.register("webhook_messages_waiting", "Messages that wait for those webhooks", waiting);
    for (name, help, count) in [
        ("webhook_deliveries", "Messages that a receiver took from this node", stats.delivered),
        ("webhook_failures", "Attempts of this node that failed", stats.failed),
        ("webhook_gaps", "Times that a webhook missed changes that were no longer kept", stats.gaps),
    ] {
        registry.register(name, help, ConstCounter::new(count));
    }
}
