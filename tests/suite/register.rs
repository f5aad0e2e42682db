//! Pushing cards, and the life of agents and instances.

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{ADMIN, Node, Reply, card, each, with};

const A: &str = "http://127.0.0.1:9/a";
const B: &str = "http://127.0.0.1:9/b";

#[tokio::test]
async fn pushing_again_updates_and_an_equal_push_changes_nothing() {
    let node = Node::start(&[]).await;
    let first = node.send("POST /v1/agents", &card("Order Desk", A, "query")).await.expect(201);
    assert_eq!((&first["id"], &first["warnings"]), (&json!("default/order-desk"), &json!([])));
    assert_eq!(node.send("POST /v1/agents", &card("Order Desk", A, "query")).await.expect(200), first);
    assert_eq!(node.revision().await, first["revision"]);

    let second = node.send("POST /v1/agents", &card("Order Desk", A, "refund")).await.expect(200);
    assert_eq!(second["instance"], first["instance"]);
    assert_ne!(second["revision"], first["revision"]);
    assert_eq!(node.resolve("skill=refund").await, [A]);
    assert!(node.resolve("skill=query").await.is_empty());
}

#[tokio::test]
async fn the_original_bytes_are_kept_under_any_content_type() {
    let node = Node::start(&[]).await;
    let bytes =
        format!("\u{feff}{:#}\n", with(card("Café", A, "brew"), json!({"x-own": 1}))).replace('\n', "\r\n");
    let request = node.request(Method::POST, "/v1/agents").bearer_auth(ADMIN);
    let receipt =
        Reply::to(request.header("content-type", "application/x-www-form-urlencoded").body(bytes.clone()))
            .await
            .expect(201);
    let path = format!("/v1/agents/default/cafe/revisions/{}", receipt["digest"].as_str().unwrap());
    assert_eq!(
        node.request(Method::GET, &path).send().await.unwrap().bytes().await.unwrap(),
        bytes.as_bytes()
    );
}

#[tokio::test]
async fn a_made_name_never_merges_strangers() {
    let node = Node::start(&[]).await;
    let id =
        async |name: &str| node.register(&card(name, A, "work"), "").await["id"].as_str().unwrap().to_owned();
    assert_eq!(id("Order Desk").await, "default/order-desk");
    let stranger = id("order_desk!").await;
    assert!(stranger.starts_with("default/order-desk-"), "{stranger}");
    assert_eq!(id("订单助手").await, "default/ding-dan-zhu-shou");
    assert_eq!(id("Skill").await, "default/skill-agent");
    node.call("DELETE /v1/agents/default/order-desk").await.expect(204);
    assert_eq!(id("order_desk!").await, stranger);
}

#[tokio::test]
async fn simultaneous_pushes_of_one_card_make_one_instance() {
    let node = Node::start(&[]).await;
    let card = card("Twin", A, "work");
    let replies = join_all((0..20).map(|_| node.send("POST /v1/agents", &card))).await;
    assert_eq!(replies.iter().filter(|reply| reply.status == 201).count(), 1);
    assert_eq!(replies.iter().filter(|reply| reply.status == 200).count(), 19);
    assert_eq!(node.get("/v1/agents/default/twin").await["instances"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn versions_share_an_agent_and_filters_are_judged_per_instance() {
    let node = Node::start(&[]).await;
    node.register(&card("Sum", A, "old"), "label=zone%3Da").await;
    node.register(&with(card("Sum", B, "new"), json!({"version": "v2.0"})), "label=zone%3Db").await;
    let agent = node.get("/v1/agents/default/sum").await;
    assert_eq!(
        (&agent["version"], each(&agent["instances"], "url")),
        (&json!("v2.0"), vec![B.into(), A.into()])
    );
    assert_eq!(node.resolve("agent=sum").await, [B, A]);
    assert_eq!(node.resolve("skill=old").await, [A]);
    assert!(node.list("skill=old&label=zone%3Db").await.is_empty());
}

#[tokio::test]
async fn a_drained_instance_stays_listed_and_out_of_rotation_through_pushes() {
    let node = Node::start(&[]).await;
    node.register(&card("Sum", A, "work"), "instance=a").await;
    node.call("PUT /v1/agents/default/sum/instances/a/drain").await.expect(204);
    node.register(&card("Sum", A, "other"), "instance=a").await;
    assert_eq!(node.get("/v1/agents/default/sum").await["instances"][0]["drained"], true);
    assert!(node.call("GET /v1/resolve?agent=sum").await.problem(404, "no_match").contains("drained"));
    node.call("DELETE /v1/agents/default/sum/instances/a/drain").await.expect(204);
    assert_eq!(node.resolve("agent=sum").await, [A]);
}

#[tokio::test]
async fn an_agent_without_instances_stays_down_until_it_is_deleted() {
    let node = Node::start(&[]).await;
    node.register(&card("Sum", A, "work"), "instance=a").await;
    node.call("DELETE /v1/agents/default/sum/instances/a").await.expect(204);
    node.call("DELETE /v1/agents/default/sum/instances/a").await.problem(404, "not_found");
    assert_eq!(node.list("skill=work&health=down").await, ["default/sum"]);
    assert!(node.resolve("skill=work").await.is_empty());

    node.call("DELETE /v1/agents/default/sum").await.expect(204);
    node.call("GET /v1/agents/default/sum").await.problem(404, "not_found");
    node.register(&card("Sum", B, "again"), "").await;
    assert_eq!(node.get("/v1/agents/default/sum/revisions").await["items"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn visibility_is_kept_unless_patched() {
    let node = Node::start(&[]).await;
    let card = card("Sum", A, "work");
    node.register(&card, "visibility=private").await;
    node.register(&card, "").await;
    node.call_as(None, "GET /v1/agents/default/sum", &Value::Null).await.problem(404, "not_found");
    let refusal =
        node.send("POST /v1/agents?visibility=public", &card).await.problem(409, "visibility_conflict");
    assert!(refusal.contains("PATCH"));
    node.send("PATCH /v1/agents/default/sum", &json!({"visibility": "public"})).await.expect(200);
    node.call_as(None, "GET /v1/agents/default/sum", &Value::Null).await.expect(200);
}

#[tokio::test]
async fn bad_input_names_the_field_and_changes_nothing() {
    let node = Node::start(&[]).await;
    let (good, revision) = (card("Sum", A, "work"), node.revision().await);
    for query in [
        "name=Not_A_Label",
        "name=tag",
        "namespace=addr",
        "namespace=",
        "instance=a/b",
        "ttl=0s",
        "ttl=30",
        "label=zone",
        "visibility=secret",
        "source=ftp://host",
        "name=a&name=b",
    ] {
        let detail =
            node.send(&format!("POST /v1/agents?{query}"), &good).await.problem(400, "invalid_parameter");
        assert!(detail.contains(&format!("`{}`", query.split('=').next().unwrap())), "{query}: {detail}");
    }
    assert!(
        node.send("POST /v1/agents?namspace=a", &good)
            .await
            .problem(400, "unknown_parameter")
            .contains("`namespace`")
    );
    for (line, body, named) in [
        ("POST /v1/sources", json!({"uri": "host"}), "uri"),
        ("POST /v1/sources", json!({"url": 7}), "`url`"),
        ("POST /v1/sources", json!(["host"]), "object"),
        ("POST /v1/tokens", json!({"name": "x", "role": "boss"}), "`role`"),
    ] {
        assert!(node.send(line, &body).await.problem(400, "invalid_body").contains(named), "{body}");
    }
    assert_eq!(node.send("POST /v1/agents", &json!({"detail": "Not Found"})).await.status, 422);
    assert_eq!(
        node.call("PUT /v1/agents").await.problem(405, "method_not_allowed"),
        "This path takes GET, POST."
    );
    node.call("GET /v2/agents").await.problem(404, "not_found");
    assert_eq!(node.revision().await, revision);
}

#[tokio::test]
async fn each_limit_is_named_in_its_refusal() {
    let node = Node::start(&[]).await;
    let good = card("Sum", A, "work");
    let huge = with(good.clone(), json!({"description": "x".repeat(2 << 20)}));
    assert!(node.send("POST /v1/agents", &huge).await.problem(413, "too_large").contains("1 MiB"));
    let deep = (0..70).fold(json!(1), |inner, _| json!([inner]));
    let skills: Vec<Value> = (0..1001).map(|at| json!({"id": format!("s{at}"), "name": "s"})).collect();
    for (change, limit) in [(json!({"x": deep}), "64"), (json!({"skills": skills}), "1,000")] {
        let reply = node.send("POST /v1/agents", &with(good.clone(), change)).await;
        assert!(matches!(reply.status, 400..500) && reply.text.contains(limit), "{reply:?}");
    }
    let long = node.call(&format!("GET /v1/agents?q={}", "语".repeat(4001))).await;
    assert!(long.problem(400, "invalid_parameter").contains("4,000"));
    node.get(&format!("/v1/agents?q={}", "语".repeat(4000))).await;
    assert!(node.list("").await.is_empty());
}

#[tokio::test]
async fn an_agents_card_leads_past_a_drained_version() {
    let node = Node::start(&[]).await;
    for major in [1, 2] {
        let card =
            with(card("Desk", &format!("https://v{major}.example"), "work"), json!({"version": major}));
        node.register(&card, &format!("instance=v{major}")).await;
    }
    let url = async || {
        node.get("/v1/agents/default/desk/.well-known/agent-card.json").await["supportedInterfaces"][0]["url"]
            .clone()
    };
    assert_eq!(url().await, "https://v2.example");
    node.call("PUT /v1/agents/default/desk/instances/v2/drain").await.expect(204);
    assert_eq!(url().await, "https://v1.example");
    assert_eq!(node.get("/v1/agents").await["items"][0]["drained"], false);
}
