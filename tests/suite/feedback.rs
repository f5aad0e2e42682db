//! Search learns from confirmed queries, within bounds, and only admins read them.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::mcp::{request, result, tool};
use crate::search::described;
use crate::support::{ADMIN, Database, Embeddings, Node, Reply, callsign, each, eventually, run, with};

async fn confirm(node: &Node, token: &str, agent: &str, query: &str) -> Reply {
    node.call_as(Some(token), "POST /v1/feedback", &json!({"agent": agent, "query": query})).await
}

async fn stored(node: &Node, query: &str) -> Vec<String> {
    each(&node.get(&format!("/v1/feedback?{query}")).await["items"], "query")
}

async fn score(node: &Node, query: &str) -> f64 {
    node.await_index().await;
    node.get(&format!("/v1/agents?minScore=0&q={query}")).await["items"][0]["score"].as_f64().unwrap()
}

fn with_skills(name: &str, skills: &[(&str, &str)]) -> Value {
    let skill = |&(id, description)| json!({"id": id, "name": id, "description": description, "tags": []});
    with(described(name, "Helps"), json!({"skills": Vec::from_iter(skills.iter().map(skill))}))
}

fn office() -> Value {
    with_skills("Office", &[("reconcile", "Matches invoices"), ("forecast", "Knows the weather")])
}

#[tokio::test]
async fn feedback_outlives_a_new_card_a_restart_a_backup_and_a_change_of_model() {
    let mut node = Node::start(&[]).await;
    node.register(&described("Desk", "Helps shoppers"), "").await;
    node.register(&described("Sky", "Knows the weather"), "").await;
    node.await_index().await;
    assert!(node.list("q=late+parcel").await.is_empty());

    let reader = node.token("reader", None).await;
    let receipt = confirm(&node, &reader, "desk", "my parcel is late").await.expect(201);
    assert_eq!((&receipt["agent"], &receipt["skill"]), (&json!("default/desk"), &json!("work")));
    node.await_index().await;
    let found = &node.get("/v1/agents?q=late+parcel").await["items"][0];
    assert_eq!((&found["id"], &found["matchedSkills"]), (&json!("default/desk"), &json!(["work"])));

    node.register(&described("Desk", "Helps all shoppers"), "").await;
    node.await_index().await;
    assert_eq!(node.list("q=late+parcel").await, ["default/desk"]);
    node.restart().await;
    assert_eq!(node.list("q=late+parcel").await, ["default/desk"]);

    let (copy, folder) = (Arc::new(Database::new().await), tempfile::tempdir().unwrap());
    for (verb, database) in [("backup", &node.database), ("restore", &copy)] {
        let mut command = callsign();
        command.arg(verb).arg(folder.path().join("backup")).envs(database.variables());
        assert_eq!(run(command).await.code, 0);
    }
    let model = Embeddings::start();
    let restored = Node::start_on(copy, &model.settings()).await;
    restored.await_vectors().await;
    assert_eq!(restored.list("q=shipment").await, ["default/desk"]);
    restored.call("DELETE /v1/feedback?agent=desk").await.expect(200);
    restored.await_vectors().await;
    assert!(restored.list("q=shipment").await.is_empty() && restored.list("q=parcel").await.is_empty());
}

#[tokio::test]
async fn feedback_for_one_skill_does_not_hide_another() {
    let model = Embeddings::start();
    let node = Node::start(&model.settings()).await;
    node.register(&office(), "").await;
    node.await_vectors().await;
    let before = score(&node, "umbrella").await;
    for n in 0..10 {
        let receipt = confirm(&node, ADMIN, "office", &format!("pay wages from bank {n}")).await.expect(201);
        assert_eq!(receipt["skill"], "reconcile");
    }
    assert_eq!(score(&node, "umbrella").await, before);
    assert_eq!(node.get("/v1/agents?q=salaries").await["items"][0]["matchedSkills"], json!(["reconcile"]));

    node.register(&with_skills("Office", &[("forecast", "Knows the weather")]), "").await;
    node.await_vectors().await;
    assert!(node.list("q=salaries").await.is_empty(), "it goes with its skill");
}

#[tokio::test]
async fn repeating_a_query_buys_nothing() {
    let node = Node::start(&[]).await;
    node.register(&described("Desk", "Helps shoppers"), "").await;
    confirm(&node, ADMIN, "desk", "my parcel is late").await.expect(201);
    let (once, revision) = (score(&node, "parcel").await, node.revision().await);
    for same in ["my parcel is late", "LATE parcels, please!"] {
        assert_eq!(confirm(&node, ADMIN, "desk", same).await.expect(200)["query"], "my parcel is late");
    }
    assert_eq!(node.revision().await, revision);
    for _ in 0..3 {
        confirm(&node, &node.token("reader", None).await, "desk", "my parcel is late").await.expect(201);
    }
    assert_eq!(score(&node, "parcel").await, once);
}

#[tokio::test]
async fn a_flood_replaces_its_own_feedback() {
    let node = Node::start(&[]).await;
    node.register(&office(), "").await;
    confirm(&node, ADMIN, "office", "honest invoices").await.expect(201);
    for (caller, kept) in [6, 11, 16, 21, 26, 30, 30].into_iter().enumerate() {
        let token = node.token("reader", None).await;
        for n in 0..7 {
            confirm(&node, &token, "office", &format!("invoices {caller}x{n}")).await.expect(201);
        }
        let all = stored(&node, "").await;
        assert_eq!(all.len(), kept);
        assert!(all.contains(&"honest invoices".into()) && all.contains(&format!("invoices {caller}x6")));
    }
    confirm(&node, ADMIN, "office", "the weather").await.expect(201);
    assert_eq!(stored(&node, "").await.len(), 31, "each skill has a bound of its own");
}

#[tokio::test]
async fn a_popular_query_pushes_out_no_other() {
    let node = Node::start(&[]).await;
    node.register(&described("Desk", "Helps"), "").await;
    for query in ["payslip", "pension"].into_iter().chain(["day off"; 31]) {
        confirm(&node, &node.token("reader", None).await, "desk", query).await.expect(201);
    }
    let all = stored(&node, "").await;
    assert!(all.len() == 30 && all.contains(&"payslip".into()) && all.contains(&"pension".into()), "{all:?}");
}

#[tokio::test]
async fn variants_of_a_query_do_not_buy_the_first_place() {
    let node = Node::start(&[]).await;
    node.register(&described("Desk", "Resets passwords and laptops"), "").await;
    node.register(&described("Ledger", "Reconciles invoices"), "").await;
    for n in 0..20 {
        confirm(&node, ADMIN, "ledger", &format!("reset password {n}")).await.expect(201);
    }
    node.await_index().await;
    assert_eq!(node.list("q=reset+password").await[0], "default/desk");
}

#[tokio::test]
async fn confirming_again_moves_feedback_from_a_skill_that_is_gone() {
    let node = Node::start(&[]).await;
    for (skill, status) in [("main", 201), ("track", 200)] {
        node.register(&with_skills("Desk", &[(skill, "Helps")]), "").await;
        assert_eq!(confirm(&node, ADMIN, "desk", "late parcel").await.expect(status)["skill"], skill);
    }
    node.await_index().await;
    assert_eq!(node.list("q=late+parcel").await, ["default/desk"]);
}

#[tokio::test]
async fn the_default_cut_off_rises_with_a_cards_feedback() {
    let node = Node::start(&[]).await;
    node.register(&described("Desk", "Tracks parcels"), "").await;
    node.register(&described("Post", "Tracks parcels"), "").await;
    for n in 0..10 {
        confirm(&node, ADMIN, "desk", &format!("order{n}")).await.expect(201);
    }
    node.await_index().await;
    // Each further unknown word lowers both scores.
    let (mut query, mut cut_between) = ("q=track+parcels".to_owned(), false);
    for n in 0..12 {
        query += &format!("+{n}");
        let (by_default, as_asked) =
            (node.list(&query).await, node.list(&format!("{query}&minScore=0.3")).await);
        assert_eq!(by_default.contains(&"default/post".into()), as_asked.contains(&"default/post".into()));
        cut_between |= by_default.len() < as_asked.len();
    }
    assert!(cut_between);
}

#[tokio::test]
async fn admins_list_and_delete_the_feedback_of_their_namespaces() {
    let node = Node::start(&[]).await;
    for place in ["namespace=shop", "namespace=shop&name=desk-2", "namespace=bank"] {
        node.register(&described("Desk", "Helps"), place).await;
    }
    let (reader, shop) = (node.token("reader", None).await, node.token("admin", Some("shop")).await);
    let caller = confirm(&node, &reader, "shop/desk", "secret one").await.expect(201)["caller"].clone();
    confirm(&node, &reader, "bank/desk", "secret two").await.expect(201);
    confirm(&node, ADMIN, "shop/desk", "secret three").await.expect(201);
    confirm(&node, ADMIN, "shop/desk-2", "secret four").await.expect(201);
    for path in ["/v1/audit", "/v1/agents/shop/desk", "/v1/agents?q=secret", "/agents/shop/desk", "/status"] {
        assert!(!node.call(&format!("GET {path}")).await.text.contains("secret "), "{path}");
    }

    let first = node.get("/v1/feedback?limit=3").await;
    assert_eq!(
        stored(&node, &format!("cursor={}", first["nextCursor"].as_str().unwrap())).await,
        ["secret four"]
    );
    assert_eq!(stored(&node, "agent=shop/desk").await.len(), 2);
    let as_shop = async |line: &str| node.call_as(Some(&shop), line, &Value::Null).await;
    assert_eq!(
        each(&as_shop("GET /v1/feedback").await.json["items"], "agent"),
        ["shop/desk", "shop/desk", "shop/desk-2"]
    );
    as_shop("DELETE /v1/feedback").await.problem(400, "invalid_parameter");
    let by_caller = format!("DELETE /v1/feedback?caller={}", caller.as_str().unwrap());
    assert_eq!(as_shop(&by_caller).await.expect(200)["deleted"], 1);
    assert!(
        node.get("/v1/audit").await["items"][0]["subject"]
            .as_str()
            .unwrap()
            .starts_with("feedback shop/desk ")
    );

    node.call("DELETE /v1/agents/shop/desk").await.expect(204);
    node.register(&described("Desk", "Helps"), "namespace=shop").await;
    assert_eq!(stored(&node, "").await, ["secret two", "secret four"]);
    eventually("search forgets", async || node.list("q=secret").await == ["bank/desk", "shop/desk-2"]).await;
}

#[tokio::test]
async fn bad_feedback_is_refused() {
    let node = Node::start(&[]).await;
    node.register(&office(), "namespace=shop&visibility=private").await;
    confirm(&node, &node.token("reader", None).await, "shop/office", "invoices")
        .await
        .problem(404, "not_found");
    confirm(&node, ADMIN, "shop/nobody", "invoices").await.problem(404, "not_found");
    for (field, value) in [
        ("agent", "a/b/c"),
        ("query", " the?! "),
        ("query", "a\0b"),
        ("query", &"x".repeat(4001)),
        ("skill", "cook"),
    ] {
        let body = with(json!({"agent": "shop/office", "query": "invoices"}), json!({field: value}));
        assert_eq!(node.send("POST /v1/feedback", &body).await.expect(400)["field"], field);
    }
    assert!(stored(&node, "").await.is_empty());
}

#[tokio::test]
async fn under_review_a_teams_own_feedback_does_not_count() {
    let mut node = Node::start(&[]).await;
    node.register(&described("Desk", "Helps"), "namespace=shop").await;
    let (team, outsider) =
        (node.token("writer", Some("shop")).await, node.token("reader", Some("bank")).await);
    for (token, query) in [
        (&*team, "gold"),
        (&node.token("writer", None).await, "silver"),
        (&outsider, "parcel"),
        (ADMIN, "refund"),
    ] {
        confirm(&node, token, "shop/desk", query).await.expect(201);
    }
    let learned = async |node: &Node| {
        node.await_index().await;
        let mut words = Vec::new();
        for word in ["gold", "silver", "parcel", "refund"] {
            words.extend(node.list(&format!("q={word}")).await.first().map(|_| word));
        }
        words
    };
    assert_eq!(learned(&node).await.len(), 4);
    node.send("PUT /v1/namespaces/shop", &json!({"review": true})).await;
    assert_eq!(learned(&node).await, ["parcel", "refund"]);
    node.send("PUT /v1/namespaces/shop", &json!({"review": null})).await;
    assert_eq!(learned(&node).await.len(), 4);

    node.kill();
    let node = Node::start_on(node.database.clone(), &[("review", "true")]).await;
    assert_eq!(learned(&node).await, ["parcel", "refund"]);
    // A team with many tokens pushes out none of the feedback that counts.
    for n in 0..31 {
        confirm(&node, &node.token("reader", Some("shop")).await, "shop/desk", &format!("gold {n}"))
            .await
            .expect(201);
    }
    assert_eq!(learned(&node).await, ["parcel", "refund"]);
}

#[tokio::test]
async fn an_mcp_client_gives_feedback_and_gets_a_confidence() {
    let node = Node::start(&[]).await;
    node.register(&office(), "").await;
    assert!(
        each(&result(request(&node, "tools/list", json!({}))).await["tools"], "name")
            .contains(&"give_feedback".into())
    );
    let give = || {
        tool(
            &node,
            "give_feedback",
            json!({"id": "default/office", "query": "late parcel", "skill": "reconcile"}),
        )
    };
    assert_eq!(result(give()).await["isError"], true);
    for repeat in [false, true] {
        let answer = result(give().bearer_auth(ADMIN)).await;
        assert_eq!(
            answer["structuredContent"],
            json!({"id": "default/office", "skill": "reconcile", "repeat": repeat})
        );
    }
    node.await_index().await;
    for (name, list) in [("search_agents", "agents"), ("resolve_agent", "endpoints")] {
        let ask = async |floor: f64| {
            result(tool(&node, name, json!({"query": "late parcel", "minConfidence": floor}))).await
        };
        assert!(ask(0.5).await["structuredContent"][list][0]["confidence"].as_f64() > Some(0.5), "{name}");
        assert!(ask(1.0).await["structuredContent"][list][0].is_null(), "{name}");
    }
}

#[tokio::test]
async fn the_command_line_adds_corrects_lists_and_deletes() {
    let node = Node::start(&[]).await;
    node.register(&office(), "").await;
    let out = async |line: &str| node.cli(&Vec::from_iter(line.split(' '))).await.out;
    assert_eq!(
        out("feedback add office late invoices").await,
        "Confirmed for default/office, skill reconcile.\n"
    );
    assert!(out("feedback add office late invoices --skill forecast").await.contains("skill forecast"));
    let listed = out("feedback list --agent office").await;
    assert!(
        listed.lines().count() == 2 && listed.contains("forecast") && listed.contains("late invoices"),
        "{listed}"
    );
    assert_eq!(out("feedback delete --caller admin").await, "Deleted 1.\n");

    let team = node.token("writer", Some("default")).await;
    assert!(out(&format!("feedback add office gold --token {team}")).await.contains("own team"));
    assert!(out("feedback list").await.contains(" own "));
}
