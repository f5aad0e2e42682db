//! Probing, and what resolve does with the results.

use serde_json::{Value, json};

use crate::support::{Agent, Answer, Node, card, each, eventually, pause, with};

#[tokio::test]
async fn only_an_answer_in_a2a_is_healthy_and_the_healthiest_come_first() {
    let node = Node::probing(&[]).await;
    let mut agents = Vec::new();
    let bearer =
        json!({"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}, "security": [{"key": []}]});
    for (name, answer, health) in [
        ("web", Answer::Document(json!({"hello": "world"})), "down"),
        ("odd", Answer::RpcError(-32603), "degraded"),
        ("locked", Answer::Status(401), "healthy"),
        ("sound", Answer::NoTask("GetTask"), "healthy"),
    ] {
        let agent = Agent::start(name, "work");
        agent.behave(answer);
        node.register(&with(agent.card(), bearer.clone()), "").await;
        node.await_health(&format!("default/{name}"), health).await;
        agents.push(agent);
    }
    for order in [[2, 3, 1], [3, 2, 1], [2, 3, 1]] {
        assert_eq!(node.resolve("skill=work").await, order.map(|at| agents[at].url.clone()));
    }
    let check = async |name: &str| {
        node.get(&format!("/v1/agents/default/{name}")).await["instances"][0]["check"].take()
    };
    let sound = check("sound").await;
    assert!(
        sound["evidence"].as_str().unwrap().contains("-32001") && sound["latencyMs"].is_number(),
        "{sound}"
    );
    assert_eq!((&sound["confirmed"], &check("locked").await["unconfirmed"]), (&json!(true), &json!(true)));
    assert!(node.call("GET /v1/resolve?agent=web").await.problem(404, "no_match").contains("down"));
}

#[tokio::test]
async fn down_takes_three_failures_and_recovery_one_success() {
    let node = Node::probing(&[("probe-interval", "1h")]).await;
    let agent = Agent::start("Flaky", "work");
    node.register(&agent.card(), "").await;
    node.await_health("default/flaky", "healthy").await;

    agent.behave(Answer::Status(502));
    let after_one = node.call("POST /v1/agents/default/flaky/check").await.expect(200);
    assert_eq!((&after_one["health"], &after_one["check"]["failures"]), (&json!("healthy"), &json!(1)));
    node.await_health("default/flaky", "down").await;
    assert_eq!(agent.hits("/a2a"), [200, 502, 502, 502]);
    assert!(node.resolve("skill=work").await.is_empty());

    // A restarted agent that registers again need not wait for the next round.
    agent.behave(Answer::NoTask("GetTask"));
    node.register(&agent.card(), "").await;
    node.await_health("default/flaky", "healthy").await;
    let history = node.get("/v1/agents/default/flaky/transitions").await;
    assert_eq!(each(&history["items"], "health"), ["healthy", "down", "healthy"]);
    assert!(each(&history["items"], "evidence")[1].contains("502"));
}

#[tokio::test]
async fn steady_probes_refresh_the_check_and_append_nothing() {
    let node = Node::probing(&[]).await;
    let agent = Agent::start("Steady", "work");
    node.crawl(&agent.base).await;
    node.await_health("default/steady", "healthy").await;
    let checked_at = async || node.get("/v1/agents/default/steady").await["check"]["at"].take();
    let (revision, first) = (node.revision().await, checked_at().await);
    eventually("more probes and crawls ran", async || {
        agent.hits("/a2a").len() > 2 && agent.card_hits().len() > 2
    })
    .await;
    assert_ne!(checked_at().await, first);
    assert_eq!(node.revision().await, revision);
}

#[tokio::test]
async fn the_version_that_works_replaces_the_one_claimed() {
    let node = Node::probing(&[]).await;
    let agent = Agent::start("Boaster", "work");
    agent.behave(Answer::NoTask("tasks/get"));
    node.register(&agent.card(), "").await;
    node.await_health("default/boaster", "healthy").await;
    assert_eq!(node.get("/v1/resolve?skill=work").await["items"][0]["protocolVersion"], "0.3");
    assert!(node.resolve("protocol=1.0").await.is_empty());
    let shown = node.get("/v1/agents/default/boaster").await;
    assert_eq!(shown["instances"][0]["interfaces"][0]["claimedVersion"], "1.0");
    assert_eq!(shown["card"]["supportedInterfaces"][0]["protocolVersion"], "0.3");
}

#[tokio::test]
async fn health_is_judged_per_interface() {
    let node = Node::probing(&[]).await;
    let agent = Agent::start("Mixed", "work");
    let interface =
        |url: &str, binding: &str| json!({"url": url, "protocolBinding": binding, "protocolVersion": "1.0"});
    let interfaces = [
        interface(&format!("{}/nothing", agent.base), "HTTP+JSON"),
        interface(&agent.url, "JSONRPC"),
        interface(&format!("{}/own", agent.base), "https://bindings.example/own"),
    ];
    node.register(&with(agent.card(), json!({"supportedInterfaces": interfaces})), "").await;
    let healths =
        async || each(&node.get("/v1/agents/default/mixed").await["instances"][0]["interfaces"], "health");
    eventually("both are judged", async || healths().await == ["down", "healthy", "unknown"]).await;
    assert_eq!(node.resolve("skill=work").await, [agent.url.as_str()]);
    assert!(node.resolve("binding=HTTP%2BJSON").await.is_empty());

    let unprobed = async || node.resolve("binding=https://bindings.example/own").await;
    assert_eq!(unprobed().await.len(), 1);
    agent.stop().await;
    node.await_health("default/mixed", "down").await;
    assert!(unprobed().await.is_empty());
}

#[tokio::test]
async fn a_probe_that_began_under_another_policy_does_not_count() {
    let node = Node::start(&[("egress", "127.0.0.1")]).await;
    let slow = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    node.register(&card("Slow", &format!("http://{}/a2a", slow.local_addr().unwrap()), "work"), "").await;
    let probe = slow.accept().await.unwrap();
    node.send("PATCH /v1/agents/default/slow", &json!({"probe": {"mode": "off"}})).await.expect(200);
    drop((slow, probe));

    // The change makes one probe, and the first is followed by another.
    let is_done = async || {
        let metrics = node.call("GET /metrics").await.text;
        let probes = metrics.lines().find_map(|line| line.strip_prefix("callsign_probes_total "));
        probes.unwrap().parse::<u32>().unwrap() >= 3
    };
    eventually("the first probe has ended", is_done).await;
    assert_eq!(node.get("/v1/agents/default/slow/transitions").await["items"], json!([]));
}

#[tokio::test]
async fn an_agent_shows_its_newest_version_that_is_not_down() {
    let node = Node::probing(&[]).await;
    let (old, new) = (Agent::start("Sum", "work"), Agent::start("Sum", "work"));
    node.register(&old.card(), "").await;
    node.register(&with(new.card(), json!({"version": "2.0.0"})), "").await;
    let version = async || node.get("/v1/agents/default/sum").await["version"].take();
    // An instance that is not yet probed comes after a healthy one.
    let healths = async || each(&node.get("/v1/agents/default/sum").await["instances"], "health");
    eventually("both are healthy", async || healths().await == ["healthy", "healthy"]).await;
    assert_eq!(version().await, "2.0.0");
    new.stop().await;
    eventually("1.0.0 is shown", async || version().await == "1.0.0").await;
    old.stop().await;
    node.await_health("default/sum", "down").await;
    assert_eq!(version().await, "2.0.0");
}

#[tokio::test]
async fn hung_endpoints_delay_no_other() {
    let node = Node::probing(&[]).await;
    let (hung, sound) = (Agent::start("Hung", "work"), Agent::start("Sound", "work"));
    hung.behave(Answer::Hang);
    for number in 0..100 {
        node.register(&hung.card(), &format!("name=hung-{number}")).await;
    }
    node.register(&sound.card(), "").await;
    // One after another, the hung ones alone would take five minutes.
    eventually("the sound one is probed again and again", async || sound.hits("/a2a").len() >= 3).await;
    node.await_health("default/hung-99", "down").await;
}

#[tokio::test]
async fn a_loopback_endpoint_from_another_host_is_never_probed_or_handed_out() {
    // The source's name is not among those that `egress` lists, so it is not even looked up.
    let node = Node::probing(&[("egress", "localhost")]).await;
    let agent = Agent::start("Local", "work");
    let local = card("Local", &agent.url.replace("127.0.0.1", "localhost"), "work");
    let receipt = node.register(&local, "source=https://agent.example/.well-known/agent-card.json").await;
    assert_eq!(receipt["warnings"].as_array().unwrap().len(), 1);
    assert_eq!(node.call("POST /v1/agents/default/local/check").await.expect(200)["health"], "down");
    assert!(node.resolve("skill=work").await.is_empty());
    assert!(agent.hits("/").is_empty());
}

#[tokio::test]
async fn the_reaper_removes_dead_pushes_and_then_their_agents_but_nothing_crawled() {
    let node = Node::probing(&[("reap-after", "1s")]).await;
    let (crawled, sound) = (Agent::start("Crawled", "work"), Agent::start("Sound", "work"));
    crawled.behave(Answer::Status(500));
    node.crawl(&crawled.base).await;
    node.register(&sound.card(), "").await;
    node.register(&card("Dead", &format!("{}/nothing", sound.base), "work"), "").await;
    eventually("the dead one is reaped", async || node.list("").await.len() == 2).await;
    pause(1500).await;
    assert_eq!(node.list("").await, ["default/crawled", "default/sound"]);
    assert_ne!(node.get("/v1/agents/default/crawled").await["instances"][0], Value::Null);
}
