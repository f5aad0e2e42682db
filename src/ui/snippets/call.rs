//! A first request to an agent, in the dialect of its interface.

use serde_json::{Value, json};
use url::Url;

use crate::card::{Binding, Card, Interface, Skill};
use crate::ui::text::web_url;

/// The first revision of MCP that needs no handshake.
const STATELESS_MCP: &str = "2026-07-28";
const LONGEST_EXAMPLE: usize = 500;

/// A POST of JSON.
pub struct Call {
    pub binding: Binding,
    pub url: Url,
    pub headers: Vec<(&'static str, &'static str)>,
    pub body: Value,
    /// What the message says.
    pub text: String,
    /// Whether the current A2A SDKs speak its version.
    pub suits_sdks: bool,
}

impl Call {
    /// For the first interface that plain HTTP can call. `id` is that of the message.
    pub fn of(card: &Card, id: &str) -> Option<Self> {
        let text = example(card).map_or("What can you do?", |(_, text)| text);
        let is_a2a = card.interfaces.iter().any(|interface| interface.binding != Binding::Mcp);
        card.interfaces.iter().find_map(|interface| {
            let mut call = Self {
                binding: interface.binding.clone(),
                url: web_url(&interface.url)?,
                headers: vec![("Content-Type", "application/json")],
                body: Value::Null,
                text: text.into(),
                suits_sdks: interface.protocol_version != "0.1",
            };
            match interface.binding {
                Binding::JsonRpc | Binding::HttpJson => call.send_message(interface, id),
                Binding::Mcp if !is_a2a => call.greet_mcp(&interface.protocol_version),
                _ => return None,
            }
            Some(call)
        })
    }

    fn send_message(&mut self, interface: &Interface, id: &str) {
        let text = &self.text;
        let (version, is_rest) =
            (interface.protocol_version.as_str(), interface.binding == Binding::HttpJson);
        let is_current = !version.starts_with("0.");
        let tenant = interface.tenant.as_deref().filter(|_| is_current);
        let (method, message) = match version {
            _ if is_current => {
                ("SendMessage", json!({"messageId": id, "role": "ROLE_USER", "parts": [{"text": text}]}))
            }
            // 0.3's HTTP+JSON follows its protobuf.
            _ if is_rest => ("", json!({"messageId": id, "role": "ROLE_USER", "content": [{"text": text}]})),
            "0.1" => ("tasks/send", json!({"role": "user", "parts": [{"type": "text", "text": text}]})),
            _ => {
                let parts = json!([{"kind": "text", "text": text}]);
                ("message/send", json!({"kind": "message", "messageId": id, "role": "user", "parts": parts}))
            }
        };
        self.headers.extend(is_current.then_some(("A2A-Version", "1.0")));
        let mut params = json!({"message": message});
        if is_rest {
            if let Ok(mut path) = self.url.path_segments_mut() {
                path.pop_if_empty().extend(if is_current { tenant } else { Some("v1") }).push("message:send");
            }
            self.body = params;
            return;
        }
        if let Some(tenant) = tenant {
            params["tenant"] = tenant.into();
        }
        if version == "0.1" {
            params["id"] = id.into();
        }
        self.body = rpc(method, params);
    }

    /// Calls no tool, since a tool may change things.
    fn greet_mcp(&mut self, revision: &str) {
        let client = json!({"name": "example", "version": "1"});
        self.headers.push(("Accept", "application/json, text/event-stream"));
        self.body = if revision < STATELESS_MCP {
            rpc("initialize", json!({"protocolVersion": revision, "capabilities": {}, "clientInfo": client}))
        } else {
            self.headers.extend([("MCP-Protocol-Version", STATELESS_MCP), ("Mcp-Method", "tools/list")]);
            let meta = json!({
                "io.modelcontextprotocol/protocolVersion": STATELESS_MCP,
                "io.modelcontextprotocol/clientCapabilities": {},
                "io.modelcontextprotocol/clientInfo": client,
            });
            rpc("tools/list", json!({"_meta": meta}))
        };
    }
}

/// The example that snippets send, with its skill.
pub fn example(card: &Card) -> Option<(&Skill, &str)> {
    let mut all =
        card.skills.iter().flat_map(|skill| skill.examples.iter().map(move |text| (skill, text.as_str())));
    all.find(|(_, text)| text.len() <= LONGEST_EXAMPLE)
}

fn rpc(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}
