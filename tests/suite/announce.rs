//! `callsign announce` and `callsign watch`, as running processes.

use std::process::{Child, Command};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::{Agent, Answer, Node, card, each, eventually, pause, with};

pub struct Running {
    process: Child,
    out: NamedTempFile,
    err: NamedTempFile,
}

impl Running {
    pub fn start(node: &Node, arguments: &[&str]) -> Self {
        let (out, err) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let mut command = node.command(arguments);
        let process = command.stdout(out.reopen().unwrap()).stderr(err.reopen().unwrap()).spawn().unwrap();
        Self { process, out, err }
    }

    fn remarks(&self) -> String {
        std::fs::read_to_string(self.err.path()).unwrap()
    }

    async fn says(&self, words: &str, times: usize) {
        eventually(&format!("it says {words}"), async || self.remarks().matches(words).count() >= times)
            .await;
    }

    async fn lines(&self, count: usize) -> Vec<String> {
        let out = || std::fs::read_to_string(self.out.path()).unwrap();
        eventually("it prints", async || out().matches('\n').count() >= count).await;
        out().lines().map(Into::into).collect()
    }

    /// Sends SIGTERM, after which it has to end well.
    async fn terminate(&mut self) {
        let kill = format!("kill -TERM {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        while self.process.try_wait().unwrap().is_none() {
            pause(20).await;
        }
        assert!(self.process.wait().unwrap().success());
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
        if std::thread::panicking() {
            eprintln!("It said:\n{}", self.remarks());
        }
    }
}

async fn instances(node: &Node) -> Vec<String> {
    each(&node.get("/v1/agents/default/desk").await["instances"], "id")
}

#[tokio::test]
async fn it_waits_for_the_card_follows_it_and_leaves_on_sigterm() {
    let (node, agent) = (Node::start(&[]).await, Agent::start("Desk", "work"));
    let first = agent.card();
    agent.serve_as_card(Answer::Status(503));
    let mut sidecar = Running::start(&node, &["announce", &agent.base, "--ttl", "3s", "--label", "zone=a"]);
    sidecar.says("Waiting for the card", 1).await;
    agent.publish(first.clone());
    assert_eq!(node.resolve("agent=desk&label=zone=a&wait=30s").await, [agent.url.as_str()]);

    // Neither a card that stays nor one that is missing for longer than the lease changes anything.
    let revision = node.revision().await;
    eventually("the card is asked for again", async || agent.card_hits().contains(&304)).await;
    agent.serve_as_card(Answer::Status(503));
    sidecar.says("Waiting for the card", 2).await;
    pause(4000).await;
    assert_eq!(node.revision().await, revision);

    agent.publish(with(first, json!({"name": "Renamed", "version": "2.0.0"})));
    assert_eq!(node.resolve("agent=desk&version=2&wait=30s").await.len(), 1);
    assert_eq!(node.list("").await, ["default/desk"]);
    assert_eq!(instances(&node).await.len(), 1);

    sidecar.terminate().await;
    assert!(instances(&node).await.is_empty());
}

#[tokio::test]
async fn replicas_that_share_a_url_come_and_go_apart() {
    let (node, agent) = (Node::start(&[]).await, Agent::start("Desk", "work"));
    let mut replicas = [(); 2].map(|()| Running::start(&node, &["announce", &agent.base]));
    for replica in &replicas {
        replica.says("Registered default/desk", 1).await;
    }
    assert_eq!(instances(&node).await.len(), 2);
    replicas[0].terminate().await;
    assert_eq!(instances(&node).await.len(), 1);
    assert_eq!(node.resolve("skill=work").await, [agent.url.as_str()]);
}

#[tokio::test]
async fn it_rides_out_outages_and_registers_again_after_a_404() {
    let (mut node, agent) = (Node::start(&[]).await, Agent::start("Desk", "work"));
    node.kill();
    let mut sidecar = Running::start(&node, &["announce", &agent.base, "--ttl", "4s", "--instance", "one"]);
    sidecar.says("Trying again", 1).await;
    node.restart().await;
    sidecar.says("Registered", 1).await;

    let revision = node.revision().await;
    node.kill();
    pause(4500).await;
    node.restart().await;
    sidecar.says("answers again", 2).await;
    assert_eq!(node.revision().await, revision);

    node.call("DELETE /v1/agents/default/desk").await.expect(204);
    sidecar.says("Registered", 2).await;
    assert_eq!(instances(&node).await, ["one"]);

    node.kill();
    sidecar.terminate().await;
    sidecar.says("until its lease ends", 1).await;
}

#[tokio::test]
async fn an_agent_that_stays_away_is_withdrawn_until_it_is_back() {
    let (node, agent) = (Node::start(&[]).await, Agent::start("Desk", "work"));
    let sidecar = Running::start(&node, &["announce", &agent.base, "--ttl", "3s"]);
    sidecar.says("Registered", 1).await;
    let card = agent.card();
    agent.serve_as_card(Answer::Status(503));
    sidecar.says("Deregistered", 1).await;
    assert!(instances(&node).await.is_empty());
    agent.publish(card);
    assert_eq!(node.resolve("skill=work&wait=30s").await.len(), 1);
}

#[tokio::test]
async fn a_crashed_agent_leaves_the_rotation_at_once_and_keeps_its_instance() {
    let (node, agent) = (Node::start(&[]).await, Agent::start("Desk", "work"));
    let sidecar = Running::start(&node, &["announce", &agent.base, "--ttl", "1h", "--instance", "one"]);
    sidecar.says("Registered", 1).await;
    agent.stop().await;
    sidecar.says("out of rotation", 1).await;
    assert!(node.resolve("skill=work").await.is_empty());
    assert_eq!(instances(&node).await, ["one"]);
    assert_eq!(node.get("/v1/audit").await["items"][0]["action"], "crashed");
    let instance = &node.get("/v1/agents/default/desk").await["instances"][0];
    assert!(instance["health"] == "down" && instance["drained"] == false, "{instance}");

    let _restarted = Agent::start_at(agent.base.trim_start_matches("http://"), "Desk", "work");
    assert_eq!(node.resolve("skill=work&wait=30s").await, [agent.url.as_str()]);
    let history = node.get("/v1/agents/default/desk/transitions").await;
    assert!(history["items"][1]["evidence"].as_str().unwrap().starts_with("crashed"), "{history}");
}

#[tokio::test]
async fn a_drain_outlives_a_crash() {
    let (node, agent) = (Node::start(&[]).await, Agent::start("Desk", "work"));
    let sidecar = Running::start(&node, &["announce", &agent.base, "--instance", "one"]);
    sidecar.says("Registered", 1).await;
    node.call("PUT /v1/agents/default/desk/instances/one/drain").await.expect(204);
    agent.stop().await;
    sidecar.says("out of rotation", 1).await;
    let _restarted = Agent::start_at(agent.base.trim_start_matches("http://"), "Desk", "work");
    sidecar.says("Registered", 2).await;
    assert!(node.resolve("skill=work&wait=1s").await.is_empty());
}

#[tokio::test]
async fn the_source_completes_addresses_and_keeps_loopback_from_other_hosts() {
    let (node, agent) = (Node::start(&[]).await, Agent::start("Desk", "work"));
    agent.publish(card("Desk", "http://0.0.0.0:9000/a2a", "work"));
    let sidecar = Running::start(&node, &["announce", &agent.base, "--source", "http://desk.corp.test:9000"]);
    assert_eq!(node.resolve("skill=work&wait=30s").await, ["http://desk.corp.test:9000/a2a"]);
    agent.publish(card("Desk", &agent.url, "work"));
    sidecar.says("loopback address came from another host", 1).await;
    assert!(node.resolve("skill=work").await.is_empty());
}

#[tokio::test]
async fn a_lasting_refusal_ends_it() {
    let (node, agent) = (Node::start(&[]).await, Agent::start("Desk", "work"));
    let reader = node.token("reader", None).await;
    for (flag, value, code, cause) in [
        ("--token", reader.as_str(), 4, "writer"),
        ("--name", "No Label", 1, "DNS label"),
        ("--ttl", "5", 2, "30s"),
    ] {
        let ended = node.cli(&["announce", &agent.base, flag, value]).await;
        assert!(ended.code == code && ended.err.contains(cause), "{ended:?}");
    }
}

#[tokio::test]
async fn watch_prints_each_event_once_across_a_restart() {
    let mut node = Node::start(&[]).await;
    let since = node.revision().await;
    node.register(&with(card("Early", "http://10.0.0.7/", "red"), json!({"version": "1\u{9b}2J"})), "").await;
    let plain = Running::start(&node, &["watch", "--since", &since, "--skill", "red"]);
    let json = Running::start(&node, &["watch", "--json"]);
    plain.says("Watching from", 1).await;
    json.says("Watching from", 1).await;

    node.restart().await;
    node.register(&card("Blue", "http://10.0.0.8/", "blue"), "").await;
    node.call("DELETE /v1/agents/default/early").await.expect(204);
    let lines = plain.lines(2).await;
    assert!(
        lines[0].contains(" upsert default/early registered unknown 1") && !lines[0].contains('\u{9b}'),
        "{lines:?}"
    );
    assert!(lines[1].ends_with(" remove default/early deleted"), "{lines:?}");
    let events: Value =
        json.lines(2).await.iter().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect();
    assert_eq!(each(&events, "agent"), ["default/blue", "default/early"]);
}

#[tokio::test]
async fn it_goes_along_with_a_visibility_that_was_changed() {
    let (node, agent) = (Node::start(&[]).await, Agent::start("Desk", "work"));
    let sidecar = Running::start(&node, &["announce", &agent.base, "--ttl", "3s", "--visibility", "public"]);
    sidecar.says("Registered", 1).await;
    node.send("PATCH /v1/agents/default/desk", &json!({"visibility": "private"})).await.expect(200);
    agent.publish(with(agent.card(), json!({"version": "2.0.0"})));
    sidecar.says("Registered", 2).await;
    let desk = node.get("/v1/agents/default/desk").await;
    assert_eq!((&desk["version"], &desk["visibility"]), (&json!("2.0.0"), &json!("private")));
}
