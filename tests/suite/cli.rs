//! The command line.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Agent, Node, Run, callsign, card, run, with};

const URL: &str = "http://127.0.0.1:9/a2a";

fn save(folder: &TempDir, card: &Value) -> String {
    let path = folder.path().join(format!("{}.json", fastrand::u64(..)));
    std::fs::write(&path, card.to_string()).unwrap();
    path.display().to_string()
}

async fn offline(arguments: &[&str]) -> Run {
    let mut command = callsign();
    command.args(arguments);
    run(command).await
}

#[tokio::test]
async fn an_agent_is_registered_found_shown_and_removed() {
    let (node, folder) = (Node::probing(&[]).await, TempDir::new().unwrap());
    let (pushed, crawled) = (Agent::start("Order Desk", "query_order"), Agent::start("Crawled", "crawl"));
    let says = async |arguments: &[&str], wanted: &str| {
        let ended = node.cli(arguments).await;
        assert!(ended.code == 0 && ended.out.contains(wanted), "{arguments:?}: {ended:?}");
    };
    says(
        &["register", &save(&folder, &pushed.card()), "--namespace", "shop", "--label", "env=prod"],
        "shop/order-desk",
    )
    .await;
    says(&["register", &crawled.base], "default/crawled").await;
    node.await_health("shop/order-desk", "healthy").await;
    node.await_index().await;
    says(&["search", "query", "orders"], "shop/order-desk  healthy").await;
    says(&["resolve", "--skill", "Query Order", "--label", "env=prod"], &pushed.url).await;
    says(&["show", "shop/order-desk"], "-32001").await;
    let listed: Value = serde_json::from_str(&node.cli(&["search", "--json"]).await.out).unwrap();
    assert_eq!(listed["total"], 2);

    says(&["remove", "shop/order-desk"], "Removed").await;
    let refused = node.cli(&["remove", "crawled"]).await;
    let hint = refused.err.lines().next().unwrap().strip_prefix("hint: callsign ").unwrap();
    says(&hint.split(' ').collect::<Vec<_>>(), "Removed the source").await;
}

#[tokio::test]
async fn exit_codes_tell_failures_apart() {
    let mut node = Node::start(&[]).await;
    let made = node.cli(&["token", "create", "ci", "--role", "reader", "--ttl", "1d"]).await;
    assert_eq!(node.cli(&["search", "--token", made.out.trim()]).await.code, 0);
    assert_eq!(node.cli(&["token", "list", "--token", made.out.trim()]).await.code, 4);
    let id = node.get("/v1/tokens").await["items"][0]["id"].take();
    assert_eq!(node.cli(&["token", "revoke", id.as_str().unwrap()]).await.code, 0);
    assert_eq!(node.cli(&["search", "--token", made.out.trim()]).await.code, 4);

    let missed = node.cli(&["resolve", "nobody", "--json"]).await;
    assert_eq!(
        (missed.code, serde_json::from_str::<Value>(&missed.out).unwrap()["code"].take()),
        (1, json!("no_match"))
    );
    assert!(node.cli(&["register", "missing.json"]).await.err.contains("cannot read missing.json"));
    assert_eq!(node.cli(&["resolve", "--skil", "x"]).await.code, 2);
    node.kill();
    assert_eq!(node.cli(&["search"]).await.code, 3);
}

#[tokio::test]
async fn a_cards_text_never_acts_on_the_terminal() {
    let (node, folder) = (Node::start(&[]).await, TempDir::new().unwrap());
    let text = "a\u{1b}[2J\u{9b}31m\u{202e}\u{7}b";
    let file = save(&folder, &with(card(text, URL, text), json!({"version": text})));
    for arguments in [
        &["register", &file, "--name", "loud"][..],
        &["search"],
        &["show", "loud"],
        &["show", "loud", "--json"],
        &["resolve"],
        &["validate", &file],
    ] {
        let ended = node.cli(arguments).await;
        assert!(
            ended.code == 0 && !(ended.out + &ended.err).contains(['\u{1b}', '\u{9b}', '\u{202e}', '\u{7}']),
            "{arguments:?}"
        );
    }
}

#[tokio::test]
async fn validate_lints_and_converts_without_a_server() {
    let folder = TempDir::new().unwrap();
    let clean = card("Ledger", URL, "post");
    let untidy = save(&folder, &with(clean.clone(), json!({"capabilities": {"streaming": "True"}})));
    assert_eq!(offline(&["validate", "--strict", &save(&folder, &clean)]).await.code, 0);
    let linted = offline(&["validate", &untidy]).await;
    assert!(linted.code == 0 && linted.out.contains("#/capabilities/streaming: warning["), "{linted:?}");
    assert_eq!(offline(&["validate", "--strict", &untidy]).await.code, 1);

    let converted: Value =
        serde_json::from_str(&offline(&["validate", "--to", "0.3", &untidy]).await.out).unwrap();
    assert_eq!((&converted["url"], &converted["capabilities"]["streaming"]), (&json!(URL), &json!(true)));
    assert_eq!(offline(&["validate", &save(&folder, &json!({"detail": "Not Found"}))]).await.code, 1);
    let agent = Agent::start("Served", "work");
    assert!(offline(&["validate", &agent.base, "--egress", "127.0.0.1"]).await.out.contains("Served 1.0.0"));
}

#[tokio::test]
async fn completions_know_the_commands_and_filters() {
    for shell in ["bash", "zsh", "fish"] {
        let script = offline(&["completions", shell]).await.out;
        assert!(script.contains("resolve") && script.contains("credentials"), "{shell}");
    }
}

#[tokio::test]
async fn a_bare_name_is_looked_up_in_the_given_namespace() {
    let node = Node::start(&[]).await;
    node.register(&card("Desk", "http://10.0.0.7/", "work"), "").await;
    node.register(&card("Desk", "http://10.0.0.8/", "work"), "namespace=shop").await;
    for (arguments, found) in [
        ("resolve desk", "10.0.0.7"),
        ("resolve desk --namespace shop", "10.0.0.8"),
        ("resolve shop/desk --namespace shop", "10.0.0.8"),
        ("search --agent desk --namespace shop", "shop/desk"),
    ] {
        let run = node.cli(&Vec::from_iter(arguments.split(' '))).await;
        assert!(run.out.contains(found), "{arguments}: {run:?}");
    }
}
