//! `prefer` puts near instances first, and falls back to far ones.

use std::collections::BTreeMap;

use serde_json::json;
use tokio::net::TcpStream;

use super::{join_with, messages, patch, replica, shown};
use crate::dns;
use crate::gateway::peer::{gateway, send};
use crate::mcp::{result, tool};
use crate::support::{Node, card, each, eventually, with};

const NEAR: [(&str, &str); 1] = [("prefer", "zone=a, region=eu")];

/// Registers an instance that is never probed. Its port names it.
async fn add(node: &Node, name: &str, port: usize, version: &str, labels: &str) {
    let own = with(card("Desk", &format!("http://10.0.0.1:{port}/"), "work"), json!({"version": version}));
    node.register(&own, &format!("name={name}&instance={port}&label={labels}")).await;
}

async fn order(node: &Node, query: &str) -> Vec<String> {
    each(&node.get(&format!("/v1/resolve?{query}")).await["items"], "instance")
}

#[tokio::test]
async fn every_door_puts_the_nearest_first() {
    let node = Node::start(&NEAR).await;
    add(&node, "desk", 3, "2.0.0", "region=us").await;
    add(&node, "desk", 2, "1.0.0", "region=eu").await;
    add(&node, "desk", 1, "1.0.0", "region=eu&label=zone=a").await;
    node.await_index().await;
    for query in ["agent=default/desk", "skill=work", "q=work&minScore=0"] {
        assert_eq!(order(&node, query).await, ["1", "2", "3"], "{query}");
    }
    assert_eq!(order(&node, "skill=work&prefer=region=us&prefer=zone=a").await, ["3", "1", "2"]);
    assert_eq!(order(&node, "skill=work&prefer=").await[0], "3");
    assert_eq!(order(&node, "skill=work&prefer=region=mars").await.len(), 3);
    assert!(
        node.call("GET /v1/resolve?prefer=eu").await.problem(400, "invalid_parameter").contains("key=value")
    );
    let printed = node.cli(&["resolve", "desk", "--prefer", "region=us", "--wait"]).await;
    assert_eq!(printed.out.trim(), "http://10.0.0.1:3/");

    assert_eq!(dns::ports(&node, "desk.default").await, [1]);
    assert_eq!(
        node.get("/v1/agents/default/desk/.well-known/agent-card.json").await["url"],
        "http://10.0.0.1:1/"
    );
    let found = result(tool(&node, "search_agents", json!({"skill": "work"}))).await;
    assert_eq!(found["structuredContent"]["agents"][0]["url"], "http://10.0.0.1:1/");
    let far = shown(&node, "default/desk", "3").await["routing"].take();
    assert!(far["state"] == "standby" && far["reason"].as_str().unwrap().contains("prefers"), "{far}");

    node.call("PUT /v1/agents/default/desk/instances/1/drain").await.expect(204);
    assert_eq!(dns::ports(&node, "work.skill").await, [2]);
}

#[tokio::test]
async fn near_agents_take_turns_among_many_far_ones() {
    let node = Node::start(&NEAR).await;
    for port in 1..=120 {
        let labels = if port % 40 == 0 { "region=eu" } else { "region=us" };
        add(&node, &format!("desk-{port}"), port, "1.0.0", labels).await;
    }
    let mut firsts = BTreeMap::<String, usize>::new();
    for _ in 0..30 {
        *firsts.entry(order(&node, "skill=work&limit=1").await.remove(0)).or_default() += 1;
    }
    assert_eq!(Vec::from_iter(firsts), [("120".into(), 10), ("40".into(), 10), ("80".into(), 10)]);
    assert_eq!(dns::ports(&node, "work.skill").await, [40, 80, 120]);
}

#[tokio::test]
async fn a_far_version_keeps_its_share_of_traffic() {
    let node = Node::start(&NEAR).await;
    add(&node, "desk", 1, "1.0.0", "zone=a").await;
    add(&node, "desk", 2, "1.0.0", "region=us").await;
    add(&node, "desk", 3, "2.0.0", "region=us").await;
    patch(&node, "default/desk", json!({"traffic": {"1": 3, "2": 1}})).await;
    let mut firsts = BTreeMap::<String, usize>::new();
    for _ in 0..200 {
        *firsts.entry(order(&node, "agent=default/desk&limit=1").await.remove(0)).or_default() += 1;
    }
    assert!((35..=65).contains(&firsts["3"]) && !firsts.contains_key("2"), "{firsts:?}");
    let found = node.get("/v1/resolve?agent=default/desk").await;
    let places = found["items"].as_array().unwrap().iter().map(|it| (it["instance"].to_string(), it));
    let places = BTreeMap::from_iter(places).into_values().map(|it| json!([it["tier"], it["weight"]]));
    assert_eq!(json!(Vec::from_iter(places)), json!([[0, 0.75], [1, 0.75], [0, 0.25]]));
}

#[tokio::test]
async fn the_gateway_takes_the_nearest_place_that_answers() {
    let node = gateway(&NEAR).await;
    let [nearest, near, far] =
        ["1.0.0", "2.0.0", "3.0.0"].map(|version| replica(json!({"version": version})));
    join_with(&node, "default/desk", "nearest", &nearest, "label=zone=a").await;
    join_with(&node, "default/desk", "near", &near, "label=region=eu").await;
    join_with(&node, "default/desk", "far", &far, "label=region=us").await;
    assert_eq!(node.get("/gateway/agents/default/desk").await["version"], "1.0.0");
    nearest.stop().await;
    let port = nearest.base.trim_start_matches("http://");
    eventually("its port is closed", async || TcpStream::connect(port).await.is_err()).await;
    for path in ["/gateway/agents/default/desk", "/gateway/skills/default/work"].repeat(4) {
        let answer = send(&node, path, json!({})).await;
        assert!(answer["result"].is_object(), "{answer}");
    }
    assert_eq!((messages(&near), messages(&far)), (8, 0));
}
