//! Rate limits per caller: a token or person, or else an address.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use actix_web::HttpRequest;

use ipnet::IpNet;
use parking_lot::Mutex;

use crate::model::{Caller, Code, Identity, Problem};

/// A caller may use up this much of its rate at once.
const BURST: Duration = Duration::from_secs(1);

#[derive(clap::Args, Clone, Debug)]
#[group(id = "rate-settings")]
pub struct Settings {
    /// Requests a second that one caller may make to this node, or `off`
    #[arg(long, env = "CALLSIGN_RATE_LIMIT", default_value = "20000", value_name = "N", value_parser = rate)]
    rate_limit: std::option::Option<NonZeroU32>,
    /// Proxies whose X-Forwarded-For header is believed: a comma list of addresses and CIDRs
    #[arg(long, env = "CALLSIGN_TRUSTED_PROXIES", value_name = "LIST", value_delimiter = ',', value_parser = network)]
    trusted_proxies: Vec<IpNet>,
}

fn rate(text: &str) -> Result<Option<NonZeroU32>, &'static str> {
    (text != "off").then(|| text.parse().map_err(|_| "use a positive number, or off")).transpose()
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(|_| "use an address or a CIDR")
}

pub struct Limiter {
    settings: Settings,
    /// For each caller, the time up to which it has used its rate.
    used_until: Mutex<HashMap<Key, Instant>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Caller(Identity),
    Address(Option<IpAddr>),
}

impl Limiter {
    pub fn new(settings: Settings) -> Self {
        Self { settings, used_until: Mutex::default() }
    }

    pub fn count(&self, request: &HttpRequest, caller: Option<&Caller>) -> Result<(), Problem> {
        let Some(rate) = self.settings.rate_limit else { return Ok(()) };
        let key = caller.map_or_else(
            || Key::Address(self.client(request)),
            |caller| Key::Caller(caller.identity.clone()),
        );
        let now = Instant::now();
        let mut used_until = self.used_until.lock();
        let used = used_until.entry(key).or_insert(now);
        let next = now.max(*used) + Duration::from_secs(1) / rate.get();
        if next > now + BURST {
            let detail =
                format!("More than {rate} requests a second came from you (`rate-limit`). Slow down.");
            return Err(Problem::new(Code::RATE_LIMITED, detail));
        }
        *used = next;
        Ok(())
    }

    /// Forgets the callers who have their whole burst again.
    pub fn tidy(&self) {
        let now = Instant::now();
        self.used_until.lock().retain(|_, used| *used > now);
    }

    /// The nearest address that is not a trusted proxy's. Anything before it is the client's own claim.
    fn client(&self, request: &HttpRequest) -> Option<IpAddr> {
        let mut client = request.peer_addr()?.ip().to_canonical();
        let lines = request.headers().get_all("x-forwarded-for").filter_map(|line| line.to_str().ok());
        let hops: Vec<&str> = lines.flat_map(|line| line.split(',')).map(str::trim).collect();
        for hop in hops.into_iter().rev() {
            let address = hop.parse().or_else(|_| hop.parse::<SocketAddr>().map(|socket| socket.ip()));
            match address {
                Ok(address) if self.settings.trusted_proxies.iter().any(|proxy| proxy.contains(&client)) => {
                    client = address.to_canonical();
                }
                _ => break,
            }
        }
        Some(client)
    }
}
