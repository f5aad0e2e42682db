//! Stored rows that are damaged, or that a later release wrote, and what the past of a private agent shows.

use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, Executor};

use crate::feed::Feed;
use crate::support::{Agent, Database, Node, callsign, card, each, eventually, run, with};

fn desk(name: &str) -> Value {
    card(name, "http://127.0.0.1:9/a2a", "work")
}

/// Runs `sql` while the node is stopped.
async fn edit(node: &mut Node, sql: &str) {
    assert!(node.terminate().await);
    let mut connection = node.database.connect().await;
    connection.execute(AssertSqlSafe(sql)).await.unwrap();
    connection.close().await.unwrap();
    node.restart().await;
}

async fn column(node: &Node, sql: &'static str) -> Vec<String> {
    sqlx::query_scalar(sql).fetch_all(&mut node.database.connect().await).await.unwrap()
}

async fn anonymous(node: &Node, path: &str) -> u16 {
    node.call_as(None, &format!("GET {path}"), &Value::Null).await.status
}

async fn await_log(node: &Node, words: &str) {
    eventually(&format!("the log says {words}"), async || node.log().contains(words)).await;
}

async fn await_set_aside(node: &Node, rows: usize) {
    let line = format!("callsign_rows_set_aside {rows}");
    eventually(&line, async || node.call("GET /metrics").await.text.contains(&line)).await;
}

#[tokio::test]
async fn a_reaped_private_agent_comes_back_private() {
    let mut node = Node::start(&[("reap-after", "1s")]).await;
    for (name, visibility) in [("Secret", "private"), ("Opened", "private"), ("Plain", "public")] {
        node.register(&desk(name), &format!("ttl=1s&visibility={visibility}")).await;
    }
    eventually("all are reaped", async || node.list("").await.is_empty()).await;
    node.restart().await;
    for (name, query, status) in
        [("secret", "", 404), ("opened", "visibility=public", 200), ("plain", "", 200)]
    {
        node.register(&with(desk(name), json!({"name": name})), query).await;
        assert_eq!(anonymous(&node, &format!("/v1/agents/default/{name}")).await, status, "{name}");
    }
    assert!(column(&node, "SELECT id FROM records").await.is_empty());
}

#[tokio::test]
async fn an_agent_made_public_shows_outsiders_no_card_from_its_private_time() {
    let mut node = Node::start(&[]).await;
    let push = async |node: &Node, version: &str, query: &str| {
        let receipt = node.register(&with(desk("Desk"), json!({"version": version})), query).await;
        format!("/v1/agents/default/desk/revisions/{}", receipt["digest"].as_str().unwrap())
    };
    let secret = push(&node, "1.0.0", "visibility=private").await;
    let last_private = push(&node, "2.0.0", "").await;
    node.send("PATCH /v1/agents/default/desk", &json!({"visibility": "public"})).await.expect(200);
    push(&node, "3.0.0", "").await;
    let outsider = node.token("writer", Some("other")).await;

    let check = async |node: &Node| {
        for token in [None, Some(&*outsider)] {
            let history = node.call_as(token, "GET /v1/agents/default/desk/revisions", &Value::Null).await;
            assert!(!history.text.contains("1.0.0"), "{history:?}");
            assert_eq!(each(&history.json["items"], "version"), ["3.0.0", "2.0.0"]);
        }
        assert_eq!((anonymous(node, &secret).await, anonymous(node, &last_private).await), (404, 200));
        let page = node.call_as(None, "GET /agents/default/desk", &Value::Null).await;
        assert!(page.status == 200 && !page.text.contains(secret.rsplit('/').next().unwrap()));
        assert_eq!(node.get(&secret).await["version"], "1.0.0");
    };
    check(&node).await;
    // As release 0.1.0 stored them.
    let unmark = r#"UPDATE revisions SET record = replace(replace(record, ',"visibility":"private"', ''), ',"visibility":"public"', '')"#;
    edit(&mut node, unmark).await;
    assert!(column(&node, "SELECT record FROM revisions WHERE record LIKE '%visibility%'").await.is_empty());
    check(&node).await;
}

#[tokio::test]
async fn a_damaged_agent_is_named_set_aside_and_private_when_it_comes_back() {
    let mut node = Node::start(&[]).await;
    node.register(&desk("Whole"), "").await;
    node.register(&desk("Broken"), "visibility=private&instance=old").await;
    node.register(&desk("Unwanted"), "").await;
    edit(&mut node, "UPDATE agents SET record = '{\"kind\":' WHERE id <> 'default/whole'").await;
    await_log(&node, r#"the row "default/broken" of the table agents is damaged"#).await;
    await_set_aside(&node, 2).await;
    assert_eq!(node.list("").await, ["default/whole"]);

    let (folder, copy) = (tempfile::tempdir().unwrap(), Database::new().await);
    for (verb, database) in [("backup", &*node.database), ("restore", &copy)] {
        let mut command = callsign();
        command.arg(verb).arg(folder.path().join("backup")).envs(database.variables());
        let done = run(command).await;
        assert!(done.code == 0 && done.err.contains(r#""default/broken" of the table agents"#), "{done:?}");
    }

    let mut node = Node::start_on(copy.into(), &[]).await;
    node.register(&desk("Broken"), "instance=new").await;
    node.call("DELETE /v1/agents/default/unwanted").await.expect(204);
    for _ in 0..2 {
        await_set_aside(&node, 0).await;
        assert_eq!(anonymous(&node, "/v1/agents/default/broken").await, 404);
        assert_eq!(each(&node.get("/v1/agents/default/broken").await["instances"], "id"), ["new"]);
        node.restart().await;
    }
}

#[tokio::test]
async fn feedback_goes_with_its_agent_whichever_is_damaged() {
    let mut node = Node::start(&[]).await;
    for name in ["broken", "whole"] {
        node.register(&desk(name), "").await;
        node.send("POST /v1/feedback", &json!({"agent": name, "query": "late parcel"})).await.expect(201);
    }
    let damage = "UPDATE agents SET record = '{' WHERE id = 'default/broken'; \
                  UPDATE records SET record = '{' WHERE id LIKE 'default/whole %'";
    edit(&mut node, damage).await;
    await_set_aside(&node, 2).await;
    for name in ["broken", "whole"] {
        node.call(&format!("DELETE /v1/agents/default/{name}")).await.expect(204);
    }
    await_set_aside(&node, 0).await;
    assert!(column(&node, "SELECT id FROM records WHERE kind = 'feedback'").await.is_empty());
}

#[tokio::test]
async fn a_damaged_instance_or_card_takes_nothing_else_with_it() {
    let mut node = Node::start(&[]).await;
    for instance in ["a", "b"] {
        node.register(&desk("Pair"), &format!("instance={instance}")).await;
    }
    let digest = node.register(&desk("Lone"), "visibility=private").await["digest"].take();
    let damage = format!(
        "UPDATE instances SET record = 'x' WHERE id = 'a'; UPDATE cards SET bytes = '{}' WHERE digest = '{}'",
        desk("Forged"),
        digest.as_str().unwrap()
    );
    edit(&mut node, &damage).await;
    await_log(&node, r#""default/pair a" of the table instances"#).await;
    await_log(&node, &format!("{digest} of the table cards")).await;
    assert_eq!(node.list("").await, ["default/pair"]);
    assert_eq!(each(&node.get("/v1/agents/default/pair").await["instances"], "id"), ["b"]);

    node.register(&desk("Pair"), "instance=a").await;
    node.register(&desk("Lone"), "").await;
    for _ in 0..2 {
        await_set_aside(&node, 0).await;
        assert_eq!(node.get("/v1/agents/default/lone").await["visibility"], "private");
        node.restart().await;
    }
}

#[tokio::test]
async fn a_damaged_token_or_source_allows_no_more_than_before() {
    let mut node = Node::probing(&[("crawl-interval", "1h")]).await;
    let agent = Agent::start("Crawled", "work");
    node.send("POST /v1/sources", &json!({"url": agent.base, "visibility": "private"})).await.expect(201);
    let token = node.token("admin", Some("shop")).await;
    let id = each(&node.get("/v1/tokens").await["items"], "id").remove(0);
    // Both would still parse, as a token for all namespaces and as a public source.
    let damage = "UPDATE tokens SET record = replace(record, 'namespace', 'nbmespace'); \
                  UPDATE sources SET record = replace(record, 'visibility', 'vjsibility')";
    edit(&mut node, damage).await;
    await_set_aside(&node, 2).await;
    assert_eq!(node.call_as(Some(&token), "GET /v1/tokens", &Value::Null).await.status, 401);
    assert_eq!(node.get("/v1/sources").await["items"], json!([]));

    assert_eq!(node.crawl(&agent.base).await["visibility"], "private");
    node.call(&format!("DELETE /v1/tokens/{id}")).await.expect(204);
    await_set_aside(&node, 0).await;
    assert!(column(&node, "SELECT id FROM tokens").await.is_empty());
}

#[tokio::test]
async fn damage_in_the_histories_hides_only_the_damaged_rows() {
    let mut node = Node::start(&[]).await;
    let first = node.revision().await;
    for version in ["1.0.0", "2.0.0", "3.0.0"] {
        node.register(&with(desk("Desk"), json!({"version": version})), "").await;
    }
    // SQLite can hold text that is no UTF-8.
    let junk = if node.database.postgres_url.is_some() { "'junk'" } else { "CAST(x'ff00fe' AS TEXT)" };
    let damage = ["changes", "revisions", "audit"]
        .map(|table| format!("UPDATE {table} SET record = {junk} WHERE seq = 1;"));
    edit(&mut node, &damage.concat()).await;
    assert_eq!(
        each(&node.get("/v1/agents/default/desk/revisions").await["items"], "version"),
        ["3.0.0", "2.0.0"]
    );
    assert_eq!(node.get("/v1/audit").await["items"][2]["subject"], "damaged entry 1");
    node.call(&format!("GET /v1/events?since={first}")).await.problem(410, "revision_gone");

    let folder = tempfile::tempdir().unwrap();
    let done =
        node.command(&["backup"]).arg(folder.path().join("backup")).envs(node.database.variables()).output();
    assert_eq!(String::from_utf8(done.unwrap().stderr).unwrap().matches("is damaged").count(), 3);
}

#[tokio::test]
async fn what_a_later_release_stored_is_tolerated_and_kept() {
    let mut node = Node::probing(&[("crawl-interval", "1h")]).await;
    let (agent, first) = (Agent::start("Crawled", "work"), node.revision().await);
    node.register(&agent.card(), "name=pushed&instance=a").await;
    node.crawl(&agent.base).await;
    let token = node.token("reader", None).await;
    let mut later: String = ["agents", "instances", "sources", "tokens"]
        .map(|table| format!(r#"UPDATE {table} SET record = '{{"later":{{"a":[1]}},' || substr(record, 2);"#))
        .concat();
    later += r#"UPDATE changes SET record = replace(record, '"reason":"registered"', '"reason":"adopted"');
        UPDATE audit SET record = replace(record, '"action":"registered"', '"action":"adopted"');
        INSERT INTO records VALUES ('later', 'x', '{}'); UPDATE registry SET seq = seq + 1;
        INSERT INTO changes SELECT seq, '{"seq":' || seq ||
            ',"at":"2030-01-01T00:00:00Z","reason":"new","subject":{"later":{"id":"x"}}}' FROM registry;
        INSERT INTO additive_migrations
            SELECT 999, 'later', installed_on, success, checksum, 0 FROM additive_migrations WHERE version = 1"#;
    edit(&mut node, &later).await;
    assert_eq!(
        Feed::open(&node, &format!("since={first}")).await.summary().await,
        "upsert default/pushed updated"
    );
    node.call_as(Some(&token), "GET /v1/agents", &Value::Null).await.expect(200);
    node.get("/v1/audit").await;

    node.register(&with(agent.card(), json!({"version": "9.0.0"})), "name=pushed&instance=a").await;
    node.call("PUT /v1/agents/default/pushed/instances/a/drain").await.expect(204);
    node.send("PATCH /v1/agents/default/pushed", &json!({"visibility": "private"})).await.expect(200);
    node.send("POST /v1/sources", &json!({"url": agent.base, "labels": {"zone": "a"}})).await.expect(200);
    let all = "SELECT record FROM agents UNION ALL SELECT record FROM instances UNION ALL SELECT record FROM sources";
    let records = column(&node, all).await;
    assert!(records.len() == 5 && records.iter().all(|r| r.contains(r#""later":{"a":[1]}"#)), "{records:#?}");
    assert_eq!(column(&node, "SELECT kind FROM records").await, ["later"]);
    await_set_aside(&node, 0).await;
}

/// PostgreSQL gets the values of a commit as constants.
#[tokio::test]
async fn text_is_stored_as_it_was_sent() {
    let mut node = Node::start(&[]).await;
    let odd = r"it's \' \\ '' $1 {rows} ; -- /* é 東 \u0000 \";
    let label = url::form_urlencoded::byte_serialize(format!("k={odd}\0").as_bytes()).collect::<String>();
    node.register(&with(desk("Desk"), json!({"description": odd})), &format!("label={label}")).await;
    node.send("POST /v1/tokens", &json!({"name": odd, "role": "reader"})).await.expect(201);
    node.restart().await;
    let agent = node.get("/v1/agents/default/desk").await;
    assert_eq!(
        (&agent["description"], &agent["instances"][0]["labels"]["k"]),
        (&json!(odd), &json!(format!("{odd}\0")))
    );
    assert_eq!(node.get("/v1/tokens").await["items"][0]["name"], odd);
}
