//! Reading the MCP registry API: a page of its list, and one entry.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use url::Url;

use super::document::without_bom;
use super::fetch::Fetcher;
use super::harvest::{EntryState, Harvest};
use super::manifest::{Listing, Manifest, Target};
use super::mcp::describe;
use super::server_card::ServerCard;
use crate::egress::Client;
use crate::model::{Code, LISTING_META, Problem, is_server_name};

/// The list's path below a registry's base.
const LIST_PATH: &str = "/v0.1/servers";
/// Where a registry notes an entry's status.
const OFFICIAL_META: &str = "io.modelcontextprotocol.registry/official";
/// A larger push is taken for a card, so that it is not parsed where lookups are answered.
const MAX_ENTRY_BYTES: usize = 64 << 10;
const MAX_TEXT_CHARS: usize = 255;

/// What an entry of a registry stands for.
enum Entry {
    Remote {
        name: String,
        version: String,
        server: Box<ServerCard>,
    },
    /// It was deleted, or a later version has replaced it.
    Withdrawn,
}

impl Entry {
    /// `entry` is a server.json, alone or with the registry's notes around it. The error says why it is not listed.
    fn read(mut entry: Value, base: &Url) -> Result<Self, String> {
        let notes = entry["_meta"][OFFICIAL_META].clone();
        let mut server = if entry["server"].is_object() { entry["server"].take() } else { entry };
        // Earlier versions of the API have the status in the server.json.
        let status = line(notes.get("status").unwrap_or(&server["status"]));
        if status == "deleted" || notes["isLatest"] == false {
            return Ok(Self::Withdrawn);
        }
        let name = server["name"].as_str().filter(|name| is_server_name(name));
        let name = name.ok_or("an entry has no `name` such as com.example/files")?.to_owned();
        if server["remotes"].as_array().is_none_or(Vec::is_empty) {
            return Err(format!("{name} has no remote address, so it is not listed"));
        }
        let version = line(&server["version"]);
        let mut listing = json!({"name": name, "version": version});
        if status == "deprecated" {
            listing["deprecated"] = line(&notes["statusMessage"]).into();
        }
        let fixed = fixed_headers(&server["remotes"]);
        if !fixed.is_empty() {
            listing["headers"] = fixed.into();
        }
        server["_meta"] = json!({LISTING_META: listing});
        let server = ServerCard::read(server.to_string().as_bytes(), base);
        let server = server.map_err(|miss| format!("{name} is not listed: it is {}", miss.text))?;
        Ok(Self::Remote { name, version, server: Box::new(server) })
    }
}

/// The headers whose values are given in full, and are no secrets.
fn fixed_headers(remotes: &Value) -> Map<String, Value> {
    let headers =
        remotes.as_array().into_iter().flatten().filter_map(|it| it["headers"].as_array()).flatten();
    let open = headers
        .filter(|it| it["isSecret"] != true && !line(&it["name"]).eq_ignore_ascii_case("authorization"));
    let fixed = open.filter_map(|it| {
        Some((line(&it["name"]), it["value"].as_str().filter(|value| !value.contains('{'))?))
    });
    fixed.map(|(name, value)| (name, value.into())).collect()
}

fn line(text: &Value) -> String {
    text.as_str().unwrap_or_default().chars().filter(|c| !c.is_control()).take(MAX_TEXT_CHARS).collect()
}

#[derive(Deserialize)]
struct Page {
    servers: Vec<Value>,
    #[serde(default)]
    metadata: Value,
}

/// Whether `value` is an entry of a registry, and not an agent's card or some other document's `servers`.
pub fn is_entry(value: &Value) -> bool {
    let is_bare = value["name"].as_str().is_some_and(is_server_name)
        && value.get("skills").is_none()
        && (value.get("remotes").or(value.get("packages")).is_some()
            || value["$schema"].as_str().is_some_and(|schema| schema.ends_with("/server.schema.json")));
    is_bare || (value["server"]["name"].is_string() && value.get("name").is_none())
}

/// The document at `url` as a catalogue, if it is a page of a registry.
pub fn read_page(bytes: &[u8], url: &Url) -> Option<Manifest> {
    let Page { servers, metadata } = serde_json::from_slice(without_bom(bytes)).ok()?;
    if !servers.iter().any(is_entry) && !url.path().ends_with(LIST_PATH) {
        return None;
    }
    let findings = Harvest { complete: true, ..Harvest::default() };
    let mut page = Manifest { findings, next_page: next_page(url, &metadata), ..Manifest::default() };
    for entry in servers {
        match Entry::read(entry, url) {
            Ok(Entry::Remote { name, version, server }) => {
                page.listings.push(Listing { identifier: name, version, target: Target::Server(server) })
            }
            Ok(Entry::Withdrawn) => {}
            Err(problem) => page.findings.note(&problem),
        }
    }
    Some(page)
}

/// The name and the version of `entry` of a file, or why it would not be listed.
pub fn identify(entry: Value) -> Result<(String, String), String> {
    in_file(entry).map(|(name, server)| (name, line(server.about("version"))))
}

/// A file has no address, so the addresses in it have to be whole.
fn in_file(entry: Value) -> Result<(String, Box<ServerCard>), String> {
    let name = line(&entry["server"]["name"]);
    match Entry::read(entry, &Url::parse("about:blank").expect("it is a URL"))? {
        Entry::Remote { name, server, .. } => Ok((name, server)),
        Entry::Withdrawn => {
            Err(format!("this version of {name} is deleted or replaced, so it is not listed"))
        }
    }
}

/// For a registry's entry that was pushed, the card of its server. Any other document stays as it is.
/// `check_host` judges the server's address before it is asked.
pub async fn card_for(
    client: &Client,
    pushed: Bytes,
    check_host: impl FnOnce(&str) -> Result<(), Problem>,
) -> Result<Bytes, Problem> {
    #[derive(Deserialize)]
    struct Telltale {
        skills: Option<serde::de::IgnoredAny>,
    }
    let text = without_bom(&pushed);
    let has_no_skills = pushed.len() <= MAX_ENTRY_BYTES
        && serde_json::from_slice::<Telltale>(text).is_ok_and(|it| it.skills.is_none());
    let entry = has_no_skills.then(|| serde_json::from_slice(text).ok()).flatten().filter(is_entry);
    let Some(entry) = entry else { return Ok(pushed) };
    let refuse = |detail: String| Problem::new(Code::CRAWL_FAILED, detail);
    let (name, mut server) = in_file(entry).map_err(refuse)?;
    check_host(server.endpoint.as_str())?;
    server.base = server.endpoint.clone();
    let fetcher = Fetcher { client: client.clone(), hosts: Default::default() };
    let card = describe(&fetcher, &server.endpoint, Some(&server)).await;
    match card.map_err(|miss| refuse(format!("{name} at {}: {}", server.endpoint, miss.text)))?.state {
        EntryState::Fetched { bytes, .. } => Ok(bytes),
        _ => unreachable!("a server that was asked has bytes"),
    }
}

/// The first page of the registry whose base is `base`. Editors are given that with or without the API's version.
pub fn first_page(base: &Url) -> Url {
    let mut url = base.clone();
    url.set_path(&format!("{}{LIST_PATH}", base.path().trim_end_matches('/').trim_end_matches("/v0.1")));
    url.set_query(Some("limit=100&version=latest"));
    url
}

/// The page after the one at `url`, which has `metadata`.
fn next_page(url: &Url, metadata: &Value) -> Option<Url> {
    let cursor = metadata["nextCursor"].as_str().or(metadata["next_cursor"].as_str());
    let (cursor, mut next) = (cursor.filter(|cursor| !cursor.is_empty())?, url.clone());
    let others = url.query_pairs().filter(|(name, _)| name != "cursor");
    next.query_pairs_mut().clear().extend_pairs(others).append_pair("cursor", cursor);
    Some(next)
}
