//! Addresses that take the place of those in a card: one that its owner gave, and one that a probe found.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Code, Problem};
use crate::card::{Binding, Interface};

const MAX_LENGTH: usize = 2048;

/// Where an agent really answers, by its owner's word: an origin, or a URL with a path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EndpointUrl(Box<str>);

impl std::str::FromStr for EndpointUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "use an http or https origin such as http://10.0.0.5:9000, or a URL with a path";
        let text = text.trim();
        let url = Url::parse(text).map_err(|_| FORM)?;
        let rest = text.split_once("://").ok_or(FORM)?.1;
        if !matches!(url.scheme(), "http" | "https")
            || url.fragment().is_some()
            || url.as_str().len() > MAX_LENGTH
        {
            return Err(FORM);
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err("leave out the credentials, which would be shown to every caller");
        }
        if matches!(url.host_str(), Some("0.0.0.0" | "[::]")) {
            return Err("give the address at which callers reach the agent, not the one that it listens on");
        }
        // The parser gives every URL a path, so only the text tells an origin from the path `/`.
        let is_origin = !rest.contains(['/', '?']);
        Ok(Self(if is_origin { url.origin().ascii_serialization() } else { url.into() }.into()))
    }
}

impl EndpointUrl {
    /// Reads the field `endpoint` of a request. A bad value is not quoted back, since it may hold a password.
    pub fn from_field(text: &str) -> Result<Self, Problem> {
        text.parse().map_err(|remedy| {
            Problem::new(Code::INVALID_PARAMETER, format!("Bad `endpoint`: {remedy}."))
                .with("field", "endpoint")
        })
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// An origin moves every HTTP interface, and a URL with a path the first one. A card may list that one twice, for
    /// two versions of A2A.
    pub fn apply(&self, interfaces: &mut [Interface]) {
        let Some(first) = interfaces.first().map(|interface| interface.url.clone()) else { return };
        let is_origin = self.0.matches('/').count() == 2;
        let by_origin = is_origin && interfaces.iter().any(|interface| interface.http_url().is_some());
        for interface in interfaces {
            interface.url = match interface.http_url() {
                Some(url) if by_origin => format!("{}{}", self.0, &url[url::Position::BeforePath..]),
                _ if !by_origin && interface.url == first => self.0.to_string(),
                _ => continue,
            };
            interface.foreign_loopback = false;
        }
    }

    pub(super) fn covers(&self, url: &Url) -> bool {
        Url::parse(&self.0).is_ok_and(|own| own.origin() == url.origin())
    }
}

/// The address and binding at which a probe was answered, in place of those that the card states.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repair {
    pub url: String,
    pub binding: CompactString,
}

impl Repair {
    /// `None` if `working` is what was `stated`.
    pub fn between(stated: &Interface, working: &Interface) -> Option<Self> {
        let differs = (&stated.url, &stated.binding) != (&working.url, &working.binding);
        differs.then(|| Self { url: working.url.clone(), binding: working.binding.as_str().into() })
    }

    pub fn applied_to(&self, stated: &Interface) -> Interface {
        let binding = Binding::parse(&self.binding);
        Interface { url: self.url.clone(), binding, foreign_loopback: false, ..stated.clone() }
    }
}

/// The base URL of the server that gave the card at `card_url`: its origin and any prefix, without a final slash.
pub fn serving_base(card_url: &Url) -> String {
    let path = card_url.path();
    let prefix = (path.split_once("/.well-known/").map(|(prefix, _)| prefix))
        .or_else(|| path.strip_suffix("/v1/card"))
        // A push may name the base URL itself as its source.
        .or_else(|| path.rsplit_once('/').filter(|(_, file)| file.contains('.')).map(|(folder, _)| folder))
        .unwrap_or(path);
    format!("{}{}", card_url.origin().ascii_serialization(), prefix.trim_end_matches('/'))
}

/// Whether two URLs lead to one listening socket, as far as their text tells.
pub fn is_same_socket(a: &Url, b: &Url) -> bool {
    let is_localhost = |name: &Url, ip: &Url| {
        name.host_str() == Some("localhost") && matches!(ip.host_str(), Some("127.0.0.1" | "[::1]"))
    };
    (a.scheme(), a.port()) == (b.scheme(), b.port())
        && (a.host() == b.host() || is_localhost(a, b) || is_localhost(b, a))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_moves_every_http_interface_and_a_path_only_the_first() {
        let mixed = [
            ("http://localhost:8000/a2a?v=1", Binding::JsonRpc),
            ("http://localhost:8000/a2a?v=1", Binding::JsonRpc),
            ("http://localhost:8000/rest", Binding::HttpJson),
            ("http://localhost:50051", Binding::Grpc),
        ];
        for (endpoint, stated, expected) in [
            (
                "HTTPS://Desk.example:443",
                &mixed[1..],
                "https://desk.example/a2a?v=1 https://desk.example/rest http://localhost:50051",
            ),
            (
                "http://[fd00::1]:9/",
                &mixed[..3],
                "http://[fd00::1]:9/ http://[fd00::1]:9/ http://localhost:8000/rest",
            ),
            ("http://10.0.0.5:50051", &mixed[3..], "http://10.0.0.5:50051"),
        ] {
            let interface = |(url, binding): &(&str, Binding)| Interface {
                url: (*url).into(),
                binding: binding.clone(),
                protocol_version: "1.0".into(),
                tenant: None,
                foreign_loopback: true,
            };
            let mut interfaces: Vec<_> = stated.iter().map(interface).collect();
            endpoint.parse::<EndpointUrl>().unwrap().apply(&mut interfaces);
            assert_eq!(Vec::from_iter(interfaces.iter().map(|it| &*it.url)).join(" "), expected);
            assert!(interfaces.iter().all(|it| it.foreign_loopback == it.url.contains("localhost")));
        }
    }

    #[test]
    fn the_serving_base_is_what_precedes_the_cards_own_path() {
        for (card, base) in [
            ("http://h/.well-known/agent-card.json", "http://h"),
            ("https://h:8443/calc/.well-known/agent.json?x=1", "https://h:8443/calc"),
            ("http://h/api/.well-known/weather/agent-card.json", "http://h/api"),
            ("http://[::1]:9/engines/7/v1/card", "http://[::1]:9/engines/7"),
            ("http://h/calc/card.json", "http://h/calc"),
            ("http://h/calc/", "http://h/calc"),
        ] {
            assert_eq!(serving_base(&card.parse().unwrap()), base);
        }
    }
}
