//! An A2A 1.0 agent that costs next to nothing, so that a proxy in front of it is what gets measured.

use std::convert::Infallible;
use std::sync::LazyLock;

use actix_web::{HttpRequest, HttpResponse, web};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

const TASK: &str = "0b9d6a52-6c1f-4b0e-9d55-3f1f3c8f7a10";
const CONTEXT: &str = "7c2e4d88-91aa-4f63-8a07-5be0c4d1e2f3";

#[derive(Deserialize)]
struct Call<'a> {
    #[serde(borrow)]
    id: &'a RawValue,
    method: &'a str,
}

fn task(state: &str, artifacts: Value) -> String {
    let status = json!({"state": state, "timestamp": "2026-01-01T00:00:00Z"});
    json!({"task": {"id": TASK, "contextId": CONTEXT, "status": status, "artifacts": artifacts}}).to_string()
}

fn artifact(words: usize) -> Value {
    json!({"artifactId": "answer", "parts": [{"text": "word ".repeat(words)}]})
}

/// LiteLLM reads it before it calls.
pub async fn card(behaviour: web::Path<String>, request: HttpRequest) -> HttpResponse {
    let url = format!("http://{}/agent/{behaviour}", request.app_config().local_addr());
    let interface = json!({"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"});
    HttpResponse::Ok()
        .json(json!({"name": *behaviour, "version": "1.0.0", "supportedInterfaces": [interface]}))
}

/// A message gets one finished task. A stream gets a running one, and then at `/agent/flood` events as fast as they
/// are taken, and elsewhere silence.
pub async fn answer(behaviour: web::Path<String>, body: Bytes) -> HttpResponse {
    static FINISHED: LazyLock<String> = LazyLock::new(|| task("TASK_STATE_COMPLETED", json!([artifact(60)])));
    let Ok(Call { id, method }) = serde_json::from_slice(&body) else {
        return HttpResponse::BadRequest().finish();
    };
    let reply = |member: &str, value: &str| format!(r#"{{"jsonrpc":"2.0","id":{id},"{member}":{value}}}"#);
    let json = |text: String| HttpResponse::Ok().content_type("application/json").body(text);
    match method {
        "SendMessage" => json(reply("result", &FINISHED)),
        "SendStreamingMessage" => {
            let event = |result: String| Bytes::from(format!("data: {}\n\n", reply("result", &result)));
            let rest = if *behaviour == "flood" {
                let update =
                    json!({"taskId": TASK, "contextId": CONTEXT, "artifact": artifact(3000), "append": true});
                stream::repeat(event(json!({"artifactUpdate": update}).to_string())).boxed()
            } else {
                stream::pending().boxed()
            };
            let events = stream::iter([event(task("TASK_STATE_WORKING", json!([])))]).chain(rest);
            HttpResponse::Ok().content_type("text/event-stream").streaming(events.map(Ok::<_, Infallible>))
        }
        _ => json(reply("error", r#"{"code":-32001,"message":"Task not found"}"#)),
    }
}
