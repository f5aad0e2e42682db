//! What this node keeps about each instance that it calls: how to call it, worked out once, and how it fares.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::{Duration, Instant};

use compact_str::CompactString;
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use url::Url;

use super::chain::Chain;
use super::credentials::{Credential, Credentials, Selection};
use super::headers::{ChainHeaders, Declared};
use super::metrics::{Meter, Meters};
use super::outliers::Detector;
use super::signer::Signer;
use crate::card::{AuthKind, Binding};
use crate::catalog::Catalog;
use crate::catalog::select::is_callable;
use crate::egress;
use crate::model::{Agent, AgentId, Caller, Edition, Endpoint, Instance, InstanceId, Rank};
use crate::protocol::a2a::{Dialect, Version};

/// How long each request to an instance gets a connection of its own, after one broke before any reply.
const WITHOUT_REUSE: Duration = Duration::from_secs(300);
const BETWEEN_PROBES: Duration = Duration::from_secs(5);

/// Names an instance, as the holder of a task does.
#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    pub agent: AgentId,
    pub instance: InstanceId,
}

/// How to call one instance. It is made anew when the instance or the stored credentials change.
pub struct Upstream {
    pub owner: Owner,
    pub edition: Arc<Edition>,
    pub url: Url,
    pub uri: http::Uri,
    pub dialect: Dialect,
    /// Present for an MCP server, whose `dialect` means nothing.
    pub mcp_revision: Option<String>,
    pub tenant: Option<String>,
    pub claims_streaming: bool,
    /// Whether its probe was answered in A2A.
    pub is_confirmed: bool,
    pub needs_credentials: bool,
    pub declared: Declared,
    /// The chain of a call that no agent has delegated.
    pub first_chain: ChainHeaders,
    /// The same on every node, for rendezvous hashing.
    pub hash: u64,
    pub meter: Arc<Meter>,
    pub replica: Arc<Replica>,
    pub cluster: Arc<Cluster>,
    /// The position and the protocol version of the endpoint that it was made from.
    endpoint: (usize, CompactString),
    pub credentials: Selection,
}

/// How one instance fares. It outlasts the instance's changes.
#[derive(Default)]
pub struct Replica {
    pub open_calls: AtomicU32,
    observed: Mutex<Observed>,
}

#[derive(Default)]
struct Observed {
    /// Whether it has taken a message without a stream, and with one.
    has_taken: [bool; 2],
    broke_at: Option<Instant>,
    probed_at: Option<Instant>,
}

/// What concerns all instances of one agent.
#[derive(Default)]
pub struct Cluster {
    pub detector: Mutex<Detector>,
    /// For a version of the agent, the method that it seems to lack: true for the stream.
    lacking: Mutex<HashMap<String, bool>>,
}

impl Upstream {
    /// The stored credential for `caller`'s calls here. A call that brings its own does not use it.
    pub fn credential(&self, caller: &Caller) -> Option<&Credential> {
        self.credentials.serving(caller)
    }

    /// Whether messages should not go by this method: a stream, or a plain send.
    pub fn avoids(&self, streams: bool) -> bool {
        !self.has_taken(streams) && self.cluster.lacking.lock().get(self.version()) == Some(&streams)
    }

    /// Notes a reply that reads as a refusal of the method. False if the instance is known to have that method.
    pub fn avoid(&self, streams: bool) -> bool {
        if self.has_taken(streams) {
            return false;
        }
        self.cluster.lacking.lock().insert(self.version().into(), streams);
        true
    }

    pub fn note_taken(&self, streams: bool) {
        self.replica.observed.lock().has_taken[usize::from(streams)] = true;
    }

    fn has_taken(&self, streams: bool) -> bool {
        self.replica.observed.lock().has_taken[usize::from(streams)]
    }

    fn version(&self) -> &str {
        &self.edition.card.version
    }

    fn is_made_from(&self, instance: &Instance, endpoint: &Endpoint) -> bool {
        Arc::ptr_eq(&self.edition, &instance.edition)
            && (self.endpoint.0, self.endpoint.1.as_str()) == (endpoint.position, endpoint.protocol_version())
            && self.is_confirmed == (endpoint.rank == Rank::Confirmed)
    }

    /// Another card or address is another program, which starts with a clean record.
    fn forget_record(&self) {
        *self.replica.observed.lock() = Observed::default();
        self.cluster.lacking.lock().remove(self.version());
        self.cluster.detector.lock().forget(&self.owner.instance);
    }
}

impl Replica {
    pub fn reuses_connections(&self) -> bool {
        self.observed.lock().broke_at.is_none_or(|at| at.elapsed() >= WITHOUT_REUSE)
    }

    pub fn stop_reusing_connections(&self) {
        self.observed.lock().broke_at = Some(Instant::now());
    }

    /// Whether a failure may start a probe now, which it then has to.
    pub fn may_probe(&self) -> bool {
        let probed_at = &mut self.observed.lock().probed_at;
        let is_due = probed_at.is_none_or(|at| at.elapsed() >= BETWEEN_PROBES);
        if is_due {
            *probed_at = Some(Instant::now());
        }
        is_due
    }
}

/// `None` for an interface that the gateway does not speak.
fn dialect(endpoint: &Endpoint) -> Option<Dialect> {
    let version = Version::of(endpoint.protocol_version()).unwrap_or(Version::V1);
    match endpoint.interface.binding {
        _ if !endpoint.interface.url.get(..4).is_some_and(|scheme| scheme.eq_ignore_ascii_case("http")) => {
            None
        }
        Binding::JsonRpc => Some(Dialect::json_rpc(version)),
        Binding::HttpJson => Some(Dialect::rest(version)),
        Binding::Mcp if endpoint.is_main => Some(Dialect::Rpc1),
        Binding::Grpc | Binding::Mcp | Binding::Other(_) => None,
    }
}

/// The upstreams of a node, by agent and instance id.
pub struct Upstreams {
    pub credentials: Credentials,
    pub meters: Meters,
    catalog: Arc<Catalog>,
    signer: Arc<Signer>,
    table: RwLock<Table>,
}

type ByInstance = HashMap<InstanceId, Arc<Upstream>>;

#[derive(Default)]
struct Table {
    agents: HashMap<AgentId, (Arc<Cluster>, ByInstance)>,
    /// How many more instances may be added before those that have gone are dropped.
    until_sweep: usize,
}

impl Upstreams {
    pub fn new(catalog: Arc<Catalog>, signer: Arc<Signer>, credentials: Credentials) -> Self {
        Self { credentials, meters: Meters::default(), catalog, signer, table: RwLock::default() }
    }

    /// `None` for an instance without a callable interface in JSON-RPC, HTTP+JSON or MCP.
    pub fn get(&self, agent: &Agent, instance: &Instance) -> Option<Arc<Upstream>> {
        let callable = instance.endpoints().filter(|endpoint| is_callable(agent, endpoint));
        let spoken = callable.filter_map(|endpoint| Some((endpoint, dialect(&endpoint)?)));
        // Of equally healthy interfaces, the one that can express the most.
        let loss = |dialect| Dialect::ALL.iter().position(|other| *other == dialect);
        let (endpoint, dialect) = spoken.min_by_key(|(endpoint, dialect)| {
            // SDKs disagree on how 0.3's HTTP+JSON carries a file, so it comes after any other interface that works.
            let is_lossy = *dialect == Dialect::Rest03 || endpoint.rank > Rank::Unconfirmed;
            (!endpoint.is_vetted, endpoint.is_withheld, is_lossy, endpoint.rank, loss(*dialect))
        })?;
        let known =
            self.table.read().agents.get(&agent.id).and_then(|(_, all)| all.get(instance.id()).cloned());
        known
            .filter(|known| {
                known.is_made_from(instance, &endpoint) && self.credentials.is_current(&known.credentials)
            })
            .or_else(|| self.make(&agent.id, instance, &endpoint, dialect))
    }

    /// Has every upstream made anew.
    pub fn clear(&self) {
        *self.table.write() = Table::default();
    }

    /// `None` if this node has called no instance of the agent.
    pub fn cluster(&self, agent: &AgentId) -> Option<Arc<Cluster>> {
        self.table.read().agents.get(agent).map(|(cluster, _)| cluster.clone())
    }

    fn make(
        &self,
        agent: &AgentId,
        instance: &Instance,
        endpoint: &Endpoint,
        dialect: Dialect,
    ) -> Option<Arc<Upstream>> {
        let (url, card) = (endpoint.interface.http_url()?, &instance.edition.card);
        let uri = egress::uri_of(&url).ok()?;
        let mut table = self.table.write();
        table.sweep(&self.catalog);
        let (cluster, all) = table.agents.entry(agent.clone()).or_default();
        let earlier = all.get(instance.id());
        earlier
            .filter(|it| (&it.url, &it.edition.record.digest) != (&url, &instance.edition.record.digest))
            .inspect(|it| it.forget_record());
        let upstream = Arc::new(Upstream {
            owner: Owner { agent: agent.clone(), instance: instance.id().clone() },
            edition: instance.edition.clone(),
            dialect,
            mcp_revision: (endpoint.interface.binding == Binding::Mcp)
                .then(|| endpoint.protocol_version().into()),
            tenant: endpoint.interface.tenant.as_deref().map(Into::into),
            claims_streaming: card.capabilities.streaming,
            is_confirmed: endpoint.rank == Rank::Confirmed,
            needs_credentials: !instance.edition.auth.contains(&AuthKind::None),
            declared: Declared::by(card),
            first_chain: ChainHeaders::new(&Chain::default().extended(&self.signer, agent)),
            hash: u64::from_be_bytes(self.signer.digest(&[
                b"instance",
                agent.as_str().as_bytes(),
                instance.id().as_bytes(),
            ])),
            meter: self.meters.of(agent),
            replica: earlier.map(|it| it.replica.clone()).unwrap_or_default(),
            cluster: cluster.clone(),
            endpoint: (endpoint.position, endpoint.protocol_version().into()),
            credentials: self.credentials.select(agent, &url),
            url,
            uri,
        });
        all.insert(instance.id().clone(), upstream.clone());
        Some(upstream)
    }
}

impl Table {
    /// Drops what belongs to instances that have gone, each time that the table may have doubled.
    fn sweep(&mut self, catalog: &Catalog) {
        if let Some(left) = self.until_sweep.checked_sub(1) {
            self.until_sweep = left;
            return;
        }
        let state = catalog.snapshot();
        self.agents.retain(|id, (cluster, all)| {
            let agent = state.agents.get(id.as_str());
            for (gone, _) in all.extract_if(|id, _| agent.is_none_or(|agent| agent.instance(id).is_none())) {
                cluster.detector.lock().forget(&gone);
            }
            cluster.lacking.lock().retain(|version, _| all.values().any(|it| it.version() == version));
            !all.is_empty()
        });
        self.until_sweep = self.agents.values().map(|(_, all)| all.len()).sum::<usize>() + 64;
    }
}
