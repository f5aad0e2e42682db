//! The egress guard, as the server applies it to crawls, probes and key fetches.

mod proxy;

use serde_json::json;

use crate::support::{Agent, Answer, Node, eventually};

#[tokio::test]
async fn with_egress_off_nothing_is_contacted_and_health_is_unknown() {
    let node = Node::start(&[("probe-interval", "1s")]).await;
    let agent = Agent::start("Sum", "work");
    node.send("POST /v1/sources", &json!({"url": agent.base})).await.problem(422, "egress_forbidden");
    node.register(&agent.card(), "").await;
    assert_eq!(node.call("POST /v1/agents/default/sum/check").await.expect(200)["health"], "unknown");
    assert!(agent.hits("/").is_empty());
}

#[tokio::test]
async fn a_forbidden_address_gets_no_hit_by_literal_name_redirect_or_probe() {
    let node = Node::probing(&[("egress", "127.0.0.2")]).await;
    let (allowed, forbidden) =
        (Agent::start_at("127.0.0.2:0", "Allowed", "work"), Agent::start("Forbidden", "work"));
    let port = forbidden.base.rsplit(':').next().unwrap();
    allowed.serve_as_card(Answer::Header(
        302,
        "location",
        format!("{}/.well-known/agent-card.json", forbidden.base),
    ));
    for host in ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"] {
        let source = json!({"url": format!("http://{host}:{port}")});
        node.send("POST /v1/sources", &source).await.problem(422, "egress_forbidden");
    }
    assert_eq!(node.send("POST /v1/sources", &json!({"url": allowed.base})).await.status, 422);
    assert_eq!(allowed.card_hits(), [302]);

    node.register(&forbidden.card(), "").await;
    let shown = async || node.get("/v1/agents/default/forbidden").await;
    eventually("the probe was refused", async || shown().await["check"].is_object()).await;
    assert_eq!(shown().await["health"], "unknown");
    assert!(forbidden.hits("/").is_empty());
}

#[tokio::test]
async fn a_finding_does_not_outlive_the_permission_to_probe() {
    let mut probing = Node::probing(&[]).await;
    let agent = Agent::start("Sum", "work");
    probing.register(&agent.card(), "").await;
    probing.await_health("default/sum", "healthy").await;
    assert!(probing.terminate().await);
    Node::start_on(probing.database.clone(), &[]).await.await_health("default/sum", "unknown").await;
}
