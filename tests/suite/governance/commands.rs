//! The commands of a platform team, and its records in an export.

use serde_json::json;

use super::listed_outside;
use crate::support::{Agent, Node, card, with};

/// `line` is split at spaces, with `''` for an empty word. It has to succeed.
async fn run(node: &Node, line: &str) -> String {
    let done = node.cli(&Vec::from_iter(line.split(' ').map(|word| word.trim_matches('\'')))).await;
    assert_eq!(done.code, 0, "{line}: {done:?}");
    done.out + &done.err
}

/// The first line of `review list` is an agent and a digest, as a decision takes them.
async fn decide(node: &Node, decision: &str) {
    let waiting = run(node, "review list").await;
    run(node, &format!("review {decision} {} --reason Agreed", waiting.lines().next().unwrap())).await;
}

#[tokio::test]
async fn an_agent_goes_from_its_first_registration_to_its_sunset() {
    let (node, agent) = (Node::probing(&[]).await, Agent::start("Desk", "orders"));
    run(&node, "namespace set shop --owner Shop --review true").await;
    run(&node, "namespace set shop --contact #shop --hosts 127.0.0.1,*.shop.example").await;
    assert!(run(&node, "namespace list").await.split_whitespace().skip(7).eq([
        "shop",
        "Shop",
        "#shop",
        "true",
        "true",
        "127.0.0.1,",
        "*.shop.example"
    ]));
    assert!(
        run(&node, &format!("register {} --namespace shop", agent.base))
            .await
            .contains("waits for an admin's review")
    );
    assert!(run(&node, "review list").await.contains("skill orders (orders): Does orders"));
    decide(&node, "approve").await;

    node.register(&with(agent.card(), json!({"version": "2.0.0"})), "namespace=shop&name=desk&instance=new")
        .await;
    run(&node, "set shop/desk --traffic 1.x=95,2.x=5% --owner Returns --callers shop,bank").await;
    run(&node, "deprecate shop/desk --version 1.x --sunset 2999-01-02 --successor orders").await;
    let refused = node.cli(&["deprecate", "shop/desk", "--sunset", "soon"]).await;
    assert!(refused.code == 1 && !refused.err.contains("replaces"), "{refused:?}");
    let shown = run(&node, "show shop/desk").await;
    for fact in [
        "Returns",
        "#shop",
        "bank, shop",
        "1.x 95, 2.x 5",
        "sunset 2999-01-02T00:00:00Z, successor shop/orders",
    ] {
        assert!(shown.contains(fact), "{fact}: {shown}");
    }
    assert_eq!(
        run(&node, "drain shop/desk --version 2").await.trim(),
        "Drained the instance new of shop/desk."
    );
    assert!(node.resolve("agent=shop/desk&version=2").await.is_empty());
    for undoing in
        ["drain shop/desk --undo", "set shop/desk --traffic '' --owner ''", "deprecate shop/desk --undo"]
    {
        run(&node, undoing).await;
    }
    let agent = node.get("/v1/agents/shop/desk").await;
    assert!(agent["owner"] == "Shop" && agent.get("traffic").or(agent.get("deprecation")).is_none());

    run(&node, "block shop/desk --reason Leaks").await;
    assert!(run(&node, "block").await.contains("Leaks") && listed_outside(&node, "").await.is_empty());
    run(&node, "block shop/desk --undo").await;
    assert!(run(&node, "block shop/mistyped").await.contains("not registered"));
    let trail = run(&node, "audit --agent shop/desk").await;
    assert!(
        ["approved", "blocked", "unblocked", "removed the deprecation"].iter().all(|it| trail.contains(it)),
        "{trail}"
    );
}

#[tokio::test]
async fn an_import_serves_what_was_served_and_nothing_else() {
    let (first, second) = (Node::probing(&[("review", "true")]).await, Node::probing(&[]).await);
    let crawled = Agent::start("Crawled", "work");
    run(&first, "namespace set lab --listed false --review false --owner Lab").await;
    run(&first, &format!("register {} --namespace shop", crawled.base)).await;
    decide(&first, "approve").await;
    for (id, decision) in [
        ("shop/approved", "approve"),
        ("shop/blocked", "approve"),
        ("shop/rejected", "reject"),
        ("lab/try", ""),
        ("shop/waiting", ""),
    ] {
        let (namespace, name) = id.split_once('/').unwrap();
        first.register(&card(name, &crawled.url, "work"), &format!("namespace={namespace}")).await;
        if !decision.is_empty() {
            decide(&first, decision).await;
        }
    }
    for line in [
        "block shop/blocked --reason Leaks",
        "set shop/crawled --traffic 1.x=1 --callers shop",
        "deprecate shop/approved --sunset 2999-01-02",
    ] {
        run(&first, line).await;
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().display();
    run(&first, &format!("export {path}")).await;
    let writer = second.token("writer", None).await;
    let refused = second.cli(&["import", &path.to_string(), "--token", &writer]).await;
    assert!(refused.err.contains("no agent was imported") && second.list("").await.is_empty(), "{refused:?}");

    let refused = second.cli(&["import", &path.to_string(), "--namespace", "moved"]).await;
    assert!(refused.err.contains("moved --review true") && second.list("").await.is_empty(), "{refused:?}");

    run(&second, &format!("import {path}")).await;
    assert_eq!(listed_outside(&second, "").await, ["shop/approved", "shop/crawled"]);
    assert_eq!(second.get("/v1/agents/lab/try").await["inherited"], json!(["owner"]));
    assert_eq!(second.cli(&["export"]).await.out, std::fs::read_to_string(file.path()).unwrap());
}
