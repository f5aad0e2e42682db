//! `callsign serve` as a process, and a client for it.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{Database, PATIENCE, each, eventually};

pub const ADMIN: &str = "admin-token-of-the-test-suite";

/// Settings that a test's own replace. Nothing leaves the machine, and nothing is downloaded.
const DEFAULTS: [(&str, &str); 6] = [
    ("listen", "127.0.0.1:0"),
    ("dns-listen", "127.0.0.1:0"),
    ("admin-token", ADMIN),
    ("egress", "none"),
    ("model", "none"),
    ("rate-limit", "off"),
];

pub struct Node {
    pub url: String,
    pub dns: Option<SocketAddr>,
    pub database: Arc<Database>,
    /// What it printed when it was ready.
    pub banner: String,
    settings: Vec<(String, String)>,
    process: Child,
    log: NamedTempFile,
    http: reqwest::Client,
}

/// The binary, without the settings of whoever runs the tests.
pub fn callsign() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_callsign"));
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("CALLSIGN_")) {
        command.env_remove(name);
    }
    command
}

/// A command that has ended.
#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub out: String,
    pub err: String,
}

pub async fn run(mut command: Command) -> Run {
    let output = tokio::task::spawn_blocking(move || command.output().unwrap()).await.unwrap();
    let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
    Run { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

impl Node {
    /// With egress off. `settings` are flags without their dashes; an empty value leaves one unset.
    pub async fn start(settings: &[(&str, &str)]) -> Self {
        Self::start_on(Arc::new(Database::new().await), settings).await
    }

    /// Able to reach loopback agents, which it probes and crawls every second.
    pub async fn probing(settings: &[(&str, &str)]) -> Self {
        let quick = [("egress", "127.0.0.0/8"), ("probe-interval", "1s"), ("crawl-interval", "1s")];
        Self::start(&[&quick, settings].concat()).await
    }

    pub async fn start_on(database: Arc<Database>, settings: &[(&str, &str)]) -> Self {
        let settings = DEFAULTS.iter().chain(settings).map(|&(name, value)| (name.into(), value.into()));
        Self::launch(database, settings.collect()).await
    }

    async fn launch(database: Arc<Database>, settings: Vec<(String, String)>) -> Self {
        let log = NamedTempFile::new().unwrap();
        let mut command = callsign();
        command.arg("serve").envs(database.variables()).stdout(Stdio::piped()).stderr(log.reopen().unwrap());
        for (name, value) in &settings {
            let variable = format!("CALLSIGN_{}", name.to_uppercase().replace('-', "_"));
            if value.is_empty() {
                command.env_remove(variable)
            } else {
                command.env(variable, value)
            };
        }
        let mut process = command.spawn().unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines().map(Result::unwrap);
        // The demo goes on to suggest commands.
        let length = if settings.iter().any(|(name, _)| name == "demo") { 12 } else { 5 };
        let banner = move || lines.take(length).collect::<Vec<_>>().join("\n");
        let banner = tokio::task::spawn_blocking(banner).await.unwrap();
        let after = |label: &str| banner.split_once(label)?.1.split_whitespace().next().map(str::to_owned);
        let Some(url) = after("Catalogue and API") else {
            process.wait().unwrap();
            panic!("the server did not start: {}", std::fs::read_to_string(log.path()).unwrap());
        };
        #[expect(deprecated, reason = "ring is the one provider built in")]
        rustls::crypto::ring::default_provider().install_default().ok();
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(reqwest::redirect::Policy::none());
        let http = http.read_timeout(PATIENCE).build().unwrap();
        Self {
            url,
            dns: after("DNS").and_then(|a| a.parse().ok()),
            database,
            banner,
            settings,
            process,
            log,
            http,
        }
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Stops the process for a while, as a live migration or a laptop's sleep does.
    pub async fn suspend(&self, milliseconds: u64) {
        self.signal("STOP");
        super::pause(milliseconds).await;
        self.signal("CONT");
    }

    /// Sends SIGTERM, and returns whether the node then ended well.
    pub async fn terminate(&mut self) -> bool {
        self.signal("TERM");
        loop {
            match self.process.try_wait().unwrap() {
                Some(status) => return status.success(),
                None => super::pause(20).await,
            }
        }
    }

    /// Kills the node if it runs, and starts it again on the same database and port.
    pub async fn restart(&mut self) {
        self.kill();
        let mut settings = self.settings.clone();
        settings.push(("listen".into(), self.url.split_once("://").unwrap().1.into()));
        *self = Self::launch(self.database.clone(), settings).await;
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap()
    }

    /// Without a token.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url))
    }

    /// `line` is a method and a path. A null `body` sends none.
    pub async fn call_as(&self, token: Option<&str>, line: &str, body: &Value) -> Reply {
        let (method, path) = line.split_once(' ').unwrap();
        let request =
            token.into_iter().fold(self.request(method.parse().unwrap(), path), RequestBuilder::bearer_auth);
        Reply::to(if body.is_null() { request } else { request.json(body) }).await
    }

    /// As the admin.
    pub async fn call(&self, line: &str) -> Reply {
        self.send(line, &Value::Null).await
    }

    /// As the admin.
    pub async fn send(&self, line: &str, body: &Value) -> Reply {
        self.call_as(Some(ADMIN), line, body).await
    }

    /// As the admin. It has to succeed.
    pub async fn get(&self, path: &str) -> Value {
        self.call(&format!("GET {path}")).await.expect(200)
    }

    /// Pushes a card, which has to succeed, and returns the receipt.
    pub async fn register(&self, card: &Value, query: &str) -> Value {
        let reply = self.send(&format!("POST /v1/agents?{query}"), card).await;
        assert!(matches!(reply.status, 200 | 201), "{reply:?}");
        reply.json
    }

    /// Adds a new source, which has to succeed, and returns it.
    pub async fn crawl(&self, url: &str) -> Value {
        self.send("POST /v1/sources", &json!({"url": url})).await.expect(201)
    }

    pub async fn token(&self, role: &str, namespace: Option<&str>) -> String {
        let made =
            self.send("POST /v1/tokens", &json!({"name": role, "role": role, "namespace": namespace})).await;
        made.expect(201)["token"].as_str().unwrap().into()
    }

    /// The ids in a listing.
    pub async fn list(&self, query: &str) -> Vec<String> {
        each(&self.get(&format!("/v1/agents?{query}")).await["items"], "id")
    }

    /// The URLs that resolve hands out.
    pub async fn resolve(&self, query: &str) -> Vec<String> {
        let reply = self.call(&format!("GET /v1/resolve?{query}")).await;
        if reply.status == 404 { Vec::new() } else { each(&reply.expect(200)["items"], "url") }
    }

    pub async fn revision(&self) -> String {
        self.get("/v1/status").await["revision"].as_str().unwrap().into()
    }

    /// Waits until the agent, given as `namespace/name`, has that health.
    pub async fn await_health(&self, agent: &str, health: &str) {
        let is_so = async || self.get(&format!("/v1/agents/{agent}")).await["health"] == health;
        eventually(&format!("{agent} is {health}"), is_so).await;
    }

    /// Waits until every card can be found by text.
    pub async fn await_index(&self) {
        eventually("all is indexed", async || self.get("/v1/status").await["search"]["pending"] == 0).await;
    }

    /// The command line, pointed at this node as the admin.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = callsign();
        command.args(arguments).env("CALLSIGN_URL", &self.url).env("CALLSIGN_TOKEN", ADMIN);
        command.env("CALLSIGN_DATA_DIR", self.database.folder());
        command
    }

    pub async fn cli(&self, arguments: &[&str]) -> Run {
        run(self.command(arguments)).await
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!(
                "The end of the log of {}:\n{}",
                self.url,
                lines[lines.len().saturating_sub(12)..].join("\n")
            );
        }
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// Null if the body is no JSON.
    pub json: Value,
}

impl std::fmt::Debug for Reply {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.status, self.text)
    }
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().await.unwrap();
        Self { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text }
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        self.json
    }

    /// It has to be a problem of that status and code. Returns its detail.
    #[track_caller]
    pub fn problem(self, status: u16, code: &str) -> String {
        assert_eq!((self.status, self.json["code"].as_str()), (status, Some(code)), "{}", self.text);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        self.json["detail"].as_str().unwrap().into()
    }
}
