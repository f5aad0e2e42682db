//! Every route against every role.

mod private;
mod table;

use std::collections::BTreeSet;

use reqwest::RequestBuilder;
use serde_json::{Value, json};

use crate::support::{Agent, Node, Reply, callsign, run, with};
use table::{CALLERS, Case, OK, cases};

/// Sends what any door takes. Being sent to the sign-in page counts as a 401.
async fn send(node: &Node, token: Option<&str>, line: &str, body: &Value) -> Reply {
    let request = |line: &str| {
        let (method, path) = line.split_once(' ').unwrap();
        token.into_iter().fold(node.request(method.parse().unwrap(), path), RequestBuilder::bearer_auth)
    };
    let mut reply = if line.starts_with("GET /v1/events") {
        let endless = request(line).send().await.unwrap();
        let (status, headers) = (endless.status().as_u16(), endless.headers().clone());
        Reply { status, headers, text: String::new(), json: Value::Null }
    } else if body.get("csrf").is_some() {
        let page = Reply::to(request("GET /sign-in")).await;
        let csrf = page.text.split("name=\"csrf\" value=\"").nth(1).unwrap().split('"').next();
        let cookies = page.headers.get_all("set-cookie").into_iter();
        let form = cookies.fold(request(line), |form, cookie| form.header("cookie", cookie));
        Reply::to(form.form(&with(body.clone(), json!({"csrf": csrf})))).await
    } else if body.is_null() {
        Reply::to(request(line)).await
    } else {
        Reply::to(request(line).json(body).header("accept", "application/json, text/event-stream")).await
    };
    if reply.headers.get("location").is_some_and(|place| place.as_bytes().starts_with(b"/sign-in")) {
        reply.status = 401;
    }
    reply
}

async fn tokens(node: &Node) -> Vec<Option<String>> {
    let mut tokens = Vec::new();
    for (role, namespace) in CALLERS {
        tokens.push(if role == "anonymous" { None } else { Some(node.token(role, namespace).await) });
    }
    tokens
}

/// An MCP server, as a card.
fn tool_server(card: Value, url: &str) -> Value {
    with(
        card,
        json!({"supportedInterfaces": [{"url": url, "protocolBinding": "MCP", "protocolVersion": "2025-06-18"}]}),
    )
}

/// Makes, or makes again, what the cases act on, and returns the request of `case` with its body.
async fn prepare(node: &Node, agent: &Agent, case: &Case) -> (String, Value) {
    let mut body = case.body.clone();
    let receipt = node.register(&agent.card(), "namespace=shop&name=desk&instance=a&ttl=1h").await;
    if case.route.contains("/v1/namespaces/") {
        node.send("PUT /v1/namespaces/shop", &json!({"owner": "Shop"})).await;
    } else if body.get("decision").is_some() {
        body["digest"] = node.get("/v1/agents/shop/desk/review").await["items"][0]["digest"].clone();
    }
    let id = if case.route.contains("/webhooks/") {
        let webhook =
            json!({"url": agent.base, "namespace": "shop", "name": "n", "filter": {"skill": "none"}});
        node.send("POST /v1/webhooks", &webhook).await.json
    } else if case.route.contains("/tokens/") {
        node.send("POST /v1/tokens", &json!({"name": "n", "role": "reader", "namespace": "shop"})).await.json
    } else if case.route.contains("/sources/") {
        node.send("POST /v1/sources", &json!({"url": agent.base, "namespace": "shop", "name": "crawled"}))
            .await
            .json
    } else {
        json!({"id": ""})
    };
    let line = case.request("desk", receipt["digest"].as_str().unwrap());
    (line.replace("{id}", id["id"].as_str().unwrap()), body)
}

async fn check_table(anonymous_read: bool) {
    let agent = Agent::start("Desk", "query_order");
    let node = Node::start(&[
        ("egress", "127.0.0.1"),
        ("gateway", "open"),
        ("anonymous-read", &anonymous_read.to_string()),
    ])
    .await;
    node.register(&tool_server(agent.card(), &agent.url), "namespace=shop&name=desk-tools").await;
    let tokens = tokens(&node).await;
    let mut faults = Vec::new();
    for case in cases(&agent.card(), &agent.base) {
        let mut expected = case.access.statuses;
        if !anonymous_read && !case.access.is_open {
            expected[0] = 401;
        }
        let callers =
            CALLERS.iter().map(|caller| format!("{caller:?}")).zip(tokens.iter().map(Option::as_deref));
        let mut trials: Vec<_> = callers.zip(expected).collect();
        if !case.access.is_open {
            trials.push((("a bad token".into(), Some("callsign_unknown")), 401));
        }
        for ((caller, token), expected) in trials {
            let (line, body) = prepare(&node, &agent, &case).await;
            let before = node.get("/v1/audit?limit=1").await;
            let reply = send(&node, token, &line, &body).await;
            let status = if reply.status < 400 { OK } else { reply.status };
            if status != expected {
                faults.push(format!(
                    "{line} as {caller}: expected {expected}, got {:.200}",
                    format!("{reply:?}")
                ));
            } else if status != OK && node.get("/v1/audit?limit=1").await != before {
                faults.push(format!("{line} as {caller} was refused, and yet changed something"));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[tokio::test]
async fn every_route_is_in_the_table() {
    let mut command = callsign();
    command.arg("routes");
    let printed = run(command).await.out;
    let listed: BTreeSet<&str> = cases(&Value::Null, "").iter().map(|case| case.route).collect();
    let served: BTreeSet<&str> = printed.lines().collect();
    let odd: Vec<_> = served.symmetric_difference(&listed).collect();
    assert!(odd.is_empty(), "served but not in permissions/table.rs, or the reverse: {odd:#?}");
}

#[tokio::test]
async fn every_role_gets_what_the_table_says() {
    check_table(true).await;
}

#[tokio::test]
async fn without_anonymous_read_only_open_routes_answer_strangers() {
    check_table(false).await;
}

#[tokio::test]
async fn a_bound_admin_cannot_reach_beyond_its_namespace() {
    let node = Node::start(&[]).await;
    let admin = node.token("admin", Some("shop")).await;
    let ask = async |line: &str, body: Value| node.call_as(Some(&admin), line, &body).await;
    for namespace in [None, Some("bank")] {
        let wider = json!({"name": "wider", "role": "reader", "namespace": namespace});
        ask("POST /v1/tokens", wider.clone()).await.problem(403, "forbidden");
        let made = node.send("POST /v1/tokens", &wider).await.expect(201);
        ask(&format!("DELETE /v1/tokens/{}", made["id"].as_str().unwrap()), Value::Null).await.expect(404);
    }
    ask("GET /v1/audit", Value::Null).await.problem(403, "forbidden");
    for line in ["GET /v1/tokens", "GET /v1/audit?namespace=shop"] {
        assert_eq!(ask(line, Value::Null).await.expect(200)["items"].as_array().unwrap().len(), 1, "{line}");
    }
}

#[tokio::test]
async fn a_bound_writer_need_not_name_its_namespace() {
    let (node, agent) = (Node::probing(&[]).await, Agent::start("Crawled", "work"));
    let token = node.token("writer", Some("shop")).await;
    let desk = crate::support::card("Desk", "http://10.0.0.7/", "work");
    assert_eq!(node.call_as(Some(&token), "POST /v1/agents", &desk).await.expect(201)["id"], "shop/desk");
    let run = node.cli(&["register", &agent.base, "--token", &token]).await;
    assert!(run.out.contains("shop/crawled"), "{run:?}");
}
