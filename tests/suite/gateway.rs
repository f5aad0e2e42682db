//! Calls through the gateway, to scripted agents.

mod access;
mod affinity;
mod answers;
mod command;
mod extensions;
mod failover;
mod fidelity;
mod files;
mod foreign_ids;
mod lifecycle;
mod limits;
mod listing;
mod memory;
mod once;
mod outliers;
pub mod peer;
mod push;
mod shutdown;
mod streams;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Node, Reply, each, eventually, with};
use peer::{PATH, Peer, answer, gateway, message, request, send, text_of};

#[tokio::test]
async fn the_gateway_is_off_unless_switched_on() {
    let node = Node::start(&[("egress", "127.0.0.1")]).await;
    let peer = Peer::clerk("a").join(&node, "desk").await;
    let detail =
        Reply::to(request(&node, PATH, "SendMessage", message(json!({})))).await.problem(404, "not_found");
    assert!(detail.contains("--gateway") && peer.sends().is_empty());
    assert_eq!(node.get("/v1/agents/default/desk").await.get("gatewayUrl"), None);
}

#[tokio::test]
async fn a_call_is_translated_with_its_data_and_extensions_intact() {
    let node = gateway(&[]).await;
    let peer = Peer::start(|seen| {
        let parts = seen.text.split_once("\"parts\":").unwrap().1.split_once("}]").unwrap().0;
        let body = format!(
            r#"{{"jsonrpc":"2.0","id":1,"result":{{"message":{{"messageId":"r","parts":{parts}}}]}}}}}}"#
        );
        actix_web::HttpResponse::Ok().insert_header(("a2a-extensions", "urn:x")).body(body)
    });
    let peer = peer.join(&node, "desk").await;
    let part = r#"{"data":{"data":{"n":123456789012345678901234567890}}}"#;
    let body = format!(r#"{{"message":{{"messageId":"m","role":"ROLE_USER","content":[{part}]}}}}"#);
    let call = node.request(Method::POST, &format!("{PATH}/v1/message:send")).body(body);
    let reply = Reply::to(call.header("x-a2a-extensions", "urn:x").header("traceparent", "00-1-2-01")).await;
    assert_eq!(
        reply.text,
        format!(r#"{{"message":{{"messageId":"r","role":"ROLE_AGENT","content":[{part}]}}}}"#)
    );
    assert_eq!(reply.headers["x-a2a-extensions"], "urn:x");
    let seen = &peer.sends()[0];
    let headers = ["a2a-version", "a2a-extensions", "traceparent"].map(|name| seen.header(name));
    assert_eq!(headers, ["1.0", "urn:x", "00-1-2-01"]);
}

#[tokio::test]
async fn errors_come_in_the_callers_dialect() {
    let node = gateway(&[]).await;
    let _peer = Peer::start(|_| peer::error(-32005, "Text only")).join(&node, "desk").await;
    let rest =
        node.call_as(None, &format!("POST {PATH}/message:send"), &message(json!({}))).await.expect(400);
    assert_eq!(rest["error"]["details"][0]["reason"], "CONTENT_TYPE_NOT_SUPPORTED");
    let stream = Reply::to(request(&node, PATH, "message/stream", message(json!({})))).await;
    assert_eq!(peer::events(&stream.text)[0]["error"], json!({"code": -32005, "message": "Text only"}));
    let stream = Reply::to(request(&node, PATH, "SendStreamingMessage", message(json!({})))).await;
    assert_eq!(peer::events(&stream.text)[0]["error"]["code"], -32005);
    let webhook =
        json!({"message": {"parts": []}, "configuration": {"pushNotificationConfig": {"url": "x"}}});
    for (method, params) in [("message/send", webhook), ("CreateTaskPushNotificationConfig", json!({}))] {
        assert_eq!(Reply::to(request(&node, PATH, method, params)).await.json["error"]["code"], -32003);
    }
    let missing =
        Reply::to(request(&node, "/gateway/agents/default/no", "SendMessage", message(json!({})))).await;
    assert!(missing.expect(404)["error"]["message"].as_str().unwrap().contains("no agent"));
}

#[tokio::test]
async fn only_a2a_goes_back() {
    let node = gateway(&[]).await;
    let elsewhere = Peer::clerk("elsewhere");
    let target = elsewhere.url.clone();
    let _peer = Peer::start(move |seen| {
        match (
            seen.path.as_str(),
            seen.json["params"]["message"]["parts"][0]["text"].as_str().unwrap_or("near"),
        ) {
            ("/moved", _) => answer("moved"),
            (_, "page") => {
                actix_web::HttpResponse::Ok().content_type("text/html").body("<script>secret</script>")
            }
            (_, "json") => actix_web::HttpResponse::Ok().json(json!({"secret": 1})),
            (_, "near") => {
                actix_web::HttpResponse::TemporaryRedirect().insert_header(("location", "/moved")).finish()
            }
            _ => actix_web::HttpResponse::TemporaryRedirect()
                .insert_header(("location", target.as_str()))
                .finish(),
        }
    })
    .join(&node, "desk")
    .await;
    for text in ["page", "json", "far"] {
        let reply = send(&node, PATH, json!({"parts": [{"text": text}]})).await;
        assert!(reply["error"]["code"] == -32006 && !reply.to_string().contains("secret"), "{reply}");
    }
    assert!(elsewhere.sends().is_empty());
    assert_eq!(
        text_of(&send(&node, PATH, json!({"parts": [{"text": "near"}]})).await["result"]["message"]),
        "moved"
    );
}

#[tokio::test]
async fn the_card_offers_only_what_works_through_the_gateway() {
    let node = gateway(&[]).await;
    let published = |url: &str| {
        let capabilities = json!({"streaming": true, "pushNotifications": true, "extendedAgentCard": true});
        with(
            peer::card(url),
            json!({"capabilities": capabilities, "signatures": [{"protected": "e30", "signature": "AA"}]}),
        )
    };
    let peer = Peer::start(move |_| {
        peer::result(with(published("http://127.0.0.1:1/inner"), json!({"name": "More"})))
    });
    node.register(&published(&peer.url), "name=desk").await;
    let url = format!("{}{PATH}", node.url);
    assert_eq!(node.get("/v1/agents/default/desk").await["gatewayUrl"], url);
    assert_eq!(node.get("/v1/resolve?skill=work").await["items"][0]["gatewayUrl"], url);

    let public = node.get(&format!("{PATH}/.well-known/agent.json")).await;
    assert_eq!((&public["url"], &public["preferredTransport"]), (&json!(url), &json!("JSONRPC")));
    let extended = node.get(&format!("{PATH}/extendedAgentCard")).await;
    assert_eq!(extended["name"], "More");
    for card in [public, extended] {
        assert_eq!(each(&card["supportedInterfaces"], "url"), [url.as_str(); 4]);
        assert_eq!(
            (&card["capabilities"]["pushNotifications"], card.get("signatures")),
            (&json!(false), None)
        );
    }
}

#[tokio::test]
async fn a_version_in_the_url_narrows_it_and_otherwise_the_newest_wins() {
    let node = gateway(&[]).await;
    let mut peers = Vec::new();
    // Versions of one major share their calls, so each URL below leaves one of those.
    for version in ["1.4.0", "1.5.0", "2.1.3"] {
        peers.push(
            Peer::start(move |_| answer(version)).join_as(&node, "desk", json!({"version": version})).await,
        );
    }
    for base in [PATH, "/gateway/skills/default/Work"] {
        for (suffix, version) in [("", "2.1.3"), ("@1.4/", "1.4.0"), ("%401.5", "1.5.0"), ("@2", "2.1.3")] {
            let path = format!("{base}{suffix}");
            assert_eq!(text_of(&send(&node, &path, json!({})).await["result"]["message"]), version, "{path}");
            assert_eq!(node.get(&format!("{path}/.well-known/agent-card.json")).await["version"], version);
        }
        node.call(&format!("GET {base}@3/.well-known/agent-card.json")).await.expect(404);
    }
}

#[tokio::test]
async fn a_call_leaves_one_log_line_and_a_count_but_no_content() {
    let node = gateway(&[("log-format", "json")]).await;
    let peer = Peer::clerk("a");
    node.register(&peer::card(&peer.url), "name=desk&instance=one&visibility=private").await;
    let params = message(json!({"parts": [{"text": "confidential"}]}));
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params});
    node.send(&format!("POST {PATH}"), &call).await.expect(200);
    eventually("the call is logged", async || node.log().contains("SendMessage")).await;
    let log = node.log();
    let [line] = Vec::from_iter(log.lines().filter(|line| line.contains("gateway")))[..] else {
        panic!("{log}")
    };
    let line: Value = serde_json::from_str(line).unwrap();
    let fields = ["caller", "agent", "instance", "outcome"].map(|name| line[name].as_str().unwrap());
    assert_eq!(fields, ["admin token", "default/desk", "one", "answered"]);
    assert!(line["ms"].is_number() && !log.contains("confidential"));

    let series = r#"callsign_gateway_calls_total{agent="default/desk",outcome="answered"} 1"#;
    assert!(node.call("GET /metrics").await.text.contains(series));
    assert!(!node.call_as(None, "GET /metrics", &Value::Null).await.text.contains("default/desk"));
}

#[tokio::test]
async fn an_agents_rate_limit_reaches_the_caller() {
    let node = gateway(&[]).await;
    let limited = |_: &peer::Seen| {
        actix_web::HttpResponse::TooManyRequests().insert_header(("retry-after", "30")).finish()
    };
    let _peer = Peer::start(limited).join(&node, "desk").await;
    let rest = node.call_as(None, &format!("POST {PATH}/message:send"), &message(json!({}))).await;
    assert!(rest.status == 429 && rest.headers["retry-after"] == "30", "{rest:?}");
    for method in ["SendMessage", "SendStreamingMessage"] {
        let reply = Reply::to(request(&node, PATH, method, message(json!({})))).await;
        assert!(reply.status == 429 && reply.headers["retry-after"] == "30", "{reply:?}");
    }
}

#[tokio::test]
async fn a_client_that_offers_h2c_is_told_that_its_connection_closes() {
    let node = gateway(&[]).await;
    let offer = node.request(Method::GET, "/healthz").header("connection", "Upgrade, HTTP2-Settings");
    assert_eq!(Reply::to(offer.header("upgrade", "h2c")).await.headers["connection"], "close");
}

#[tokio::test]
async fn the_headers_that_the_operator_names_pass_in_both_directions() {
    let node = gateway(&[("gateway-forward-headers", "X-Session, x-corp-*,C*")]).await;
    let peer = Peer::start(|_| {
        let mut reply = actix_web::HttpResponse::Ok();
        reply.insert_header(("x-session", "new")).insert_header(("x-other", "own"));
        reply.json(json!({"jsonrpc": "2.0", "id": 1, "result": {"message": {"parts": []}}}))
    });
    let peer = peer.join(&node, "desk").await;
    let names = ["x-session", "x-corp-tenant", "x-other", "cookie", "callsign-own"];
    let call = request(&node, peer::SKILL_PATH, "SendMessage", message(json!({})));
    let reply = Reply::to(names.iter().fold(call, |call, name| call.header(*name, "1"))).await;
    assert_eq!(names.map(|name| peer.sends()[0].header(name).to_owned()), ["1", "1", "", "", ""]);
    assert!(reply.headers["x-session"] == "new" && !reply.headers.contains_key("x-other"));
    for name in ["Authorization", "cookie", "Callsign-Identity", "callsign-*", "*", "a b"] {
        let refused = node.cli(&["serve", "--gateway-forward-headers", name]).await;
        assert!(refused.code == 2 && refused.err.contains("--gateway-forward-headers"), "{refused:?}");
    }
}
