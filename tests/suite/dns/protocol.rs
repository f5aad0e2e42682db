//! Sizes, refusals, bad packets, connections and settings.

use futures_util::StreamExt;
use hickory_proto::op::OpCode;
use hickory_proto::rr::DNSClass;

use super::*;
use crate::support::{Database, callsign, run};

#[tokio::test]
async fn an_answer_that_does_not_fit_sets_tc_and_tcp_has_a_bound() {
    let node = &Node::start(&[]).await;
    let register = |n: u16| async move {
        let skill = if n < 100 { "some" } else { "other" };
        node.register(&card(&format!("Agent {n}"), &format!("http://10.0.0.7:{}/", 2000 + n), skill), "")
            .await;
    };
    futures_util::stream::iter(0..1010).for_each_concurrent(64, register).await;
    for (payload, size) in [(None, 512), (Some(700), 700), (Some(4096), 1232)] {
        for (name, kind) in
            [("some.skill", SRV), ("some.skill", SVCB), ("some.skill", TXT), ("_index._agents.default", TXT)]
        {
            let (answer, length) = over_udp(node, &question(name, kind, payload).to_vec().unwrap()).await;
            assert!(
                answer.metadata.truncation && length <= size && !answer.answers.is_empty(),
                "{name} {kind}"
            );
            assert_eq!(answer.edns.map(|edns| edns.max_payload()), payload.map(|_| 1232));
        }
    }
    assert_eq!(ports(node, "some.skill").await, (2000..2100).collect::<Vec<_>>());
    assert_eq!(ports(node, "test.tag").await.len(), 1000);
    let index = records(node, "_index._agents.default", TXT).await;
    assert_eq!(index.iter().flat_map(|list| list.strip_prefix("agents=").unwrap().split(',')).count(), 1010);

    // Many endpoints share one address, and the one with another is still found.
    node.register(&card("Apart", "http://10.0.0.8/", "some"), "").await;
    for _ in 0..3 {
        let (answer, _) = over_udp(node, &question("some.skill", A, None).to_vec().unwrap()).await;
        assert_eq!((answer.answers.len(), answer.metadata.truncation), (2, false));
    }
}

#[tokio::test]
async fn what_is_not_served_is_refused() {
    let node = Node::start(&[]).await;
    let apex = |edit: fn(&mut Message)| {
        let mut message = question("agents.internal.", SOA, Some(1232));
        edit(&mut message);
        message
    };
    for (request, code) in [
        (question("corp.test.", A, None), ResponseCode::Refused),
        (question("internal.", NS, None), ResponseCode::Refused),
        (question("x.notagents.internal.", A, None), ResponseCode::Refused),
        (question("agents.internal.", RecordType::AXFR, None), ResponseCode::Refused),
        (question("agents.internal.", RecordType::IXFR, None), ResponseCode::Refused),
        (apex(|m| _ = m.queries[0].set_query_class(DNSClass::CH)), ResponseCode::Refused),
        (apex(|m| m.metadata.op_code = OpCode::Update), ResponseCode::NotImp),
        (apex(|m| m.queries.clear()), ResponseCode::FormErr),
        (apex(|m| m.queries.push(m.queries[0].clone())), ResponseCode::FormErr),
        (apex(|m| _ = m.edns.as_mut().unwrap().set_version(1)), ResponseCode::BADVERS),
    ] {
        let by_tcp = over_tcp(&mut TcpStream::connect(node.dns.unwrap()).await.unwrap(), &request).await;
        for answer in [over_udp(&node, &request.to_vec().unwrap()).await.0, by_tcp] {
            assert_eq!(u16::from(answer.metadata.response_code), u16::from(code), "{request}");
            assert_eq!(answer.metadata.id, request.metadata.id);
            assert!(answer.answers.is_empty() && !answer.metadata.authoritative);
        }
    }
}

#[tokio::test]
async fn malformed_packets_cost_nothing_lasting() {
    let node = Node::start(&[]).await;
    node.register(&card("Desk", "http://10.0.0.7/", "work"), "").await;
    let good = question("_a2a._tcp.work.skill.default", SRV, Some(1232)).to_vec().unwrap();
    let socket = socket_to(&node).await;
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..3000 {
        let mut packet = good.clone();
        packet[random.usize(3..good.len())] = random.u8(..);
        packet.truncate(random.usize(12..good.len() * 3));
        socket.send(&packet).await.unwrap();
        assert_eq!(receive(&socket).await[..2], good[..2]);
    }
    // Neither a scrap nor a response is answered, so the next packet answers the question after them.
    let response = [&[!good[0], good[1], 0x80], &good[3..]].concat();
    for packet in [&response[..5], &response, &good] {
        socket.send(packet).await.unwrap();
    }
    let answer = receive(&socket).await;
    assert_eq!((answer[0], Message::from_vec(&answer).unwrap().answers.len()), (good[0], 1));
    assert!(!node.log().contains("panicked"));
}

#[tokio::test]
async fn idle_connections_lock_nobody_out_and_are_closed() {
    rlimit::increase_nofile_limit(4096).unwrap();
    let node = Node::start(&[]).await;
    let soa = question("agents.internal.", SOA, None);
    let mut idle = Vec::new();
    for _ in 0..600 {
        let mut stream = TcpStream::connect(node.dns.unwrap()).await.unwrap();
        for _ in 0..2 {
            assert_eq!(over_tcp(&mut stream, &soa).await.answers.len(), 1);
        }
        stream.write_all(&[0, 40, 1]).await.unwrap();
        idle.push(stream);
    }
    for mut stream in idle {
        assert!(tokio::time::timeout(PATIENCE, stream.read_u8()).await.unwrap().is_err());
    }
}

#[tokio::test]
async fn the_settings_choose_the_zone_and_whether_to_serve() {
    assert_eq!(Node::start(&[("dns-listen", "off")]).await.dns, None);
    assert_eq!(Node::start(&[("anonymous-read", "false"), ("dns-listen", "")]).await.dns, None);

    let node = Node::start(&[("anonymous-read", "false"), ("dns-zone", "Fleet.Corp.Test.")]).await;
    node.register(&card("Desk", "http://10.0.0.7/", "work"), "").await;
    assert_eq!(
        records(&node, "desk.default.fleet.corp.test.", SRV).await,
        ["1 1 80 0a000007.addr.fleet.corp.test."]
    );
    assert_eq!(ask(&node, "desk.default", A).await.metadata.response_code, ResponseCode::Refused);

    let (database, taken) = (Database::sqlite(), node.dns.unwrap().to_string());
    for (zone, complaint) in
        [("agents.internal", format!("cannot serve DNS on {taken}")), ("a..b", "domain name".into())]
    {
        let mut command = callsign();
        command.envs(database.variables()).args(["serve", "--listen", "127.0.0.1:0", "--dns-listen", &taken]);
        command.args(["--egress", "none", "--model", "none", "--dns-zone", zone]);
        let failed = run(command).await;
        assert!(failed.code != 0 && failed.err.contains(&complaint), "{failed:?}");
    }
}
