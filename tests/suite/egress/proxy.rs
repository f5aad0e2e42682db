//! Crawls and probes through `egress-proxy`.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::{Agent, Answer, Node, card};

/// An HTTP proxy to which every host is 127.0.0.1. It wants the user `me` with the password `p@ss`.
struct Proxy {
    address: String,
    /// The method and target of each connection's first request.
    asked: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    async fn start(tunnels: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Self { address: listener.local_addr().unwrap().to_string(), asked: Arc::default() };
        let asked = proxy.asked.clone();
        tokio::spawn(async move {
            while let Ok((caller, _)) = listener.accept().await {
                tokio::spawn(relay(caller, tunnels, asked.clone()));
            }
        });
        proxy
    }

    fn url(&self) -> String {
        format!("http://me:p%40ss@{}", self.address)
    }

    fn was_asked(&self, line: &str) -> bool {
        self.asked.lock().iter().any(|asked| asked.starts_with(line))
    }
}

async fn relay(mut caller: TcpStream, tunnels: bool, asked: Arc<Mutex<Vec<String>>>) -> std::io::Result<()> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(caller.read_u8().await?.into());
    }
    let line = head.split(" HTTP/").next().unwrap();
    asked.lock().push(line.into());
    let port: String = line.rsplit(':').next().unwrap().chars().take_while(char::is_ascii_digit).collect();
    let is_tunnel = line.starts_with("CONNECT");
    if !head.contains("Basic bWU6cEBzcw==") || (is_tunnel && !tunnels) {
        let status = if tunnels { "407 Who" } else { "403 No" };
        return caller.write_all(format!("HTTP/1.1 {status}\r\ncontent-length: 0\r\n\r\n").as_bytes()).await;
    }
    let mut target = TcpStream::connect(format!("127.0.0.1:{port}")).await?;
    if is_tunnel {
        caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    } else {
        target.write_all(head.as_bytes()).await?;
    }
    tokio::io::copy_bidirectional(&mut caller, &mut target).await.map(drop)
}

/// An agent whose card names it by `host`, with its base URL and its port.
fn agent_at(host: &str, name: &str) -> (Agent, String, String) {
    let agent = Agent::start(name, "work");
    let base = agent.base.replace("127.0.0.1", host);
    agent.publish(card(name, &format!("{base}/a2a"), "work"));
    let port = base.rsplit(':').next().unwrap().to_owned();
    (agent, base, port)
}

#[tokio::test]
async fn the_proxy_gets_a_name_only_if_egress_lists_it() {
    let proxy = Proxy::start(true).await;
    let settings = [("egress", "127.0.0.1,*.partner.test"), ("egress-proxy", &proxy.url())];
    let node = Node::probing(&settings).await;
    let (_listed, listed, _) = agent_at("desk.partner.test", "Listed");
    let (_judged, judged, port) = agent_at("localhost", "Judged");
    node.crawl(&listed).await;
    node.crawl(&judged).await;
    node.await_health("default/listed", "healthy").await;
    node.await_health("default/judged", "healthy").await;
    assert!(proxy.was_asked(&format!("GET {listed}/.well-known/agent-card.json")));
    assert!(proxy.was_asked(&format!("CONNECT 127.0.0.1:{port}")));
    assert!(proxy.asked.lock().iter().all(|line| !line.contains("localhost")));
}

#[tokio::test]
async fn the_proxy_is_not_asked_for_what_the_guard_refuses() {
    let proxy = Proxy::start(true).await;
    let node = Node::probing(&[("egress", "*.partner.test"), ("egress-proxy", &proxy.url())]).await;
    let (forbidden, by_name, port) = agent_at("localhost", "Forbidden");
    let (front, listed, _) = agent_at("desk.partner.test", "Front");
    front.serve_as_card(Answer::Header(302, "location", forbidden.base.clone()));
    for url in [&forbidden.base, &by_name, &listed] {
        node.send("POST /v1/sources", &json!({"url": url})).await.problem(422, "egress_forbidden");
    }
    assert_eq!((front.card_hits(), forbidden.hits("/")), (vec![302], vec![]));
    assert!(proxy.asked.lock().iter().all(|line| !line.contains(&format!(":{port}"))));
}

#[tokio::test]
async fn hosts_of_no_proxy_are_dialled_directly() {
    let proxy = Proxy::start(true).await;
    let node =
        Node::probing(&[("egress-proxy", &proxy.url()), ("egress-no-proxy", ".svc,127.0.0.0/8")]).await;
    for (host, name) in [("127.0.0.1", "literal"), ("localhost", "named")] {
        let (_agent, base, _) = agent_at(host, name);
        node.crawl(&base).await;
        node.await_health(&format!("default/{name}"), "healthy").await;
    }
    assert!(proxy.asked.lock().is_empty());
}

#[tokio::test]
async fn a_refusal_by_the_proxy_is_named_and_takes_no_agent_down() {
    let (open, strict) = (Proxy::start(true).await, Proxy::start(false).await);
    let (agent, base, _) = agent_at("localhost", "Desk");
    for (url, remedy) in
        [(format!("me:s3cret@{}", open.address), "password"), (strict.url(), "--egress lists")]
    {
        let node = Node::probing(&[("egress-proxy", &url)]).await;
        let refusal = node.send("POST /v1/sources", &json!({"url": base})).await;
        assert!(refusal.text.contains(remedy) && !refusal.text.contains("s3cret"), "{refusal:?}");
        node.register(&agent.card(), "").await;
        assert_eq!(node.call("POST /v1/agents/default/desk/check").await.expect(200)["health"], "unknown");
    }
    assert!(agent.hits("/").is_empty());
}
