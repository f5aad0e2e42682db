//! Starting, stopping and surviving.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{ADMIN, Agent, Answer, Node, Reply, callsign, card, each, eventually, pause, run};

#[tokio::test]
async fn a_first_start_saves_an_admin_token_that_the_command_line_finds() {
    let mut node = Node::start(&[("admin-token", "")]).await;
    let file = node.database.folder().join("admin-token");
    assert!(node.banner.contains(&file.display().to_string()), "{}", node.banner);
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let token = std::fs::read_to_string(&file).unwrap();
    assert!(!node.banner.contains(token.trim()) && !node.log().contains(token.trim()));

    node.restart().await;
    node.call_as(Some(token.trim()), "GET /v1/tokens", &Value::Null).await.expect(200);
    let mut command = callsign();
    command.args(["token", "list"]).env("CALLSIGN_DATA_DIR", node.database.folder());
    assert_eq!(run(command).await.code, 0);
}

#[tokio::test]
async fn the_demo_has_working_agents_of_each_generation_and_keeps_nothing() {
    let mut node = Node::start(&[("demo", "true"), ("egress", "127.0.0.1")]).await;
    node.await_health("default/translator", "healthy").await;
    let mut generations = Vec::new();
    for id in node.list("").await {
        generations
            .push(node.get(&format!("/v1/agents/{id}")).await["generation"].as_str().unwrap().to_owned());
    }
    assert!(
        ["0.2", "0.3", "1.0"].iter().all(|wanted| generations.iter().any(|own| own == wanted)),
        "{generations:?}"
    );
    node.await_index().await;
    assert_eq!(node.list("q=where+is+my+order").await[0], "default/order-desk");
    assert_eq!(node.list("q=运费").await.len(), 1);

    let store = node.banner.split_once("SQLite at ").unwrap().1.lines().next().unwrap().to_owned();
    assert!(std::fs::exists(&store).unwrap());
    assert!(node.terminate().await);
    assert!(!std::fs::exists(&store).unwrap());
}

#[tokio::test]
async fn the_call_that_the_demo_suggests_works_also_where_it_needs_a_token() {
    for mode in ["open", "tokens"] {
        let settings = [("demo", "true"), ("egress", "127.0.0.1"), ("gateway", mode), ("admin-token", "")];
        let mut node = Node::start(&settings).await;
        let ready = node.request(Method::GET, "/v1/resolve?skill=find_room&wait=30s");
        Reply::to(ready).await.expect(200);
        let (mut shell, home) = (std::process::Command::new("/bin/sh"), tempfile::tempdir().unwrap());
        let line = node.banner.lines().find(|line| line.contains(" call ")).unwrap();
        shell.args(["-c", line]).env_clear().env("HOME", home.path());
        let called = run(shell).await;
        assert!(called.code == 0 && !called.out.is_empty(), "{line}: {called:?}");
        assert!(node.terminate().await);
    }
}

#[tokio::test]
async fn sigterm_releases_waiting_callers_and_ends_well() {
    let mut node = Node::start(&[]).await;
    let mut feed = node.request(Method::GET, "/v1/events").send().await.unwrap();
    let waiting = tokio::spawn(Reply::to(node.request(Method::GET, "/v1/resolve?skill=never&wait=5m")));
    pause(500).await;
    assert!(node.terminate().await);
    waiting.await.unwrap().problem(503, "unavailable");
    while feed.chunk().await.unwrap().is_some() {}
}

#[tokio::test]
async fn a_node_that_stops_amid_probes_reports_no_outage() {
    let (mut node, agent) = (Node::probing(&[]).await, Agent::start("Desk", "work"));
    let entry = |number: u32| {
        let card = card(&format!("Desk {number}"), &agent.url, "work");
        json!({"identifier": format!("urn:air:shop.example:{number}"), "type": "application/a2a-agent-card+json", "data": card})
    };
    let catalogue = json!({"specVersion": "1.0", "entries": Vec::from_iter((0..1000).map(entry))});
    agent.set("/all.json", Answer::Document(catalogue));
    node.send("POST /v1/sources", &json!({"url": format!("{}/all.json", agent.base)})).await.expect(201);
    assert!(node.terminate().await);
    assert!(!node.log().contains("the database does not answer"));
}

#[tokio::test]
async fn nothing_acknowledged_is_lost_to_kill_9() {
    let mut node = Node::start(&[]).await;
    let acknowledged = Arc::new(parking_lot::Mutex::new(Vec::new()));
    let writers = (0..8).map(|writer| {
        let (request, acknowledged) =
            (node.request(Method::POST, "/v1/agents").bearer_auth(ADMIN), acknowledged.clone());
        tokio::spawn(async move {
            for number in 0..1000 {
                let card = card(&format!("w{writer}-{number}"), "http://127.0.0.1:9/a2a", "work");
                let Ok(reply) = request.try_clone().unwrap().json(&card).send().await else { return };
                assert_eq!(reply.status(), 201);
                acknowledged.lock().push(format!("default/w{writer}-{number}"));
            }
        })
    });
    let writers: Vec<_> = writers.collect();
    eventually("writes are under way", async || acknowledged.lock().len() > 100).await;
    node.kill();
    join_all(writers).await.into_iter().for_each(Result::unwrap);
    node.restart().await;
    let acknowledged = acknowledged.lock().clone();
    for id in acknowledged {
        node.get(&format!("/v1/agents/{id}")).await;
    }
}

#[tokio::test]
async fn a_restart_shows_everything_as_it_was() {
    let mut node = Node::probing(&[("probe-interval", "1h"), ("crawl-interval", "1h")]).await;
    let agent = Agent::start("Crawled", "crawl");
    let source = node.crawl(&agent.base).await;
    node.await_health("default/crawled", "healthy").await;
    let outside = "http://127.0.0.1:9/a2a";
    node.register(&card("Pushed", outside, "push"), "instance=a&label=zone%3Db&ttl=1h&visibility=private")
        .await;
    node.await_health("default/pushed", "down").await;
    node.call("PUT /v1/agents/default/pushed/instances/a/drain").await.expect(204);
    node.register(&card("Gone", outside, "go"), "instance=a").await;
    node.call("DELETE /v1/agents/default/gone/instances/a").await.expect(204);
    let token = node.token("reader", Some("default")).await;

    let everything = async |node: &Node| {
        let listing = node.call_as(Some(&token), "GET /v1/agents", &Value::Null).await.expect(200);
        let mut pushed = node.get("/v1/agents/default/pushed").await["instances"][0].take();
        (pushed["check"], pushed["interfaces"]) = (Value::Null, Value::Null);
        json!([listing, pushed, node.get("/v1/agents/default/gone").await])
    };
    let before = everything(&node).await;
    assert_eq!(each(&before[0]["items"], "health"), ["healthy", "down", "down"]);
    assert!(node.terminate().await);
    node.restart().await;
    assert_eq!(everything(&node).await, before);
    assert_eq!(node.get("/v1/sources").await["items"], json!([source]));
    assert_eq!(node.list("q=pushed").await, ["default/pushed"]);
}

#[tokio::test]
async fn bad_settings_are_named() {
    let node = Node::start(&[]).await;
    let folder = tempfile::tempdir().unwrap();
    for (flag, value, message) in [
        ("--probe-interval", "10", "such as 30s"),
        ("--crawl-interval", "100ms", "from 1s"),
        ("--database-url", "mysql://db", "postgres://"),
        ("--trusted-keys", "missing.json", "missing.json"),
        ("--listen", node.url.trim_start_matches("http://"), "cannot listen"),
    ] {
        let mut command = callsign();
        command.args(["serve", flag, value]).env("CALLSIGN_DATA_DIR", folder.path());
        command.envs(
            [("LISTEN", "127.0.0.1:0"), ("DNS_LISTEN", "off"), ("MODEL", "none"), ("EGRESS", "none")]
                .map(|(name, value)| (format!("CALLSIGN_{name}"), value)),
        );
        let ended = run(command).await;
        assert!(ended.code != 0 && ended.err.contains(message), "{flag}: {ended:?}");
    }
}
