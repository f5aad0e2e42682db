//! Deprecation and traffic. gateway/lifecycle.rs has them in the gateway.

use hickory_proto::op::{Message, Query};
use hickory_proto::rr::{Name, RData, RecordType};
use serde_json::json;
use tokio::net::UdpSocket;

use super::{outside, patch};
use crate::support::{Node, PATIENCE, card, each, with};

/// The port of each instance is its position, from 1.
async fn fleet(instances: &[(&str, &str)]) -> Node {
    let node = Node::start(&[]).await;
    for (port, (name, version)) in (1..).zip(instances) {
        let card =
            with(card(name, &format!("http://10.0.0.1:{port}/"), "orders"), json!({"version": version}));
        node.register(&card, &format!("namespace=shop&instance={port}")).await;
    }
    node
}

async fn instances(node: &Node, query: &str) -> Vec<String> {
    each(&node.get(&format!("/v1/resolve?{query}")).await["items"], "instance")
}

async fn dns_ports(node: &Node) -> Vec<u16> {
    let (socket, mut question, mut buffer) =
        (UdpSocket::bind("127.0.0.1:0").await.unwrap(), Message::query(), [0; 1500]);
    question
        .add_query(Query::query(Name::from_ascii("desk.shop.agents.internal.").unwrap(), RecordType::SRV));
    socket.send_to(&question.to_vec().unwrap(), node.dns.unwrap()).await.unwrap();
    let length = tokio::time::timeout(PATIENCE, socket.recv(&mut buffer)).await.unwrap().unwrap();
    let answers = Message::from_vec(&buffer[..length]).unwrap().answers;
    answers
        .iter()
        .filter_map(|record| if let RData::SRV(srv) = &record.data { Some(srv.port) } else { None })
        .collect()
}

#[tokio::test]
async fn traffic_shares_out_the_first_place() {
    let node = fleet(&[("Desk", "1.4.0"), ("Desk", "1.4.0"), ("Desk", "2.0.0")]).await;
    assert_eq!(instances(&node, "agent=shop/desk").await[0], "3");
    let traffic = json!({"1.x": 90, "2.x": 10});
    assert_eq!(patch(&node, "shop/desk", json!({"traffic": traffic})).await["traffic"], traffic);
    for query in ["agent=shop/desk", "skill=orders&limit=1"] {
        let mut firsts = [0; 3];
        for _ in 0..100 {
            firsts[instances(&node, query).await[0].parse::<usize>().unwrap() - 1] += 1;
        }
        assert!((8..=12).contains(&firsts[2]) && firsts[0] > 35 && firsts[1] > 35, "{query}: {firsts:?}");
    }
    let mut canaries = 0;
    for _ in 0..100 {
        let ports = dns_ports(&node).await;
        assert!(ports == [3] || (ports.len() == 2 && !ports.contains(&3)), "{ports:?}");
        canaries += usize::from(ports == [3]);
    }
    assert!((8..=12).contains(&canaries), "{canaries}");

    // A version without a share still stands in for the others.
    patch(&node, "shop/desk", json!({"traffic": {"1.x": 1, "2.x": 0}})).await;
    assert_eq!(instances(&node, "agent=shop/desk").await[2], "3");
    assert_eq!(instances(&node, "agent=shop/desk&version=2").await, ["3"]);
    for mistake in [json!({}), json!({"1.x": 0}), json!({"1.x": -1, "2.x": 5}), json!({"newest": 5})] {
        node.send("PATCH /v1/agents/shop/desk", &json!({"traffic": mistake}))
            .await
            .problem(400, "invalid_parameter");
    }
}

#[tokio::test]
async fn a_deprecated_version_ranks_last_until_its_sunset_and_then_names_its_successor() {
    let node = fleet(&[("Desk", "2.0.0"), ("Desk", "1.4.0"), ("Orders", "1.0.0")]).await;
    let mut deprecation =
        json!({"version": "2.x", "reason": "Withdrawn", "sunset": "2999-01-02", "successor": "shop/orders"});
    patch(&node, "shop/desk", json!({"deprecation": deprecation})).await;
    node.await_index().await;
    for query in ["skill=orders", "skill=orders", "q=orders"] {
        assert_eq!(instances(&node, query).await[2], "1");
    }
    assert_eq!(dns_ports(&node).await, [2]);
    let current = outside(&node, "/v1/agents/shop/desk/.well-known/agent-card.json").await;
    assert!(current.json["version"] == "1.4.0" && !current.headers.contains_key("deprecation"));
    for path in [
        "/v1/resolve?agent=shop/desk&version=2",
        "/v1/agents/shop/desk/instances/1/.well-known/agent-card.json",
    ] {
        let headers = outside(&node, path).await.headers;
        assert_eq!(headers["sunset"], "Wed, 02 Jan 2999 00:00:00 GMT");
        assert!(headers["deprecation"].to_str().unwrap().strip_prefix('@').unwrap().parse::<u64>().is_ok());
    }
    let revision = node.revision().await;
    patch(&node, "shop/desk", json!({"deprecation": deprecation})).await;
    assert_eq!(node.revision().await, revision);

    deprecation["sunset"] = "2020-01-01T12:00:00+02:00".into();
    patch(&node, "shop/desk", json!({"deprecation": deprecation})).await;
    assert_eq!(instances(&node, "agent=shop/desk").await, ["2"]);
    let gone = outside(&node, "/v1/resolve?agent=shop/desk&version=2").await;
    assert_eq!(gone.json["successor"], "shop/orders");
    assert_eq!(
        gone.problem(404, "no_match"),
        "shop/desk 2.x reached its sunset on 2020-01-01 10:00 UTC: Withdrawn. Its successor is shop/orders."
    );
    patch(&node, "shop/desk", json!({"deprecation": null})).await;
    assert_eq!(instances(&node, "agent=shop/desk").await, ["1", "2"]);
}

#[tokio::test]
async fn the_card_follows_the_traffic_and_no_overview_offers_what_is_past_its_sunset() {
    let node = fleet(&[("Desk", "1.4.0"), ("Desk", "2.0.0")]).await;
    patch(&node, "shop/desk", json!({"traffic": {"1.x": 95, "2.x": 5}})).await;
    assert_eq!(node.get("/v1/agents/shop/desk/.well-known/agent-card.json").await["version"], "1.4.0");
    let page = outside(&node, "/agents/shop/desk").await.text;
    assert!(page.contains("<code>1.x</code> 95"), "{page}");

    patch(&node, "shop/desk", json!({"deprecation": {"sunset": "2020-01-02"}})).await;
    let entry = node.get("/.well-known/ard.json").await["entries"].take();
    let entry = entry.as_array().unwrap().iter().find(|it| it["metadata"]["id"] == "shop/desk").unwrap();
    assert_eq!(
        ["health", "instances", "callsignMirror"].map(|name| &entry["metadata"][name]),
        [&json!("down"), &json!(0), &json!(false)]
    );
    assert!(node.cli(&["search"]).await.out.contains("deprecated"));
}
