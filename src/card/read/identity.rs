//! Who the agent is: name, description, version, provider and links.

use compact_str::CompactString;
use serde_json::Value;

use super::address::web_link;
use super::document::Document;
use super::fields::{Reader, items, words};
use crate::card::{Code, Provider, Refusal};

pub fn name(reader: &mut Reader, document: &Document) -> Result<CompactString, Refusal> {
    let value = document.field_or(reader, "name", &["agentName", "displayName", "title", "agentId"]);
    let name = value.and_then(|value| reader.text(value));
    name.map(|name| name.as_ref().into())
        .ok_or_else(|| Refusal::new(Code::NoName, "the card has no name; add `name`, as a string"))
}

pub fn description(reader: &mut Reader, document: &Document) -> String {
    let Some(value) = document.field_or(reader, "description", &["agentDescription", "summary"]) else {
        reader.missing_descriptive(document.root, "description", "say what the agent does");
        return String::new();
    };
    reader.text(value).unwrap_or_default().into_owned()
}

pub fn version(reader: &mut Reader, document: &Document) -> CompactString {
    let Some(value) = document.field_or(reader, "version", &["agentVersion"]) else {
        reader.missing(document.root, "version", "give the agent's own version, such as `1.0.0`");
        return CompactString::default();
    };
    let version = reader.text(value).unwrap_or_default();
    if semver::Version::parse(&version).is_err() {
        let effect = match crate::card::semver(&version).filter(|_| version.len() < 100) {
            Some(coerced) => format!("it is compared as {coerced}"),
            None => "version ranges may not match it".to_owned(),
        };
        let message = format_args!("this is not a semantic version, so {effect}; write one such as `1.0.0`");
        reader.warn(Code::LooseVersion, value, message);
    }
    version.as_ref().into()
}

pub fn provider(reader: &mut Reader, document: &Document) -> Option<Box<Provider>> {
    let written =
        document.field_or(reader, "provider", &["author", "owner", "vendor", "publisher", "organization"])?;
    if !written.is_object() {
        reader.warn(
            Code::WrongType,
            written,
            "write the provider as an object with `organization` and `url`",
        );
    }
    let value = items(written).first()?;
    if let Some(organization) = words(value) {
        return Some(Box::new(Provider { organization: organization.to_owned(), url: None }));
    }
    let organization = reader.field_or(value, "organization", &["organisation", "name", "company", "org"]);
    let Some(organization) = organization.and_then(|name| reader.text(name)) else {
        reader.missing(value, "organization", "the provider was ignored, so name it");
        return None;
    };
    let url = reader.field_or(value, "url", &["website", "homepage"]);
    if url.is_none() {
        reader.missing_descriptive(value, "url", "give the provider's web address");
    }
    let url = url.and_then(|url| checked_link(reader, url));
    Some(Box::new(Provider { organization: organization.into_owned(), url }))
}

pub fn link(reader: &mut Reader, document: &Document, key: &str, others: &[&str]) -> Option<Box<str>> {
    let value = document.field_or(reader, key, others)?;
    checked_link(reader, value).map(Into::into)
}

/// Pages link to these, so nothing but a web address is kept.
pub fn checked_link(reader: &mut Reader, value: &Value) -> Option<String> {
    let text = reader.text(value)?;
    let link = web_link(reader, value, &text);
    if link.is_none() {
        reader.warn(Code::UnusableAddress, value, "this link was ignored; write a full http or https URL");
    }
    link
}
