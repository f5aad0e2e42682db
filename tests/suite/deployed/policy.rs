//! An agent's own probe policy.

use serde_json::json;

use super::{CARD, claiming, dead, evidence, patch, show};
use crate::support::{Agent, Answer, Node, eventually};

/// Waits for `rounds` probes of another agent.
async fn let_pass(node: &Node, rounds: usize) {
    let clock = Agent::start("Clock", "time");
    node.register(&clock.card(), "").await;
    eventually("the rounds pass", async || clock.hits("/a2a").len() > rounds).await;
}

#[tokio::test]
async fn with_probes_off_an_agent_is_left_alone_and_handed_out() {
    let node = Node::probing(&[("crawl-interval", "1h")]).await;
    let (pushed, crawled) = (Agent::start("Pushed", "work"), Agent::start("Crawled", "work"));
    node.register(&pushed.card(), "probe=off").await;
    node.register(&pushed.card(), "").await;
    node.send("POST /v1/sources", &json!({"url": crawled.base, "probe": "off"})).await.expect(201);
    let boxed = claiming("Boxed", &dead("/a2a"));
    node.crawl(&boxed.base).await;
    node.await_health("default/boxed", "healthy").await;
    boxed.stop().await;
    node.await_health("default/boxed", "down").await;

    assert_eq!(patch(&node, "boxed", json!({"probe": {"mode": "off"}})).await["health"], "unknown");
    let_pass(&node, 2).await;
    assert_eq!(node.resolve("agent=boxed").await, [&*boxed.url]);
    assert_eq!(node.resolve("skill=work&health=unknown").await.len(), 3);
    assert!(pushed.hits("/a2a").is_empty() && crawled.hits("/a2a").is_empty());

    assert!(patch(&node, "crawled", json!({"probe": null})).await["probe"].is_null());
    node.call("POST /v1/agents/default/crawled/check").await.expect(200);
    node.await_health("default/crawled", "healthy").await;
}

#[tokio::test]
async fn an_http_probe_gets_its_path_and_nothing_else() {
    let node = Node::probing(&[]).await;
    let agent = Agent::start("Meshed", "work");
    agent.behave(Answer::Status(403));
    node.register(&agent.card(), "probe=http").await;
    node.await_health("default/meshed", "healthy").await;
    assert!(!agent.hits(CARD).is_empty());

    let policy = json!({"mode": "http", "path": "/healthz?deep=1", "timeout": "20s"});
    assert_eq!(patch(&node, "meshed", json!({"probe": policy})).await["probe"], policy);
    node.await_health("default/meshed", "down").await;
    assert!(evidence(&show(&node, "meshed").await).contains("HTTP 404"));
    agent.set("/healthz", Answer::Status(204));
    node.await_health("default/meshed", "healthy").await;
    node.register(&agent.card(), "probe=http").await;
    assert_eq!(show(&node, "meshed").await["probe"], policy);
    assert!(agent.hits("/a2a").is_empty());
}

#[tokio::test]
async fn a_slow_interval_and_draining_spare_an_agent() {
    let node = Node::probing(&[]).await;
    let (slow, drained) = (Agent::start("Slow", "work"), Agent::start("Drained", "work"));
    node.register(&slow.card(), "").await;
    node.register(&drained.card(), "instance=one").await;
    patch(&node, "slow", json!({"probe": {"interval": "1h"}})).await;
    node.call("PUT /v1/agents/default/drained/instances/one/drain").await.expect(204);
    let_pass(&node, 1).await;
    let counts = || (slow.hits("/a2a").len(), drained.hits("/a2a").len());
    let before = counts();
    let_pass(&node, 3).await;
    assert!(counts().0 == before.0 && counts().1 <= before.1 + 1, "{before:?} {:?}", counts());
}

#[tokio::test]
async fn a_timeout_is_the_agents_own() {
    let node = Node::probing(&[]).await;
    let agent = Agent::start("Hung", "work");
    agent.behave(Answer::Hang);
    node.register(&agent.card(), "probe=off").await;
    patch(&node, "hung", json!({"probe": {"timeout": "1s"}})).await;
    node.await_health("default/hung", "down").await;
    let detail = show(&node, "hung").await;
    assert!(evidence(&detail).contains("within 1s") && agent.hits("/a2a").len() >= 3, "{detail}");
}

#[tokio::test]
async fn a_bad_change_is_refused_whole() {
    let node = Node::start(&[]).await;
    node.register(&crate::support::card("Any", &dead("/"), "work"), "").await;
    let revision = node.revision().await;
    for (change, cause) in [
        (json!({}), "field"),
        (json!({"probe": {"mode": "tcp"}}), "tcp"),
        (json!({"probe": {"path": "/healthz"}}), "`http`"),
        (json!({"probe": {"mode": "http", "path": "//other.example/"}}), "one slash"),
        (json!({"probe": {"interval": "0s"}}), "probe.interval"),
        (json!({"probe": {"timeout": "1h"}}), "probe.timeout"),
        (json!({"visibility": "private", "overlay": {"skills": [{"id": " "}]}}), "one line"),
        (json!({"overlay": {"skills": [{"id": "a"}, {"id": "a"}]}}), "once"),
        (json!({"overlay": {"description": "x".repeat(70_000)}}), "KiB"),
        (json!({"overlay": {"name": "Other"}}), "name"),
    ] {
        let reply = node.send("PATCH /v1/agents/default/any", &change).await;
        assert!(reply.status == 400 && reply.text.contains(cause), "{cause}: {reply:?}");
    }
    assert_eq!(node.revision().await, revision);
}
