//! Repairs, and `endpoint`.

use serde_json::{Value, json};

use super::{CARD, card_in, claiming, closed_port, dead, evidence, probed, rest_not_found, show};
use crate::support::{Agent, Answer, Node, card, each, eventually, pause};

/// Waits until the agent is healthy, and returns the URL, binding and version that resolve hands out.
async fn handed_out(node: &Node, name: &str) -> String {
    node.await_health(&format!("default/{name}"), "healthy").await;
    let first = node.get(&format!("/v1/resolve?agent={name}")).await["items"][0].take();
    ["url", "binding", "protocolVersion"].map(|member| first[member].as_str().unwrap()).join(" ")
}

async fn add_source(node: &Node, source: Value) -> Value {
    let reply = node.send("POST /v1/sources", &source).await;
    assert!(matches!(reply.status, 200 | 201), "{reply:?}");
    reply.json
}

#[tokio::test]
async fn a_local_address_gives_way_to_the_one_that_served_the_card() {
    let node = Node::probing(&[]).await;
    for (number, (prefix, claimed, real)) in [
        ("", "http://127.0.0.1:9/a2a", "/a2a"),
        ("", "http://[::]:9/rpc", "/rpc"),
        ("", "https://[::1]:9/", "/"),
        ("", "http://localhost:9/rpc", "/rpc/"),
        ("/calc", "http://localhost:9/rpc/", "/calc/rpc"),
        ("/calc", "http://0.0.0.0:9/", "/calc/"),
        ("/calc", "http://localhost:9", "/calc"),
        ("/calc", "http://localhost:9/a2a", "/calc/a2a"),
        ("/calc", "http://localhost:9/calc/rpc", "/calc/rpc"),
        ("/calc", "http://localhost:9/rpc", "/rpc"),
    ]
    .into_iter()
    .enumerate()
    {
        let (name, agent) = (format!("case-{number}"), Agent::start("Root", "work"));
        let claimed = claimed.replace(":9", &format!(":{}", closed_port()));
        agent.set(&format!("{prefix}{CARD}"), Answer::Document(card(&name, &claimed, "work")));
        agent.set(real, Answer::NoTask("GetTask"));
        node.crawl(&format!("{}{prefix}", agent.base)).await;
        assert_eq!(handed_out(&node, &name).await, format!("{}{real} JSONRPC 1.0", agent.base), "{claimed}");
    }
}

#[tokio::test]
async fn every_door_shows_a_repair_and_a_restart_keeps_it() {
    let mut node = Node::probing(&[]).await;
    let claimed = dead("/a2a");
    let agent = claiming("Boxed", &claimed);
    node.crawl(&agent.base).await;
    node.await_health("default/boxed", "healthy").await;
    let revision = node.revision().await;
    node.restart().await;

    let detail = show(&node, "boxed").await;
    assert_eq!(each(&detail["warnings"], "code"), ["repaired_address"]);
    assert_eq!(detail["instances"][0]["interfaces"][0]["claimedUrl"], claimed);
    for path in [
        "/v1/resolve?skill=work",
        "/v1/agents/default/boxed/.well-known/agent-card.json",
        "/agents/default/boxed",
    ] {
        assert!(node.call(&format!("GET {path}")).await.text.contains(&agent.url), "{path}");
    }
    let texts = crate::dns::records(&node, "boxed.default", hickory_proto::rr::RecordType::TXT).await;
    assert!(texts[0].contains(&agent.url), "{texts:?}");
    let digest = detail["instances"][0]["digest"].as_str().unwrap();
    assert_eq!(node.get(&format!("/v1/agents/default/boxed/revisions/{digest}")).await, agent.card());

    let (probes, crawls) = (agent.hits("/a2a").len(), agent.card_hits().len());
    eventually("it is probed and crawled again", async || {
        agent.hits("/a2a").len() > probes + 1 && agent.card_hits().len() > crawls
    })
    .await;
    assert_eq!(node.revision().await, revision);
}

#[tokio::test]
async fn redirect_binding_and_version_are_repaired_alone_and_together() {
    let node = Node::probing(&[]).await;
    let agent = Agent::start("Any", "work");
    let at = |path: &str| format!("{}{path}", agent.base);
    agent.set("/app", Answer::Header(307, "location", "/app/".into()));
    agent.set("/app/", Answer::NoTask("tasks/get"));
    agent.set("/sender", Answer::Header(308, "location", "/sender/".into()));
    agent.set("/sender/", Answer::RpcError(-32601));
    agent.set("/nginx", Answer::Header(301, "location", "/nginx/".into()));
    agent.set(
        "/nginx/",
        Answer::By(
            |method, _| if method == "POST" { Answer::NoTask("GetTask") } else { Answer::Status(405) },
        ),
    );
    agent.set("/proxied", Answer::Header(307, "location", dead("/proxied/")));
    agent.set("/proxied/", Answer::NoTask("GetTask"));
    agent.set("/rest/v1/tasks/*", rest_not_found());
    for (name, claimed, expected) in [
        ("slash", card_in("slash", &at("/app"), "JSONRPC", "0.3"), "/app/ JSONRPC 0.3"),
        ("sender", card_in("sender", &at("/sender"), "JSONRPC", "0.3"), "/sender/ JSONRPC 0.3"),
        ("nginx", card_in("nginx", &at("/nginx"), "JSONRPC", "1.0"), "/nginx/ JSONRPC 1.0"),
        ("proxied", card_in("proxied", &at("/proxied"), "JSONRPC", "1.0"), "/proxied/ JSONRPC 1.0"),
        ("strict", card_in("strict", &at("/a2a/"), "JSONRPC", "1.0"), "/a2a JSONRPC 1.0"),
        ("rest", card_in("rest", &at("/rest"), "JSONRPC", "1.0"), "/rest HTTP+JSON 0.3"),
        ("all", card_in("all", &dead("/app"), "HTTP+JSON", "1.0"), "/app/ JSONRPC 0.3"),
    ] {
        node.register(&claimed, &format!("source={}", at(CARD))).await;
        assert_eq!(handed_out(&node, name).await, at(expected));
    }
    assert_eq!(each(&show(&node, "all").await["warnings"], "code"), ["repaired_address", "repaired_binding"]);
    assert!(node.resolve("agent=all&binding=HTTP%2BJSON").await.is_empty());
}

#[tokio::test]
async fn without_evidence_nothing_is_repaired() {
    let node = Node::probing(&[]).await;
    let elsewhere = Agent::start("Elsewhere", "work");
    let gone = dead("/a2a");
    for (name, claimed, answer, health) in [
        ("refusing", gone.as_str(), Answer::RpcError(-32601), "down"),
        ("locked", gone.as_str(), Answer::Status(401), "down"),
        ("redirecting", "/a2a", Answer::Header(307, "location", elsewhere.url.clone()), "degraded"),
    ] {
        let agent = claiming(name, claimed);
        agent.behave(answer);
        node.crawl(&agent.base).await;
        let detail = probed(&node, name).await;
        assert!(detail["health"] == health && evidence(&detail).contains("`endpoint`"), "{detail}");
        assert!(detail["instances"][0]["interfaces"][0]["claimedUrl"].is_null());
    }

    let host = Agent::start("Host", "work");
    let entry = json!({
        "identifier": "urn:air:example.com:test:listed", "displayName": "Listed",
        "type": "application/a2a-agent-card+json", "data": card("Listed", &gone, "work"),
    });
    host.set("/catalog.json", Answer::Document(json!({"entries": [entry]})));
    node.crawl(&format!("{}/catalog.json", host.base)).await;
    assert_eq!(probed(&node, "listed").await["health"], "down");
    assert!(host.hits("/a2a").is_empty());
}

#[tokio::test]
async fn a_neighbour_is_never_handed_out_whether_the_agent_starts_runs_or_dies() {
    let node = Node::probing(&[]).await;
    let neighbour = Agent::start("Neighbour", "other");
    let agent = claiming("Own", &neighbour.url);
    agent.behave(Answer::Hang);
    node.crawl(&agent.base).await;
    eventually("it is being probed", async || !agent.hits("/a2a").is_empty()).await;
    assert!(node.resolve("skill=work").await.is_empty());
    for starting in [503, 404] {
        agent.behave(Answer::Status(starting));
        let evidence_is_new =
            async || evidence(&show(&node, "own").await).contains(&format!("HTTP {starting}"));
        eventually("the new answer is seen", evidence_is_new).await;
        assert!(node.resolve("skill=work").await.is_empty());
    }

    agent.behave(Answer::NoTask("GetTask"));
    assert_eq!(handed_out(&node, "own").await, format!("{} JSONRPC 1.0", agent.url));
    agent.stop().await;
    node.await_health("default/own", "down").await;
    assert_eq!(show(&node, "own").await["instances"][0]["url"], agent.url);
}

#[tokio::test]
async fn a_mapped_agent_is_found_past_an_inner_redirect_or_a_gateways_refusal() {
    let node = Node::probing(&[]).await;
    let agent = Agent::start("Any", "work");
    agent.set("/inner/rpc", Answer::Header(307, "location", dead("/rpc/")));
    agent.set("/prod/", Answer::Status(403));
    for (name, claimed, real) in [("inner", "/rpc", "/inner/rpc/"), ("prod", "/", "/prod")] {
        agent.set(real, Answer::NoTask("GetTask"));
        node.register(&card(name, &dead(claimed), "work"), &format!("source={}/{name}{CARD}", agent.base))
            .await;
        assert_eq!(handed_out(&node, name).await, format!("{}{real} JSONRPC 1.0", agent.base));
    }
}

#[tokio::test]
async fn a_mapped_agent_that_limits_its_rate_is_neither_down_nor_handed_out() {
    let node = Node::probing(&[]).await;
    let agent = claiming("Busy", &dead("/a2a"));
    agent.behave(Answer::Header(429, "retry-after", "1".into()));
    node.crawl(&agent.base).await;
    eventually("it is probed again", async || agent.hits("/a2a").len() > 3).await;
    assert_eq!(show(&node, "busy").await["health"], "unknown");
    assert!(node.resolve("skill=work").await.is_empty());

    agent.behave(Answer::NoTask("GetTask"));
    assert_eq!(handed_out(&node, "busy").await, format!("{} JSONRPC 1.0", agent.url));
}

#[tokio::test]
async fn an_http_probe_does_not_take_a_neighbour_for_the_agent() {
    let node = Node::probing(&[]).await;
    let neighbour = Agent::start("Neighbour", "other");
    let agent = claiming("Own", &neighbour.url);
    add_source(&node, json!({"url": agent.base, "probe": "http"})).await;
    let detail = probed(&node, "own").await;
    assert!(detail["health"] == "down" && evidence(&detail).contains("another agent"), "{detail}");
}

#[tokio::test]
async fn a_caller_who_waits_gets_the_repaired_address_first() {
    let node = Node::probing(&[]).await;
    let neighbour = Agent::start("Neighbour", "other");
    let agent = claiming("Own", &neighbour.url);
    let arrive = async {
        pause(200).await;
        node.register(&agent.card(), &format!("source={}{CARD}", agent.base)).await
    };
    assert_eq!(tokio::join!(node.resolve("skill=work&wait=30s"), arrive).0, [&*agent.url]);
}

#[tokio::test]
async fn an_app_below_a_prefix_is_not_taken_for_the_one_at_the_root() {
    let node = Node::probing(&[]).await;
    let root = Agent::start("Root", "other");
    root.set(&format!("/calc{CARD}"), Answer::Document(card("Calc", &root.url, "work")));
    root.set("/calc/a2a", Answer::NoTask("GetTask"));
    node.crawl(&format!("{}/calc", root.base)).await;
    assert_eq!(handed_out(&node, "calc").await, format!("{}/calc/a2a JSONRPC 1.0", root.base));
}

#[tokio::test]
async fn a_card_on_a_file_server_keeps_its_address_and_a_repair_can_end() {
    let node = Node::probing(&[]).await;
    let real = Agent::start("Real", "work");
    let files = claiming("Real", &real.url);
    node.crawl(&files.base).await;
    assert_eq!(handed_out(&node, "real").await, format!("{} JSONRPC 1.0", files.url));

    files.behave(Answer::Status(405));
    eventually("the card's address is back", async || node.resolve("health=healthy").await == [&*real.url])
        .await;
    assert_eq!(show(&node, "real").await["warnings"], json!([]));
}

#[tokio::test]
async fn containers_with_one_card_are_instances_of_their_own() {
    let node = Node::probing(&[]).await;
    let replicas = [(); 2].map(|()| claiming("Twin", &dead("/a2a")));
    for replica in &replicas {
        add_source(&node, json!({"url": replica.base, "name": "twin"})).await;
    }
    eventually("both are healthy", async || node.resolve("agent=twin&health=healthy").await.len() == 2).await;
    replicas[0].stop().await;
    eventually("one is left", async || node.resolve("agent=twin").await == [&*replicas[1].url]).await;
}

#[tokio::test]
async fn endpoint_settles_what_evidence_cannot() {
    let node = Node::probing(&[]).await;
    let (one, two) = (Agent::start("One", "work"), Agent::start("Two", "work"));
    let pushed = card("Pushed", &dead("/a2a"), "work");
    for real in [&one, &two] {
        node.register(&pushed, &format!("endpoint={}", real.base)).await;
    }
    eventually("both are healthy", async || node.resolve("agent=pushed&health=healthy").await.len() == 2)
        .await;

    // The server of the card answers in A2A too, and is not asked.
    let server = claiming("Crawled", &dead("/elsewhere"));
    let source = add_source(&node, json!({"url": server.base, "endpoint": one.url})).await;
    assert_eq!(source["endpoint"], one.url);
    assert_eq!(handed_out(&node, "crawled").await, format!("{} JSONRPC 1.0", one.url));
    add_source(&node, json!({"url": server.base, "endpoint": two.url})).await;
    node.call("POST /v1/agents/default/crawled/check").await.expect(200);
    assert_eq!(each(&show(&node, "crawled").await["instances"], "endpoint"), [&*two.url]);
    assert_eq!(node.resolve("agent=crawled").await, [&*two.url]);
    assert!(server.hits("/elsewhere").is_empty());

    for bad in ["host:9000", "ftp://host", "http://me:hunter2@host", "http://0.0.0.0:1", "/a2a"] {
        let push = node.send(&format!("POST /v1/agents?endpoint={bad}"), &pushed).await;
        let add = node.send("POST /v1/sources", &json!({"url": server.base, "endpoint": bad})).await;
        for detail in [push, add].map(|reply| reply.problem(400, "invalid_parameter")) {
            assert!(detail.contains("endpoint") && !detail.contains("hunter2"), "{detail}");
        }
    }
}
