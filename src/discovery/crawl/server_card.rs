//! Reading an MCP Server Card, which says where a server is and what it demands, but lists no tools.

use serde_json::Value;
use url::Url;

use super::fetch::{Cause, Miss};
use super::{document, links};

#[derive(Clone, Debug)]
pub struct ServerCard {
    pub document: Value,
    /// Where the Server Card came from.
    pub base: Url,
    pub endpoint: Url,
    /// The headers that every call must carry.
    pub required_headers: Vec<String>,
    /// The newest revision that the endpoint claims.
    pub revision: Option<String>,
}

impl ServerCard {
    pub fn read(bytes: &[u8], base: &Url) -> Result<Self, Miss> {
        let invalid = |text: String| Miss::new(Cause::Invalid, format!("an MCP Server Card, but {text}"));
        let document: Value = serde_json::from_slice(document::without_bom(bytes))
            .map_err(|error| invalid(error.to_string()))?;
        let remotes = items(&document["remotes"]).filter(|remote| remote["type"] == "streamable-http");
        let usable = remotes.filter_map(|remote| Some((remote, filled_url(remote)?))).next();
        let is_legacy =
            items(&document["remotes"]).map(|remote| remote["type"] == "sse").reduce(|a, b| a && b);
        let (remote, url) = usable.ok_or_else(|| match is_legacy {
            Some(true) => invalid("it offers only the legacy SSE transport, not \"streamable-http\"".into()),
            _ => invalid("it has no \"streamable-http\" remote with a complete URL".into()),
        })?;
        let required = items(&remote["headers"]).filter(|header| header["isRequired"] == true);
        let revisions = items(&remote["supportedProtocolVersions"]).filter_map(Value::as_str);
        Ok(Self {
            base: base.clone(),
            endpoint: links::resolve(base, &url).map_err(invalid)?,
            required_headers: required.filter_map(|header| header["name"].as_str()).map(Into::into).collect(),
            revision: revisions.max().map(Into::into),
            document,
        })
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The remote's URL, if each `{variable}` in it has a default.
fn filled_url(remote: &Value) -> Option<String> {
    let mut parts = remote["url"].as_str()?.split('{');
    let mut url = parts.next()?.to_owned();
    for part in parts {
        let (name, rest) = part.split_once('}')?;
        url.extend([remote["variables"][name]["default"].as_str()?, rest]);
        if url.len() > links::MAX_URL_LENGTH {
            return None;
        }
    }
    Some(url)
}
