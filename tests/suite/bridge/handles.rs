//! What a model gets from agents that put their answer in an unusual place, or that cannot be asked later.

use actix_web::HttpResponse;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::call;
use crate::gateway::peer::{self, Peer, chunk, event_stream, gateway, status, task};
use crate::support::{Node, pause, with};

async fn ask(node: &Node, more: Value) -> Value {
    let arguments = with(json!({"id": "default/desk", "message": "go"}), more);
    call(node, "call_agent", arguments).await["structuredContent"].take()
}

#[tokio::test]
async fn an_answer_is_found_in_the_history_and_in_stored_chunks() {
    let node = gateway(&[]).await;
    let peer = Peer::start(|seen| {
        let history =
            json!({"history": [{"messageId": "r", "role": "ROLE_AGENT", "parts": [{"text": "42?"}]}]});
        let parts =
            |texts: [&str; 3]| json!({"artifacts": [{"parts": texts.map(|text| json!({"text": text}))}]});
        let task = match peer::text_of(&seen.json["params"]["message"]) {
            "chunks" => with(task("completed"), parts(["Hel", "lo ", "world"])),
            "lines" => with(task("completed"), parts(["a", "b", "c"])),
            state => with(task(state), history),
        };
        peer::result(json!({"task": task}))
    });
    let _peer = peer.join(&node, "desk").await;
    for (message, text) in
        [("completed", "42?"), ("input-required", "42?"), ("chunks", "Hello world"), ("lines", "a\nb\nc")]
    {
        assert_eq!(ask(&node, json!({"message": message})).await["text"], text, "{message}");
    }
    assert_eq!(node.cli(&["call", "desk", "completed"]).await.out, "42?\n");
}

#[tokio::test]
async fn an_agent_that_does_not_answer_for_its_tasks_is_waited_for() {
    let node = gateway(&[]).await;
    let peer = Peer::start(|seen| match seen.method() {
        "GetTask" => HttpResponse::BadRequest().json(json!({"detail": "Invalid A2A request"})),
        _ => event_stream(stream::iter([task("working"), chunk("done"), status("completed")]).then(
            async |it| {
                pause(300).await;
                it
            },
        )),
    });
    let _peer = peer.join(&node, "desk").await;
    let answer = ask(&node, json!({"wait": 0})).await;
    assert_eq!([&answer["state"], &answer["text"]], ["completed", "done"]);
}

#[tokio::test]
async fn an_answered_question_is_not_asked_again() {
    let node = gateway(&[]).await;
    // As the SDKs do, it returns the task as it was if it is told not to wait.
    let peer = Peer::start_async(async |seen| {
        let params = &seen.json["params"];
        if params["configuration"]["returnImmediately"] == true {
            return peer::result(json!({"task": task("input-required")}));
        }
        if peer::text_of(&params["message"]) == "slowly" {
            pause(20_000).await;
        }
        peer::result(json!({"task": task("completed")}))
    });
    let _peer = peer.join_as(&node, "desk", json!({"capabilities": {}})).await;
    let id = ask(&node, json!({})).await["taskId"].take();
    assert_eq!(ask(&node, json!({"taskId": id})).await["state"], "completed");
    let handle = ask(&node, json!({"taskId": id, "message": "slowly", "wait": 0})).await;
    assert_eq!([&handle["state"], &handle["taskId"]], [&json!("working"), &id]);
}
