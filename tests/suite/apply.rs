//! `callsign apply`.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use crate::support::{Agent, Node, Run, card, each, run};

struct Fleet {
    node: Node,
    agent: Agent,
    folder: TempDir,
}

const MANIFEST: &str = "\
namespaces:
  - name: shop
    owner: Shop team
    hosts: [127.0.0.1]
sources:
  - url: BASE
    namespace: shop
    name: desk
    schedule: 10m
agents:
  - id: shop/desk
    overlay:
      version: 1.10
      skills: [{id: returns}]
    deprecation: {version: 1.x, sunset: 2999-01-02}
    traffic: {1.x: 95, 2.x: 5}
  - id: shop/ledger
    card: cards/ledger.json
    visibility: private
    probe: {mode: off}
webhooks:
  - name: alerts
    urlEnv: ALERTS_URL
    format: text
    filter: {namespace: [bank]}
";

impl Fleet {
    async fn new() -> Self {
        let (agent, folder) = (Agent::start("Desk", "orders"), tempfile::tempdir().unwrap());
        fs::create_dir(folder.path().join("cards")).unwrap();
        fs::write(
            folder.path().join("cards/ledger.json"),
            card("Ledger", "http://127.0.0.1:1/", "book").to_string(),
        )
        .unwrap();
        Self { node: Node::start(&[("egress", "127.0.0.1")]).await, agent, folder }
    }

    async fn apply(&self, manifest: &str, flags: &[&str]) -> Run {
        fs::write(self.folder.path().join("shop.yaml"), manifest.replace("BASE", &self.agent.base)).unwrap();
        let mut command = self.node.command(&["apply", self.folder.path().to_str().unwrap()]);
        command.args(flags).env("ALERTS_URL", format!("{}/secret-path", self.agent.base));
        run(command).await
    }

    /// The lines that name things.
    async fn changes(&self, manifest: &str, flags: &[&str]) -> Vec<String> {
        let done = self.apply(manifest, flags).await;
        assert!(done.code == 0 && !done.out.contains("secret-path"), "{done:?}");
        done.out
            .lines()
            .filter(|line| line.starts_with(['+', '~', '-']))
            .map(|line| line.replace(&self.agent.base, "BASE"))
            .collect()
    }

    async fn decisions(&self) -> usize {
        self.node.get("/v1/audit").await["items"].as_array().unwrap().len()
    }
}

#[tokio::test]
async fn a_dry_run_says_what_a_run_does_and_a_second_run_changes_nothing() {
    let fleet = Fleet::new().await;
    let planned = fleet.changes(MANIFEST, &["--dry-run"]).await;
    assert_eq!((planned.len(), fleet.decisions().await), (9, 0), "{planned:?}");
    assert_eq!(fleet.changes(MANIFEST, &[]).await.len(), 9);
    let desk = fleet.node.get("/v1/agents/shop/desk").await;
    assert_eq!(
        [&desk["owner"], &desk["version"], &desk["traffic"]],
        [&json!("Shop team"), &json!("1.10"), &json!({"1.x": 95, "2.x": 5})]
    );
    assert_eq!(fleet.node.get("/v1/agents/shop/ledger").await["visibility"], "private");

    let (decisions, windows) =
        (fleet.decisions().await, format!("\u{feff}{}", MANIFEST.replace('\n', "\r\n")));
    assert!(fleet.changes(&windows, &["--prune"]).await.is_empty());
    assert_eq!(fleet.decisions().await, decisions);
    let changed = fleet.apply(&MANIFEST.replace("10m", "1h"), &["--dry-run"]).await.out;
    assert!(
        changed.contains(r#"schedule: "10m" -> "1h""#) && changed.contains("Would change 1 thing"),
        "{changed}"
    );
}

#[tokio::test]
async fn pruning_removes_only_what_the_same_set_made() {
    let fleet = Fleet::new().await;
    let node = &fleet.node;
    node.send("PUT /v1/namespaces/shop", &json!({"owner": "By hand"})).await.expect(201);
    node.register(&card("Own", "http://127.0.0.1:1/", "work"), "namespace=shop").await;
    fleet
        .changes(&MANIFEST.replace("webhooks:", "  - {id: shop/own, contact: Someone}\nwebhooks:"), &[])
        .await;

    assert!(fleet.apply("agents: []", &[]).await.err.contains("--prune removes"));
    assert!(fleet.changes("agents: []", &["--prune", "--set", "other"]).await.is_empty());
    let team = node.token("writer", Some("shop")).await;
    assert!(fleet.changes("agents: []", &["--prune", "--token", &team]).await.is_empty());
    assert_eq!(node.list("").await.len(), 3);

    fleet.changes("agents: []", &["--prune"]).await;
    assert_eq!(node.list("").await, ["shop/own"]);
    assert!(node.get("/v1/agents/shop/own").await.get("contact").is_none());
    assert_eq!(each(&node.get("/v1/namespaces").await["items"], "name"), ["shop"]);
    assert_eq!(
        [&node.get("/v1/sources").await["items"], &node.get("/v1/webhooks").await["items"]],
        [&json!([]); 2]
    );
}

#[tokio::test]
async fn a_rename_leaves_no_ghost() {
    let fleet = Fleet::new().await;
    fleet.changes(MANIFEST, &[]).await;
    let renamed = MANIFEST.replace("desk", "counter");
    assert!(fleet.changes(&renamed, &[]).await.contains(&"- agent shop/desk".into()));
    assert_eq!(fleet.node.list("").await, ["shop/counter", "shop/ledger"]);

    // The same agent under another spelling of its address, which is another source.
    let moved = renamed
        .replace("BASE", "BASE/.well-known/agent-card.json")
        .replace("id: shop/ledger", "id: shop/books");
    fleet.changes(&moved, &["--prune"]).await;
    assert_eq!(fleet.node.list("").await, ["shop/books", "shop/counter"]);
    assert_eq!(fleet.node.resolve("skill=returns").await, [fleet.agent.url.as_str()]);
    assert!(fleet.changes(&moved, &["--prune"]).await.is_empty());
}

#[tokio::test]
async fn a_replacement_that_fails_costs_no_agent() {
    let fleet = Fleet::new().await;
    fleet.changes(MANIFEST, &[]).await;
    for wrong in ["BASE/typo.json", "http://127.0.0.1:1"] {
        let done = fleet.apply(&MANIFEST.replace("BASE", wrong), &["--prune"]).await;
        assert!(done.code == 1 && done.err.contains("shop.yaml:6"), "{done:?}");
        assert_eq!(fleet.node.resolve("skill=returns").await, [fleet.agent.url.as_str()]);
    }
    assert!(fleet.changes(MANIFEST, &["--prune"]).await.is_empty());
}

#[tokio::test]
async fn a_file_lifts_no_restriction_by_silence_and_prunes_no_namesake() {
    let fleet = Fleet::new().await;
    for team in ["shop", "bank"] {
        let file = fleet.folder.path().join(team).join("fleet.yaml");
        fs::create_dir(file.parent().unwrap()).unwrap();
        fs::write(&file, format!("namespaces: [{{name: {team}, owner: Us}}]")).unwrap();
        let apply = ["apply", file.to_str().unwrap(), "--prune"];
        fleet.node.cli(&apply).await;
        fleet.node.cli(&["namespace", "set", team, "--review", "true"]).await;
        assert!(fleet.node.cli(&apply).await.out.contains("Changed nothing"));
    }
    assert_eq!(each(&fleet.node.get("/v1/namespaces").await["items"], "name"), ["bank", "shop"]);
}

#[tokio::test]
async fn a_mistake_names_its_file_and_line_and_nothing_is_applied() {
    let fleet = Fleet::new().await;
    for (right, wrong, line, words) in [
        ("    owner:", "    onwer:", 3, "onwer"),
        ("    name: desk", "\tname: desk", 8, "tab"),
        ("10m", "often", 9, "`schedule`"),
        ("[127.0.0.1]", "[10.0.0.0/8]", 6, "`hosts`"),
        ("id: shop/desk", "id: shop/dsek", 11, "no agent shop/dsek"),
        ("2999-01-02", "soon", 15, "sunset"),
        ("2.x: 5", "new: 5", 16, "semver"),
        ("cards/ledger", "cards/missing", 18, "missing.json"),
        ("mode: off", "mode: never", 20, "a2a"),
        ("ALERTS_URL", "UNSET_URL", 22, "UNSET_URL"),
        ("{namespace:", "{namespaec:", 22, "the filters are"),
        ("sources:", "  - name: shop\nsources:", 5, "shop.yaml:2"),
        (MANIFEST, "\n", 1, "empty"),
        ("[127.0.0.1]", "[*.corp.example]", 4, "quote"),
        ("    schedule:", "    name: twin\n    schedule:", 9, "twice"),
        (
            MANIFEST,
            "sources: [{url: BASE}]\nagents: [{id: desk, visibility: private}]",
            2,
            "public for a moment",
        ),
    ] {
        let done = fleet.apply(&MANIFEST.replace(right, wrong), &[]).await;
        let said =
            done.err.lines().find(|said| said.contains(&format!("shop.yaml:{line}: "))).unwrap_or_default();
        assert!(done.code == 1 && said.contains(words), "{wrong}: {done:?}");
    }
    let team = fleet.node.token("writer", Some("shop")).await;
    let refused = fleet.apply(MANIFEST, &["--token", &team]).await.err;
    assert!(
        refused.contains("shop.yaml:2: Only an admin") && refused.contains("shop.yaml:22: This needs"),
        "{refused}"
    );
    assert_eq!(fleet.decisions().await, 1);
}
