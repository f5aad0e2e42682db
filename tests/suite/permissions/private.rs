//! An agent that is private, waits for review or is blocked leaks through no door: outsiders get the very answers
//! that they got before it existed. So does an unlisted one, for the questions that do not name it.

use std::collections::BTreeSet;

use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::{Name, RecordType};
use serde_json::{Value, json};
use tokio::net::UdpSocket;

use super::table::{CALLERS, a2a, cases, mcp};
use super::{send, tokens, tool_server};
use crate::support::{Node, PATIENCE, card, with};

/// Routes of the table that say nothing about agents, even to insiders.
const UNRELATED: &[&str] = &[
    "/v1/events",
    "/v1/validate",
    "/v1/sources",
    "/v1/tokens",
    "/v1/signing-key",
    "/.well-known/jwks.json",
    "/v1/feedback",
    "/v1/namespaces",
    "/v1/webhooks",
    "/v1/sets",
    "/.well-known/oauth",
    "/healthz",
    "/readyz",
    "/openapi.json",
    "/docs",
    "/.well-known/agent",
    "/add",
    "/manage/tokens",
    "/manage/webhooks",
    "/sources",
    "/assets",
    "/sign-",
];

fn is_insider((role, namespace): (&str, Option<&str>)) -> bool {
    namespace == Some("shop") || (namespace.is_none() && matches!(role, "writer" | "admin"))
}

fn public() -> Value {
    card("Front Desk", "http://127.0.0.1:1/front", "query_order")
}

fn private() -> Value {
    let skill =
        json!({"id": "launder", "name": "Launder", "description": "Washes", "tags": ["linen", "test"]});
    let card = card("Vault Desk", "http://127.0.0.1:2/vault", "query_order");
    with(
        card.clone(),
        json!({"skills": [card["skills"][0], skill], "version": "1.5.0", "provider": {"organization": "Vaults"}}),
    )
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Hiding {
    Private,
    Waiting,
    Blocked,
    Unlisted,
}

impl Hiding {
    const ALL: [Self; 4] = [Self::Private, Self::Waiting, Self::Blocked, Self::Unlisted];
}

async fn add_hidden(node: &Node, how: Hiding) {
    let visibility = if how == Hiding::Private { "private" } else { "public" };
    let hidden = format!("namespace=shop&visibility={visibility}&instance=a&ttl=1h&label=floor=cellar");
    let namespace = json!({"review": how == Hiding::Waiting, "listed": how != Hiding::Unlisted});
    node.send("PUT /v1/namespaces/shop", &namespace).await;
    for name in ["vault", "vault-tools"].iter().filter(|_| how == Hiding::Blocked) {
        node.call(&format!("PUT /v1/agents/shop/{name}/block")).await.expect(204);
    }
    node.register(&private(), &format!("{hidden}&name=vault")).await;
    node.register(&tool_server(private(), "http://127.0.0.1:2/mcp"), &format!("{hidden}&name=vault-tools"))
        .await;
    node.await_index().await;
}

/// Requests whose answer depends on the private agent: those of the table, and ones that fish for it.
fn questions() -> Vec<(String, Value)> {
    let digest = hex::encode(ring::digest::digest(&ring::digest::SHA256, private().to_string().as_bytes()));
    let is_related =
        |route: &str| !UNRELATED.iter().any(|path| route.split_once(' ').unwrap().1.starts_with(path));
    let table = cases(&private(), "")
        .into_iter()
        .filter(|case| is_related(case.route) && !case.route.starts_with("DELETE /gateway"));
    let mut questions: Vec<_> = table.map(|case| (case.request("vault", &digest), case.body)).collect();
    let fishing = [
        "/v1/agents?q=vault",
        "/v1/agents?limit=1",
        "/v1/agents?namespace=shop",
        "/v1/agents?label=floor=cellar",
        "/v1/agents/bank/front/similar",
        "/v1/skills?tag=linen",
        "/?q=vault",
        "/?skill=launder",
        "/agents/bank/front",
        "/gateway/skills/shop/launder/.well-known/agent-card.json",
        "/gateway/skills/shop/query_order/tasks",
        "/v1/resolve?q=launder",
        "/v1/resolve?agent=shop/vault&wait=50ms",
        // These match nothing for anyone, and the hints in the 404 tell what came near.
        "/v1/resolve?agent=shop/valt",
        "/v1/resolve?skill=launer",
        "/v1/resolve?tag=linnen",
        "/v1/resolve?skill=launder&version=9",
        "/v1/resolve?skill=query_order&version=9",
    ];
    questions.extend(fishing.map(|path| (format!("GET {path}"), Value::Null)));
    let tools =
        [mcp("get_agent", json!({"id": "shop/vault"})), mcp("resolve_agent", json!({"skill": "launer"}))];
    questions.extend(tools.map(|call| ("POST /mcp".into(), call)));
    questions.push(("POST /a2a".into(), a2a("launder linen")));
    // An insider really makes the agent public.
    questions.sort_by_key(|(line, _)| line.starts_with("PATCH"));
    questions
}

/// Blanks the members that may differ between two askings. docs/security.md names what they tell.
fn settle(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members
                .retain(|name, _| !["revision", "score", "confidence", "messageId"].contains(&name.as_str()));
            members.values_mut().for_each(settle);
        }
        Value::Array(items) => items.iter_mut().for_each(settle),
        // MCP repeats its result as text.
        Value::String(text) if text.starts_with('{') => {
            *value = serde_json::from_str(text).unwrap();
            settle(value);
        }
        _ => {}
    }
}

/// The same for a page, which also says how long ago things were, and has a fresh id in its sample call.
fn settle_page(html: &str) -> String {
    let varies = |tag: &&str| {
        ["body data-revision", "input type=\"hidden\" name=\"csrf\"", "time "]
            .iter()
            .any(|start| tag.starts_with(start))
    };
    // The public agent's usage counts these very questions.
    let html = match html.split_once("<section id=\"usage\">") {
        Some((start, rest)) => format!("{start}{}", rest.split_once("</section>").unwrap().1),
        None => html.into(),
    };
    let html = html.split('<').filter(|tag| !varies(tag)).collect::<Vec<_>>().join("<");
    html.split("&#34;").filter(|quoted| uuid::Uuid::try_parse(quoted).is_err()).collect()
}

/// With `exists`, the private agent is put back after each request that removed it.
async fn answers(node: &Node, token: Option<&str>, exists: bool) -> Vec<(String, String)> {
    let mut answers = Vec::new();
    for (line, body) in questions() {
        // An insider's push would make the agent that is meant to be missing.
        if line.starts_with("POST /v1/agents?") && node.call_as(token, &line, &json!({})).await.status > 403 {
            continue;
        }
        let mut reply = send(node, token, &line, &body).await;
        if exists && reply.status < 400 && (line.starts_with("DELETE") || line.ends_with("/remove")) {
            add_hidden(node, Hiding::Private).await;
        }
        // Feedback has its card indexed again, and the status counts that card until then.
        if line.contains("/feedback") {
            node.await_index().await;
        }
        settle(&mut reply.json);
        let text = if line == "GET /metrics" {
            let is_about_traffic = |line: &str| {
                ["_http_", "_changes", "_probe", "_dns_", "_database_lag_", "agent=\"other\""]
                    .iter()
                    .any(|name| line.contains(name))
            };
            format!("{:?}", BTreeSet::from_iter(reply.text.lines().filter(|line| !is_about_traffic(line))))
        } else if reply.json.is_null() {
            settle_page(&reply.text)
        } else {
            reply.json.to_string()
        };
        answers.push((format!("{line} {body:.100}"), format!("{} {text}", reply.status)));
    }
    answers
}

async fn with_a_public_agent() -> Node {
    let node = Node::start(&[("gateway", "open")]).await;
    node.register(&public(), "namespace=bank&name=front").await;
    node.await_index().await;
    node
}

/// Whether a request names the hidden agent or its namespace.
fn names_it(request: &str) -> bool {
    request.contains("shop")
}

async fn assert_outsiders_cannot_tell(how: Hiding) {
    let node = with_a_public_agent().await;
    let mut outsiders = Vec::new();
    for (caller, token) in
        CALLERS.into_iter().zip(tokens(&node).await).filter(|(caller, _)| !is_insider(*caller))
    {
        outsiders.push((caller, answers(&node, token.as_deref(), false).await, token));
    }
    add_hidden(&node, how).await;
    assert_eq!(outsiders.len(), 5);
    for (caller, before, token) in outsiders {
        let pairs = before.iter().zip(answers(&node, token.as_deref(), false).await);
        for (before, after) in pairs.filter(|(before, _)| how != Hiding::Unlisted || !names_it(&before.0)) {
            assert_eq!(*before, after, "as {caller:?}");
        }
    }
}

#[tokio::test]
async fn outsiders_cannot_tell_that_a_private_agent_exists() {
    assert_outsiders_cannot_tell(Hiding::Private).await;
}

#[tokio::test]
async fn outsiders_cannot_tell_that_an_agent_waits_for_review() {
    assert_outsiders_cannot_tell(Hiding::Waiting).await;
}

#[tokio::test]
async fn outsiders_cannot_tell_that_a_blocked_agent_exists() {
    assert_outsiders_cannot_tell(Hiding::Blocked).await;
}

#[tokio::test]
async fn outsiders_who_do_not_name_an_unlisted_agent_cannot_tell_that_it_exists() {
    assert_outsiders_cannot_tell(Hiding::Unlisted).await;
}

/// The control: each of those questions does reveal the agent to whoever may see it.
#[tokio::test]
async fn its_own_namespace_sees_it_through_every_door() {
    let node = with_a_public_agent().await;
    let admin = node.token("admin", Some("shop")).await;
    let before = answers(&node, Some(&admin), false).await;
    add_hidden(&node, Hiding::Private).await;
    let after = answers(&node, Some(&admin), true).await;
    // These tell of decisions, of which there is none here, or are not for the namespace's own admin.
    let is_about_decisions = |request: &str| {
        request.contains("/reviews")
            || request.contains("/block")
            || request.contains("/unblock")
            || (request.starts_with("POST") && request.contains("/review"))
    };
    let pairs = before.iter().zip(&after).filter(|(before, _)| !is_about_decisions(&before.0));
    let blind: Vec<_> = pairs.filter(|(before, after)| before == after).collect();
    assert!(blind.is_empty(), "{blind:#?}");
}

#[tokio::test]
async fn the_feed_tells_only_insiders() {
    for how in Hiding::ALL {
        assert_feed_hides(how).await;
    }
}

async fn assert_feed_hides(how: Hiding) {
    let node = with_a_public_agent().await;
    let (tokens, since) = (tokens(&node).await, node.revision().await);
    let open = async |token: &Option<String>| {
        let request = node.request(reqwest::Method::GET, &format!("/v1/events?since={since}"));
        token.iter().fold(request, reqwest::RequestBuilder::bearer_auth).send().await.unwrap()
    };
    let live = futures_util::future::join_all(tokens.iter().map(&open)).await;
    add_hidden(&node, how).await;
    node.call("PUT /v1/agents/shop/vault/instances/a/drain").await.expect(204);
    node.call("DELETE /v1/agents/shop/vault").await.expect(204);
    node.register(&public(), "name=the-end").await;
    let replayed = futures_util::future::join_all(tokens.iter().map(&open)).await;
    for (mut feed, caller) in live.into_iter().chain(replayed).zip(CALLERS.into_iter().cycle()) {
        let mut text = String::new();
        while !text.contains("default/the-end") {
            text += &String::from_utf8_lossy(&feed.chunk().await.unwrap().unwrap());
        }
        assert_eq!(
            text.contains("vault"),
            is_insider(caller) && how != Hiding::Unlisted,
            "{how:?} {caller:?}: {text}"
        );
    }
}

async fn dns_answers(node: &Node) -> Vec<(&'static str, ResponseCode, Vec<String>)> {
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    socket.connect(node.dns.unwrap()).await.unwrap();
    let mut answers = Vec::new();
    for (name, kind) in [
        ("vault.shop", RecordType::A),
        ("vault.shop", RecordType::SVCB),
        ("v1.vault.shop", RecordType::SRV),
        ("_a2a._tcp.vault.shop", RecordType::SRV),
        ("_agent.vault.shop", RecordType::TXT),
        ("_index._agents.shop", RecordType::TXT),
        ("shop", RecordType::A),
        ("skill.shop", RecordType::A),
        ("launder.skill", RecordType::SRV),
        ("query-order.skill", RecordType::SRV),
        ("query-order.skill.shop", RecordType::SRV),
        ("linen.tag", RecordType::TXT),
    ] {
        let (mut question, mut buffer) = (Message::query(), [0; 1500]);
        question.add_query(Query::query(Name::from_ascii(format!("{name}.agents.internal.")).unwrap(), kind));
        socket.send(&question.to_vec().unwrap()).await.unwrap();
        let length = tokio::time::timeout(PATIENCE, socket.recv(&mut buffer)).await.unwrap().unwrap();
        let answer = Message::from_vec(&buffer[..length]).unwrap();
        let records = answer.answers.iter().chain(&answer.additionals).map(ToString::to_string);
        answers.push((name, answer.metadata.response_code, records.collect()));
    }
    answers
}

#[tokio::test]
async fn dns_knows_it_only_once_it_is_public() {
    let node = with_a_public_agent().await;
    let before = dns_answers(&node).await;
    add_hidden(&node, Hiding::Private).await;
    assert_eq!(dns_answers(&node).await, before);
    node.send("PATCH /v1/agents/shop/vault", &json!({"visibility": "public"})).await.expect(200);
    for (before, after) in before.iter().zip(dns_answers(&node).await) {
        assert_ne!(*before, after);
    }
}

#[tokio::test]
async fn dns_knows_no_agent_that_waits_or_is_blocked_and_an_unlisted_one_only_by_name() {
    for how in [Hiding::Waiting, Hiding::Blocked, Hiding::Unlisted] {
        let node = with_a_public_agent().await;
        let before = dns_answers(&node).await;
        add_hidden(&node, how).await;
        for (before, after) in before.iter().zip(dns_answers(&node).await) {
            assert_eq!(*before != after, how == Hiding::Unlisted && names_it(before.0), "{how:?}: {after:?}");
        }
    }
}
