//! The registry as an A2A agent.

use reqwest::Method;
use serde_json::{Value, json};

use crate::ard::fleet;
use crate::support::{Node, Reply, each};

async fn call(node: &Node, method: &str, params: Value) -> Reply {
    node.call_as(None, "POST /a2a", &json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params}))
        .await
}

#[tokio::test]
async fn a_question_is_answered_with_visible_a2a_agents_in_both_generations() {
    let node = fleet(&[]).await;
    let message = json!({"message": {"contextId": "c", "parts": [{"text": "who can translate contracts?"}]}});
    let new = call(&node, "SendMessage", message.clone()).await.expect(200)["result"]["message"].clone();
    let old = call(&node, "message/send", message).await.expect(200)["result"].clone();
    assert_eq!((&new["role"], &old["kind"]), (&json!("ROLE_AGENT"), &json!("message")));
    for answer in [new, old] {
        let mut ids = each(&answer["parts"][1]["data"]["agents"], "id");
        ids.sort();
        assert_eq!(ids, ["clinic/gamma", "default/alpha", "default/beta"]);
        assert!(answer["parts"][0]["text"].as_str().unwrap().contains("Alpha (default/alpha, unknown)"));
        assert_eq!(answer["contextId"], "c");
    }
    let filters = json!({"message": {"parts": [{"data": {"kind": "mcp", "limit": 5.0}}]}});
    let answer = call(&node, "SendMessage", filters).await.expect(200);
    assert_eq!(each(&answer["result"]["message"]["parts"][1]["data"]["agents"], "id"), ["default/tools"]);
}

#[tokio::test]
async fn errors_have_a2as_codes() {
    let node = Node::start(&[]).await;
    for (method, params, code) in [
        ("GetTask", json!({"id": "x"}), -32001),
        ("tasks/get", json!({"id": "x"}), -32001),
        ("message/stream", json!({}), -32004),
        ("GetTaskPushNotificationConfig", json!({}), -32003),
        ("SendMessage", json!([]), -32602),
        ("SendMessage", json!({"message": {"parts": [{"data": {"colour": "red"}}]}}), -32602),
        ("SendMessage", json!({"message": {"parts": [{"raw": "AA=="}]}}), -32005),
        ("Dance", json!({}), -32601),
    ] {
        let reply = call(&node, method, params).await.expect(200);
        assert_eq!((&reply["error"]["code"], &reply["id"]), (&json!(code), &json!(7)), "{method}");
    }
    assert_eq!(Reply::to(node.request(Method::POST, "/a2a").body("{")).await.json["error"]["code"], -32700);
}

#[tokio::test]
async fn a_closed_registry_shows_its_card_and_asks_for_a_token() {
    let node = Node::start(&[("anonymous-read", "false")]).await;
    for (version, has_new, has_old) in [("1.0", true, false), ("0.3", false, true), ("", true, true)] {
        let request = node.request(Method::GET, "/.well-known/agent.json").header("A2A-Version", version);
        let card = Reply::to(request).await.expect(200);
        assert_eq!((card["supportedInterfaces"].is_array(), card["url"].is_string()), (has_new, has_old));
        let verdict = node.send("POST /v1/validate", &card).await.expect(200);
        assert_eq!(verdict["auth"], json!(["bearer"]));
    }
    call(&node, "GetTask", json!({"id": "x"})).await.expect(401);
}
