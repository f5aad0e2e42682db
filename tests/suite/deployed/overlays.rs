//! Overlays, and the flags and exports that carry what an owner sets.

use hickory_proto::rr::RecordType;
use serde_json::json;

use super::{claiming, dead, patch, show};
use crate::announce::Running;
use crate::dns::records;
use crate::support::{Agent, Node, card, each, eventually, with};

#[tokio::test]
async fn every_door_shows_the_overlay_until_it_is_removed() {
    let mut node = Node::start(&[]).await;
    let url = dead("/a2a");
    node.register(&card("Ledger", &url, "work"), "instance=one").await;
    let overlay = json!({
        "description": "Reconciles invoices",
        "version": "2.1.0",
        "skills": [{"id": "work", "description": "Books payments"}, {"id": "reconcile", "tags": ["finance"]}],
    });
    patch(&node, "ledger", json!({"overlay": overlay})).await;
    patch(&node, "ledger", json!({"visibility": "public"})).await;
    // It outlives a new card, the loss of every instance, and a restart.
    node.call("DELETE /v1/agents/default/ledger/instances/one").await.expect(204);
    node.restart().await;
    assert_eq!(node.list("skill=reconcile").await, ["default/ledger"]);
    node.register(&with(card("Ledger", &url, "work"), json!({"version": "1.1.0"})), "").await;
    node.restart().await;
    node.await_index().await;

    for query in ["skill=reconcile", "tag=finance", "version=2", "q=invoices", "q=payments"] {
        assert_eq!(node.resolve(query).await, [&*url], "{query}");
    }
    assert_eq!(records(&node, "reconcile.skill", RecordType::A).await, ["127.0.0.1"]);
    let served = node.get("/v1/agents/default/ledger/.well-known/agent-card.json").await;
    assert_eq!((&served["description"], &served["version"]), (&overlay["description"], &overlay["version"]));
    assert_eq!(each(&served["skills"], "description"), ["Books payments", ""]);
    let page = node.call("GET /agents/default/ledger").await.text;
    assert!(page.contains("Added by its owner") && page.contains("Replaced by its owner"));
    assert_eq!(
        each(&node.get("/v1/agents/default/ledger/revisions").await["items"], "version"),
        ["1.1.0", "1.0.0"]
    );

    let plain = patch(&node, "ledger", json!({"overlay": null})).await;
    assert_eq!((&plain["version"], each(&plain["skills"], "id")), (&json!("1.1.0"), vec!["work".into()]));
    node.await_index().await;
    assert!(node.list("skill=reconcile").await.is_empty() && node.list("q=invoices").await.is_empty());
    assert_eq!(node.list("q=ledger").await, ["default/ledger"]);
}

#[tokio::test]
async fn flags_set_all_three_and_an_export_carries_them() {
    let (node, copy) = (Node::probing(&[]).await, Node::probing(&[]).await);
    let real = Agent::start("Real", "work");
    let claimed = dead("/a2a");
    let (crawled, announced) = (claiming("Crawled", &claimed), claiming("Announced", &claimed));
    let set = [
        "--endpoint",
        &real.base,
        "--probe",
        "http",
        "--skill",
        "reconcile=Reconciles invoices",
        "--agent-version",
        "2.0.0",
    ];
    let flags = |command, address| [&[command, address], &set[..]].concat();
    assert_eq!(node.cli(&flags("register", &crawled.base)).await.code, 0);
    assert_eq!(
        node.cli(&["register", &crawled.base, "--endpoint", &real.base, "--description", "Kept"]).await.code,
        0
    );
    let _sidecar = Running::start(&node, &flags("announce", &announced.base));
    let query = "skill=reconcile&version=2&health=healthy";
    eventually("both have the skill", async || node.resolve(query).await == [&*real.url; 2]).await;
    patch(&node, "announced", json!({"probe": {"mode": "http", "interval": "10m"}})).await;

    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    assert_eq!(node.cli(&["export", path]).await.code, 0);
    let imported = copy.cli(&["import", path]).await;
    assert_eq!(imported.code, 0, "{imported:?}");
    eventually("the copy has both", async || copy.resolve(query).await == [&*real.url; 2]).await;
    for name in ["crawled", "announced"] {
        let (original, copied) = (show(&node, name).await, show(&copy, name).await);
        assert_eq!((&copied["overlay"], &copied["probe"]), (&original["overlay"], &original["probe"]));
    }
    assert_eq!(show(&copy, "crawled").await["description"], "Kept");
}
