//! Code that finds and calls an agent, ready to be pasted.

mod call;
mod credentials;
mod quote;

use askama::Template;

use crate::app::App;
use crate::card::Binding;
use crate::model::{Agent, Kind, Visibility};
use call::Call;
use credentials::{Credentials, Place};

pub struct Snippets {
    /// Each with its tab's name.
    pub tabs: Vec<(&'static str, String)>,
    /// The environment variables that they read, each with its meaning.
    pub variables: Vec<(String, &'static str)>,
    /// What they cannot do.
    pub caveat: Option<&'static str>,
}

/// What the templates know.
struct Facts<'a> {
    call: &'a Call,
    credentials: &'a Credentials,
    /// Where the registry serves the agent, as a base for its card.
    entry: String,
    /// Whether the registry wants a token for that.
    is_guarded: bool,
}

macro_rules! snippet {
    ($name:ident, $path:literal) => {
        #[derive(Template)]
        #[template(path = $path, escape = "none", whitespace = "preserve")]
        struct $name<'a> {
            it: &'a Facts<'a>,
        }
    };
}

snippet!(Curl, "snippets/curl.txt");
snippet!(A2aPython, "snippets/a2a_python.txt");
snippet!(A2aTypeScript, "snippets/a2a_typescript.txt");
snippet!(McpPython, "snippets/mcp_python.txt");
snippet!(McpTypeScript, "snippets/mcp_typescript.txt");

/// `needs_token` says whether the registry wants a token even for public agents.
pub fn for_agent(agent: &Agent, app: &App, needs_token: bool) -> Snippets {
    let is_guarded = agent.record.visibility == Visibility::Private || needs_token;
    let card = agent.served_card();
    let credentials = &Credentials::of(&card);
    let mut snippets = Snippets { tabs: Vec::new(), variables: Vec::new(), caveat: credentials.caveat };
    if let Some(call) = &Call::of(&card) {
        let entry = format!("{}/v1/agents/{}", app.public_url, agent.id);
        let it = &Facts { call, credentials, entry, is_guarded };
        snippets.tabs.push(("curl", Curl { it }.to_string()));
        if call.binding == Binding::Mcp {
            snippets.tabs.push(("Python", McpPython { it }.to_string()));
            snippets.tabs.push(("TypeScript", McpTypeScript { it }.to_string()));
        } else if call.suits_sdks {
            snippets.tabs.push(("Python", A2aPython { it }.to_string()));
            snippets.tabs.push(("TypeScript", A2aTypeScript { it }.to_string()));
        }
        snippets.variables = credentials.secrets.iter().map(|s| (s.variable.clone(), s.meaning)).collect();
    } else {
        snippets.caveat =
            Some("It has no JSON-RPC or HTTP+JSON interface, so these only look up its address.");
    }
    snippets.tabs.push(("Resolve", resolve(agent, app, is_guarded)));
    if is_guarded {
        snippets.variables.push(("CALLSIGN_TOKEN".into(), "your token for this registry"));
    } else {
        snippets.tabs.extend(dig(agent, app).map(|command| ("dig", command)));
    }
    snippets
}

fn resolve(agent: &Agent, app: &App, is_guarded: bool) -> String {
    let kind = if agent.record.kind == Kind::Mcp { "&kind=mcp" } else { "" };
    let url = quote::shell(&format!("{}/v1/resolve?agent={}{kind}", app.public_url, agent.id));
    let token = if is_guarded { " \\\n  -H \"Authorization: Bearer $CALLSIGN_TOKEN\"" } else { "" };
    format!("curl -sSg {url}{token}")
}

fn dig(agent: &Agent, app: &App) -> Option<String> {
    let (zone, address) = app.dns.as_ref()?;
    let server = if address.ip().is_unspecified() {
        url::Url::parse(&app.public_url).ok()?.host_str()?.trim_matches(['[', ']']).to_owned()
    } else {
        address.ip().to_string()
    };
    let (name, namespace) = (agent.id.name(), agent.id.namespace());
    Some(format!("dig @{server} -p {} {name}.{namespace}.{zone} SRV", address.port()))
}

impl Facts<'_> {
    /// The keyword arguments with which an httpx client sends the credentials.
    fn httpx_options(&self) -> String {
        let mut options = String::new();
        for (keyword, place) in [("headers", Place::Header), ("params", Place::Query)] {
            let entries = self.credentials.at(place).map(|secret| {
                let (name, prefix) = (quote::literal(&secret.name), &secret.prefix);
                let prefix = if prefix.is_empty() { String::new() } else { quote::literal(prefix) + " + " };
                format!("{name}: {prefix}os.environ[\"{}\"]", secret.variable)
            });
            let entries: Vec<String> = entries.collect();
            if !entries.is_empty() {
                options += &format!("{keyword}={{{}}}, ", entries.join(", "));
            }
        }
        options
    }
}
