//! Who uses an agent, and the filters of the audit trail.

use hickory_proto::op::{Message, Query};
use hickory_proto::rr::{Name, RecordType};
use serde_json::{Value, json};
use tokio::net::UdpSocket;

use crate::support::{Node, PATIENCE, Reply, card, each, pause};

async fn register(node: &Node, name: &str, query: &str) {
    node.register(&card(name, "http://127.0.0.1:1/a2a", "translate"), &format!("namespace=shop&{query}"))
        .await;
}

async fn ask_dns(node: &Node, name: &str) {
    let (socket, mut question) = (UdpSocket::bind("127.0.0.1:0").await.unwrap(), Message::query());
    let name = Name::from_ascii(format!("{name}.agents.internal.")).unwrap();
    question.add_query(Query::query(name, RecordType::SRV));
    socket.send_to(&question.to_vec().unwrap(), node.dns.unwrap()).await.unwrap();
    tokio::time::timeout(PATIENCE, socket.recv(&mut [0; 1500])).await.unwrap().unwrap();
}

/// Each caller, without its id, and its lookups.
async fn lookups(node: &Node, agent: &str) -> Vec<String> {
    let usage = node.get(&format!("/v1/agents/shop/{agent}/usage")).await;
    let line = |caller: &Value| {
        format!("{}: {}", caller["caller"].as_str().unwrap().split(" (").next().unwrap(), caller["lookups"])
    };
    usage["callers"].as_array().unwrap().iter().map(line).collect()
}

#[tokio::test]
async fn resolves_count_once_for_each_agent_by_every_door_and_outlast_a_restart() {
    let mut node = Node::start(&[]).await;
    for (name, query) in [("desk", "instance=a"), ("desk", "instance=b"), ("other", "")] {
        register(&node, name, query).await;
    }
    let reader = node.token("reader", Some("bank")).await;
    for _ in 0..4 {
        node.call_as(Some(&reader), "GET /v1/resolve?skill=translate", &Value::Null).await.expect(200);
    }
    for _ in 0..2 {
        ask_dns(&node, "desk.shop").await;
    }
    let arguments = json!({"name": "resolve_agent", "arguments": {"agent": "shop/desk"}});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": arguments});
    let request = node.request(reqwest::Method::POST, "/mcp").json(&call);
    assert_eq!(Reply::to(request.header("accept", "application/json, text/event-stream")).await.status, 200);
    // Browsing hands out nothing, and neither does a resolve that fails.
    node.list("skill=translate").await;
    node.get("/v1/agents/shop/desk").await;
    node.resolve("agent=shop/desk&version=9").await;
    assert_eq!(lookups(&node, "desk").await, ["token reader: 4", "dns: 2", "anonymous: 1"]);
    assert_eq!(lookups(&node, "other").await, ["token reader: 4"]);

    for total in [3, 4] {
        assert!(node.terminate().await);
        node.restart().await;
        ask_dns(&node, "translate.skill").await;
        assert!(lookups(&node, "desk").await.contains(&format!("dns: {total}")));
    }
    let days = node.get("/v1/agents/shop/desk/usage").await["days"].as_array().unwrap().clone();
    assert_eq!(days.len(), 30);
    // The test may run over midnight.
    assert_eq!(days[28..].iter().map(|day| day["lookups"].as_u64().unwrap()).sum::<u64>(), 9);

    let (callers, by_day) =
        (node.cli(&["usage", "shop/desk"]).await, node.cli(&["usage", "shop/desk", "--days"]).await);
    assert!(callers.out.contains("token reader (") && callers.out.lines().count() == 4, "{callers:?}");
    assert_eq!(by_day.out.lines().count(), 31);
}

#[tokio::test]
async fn only_the_last_30_days_are_shown() {
    let node = Node::start(&[]).await;
    register(&node, "desk", "").await;
    let mut connection = node.database.connect().await;
    for (age, agent) in [(3_i64, "shop/desk"), (20, "shop/desk"), (30, "shop/desk"), (3, "shop/other")] {
        let add = "INSERT INTO usage_counts SELECT now_ms / 86400000 - $1, $2, 'dns', 5, 3, 1, 1000 - $1 FROM clock";
        sqlx::query(add).bind(age).bind(agent).execute(&mut connection).await.unwrap();
    }
    let usage = node.get("/v1/agents/shop/desk/usage").await;
    let sums = json!({"caller": "dns", "lookups": 10, "calls": 6, "failures": 2, "lastAt": "1970-01-01T00:00:00.997Z"});
    assert_eq!(usage["callers"], json!([sums]));
    assert_eq!(usage["days"].as_array().unwrap().iter().filter(|day| day["calls"] == 3).count(), 2);
    assert!(each(&usage["days"], "day").is_sorted());
}

#[tokio::test]
async fn the_audit_trail_is_filtered_by_agent_actor_and_time() {
    let node = Node::start(&[]).await;
    let made = json!({"name": "CI \"100%\"", "role": "admin", "namespace": "shop"});
    let made = node.send("POST /v1/tokens", &made).await.expect(201);
    let token = made["token"].as_str();
    for name in ["desk", "desk-2"] {
        pause(5).await;
        register(&node, name, "").await;
    }
    pause(5).await;
    node.call_as(token, "DELETE /v1/agents/shop/desk", &Value::Null).await.expect(204);

    let found = async |query: &str| {
        let items = node.get(&format!("/v1/audit?{query}")).await["items"].clone();
        let pairs = each(&items, "action").into_iter().zip(each(&items, "subject"));
        Vec::from_iter(pairs.map(|(action, subject)| format!("{action} {subject}")))
    };
    let (deleted, first, second) =
        ("deleted agent shop/desk", "registered agent shop/desk", "registered agent shop/desk-2");
    let times = each(&node.get("/v1/audit").await["items"], "at");
    for (query, wanted) in [
        ("agent=shop/desk".to_owned(), vec![deleted, first]),
        ("agent=desk".into(), vec![]),
        ("agent=shop/desk&actor=admin+token".into(), vec![first]),
        ("actor=ci+%22100%25%22".into(), vec![deleted]),
        (format!("actor={}", made["id"].as_str().unwrap()), vec![deleted]),
        ("actor=a%25n".into(), vec![]),
        ("actor=a_min".into(), vec![]),
        ("actor=desk".into(), vec![]),
        (format!("since={}", times[1]), vec![deleted, second]),
        (format!("since={}&until={}", times[2], times[0]), vec![second, first]),
        ("since=1h&agent=shop/desk-2".into(), vec![second]),
        ("until=1h".into(), vec![]),
        ("until=2020-01-01".into(), vec![]),
    ] {
        assert_eq!(found(&query).await, wanted, "{query}");
    }
    let cursor = node.get("/v1/audit?agent=shop/desk&limit=1").await["nextCursor"].clone();
    assert_eq!(found(&format!("agent=shop/desk&cursor={}", cursor.as_str().unwrap())).await, [first]);
    assert!(
        node.call("GET /v1/audit?since=yesterday").await.problem(400, "invalid_parameter").contains("24h")
    );

    node.call_as(token, "GET /v1/audit?agent=shop/desk", &Value::Null).await.expect(200);
    node.call_as(token, "GET /v1/audit?agent=bank/desk", &Value::Null).await.expect(403);
    let printed = node.cli(&["audit", "--agent", "shop/desk", "--since", "1h", "--limit", "1"]).await;
    assert!(printed.out.contains("deleted") && printed.err.contains("--cursor"), "{printed:?}");
}
