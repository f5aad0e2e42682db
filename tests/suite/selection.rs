//! Which instance gets a call. `table` holds every state against every door.

mod labels;
mod prefer;
mod ranking;
mod table;

use serde_json::{Value, json};

use crate::support::{Agent, Answer, Node, card, eventually, with};

/// Answers a message, and any other request as `otherwise` does.
fn taking_messages(call: &Value, otherwise: Answer) -> Answer {
    let message = json!({"messageId": "r", "role": "ROLE_AGENT", "parts": [{"text": "done"}]});
    match call["method"].as_str() {
        Some("SendMessage") => {
            Answer::Json(200, json!({"jsonrpc": "2.0", "id": call["id"], "result": {"message": message}}))
        }
        _ => otherwise,
    }
}

/// A healthy agent with the skill `work`, whose card has `changes`.
fn replica(changes: Value) -> Agent {
    let agent = Agent::start("Desk", "work");
    agent.publish(with(card("Desk", &agent.url, "work"), changes));
    agent.behave(Answer::By(|_, call| taking_messages(call, Answer::NoTask("GetTask"))));
    agent
}

fn secured() -> Value {
    json!({
        "securitySchemes": {"key": {"httpAuthSecurityScheme": {"scheme": "bearer"}}},
        "securityRequirements": [{"schemes": {"key": {"list": []}}}],
    })
}

fn messages(agent: &Agent) -> usize {
    agent.methods().iter().filter(|method| *method == "SendMessage").count()
}

/// Registers `agent` as an instance of `id`, and waits for its first probe.
async fn join(node: &Node, id: &str, instance: &str, agent: &Agent) {
    join_with(node, id, instance, agent, "").await;
}

/// `more` has further parameters of the registration.
async fn join_with(node: &Node, id: &str, instance: &str, agent: &Agent, more: &str) {
    let (namespace, name) = id.split_once('/').unwrap();
    let query = format!("namespace={namespace}&name={name}&instance={instance}&source={}&{more}", agent.base);
    node.register(&agent.card(), &query).await;
    eventually("it is probed", async || shown(node, id, instance).await["health"] != "unknown").await;
}

async fn shown(node: &Node, id: &str, instance: &str) -> Value {
    let detail = node.get(&format!("/v1/agents/{id}")).await;
    detail["instances"].as_array().unwrap().iter().find(|it| it["id"] == instance).unwrap().clone()
}

async fn patch(node: &Node, id: &str, change: Value) {
    node.send(&format!("PATCH /v1/agents/{id}"), &change).await.expect(200);
}
