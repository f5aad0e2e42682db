//! The interfaces of a card, from the fields that some generation defines.

use serde_json::Value;
use url::Url;

use super::address;
use super::candidate::{Candidate, default_binding};
use super::document::Document;
use super::fields::{Reader, exact, peek, words};
use super::generation::{Shape, is_date, protocol_version};
use super::stray_endpoints::{self, Stray};
use crate::card::{Binding, Code, Generation, Interface, Refusal};

const MAX_INTERFACES: usize = 32;

#[derive(Default)]
pub struct Endpoints<'a> {
    pub interfaces: Vec<Interface>,
    /// The objects behind the interfaces. Home-made cards state auth in them.
    pub entries: Vec<&'a Value>,
    pub had_credentials: bool,
    first_fault: Option<&'static str>,
}

pub fn read<'a>(
    reader: &mut Reader,
    document: &Document<'a>,
    shape: &Shape,
    source: Option<&Url>,
) -> Result<Endpoints<'a>, Refusal> {
    let mut found = Endpoints::default();
    for candidate in listed(reader, document, "supportedInterfaces", "protocolBinding") {
        if let (None, None, Some(entry)) = (&candidate.version, &shape.declared, candidate.entry) {
            reader.missing(entry, "protocolVersion", "`1.0` is assumed, so state the version");
        }
        found.add(reader, candidate, shape.declared.as_deref().unwrap_or("1.0"), source);
    }

    let legacy_version = shape.declared.as_deref().unwrap_or(match shape.generation {
        Generation::V01 if shape.is_plainly_01 => "0.1",
        Generation::V01 | Generation::V02 => "0.2",
        _ => "0.3",
    });
    let modern = found.interfaces.len();
    let root = root_url(reader, document);
    for candidate in root.into_iter().chain(listed(reader, document, "additionalInterfaces", "transport")) {
        let mut same_url = found.interfaces[..modern]
            .iter()
            .filter(|known| Some(trimmed(&known.url)) == words(candidate.url).map(trimmed))
            .peekable();
        if same_url.peek().is_none() && modern > 0 {
            let message = "1.0 clients do not see this address; list it in `supportedInterfaces`";
            reader.warn(Code::UnlistedEndpoint, candidate.url, message);
        } else if same_url.any(|known| repeats(known, &candidate.binding, shape)) {
            continue;
        }
        found.add(reader, candidate, legacy_version, source);
    }

    let preferred = document.peek("preferredTransport").and_then(words).map(Binding::parse);
    for Stray { mut candidate, is_marked_a2a, states_binding, .. } in stray_endpoints::find(document) {
        let is_known = |known: &Interface| {
            Some(trimmed(&known.url)) == words(candidate.url).map(trimmed)
                && (!states_binding || known.binding == candidate.binding)
        };
        if found.interfaces.iter().any(is_known) {
            found.entries.extend(candidate.entry);
        } else if found.interfaces.is_empty() || is_marked_a2a {
            // Beside a standard field, only an address that is marked as A2A's adds anything.
            reader.misplaced(candidate.url, "supportedInterfaces[].url");
            if let Some(preferred) =
                preferred.clone().filter(|_| found.interfaces.is_empty() && !states_binding)
            {
                candidate.binding = preferred;
            }
            found.add(reader, candidate, legacy_version, source);
        }
    }
    if found.interfaces.is_empty() {
        return Err(no_endpoint(document, found.first_fault));
    }
    found.interfaces = exact(found.interfaces);
    Ok(found)
}

fn trimmed(url: &str) -> &str {
    url.trim_end_matches('/')
}

/// Whether a 0.x field says nothing beyond an interface at the same address.
fn repeats(known: &Interface, binding: &Binding, shape: &Shape) -> bool {
    match shape.declared.as_deref() {
        Some(version) if version.starts_with("0.") => {
            known.binding == *binding && known.protocol_version.starts_with("0.")
        }
        Some(_) => known.binding == *binding,
        None => known.binding == *binding || *binding == Binding::JsonRpc,
    }
}

fn no_endpoint(document: &Document, fault: Option<&str>) -> Refusal {
    let message = match fault {
        Some(fault) => format!("the card has no usable endpoint: its address {fault}"),
        None if document.peek("port").is_some() => {
            "the card gives only a port; write the full URL in `supportedInterfaces` or `url`".to_owned()
        }
        None => {
            "the card names no endpoint; write the agent's URL in `supportedInterfaces` or `url`".to_owned()
        }
    };
    Refusal::new(Code::NoEndpoint, message)
}

fn root_url<'a>(reader: &mut Reader, document: &Document<'a>) -> Option<Candidate<'a>> {
    let url = document.field(reader, "url")?;
    let stated = document.field(reader, "preferredTransport").or_else(|| {
        let value = document.peek_any(&["protocolBinding", "transport"])?;
        Binding::parse(words(value)?).is_standard().then(|| reader.misplaced(value, "preferredTransport"))?;
        Some(value)
    });
    Some(Candidate { url, entry: None, binding: binding(reader, stated, url), version: None, tenant: None })
}

fn listed<'a>(
    reader: &mut Reader,
    document: &Document<'a>,
    key: &str,
    binding_key: &'static str,
) -> Vec<Candidate<'a>> {
    let Some(list) = document.field(reader, key) else { return Vec::new() };
    let entries = reader.list(list);
    entries.iter().filter_map(|entry| listed_entry(reader, entry, binding_key)).collect()
}

fn listed_entry<'a>(
    reader: &mut Reader,
    entry: &'a Value,
    binding_key: &'static str,
) -> Option<Candidate<'a>> {
    if entry.is_string() {
        reader.warn(Code::WrongType, entry, format_args!("write an object with `url` and `{binding_key}`"));
        return Some(Candidate {
            url: entry,
            entry: None,
            binding: binding(reader, None, entry),
            version: None,
            tenant: None,
        });
    }
    let Some(url) = reader.field_or(entry, "url", &["endpoint", "uri", "address"]) else {
        reader.missing(entry, "url", "the interface was ignored, so give its address");
        return None;
    };
    let stated =
        reader.field_or(entry, binding_key, &["protocolBinding", "transport", "binding"]).or_else(|| {
            reader.missing(entry, binding_key, "write `JSONRPC`, `HTTP+JSON` or `GRPC`");
            ["protocol", "type"].iter().filter_map(|key| peek(entry, key)).find(|value| {
                words(value).is_some_and(|name| !matches!(Binding::parse(name), Binding::Other(_)))
            })
        });
    let binding = binding(reader, stated, url);
    let version = reader
        .field(entry, "protocolVersion")
        .and_then(|value| protocol_version(reader, value, Some(&binding)));
    let tenant = reader.text_field(entry, "tenant").map(|tenant| tenant.as_ref().into());
    Some(Candidate { url, entry: Some(entry), binding, version, tenant })
}

fn binding(reader: &mut Reader, stated: Option<&Value>, url: &Value) -> Binding {
    let Some((place, name)) = stated.and_then(|value| Some((value, reader.text(value)?))) else {
        return default_binding(url);
    };
    let binding = Binding::parse(&name);
    if matches!(binding, Binding::Other(_)) {
        if !name.contains(':') {
            let message =
                "A2A clients do not know this binding; write `JSONRPC`, `HTTP+JSON`, `GRPC` or a URI";
            reader.warn(Code::UnknownBinding, place, message);
        }
    } else if name != binding.as_str() {
        reader.warn(Code::BindingSpelling, place, format_args!("spell this binding `{}`", binding.as_str()));
    }
    binding
}

impl<'a> Endpoints<'a> {
    fn add(
        &mut self,
        reader: &mut Reader,
        candidate: Candidate<'a>,
        default_version: &str,
        source: Option<&Url>,
    ) {
        if self.interfaces.len() >= MAX_INTERFACES {
            let message = format_args!("only {MAX_INTERFACES} interfaces are kept; list fewer");
            return reader.warn(Code::Truncated, candidate.url, message);
        }
        let address = match address::resolve(reader, candidate.url, &candidate.binding, source) {
            Ok(address) => address,
            Err(fault) => {
                self.first_fault.get_or_insert(fault);
                return reader.warn(
                    Code::UnusableAddress,
                    candidate.url,
                    format_args!("this was ignored, as it {fault}"),
                );
            }
        };
        // The version of an MCP endpoint at the top level says nothing about A2A interfaces beside it.
        let default_version = if is_date(default_version) && candidate.binding != Binding::Mcp {
            "0.3"
        } else {
            default_version
        };
        let interface = Interface {
            url: address.url,
            binding: candidate.binding,
            protocol_version: candidate.version.unwrap_or_else(|| default_version.into()),
            tenant: candidate.tenant,
            foreign_loopback: address.foreign_loopback,
        };
        self.had_credentials |= address.had_credentials;
        self.entries.extend(candidate.entry);
        if !self.interfaces.contains(&interface) {
            self.interfaces.push(interface);
        }
    }
}
