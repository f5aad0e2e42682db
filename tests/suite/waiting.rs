//! Waiting for a match.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Agent, Answer, Node, Reply, card, pause, run};

const URL: &str = "http://10.0.0.7/a2a";

#[tokio::test]
async fn a_match_wakes_its_callers_at_once_and_nothing_else_does() {
    let node = Node::start(&[]).await;
    let mut delays = Vec::new();
    for skill in ["one", "two", "three", "four", "five"] {
        let wait = async || (node.resolve(&format!("skill={skill}&wait=30s")).await, Instant::now());
        let arrive = async {
            pause(200).await;
            node.register(&card("Other", "http://10.0.0.8/", "unrelated"), &format!("name=not-{skill}"))
                .await;
            node.register(&card(skill, URL, skill), "").await;
            Instant::now()
        };
        let (answers, registered) = tokio::join!(join_all((0..20).map(|_| wait())), arrive);
        assert!(answers.iter().all(|(urls, _)| *urls == [URL]));
        delays.push(answers.iter().map(|(_, at)| at.saturating_duration_since(registered)).max().unwrap());
    }
    // The median, since a busy machine may stall any one round.
    delays.sort();
    assert!(delays[2] < Duration::from_millis(250), "{delays:?}");
}

#[tokio::test]
async fn a_wait_ends_with_the_usual_explanation() {
    let node = Node::start(&[]).await;
    let began = Instant::now();
    let hidden = async {
        pause(200).await;
        node.register(&card("Secret", URL, "work"), "visibility=private").await
    };
    let (reply, _) =
        tokio::join!(node.call_as(None, "GET /v1/resolve?skill=work&wait=1s", &Value::Null), hidden);
    assert!(reply.problem(404, "no_match").contains("skill"));
    assert!(began.elapsed() >= Duration::from_secs(1));
    assert!(node.call("GET /v1/resolve?wait=6m").await.problem(400, "invalid_parameter").contains("5m"));
}

#[tokio::test]
async fn recovery_undraining_and_indexing_wake_a_caller_too() {
    let node = Node::probing(&[]).await;
    let agent = Agent::start("Desk", "work");
    agent.behave(Answer::Status(404));
    node.register(&agent.card(), "instance=one").await;
    node.await_health("default/desk", "down").await;
    let found_after = async |query: &str, change: &mut (dyn Future<Output = ()> + Unpin)| {
        let later = async {
            pause(300).await;
            change.await;
        };
        let query = format!("{query}&wait=30s");
        assert_eq!(tokio::join!(node.resolve(&query), later).0, [agent.url.as_str()], "{query}");
    };
    found_after("skill=work", &mut Box::pin(async { agent.behave(Answer::NoTask("GetTask")) })).await;

    let drain = async |method: &str| {
        node.call(&format!("{method} /v1/agents/default/desk/instances/one/drain")).await.expect(204);
    };
    drain("PUT").await;
    found_after("agent=desk", &mut Box::pin(drain("DELETE"))).await;

    let forecaster = card("Forecaster", &agent.url, "weather");
    found_after("q=weather", &mut Box::pin(async { _ = node.register(&forecaster, "").await })).await;
}

#[tokio::test]
async fn a_shutdown_releases_those_who_wait() {
    let mut node = Node::start(&[]).await;
    let waiting = tokio::spawn(Reply::to(node.request(Method::GET, "/v1/resolve?skill=work&wait=5m")));
    pause(1000).await;
    assert!(node.terminate().await);
    assert_eq!(waiting.await.unwrap().json["status"], json!(503));
}

#[tokio::test]
async fn the_command_waits_out_the_registry_and_prints_just_the_url() {
    let mut node = Node::start(&[]).await;
    let missing = node.cli(&["resolve", "--skill", "work", "--wait", "1s"]).await;
    assert_eq!((missing.code, missing.out.as_str()), (1, ""));

    node.kill();
    let waiting = tokio::spawn(run(node.command(&["resolve", "--skill", "work", "--wait"])));
    pause(500).await;
    node.restart().await;
    node.register(&card("Desk", URL, "work"), "").await;
    let found = waiting.await.unwrap();
    assert_eq!((found.code, found.out), (0, format!("{URL}\n")));
}
