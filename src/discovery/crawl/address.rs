//! The address of a source, as users type it and in its normal form.

use std::fmt;
use std::str::FromStr;

use url::{Position, Url};

use super::links::MAX_URL_LENGTH;

const REMEDY: &str = "give a host such as agent.example:8080, a base URL or a card's URL";

/// A host, a base URL with a path prefix, or a document's own URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    url: Url,
    /// No scheme was given. `url` then has https, and http is the second choice.
    any_scheme: bool,
}

impl Address {
    /// The URLs that this address may mean, best first.
    pub(super) fn urls(&self) -> Vec<Url> {
        let mut plain = self.url.clone();
        let has_second = self.any_scheme && plain.set_scheme("http").is_ok();
        [Some(self.url.clone()), has_second.then_some(plain)].into_iter().flatten().collect()
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.contains(|c: char| c.is_control()) {
            return Err(format!("the address holds a line break or a control character; {REMEDY}"));
        }
        if text.is_empty() || text.starts_with(['/', '\\', '.']) {
            return Err(format!("the address has no host; {REMEDY}"));
        }
        let scheme = scheme_of(text);
        if let Some(other) = scheme.as_deref().filter(|scheme| !matches!(*scheme, "http" | "https")) {
            return Err(format!("the scheme {other:?} cannot be crawled, only http and https; {REMEDY}"));
        }
        // The text stays out of these messages, since it may hold a password.
        let parse = |text: &str| {
            Url::parse(text).map_err(|error| format!("the address is not valid ({error}); {REMEDY}"))
        };
        let mut url = if scheme.is_some() { parse(text)? } else { parse(&format!("https://{text}"))? };
        if !url.username().is_empty() || url.password().is_some() {
            return Err("the address holds credentials, which would be stored and shown; remove the part \
                        before \"@\", or push the card instead"
                .into());
        }
        let mut any_scheme = scheme.is_none();
        if any_scheme {
            // A default port says which scheme is meant.
            let plain = parse(&format!("http://{text}"))?;
            any_scheme = url.port() == plain.port();
            if url.port() == Some(80) {
                url = plain;
            }
        }
        url.set_fragment(None);
        match url.query() {
            None | Some("") => {
                let path = url.path().trim_end_matches('/').to_owned();
                url.set_path(&path);
                url.set_query(None);
            }
            Some(_) => {}
        }
        if url.as_str().len() > MAX_URL_LENGTH {
            return Err(format!("the address is longer than {MAX_URL_LENGTH} characters; {REMEDY}"));
        }
        Ok(Self { url, any_scheme })
    }
}

/// Tells `file:/x` and `mailto:x` from `localhost:9000` and `user:secret@host`.
fn scheme_of(text: &str) -> Option<String> {
    let (scheme, rest) = text.split_once(':')?;
    let is_word = scheme.starts_with(|c: char| c.is_ascii_alphabetic())
        && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    let is_host =
        scheme.contains('.') || rest.starts_with(|c: char| c.is_ascii_digit()) || rest.contains('@');
    (is_word && (rest.starts_with("//") || !is_host)).then(|| scheme.to_ascii_lowercase())
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = if self.any_scheme { &self.url[Position::BeforeHost..] } else { self.url.as_str() };
        f.write_str(if self.url.query().is_none() { text.trim_end_matches('/') } else { text })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_share_a_normal_form_that_parses_back() {
        for (typed, normal) in [
            (" Agent.Example/ ", "agent.example"),
            ("localhost:9000", "localhost:9000"),
            ("10.0.0.5:8080/Team/a/", "10.0.0.5:8080/Team/a"),
            ("[::1]:9000", "[::1]:9000"),
            ("agent.example:443", "https://agent.example"),
            ("agent.example:80/a", "http://agent.example/a"),
            ("HTTPS://AGENT.example:443/#top", "https://agent.example"),
            ("http://agent.example:80/a//?", "http://agent.example/a"),
            ("agent.example/card?from=http://x/", "agent.example/card?from=http://x/"),
            ("bücher.example", "xn--bcher-kva.example"),
        ] {
            let address: Address = typed.parse().unwrap();
            assert_eq!(address.to_string(), normal);
            assert_eq!(normal.parse(), Ok(address));
        }
    }

    #[test]
    fn no_scheme_means_https_then_http() {
        let urls =
            |text: &str| Vec::from_iter(text.parse::<Address>().unwrap().urls().iter().map(Url::to_string));
        assert_eq!(urls("a.example:81/x"), ["https://a.example:81/x", "http://a.example:81/x"]);
        assert_eq!(urls("https://a.example"), ["https://a.example/"]);
    }

    #[test]
    fn refusals_name_the_cause_and_no_password() {
        for (typed, cause) in [
            ("", "no host"),
            ("./card.json", "no host"),
            ("ftp://a.example", "\"ftp\""),
            ("file:/card.json", "\"file\""),
            ("https://me:hunter2@a.example", "credentials"),
            ("me:hunter2@a.example", "credentials"),
            ("a.example:99999", "port"),
            ("a.example\nb.example", "line break"),
            ("two words", "not valid"),
        ] {
            let message = typed.parse::<Address>().unwrap_err();
            assert!(message.contains(cause) && !message.contains("hunter2"), "{typed}: {message}");
        }
    }
}
