//! Pages and feed chunks are bounded in bytes, and large work is refused while the pool is full.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::feed::Feed;
use crate::support::{Node, card, each, eventually, pause, with};

/// A page ends with the item that takes it past 1 MiB, and no item here has more than half of that.
const LARGEST_PAGE: usize = 3 << 19;
const AGENTS: usize = 8;

/// About 300 kB, nearly all of which shows in listings, in ARD's entries and in the skill map.
fn large_card(number: usize) -> Value {
    let skill = |n: usize| {
        let tags = Vec::from_iter((0..10).map(|tag| format!("{number}-{n}-{tag}-{}", "t".repeat(90))));
        json!({"id": format!("s{number}-{n}"), "name": "Sort", "description": "!".repeat(1000), "tags": tags})
    };
    let skills = Vec::from_iter((0..150).map(skill));
    with(card(&format!("Large {number}"), "http://10.0.0.1/", "sort"), json!({"skills": skills}))
}

async fn node_with_large_agents() -> Node {
    let node = Node::start(&[]).await;
    for number in 0..AGENTS {
        node.register(&large_card(number), "").await;
    }
    node.await_index().await;
    node
}

/// The items of all pages. There have to be several, each within the bound.
async fn walk(list: &str, cursor: &str, fetch: impl AsyncFn(Option<&str>) -> Value) -> Vec<Value> {
    let (mut items, mut next, mut pages) = (Vec::new(), None::<String>, 0);
    while pages == 0 || next.is_some() {
        let page = fetch(next.as_deref()).await;
        assert!(page.to_string().len() < LARGEST_PAGE, "page {pages} has {} bytes", page.to_string().len());
        items.extend(page[list].as_array().unwrap().clone());
        (next, pages) = (page[cursor].as_str().map(Into::into), pages + 1);
    }
    assert!(pages > 1, "one page held it all");
    items
}

async fn walk_rest(node: &Node, path: &str) -> Vec<Value> {
    let query = |cursor: Option<&str>| cursor.map(|it| format!("&cursor={it}")).unwrap_or_default();
    walk("items", "nextCursor", async |cursor| node.get(&format!("{path}{}", query(cursor))).await).await
}

#[track_caller]
fn assert_each_once(items: Vec<Value>, member: &str, count: usize) {
    let values = each(&items.into(), member);
    assert_eq!((values.len(), BTreeSet::from_iter(&values).len()), (count, count));
}

#[tokio::test]
async fn pages_end_early_and_lose_nothing() {
    let node = node_with_large_agents().await;
    for path in ["/v1/agents?limit=200", "/v1/agents?namespace=default", "/v1/agents?q=sort&minScore=0"] {
        let items = walk_rest(&node, path).await;
        assert!(items.iter().all(|item| item["skills"].as_array().unwrap().len() == 150), "an item was cut");
        assert_each_once(items, "id", AGENTS);
    }
    let similar = node.call("GET /v1/agents/default/large-0/similar").await;
    assert!((300_000..LARGEST_PAGE).contains(&similar.text.len()), "{}", similar.text.len());

    let skills = node.get("/v1/skills?limit=1000").await;
    assert!(skills["items"].as_array().unwrap().len() < 1000);
    assert_each_once(walk_rest(&node, "/v1/skills?limit=1000").await, "id", AGENTS * 150);

    let list = async |token: Option<&str>| {
        node.get(&format!("/ard/agents?pageToken={}", token.unwrap_or_default())).await
    };
    assert_each_once(walk("items", "pageToken", list).await, "identifier", AGENTS);
    let search = async |token: Option<&str>| {
        node.send("POST /ard/search", &json!({"query": {"text": "sort"}, "pageToken": token}))
            .await
            .expect(200)
    };
    assert_each_once(walk("results", "pageToken", search).await, "identifier", AGENTS);

    let mut listed = Vec::new();
    for range in &node.get("/.well-known/ai-catalog.json").await["entries"].as_array().unwrap()[1..] {
        let manifest = node.get(range["url"].as_str().unwrap().strip_prefix(&node.url).unwrap()).await;
        assert!(manifest.to_string().len() < LARGEST_PAGE);
        listed.extend(manifest["entries"].as_array().unwrap().clone());
    }
    assert_each_once(listed, "displayName", AGENTS);
}

#[tokio::test]
async fn a_reader_who_catches_up_on_large_cards_gets_each_whole() {
    let node = Node::start(&[]).await;
    let since = node.revision().await;
    for number in 0..3 {
        node.register(&large_card(number), "").await;
    }
    let mut feed = Feed::open(&node, &format!("since={since}")).await;
    for number in 0..3 {
        let event = feed.next().await.unwrap();
        assert_eq!(event["item"]["skills"], large_card(number)["skills"]);
    }

    // Each chunk of the transfer encoding is one chunk of the feed.
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    let mut stream = tokio::net::TcpStream::connect(node.url.strip_prefix("http://").unwrap()).await.unwrap();
    stream
        .write_all(format!("GET /v1/events?since={since} HTTP/1.1\r\nHost: x\r\n\r\n").as_bytes())
        .await
        .unwrap();
    let mut lines = BufReader::new(stream).lines();
    while !lines.next_line().await.unwrap().unwrap().is_empty() {}
    let first_chunk = usize::from_str_radix(&lines.next_line().await.unwrap().unwrap(), 16).unwrap();
    assert!((300_000..400_000).contains(&first_chunk), "{first_chunk} bytes are not one event");
}

/// A request to `/ard/explore` whose work grows with `count`.
fn facets(count: usize) -> Value {
    json!({"resultType": {"facets": vec![json!({"field": "tags"}); count]}})
}

/// Runs `checks` while `callers` keep asking for `facets`.
async fn beside_a_flood(node: &Node, callers: usize, facets: &Value, checks: impl Future<Output = ()>) {
    let explore = async |_| loop {
        node.request(Method::POST, "/ard/explore").json(facets).send().await.ok();
        pause(100).await;
    };
    tokio::select! {
        _ = join_all((0..callers).map(explore)) => unreachable!(),
        () = checks => {}
    }
}

#[tokio::test]
async fn a_full_pool_refuses_large_work_and_delays_no_lookup() {
    let node = node_with_large_agents().await;
    node.register(&card("Small", "http://10.0.0.2/", "work"), "ttl=5m&instance=one").await;
    // Enough work to keep the pool full, and so little that its low priority still gets through it on a busy machine.
    let facets = facets(5);
    // More callers than the pool has threads and places in its queue, even while some pause.
    let callers = 280 + 2 * std::thread::available_parallelism().unwrap().get();
    let (none, large) = (Value::Null, large_card(99));
    let checks = async {
        for (line, body) in [
            ("GET /v1/skills", &none),
            ("GET /v1/sources", &none),
            ("GET /v1/agents", &none),
            ("GET /v1/agents/default/large-0", &none),
            ("GET /v1/agents/default/large-0/.well-known/agent-card.json", &none),
            ("POST /v1/validate", &large),
            ("POST /v1/agents", &large),
            ("GET /ard/agents", &none),
            ("POST /ard/search", &json!({"query": {"text": "sort"}})),
            ("POST /ard/explore", &facets),
            ("GET /.well-known/ard.json", &none),
            ("GET /status", &none),
            ("GET /skills", &none),
            ("GET /agents/default/large-0/card", &none),
        ] {
            // A request that happens to get a place would wait behind the whole queue.
            let is_refused = async || {
                let reply = timeout(Duration::from_secs(1), node.send(line, body)).await;
                reply.is_ok_and(|reply| reply.status == 503 && reply.headers["retry-after"] == "1")
            };
            eventually(&format!("{line} is refused"), is_refused).await;
        }
        assert_eq!(node.resolve("agent=small").await, ["http://10.0.0.2/"]);
        node.call("PUT /v1/agents/default/small/instances/one/lease").await.expect(200);
        node.get("/v1/agents/default/small/.well-known/agent-card.json").await;
        node.register(&card("Second", "http://10.0.0.3/", "work"), "").await;
        assert!(node.call("GET /metrics").await.text.contains("callsign_database_up 1"));
    };
    beside_a_flood(&node, callers, &facets, checks).await;
    eventually("the pool has room again", async || node.call("GET /v1/skills").await.status == 200).await;
    assert!(node.call("GET /metrics").await.text.contains("callsign_agents{"));
}

#[tokio::test]
async fn metrics_do_not_wait_behind_a_long_queue_of_large_work() {
    let node = node_with_large_agents().await;
    let checks = async {
        let waits = async || timeout(Duration::from_secs(1), node.call("GET /v1/skills")).await.is_err();
        eventually("large work waits", waits).await;
        let metrics = timeout(Duration::from_secs(20), node.call("GET /metrics")).await.unwrap();
        assert!(metrics.text.contains("callsign_database_up 1"));
    };
    // Minutes of work, which leaves places in the queue.
    beside_a_flood(&node, 240, &facets(20), checks).await;
}

#[tokio::test]
async fn a_history_of_large_cards_comes_in_pages() {
    let node = Node::start(&[]).await;
    for major in 1..=5 {
        let changes = json!({"version": format!("{major}.0.0"), "padding": "x".repeat(600_000)});
        node.register(&with(card("Big", "https://big.example", "work"), changes), "").await;
    }
    let (mut pages, mut query) = (Vec::new(), String::new());
    loop {
        let page = node.get(&format!("/v1/agents/default/big/revisions{query}")).await;
        assert!(page["items"][0]["diff"].is_object() || page["items"][0]["version"] == "1.0.0");
        pages.push(crate::support::each(&page["items"], "version").join(" "));
        let Some(cursor) = page["nextCursor"].as_str() else { break };
        query = format!("?cursor={cursor}");
    }
    assert_eq!(pages, ["5.0.0 4.0.0", "3.0.0 2.0.0", "1.0.0"]);
    node.call("GET /v1/agents/default/big/revisions?cursor=x").await.problem(400, "invalid_parameter");
}
