//! `callsign import` and `callsign export`.

use std::fs;

use serde_json::{Value, json};

use crate::feed::Feed;
use crate::support::{Agent, Node, Run, card, each, run, with};

fn named(name: &str) -> Value {
    card(name, "https://agents.example/a2a", "work")
}

async fn import(node: &Node, name: &str, content: impl AsRef<[u8]>) -> Run {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    fs::write(&path, content).unwrap();
    node.cli(&["import", path.to_str().unwrap()]).await
}

#[tokio::test]
async fn a_folder_is_imported_past_its_failures_and_the_rate_limit() {
    let (node, folder) = (Node::start(&[("rate-limit", "5")]).await, tempfile::tempdir().unwrap());
    fs::create_dir(folder.path().join("deep")).unwrap();
    for number in 0..8 {
        let text = format!("\u{feff}{:#}\n", named(&format!("A{number}"))).replace('\n', "\r\n");
        fs::write(folder.path().join(format!("deep/{number}.JSON")), text).unwrap();
    }
    for name in ["broken.json", "._broken.json", "README.md"] {
        fs::write(folder.path().join(name), "{").unwrap();
    }
    let done = node.cli(&["import", folder.path().to_str().unwrap(), "--namespace", "team"]).await;
    assert_eq!((done.code, done.out.trim()), (1, "Imported 8 of 9; 1 failed."), "{done:?}");
    assert!(done.err.contains("broken.json: ") && done.err.contains("9 of 9"), "{done:?}");
    assert_eq!(node.call_as(None, "GET /v1/agents?namespace=team", &Value::Null).await.json["total"], 8);
}

#[tokio::test]
async fn files_are_read_as_people_save_them_and_failures_name_their_line() {
    let (node, agent) = (Node::probing(&[]).await, Agent::start("Live", "work"));
    let [one, two, three, four] = ["One", "Two", "Three", "Four"].map(|name| card(name, &agent.url, "work"));
    let done = import(&node, "cards.jsonl", format!("\u{feff}{one}\r\n\r\nnonsense\r\n{{}}\r\n{two}")).await;
    assert_eq!((done.code, done.out.trim()), (1, "Imported 2 of 4; 2 failed."));
    assert!(done.err.contains("cards.jsonl:3: ") && done.err.contains("cards.jsonl:4: "), "{done:?}");
    assert_eq!(import(&node, "list.json", format!("{:#}", json!([three, one]))).await.code, 0);
    assert_eq!(import(&node, "card", format!("{four:#}")).await.code, 0);

    let urls = format!("\u{feff}# agents\r\n\r\n  {0}  # live\r\n{0}/gone\r\n", agent.base);
    let done = import(&node, "urls.txt", urls).await;
    assert_eq!(done.out.trim(), "Imported 1 of 2; 1 failed.");
    assert!(done.err.contains("urls.txt:4: "), "{done:?}");
    assert_eq!(node.list("").await.len(), 5);
    assert!(import(&node, "urls.txt", b"\xFF\xFEh\0").await.err.contains("UTF-16"));
}

#[tokio::test]
async fn an_export_is_read_back_without_loss() {
    let (first, second) = (Node::probing(&[]).await, Node::probing(&[]).await);
    let (live, folder) = (Agent::start("Live", "work"), tempfile::tempdir().unwrap());
    let odd = format!("\u{feff}{:#}\r\n", with(card("Désk\u{2028}", "/a2a", "work"), json!({"x": 1.0})));
    let query = format!("namespace=shop&name=desk&visibility=private&source={}", live.base);
    let push =
        first.request(reqwest::Method::POST, &format!("/v1/agents?{query}&instance=a&ttl=1h&label=zone=eu"));
    assert_eq!(push.bearer_auth(crate::support::ADMIN).body(odd).send().await.unwrap().status(), 201);
    first.register(&live.card(), &format!("{query}&instance=b")).await;
    first.register(&card("Empty", &live.url, "work"), "instance=x").await;
    let source =
        json!({"url": live.base, "schedule": "1h", "labels": {"by": "crawl"}, "visibility": "private"});
    first.send("POST /v1/sources", &source).await.expect(201);
    first.send("PATCH /v1/agents/default/live", &json!({"visibility": "public"})).await.expect(200);
    let crawled =
        first.get("/v1/agents/default/live").await["instances"][0]["id"].as_str().unwrap().to_owned();
    for line in [
        format!("PUT /v1/agents/default/live/instances/{crawled}/drain"),
        "PUT /v1/agents/shop/desk/instances/b/drain".into(),
        "DELETE /v1/agents/default/empty/instances/x".into(),
    ] {
        first.call(&line).await.expect(204);
    }

    let path = folder.path().join("all.jsonl");
    assert_eq!(first.cli(&["export", path.to_str().unwrap()]).await.code, 0);
    let mut import = second.command(&["import", "-"]);
    import.stdin(fs::File::open(&path).unwrap());
    let done = run(import).await;
    assert_eq!((done.code, done.out.trim()), (0, "Imported 3 of 3; 0 failed."), "{done:?}");
    assert_eq!(second.cli(&["export"]).await.out, fs::read_to_string(&path).unwrap());
    for id in ["shop/desk", "default/live", "default/empty"] {
        let facts = async |node: &Node| {
            let agent = node.get(&format!("/v1/agents/{id}")).await;
            let members = ["id", "url", "digest", "labels", "ttl", "drained", "cardSource", "source"];
            let instances =
                agent["instances"].as_array().unwrap().iter().map(|it| members.map(|m| it[m].clone()));
            (agent["visibility"].clone(), Vec::from_iter(instances))
        };
        assert_eq!(facts(&first).await, facts(&second).await, "{id}");
    }
}

#[tokio::test]
async fn a_private_agent_of_a_public_source_is_never_shown_by_an_import() {
    let (origin, desk) = (Node::start(&[]).await, Agent::start("Desk", "work"));
    let (first, second) = (Node::probing(&[]).await, Node::probing(&[]).await);
    origin.register(&desk.card(), "").await;
    first.crawl(&origin.url).await;
    first.send("PATCH /v1/agents/default/desk", &json!({"visibility": "private"})).await.expect(200);

    let mut feed = Feed::open(&second, "").await;
    let export = first.cli(&["export"]).await.out;
    let done = import(&second, "all.jsonl", &export).await;
    assert!(done.code == 0 && done.err.contains("start private"), "{done:?}");
    assert_eq!(import(&second, "again.jsonl", &export).await.code, 0);
    assert_eq!(feed.summary().await, "upsert default/callsign visibility");
    let shown = second.call_as(None, "GET /v1/agents", &Value::Null).await.expect(200);
    assert_eq!(each(&shown["items"], "id"), ["default/callsign"]);
    assert_eq!(second.list("").await, ["default/callsign", "default/desk"]);
}

#[tokio::test]
async fn a_failed_export_leaves_the_earlier_file_and_a_bad_token_stops_an_import() {
    let (node, file) = (Node::start(&[]).await, tempfile::NamedTempFile::new().unwrap());
    let (path, content) = (file.path().to_str().unwrap(), named("Kept").to_string());
    fs::write(path, &content).unwrap();
    for command in ["export", "import"] {
        assert_eq!(node.cli(&[command, path, "--token", "wrong"]).await.code, 4);
    }
    assert_eq!(fs::read_to_string(path).unwrap(), content);
}
