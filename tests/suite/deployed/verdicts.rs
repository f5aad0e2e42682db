//! What each kind of answer does to health.

use serde_json::{Value, json};

use super::{card_in, evidence, probed, rest_not_found, show};
use crate::support::{Agent, Answer, Node, eventually, with};

fn result(result: Value) -> Answer {
    Answer::Json(200, json!({"jsonrpc": "2.0", "id": "callsign-probe", "result": result}))
}

/// The health, and whether it is confirmed.
fn verdict(detail: &Value) -> (&str, bool) {
    (detail["health"].as_str().unwrap(), detail["check"]["confirmed"] == true)
}

#[tokio::test]
async fn json_rpc_answers_are_judged_by_the_table() {
    let node = Node::probing(&[]).await;
    let agent = Agent::start("Any", "work");
    let bearer =
        json!({"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}, "security": [{"key": []}]});
    let (sure, unsure, degraded, down) =
        (("healthy", true), ("healthy", false), ("degraded", false), ("down", false));
    let words = |status, text: &str| Answer::Json(status, json!({"detail": text}));
    for (number, (answer, declares_auth, expected)) in [
        (result(json!({"id": "1", "status": {"state": "completed"}})), false, sure),
        (result(Value::Null), false, sure),
        (result(json!({"role": "agent", "parts": []})), false, sure),
        (Answer::Json(200, json!({"error": {"code": "-32001"}})), false, sure),
        (Answer::Json(200, json!({"error": "Unknown method: GetTask"})), false, unsure),
        (Answer::RpcError(-32004), false, sure),
        (words(404, "No such task"), false, sure),
        (words(200, "Task not found"), false, sure),
        (words(500, "Not found: task 7"), false, sure),
        (words(404, "No task with ID 7"), false, sure),
        (words(500, "Task ID '7' could not be found"), false, sure),
        (Answer::RpcError(-32601), false, unsure),
        (Answer::RpcError(-32602), false, unsure),
        (words(400, "Invalid A2A request: s3cret"), false, unsure),
        (words(422, "s3cret"), false, unsure),
        (Answer::Status(429), false, unsure),
        (Answer::Status(401), true, unsure),
        (Answer::RpcError(-31403), true, unsure),
        (Answer::Status(403), false, degraded),
        (Answer::RpcError(-31401), false, ("degraded", true)),
        (Answer::RpcError(-32009), false, down),
        (Answer::Status(400), false, down),
        (words(404, "Method tasks/get not found: s3cret"), false, down),
        (words(200, "Welcome"), false, down),
        (result(json!("pong")), false, down),
    ]
    .into_iter()
    .enumerate()
    {
        let (name, path) = (format!("case-{number}"), format!("/case/{number}"));
        agent.set(&path, answer);
        let card = card_in(&name, &format!("{}{path}", agent.base), "JSONRPC", "1.0");
        node.register(&if declares_auth { with(card, bearer.clone()) } else { card }, "").await;
        let detail = probed(&node, &name).await;
        assert_eq!(verdict(&detail), expected, "{name}: {}", evidence(&detail));
        assert!(!evidence(&detail).contains("s3cret"));
        assert_eq!(evidence(&detail).contains("`probe`"), expected.0 == "degraded", "{name}");
        assert_eq!(detail["instances"][0]["interfaces"][0]["protocolVersion"], "1.0");
    }
    assert!(agent.methods().iter().all(|method| !method.to_lowercase().contains("message")));
}

#[tokio::test]
async fn a_404_counts_only_if_it_is_about_the_task() {
    let node = Node::probing(&[]).await;
    // As ASP.NET does: a route that exists refuses other methods.
    let routed = Answer::By(|method, _| Answer::Status(if method == "GET" { 404 } else { 405 }));
    for (name, answer, expected) in [
        ("reason", rest_not_found(), ("healthy", true)),
        ("string", Answer::Json(404, json!("Task not found.")), ("healthy", true)),
        ("routed", routed, ("healthy", false)),
        ("sender", Answer::Json(404, json!({"error": {"code": -32601}})), ("healthy", false)),
        ("empty", Answer::Status(404), ("down", false)),
        ("generic", Answer::Json(404, json!({"detail": "Not Found"})), ("down", false)),
    ] {
        let agent = Agent::start(name, "work");
        agent.set("/rest/v1/tasks/*", answer);
        node.register(&card_in(name, &format!("{}/rest", agent.base), "HTTP+JSON", "0.3"), "").await;
        let detail = probed(&node, name).await;
        assert_eq!(verdict(&detail), expected, "{name}: {}", evidence(&detail));
    }
}

#[tokio::test]
async fn an_mcp_server_under_an_a2a_card_is_down_and_a_known_one_is_greeted_once() {
    let node = Node::probing(&[]).await;
    let server = Agent::start("Tools", "work");
    server.behave(Answer::By(|_, call| match call["method"].as_str() {
        Some("initialize") => result(json!({"protocolVersion": "2025-06-18"})),
        _ => Answer::RpcError(-32601),
    }));
    node.register(&server.card(), "").await;
    let detail = probed(&node, "tools").await;
    assert!(detail["health"] == "down" && evidence(&detail).contains("MCP server"), "{detail}");
    node.call("DELETE /v1/agents/default/tools").await.expect(204);

    node.register(&card_in("Real", &server.url, "MCP", "2025-06-18"), "").await;
    node.await_health("default/real", "healthy").await;
    let count = |wanted: &str| server.methods().iter().filter(|method| *method == wanted).count();
    let (discoveries, handshakes) = (count("server/discover"), count("initialize"));
    eventually("it is probed twice more", async || count("initialize") >= handshakes + 2).await;
    assert_eq!(count("server/discover"), discoveries);
}

#[tokio::test]
async fn after_a_429_the_probe_waits_as_told() {
    let node = Node::probing(&[]).await;
    let (limited, clock) = (Agent::start("Limited", "work"), Agent::start("Clock", "work"));
    limited.behave(Answer::Header(429, "retry-after", "600".into()));
    node.register(&limited.card(), "").await;
    node.await_health("default/limited", "healthy").await;
    node.register(&clock.card(), "").await;
    eventually("three rounds pass", async || clock.hits("/a2a").len() > 3).await;
    assert_eq!(limited.hits("/"), [429]);
}

#[tokio::test]
async fn a_starting_agent_is_asked_again_long_before_its_turn() {
    let node = Node::probing(&[("probe-interval", "1h")]).await;
    let (cold, late) = (Agent::start("Cold", "work"), Agent::start("Late", "work"));
    cold.behave(Answer::Hang);
    late.behave(Answer::Status(503));
    node.register(&cold.card(), "").await;
    node.register(&late.card(), "").await;
    node.await_health("default/late", "down").await;
    late.behave(Answer::NoTask("GetTask"));
    node.await_health("default/late", "healthy").await;

    cold.behave(Answer::NoTask("GetTask"));
    eventually("a probe has timed out", async || !show(&node, "cold").await["check"].is_null()).await;
    node.await_health("default/cold", "healthy").await;
    let history = node.get("/v1/agents/default/cold/transitions").await;
    assert_eq!((cold.hits("/a2a")[0], history["items"].as_array().unwrap().len()), (0, 1), "{history}");
}
