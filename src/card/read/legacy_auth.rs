//! Auth as A2A 0.1 and home-made cards state it: names, lists and free-form objects.

use serde_json::Value;

use super::fields::{Reader, entries, is_blank, items, peek, peek_any, peek_text, truth, words};
use super::schemes::{self, MAX_SCHEMES};
use super::secrets;
use crate::card::text::{clip, contains_any, fold, has_word, same_key};
use crate::card::{AuthKind, Code, Mechanism, Scheme};

/// Each named scheme searches its object for details, so a larger one is taken only as "auth is required".
const MAX_KEYS: usize = 256;
/// Keys that hold a statement about auth.
const BLOCKS: &[&str] = &[
    "authentication",
    "auth",
    "authSchemes",
    "authScheme",
    "authType",
    "authMethods",
    "authMethod",
    "authorization",
    "authenticationSchemes",
];
const DEMANDS: &[&str] = &["require", "requires", "required"];
const NEGATIONS: &[&str] = &["no", "none", "not", "without", "optional", "public", "open"];
/// Keys of such a statement that name its schemes.
const NAME_KEYS: &[&str] =
    &["schemes", "type", "scheme", "methods", "method", "types", "supported", "supportedSchemes"];
const REMARK_KEYS: &[&str] = &["description", "note", "notes", "required", "optional", "enabled"];

/// What one or more legacy fields say. Each scheme is an alternative.
#[derive(Default)]
pub struct Statement {
    pub schemes: Vec<Scheme>,
    says_open: bool,
    pub says_required: bool,
}

impl Statement {
    pub fn admits_anybody(&self) -> bool {
        self.says_open && !self.says_required
    }

    /// The schemes, with a stand-in where auth is required and none is named.
    pub fn into_schemes(mut self) -> Vec<Scheme> {
        if self.says_required && self.schemes.is_empty() {
            self.schemes.push(schemes::unspecified("auth"));
        }
        self.schemes
    }

    /// Reads every legacy field of a card, an endpoint or a skill. `is_01` allows 0.1's own `authentication`.
    pub fn read_fields(&mut self, reader: &mut Reader, holder: &Value, is_01: bool) {
        self.read_demands(reader, holder);
        for (key, value) in entries(holder) {
            if is_block(key) {
                let was_open = self.says_open;
                self.read_block(reader, value, &[]);
                // Beside authentication, `authorization: none` only says that there are no roles.
                self.says_open &= was_open || !same_key(key, "authorization");
                let is_proper = key == "authentication"
                    && value["schemes"].as_array().is_some_and(|list| list.iter().all(Value::is_string));
                if is_01 && is_proper { secrets::scan(reader, value) } else { note_legacy(reader, value) }
            } else if same_key(key, "credentials") && !is_blank(value) {
                secrets::found(reader, value);
            }
        }
    }

    /// Reads a `credentials` field that stands alone. It may hold a secret, so none of its words is kept.
    pub fn read_credentials(&mut self, reader: &mut Reader, value: &Value) {
        if !is_affirmed(value) || peek(value, "required").and_then(truth) == Some(false) {
            return;
        }
        let public = secrets::public_part(value).0;
        let named = peek_text(value, NAME_KEYS).into_iter().chain(entries(value).map(|(key, _)| key));
        let kind =
            named.filter(|word| names_a_scheme(word)).map(|word| schemes::kind_of(word).as_str()).next();
        if let Some(word) = kind.or(schemes::implied_type(&public)) {
            self.add(reader, value, word, &[&public]);
        }
        self.says_required = true;
    }

    /// Reads keys such as `auth_required` and `requiresApiKey`.
    pub fn read_demands(&mut self, reader: &mut Reader, holder: &Value) {
        for (key, value) in entries(holder) {
            match demanded(key) {
                None => continue,
                Some(AuthKind::Other) => {
                    self.read_block(reader, value, &[]);
                    self.says_required |= is_affirmed(value);
                }
                Some(kind) if is_affirmed(value) => {
                    self.add(reader, value, kind.as_str(), &[holder]);
                    self.says_required = true;
                }
                Some(_) => {}
            }
            note_legacy(reader, value);
        }
    }

    /// Reads a map of addresses, in which `auth` may as well be the address at which to sign in.
    pub fn read_beside_addresses(&mut self, reader: &mut Reader, container: &Value) {
        self.read_demands(reader, container);
        let is_address = |value: &Value| {
            words(peek_any(value, &["url", "path"]).unwrap_or(value)).is_some_and(|text| text.contains('/'))
        };
        for (_, value) in entries(container).filter(|(key, value)| is_block(key) && !is_address(value)) {
            self.read_block(reader, value, &[]);
            note_legacy(reader, value);
        }
    }

    /// Reads a `security` object, which is as often about TLS or CORS as about auth.
    pub fn read_free_form(&mut self, reader: &mut Reader, object: &Value) {
        self.read_fields(reader, object, false);
        if is_oversized(object)
            || peek_any(object, NAME_KEYS).is_some()
            || peek(object, "required").and_then(truth) == Some(true)
        {
            return self.read_block(reader, object, &[]);
        }
        self.read_keyed(reader, object);
        let unread = || {
            let is_read = |key: &str| is_block(key) || demanded(key).is_some();
            entries(object).filter(move |(key, value)| !is_read(key) && is_affirmed(value))
        };
        let is_definition = |value: &Value| {
            peek_text(value, &["type"]).is_some_and(|word| word == "http" || names_a_scheme(word))
        };
        if self.schemes.is_empty() {
            for (name, value) in unread().filter(|(_, value)| is_definition(value)) {
                self.schemes.extend(schemes::definition(reader, name, value));
            }
        }
        let is_about_auth = |key: &str| {
            has_word(key, &["auth", "x402", "hmac"])
                || contains_any(&fold(key), &["authenticat", "authoriz", "token", "credential"])
        };
        self.says_required |= self.schemes.is_empty() && unread().any(|(key, _)| is_about_auth(key));
    }

    fn note_required(&mut self, required: Option<bool>) {
        self.says_required |= required == Some(true);
        self.says_open |= required == Some(false);
    }

    /// `details` are the enclosing objects, which may hold a named scheme's URLs or header.
    pub fn read_block(&mut self, reader: &mut Reader, value: &Value, details: &[&Value]) {
        // One past the limit is enough for the card to be refused.
        if self.schemes.len() > MAX_SCHEMES || is_blank(value) {
            return;
        }
        match value {
            Value::Array(list) => {
                let is_optional = |item: &Value| peek(item, "required").and_then(truth) == Some(false);
                let are_all_optional = list.iter().all(is_optional);
                for item in list.iter().filter(|item| !is_switched_off(item)) {
                    let (was_open, before) = (self.says_open, self.schemes.len());
                    self.read_block(reader, item, details);
                    // One optional scheme does not make its neighbours optional.
                    if is_optional(item) && !are_all_optional && self.schemes.len() > before {
                        self.says_open = was_open;
                    }
                }
            }
            Value::Object(_) => self.read_object(reader, value),
            Value::String(text) if truth(value).is_none() => {
                for word in text.split([',', '|']).flat_map(|part| part.split(" or ")) {
                    self.add(reader, value, word.trim(), details);
                }
            }
            _ => self.note_required(truth(value)),
        }
    }

    fn read_object(&mut self, reader: &mut Reader, object: &Value) {
        let before = self.schemes.len();
        let named = peek(object, "required").filter(|value| truth(value).is_none() && is_affirmed(value));
        let required = named.map(|_| true).or(peek_any(object, &["required", "enabled"]).and_then(truth));
        let required = required.or(peek(object, "optional").and_then(truth).map(|optional| !optional));
        let credentials = peek(object, "credentials").filter(|value| !is_blank(value));
        let public = credentials.map(|value| secrets::public_part(value).0).unwrap_or_default();
        let details = [object, &public];
        if details.into_iter().any(is_oversized) {
            self.says_required = true;
            return;
        }

        let mut names = NAME_KEYS
            .iter()
            .filter_map(|key| peek(object, key))
            .filter(|names| !is_blank(names))
            .chain(named);
        let first = names.next();
        match first {
            Some(map @ Value::Object(_)) if peek_any(map, NAME_KEYS).is_none() => {
                for (name, value) in
                    entries(map).filter(|(_, value)| !is_switched_off(value)).take(MAX_SCHEMES + 1)
                {
                    let scheme = schemes::definition(reader, name, value);
                    self.says_open |= scheme.is_none() || schemes::kind_of(name) == AuthKind::None;
                    self.schemes.extend(scheme);
                }
            }
            Some(names) => self.read_block(reader, names, &details),
            None => self.read_keyed(reader, object),
        }
        let says_more = |(key, value): (&str, &Value)| {
            is_affirmed(value) && (!REMARK_KEYS.contains(&key) || words(value).is_some_and(asks_for_a_scheme))
        };
        if first.is_none() && self.schemes.len() == before {
            if let Some(word) =
                details.into_iter().find_map(schemes::implied_type).or(peek_text(object, &["name"]))
            {
                self.add(reader, object, word, &details);
            } else if required != Some(false) && entries(object).any(says_more) {
                self.says_required = true;
            }
        }
        // `type: none` beside a list of real methods must not hide them.
        if self.schemes.len() == before {
            names.for_each(|names| self.read_block(reader, names, &details));
        }
        if let ([scheme], Some(text)) = (&mut self.schemes[before..], peek_text(object, &["description"])) {
            scheme.description = text.to_owned();
        }
        self.note_required(required);
    }

    /// Reads keys that are themselves the names of schemes, as in `{"oauth2": {…}}`.
    fn read_keyed(&mut self, reader: &mut Reader, object: &Value) {
        let is_scheme = |(key, value): &(&str, &Value)| {
            (is_affirmed(value) || (value.is_object() && is_blank(value))) && names_a_scheme(key)
        };
        for (key, value) in entries(object).filter(is_scheme) {
            self.add(reader, value, key, &[object]);
        }
    }

    fn add(&mut self, reader: &mut Reader, place: &Value, word: &str, details: &[&Value]) {
        let kind = schemes::kind_of(word);
        if kind == AuthKind::None {
            self.says_open = true;
            return;
        }
        // Prose or a header line may quote a token, so only a single word serves as the scheme's name.
        let is_word = secrets::is_parameter_name(word);
        if !is_word && matches!(kind, AuthKind::Bearer | AuthKind::Basic | AuthKind::ApiKey) {
            secrets::found(reader, place);
        }
        let name = if is_word { clip(word, 64) } else { kind.as_str() };
        let is_repeat = self.schemes.iter().any(|known| known.name == name);
        // Two keys in two headers have one word for both.
        if word.is_empty() || self.schemes.len() > MAX_SCHEMES || (is_repeat && kind != AuthKind::ApiKey) {
            return;
        }
        let own = details.iter().find_map(|holder| peek(holder, name)).into_iter().flat_map(items).take(1);
        let details: Vec<_> = own.chain(details.iter().copied()).collect();
        let word = if kind == AuthKind::Other { without_value(reader, place, word) } else { word };
        // Where 0.1 has no proper keys for details, none can be misspelled.
        let mut inner = Reader::default();
        let mechanism = schemes::mechanism(&mut inner, place, word, &details);
        reader.adopt(inner, place, &[Code::OtherAuth, Code::IncompleteAuth, Code::PossibleSecret]);
        let adds_nothing = |mechanism: &Mechanism| {
            matches!(mechanism, Mechanism::ApiKey { name: None, .. })
                || self.schemes.iter().any(|known| known.mechanism == *mechanism)
        };
        match mechanism {
            Some(mechanism) if is_repeat && adds_nothing(&mechanism) => {}
            Some(mechanism) => {
                self.schemes.push(Scheme { name: name.into(), description: String::new(), mechanism })
            }
            None => self.says_required = true,
        }
    }
}

fn note_legacy(reader: &mut Reader, value: &Value) {
    secrets::scan(reader, value);
    let message = "current clients ignore this; state auth in `securitySchemes` and `securityRequirements`";
    reader.warn(Code::LegacyAuth, value, message);
}

/// The first word, less what follows a `:` or `=` in it. A URI is a name as a whole.
fn without_value<'a>(reader: &mut Reader, place: &Value, text: &'a str) -> &'a str {
    let word = text.split_whitespace().next().unwrap_or(text);
    let is_uri = word.contains("://") || word.starts_with("did:") || word.starts_with("urn:");
    let Some((name, _)) = word.split_once([':', '=']).filter(|_| !is_uri) else { return word };
    secrets::found(reader, place);
    name
}

fn is_block(key: &str) -> bool {
    BLOCKS.iter().any(|known| same_key(key, known))
}

/// What a key says is required. `Other` stands for auth of any kind.
fn demanded(key: &str) -> Option<AuthKind> {
    // Every key of every card comes here, and few have this letter.
    key.bytes().find(|byte| byte.eq_ignore_ascii_case(&b'q'))?;
    let folded = Some(fold(key)).filter(|folded| folded.contains("require"))?;
    let rest = |demand: &&str| [folded.strip_prefix(demand), folded.strip_suffix(demand)];
    DEMANDS.iter().flat_map(rest).flatten().find_map(|what| match what {
        "auth" | "authentication" => Some(AuthKind::Other),
        "apikey" | "bearer" | "bearertoken" | "oauth" | "oauth2" | "mtls" => Some(schemes::kind_of(what)),
        _ => None,
    })
}

fn names_a_scheme(text: &str) -> bool {
    !matches!(schemes::kind_of(text), AuthKind::Other | AuthKind::None)
}

/// Whether prose such as "Send a bearer token" names a scheme, and does not wave it away.
fn asks_for_a_scheme(text: &str) -> bool {
    names_a_scheme(text) && !has_word(text, NEGATIONS)
}

fn is_switched_off(value: &Value) -> bool {
    peek(value, "enabled").and_then(truth) == Some(false) || *value == false
}

fn is_oversized(object: &Value) -> bool {
    object.as_object().is_some_and(|fields| fields.len() > MAX_KEYS)
}

fn is_affirmed(value: &Value) -> bool {
    let says_none = words(value)
        .is_some_and(|word| schemes::kind_of(word) == AuthKind::None || word.starts_with("optional"));
    !is_blank(value) && !says_none && truth(peek(value, "enabled").unwrap_or(value)) != Some(false)
}
