//! Where the registry is told that a card came from.
//!
//! The registry completes a relative or listen-all address from that source. A sidecar usually reads the card over
//! loopback, which would send callers on other hosts to themselves.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use tokio::net::UdpSocket;
use url::{Host, Url};

/// `base`, with a loopback host replaced by the address from which this machine reaches the registry.
pub async fn as_others_see(base: &Url, registry: &str) -> io::Result<Url> {
    if !is_loopback(base) {
        return Ok(base.clone());
    }
    let registry = Url::parse(registry).map_err(io::Error::other)?;
    let host = registry.host_str().unwrap_or_default();
    let port = registry.port_or_known_default().unwrap_or_default();
    // Agents mostly listen on IPv4 alone.
    let peer = tokio::net::lookup_host(format!("{host}:{port}")).await?.min_by_key(|peer| peer.is_ipv6());
    let peer = peer.ok_or(io::ErrorKind::AddrNotAvailable)?;
    let any: IpAddr =
        if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    // Connecting a UDP socket picks the route, and sends nothing.
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(peer).await?;
    Ok(rebased(base, socket.local_addr()?.ip()))
}

fn rebased(base: &Url, own: IpAddr) -> Url {
    let mut source = base.clone();
    if !own.is_loopback() {
        // Only a URL that cannot have a host refuses one.
        source.set_ip_host(own).ok();
    }
    source
}

fn is_loopback(url: &Url) -> bool {
    let is_own = |ip: IpAddr| ip.is_loopback() || ip.is_unspecified();
    url.host().is_some_and(|host| match host {
        Host::Domain(name) => name.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
        Host::Ipv4(ip) => is_own(ip.into()),
        Host::Ipv6(ip) => is_own(ip.to_canonical()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_gives_way_only_to_an_address_that_others_reach() {
        for (base, own, source) in [
            ("http://localhost:9000/card.json", "10.1.2.3", "http://10.1.2.3:9000/card.json"),
            ("http://[::1]:9000/", "fd00::7", "http://[fd00::7]:9000/"),
            ("http://0.0.0.0:9000/", "10.1.2.3", "http://10.1.2.3:9000/"),
            ("http://127.0.0.2:9000/", "127.0.0.1", "http://127.0.0.2:9000/"),
        ] {
            let base = Url::parse(base).unwrap();
            assert!(is_loopback(&base));
            assert_eq!(rebased(&base, own.parse().unwrap()).as_str(), source);
        }
        assert!(!is_loopback(&Url::parse("http://localhost.corp.example/").unwrap()));
    }
}
