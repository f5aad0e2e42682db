//! The records that describe one endpoint.

use std::net::{IpAddr, SocketAddr};

use hickory_proto::rr::RecordType;
use url::{Host, Url};

use super::names::{Zone, put_host};
use super::response::{RECORD_OVERHEAD, Response, put_string};
use super::text;
use crate::app::Target;

/// All are equal: the order is the catalog's.
const PRIORITY: u16 = 1;
const WEIGHT: u16 = 1;
const MOST_HINTS: usize = 8;

// The keys of SVCB parameters, in the order in which they have to be written.
const MANDATORY: u16 = 0;
const ALPN: u16 = 1;
const PORT: u16 = 3;
const IPV4_HINT: u16 = 4;
const IPV6_HINT: u16 = 6;

/// Writes records of one type.
pub struct Records<'a> {
    zone: &'a Zone,
    kind: RecordType,
    data: Vec<u8>,
}

impl<'a> Records<'a> {
    pub fn new(zone: &'a Zone, kind: RecordType) -> Self {
        Self { zone, kind, data: Vec::with_capacity(256) }
    }

    /// Of one record, on the small side.
    pub fn usual_size(&self) -> usize {
        RECORD_OVERHEAD
            + match self.kind {
                RecordType::A => 4,
                RecordType::AAAA => 16,
                RecordType::SRV => 32,
                _ => 48,
            }
    }

    /// An endpoint whose host DNS cannot carry has only its TXT record.
    pub fn add(&mut self, target: &Target, response: &mut Response) {
        self.data.clear();
        if self.kind == RecordType::TXT {
            text::describe(&mut self.data, target);
            return response.answer(self.kind, &self.data);
        }
        let Some(place) = Place::of(&target.endpoint().interface.url) else { return };
        let probed;
        let addresses = match &place.host {
            Site::Address(address) => std::slice::from_ref(address),
            Site::Name(_) => {
                probed = target.instance.addresses(&target.endpoint());
                &probed
            }
        };
        match (self.kind, place.port) {
            (RecordType::SRV, Some(port)) => {
                self.data.extend([PRIORITY, WEIGHT, port].into_iter().flat_map(u16::to_be_bytes));
                self.point_at(&place.host, response, |_| {});
            }
            (RecordType::SVCB, Some(port)) => {
                self.data.extend(PRIORITY.to_be_bytes());
                let protocol = target.agent.record.kind.as_str();
                self.point_at(&place.host, response, |data| put_parameters(data, protocol, port, addresses));
            }
            _ => addresses.iter().for_each(|address| match (self.kind, address) {
                (RecordType::A, IpAddr::V4(ip)) => response.answer(self.kind, &ip.octets()),
                (RecordType::AAAA, IpAddr::V6(ip)) => response.answer(self.kind, &ip.octets()),
                _ => {}
            }),
        }
    }

    /// Ends the record with its target and what follows that, and adds it.
    fn point_at(&mut self, host: &Site, response: &mut Response, put_rest: impl FnOnce(&mut Vec<u8>)) {
        let at = self.data.len();
        let glue = match host {
            Site::Address(address) => {
                self.zone.put_address(&mut self.data, *address);
                Some((at, *address))
            }
            Site::Name(name) if put_host(&mut self.data, name) => None,
            Site::Name(_) => return,
        };
        put_rest(&mut self.data);
        response.answer_with_glue(self.kind, &self.data, glue);
    }
}

/// As DNS-AID has them, with the agent's protocol in `alpn`.
fn put_parameters(data: &mut Vec<u8>, protocol: &str, port: u16, addresses: &[IpAddr]) {
    let (mut alpn, mut v4, mut v6) = (Vec::new(), Vec::new(), Vec::new());
    put_string(&mut alpn, protocol.as_bytes());
    for address in addresses.iter().take(MOST_HINTS) {
        match address {
            IpAddr::V4(ip) => v4.extend(ip.octets()),
            IpAddr::V6(ip) => v6.extend(ip.octets()),
        }
    }
    let (mandatory, port) = ([ALPN, PORT].map(u16::to_be_bytes), port.to_be_bytes());
    let parameters: [(u16, &[u8]); 5] = [
        (MANDATORY, mandatory.as_flattened()),
        (ALPN, &alpn),
        (PORT, &port),
        (IPV4_HINT, &v4),
        (IPV6_HINT, &v6),
    ];
    for (key, value) in parameters.into_iter().filter(|(_, value)| !value.is_empty()) {
        data.extend([key, value.len() as u16].into_iter().flat_map(u16::to_be_bytes));
        data.extend(value);
    }
}

enum Site {
    Address(IpAddr),
    Name(String),
}

/// Where an endpoint's URL leads.
struct Place {
    host: Site,
    /// A custom scheme has no default.
    port: Option<u16>,
}

impl Place {
    fn of(url: &str) -> Option<Self> {
        // A gRPC endpoint may be a bare host and port.
        let (scheme, rest) = url.split_once("://").unwrap_or(("grpc", url));
        // The usual form in a fleet, read without an allocation.
        if let Ok(socket) = rest.split('/').next()?.parse::<SocketAddr>() {
            return Some(Self { host: Site::Address(socket.ip().to_canonical()), port: Some(socket.port()) });
        }
        // Hosts are brought to ASCII, and addresses recognised, only under the web's own schemes.
        let (url, has_default_port) = match &*scheme.to_ascii_lowercase() {
            "http" | "https" | "ws" | "wss" => (Url::parse(url).ok()?, true),
            other => (Url::parse(&format!("https://{rest}")).ok()?, other.starts_with("grpc")),
        };
        let host = match url.host()? {
            Host::Domain(name) => Site::Name(name.into()),
            Host::Ipv4(ip) => Site::Address(ip.into()),
            Host::Ipv6(ip) => Site::Address(ip.to_canonical()),
        };
        // The parser drops a port that is the default.
        let is_known = has_default_port || url.port().is_some() || rest.split('/').next()?.ends_with(":443");
        Some(Self { host, port: url.port_or_known_default().filter(|_| is_known) })
    }
}
