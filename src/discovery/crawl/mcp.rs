//! Describing a remote MCP server as an A2A 1.0 card. The same server always gives the same bytes.

use std::collections::BTreeMap;
use std::time::Duration;

use http::HeaderMap;
use serde_json::{Map, Value, json};
use url::Url;

use super::document::ValidCard;
use super::fetch::{Cause, Fetcher, Miss};
use super::server_card::ServerCard;
use crate::card;
use crate::egress::Reply;
use crate::egress::mcp::{Error, Session};
use crate::model::MCP_EXTENSION;

const TIMEOUT: Duration = Duration::from_secs(10);
/// Of tools, of resources and of prompts.
const MAX_ITEMS: usize = 1000;
const MAX_DESCRIPTION_CHARS: usize = 4000;
/// The characters of each description and the bytes of each input schema that are allowed, in turn, until the card
/// is small enough.
const ALLOWANCES: [(usize, usize); 5] =
    [(MAX_DESCRIPTION_CHARS, 64 << 10), (500, 4 << 10), (100, 1 << 10), (100, 0), (0, 0)];
/// A card with a deeper schema would have too many levels.
const MAX_SCHEMA_DEPTH: usize = 48;
/// Stands in where a server refuses to talk and its Server Card names no revision.
const ASSUMED_REVISION: &str = "2025-11-25";

/// What a server said about itself.
#[derive(Default)]
struct Offer {
    info: Value,
    instructions: Option<String>,
    revision: Option<String>,
    tools: Vec<Value>,
    resources: Vec<Value>,
    prompts: Vec<Value>,
    is_protected: bool,
}

pub async fn describe(fetcher: &Fetcher, url: &Url, listed: Option<&ServerCard>) -> Result<ValidCard, Miss> {
    let offer = match ask(fetcher, url).await {
        Ok(offer) => offer,
        // A refusal alone shows no MCP server: any site behind a login gives one.
        Err(Error::Protected { .. }) if listed.is_some() => Offer { is_protected: true, ..Offer::default() },
        Err(error) => return Err(miss(error)),
    };
    let mut bytes = String::new();
    for allowance in ALLOWANCES {
        bytes = offer.card(url, listed, allowance).to_string();
        if bytes.len() <= card::MAX_BYTES {
            break;
        }
    }
    ValidCard::read(bytes.into(), listed.map_or(url, |card| &card.base))
}

/// Whether a reply to a GET opens the legacy SSE transport, whose first event is named `endpoint`.
pub fn opens_legacy_stream(reply: &Reply) -> bool {
    let names_endpoint =
        |line: &str| line.strip_prefix("event:").is_some_and(|name| name.trim() == "endpoint");
    reply.is_event_stream() && String::from_utf8_lossy(&reply.body).lines().any(names_endpoint)
}

fn miss(error: Error) -> Miss {
    let cause = match error {
        Error::Egress(error) => return error.into(),
        Error::NotMcp { status, .. } | Error::Protected { status, .. } => {
            Miss::of_status(status, &HeaderMap::new()).cause
        }
        Error::RateLimited { .. } => {
            Miss::of_status(http::StatusCode::TOO_MANY_REQUESTS, &HeaderMap::new()).cause
        }
        Error::Failed { .. } | Error::TooLong(_) => Cause::Invalid,
    };
    Miss::new(cause, error)
}

async fn ask(fetcher: &Fetcher, url: &Url) -> Result<Offer, Error> {
    let _turn = fetcher.hosts.turn(url).await;
    let session = Session::open(&fetcher.client, url, TIMEOUT).await?;
    let mut offer = Offer {
        info: session.greeting.info.clone(),
        instructions: session.greeting.instructions.clone(),
        revision: Some(session.greeting.protocol_version.clone()),
        ..Offer::default()
    };
    let mut outcome = Ok(());
    for (feature, items) in
        [("tools", &mut offer.tools), ("resources", &mut offer.resources), ("prompts", &mut offer.prompts)]
    {
        if outcome.is_ok() && session.greeting.capabilities.get(feature).is_some() {
            match session.list(&format!("{feature}/list"), feature).await {
                Ok(listed) => *items = listed,
                Err(Error::Protected { .. }) => offer.is_protected = true,
                Err(error) => outcome = Err(error),
            }
        }
    }
    session.close().await;
    outcome.map(|()| offer)
}

impl Offer {
    fn card(&self, url: &Url, listed: Option<&ServerCard>, (chars, schema_bytes): (usize, usize)) -> Value {
        let about = listed.map_or(&Value::Null, |card| &card.document);
        let said = |field: &str| text(&about[field]).or(text(&self.info[field]));
        let description = |item: &Value| cut(text(&item["description"]).unwrap_or_default(), chars);

        let skills = Vec::from_iter(in_order(&self.tools, "name").map(|(name, tool)| {
            let title = text(&tool["title"]).or(text(&tool["annotations"]["title"])).unwrap_or(name);
            json!({"id": name, "name": title, "description": description(tool), "tags": []})
        }));
        let resources = Vec::from_iter(in_order(&self.resources, "uri").map(|(uri, resource)| {
            json!({"uri": uri, "name": text(&resource["name"]).unwrap_or(uri), "description": description(resource)})
        }));
        let prompts = in_order(&self.prompts, "name");
        let prompts =
            Vec::from_iter(prompts.map(|(name, it)| json!({"name": name, "description": description(it)})));
        let fits =
            |schema: &Value| depth(schema) <= MAX_SCHEMA_DEPTH && schema.to_string().len() <= schema_bytes;
        let schemas = Map::from_iter(in_order(&self.tools, "name").filter_map(|(name, tool)| {
            Some((name.into(), tool.get("inputSchema").filter(|schema| fits(schema))?.clone()))
        }));
        let params = json!({"inputSchemas": schemas, "resources": resources, "prompts": prompts});

        let revision = self.revision.as_deref().or(listed.and_then(|card| card.revision.as_deref()));
        let summary = said("description").or(self.instructions.as_deref()).unwrap_or_default();
        let mut card = json!({
            "name": said("title").or(said("name")).or(url.host_str()),
            "description": cut(summary, MAX_DESCRIPTION_CHARS),
            "version": text(&self.info["version"]).or(said("version")).unwrap_or_default(),
            "supportedInterfaces": [
                {"url": url, "protocolBinding": "MCP", "protocolVersion": revision.unwrap_or(ASSUMED_REVISION)},
            ],
            "capabilities": {
                "extensions": [{"uri": MCP_EXTENSION, "params": params}],
            },
            "defaultInputModes": ["application/json"],
            "defaultOutputModes": ["application/json", "text/plain"],
            "skills": skills,
        });
        if let Some(website) = said("websiteUrl") {
            card["documentationUrl"] = website.into();
        }
        let schemes = schemes(listed.map_or(&[], |card| &card.required_headers), self.is_protected);
        if !schemes.is_empty() {
            let all = Map::from_iter(schemes.keys().map(|name| (name.clone(), json!({"list": []}))));
            card["securitySchemes"] = schemes.into();
            card["securityRequirements"] = json!([{"schemes": all}]);
        }
        card
    }
}

/// A protected server that names no header uses MCP's own authorization, which is a bearer token.
fn schemes(required_headers: &[String], is_protected: bool) -> Map<String, Value> {
    let implied = (is_protected && required_headers.is_empty()).then_some("authorization");
    let scheme = |header: &str| match header.to_ascii_lowercase() {
        name if name == "authorization" => (name, json!({"httpAuthSecurityScheme": {"scheme": "Bearer"}})),
        name => (name, json!({"apiKeySecurityScheme": {"location": "header", "name": header}})),
    };
    required_headers.iter().map(String::as_str).chain(implied).map(scheme).collect()
}

/// Servers need not list in one order, and a new order must not count as a new card.
fn in_order<'a>(items: &'a [Value], key: &str) -> impl Iterator<Item = (&'a str, &'a Value)> {
    BTreeMap::from_iter(items.iter().filter_map(|item| Some((text(&item[key])?, item))))
        .into_iter()
        .take(MAX_ITEMS)
}

fn depth(value: &Value) -> usize {
    let members = value.as_object().into_iter().flat_map(Map::values);
    1 + members.chain(value.as_array().into_iter().flatten()).map(depth).max().unwrap_or_default()
}

fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.trim().is_empty())
}

fn cut(text: &str, chars: usize) -> String {
    text.chars().take(chars).collect()
}
