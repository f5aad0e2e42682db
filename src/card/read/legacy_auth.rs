//! Auth as A2A 0.1 and home-made cards state it: names, lists and free-form objects.

use serde_json::Value;

use super::auth::MAX_SCHEMES;
use super::fields::{Reader, entries, is_blank, items, peek, peek_any, peek_text, truth, words};
use super::{schemes, secrets};
use crate::card::text::{clip, contains_any, fold, same_key};
use crate::card::{AuthKind, Code, Scheme};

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
const REQUIRED_FLAGS: &[&str] =
    &["authRequired", "requiresAuth", "authenticationRequired", "requiresAuthentication"];
/// Keys of such a statement that name its schemes.
const NAME_KEYS: &[&str] =
    &["schemes", "type", "scheme", "methods", "method", "types", "supported", "supportedSchemes"];
const REMARK_KEYS: &[&str] = &["description", "note", "notes", "required", "optional", "enabled"];

/// What one or more legacy fields say. Each scheme is an alternative.
#[derive(Default)]
pub struct Statement {
    pub schemes: Vec<Scheme>,
    says_open: bool,
    says_required: bool,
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
        for (key, value) in entries(holder) {
            let is_among = |keys: &[&str]| keys.iter().any(|known| same_key(key, known));
            if is_among(REQUIRED_FLAGS) {
                self.note_required(truth(value));
            } else if is_among(BLOCKS) {
                self.read_block(reader, value, &[]);
            } else if same_key(key, "credentials") && !is_blank(value) {
                secrets::found(reader, value);
                continue;
            } else {
                continue;
            }
            secrets::scan(reader, value);
            let is_proper = key == "authentication"
                && value["schemes"].as_array().is_some_and(|list| list.iter().all(Value::is_string));
            if !(is_01 && is_proper) {
                let message =
                    "current clients ignore this; state auth in `securitySchemes` and `securityRequirements`";
                reader.warn(Code::LegacyAuth, value, message);
            }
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
        let demands_auth = |(key, value): (&str, &Value)| {
            let is_read = BLOCKS.iter().chain(REQUIRED_FLAGS).any(|known| same_key(key, known));
            !is_read
                && is_affirmed(value)
                && contains_any(&fold(key), &["authenticat", "authoriz", "token", "credential"])
        };
        self.says_required |= self.schemes.is_empty() && entries(object).any(demands_auth);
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
            Value::Array(list) => list.iter().for_each(|item| self.read_block(reader, item, details)),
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
        let required = peek_any(object, &["required", "enabled"]).and_then(truth);
        let required = required.or(peek(object, "optional").and_then(truth).map(|optional| !optional));
        let credentials = peek(object, "credentials").filter(|value| !is_blank(value));
        let public = credentials.map(|value| secrets::public_part(value).0).unwrap_or_default();
        let details = [object, &public];
        if details.into_iter().any(is_oversized) {
            self.says_required = true;
            return;
        }

        let mut names = NAME_KEYS.iter().filter_map(|key| peek(object, key)).filter(|names| !is_blank(names));
        let first = names.next();
        match first {
            Some(map @ Value::Object(_)) if peek_any(map, NAME_KEYS).is_none() => {
                for (name, value) in entries(map).take(MAX_SCHEMES + 1) {
                    let scheme = schemes::definition(reader, name, value);
                    self.says_open |= scheme.is_none() || schemes::kind_of(name) == AuthKind::None;
                    self.schemes.extend(scheme);
                }
            }
            Some(names) => self.read_block(reader, names, &details),
            None => self.read_keyed(reader, object),
        }
        let says_more = |(key, value): (&str, &Value)| is_affirmed(value) && !REMARK_KEYS.contains(&key);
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
            is_affirmed(value) && !matches!(schemes::kind_of(key), AuthKind::Other | AuthKind::None)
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
        if word.is_empty()
            || self.schemes.len() > MAX_SCHEMES
            || self.schemes.iter().any(|known| known.name == name)
        {
            return;
        }
        let own = details.iter().find_map(|holder| peek(holder, name)).into_iter().flat_map(items).take(1);
        let details: Vec<_> = own.chain(details.iter().copied()).collect();
        let word =
            if kind == AuthKind::Other { word.split_whitespace().next().unwrap_or(word) } else { word };
        // Where 0.1 has no proper keys for details, none can be misspelled.
        let mut inner = Reader::default();
        let mechanism = schemes::mechanism(&mut inner, place, word, &details);
        reader.adopt(inner, place, &[Code::OtherAuth, Code::IncompleteAuth, Code::PossibleSecret]);
        match mechanism {
            Some(mechanism) => {
                self.schemes.push(Scheme { name: name.into(), description: String::new(), mechanism })
            }

            None => self.says_required = true,
        }
    }
}

fn is_oversized(object: &Value) -> bool {
    object.as_object().is_some_and(|fields| fields.len() > MAX_KEYS)
}

fn is_affirmed(value: &Value) -> bool {
    let says_none = words(value)
        .is_some_and(|word| schemes::kind_of(word) == AuthKind::None || word.starts_with("optional"));
    !is_blank(value) && !says_none && truth(peek(value, "enabled").unwrap_or(value)) != Some(false)
}
