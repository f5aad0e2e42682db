//! A card's schemes and requirements. Where the card is unclear, the agent is not taken to be open.

use compact_str::{CompactString, format_compact};
use serde_json::Value;
use thin_vec::ThinVec;

use super::document::Document;
use super::endpoints::Endpoints;
use super::fields::{Reader, entries, exact, is_blank, items, peek, peek_any, peek_text, truth, words};
use super::generation::Shape;
use super::legacy_auth::Statement;
use super::schemes::{self, MAX_SCHEMES};
use super::{secrets, stray_endpoints};
use crate::card::{AuthKind, Code, Generation, Grant, Refusal, Requirement, Scheme, Security, Skill};

/// Mentions of a scheme, over all requirements of a card and its skills.
const MAX_GRANTS: usize = 4096;
/// The same within one list, since a caller's view repeats a scheme's details at each mention.
const MAX_GRANTS_IN_LIST: usize = 256;
const MAX_SCOPES: usize = 100;
const MAX_NAME: usize = 256;
const METADATA: [&str; 2] = ["metadata", "meta"];

pub fn read(
    reader: &mut Reader,
    document: &Document,
    shape: &Shape,
    endpoints: &Endpoints,
    skills: &mut [Skill],
    skill_entries: &[&Value],
) -> Result<Option<Box<Security>>, Refusal> {
    let mut known = Known { is_v1: shape.generation == Generation::V1, ..Known::default() };
    let definitions = document.field(reader, "securitySchemes");
    let containers = stray_endpoints::containers(document);
    let capabilities = document.peek("capabilities");
    let nooks = || endpoints.entries.iter().chain(&containers).copied().chain(capabilities);
    let nested =
        nooks().chain(document.peek("security")).filter_map(|holder| peek(holder, "securitySchemes"));
    let nested: Vec<_> = nested.inspect(|value| reader.misplaced(value, "securitySchemes")).collect();
    for value in document.all("securitySchemes").chain(nested) {
        known.define_all(reader, value)?;
    }

    let mut legacy = Statement::default();
    for holder in document.layers().chain(endpoints.entries.iter().copied()) {
        legacy.read_fields(reader, holder, shape.generation == Generation::V01);
    }
    for container in &containers {
        legacy.read_beside_addresses(reader, container);
    }
    // A flag there says what the agent supports; only a description says what it needs.
    let describes_auth =
        |flags: &&Value| peek(flags, "authentication").is_some_and(|value| truth(value).is_none());
    if let Some(capabilities) = capabilities.filter(describes_auth) {
        legacy.read_fields(reader, capabilities, false);
    } else if let Some(capabilities) = capabilities {
        legacy.read_demands(reader, capabilities);
    }
    let may_be_open = !legacy.says_required;
    let legacy_is_open = legacy.admits_anybody() && known.schemes.is_empty();
    known.merge(legacy.into_schemes())?;

    let mut requirements = Vec::new();
    for holder in document.layers().chain(endpoints.entries.iter().copied()) {
        if requirements.is_empty() {
            requirements = known.requirements(reader, holder)?;
        }
    }
    if known.schemes.is_empty() && !legacy_is_open && known.open_names.is_empty() {
        // Too much auth in such a place is no reason to refuse a card, but the agent is not open.
        (known, requirements) = stray(reader, document).unwrap_or_else(|_| {
            (Known { schemes: vec![schemes::unspecified("auth")], ..Known::default() }, Vec::new())
        });
        known.is_v1 = shape.generation == Generation::V1;
    }
    if endpoints.had_credentials && known.schemes.is_empty() {
        known.add(schemes::unspecified("auth"))?;
    }
    // A scheme that only a skill names lets nobody into the rest, unless the card names no other.
    let of_card = Some(known.schemes.len()).filter(|count| *count > 0).unwrap_or(MAX_SCHEMES);
    for (skill, entry) in skills.iter_mut().zip(skill_entries) {
        skill.security = known.requirements(reader, entry)?.into();
        let mut legacy = Statement::default();
        legacy.read_fields(reader, entry, false);
        if skill.security.is_empty() && !legacy.admits_anybody() {
            skill.security = known.merge(legacy.into_schemes())?.into();
        }
    }
    if known.schemes.is_empty() {
        skills.iter_mut().for_each(|skill| skill.security = ThinVec::new());
        return Ok(None);
    }
    if requirements.is_empty() {
        if let Some(place) = definitions.filter(|value| !is_blank(value)) {
            let message = "no requirement names these schemes, so any one of them is taken to be needed; \
                           add `securityRequirements` (1.0) or `security` (0.3), with `{}` in it if auth is optional";
            reader.warn(Code::NoRequirement, place, message);
        }
        requirements = known.schemes.iter().take(of_card).map(|scheme| sole(&scheme.name)).collect();
        if legacy_is_open || (may_be_open && !known.open_names.is_empty()) {
            requirements.push(Requirement::new());
        }
    }
    Ok(Some(Box::new(Security { schemes: exact(known.schemes), requirements: exact(requirements) })))
}

/// The auth of a card that states it only under `metadata`, or only by having `credentials`.
fn stray(reader: &mut Reader, document: &Document) -> Result<(Known, Vec<Requirement>), Refusal> {
    let (mut known, mut legacy, mut requirements) = (Known::default(), Statement::default(), Vec::new());
    let holders = Vec::from_iter(METADATA.iter().flat_map(|key| document.all(key)));
    for holder in &holders {
        if let Some(definitions) = peek(holder, "securitySchemes") {
            reader.misplaced(definitions, "securitySchemes");
            known.define_all(reader, definitions)?;
        }
        legacy.read_fields(reader, holder, false);
    }
    if legacy.schemes.is_empty() && known.schemes.is_empty() && !legacy.admits_anybody() {
        document.all("credentials").for_each(|value| legacy.read_credentials(reader, value));
    }
    let is_optional = legacy.admits_anybody() && known.schemes.is_empty();
    let mut alternatives = known.merge(legacy.into_schemes())?;
    for holder in holders {
        // Under `metadata`, a word such as "high" rates the agent, and is no scheme.
        let is_rating =
            peek_text(holder, &["security"]).is_some_and(|word| schemes::kind_of(word) == AuthKind::Other);
        if requirements.is_empty() && !is_rating {
            requirements = known.requirements(reader, holder)?;
        }
    }
    if requirements.is_empty() && is_optional && !alternatives.is_empty() {
        alternatives.push(Requirement::new());
        requirements = alternatives;
    }
    Ok((known, requirements))
}

fn sole(scheme: &str) -> Requirement {
    vec![Grant { scheme: scheme.into(), scopes: Vec::new() }]
}

/// Auth is refused rather than cut short, because dropping any of it would misstate what a call needs.
fn too_large() -> Refusal {
    let message = format!(
        "the card's auth exceeds the limits of {MAX_SCHEMES} schemes, {MAX_SCHEMES} alternatives in a list, \
         {MAX_GRANTS_IN_LIST} mentions of schemes in a list and {MAX_GRANTS} in all, {MAX_SCOPES} scopes in a mention \
         and {MAX_NAME} bytes in a scheme's name; simplify it"
    );
    Refusal::new(Code::AuthTooLarge, message)
}

/// The schemes met so far.
#[derive(Default)]
struct Known {
    schemes: Vec<Scheme>,
    /// Names of schemes whose type is "none".
    open_names: Vec<CompactString>,
    grants: usize,
    is_v1: bool,
}

impl Known {
    fn has(&self, name: &str) -> bool {
        self.schemes.iter().any(|scheme| scheme.name == name)
    }

    fn is_open(&self, name: &str) -> bool {
        self.open_names.iter().any(|open| open == name)
    }

    fn add(&mut self, scheme: Scheme) -> Result<(), Refusal> {
        if self.schemes.len() >= MAX_SCHEMES || scheme.name.len() > MAX_NAME {
            return Err(too_large());
        }
        self.schemes.push(scheme);
        Ok(())
    }

    fn unused_name(&self, name: &str) -> CompactString {
        let suffixed = (2..).map(|number| format_compact!("{name}-{number}"));
        std::iter::once(name.into()).chain(suffixed).find(|name| !self.has(name)).unwrap_or_default()
    }

    fn define_all(&mut self, reader: &mut Reader, value: &Value) -> Result<(), Refusal> {
        secrets::scan(reader, value);
        if value.is_object() && !value["type"].is_string() {
            for (name, definition) in entries(value).filter(|(_, definition)| !definition.is_null()) {
                if !self.has(name) {
                    self.define(reader, name, definition)?;
                }
            }
            return Ok(());
        }
        reader.warn(
            Code::AuthShape,
            value,
            "write the schemes as an object that maps each name to its definition",
        );
        for definition in items(value).iter().filter(|definition| !is_blank(definition)) {
            if entries(definition).next().is_some_and(|(_, inner)| inner["type"].is_string()) {
                for (name, inner) in entries(definition).filter(|(_, inner)| inner.is_object()) {
                    self.define(reader, &self.unused_name(name), inner)?;
                }
                continue;
            }
            // An API key's `name` is that of its header.
            let own_name = peek_text(definition, &["name"])
                .filter(|_| peek_any(definition, &["in", "location"]).is_none());
            let name = peek_text(definition, &["id"])
                .or(own_name)
                .or(peek_text(definition, &["scheme", "type"]))
                .or(words(definition));
            let name = name.and_then(|name| name.split_whitespace().next()).unwrap_or("auth");
            self.define(reader, &self.unused_name(name), definition)?;
        }
        Ok(())
    }

    fn define(&mut self, reader: &mut Reader, name: &str, definition: &Value) -> Result<(), Refusal> {
        if self.is_v1 && definition.get("type").is_some() {
            let message =
                "1.0 clients do not read `type`; wrap the scheme in a key such as `httpAuthSecurityScheme`";
            reader.warn(Code::AuthShape, definition, message);
        }
        match schemes::definition(reader, name, definition) {
            Some(scheme) => return self.add(scheme),
            None if self.open_names.len() >= MAX_SCHEMES => return Err(too_large()),
            None => self.open_names.push(name.into()),
        }
        Ok(())
    }

    /// Adds legacy schemes that no earlier one already describes, and gives each as an alternative.
    fn merge(&mut self, legacy: Vec<Scheme>) -> Result<Vec<Requirement>, Refusal> {
        let earlier = self.schemes.len();
        let mut alternatives = Vec::with_capacity(legacy.len());
        for mut scheme in legacy {
            let kind = scheme.mechanism.kind();
            let says_nothing_new = scheme == schemes::unspecified("auth");
            let twin = self.schemes[..earlier].iter().find(|known| {
                says_nothing_new
                    || if kind == AuthKind::Other {
                        known.name == scheme.name
                    } else {
                        known.mechanism.kind() == kind
                    }
            });
            scheme.name = twin.map_or_else(|| self.unused_name(&scheme.name), |twin| twin.name.clone());
            self.count_grant()?;
            if !alternatives.contains(&sole(&scheme.name)) {
                alternatives.push(sole(&scheme.name));
            }
            if !self.has(&scheme.name) {
                self.add(scheme)?;
            }
        }
        Ok(alternatives)
    }

    fn count_grant(&mut self) -> Result<(), Refusal> {
        self.grants += 1;
        if self.grants > MAX_GRANTS { Err(too_large()) } else { Ok(()) }
    }

    /// The alternatives that a card or a skill states. Of the two fields, the 1.0 one wins unless it alone is open.
    fn requirements(&mut self, reader: &mut Reader, holder: &Value) -> Result<Vec<Requirement>, Refusal> {
        let is_strict = |list: &[Requirement]| !list.is_empty() && !list.iter().any(Vec::is_empty);
        let modern = match reader.field(holder, "securityRequirements") {
            Some(list) => self.alternatives(reader, list, true)?,
            None => Vec::new(),
        };
        let Some(list) = reader.field(holder, "security") else { return Ok(modern) };
        if is_strict(&modern) {
            secrets::scan(reader, list);
            return Ok(modern);
        }
        if self.is_v1 {
            reader.warn(
                Code::AuthShape,
                list,
                "1.0 clients do not read `security`; write `securityRequirements`",
            );
        }
        let legacy = self.alternatives(reader, list, false)?;
        Ok(if modern.is_empty() || is_strict(&legacy) { legacy } else { modern })
    }

    fn alternatives(
        &mut self,
        reader: &mut Reader,
        list: &Value,
        wrapped: bool,
    ) -> Result<Vec<Requirement>, Refusal> {
        secrets::scan(reader, list);
        if !list.is_array() {
            reader.warn(
                Code::AuthShape,
                list,
                "write a list of requirements, each naming schemes of `securitySchemes`",
            );
        }
        if items(list).len() > MAX_SCHEMES {
            return Err(too_large());
        }
        let mut found = Vec::new();
        for entry in items(list).iter().filter(|entry| list.is_array() || !is_blank(entry)) {
            let stated = if self.is_requirement(entry, list.is_array()) {
                vec![self.requirement(reader, entry, wrapped)?]
            } else {
                self.free_form(reader, entry, list.is_array())?
            };
            for requirement in stated {
                if !found.contains(&requirement) {
                    found.push(requirement);
                }
            }
        }
        let mut grants = found.iter().flatten();
        if found.len() > MAX_SCHEMES
            || grants.clone().count() > MAX_GRANTS_IN_LIST
            || grants.any(|grant| grant.scopes.len() > MAX_SCOPES)
        {
            return Err(too_large());
        }
        Ok(exact(found))
    }

    /// Whether a value maps names of schemes to scopes, rather than describing auth in words of its own.
    fn is_requirement(&self, entry: &Value, is_listed: bool) -> bool {
        let is_grant = |(name, scopes): (&str, &Value)| {
            let looks_like_scopes = scopes.is_array() || is_blank(scopes) || scopes.get("list").is_some();
            let is_meant = is_listed || (scopes.is_array() && schemes::kind_of(name) != AuthKind::Other);
            self.has(name)
                || self.is_open(name)
                || (is_meant && looks_like_scopes && (name != "schemes" || is_blank(scopes)))
        };
        entry.is_object() && (entry["schemes"].is_object() || entries(entry).all(is_grant))
    }

    fn requirement(
        &mut self,
        reader: &mut Reader,
        entry: &Value,
        wrapped: bool,
    ) -> Result<Requirement, Refusal> {
        let inner = entry.get("schemes").filter(|inner| inner.is_object() || !self.has("schemes"));
        let grants = inner.unwrap_or(entry);
        let mut is_proper = inner.is_some() == wrapped || is_blank(entry);
        let mut requirement = Requirement::new();
        for (name, scopes) in entries(grants) {
            self.count_grant()?;
            is_proper &= if wrapped { scopes.is_object() } else { scopes.is_array() };
            if self.is_open(name) && !self.has(name) {
                continue;
            }
            if !self.has(name) {
                let message =
                    "this scheme is not defined, so it is listed as `other`; define it in `securitySchemes`";
                reader.warn(Code::UndefinedScheme, scopes, message);
                self.add(schemes::unspecified(name))?;
            }
            // A lone string under a scheme that has no scopes is more likely a credential.
            let has_scopes = |scheme: &Scheme| {
                scheme.name == name && matches!(scheme.mechanism.kind(), AuthKind::Oauth2 | AuthKind::Oidc)
            };
            let scopes = if words(scopes).is_some() && !self.schemes.iter().any(has_scopes) {
                secrets::found(reader, scopes);
                Vec::new()
            } else {
                schemes::scope_names(peek_any(scopes, &["list", "scopes"]).unwrap_or(scopes))
            };
            requirement.push(Grant { scheme: name.into(), scopes });
        }
        if !is_proper {
            let proper = if wrapped {
                r#"{"schemes": {"name": {"list": ["scope"]}}}"#
            } else {
                r#"{"name": ["scope"]}"#
            };
            reader.warn(
                Code::AuthShape,
                entry,
                format_args!("clients misread this requirement; write `{proper}`"),
            );
        }
        requirement.sort();
        Ok(exact(requirement))
    }

    fn free_form(
        &mut self,
        reader: &mut Reader,
        entry: &Value,
        is_listed: bool,
    ) -> Result<Vec<Requirement>, Refusal> {
        reader.warn(
            Code::AuthShape,
            entry,
            "write a requirement as an object that maps names of schemes to scopes",
        );
        let named = words(entry)
            .or_else(|| peek_text(entry, &["scheme", "schemeName", "name"]))
            .filter(|name| self.has(name));
        if let Some(name) = named {
            let scopes = peek(entry, "scopes").map(schemes::scope_names).unwrap_or_default();
            return Ok(vec![vec![Grant { scheme: name.into(), scopes }]]);
        }
        let mut statement = Statement::default();
        if entry.is_object() && !is_listed {
            statement.read_free_form(reader, entry);
        } else {
            statement.read_block(reader, entry, &[]);
        }
        // Loose words never open an agent whose schemes are stated elsewhere.
        let is_open = statement.admits_anybody()
            && self.schemes.is_empty()
            && (is_listed || !statement.schemes.is_empty());
        let mut alternatives = self.merge(statement.into_schemes())?;
        alternatives.extend(is_open.then(Requirement::new));
        Ok(alternatives)
    }
}
