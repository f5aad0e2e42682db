//! Limits on size, on open calls and on delegation.

use std::sync::Arc;

use futures_util::stream;
use serde_json::json;

use super::peer::*;
use crate::support::{ADMIN, Node, Reply, eventually};

/// An agent that hands every message to `default/TO`, and passes on one of its headers.
async fn delegating(node: &Arc<Node>, name: &str, to: &str, header: &'static str) -> Peer {
    let (caller, path) = (Arc::downgrade(node), format!("/gateway/agents/default/{to}"));
    let peer = Peer::start_async(move |seen| {
        let call = request(&caller.upgrade().unwrap(), &path, "SendMessage", message(json!({})));
        let call = call.header(header, seen.header(header));
        async move { error(-32603, complaint(&Reply::to(call).await.json)) }
    });
    peer.join(node, name).await
}

#[tokio::test]
async fn a_loop_is_cut_by_either_carrier_with_its_chain() {
    let node = Arc::new(gateway(&[("gateway-depth", "3")]).await);
    for carrier in ["baggage", "callsign-chain"] {
        let (a, b) = (format!("{carrier}-a"), format!("{carrier}-b"));
        let peers = [delegating(&node, &a, &b, carrier).await, delegating(&node, &b, &a, carrier).await];
        let call = request(&node, &format!("/gateway/agents/default/{a}"), "SendMessage", message(json!({})));
        let reply =
            Reply::to(call.header("baggage", "user=7, callsign-chain=x.forged~x.forged~AAAAAAAAAAAAAAAA"))
                .await
                .json;
        assert!(
            complaint(&reply)
                .ends_with(&format!(": default/{a} -> default/{b} -> default/{a} -> default/{b}.")),
            "{reply}"
        );
        assert_eq!(peers.iter().flat_map(Peer::sends).count(), 3);
        assert!(peers[0].sends()[0].header("baggage").starts_with("user=7,callsign-chain=default."));
    }
}

#[tokio::test]
async fn a_loop_that_passes_nothing_on_meets_the_cap_on_open_calls() {
    let node = Arc::new(gateway(&[("gateway-caller-calls", "12")]).await);
    let peer = delegating(&node, "desk", "desk", "x-nothing").await;
    for round in 1..=2 {
        assert!(complaint(&send(&node, PATH, json!({})).await).contains("gateway-caller-calls"));
        assert_eq!(peer.sends().len(), 12 * round);
    }
}

#[tokio::test]
async fn open_streams_are_capped_for_a_caller_and_for_the_node() {
    let node = gateway(&[("gateway-caller-streams", "1"), ("gateway-streams", "2")]).await;
    let _peer = Peer::start(|_| Open::default().endless()).join(&node, "desk").await;
    let open = async |token: &str| {
        let call =
            node.request(reqwest::Method::POST, &format!("{PATH}/message:stream")).json(&message(json!({})));
        call.header("callsign-token", token).send().await.unwrap()
    };
    let third = node.token("reader", None).await;
    let first = open("anonymous").await;
    assert_eq!(open("anonymous").await.status(), 429);
    let second = open(ADMIN).await;
    assert_eq!([first.status(), second.status(), open(&third).await.status()], [200, 200, 503]);
    drop(first);
    eventually("there is room again", async || open(&third).await.status() == 200).await;
}

#[tokio::test]
async fn a_file_of_ten_megabytes_travels_both_ways() {
    let node = gateway(&[]).await;
    let _peer = Peer::start(|seen| result(json!({"message": seen.json["params"]["message"]})))
        .join(&node, "desk")
        .await;
    let file = json!({"kind": "file", "file": {"bytes": "AAEC".repeat(3_400_000)}});
    let reply = Reply::to(request(&node, PATH, "message/send", message(json!({"parts": [file]})))).await;
    assert!(reply.json["result"]["parts"][0] == file);
}

#[tokio::test]
async fn too_much_gets_an_error_that_names_the_setting() {
    let node = gateway(&[("gateway-body-limit", "4KiB"), ("gateway-event-limit", "2KiB")]).await;
    let peer = Peer::start(|seen| match text_of(&seen.json["params"]["message"]) {
        "reply" => answer(&"x".repeat(5000)),
        "event" => event_stream(stream::iter([chunk(&"x".repeat(3000))])),
        _ => event_stream(stream::repeat(chunk("x"))),
    })
    .join(&node, "desk")
    .await;
    let request = "x".repeat(5000);
    for (text, code, setting) in [
        ("reply", -32006, "body"),
        ("event", -32006, "event"),
        ("sum", -32006, "body"),
        (&request, -32600, "body"),
    ] {
        let reply = send(&node, PATH, json!({"parts": [{"text": text}]})).await;
        assert!(
            reply["error"]["code"] == code && complaint(&reply).contains(&format!("gateway-{setting}-limit")),
            "{reply}"
        );
    }
    assert_eq!(peer.sends().len(), 3);
}
