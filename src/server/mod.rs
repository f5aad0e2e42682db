//! Wiring a node together, running it, and stopping it.

mod banner;
mod data_dir;
mod http;
mod logging;
mod reloading;
mod rounds;
mod services;
mod settings;
mod starting;
mod traces;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use actix_web::web::Data;
use anyhow::Context;
use opentelemetry_sdk::trace::SdkTracer;
use tokio_cron_scheduler::JobScheduler;

pub use data_dir::{DataDir, StoreSettings};
pub use http::routes;
pub use settings::{DEFAULT_LISTEN, Settings, read_key_sets};

use crate::access::Gate;
use crate::app::{App, Parts, PublicCatalog};
use crate::catalog::Catalog;
use crate::discovery::crawl::{self, Crawler};
use crate::discovery::kubernetes::{self, Discovery};
use crate::health::Prober;
use crate::http::Limiter;
use crate::interop::Interop;
use crate::registry::{Registry, StoredVectors};
use crate::search::Search;
use crate::store::Store;
use crate::usage::Usage;
use crate::{demo, dns, egress, relay, tasks, webhooks};
use services::{Services, Shared};

/// Runs until SIGTERM or Ctrl-C.
pub async fn serve(mut settings: Settings) -> anyhow::Result<()> {
    let _log = logging::start(settings.log_format, &settings.log)?;
    // Each waiting caller and each hanging probe holds a descriptor, and the usual soft limit is 1,024.
    rlimit::increase_nofile_limit(1 << 20).context("cannot raise the limit on open files")?;
    let mut stop = std::pin::pin!(stop_signal()?);
    reloading::start()?;
    let scratch =
        settings.demo.then(|| tempfile::Builder::new().prefix("callsign-demo-").tempdir()).transpose()?;
    if let Some(scratch) = &scratch {
        settings.store = StoreSettings::in_folder(scratch.path());
        settings.gateway.mode.get_or_insert(relay::Mode::Open);
    }
    let data_dir = settings.store.data_dir.create()?;
    let location = settings.store.location(settings.egress.ca_file.as_deref())?;
    let store = Arc::new(Store::open(&location).await?);
    let listener = http::Listener::bind(&settings)?;
    let local_url = local_url(listener.address, settings.tls_cert.is_some());
    let admin_token =
        settings.admin_token.clone().map_or_else(|| settings.store.data_dir.admin_token(), Ok)?;

    let traces = traces::Exporter::start(&settings).await;

    let (address, loaded) = (listener.address, starting::Loaded::default());
    let server = listener.serve(&settings, loaded.clone())?;
    let handle = server.handle();
    let mut server = tokio::spawn(server);
    let services = tokio::select! {
        services = assemble(&settings, store.clone(), &admin_token, address, &local_url, traces.tracer()) => services?,
        () = &mut stop => return Ok(()),
    };
    let interop = Interop::new(&settings.interop, &services.app);
    // After all that a wrong setting can fail, since a scheduler that is dropped buries the cause under errors.
    let mut scheduler = JobScheduler::new().await?;
    crawl::keep_crawling(services.crawler.clone(), scheduler.clone(), settings.crawl_interval);
    rounds::start(&scheduler, &services, settings.reap_after).await?;
    let fleet = if settings.demo { Some(start_demo(&services, &admin_token).await?) } else { None };

    let gateway_urls = services.app.gateway_urls.clone();
    let delivery = webhooks::start(services.registry.clone(), services.webhook_client.clone(), gateway_urls);

    loaded.set((services.clone(), interop)).ok();
    settings.store.data_dir.note_url(&local_url)?;
    let token_file = settings.admin_token.is_none().then(|| data_dir.join(data_dir::ADMIN_TOKEN));
    banner::print(&services.app, &local_url, &location, token_file.as_deref(), fleet.as_ref());

    let outcome = tokio::select! {
        ended = &mut server => ended?.context("the HTTP server failed"),
        task = tasks::first_to_end() => Err(anyhow::anyhow!("{task} has stopped, and the log says why")),
        () = stop => Ok(()),
    };
    tracing::info!("shutting down");
    services.catalog.close();
    let mut stopped = std::pin::pin!(handle.stop(true));
    if tokio::time::timeout(settings.gateway.shutdown_grace, &mut stopped).await.is_err() {
        services.app.cut_calls();
        stopped.await;
    }
    scheduler.shutdown().await?;
    if let Some(fleet) = fleet {
        fleet.stop().await;
    }
    delivery.await?;
    // A database that is away must not hold up the end.
    tokio::time::timeout(Duration::from_secs(3), services.usage.flush()).await.ok();
    services.registry.leave().await;
    store.close().await;
    traces.stop().await;
    outcome
}

/// Loads the catalog, and starts all that works on it except the HTTP server and the schedules.
async fn assemble(
    settings: &Settings,
    store: Arc<Store>,
    admin_token: &str,
    address: SocketAddr,
    local_url: &str,
    tracer: Option<SdkTracer>,
) -> anyhow::Result<Shared> {
    let may_reach_loopback = address.ip().is_loopback() || settings.demo;
    let client = egress::Client::new(&settings.egress, may_reach_loopback)?;
    let pinned_keys = read_key_sets(&settings.trusted_keys)?;
    let search = Search::start(&settings.search, &settings.egress, Arc::new(StoredVectors(store.clone())))?;
    let prefer = settings.prefer.clone().unwrap_or_default();
    let catalog = Arc::new(Catalog::new(search, settings.review, prefer)?);
    let registry = Registry::start(store, catalog.clone(), pinned_keys, settings.history as usize).await?;
    let usage = Arc::new(Usage::new(registry.store.clone()));

    let probe_interval =
        settings.probe_interval.unwrap_or(Duration::from_secs(if settings.demo { 2 } else { 30 }));
    if address.ip().is_unspecified() && settings.public_url.is_none() {
        tracing::warn!("card URLs will name {local_url}; set --public-url to the address that others use");
    }
    let http = egress::tls_builder(&settings.egress)?;
    let crawler = Arc::new(Crawler::new(registry.clone(), client.clone()));
    let prober = Prober::start(registry.clone(), client.clone(), probe_interval);
    let public_url = settings.public_url.clone().unwrap_or_else(|| local_url.into());
    let guard = egress::Guard::new(&settings.egress, may_reach_loopback)?;
    let webhook_client = egress::WebhookClient::new(guard.clone());
    let mut relay = None;
    if settings.gateway.is_on() {
        registry.load_signing_keys().await.context("cannot read the key that signs identities")?;
        // A file that also serves crawls and probes may have entries for them alone.
        let file = settings.gateway.credentials_file.as_deref();
        let is_shared = file == settings.egress.credentials_file.as_deref();
        let push_hosts = Some(&settings.gateway.push_hosts).filter(|hosts| !hosts.is_off());
        let push_egress = push_hosts.map(|hosts| egress::Settings {
            egress: hosts.within(&settings.egress.egress),
            ..settings.egress.clone()
        });
        let push_guard = push_egress.map(|it| egress::Guard::new(&it, may_reach_loopback)).transpose()?;
        let parts = relay::Parts {
            settings: settings.gateway.clone(),
            registry: registry.clone(),
            max_stale: settings.access.max_stale,
            client: egress::StreamingClient::new(guard),
            credentials: egress::Credentials::watch("gateway-credentials-file", file, !is_shared)?,
            push_client: push_guard.map(egress::WebhookClient::new),
            tracer,
            counters: usage.counters.clone(),
            prober: prober.clone(),
            public_url: public_url.clone(),
            reading_needs_token: !settings.access.anonymous_read,
        };
        relay = Some(Arc::new(relay::Relay::start(parts).await.context("cannot read the gateway's key")?));
    }
    let is_discovering = !settings.kubernetes.kubernetes.is_off();
    let mut cluster = None;
    if is_discovering || settings.access.accepts_service_accounts() {
        cluster = Some(kubernetes::client().await?);
    }
    let kubernetes = cluster.as_ref().filter(|_| is_discovering).map(|cluster| {
        Discovery::start(
            &settings.kubernetes,
            cluster,
            registry.clone(),
            crawler.clone(),
            settings.crawl_interval,
        )
    });
    let app = App::new(Parts {
        gate: Gate::new(&settings.access, registry.keyring.clone(), admin_token, http, &public_url, cluster)
            .await?,
        dns: dns::start(
            &settings.dns,
            PublicCatalog::new(catalog.clone(), usage.counters.clone()),
            settings.access.anonymous_read,
            &public_url,
        )
        .await?,
        prober,
        relay: relay.clone(),
        kubernetes,
        public_url,
        registry: registry.clone(),
        crawler: crawler.clone(),
        client,
        webhook_client: webhook_client.clone(),
        usage: usage.clone(),
    });
    let limiter = Data::new(Limiter::new(settings.rate.clone()));
    Ok(Shared::new(Services {
        app: Data::new(app),
        limiter,
        registry,
        catalog,
        crawler,
        relay,
        usage,
        webhook_client,
    }))
}

/// How this machine reaches the node.
fn local_url(mut address: SocketAddr, tls: bool) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("{}://{address}", if tls { "https" } else { "http" })
}

async fn start_demo(services: &Services, admin_token: &str) -> anyhow::Result<demo::Fleet> {
    let fleet = demo::start().await?;
    services.app.set_demo_hints(fleet.hints());
    let admin = services.app.admit(Some(admin_token)).await?;
    for record in fleet.sources() {
        services.app.add_source(&admin, record).await.context("cannot crawl the demo agents on 127.0.0.1")?;
    }
    Ok(fleet)
}

/// Listens from now on, so that a signal that comes before anyone waits is not lost.
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let (mut interrupt, mut terminate) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    #[cfg(windows)]
    let (mut interrupt, mut terminate) =
        (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_close()?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
