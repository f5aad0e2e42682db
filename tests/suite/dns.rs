//! The names and records of the DNS zone.

mod protocol;

use std::collections::BTreeSet;

use hickory_proto::op::{Edns, Message, Query, ResponseCode};
use hickory_proto::rr::RecordType::{self, A, AAAA, NS, SOA, SRV, SVCB, TXT};
use hickory_proto::rr::{Name, RData};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};

use crate::support::{Agent, Answer, Node, PATIENCE, card, with};

/// A name without a final dot is in the default zone.
fn question(name: &str, kind: RecordType, payload: Option<u16>) -> Message {
    let name = if name.ends_with('.') { name.into() } else { format!("{name}.agents.internal.") };
    let mut message = Message::query();
    message.add_query(Query::query(Name::from_ascii(name).unwrap(), kind));
    if let Some(payload) = payload {
        message.edns.insert(Edns::new()).set_max_payload(payload);
    }
    message
}

async fn socket_to(node: &Node) -> UdpSocket {
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    socket.connect(node.dns.unwrap()).await.unwrap();
    socket
}

async fn receive(socket: &UdpSocket) -> Vec<u8> {
    let mut packet = Vec::with_capacity(65_535);
    tokio::time::timeout(PATIENCE, socket.recv_buf(&mut packet)).await.unwrap().unwrap();
    packet
}

async fn over_udp(node: &Node, packet: &[u8]) -> (Message, usize) {
    let socket = socket_to(node).await;
    socket.send(packet).await.unwrap();
    let answer = receive(&socket).await;
    (Message::from_vec(&answer).unwrap(), answer.len())
}

async fn over_tcp(stream: &mut TcpStream, question: &Message) -> Message {
    let packet = question.to_vec().unwrap();
    stream.write_all(&[&(packet.len() as u16).to_be_bytes(), &packet[..]].concat()).await.unwrap();
    let mut answer = vec![0; stream.read_u16().await.unwrap().into()];
    stream.read_exact(&mut answer).await.unwrap();
    Message::from_vec(&answer).unwrap()
}

/// As a resolver does: over UDP, and over TCP if that was truncated.
pub async fn ask(node: &Node, name: &str, kind: RecordType) -> Message {
    let question = question(name, kind, Some(1232));
    let (answer, _) = over_udp(node, &question.to_vec().unwrap()).await;
    if !answer.metadata.truncation {
        return answer;
    }
    over_tcp(&mut TcpStream::connect(node.dns.unwrap()).await.unwrap(), &question).await
}

/// In the order of the answer, with the strings of a TXT record parted by `|`.
pub async fn records(node: &Node, name: &str, kind: RecordType) -> Vec<String> {
    let answer = ask(node, name, kind).await;
    assert_eq!(answer.metadata.response_code, ResponseCode::NoError, "{name} {kind}");
    assert!(answer.metadata.authoritative && !answer.metadata.recursion_available);
    assert!(answer.answers.iter().all(|record| record.ttl == 5 && record.record_type() == kind));
    let shown = |data: &RData| match data {
        RData::TXT(txt) => {
            txt.txt_data.iter().map(|s| str::from_utf8(s).unwrap()).collect::<Vec<_>>().join("|")
        }
        other => other.to_string(),
    };
    answer.answers.iter().map(|record| shown(&record.data)).collect()
}

/// The ports in a name's SRV records, in ascending order.
pub async fn ports(node: &Node, name: &str) -> Vec<u16> {
    let mut ports: Vec<u16> = records(node, name, SRV)
        .await
        .iter()
        .map(|srv| srv.split(' ').nth(2).unwrap().parse().unwrap())
        .collect();
    ports.sort_unstable();
    ports
}

async fn assert_negative(node: &Node, name: &str, kind: RecordType, code: ResponseCode) {
    let answer = ask(node, name, kind).await;
    assert_eq!((answer.metadata.response_code, answer.answers.len()), (code, 0), "{name} {kind}");
    let [soa] = &answer.authorities[..] else { panic!("{name}: {answer}") };
    assert_eq!((soa.name.to_ascii().as_str(), soa.ttl), ("agents.internal.", 1));
    assert!(matches!(&soa.data, RData::SOA(soa) if soa.minimum == 1) && answer.metadata.authoritative);
}

/// The card that an agent's AID record leads to.
async fn aid_card(node: &Node, name: &str) -> serde_json::Value {
    let record = records(node, &format!("_agent.{name}"), TXT).await.concat();
    node.get(record.strip_prefix(&format!("v=aid2;p=a2a;u={}", node.url)).unwrap()).await
}

#[tokio::test]
async fn aid_names_the_agents_own_card_only_where_the_registrys_is_not_on_https() {
    let (plain, secure) =
        (Node::start(&[]).await, Node::start(&[("public-url", "https://agents.example")]).await);
    let own = "https://10.0.0.7/.well-known/agent-card.json";
    for (node, source, expected) in [
        (
            &secure,
            own,
            "https://agents.example/v1/agents/default/desk/instances/a/.well-known/agent-card.json",
        ),
        (&plain, own, own),
        (&plain, "https://10.0.0.7/secret.json", &plain.url),
        (&plain, "https://10.0.0.8/.well-known/agent-card.json", &plain.url),
    ] {
        node.register(&card("Desk", "https://10.0.0.7/a2a", "work"), &format!("instance=a&source={source}"))
            .await;
        let record = records(node, "_agent.desk.default", TXT).await.concat();
        assert!(record.starts_with(&format!("v=aid2;p=a2a;u={expected}")), "{source}: {record}");
    }
}

#[tokio::test]
async fn an_agent_has_every_record() {
    let node = Node::start(&[]).await;
    node.register(&card("Order Desk", "https://10.0.0.7:8443/a2a", "query_order"), "namespace=shop").await;
    let srv = "1 1 8443 0a000007.addr.agents.internal.";
    for name in [
        "order-desk.shop",
        "v1.order-desk.shop",
        "query-order.skill",
        "query-order.skill.shop",
        "test.tag",
        "test.tag.shop",
    ] {
        assert_eq!(records(&node, name, A).await, ["10.0.0.7"]);
        assert_eq!(records(&node, name, SRV).await, [srv]);
        assert_eq!(records(&node, &format!("_a2a._tcp.{name}"), SRV).await, [srv]);
        let txt = "url=https://10.0.0.7:8443/a2a|version=1.0.0|capabilities=query_order";
        assert_eq!(records(&node, name, TXT).await, [txt]);
        let svcb = records(&node, name, SVCB).await.concat();
        assert!(
            ["1 0a000007.addr.agents.internal.", "alpn=a2a", "port=8443", "10.0.0.7"]
                .iter()
                .all(|part| svcb.contains(part)),
            "{svcb}"
        );
    }
    let glue = &ask(&node, "order-desk.shop", SRV).await.additionals[0];
    assert_eq!(format!("{} {}", glue.name, glue.data), "0a000007.addr.agents.internal. 10.0.0.7");
    assert_eq!(records(&node, "0a000007.addr", A).await, ["10.0.0.7"]);
    assert_eq!(aid_card(&node, "order-desk.shop").await["url"], "https://10.0.0.7:8443/a2a");
    assert_eq!(records(&node, "_index._agents.shop", TXT).await, ["agents=order-desk:a2a"]);
    assert_eq!(records(&node, "agents.internal.", NS).await, ["7f000001.addr.agents.internal."]);
    assert_eq!(records(&node, "agents.internal.", SOA).await.len(), 1);

    let mixed = ask(&node, "oRDer-DeSK.ShOp.AGENTS.internal.", A).await;
    assert_eq!(mixed.queries[0].name().to_ascii(), "oRDer-DeSK.ShOp.AGENTS.internal.");
    assert_eq!(mixed.answers.len(), 1);
}

#[tokio::test]
async fn every_form_of_endpoint_gives_its_host_and_port() {
    let node = Node::start(&[]).await;
    let v6 = "fd000000000000000000000000000007.addr";
    for (binding, url, srv) in [
        ("JSONRPC", "https://Desk.corp.test/a2a", "443 desk.corp.test.".into()),
        ("JSONRPC", "http://10.0.0.7?x=1", "80 0a000007.addr.agents.internal.".into()),
        ("JSONRPC", "http://[fd00::7]:81/", format!("81 {v6}.agents.internal.")),
        ("GRPC", "desk.corp.test:50051", "50051 desk.corp.test.".into()),
        ("GRPC", "grpcs://desk.corp.test", "443 desk.corp.test.".into()),
    ] {
        let interfaces = json!([{"url": url, "protocolBinding": binding, "protocolVersion": "1.0"}]);
        node.register(
            &with(card("Desk", "", "x"), json!({"supportedInterfaces": interfaces})),
            "instance=one",
        )
        .await;
        assert_eq!(records(&node, "desk.default", SRV).await, [format!("1 1 {srv}")], "{url}");
    }
    assert_eq!(records(&node, v6, AAAA).await, ["fd00::7"]);
}

#[tokio::test]
async fn negative_answers_tell_unknown_names_from_empty_ones() {
    let node = Node::start(&[]).await;
    node.register(&card("Desk", "http://10.0.0.7/", "order"), "namespace=shop").await;
    node.register(&card("Safe", "http://10.0.0.8/", "pay"), "namespace=shop&visibility=private").await;
    node.register(&card("Vault", "http://10.0.0.9/", "order"), "namespace=bank&visibility=private").await;
    let empty = "agents.internal. shop skill tag addr skill.shop tag.shop _agents.shop _index._agents.shop desk.shop \
                 _tcp.desk.shop _a2a._tcp.desk.shop _agent.desk.shop _tcp.v1.desk.shop _tcp.order.skill 0a000007.addr";
    for name in empty.split(' ') {
        assert_negative(&node, name, AAAA, ResponseCode::NoError).await;
    }
    let unknown = "nowhere nobody.shop desk.default v2.desk.shop v01.desk.shop x.desk.shop _udp.desk.shop zz.addr \
                   addr.shop a.b.c.d.e.f.shop nothing.skill nothing.tag.shop order.skill.default _agents \
                   safe.shop _agent.safe.shop _tcp.safe.shop v1.safe.shop pay.skill pay.skill.shop \
                   bank skill.bank _agents.bank _index._agents.bank vault.bank order.skill.bank";
    for name in unknown.split(' ') {
        for kind in [SRV, TXT] {
            assert_negative(&node, name, kind, ResponseCode::NXDomain).await;
        }
    }
    assert_eq!(records(&node, "order.skill", A).await, ["10.0.0.7"]);
    assert_eq!(records(&node, "_index._agents.shop", TXT).await, ["agents=desk:a2a"]);

    node.send("PATCH /v1/agents/shop/desk", &json!({"visibility": "private"})).await.expect(200);
    assert_negative(&node, "shop", A, ResponseCode::NXDomain).await;
}

#[tokio::test]
async fn versions_and_skills_are_judged_for_each_instance() {
    let node = Node::start(&[]).await;
    node.register(&card("Desk", "http://10.0.0.7:1/", "翻译"), "").await;
    node.register(&with(card("Desk", "http://10.0.0.7:2/", "Query Order"), json!({"version": "v2.1"})), "")
        .await;
    assert_eq!(ports(&node, "desk.default").await, [2]);
    assert_eq!(records(&node, "desk.default", A).await, ["10.0.0.7"]);
    assert_eq!(ports(&node, "v1.desk.default").await, [1]);
    assert_eq!(ports(&node, "v2.desk.default").await, [2]);
    assert_eq!(ports(&node, &format!("{}.skill", idna::domain_to_ascii("翻译").unwrap())).await, [1]);
    assert_eq!(ports(&node, "query-order.skill").await, [2]);
    assert_eq!(aid_card(&node, "desk.default").await["url"], "http://10.0.0.7:2/");
}

#[tokio::test]
async fn an_mcp_server_has_only_its_own_name() {
    let node = Node::start(&[]).await;
    let interfaces =
        json!([{"url": "https://10.0.0.7/mcp", "protocolBinding": "MCP", "protocolVersion": "2025-06-18"}]);
    node.register(&with(card("Tools", "", "grep"), json!({"supportedInterfaces": interfaces})), "").await;
    assert!(records(&node, "tools.default", SVCB).await[0].contains("alpn=mcp"));
    assert_eq!(records(&node, "_agent.tools.default", TXT).await, ["v=aid2;p=mcp;u=https://10.0.0.7/mcp"]);
    assert_eq!(records(&node, "_index._agents.default", TXT).await, ["agents=tools:mcp"]);
    for name in ["_a2a._tcp.tools.default", "grep.skill", "test.tag"] {
        assert_negative(&node, name, SRV, ResponseCode::NXDomain).await;
    }
}

#[tokio::test]
async fn only_the_best_state_is_given() {
    let node = Node::probing(&[]).await;
    let (good, poor) = (Agent::start("Good", "work"), Agent::start("Poor", "work"));
    let port = |agent: &Agent| agent.base.rsplit(':').next().unwrap().parse::<u16>().unwrap();
    poor.behave(Answer::RpcError(-32603));
    node.register(&good.card(), "").await;
    node.register(&poor.card(), "instance=one").await;
    node.await_health("default/good", "healthy").await;
    node.await_health("default/poor", "degraded").await;
    assert_eq!(ports(&node, "work.skill").await, [port(&good)]);

    good.stop().await;
    node.await_health("default/good", "down").await;
    assert_eq!(ports(&node, "work.skill").await, [port(&poor)]);
    assert_negative(&node, "good.default", A, ResponseCode::NoError).await;
    assert_eq!(records(&node, "_index._agents.default", TXT).await, ["agents=poor:a2a"]);

    node.call("PUT /v1/agents/default/poor/instances/one/drain").await.expect(204);
    assert_negative(&node, "work.skill", SRV, ResponseCode::NoError).await;
}

#[tokio::test]
async fn a_host_name_gives_the_addresses_that_the_probe_found() {
    let node = Node::probing(&[("egress", "127.0.0.0/8,localhost")]).await;
    let agent = Agent::start("Desk", "work");
    node.register(&card("Desk", &agent.url.replace("127.0.0.1", "localhost"), "work"), "").await;
    node.await_health("default/desk", "healthy").await;
    assert_eq!(records(&node, "desk.default", A).await, ["127.0.0.1"]);
    assert!(records(&node, "desk.default", SRV).await[0].ends_with(" localhost."));
}

#[tokio::test]
async fn each_comes_first_in_turn_although_resolvers_ask_in_pairs() {
    let node = Node::start(&[]).await;
    for n in 0..4 {
        node.register(&card("Desk", &format!("http://10.0.0.{n}/"), "replicas"), "").await;
        node.register(&card(&format!("Peer {n}"), &format!("http://10.0.1.{n}/"), "peers"), "").await;
    }
    for name in ["desk.default", "replicas.skill", "peers.skill"] {
        let mut first = BTreeSet::new();
        for _ in 0..4 {
            first.insert(records(&node, name, A).await.remove(0));
            ask(&node, name, AAAA).await;
        }
        assert_eq!(first.len(), 4, "{name}");
    }
}

#[tokio::test]
async fn text_from_a_card_stays_text() {
    let node = Node::start(&[]).await;
    // The first string would end just before `version=`.
    let url = format!("{:x<251}version=9;p=mcp", format!("http://{}.test/", "h".repeat(70)));
    let ids =
        ["a,b\"\u{1b}".into(), "y".repeat(250)].into_iter().chain((0..200).map(|n| format!("技能-{n}")));
    let skills: Vec<_> =
        ids.map(|id| json!({"id": id, "name": "Odd", "description": "Odd", "tags": []})).collect();
    node.register(&with(card("Odd", &url, ""), json!({"skills": skills})), "").await;
    node.register(&card("Plain", "http://10.0.0.7:7/", "odd"), "").await;
    assert_eq!(ports(&node, "odd.skill").await, [7]);

    let txt = records(&node, "odd.default", TXT).await.concat();
    let strings: Vec<&str> = txt.split('|').collect();
    assert_eq!(strings[..2].concat(), format!("url={url}"));
    assert_eq!(
        strings.iter().filter(|string| string.starts_with("version=")).collect::<Vec<_>>(),
        [&"version=1.0.0"]
    );
    let listed: Vec<_> =
        strings[3..].iter().flat_map(|s| s.strip_prefix("capabilities=").unwrap().split(',')).collect();
    assert_eq!((listed.len(), listed[200]), (201, "技能-199"));
    assert!(listed[0].starts_with("a%2Cb\"") && !txt.contains('\u{1b}'));
    let interface = json!({"url": url, "protocolBinding": "MCP", "protocolVersion": "2025-06-18"});
    node.register(&with(card("Tools", "", ""), json!({"supportedInterfaces": [interface]})), "").await;
    let aid = records(&node, "_agent.tools.default", TXT).await.concat().replace('|', "");
    assert_eq!(aid, format!("v=aid2;p=mcp;u={}", url.replace(';', "%3B")));
}
