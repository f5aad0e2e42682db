//! The gateway's call path: takes a parsed A2A call to an instance, and gives its reply or its events.
//!
//! It knows nothing of the caller's transport, so every door that calls agents shares its routing, access
//! rules, limits and log.

mod address;
mod call;
mod card;
mod chain;
mod credentials;
mod declining;
mod failure;
mod headers;
mod ids;
mod limits;
mod link;
mod listing;
mod mcp_client;
mod metrics;
mod oauth;
mod progress;
mod record;
mod routing;
mod schema;
mod settings;
mod signer;
mod toolbox;
mod upstream;

use std::sync::Arc;

use futures_util::stream::BoxStream;
use http::HeaderValue;

pub use address::Address;
pub use failure::Failure;
pub use headers::{CallerHeaders, TOKEN_HEADER};
pub use settings::{Mode, Settings};

use crate::catalog::Catalog;
use crate::egress::StreamingClient;
use crate::health::Prober;
use crate::model::{AgentId, Deprecation};
use crate::protocol::a2a::{self, Call, Event, Response, Version};
use crate::usage::Counters;

/// JSON of this size is parsed off the threads that answer requests.
const LARGE_BYTES: usize = 256 << 10;

pub struct Relay {
    pub settings: Settings,
    catalog: Arc<Catalog>,
    client: StreamingClient,
    prober: Arc<Prober>,
    counters: Arc<Counters>,
    public_url: String,
    /// Whether a call needs a token, whichever agent it is for.
    pub needs_token: bool,
    signer: signer::Signer,
    credentials: credentials::Credentials,
    upstreams: upstream::Upstreams,
    open_calls: limits::OpenCalls,
    meters: metrics::Meters,
}

/// What a [`Relay`] is made of.
pub struct Parts {
    pub settings: Settings,
    pub catalog: Arc<Catalog>,
    pub client: StreamingClient,
    pub prober: Arc<Prober>,
    pub counters: Arc<Counters>,
    pub public_url: String,
    pub reading_needs_token: bool,
    /// The key that all nodes sign ids and chains with.
    pub key: Vec<u8>,
}

pub struct Request {
    pub address: Address,
    pub call: Call,
    /// The caller's version, which decides the form of an extended card.
    pub version: Version,
    pub headers: CallerHeaders,
}

pub struct Reply {
    /// The agent that took the call.
    pub agent: AgentId,
    /// That of the version which took it.
    pub deprecation: Option<Box<Deprecation>>,
    /// The extensions that the agent has activated.
    pub extensions: Option<HeaderValue>,
    pub body: Body,
}

/// Events for a call whose method streams, and else one response. Their ids are wrapped for the caller.
#[expect(clippy::large_enum_variant, reason = "nearly every reply is the large variant")]
pub enum Body {
    Response(Response),
    /// Ends after an error. Dropping it closes the connection to the agent, and cancels nothing.
    Events(BoxStream<'static, Result<Event, a2a::Error>>),
}

impl Relay {
    pub fn new(parts: Parts) -> anyhow::Result<Self> {
        let Parts { settings, catalog, client, prober, counters, public_url, reading_needs_token, key } =
            parts;
        let credentials = settings.credentials_file.as_deref().map(credentials::Credentials::load);
        Ok(Self {
            credentials: credentials.transpose()?.unwrap_or_default(),
            needs_token: reading_needs_token || settings.mode == Some(Mode::Tokens),
            signer: signer::Signer::new(&key),
            upstreams: Default::default(),
            open_calls: Default::default(),
            meters: Default::default(),
            settings,
            catalog,
            client,
            prober,
            counters,
            public_url,
        })
    }
}

/// Runs `parse`, which reads `bytes` of JSON, where it holds up no other request.
pub async fn parse_aside<T: Send + 'static>(bytes: usize, parse: impl FnOnce() -> T + Send + 'static) -> T {
    if bytes < LARGE_BYTES {
        return parse();
    }
    match tokio::task::spawn_blocking(parse).await {
        Ok(parsed) => parsed,
        Err(error) => std::panic::resume_unwind(error.into_panic()),
    }
}
