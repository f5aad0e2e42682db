//! The gateway's call path, a pipeline of four stages. `admit` lets a call in before its body is read, `route` chooses
//! its instances, `transport` takes requests to one of them, and `a2a` or `mcp` speaks the protocol.
//!
//! It knows nothing of the caller's transport, so every door that calls agents shares its routing, access
//! rules, limits and log.

pub mod a2a;
mod a2a_state;
mod address;
mod admit;
mod body;
mod callee;
mod chain;
mod credentials;
mod failure;
mod headers;
mod identity;
mod limits;
pub mod mcp;
mod memory;
mod metrics;
mod offload;
mod outliers;
mod record;
mod route;
mod settings;
mod signer;
mod trace;
mod transport;
mod upstream;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use opentelemetry_sdk::trace::SdkTracer;
use prometheus_client::registry::Registry as Metrics;
use tokio::sync::SetOnce;

pub use a2a::{Body, Reply, Request};
pub use address::Address;
pub use admit::Admission;
pub use failure::Failure;
pub use headers::{CallerHeaders, TOKEN_HEADER};
pub use memory::Reservation;
pub use offload::{LARGE_BYTES, Pace, offload};
pub use settings::{Mode, Settings};

use crate::catalog::Catalog;
use crate::egress::{self, StreamingClient};
use crate::health::Prober;
use crate::model::{Caller, Problem};
use crate::registry::Registry;
use crate::usage::Counters;

/// What all calls on a node share. Each stage adds its methods.
pub struct Relay {
    pub settings: settings::Settings,
    /// Whether a call needs a token, whichever agent it is for.
    pub needs_token: bool,
    registry: Arc<Registry>,
    catalog: Arc<Catalog>,
    client: StreamingClient,
    /// Absent if push notifications are off.
    push_client: Option<egress::WebhookClient>,
    a2a: a2a_state::A2aState,
    prober: Arc<Prober>,
    counters: Arc<Counters>,
    public_url: String,
    max_stale: Option<Duration>,
    signer: Arc<signer::Signer>,
    /// The id of the store that the signer's key is from.
    key_store: AtomicU64,
    assertions: identity::Assertions,
    /// Absent while traces are off.
    tracer: Option<SdkTracer>,
    upstreams: upstream::Upstreams,
    open_calls: Arc<limits::OpenCalls>,
    memory: Arc<memory::Memory>,
    /// Set when `shutdown-grace` is over.
    cut: SetOnce<()>,
}

/// What a [`Relay`] is made of.
pub struct Parts {
    pub settings: settings::Settings,
    pub registry: Arc<Registry>,
    pub client: StreamingClient,
    /// Absent if push notifications are off.
    pub push_client: Option<egress::WebhookClient>,
    pub credentials: egress::Credentials,
    pub tracer: Option<SdkTracer>,
    pub prober: Arc<Prober>,
    pub counters: Arc<Counters>,
    pub public_url: String,
    pub reading_needs_token: bool,
    pub max_stale: Option<Duration>,
}

impl Relay {
    pub async fn start(parts: Parts) -> Result<Self, Problem> {
        let Parts {
            settings,
            registry,
            client,
            push_client,
            credentials,
            tracer,
            prober,
            counters,
            public_url,
            reading_needs_token,
            max_stale,
        } = parts;
        let credentials = credentials::Credentials(credentials);
        let catalog = registry.catalog.clone();
        let key_store = catalog.revision().store.into();
        let signer = Arc::new(read_signer(&registry).await?);
        Ok(Self {
            needs_token: reading_needs_token || settings.mode == Some(Mode::Tokens),
            memory: memory::Memory::new(settings.memory).into(),
            upstreams: upstream::Upstreams::new(catalog.clone(), signer.clone(), credentials),
            assertions: identity::Assertions::new(public_url.clone()),
            tracer,
            push_client,
            a2a: Default::default(),
            open_calls: Default::default(),
            cut: SetOnce::new(),
            catalog,
            signer,
            key_store,
            settings,
            registry,
            client,
            prober,
            counters,
            public_url,
            max_stale,
        })
    }

    /// Takes up the key of a backup that was restored while this node ran, which a node that starts later would have.
    pub async fn refresh_key(&self) {
        let store = self.catalog.revision().store;
        if store != self.key_store.load(Relaxed)
            && let Ok(signer) = read_signer(&self.registry).await
        {
            self.signer.replace_with(signer);
            self.upstreams.clear();
            self.key_store.store(store, Relaxed);
        }
    }

    /// Ends every open call with an error, since the node stops.
    pub fn cut_calls(&self) {
        self.cut.set(()).ok();
    }

    /// Runs a part of a call, unless [`Self::cut_calls`] ends it.
    async fn unless_cut<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let cut = || {
            let message = "This node is stopping, and has cut the call (`shutdown-grace`). The agent may have acted, \
                           and its task may go on.";
            Err(Failure::unavailable(message.into()))
        };
        if self.cut.initialized() {
            return cut();
        }
        tokio::select! {
            biased;
            done = work => done,
            _ = self.cut.wait() => cut(),
        }
    }

    /// Adds the gateway's series, with those of the agents that `caller` may see.
    pub fn register_metrics(&self, caller: &Caller, metrics: &mut Metrics) {
        self.upstreams.meters.register(&self.catalog, caller, metrics);
        metrics::register_load(self.open_calls.streams(), self.memory.used(), metrics);
    }
}

/// All nodes sign ids and chains with one key, which the store keeps.
async fn read_signer(registry: &Registry) -> Result<signer::Signer, Problem> {
    Ok(signer::Signer::new(&registry.store.secret("gateway").await?))
}
