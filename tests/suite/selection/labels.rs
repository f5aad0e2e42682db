//! Labels select the same instances at every door.

use hickory_proto::op::ResponseCode;
use hickory_proto::rr::RecordType::SRV;
use reqwest::Method;
use serde_json::{Value, json};

use super::{join_with, messages, replica};
use crate::dns;
use crate::dns::ask;
use crate::gateway::peer::{Peer, card as peer_card, complaint, gateway, message, request, send};
use crate::support::{Node, Reply, card, each, with};

const DESK: &str = "/gateway/agents/default/desk";

/// The path of the first endpoint's `gatewayUrl`.
async fn gateway_path(node: &Node, query: &str) -> String {
    let found = node.get(&format!("/v1/resolve?{query}")).await;
    each(&found["items"], "gatewayUrl")[0].strip_prefix(&node.url).unwrap().into()
}

#[tokio::test]
async fn a_gateway_url_and_its_card_stay_within_their_labels() {
    let node = gateway(&[]).await;
    let (prod, dev) = (replica(json!({})), replica(json!({"version": "2.0.0"})));
    join_with(&node, "default/desk", "p", &prod, "label=env=prod&label=k8s/zone=a%3Bb%20c").await;
    join_with(&node, "default/desk", "d", &dev, "label=env=dev").await;

    let path = gateway_path(&node, "skill=work&label=env=prod&label=k8s/zone=a%3Bb%20c").await;
    assert_eq!(path, format!("{DESK};env=prod;k8s%2Fzone=a%3Bb%20c"));
    let listed = node.get("/v1/agents?label=env=prod").await;
    assert_eq!(each(&listed["items"], "gatewayUrl"), [format!("{}{DESK};env=prod", node.url)]);
    let served = node.get(&format!("{path}/.well-known/agent-card.json")).await;
    assert_eq!(
        (&served["url"], &served["version"]),
        (&json!(format!("{}{path}", node.url)), &json!("1.0.0"))
    );

    let escaped = format!("{DESK}%401%3Benv%3Dprod");
    for path in [&path, &escaped, "/gateway/skills/default/work;env=prod", &format!("{DESK}@1;env=prod/")] {
        assert!(send(&node, path, json!({})).await["result"].is_object(), "{path}");
    }
    assert_eq!((messages(&prod), messages(&dev)), (4, 0));

    prod.stop().await;
    for path in [&path, &format!("{DESK};env=test"), &format!("{DESK};env"), &format!("{DESK}@2;env=prod")] {
        let reply = Reply::to(request(&node, path, "SendMessage", message(json!({})))).await;
        assert!(reply.json["error"].is_object(), "{path}: {reply:?}");
    }
    assert_eq!(messages(&dev), 0);
}

#[tokio::test]
async fn a_conversation_does_not_lead_a_call_out_of_the_labels() {
    let node = gateway(&[]).await;
    let (prod, dev) = (Peer::clerk("prod"), Peer::clerk("dev"));
    for (peer, env) in [(&prod, "prod"), (&dev, "dev")] {
        node.register(&peer_card(&peer.url), &format!("name=desk&label=env={env}&probe=off")).await;
    }
    let (in_dev, in_prod) = (format!("{DESK};env=dev"), format!("{DESK};env=prod"));
    let task = send(&node, &in_dev, json!({})).await["result"]["task"].take();
    for ids in [json!({"taskId": task["id"]}), json!({"contextId": task["contextId"]})] {
        Reply::to(request(&node, &in_prod, "SendMessage", message(ids))).await;
    }
    assert_eq!(dev.sends().len(), 1);
    let done = send(&node, &in_dev, json!({"taskId": task["id"]})).await;
    assert_eq!(done["result"]["task"]["status"]["state"], "TASK_STATE_COMPLETED");
}

#[tokio::test]
async fn a_filter_in_the_query_is_refused_with_the_right_url() {
    let (node, agent) = (gateway(&[]).await, replica(json!({})));
    join_with(&node, "default/desk", "p", &agent, "label=env=prod").await;
    let refusal = async |query: &str| {
        let reply = Reply::to(request(&node, &format!("{DESK}?{query}"), "SendMessage", message(json!({}))));
        complaint(&reply.await.json).to_owned()
    };
    assert!(refusal("label=env=prod&version=1").await.ends_with(&format!("{}{DESK}@1;env=prod", node.url)));
    for query in ["version=^1", "health=healthy", "prefer=zone=a"] {
        assert!(refusal(query).await.contains("`gatewayUrl`"), "{query}");
    }
    let joined = format!("{DESK}?label=env=prod/.well-known/agent-card.json");
    let reply = Reply::to(node.request(Method::GET, &joined)).await;
    assert!(reply.status == 400 && reply.text.contains(&format!("{DESK};env=prod\"")), "{reply:?}");
    assert_eq!(messages(&agent), 0);
    assert!(
        send(&node, &format!("{DESK}?auth=s3cret&A2A-Version=1.0"), json!({})).await["result"].is_object()
    );
}

#[tokio::test]
async fn a_gateway_url_keeps_to_the_versions_that_were_asked_for() {
    let node = Node::start(&[("gateway", "open")]).await;
    for (host, version) in ["0.3.1", "1.2.0", "1.2.5", "1.3.0", "2.0.0", "3.0.0-rc.1"].into_iter().enumerate()
    {
        let skill = if version == "1.3.0" { "fax" } else { "work" };
        let own = with(card("Desk", &format!("http://10.0.0.{host}/"), skill), json!({"version": version}));
        node.register(&own, "").await;
    }
    for (query, pin) in [
        ("", ""),
        ("version=^1", "@1"),
        ("version=>=1.3", "@2"),
        ("version=<1", "@0.3"),
        ("version=~1.2", "@1.2"),
        ("version=1.2.0", "@1.2.0"),
        ("version=3.0.0-rc.1", "@3.0.0-rc.1"),
        ("skill=fax", "@1.3"),
    ] {
        let path = gateway_path(&node, &format!("agent=default/desk&{query}")).await;
        assert_eq!(path, format!("{DESK}{pin}"));
        let served: Value = node.get(&format!("{path}/.well-known/agent-card.json")).await;
        assert!(
            served["version"].as_str().unwrap().starts_with(pin.trim_start_matches('@')),
            "{query}: {served}"
        );
    }
}

#[tokio::test]
async fn dns_selects_labels_before_any_name() {
    let node = Node::start(&[]).await;
    for (port, version, labels) in [
        (1, "1.0.0", "env=Prod&label=zone=a"),
        (2, "1.0.0", "env=Prod&label=zone=v2"),
        (3, "2.0.0", "env=dev"),
    ] {
        let own =
            with(card("Desk", &format!("http://10.0.0.1:{port}/"), "work"), json!({"version": version}));
        node.register(&own, &format!("namespace=shop&label={labels}")).await;
    }
    for (name, ports) in [
        ("prod.env.desk.shop", &[1, 2][..]),
        ("PROD.Env.work.skill", &[1, 2]),
        ("prod.env.work.skill.shop", &[1, 2]),
        ("dev.env.test.tag", &[3]),
        ("a.zone.prod.env.desk.shop", &[1]),
        ("v2.zone.desk.shop", &[2]),
        ("prod.env.v1.desk.shop", &[1, 2]),
        ("v1.prod.env.desk.shop", &[1, 2]),
        ("_a2a._tcp.prod.env.desk.shop", &[1, 2]),
        ("prod.env._a2a._tcp.desk.shop", &[1, 2]),
        // A resolver may ask for each of a name's parents first.
        ("env.desk.shop", &[]),
        ("zone.prod.env.desk.shop", &[]),
        ("_tcp.prod.env.desk.shop", &[]),
    ] {
        assert_eq!(dns::ports(&node, name).await, ports, "{name}");
    }
    for name in
        ["test.env.desk.shop", "colour.desk.shop", "dev.env.v1.desk.shop", "a.zone.dev.env.work.skill"]
    {
        assert_eq!(ask(&node, name, SRV).await.metadata.response_code, ResponseCode::NXDomain, "{name}");
    }
}
