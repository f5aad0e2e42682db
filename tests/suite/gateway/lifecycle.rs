//! What an agent's owner decides, in the gateway.

use serde_json::{Value, json};

use super::peer::*;
use crate::support::{Node, Reply};

async fn patch(node: &Node, change: Value) {
    node.send("PATCH /v1/agents/default/desk", &change).await.expect(200);
}

async fn two_versions() -> (Node, [Peer; 2]) {
    let node = gateway(&[]).await;
    let old = Peer::clerk("old").join_as(&node, "desk", json!({"version": "1.4.0"})).await;
    let new = Peer::clerk("new").join_as(&node, "desk", json!({"version": "2.0.0"})).await;
    (node, [old, new])
}

#[tokio::test]
async fn traffic_shares_out_new_work_and_keeps_a_conversation_on_one_version() {
    let (node, [old, new]) = two_versions().await;
    patch(&node, json!({"traffic": {"1.x": 75, "2.x": 25}})).await;
    for path in [PATH, SKILL_PATH].into_iter().cycle().take(80) {
        send(&node, path, json!({})).await;
    }
    assert!((17..=23).contains(&new.sends().len()) && old.sends().len() + new.sends().len() == 80);
    let mut takers = Vec::new();
    for _ in 0..12 {
        takers.push(
            text_of(
                &send(&node, PATH, json!({"contextId": "mine"})).await["result"]["task"]["status"]["message"],
            )
            .to_owned(),
        );
    }
    assert!(takers.iter().all(|taker| *taker == takers[0]), "{takers:?}");
}

#[tokio::test]
async fn a_task_outlasts_its_versions_sunset_and_new_work_is_told_the_successor() {
    let (node, [old, _new]) = two_versions().await;
    patch(&node, json!({"deprecation": {"version": "1.x", "sunset": "2999-01-02"}})).await;
    let begun = Reply::to(request(&node, &format!("{PATH}@1"), "SendMessage", message(json!({})))).await;
    assert!(begun.headers.contains_key("deprecation") && begun.headers.contains_key("sunset"));

    patch(&node, json!({"deprecation": {"sunset": "2020-01-01", "successor": "default/orders"}})).await;
    let done = send(&node, PATH, json!({"taskId": begun.json["result"]["task"]["id"]})).await;
    assert_eq!(
        (&done["result"]["task"]["status"]["state"], old.sends().len()),
        (&json!("TASK_STATE_COMPLETED"), 2)
    );
    let refused = Reply::to(request(&node, PATH, "SendMessage", message(json!({})))).await.expect(404);
    assert!(complaint(&refused).ends_with("Its successor is default/orders."));
}

#[tokio::test]
async fn only_the_named_namespaces_call() {
    let (node, _peers) = two_versions().await;
    patch(&node, json!({"callers": ["shop"]})).await;
    let (shop, bank) = (node.token("reader", Some("shop")).await, node.token("admin", Some("bank")).await);
    for path in [PATH, SKILL_PATH] {
        let call = || request(&node, path, "SendMessage", message(json!({})));
        Reply::to(call()).await.expect(401);
        Reply::to(call().bearer_auth(&bank)).await.expect(403);
        assert!(Reply::to(call().bearer_auth(&shop)).await.expect(200)["result"].is_object());
    }
    assert!(
        node.call_as(None, &format!("GET {PATH}"), &Value::Null).await.json["securitySchemes"]["callsign"]
            .is_object()
    );
}
