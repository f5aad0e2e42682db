//! Review and blocking.

use serde_json::{Value, json};

use super::{last_decision, listed_outside, outside, patch, put_namespace};
use crate::support::{Agent, Node, Reply, card, each, eventually, with};

const DESK: &str = "namespace=shop&name=desk&instance=a";

fn desk(description: &str, skills: &[&str]) -> Value {
    let skills =
        Vec::from_iter(skills.iter().map(|id| json!({"id": id, "name": id, "description": description})));
    with(card("Desk", "http://10.0.0.1:1/a2a", ""), json!({"description": description, "skills": skills}))
}

async fn decide(node: &Node, digest: &Value, decision: &str) -> Reply {
    let body = json!({"digest": digest, "decision": decision, "reason": "As agreed"});
    node.send("POST /v1/agents/shop/desk/review", &body).await
}

/// The description and the skills that outsiders are served.
async fn served(node: &Node) -> String {
    let agent = outside(node, "/v1/agents/shop/desk").await.expect(200);
    format!("{} {}", agent["description"].as_str().unwrap(), each(&agent["skills"], "id").join(","))
}

#[tokio::test]
async fn a_new_agent_waits_and_its_team_is_told_why() {
    let node = Node::start(&[("review", "true")]).await;
    let receipt = node.register(&desk("first", &["orders"]), DESK).await;
    assert_eq!(receipt["review"]["state"], "waiting");
    assert!(each(&receipt["warnings"], "code").contains(&"awaits_review".into()));
    assert!(listed_outside(&node, "").await.is_empty());
    assert_eq!(node.get("/v1/agents").await["items"][0]["standing"], "waiting");
    assert_eq!(node.call("GET /v1/resolve?skill=orders").await.expect(404)["condition"], "waiting");

    let waiting = node.get("/v1/reviews").await["items"][0].clone();
    assert_eq!([&waiting["agent"], &waiting["digest"]], [&json!("shop/desk"), &receipt["review"]["digest"]]);
    assert!(waiting["diff"].to_string().contains("orders") && waiting["claims"]["description"] == "first");
    decide(&node, &waiting["digest"], "reject").await.expect(200);
    assert_eq!(
        last_decision(&node).await,
        format!("rejected | agent shop/desk | claims {}: As agreed", waiting["digest"].as_str().unwrap())
    );
    assert_eq!(node.register(&desk("first", &["orders"]), DESK).await["review"]["reason"], "As agreed");
    assert_eq!(node.get("/v1/reviews").await["items"], json!([]));
    assert_eq!(each(&node.get("/v1/reviews?state=rejected").await["items"], "agent"), ["shop/desk"]);

    let second = node.register(&desk("second", &["orders"]), DESK).await["review"]["digest"].clone();
    decide(&node, &waiting["digest"], "approve").await.problem(409, "stale_review");
    decide(&node, &second, "approve").await.expect(200);
    assert_eq!(served(&node).await, "second orders");
    assert_eq!(node.resolve("skill=orders").await.len(), 1);
    assert_eq!(
        outside(&node, "/v1/agents/shop/desk/revisions").await.expect(200)["items"].as_array().unwrap().len(),
        1
    );

    decide(&node, &second, "reject").await.expect(200);
    outside(&node, "/v1/agents/shop/desk").await.expect(404);
}

#[tokio::test]
async fn while_a_change_waits_the_approved_claims_are_served_at_the_new_address() {
    let node = Node::start(&[("gateway", "open")]).await;
    node.register(&desk("approved", &["orders", "returns"]), DESK).await;
    put_namespace(&node, "shop", json!({"review": true})).await;
    let moved = json!({"version": "2.0.0", "supportedInterfaces": card("", "http://10.0.0.2:1/a2a", "")["supportedInterfaces"]});
    let unchanged = with(desk("approved", &["returns", "orders"]), moved.clone());
    assert!(node.register(&unchanged, DESK).await.get("review").is_none());

    let changed = with(desk("unvetted", &["orders", "unvetted"]), moved);
    let receipt = node.register(&changed, DESK).await;
    assert_eq!(served(&node).await, "approved orders");
    assert_eq!(node.resolve("skill=orders&version=2").await, ["http://10.0.0.2:1/a2a"]);
    node.await_index().await;
    let original = format!("/v1/agents/shop/desk/revisions/{}", receipt["digest"].as_str().unwrap());
    for path in [
        "/v1/agents?q=unvetted",
        "/v1/agents/shop/desk",
        "/v1/agents/shop/desk/revisions",
        "/v1/agents/shop/desk/instances/a/.well-known/agent-card.json",
        "/v1/skills",
        "/gateway/agents/shop/desk/.well-known/agent-card.json",
        "/.well-known/ard.json",
        "/agents/shop/desk",
        "/agents/shop/desk/card",
        &original,
    ] {
        let reply = outside(&node, path).await;
        assert!(
            !reply.text.contains("unvetted") && (reply.status == 200) == (path != original),
            "{path}: {reply:?}"
        );
    }
    assert_eq!(node.get(&original).await, changed);

    // Each replica's claims are decided apart.
    let other = node.register(&desk("other", &["orders"]), "namespace=shop&name=desk&instance=b").await;
    assert_eq!(node.get("/v1/agents/shop/desk").await["reviews"].as_array().unwrap().len(), 2);
    decide(&node, &receipt["review"]["digest"], "approve").await.expect(200);
    assert_eq!(served(&node).await, "unvetted orders,unvetted");
    assert_eq!(node.get("/v1/reviews").await["items"][0]["digest"], other["review"]["digest"]);
    assert_eq!(node.resolve("skill=unvetted").await, ["http://10.0.0.2:1/a2a"]);
    outside(&node, &original).await.expect(200);
}

#[tokio::test]
async fn an_overlay_and_a_crawl_are_reviewed_as_a_push_is() {
    let (node, agent) = (Node::probing(&[]).await, Agent::start("Desk", "orders"));
    put_namespace(&node, "shop", json!({"review": true})).await;
    let source =
        node.send("POST /v1/sources", &json!({"url": agent.base, "namespace": "shop"})).await.expect(201);
    assert!(source["notices"][0].as_str().unwrap().contains("shop/desk waits"));
    decide(&node, &node.get("/v1/reviews").await["items"][0]["digest"], "approve").await.expect(200);

    let amended = patch(&node, "shop/desk", json!({"overlay": {"skills": [{"id": "translate"}]}})).await;
    assert!(!outside(&node, "/v1/agents/shop/desk").await.text.contains("translate"));
    decide(&node, &amended["reviews"][0]["digest"], "approve").await.expect(200);
    assert_eq!(served(&node).await, "Desk at work orders,translate");

    agent.publish(with(agent.card(), json!({"description": "Changed"})));
    eventually("the crawl waits", async || node.get("/v1/reviews").await["items"] != json!([])).await;
    assert_eq!(served(&node).await, "Desk at work orders,translate");
}

#[tokio::test]
async fn no_restart_and_no_setting_approves_anything() {
    let mut node = Node::start(&[("review", "true")]).await;
    let first = node.register(&desk("approved", &["orders"]), DESK).await;
    decide(&node, &first["review"]["digest"], "approve").await.expect(200);
    node.register(&desk("waiting", &["orders"]), DESK).await;
    node.register(&desk("new", &["orders"]), "namespace=shop&name=new").await;
    node.kill();

    let node = Node::start_on(node.database.clone(), &[]).await;
    node.call("DELETE /v1/agents/shop/desk/instances/a").await.expect(204);
    node.register(&desk("waiting", &["orders"]), DESK).await;
    node.register(&desk("newer", &["orders"]), "namespace=shop&name=new").await;
    assert_eq!(
        (served(&node).await, listed_outside(&node, "").await),
        ("approved orders".into(), vec!["shop/desk".into()])
    );
    // With review off, a further change needs none.
    node.register(&desk("later", &["orders"]), DESK).await;
    assert_eq!(served(&node).await, "later orders");
}

#[tokio::test]
async fn a_block_outlives_its_agent() {
    let node = Node::start(&[("gateway", "open")]).await;
    node.register(&desk("first", &["orders"]), DESK).await;
    node.send("PUT /v1/agents/shop/desk/block", &json!({"reason": "Not ours"})).await.expect(204);
    assert_eq!(last_decision(&node).await, "blocked | agent shop/desk | Not ours");
    node.call("DELETE /v1/agents/shop/desk").await.expect(204);
    assert_eq!(each(&node.get("/v1/blocks").await["items"], "agent"), ["shop/desk"]);

    let receipt = node.register(&desk("first", &["orders"]), DESK).await;
    assert!(receipt["block"]["reason"] == "Not ours" && receipt["warnings"].to_string().contains("Not ours"));
    assert!(listed_outside(&node, "namespace=shop").await.is_empty());
    assert_eq!(node.call("GET /v1/resolve?agent=shop/desk").await.expect(404)["condition"], "blocked");
    assert!(
        node.call("GET /gateway/agents/shop/desk/tasks").await.expect(403).to_string().contains("is blocked")
    );

    node.call("DELETE /v1/agents/shop/desk/block").await.expect(204);
    assert_eq!(node.resolve("agent=shop/desk").await.len(), 1);
    node.call("PUT /v1/agents/shop/ahead/block").await.expect(204);
    assert_eq!(last_decision(&node).await, "blocked | agent shop/ahead | -");
    node.call("DELETE /v1/agents/shop/mistyped/block").await.expect(404);
}

#[tokio::test]
async fn what_an_overlay_covers_up_reaches_no_outsider() {
    let node = Node::start(&[("review", "true")]).await;
    node.register(&desk("first", &[]), DESK).await;
    let amended = patch(&node, "shop/desk", json!({"overlay": {"description": "Nice words"}})).await;
    decide(&node, &amended["reviews"][0]["digest"], "approve").await.expect(200);
    let digest = node.register(&desk("unvetted", &[]), DESK).await["digest"].take();
    let digest = digest.as_str().unwrap();
    for path in [
        "/agents/shop/desk",
        &format!("/agents/shop/desk/card?revision={digest}"),
        &format!("/v1/agents/shop/desk/revisions/{digest}"),
    ] {
        assert!(!outside(&node, path).await.text.contains("unvetted"), "{path}");
        assert!(node.call(&format!("GET {path}")).await.text.contains("unvetted"), "{path}");
    }
}

#[tokio::test]
async fn the_feed_does_not_replay_an_agent_that_is_blocked() {
    let node = Node::start(&[]).await;
    let since = node.get("/v1/agents").await["revision"].take();
    node.register(&desk("harmful", &["orders"]), DESK).await;
    node.send("PUT /v1/agents/shop/desk/block", &json!({})).await.expect(204);
    let path = format!("/v1/events?since={}", since.as_str().unwrap());
    let (mut feed, mut text) =
        (node.request(reqwest::Method::GET, &path).send().await.unwrap(), String::new());
    while !text.contains("blocked") {
        text += &String::from_utf8_lossy(&feed.chunk().await.unwrap().unwrap());
    }
    assert!(text.contains("remove") && !text.contains("harmful"), "{text}");
}
