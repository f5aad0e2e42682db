//! Judging one address: making it absolute where the source allows, and refusing to guess.

use std::net::IpAddr;

use serde_json::Value;
use url::{Host, Url};

use super::fields::{Reader, words};
use super::secrets;
use crate::card::text::{contains_any, fold};
use crate::card::{Binding, Code};

const MAX_LENGTH: usize = 2048;
/// Schemes that only a custom binding can use.
const CUSTOM_SCHEMES: &[&str] = &["ws", "wss", "mqtt", "mqtts", "amqp", "amqps", "nats", "kafka", "slim"];
const CODE_HOSTS: &[&str] = &["github.com", "gitlab.com", "bitbucket.org", "raw.githubusercontent.com"];
const SECRET_PARAMETERS: &[&str] =
    &["apikey", "xapikey", "token", "accesstoken", "authtoken", "secret", "clientsecret", "password"];
const NOT_A_URL: &str = "is not a full URL; write one such as `https://agent.example/a2a`";

pub struct Address {
    pub url: String,
    pub foreign_loopback: bool,
    /// It held a credential, which was removed.
    pub had_credentials: bool,
}

/// The error ends a sentence that starts with "the address".
pub fn resolve(
    reader: &mut Reader,
    place: &Value,
    binding: &Binding,
    source: Option<&Url>,
) -> Result<Address, &'static str> {
    let written = words(place).ok_or("is empty or not a string; write the URL at which the agent answers")?;
    if is_placeholder(written) {
        return Err("is an unfilled placeholder; write the URL at which the agent answers");
    }
    if written.len() > MAX_LENGTH || has_stray_characters(written) {
        return Err(NOT_A_URL);
    }
    let is_bare = *binding == Binding::Grpc && is_host_and_port(written);
    let mut changed = false;
    let mut url = if is_bare {
        Url::parse(&format!("grpc://{written}")).map_err(|_| NOT_A_URL)?
    } else if is_relative(written) {
        let base = source
            .ok_or("is relative, and the card's source is unknown; write the full URL, or give the source")?;
        reader.warn(
            Code::RelativeAddress,
            place,
            "this was resolved against the card's source; write the full URL",
        );
        changed = true;
        let mut url = base.join(written).map_err(|_| NOT_A_URL)?;
        remove_user(&mut url);
        url
    } else {
        Url::parse(written).ok().filter(|_| written.contains("://")).ok_or(NOT_A_URL)?
    };
    if !url.has_host() || !suits(url.scheme(), binding) {
        return Err("has a scheme that its binding cannot use; write an http or https URL");
    }
    let had_credentials = remove_credentials(&mut url);
    if had_credentials {
        secrets::found(reader, place);
    }
    changed |= had_credentials | replace_listen_address(reader, place, &mut url, source);

    let foreign_loopback = is_loopback(&url) && source.is_some_and(|source| !is_loopback(source));
    if foreign_loopback {
        let message = "this loopback address came from another host, so it is never handed out; \
                       write the address at which others reach the agent, or give that as `endpoint`";
        reader.warn(Code::ForeignLoopback, place, message);
    } else if let Some(doubt) = doubt(&url, binding, source) {
        reader.warn(Code::SuspectAddress, place, doubt);
    }
    let url = match (changed, is_bare) {
        (false, _) => written.to_owned(),
        (true, false) => url.into(),
        (true, true) => url.authority().to_owned(),
    };
    Ok(Address { url, foreign_loopback, had_credentials })
}

/// An absolute http or https URL, without any credential.
pub fn web_link(reader: &mut Reader, place: &Value, text: &str) -> Option<String> {
    if text.len() > MAX_LENGTH || has_stray_characters(text) || !text.contains("://") {
        return None;
    }
    let mut url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    if remove_credentials(&mut url) {
        secrets::found(reader, place);
        return Some(url.into());
    }
    Some(text.to_owned())
}

fn has_stray_characters(text: &str) -> bool {
    text.contains(|c: char| c.is_whitespace() || c.is_control() || matches!(c, '\\' | '"'))
}

fn is_placeholder(text: &str) -> bool {
    text.contains(['{', '}', '<', '>'])
        || text.starts_with('$')
        || contains_any(
            text,
            &["://$", ":$", "YOUR_", "YOUR-", "://your_", "REPLACE_", "CHANGE_ME", "CHANGEME", "%7B"],
        )
}

fn is_host_and_port(text: &str) -> bool {
    !text.contains('/') && text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
}

/// A path. A bare word, `n/a`, `jsonrpc/2.0`, a host without a scheme and a path on somebody's disk are not.
fn is_relative(text: &str) -> bool {
    let is_path_step =
        |step: &str| step.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-');
    let is_on_disk = ["/Users/", "/home/", "/tmp/"].iter().any(|folder| text.starts_with(folder));
    let Some((first, rest)) = text.split_once('/') else { return false };
    let is_word =
        text == "n/a" || (!rest.is_empty() && rest.bytes().all(|b| b.is_ascii_digit() || b == b'.'));
    !is_on_disk
        && (matches!(first, "" | "." | "..") || (is_path_step(first) && first != "localhost" && !is_word))
}

fn suits(scheme: &str, binding: &Binding) -> bool {
    match (scheme, binding) {
        ("http" | "https", _) | ("grpc" | "grpcs", Binding::Grpc) => true,
        (_, Binding::Other(_)) => CUSTOM_SCHEMES.contains(&scheme),
        _ => false,
    }
}

fn remove_credentials(url: &mut Url) -> bool {
    let is_secret = |pair: &&str| {
        pair.split_once('=').is_some_and(|(name, _)| SECRET_PARAMETERS.contains(&fold(name).as_str()))
    };
    let query = url.query().unwrap_or_default().to_owned();
    let (secret, rest): (Vec<_>, Vec<_>) = query.split('&').partition(is_secret);
    if !secret.is_empty() {
        url.set_query((!rest.is_empty()).then_some(&rest.join("&")).map(String::as_str));
    }
    remove_user(url) || !secret.is_empty()
}

fn remove_user(url: &mut Url) -> bool {
    let had_any = !url.username().is_empty() || url.password().is_some();
    had_any && url.set_password(None).and_then(|()| url.set_username("")).is_ok()
}

fn replace_listen_address(reader: &mut Reader, place: &Value, url: &mut Url, source: Option<&Url>) -> bool {
    if !ip(url).is_some_and(|ip| ip.is_unspecified()) {
        return false;
    }
    let replaced = source.and_then(Url::host_str).is_some_and(|host| url.set_host(Some(host)).is_ok());
    let effect = if replaced { "the source's host was put in its place" } else { "callers cannot reach it" };
    let message = format_args!("this is an address to listen on, so {effect}; write the agent's host");
    reader.warn(Code::ListenAddress, place, message);
    replaced
}

fn ip(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Ipv4(ip) => Some(ip.into()),
        Host::Ipv6(ip) => Some(ip.to_canonical()),
        // Under a scheme such as `grpc`, the parser leaves an IPv4 address as text.
        Host::Domain(name) => name.parse().ok(),
    }
}

fn domain(url: &Url) -> String {
    url.host_str().unwrap_or_default().trim_end_matches('.').to_ascii_lowercase()
}

fn is_under(host: &str, parents: &[&str]) -> bool {
    parents
        .iter()
        .filter_map(|parent| host.strip_suffix(parent))
        .any(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// Whether the host is `localhost`, or a loopback or listen-all address.
pub fn is_loopback(url: &Url) -> bool {
    ip(url)
        .map_or_else(|| is_under(&domain(url), &["localhost"]), |ip| ip.is_loopback() || ip.is_unspecified())
}

fn is_public(url: &Url) -> bool {
    let is_private = match ip(url) {
        Some(IpAddr::V4(ip)) => ip.is_private() || ip.is_link_local(),
        Some(IpAddr::V6(ip)) => ip.is_unique_local() || ip.is_unicast_link_local(),
        None => {
            let host = domain(url);
            !host.contains('.')
                || is_under(&host, &["local", "internal", "lan", "svc", "test", "consul", "home.arpa"])
        }
    };
    !is_private && !is_loopback(url)
}

/// Why a well-formed address is probably not where the agent answers.
fn doubt(url: &Url, binding: &Binding, source: Option<&Url>) -> Option<&'static str> {
    let (host, path) = (domain(url), url.path().trim_end_matches('/'));
    let other_source = source.filter(|source| source.host() != url.host());
    if CODE_HOSTS.contains(&host.as_str()) {
        Some("this is a page of a code repository; write the URL at which the agent answers")
    } else if path.ends_with(".json") {
        Some("this is a JSON document; write the URL at which the agent answers")
    } else if path.ends_with("/mcp") && *binding != Binding::Mcp {
        Some("this looks like an MCP endpoint; write the A2A one, or name the binding `MCP`")
    } else if host.split('.').any(|label| label.starts_with("your-")) {
        Some("this host looks like a template's; write the agent's own")
    } else if other_source.is_some() && is_under(&host, &["example.com", "example.org", "example.net"]) {
        Some("this domain is reserved for examples; write the agent's own")
    } else if other_source.is_some_and(is_public) && !is_public(url) {
        Some(
            "this host is private, but the card came from a public one; write an address that its readers can reach",
        )
    } else if url.scheme() == "http" && is_public(url) {
        Some("calls to this public host are not encrypted; use https")
    } else {
        None
    }
}
