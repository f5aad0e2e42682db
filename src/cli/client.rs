//! Finding the registry, and talking to it.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde_json::Value;
use url::Url;

use crate::app::TOKEN_HEADER;
use crate::egress;
use crate::reload::Watched;
use crate::server::{DEFAULT_LISTEN, DataDir};

#[derive(clap::Args)]
#[command(next_help_heading = "Registry")]
pub struct Connection {
    #[command(flatten)]
    registry: RegistryFlags,
    /// PEM file of certificate authorities to trust besides the system's
    #[arg(long, env = "CALLSIGN_CA_FILE", value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
}

/// A [`Connection`] for a command that has `--ca-file` from elsewhere.
#[derive(clap::Args)]
pub struct RegistryFlags {
    /// The registry, or several of its nodes with commas [default: the server of the data folder, or http://127.0.0.1:8650]
    #[arg(long = "url", id = "registry_url", env = "CALLSIGN_URL", value_name = "URL")]
    url: Option<String>,
    /// [default: for the data folder's own server, its admin token]
    #[arg(long, env = "CALLSIGN_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file that holds the token, and is read again when it changes. --token and CALLSIGN_TOKEN win over it
    #[arg(long, env = "CALLSIGN_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<std::ffi::OsString>,
    #[command(flatten)]
    data_dir: DataDir,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach the registry at {url}: {cause}. Start it with `callsign serve`, or give --url")]
    Unreachable { url: String, cause: String },
    #[error("{detail}")]
    Refused { status: StatusCode, detail: String, problem: Value },
}

impl Error {
    pub fn status(&self) -> Option<StatusCode> {
        if let Self::Refused { status, .. } = self { Some(*status) } else { None }
    }

    /// Whether the same request may work later.
    pub fn is_passing(&self) -> bool {
        self.status().is_none_or(|status| status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS)
    }

    pub fn exit_code(&self) -> u8 {
        match self.status() {
            _ if self.is_passing() => 3,
            Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => 4,
            _ => 1,
        }
    }
}

pub struct Client {
    http: reqwest::Client,
    /// Without a final slash.
    pub url: String,
    token: Option<Token>,
    /// The token was only found lying there, and may be another server's.
    token_is_guess: bool,
    /// How often a request is sent again after a 429.
    retries: u32,
}

enum Token {
    Fixed(String),
    File(Arc<Watched<String>>),
}

impl Token {
    fn fixed(token: String) -> Self {
        Self::Fixed(token.trim().into())
    }

    fn in_file(path: &Path) -> anyhow::Result<Self> {
        let refusal = format!("--token-file {} must hold one token and nothing else", path.display());
        let parse = move |files: &[Vec<u8>]| {
            let token = files[0].trim_ascii();
            anyhow::ensure!(!token.is_empty() && token.iter().all(u8::is_ascii_graphic), "{refusal}");
            Ok(String::from_utf8_lossy(token).into_owned())
        };
        Watched::new(&[("token-file", path)], parse).map(Self::File)
    }

    fn current(&self) -> String {
        match self {
            Self::Fixed(token) => token.clone(),
            Self::File(file) => file.get().to_string(),
        }
    }
}

impl Connection {
    pub fn open(&self) -> anyhow::Result<Client> {
        self.registry.open(self.ca_file.clone())
    }
}

impl RegistryFlags {
    pub fn open(&self, ca_file: Option<PathBuf>) -> anyhow::Result<Client> {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let own = self.data_dir.saved_url();
        let listen = variable("CALLSIGN_LISTEN")
            .map(|address| address.replace("0.0.0.0:", "127.0.0.1:").replace("[::]:", "127.0.0.1:"));
        let url = self.url.clone().or(listen).or(own.clone()).unwrap_or_else(|| DEFAULT_LISTEN.into());
        let parsed = choose_node(&url)?;
        let url = parsed.as_str().trim_end_matches('/').to_owned();

        let is_loopback = matches!(parsed.host_str(), Some("127.0.0.1" | "localhost" | "[::1]"));
        let given = self.token.clone().filter(|token| !token.trim().is_empty());
        let given = match (given, self.token_file.as_ref().filter(|path| !path.is_empty())) {
            (None, Some(path)) => Some(Token::in_file(path.as_ref())?),
            (given, _) => given.or_else(|| variable("CALLSIGN_ADMIN_TOKEN")).map(Token::fixed),
        };
        // The saved admin token never goes to another machine.
        let saved = || self.data_dir.saved_token().filter(|_| is_loopback || own.as_ref() == Some(&url));
        let settings = egress::Settings { ca_file, ..Default::default() };
        let http = egress::tls_builder(&settings)?.connect_timeout(Duration::from_secs(5));
        let http = if is_loopback { http.no_proxy() } else { http };
        let token_is_guess = given.is_none();
        Ok(Client {
            http: http.build()?,
            token: given.or_else(|| saved().map(Token::fixed)),
            token_is_guess,
            retries: 0,
            url,
        })
    }
}

/// Of several nodes, the first that takes a connection.
fn choose_node(list: &str) -> anyhow::Result<Url> {
    let refusal =
        |text: &str| format!("{text:?} is no registry address: use one like http://{DEFAULT_LISTEN}");
    let nodes = list.split([',', ' ', '\n']).filter(|text| !text.is_empty()).map(|text| {
        let url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("http://{text}")) };
        url.ok().filter(|url| matches!(url.scheme(), "http" | "https")).with_context(|| refusal(text))
    });
    let nodes = nodes.collect::<anyhow::Result<Vec<_>>>()?;
    let is_open = |node: &&Url| {
        let addresses = node.socket_addrs(|| None).unwrap_or_default();
        addresses.iter().any(|address| TcpStream::connect_timeout(address, Duration::from_secs(2)).is_ok())
    };
    let open = if nodes.len() > 1 { nodes.iter().find(is_open) } else { None };
    open.or(nodes.first()).cloned().with_context(|| refusal(list))
}

impl Client {
    /// Waits out the rate limit, which bulk work is the first to meet.
    pub fn patient(self) -> Self {
        Self { retries: 30, ..self }
    }

    /// Set another timeout on it for a request that waits.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.untimed(method, path).timeout(Duration::from_secs(120))
    }

    /// For a stream without end.
    pub fn untimed(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url))
    }

    /// The JSON of a successful reply, which is null if it is empty.
    pub async fn json(&self, request: RequestBuilder) -> Result<Value, Error> {
        let body = self.send(request).await?.bytes().await.map_err(|error| self.unreachable(error))?;
        if body.is_empty() {
            return Ok(Value::Null);
        }
        serde_json::from_slice(&body)
            .map_err(|_| Error::Unreachable { url: self.url.clone(), cause: "its reply is no JSON".into() })
    }

    /// A successful reply.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, Error> {
        for _ in 0..self.retries {
            let Some(copy) = request.try_clone() else { break };
            match self.send_once(copy).await {
                Err(error) if error.status() == Some(StatusCode::TOO_MANY_REQUESTS) => {
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(500..1500))).await;
                }
                outcome => return outcome,
            }
        }
        self.send_once(request).await
    }

    async fn send_once(&self, request: RequestBuilder) -> Result<Response, Error> {
        self.send_with(request, |request, token| token.into_iter().fold(request, RequestBuilder::bearer_auth))
            .await
    }

    /// A successful reply from the gateway, where `Authorization` is left to the agent's own credential.
    pub async fn send_to_gateway(&self, request: RequestBuilder) -> Result<Response, Error> {
        self.send_with(request, |request, token| request.header(TOKEN_HEADER, token.unwrap_or("anonymous")))
            .await
    }

    async fn send_with(
        &self,
        request: RequestBuilder,
        add_token: fn(RequestBuilder, Option<&str>) -> RequestBuilder,
    ) -> Result<Response, Error> {
        let anonymous = request.try_clone().filter(|_| self.token_is_guess && self.token.is_some());
        let request = add_token(request, self.token.as_ref().map(Token::current).as_deref());
        let mut response = request.send().await.map_err(|error| self.unreachable(error))?;
        if let Some(anonymous) = anonymous.filter(|_| response.status() == StatusCode::UNAUTHORIZED) {
            response = add_token(anonymous, None).send().await.map_err(|error| self.unreachable(error))?;
        }
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let problem: Value = response.json().await.unwrap_or_default();
        // The gateway words a refusal as an A2A error.
        let detail = problem["detail"].as_str().or(problem["error"]["message"].as_str());
        let detail = match (problem["cause"].as_str(), detail) {
            (Some(cause), _) if status == StatusCode::UNAUTHORIZED => {
                format!("{cause} Give it with --token or CALLSIGN_TOKEN.")
            }
            (_, Some(detail)) => detail.to_owned(),
            _ => format!("{} answered {status}", self.url),
        };
        Err(Error::Refused { status, detail, problem })
    }

    /// The items of all pages of a listing.
    pub async fn listing(&self, path: &str, query: &[(&str, Option<&str>)]) -> Result<Vec<Value>, Error> {
        let (mut all, mut cursor) = (Vec::new(), None);
        loop {
            let request = self
                .request(Method::GET, path)
                .query(query)
                .query(&[("limit", Some("200".into())), ("cursor", cursor)]);
            let mut page = self.json(request).await?;
            all.extend(page["items"].as_array_mut().map(std::mem::take).unwrap_or_default());
            cursor = page["nextCursor"].as_str().map(str::to_owned);
            if cursor.is_none() {
                return Ok(all);
            }
        }
    }

    /// What is at `path`, or `None` for a 404.
    pub async fn find(&self, path: &str) -> Result<Option<Value>, Error> {
        match self.json(self.request(Method::GET, path)).await {
            Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => Ok(None),
            found => found.map(Some),
        }
    }

    pub fn unreachable(&self, error: reqwest::Error) -> Error {
        Error::Unreachable {
            url: self.url.clone(),
            cause: anyhow::Error::new(error).root_cause().to_string(),
        }
    }
}
