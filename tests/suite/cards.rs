//! Cards through the server: conversion, serving, history, secrets and signatures.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use reqwest::Method;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};

use crate::support::{Agent, Answer, Node, Reply, card, each, with};

const URL: &str = "http://127.0.0.1:9/a2a";

fn legacy(more: Value) -> Value {
    with(with(card("Ledger", "", "post"), json!({"supportedInterfaces": null, "url": URL})), more)
}

#[tokio::test]
async fn each_generation_becomes_the_same_model() {
    let node = Node::start(&[]).await;
    let flat =
        json!({"securitySchemes": {"b": {"type": "http", "scheme": "bearer"}}, "security": [{"b": []}]});
    let wrapped = json!({"securitySchemes": {"b": {"httpAuthSecurityScheme": {"scheme": "bearer"}}}, "securityRequirements": [{"schemes": {"b": {}}}]});
    for (generation, card) in [
        ("0.1", legacy(json!({"authentication": {"schemes": ["Bearer"]}}))),
        ("0.2", with(legacy(json!({"protocolVersion": "0.2.6"})), flat.clone())),
        ("0.3", with(legacy(json!({"protocolVersion": "0.3.0"})), flat)),
        ("1.0", with(card("Ledger", URL, "post"), wrapped)),
    ] {
        let result = node.call_as(None, "POST /v1/validate", &card).await.expect(200);
        assert_eq!(
            (&result["generation"], &result["auth"], &result["warnings"]),
            (&json!(generation), &json!(["bearer"]), &json!([]))
        );
        assert_eq!(result["card"]["supportedInterfaces"][0]["url"], URL);
        assert_eq!(node.send("POST /v1/validate?a2a=0.3", &card).await.expect(200)["card"]["url"], URL);
    }
    assert!(node.list("").await.is_empty());
}

#[tokio::test]
async fn the_served_card_follows_the_version_header() {
    let node = Node::start(&[]).await;
    node.register(&legacy(json!({"protocolVersion": "0.3.0"})), "instance=a").await;
    let card_url = node.get("/v1/resolve").await["items"][0]["cardUrl"].take();
    let instance_path = card_url.as_str().unwrap().strip_prefix(&node.url).unwrap();
    for path in [instance_path, "/v1/agents/default/ledger/.well-known/agent.json"] {
        for (version, has_url, has_interfaces) in
            [("1.0", false, true), ("0.3", true, false), ("", true, true)]
        {
            let request = || node.request(Method::GET, path).header("A2A-Version", version);
            let reply = Reply::to(request()).await;
            assert_eq!(
                (reply.json["url"].is_string(), reply.json["supportedInterfaces"].is_array()),
                (has_url, has_interfaces)
            );
            assert_eq!(reply.headers["vary"], "A2A-Version");
            assert_eq!(
                Reply::to(request().header("if-none-match", &reply.headers["etag"])).await.status,
                304
            );
            assert_eq!(Reply::to(request().header("if-none-match", "\"other\"")).await.status, 200);
        }
    }
}

#[tokio::test]
async fn history_marks_breaking_changes_and_is_bounded() {
    let node = Node::start(&[]).await;
    let version = |number: &str, skill: &str| with(card("Ledger", URL, skill), json!({"version": number}));
    node.register(&version("1.0.0", "post"), "").await;
    assert_eq!(
        each(&node.register(&version("1.1.0", "void"), "").await["warnings"], "code"),
        ["breaking_without_major"]
    );
    assert_eq!(node.register(&version("2.0.0", "undo"), "").await["warnings"], json!([]));
    let replica = with(card("Ledger", "http://127.0.0.1:9/replica", "undo"), json!({"version": "2.0.0"}));
    assert_eq!(node.register(&replica, "").await["warnings"], json!([]));

    let history = async || node.get("/v1/agents/default/ledger/revisions").await["items"].take();
    let items = history().await;
    assert_eq!([0, 1, 2, 3].map(|at| items[at]["breaking"] == true), [false, true, true, false]);
    assert!(items[2]["diff"].to_string().contains("post"), "{items}");

    for patch in 1..=55 {
        node.register(&version(&format!("2.0.{patch}"), "undo"), "").await;
    }
    let versions = each(&history().await, "version");
    assert_eq!((versions.len(), versions[0].as_str()), (50, "2.0.55"));
    // A card that an instance still runs outlasts its place in the history.
    node.get(&format!("/v1/agents/default/ledger/revisions/{}", items[0]["digest"].as_str().unwrap())).await;
}

#[tokio::test]
async fn a_legacy_secret_reaches_only_the_namespaces_writers() {
    let node = Node::start(&[]).await;
    let secret = |text: &str| legacy(json!({"authentication": {"schemes": ["Bearer"], "credentials": text}}));
    node.register(&secret("hunter2-first"), "").await;
    let receipt = node.register(&secret("hunter2-second"), "").await;
    let original = format!("/revisions/{}", receipt["digest"].as_str().unwrap());
    let get = async |token: &str, path: &str| {
        node.call_as(Some(token), &format!("GET /v1/agents/default/ledger{path}"), &Value::Null).await
    };
    for outsider in [node.token("reader", Some("default")).await, node.token("writer", Some("other")).await] {
        for path in ["", "/revisions", "/.well-known/agent-card.json"] {
            assert!(!get(&outsider, path).await.expect(200).to_string().contains("hunter2"), "{path}");
        }
        get(&outsider, &original).await.problem(403, "forbidden");
    }
    assert!(
        get(&node.token("writer", Some("default")).await, &original).await.text.contains("hunter2-second")
    );
    assert!(!receipt.to_string().contains("hunter2"));
}

struct Signer(Ed25519KeyPair);

impl Signer {
    fn new() -> Self {
        Self(Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap())
    }

    fn key_set(&self) -> Value {
        json!({"keys": [{"kty": "OKP", "crv": "Ed25519", "kid": "k", "x": BASE64_URL_SAFE_NO_PAD.encode(self.0.public_key())}]})
    }

    fn sign(&self, card: Value, jku: Option<String>) -> Value {
        let header = with(json!({"alg": "EdDSA", "kid": "k"}), json!({"jku": jku}));
        let protected = BASE64_URL_SAFE_NO_PAD.encode(header.to_string());
        let payload = BASE64_URL_SAFE_NO_PAD.encode(serde_json_canonicalizer::to_vec(&card).unwrap());
        let signature =
            BASE64_URL_SAFE_NO_PAD.encode(self.0.sign(format!("{protected}.{payload}").as_bytes()));
        with(card, json!({"signatures": [{"protected": protected, "signature": signature}]}))
    }
}

async fn signature(node: &Node, name: &str, card: &Value) -> Value {
    node.register(card, &format!("name={name}")).await;
    node.get(&format!("/v1/agents/default/{name}")).await["signature"]["status"].take()
}

#[tokio::test]
async fn a_pinned_key_verifies_for_as_long_as_it_is_pinned() {
    let (signer, file) = (Signer::new(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, signer.key_set().to_string()).unwrap();
    let mut node = Node::start(&[("trusted-keys", file.path().to_str().unwrap())]).await;
    let signed = signer.sign(card("Ledger", URL, "post"), None);
    assert_eq!(signature(&node, "signed", &signed).await, "verified");
    assert_eq!(signature(&node, "forged", &with(signed, json!({"version": "9.0.0"}))).await, "invalid");
    assert_eq!(signature(&node, "plain", &card("Ledger", URL, "post")).await, "unsigned");
    assert_eq!(node.list("verified=true").await, ["default/signed"]);
    node.kill();
    assert!(Node::start_on(node.database.clone(), &[]).await.list("verified=true").await.is_empty());
}

#[tokio::test]
async fn jku_earns_trust_only_on_the_agents_own_origin() {
    let mut node = Node::probing(&[("egress", "127.0.0.1")]).await;
    let (signer, agent) = (Signer::new(), Agent::start("Ledger", "post"));
    let (other, forbidden) =
        (Agent::start("Other", "keys"), Agent::start_at("127.0.0.2:0", "Forbidden", "keys"));
    for host in [&agent, &other, &forbidden] {
        host.set("/keys", Answer::Document(signer.key_set()));
    }
    agent.set("/elsewhere", Answer::Header(302, "location", format!("{}/keys", other.base)));
    for (name, host, path, status) in [
        ("own", &agent, "keys", "verified"),
        ("other", &other, "keys", "untrusted"),
        ("redirected", &agent, "elsewhere", "untrusted"),
        ("forbidden", &forbidden, "keys", "untrusted"),
    ] {
        let signed = signer.sign(agent.card(), Some(format!("{}/{path}", host.base)));
        assert_eq!(signature(&node, name, &signed).await, status, "{name}");
    }
    assert!(forbidden.hits("/").is_empty());
    node.restart().await;
    assert_eq!(node.list("verified=true").await, ["default/own"]);
}
