//! Counting and timing requests by route.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use actix_web::http::StatusCode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

pub type MetricLabels = Vec<(&'static str, String)>;

#[derive(Clone)]
pub struct Metrics {
    requests: Family<MetricLabels, Counter>,
    seconds: Family<MetricLabels, Histogram, fn() -> Histogram>,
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
    pub fn register(&self, registry: &mut Registry) {
        registry.register("http_requests", "Requests by route and class of status", self.requests.clone());
        registry.register("http_request_seconds", "Time until the reply began", self.seconds.clone());
    }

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
