//! Namespaces as records.

use futures_util::StreamExt;
use serde_json::{Value, json};
use sqlx::Executor;

use super::{last_decision, listed_outside, outside, patch, put_namespace};
use crate::support::{Agent, Node, card, each, eventually};

fn desk(host: &str) -> Value {
    card("Desk", &format!("http://{host}:1/a2a"), "translate")
}

#[tokio::test]
async fn agents_inherit_or_override_owner_and_contact() {
    let node = Node::start(&[]).await;
    node.register(&desk("10.0.0.1"), "namespace=shop&name=old").await;
    put_namespace(&node, "shop", json!({"owner": "Shop Team", "contact": "#shop", "visibility": "private"}))
        .await;
    assert!(last_decision(&node).await.starts_with("registered | namespace shop | {\"owner\":\"Shop Team\""));
    node.register(&desk("10.0.0.2"), "namespace=shop&name=new").await;
    node.register(&desk("10.0.0.3"), "namespace=shop&name=open&visibility=public").await;
    assert_eq!(listed_outside(&node, "owner=shop-team").await, ["shop/old", "shop/open"]);

    let own = patch(&node, "shop/new", json!({"owner": "Returns"})).await;
    assert_eq!(
        [&own["owner"], &own["contact"], &own["inherited"]],
        [&json!("Returns"), &json!("#shop"), &json!(["contact"])]
    );
    assert_eq!(node.list("owner=returns&contact=%23shop").await, ["shop/new"]);
    assert_eq!(patch(&node, "shop/new", json!({"owner": null})).await["owner"], "Shop Team");

    node.call("DELETE /v1/namespaces/shop").await.expect(204);
    assert!(node.list("owner=shop-team").await.is_empty());
    node.call("GET /v1/namespaces/shop").await.problem(404, "not_found");
    for (mistake, words) in [
        (json!({"owner": "two\nlines"}), "one line"),
        (json!({"hosts": ["https://a.example"]}), "without scheme"),
        (json!({"name": "bank"}), "in the path"),
        (json!({"onwer": "x"}), "onwer"),
    ] {
        let reply = node.send("PUT /v1/namespaces/shop", &mistake).await;
        assert!(reply.status == 400 && reply.text.contains(words), "{reply:?}");
    }
}

#[tokio::test]
async fn a_team_cannot_lift_its_own_restrictions() {
    let node = Node::start(&[]).await;
    let restricted = json!({"listed": false, "review": true, "hosts": ["10.0.0.0/8"]});
    put_namespace(&node, "lab", restricted.clone()).await;
    let team = node.token("admin", Some("lab")).await;
    let put = async |body: Value| node.call_as(Some(&team), "PUT /v1/namespaces/lab", &body).await;
    for lifting in [json!({"listed": true}), json!({"review": false}), json!({"hosts": ["0.0.0.0/0"]})] {
        put(lifting).await.problem(403, "forbidden");
    }
    let shown = put(json!({"owner": "Lab"})).await.expect(200);
    assert_eq!(put(shown.clone()).await.expect(200), shown);
    node.call_as(Some(&team), "DELETE /v1/namespaces/lab", &Value::Null).await.expect(204);
    let left = node.get("/v1/namespaces/lab").await;
    assert!(
        left["owner"].is_null()
            && ["listed", "review", "hosts"].iter().all(|field| left[field] == restricted[field])
    );
    assert_eq!(outside(&node, "/v1/namespaces").await.expect(200)["items"], json!([]));
    assert_eq!(outside(&node, "/v1/namespaces/lab").await.expect(200)["hosts"], Value::Null);
}

#[tokio::test]
async fn an_unlisted_agent_is_found_only_by_name_or_namespace() {
    let node = Node::start(&[]).await;
    for (namespace, host) in [("lab", "10.0.0.1"), ("shop", "10.0.0.2"), ("bank", "10.0.0.3")] {
        node.register(&desk(host), &format!("namespace={namespace}&instance=a")).await;
    }
    put_namespace(&node, "lab", json!({"listed": false})).await;
    for query in ["", "skill=translate"] {
        assert_eq!(node.list(query).await, ["bank/desk", "shop/desk"]);
    }
    assert_eq!(node.get("/v1/agents").await["total"], 2);
    assert_eq!(listed_outside(&node, "namespace=lab&namespace=shop").await, ["lab/desk", "shop/desk"]);
    assert_eq!(node.resolve("agent=lab/desk").await, ["http://10.0.0.1:1/a2a"]);

    node.register(&card("Desk", "http://10.0.0.1:1/a2a", "guess"), "namespace=lab&instance=a").await;
    node.call("PUT /v1/agents/lab/desk/instances/a/drain").await.expect(204);
    assert_eq!(
        node.call("GET /v1/resolve?skill=guess&namespace=lab").await.expect(404)["condition"],
        "drained"
    );
}

#[tokio::test]
async fn hosts_hold_for_pushes_sources_probes_and_agents_that_were_there_before() {
    let node = Node::probing(&[("gateway", "open")]).await;
    let (inside, stray) = (Agent::start("Inside", "work"), Agent::start_at("127.0.0.2:0", "Stray", "work"));
    let source =
        node.send("POST /v1/sources", &json!({"url": stray.base, "namespace": "shop"})).await.expect(201);
    node.await_health("shop/stray", "healthy").await;
    put_namespace(&node, "shop", json!({"hosts": ["127.0.0.1"]})).await;
    assert_eq!(node.call("GET /v1/resolve?agent=shop/stray").await.expect(404)["condition"], "hosts");
    node.await_health("shop/stray", "down").await;
    let path = format!("/v1/sources/{}", source["id"].as_str().unwrap());
    eventually("crawls stop", async || node.get(&path).await["error"].to_string().contains("`hosts`")).await;

    let requests = stray.hits("/").len();
    node.call("POST /v1/agents/shop/stray/check").await.expect(200);
    assert!(node.call("GET /gateway/agents/shop/stray/tasks").await.status >= 400);
    for (line, body) in [
        ("POST /v1/agents?namespace=shop&name=other".to_owned(), stray.card()),
        (format!("POST /v1/agents?namespace=shop&endpoint={}", stray.base), inside.card()),
        ("POST /v1/sources".into(), json!({"url": format!("{}/more", stray.base), "namespace": "shop"})),
    ] {
        assert!(node.send(&line, &body).await.problem(422, "egress_forbidden").contains("127.0.0.2"));
    }
    assert_eq!(stray.hits("/").len(), requests);
    node.register(&inside.card(), "namespace=shop").await;

    put_namespace(&node, "shop", json!({})).await;
    eventually("both are handed out", async || node.resolve("skill=work").await.len() == 2).await;
}

#[tokio::test]
async fn a_change_reaches_a_large_namespace_even_if_its_node_dies_halfway() {
    let mut node = Node::start(&[]).await;
    let names = futures_util::stream::iter(0..520);
    let register =
        async |n| drop(node.register(&desk("10.0.0.1"), &format!("namespace=lab&name=a{n}")).await);
    names.for_each_concurrent(32, register).await;
    put_namespace(&node, "lab", json!({"owner": "Lab"})).await;
    assert_eq!(node.get("/v1/agents?owner=lab").await["total"], 520);
    assert_eq!(each(&node.get("/v1/audit?limit=1").await["items"], "subject"), ["namespace lab"]);

    node.kill();
    let halfway = r#"UPDATE records SET record = REPLACE(record, '"listed":true', '"listed":false');
                     INSERT INTO records VALUES ('namespace-sweep', 'lab', '{"after":""}')"#;
    node.database.connect().await.execute(halfway).await.unwrap();
    node.restart().await;
    eventually("all are unlisted", async || node.get("/v1/agents").await["total"] == 0).await;
}
