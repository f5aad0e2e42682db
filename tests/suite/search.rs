//! Pages and totals of a search, its confidence, and the limits of an embeddings endpoint.

use serde_json::{Value, json};

use crate::support::{Embeddings, Node, card, each, eventually, with};

pub fn described(name: &str, description: &str) -> Value {
    with(card(name, "http://10.0.0.7/", "work"), json!({"description": description}))
}

fn confidences(page: &Value) -> Vec<f64> {
    page["items"].as_array().unwrap().iter().map(|item| item["confidence"].as_f64().unwrap()).collect()
}

#[tokio::test]
async fn the_first_search_after_a_start_finds_every_agent() {
    let mut node = Node::start(&[]).await;
    // The long descriptions keep the text index busy well after the node is ready.
    let card = |number| described(&format!("agent {number}"), &"ships parcels of any size ".repeat(4000));
    for number in 0..40 {
        node.register(&card(number), "").await;
    }
    node.restart().await;
    let (found, similar) =
        tokio::join!(node.get("/v1/agents?q=parcels"), node.get("/v1/agents/default/agent-39/similar"));
    assert_eq!(found["total"], 40);
    assert!(!similar["items"].as_array().unwrap().is_empty());
}

/// A filter that every agent meets makes the catalog read every match, so that page is the yardstick.
#[tokio::test]
async fn the_first_page_is_that_of_reading_every_match() {
    let node = Node::start(&[]).await;
    let (words, mut random) =
        (["ship", "bill", "audit", "plan", "track", "quote"], fastrand::Rng::with_seed(1));
    for number in 0..240 {
        let place = ["namespace=shop&visibility=private", "", ""][number % 3];
        for instance in 0..1 + number % 4 / 2 {
            let text = Vec::from_iter((0..random.usize(1..4)).map(|_| words[random.usize(..words.len())]));
            let card = described(&format!("agent {number}"), &text.join(" "));
            node.register(&card, &format!("instance=i{instance}&{place}")).await;
        }
    }
    // One agent's cards alone fill the shortlist of this word.
    for instance in 0..50 {
        let card = described("crowd", &format!("quote quote quote quote {instance}"));
        node.register(&card, &format!("instance=i{instance}")).await;
    }
    let member = node.token("reader", Some("shop")).await;
    for removed in [vec![], vec![1, 2, 4, 5, 7, 8]] {
        node.await_index().await;
        // The text index still has these for a moment.
        for number in &removed {
            node.call(&format!("DELETE /v1/agents/default/agent-{number}")).await.expect(204);
        }
        for token in [None, Some(member.as_str())] {
            for query in [
                "q=ship&limit=3",
                "q=bill+audit&limit=1",
                "q=plan+track+quote&minScore=0",
                "q=ship&limit=200",
                "q=quote&limit=2",
                "q=work&limit=5",
            ] {
                let ask = async |more: &str| {
                    node.call_as(token, &format!("GET /v1/agents?{query}{more}"), &Value::Null)
                        .await
                        .expect(200)
                };
                let (quick, thorough) = loop {
                    let (before, thorough, after) = (ask("").await, ask("&kind=a2a").await, ask("").await);
                    // Scores drift when the index catches up.
                    if before == after {
                        break (after, thorough);
                    }
                };
                assert!(quick["total"].as_u64() > Some(3), "{query}: {quick}");
                assert_eq!(quick, thorough, "{query}");
            }
        }
    }
}

async fn with_twins() -> Node {
    let node = Node::start(&[]).await;
    node.register(&described("Ledger", "Reconciles invoices with bank statements"), "").await;
    node.register(&described("North", "Forecasts the weather"), "").await;
    node.register(&described("South", "Forecasts the weather"), "namespace=south&visibility=private").await;
    node.await_index().await;
    node
}

#[tokio::test]
async fn confidence_is_shared_among_the_rivals_that_the_caller_could_choose() {
    let node = with_twins().await;
    let first = async |query: &str| confidences(&node.get(&format!("/v1/agents?{query}")).await)[0];
    assert!(first("q=reconcile+invoices").await > 0.9);
    assert!(first("q=north").await > 0.99);
    let twins = confidences(&node.get("/v1/agents?q=weather+forecast").await);
    assert!(twins[0] == twins[1] && (0.45..=0.5).contains(&twins[0]), "{twins:?}");

    // Neither a private agent nor one that a filter leaves out is a rival.
    let alone = first("q=weather+forecast&namespace=default").await;
    let anonymous = node.call_as(None, "GET /v1/agents?q=weather+forecast", &Value::Null).await.expect(200);
    assert!(alone > 0.9 && confidences(&anonymous) == [alone], "{alone} {anonymous}");

    let mixed = "q=reconcile+invoices+or+weather";
    let page = node.get(&format!("/v1/agents?{mixed}")).await;
    let above_second = page["items"][1]["score"].as_f64().unwrap() + 0.01;
    for more in ["limit=1", "minScore=0", &format!("minScore={above_second}")] {
        assert_eq!(first(&format!("{mixed}&{more}")).await, confidences(&page)[0], "{more}");
    }
    assert_eq!(confidences(&node.get(&format!("/v1/resolve?{mixed}")).await), confidences(&page));
    assert!(node.get("/v1/agents").await["items"][0].get("confidence").is_none());
}

#[tokio::test]
async fn an_unsure_search_can_give_nothing_and_names_the_nearest() {
    let node = with_twins().await;
    assert_eq!(node.list("q=reconcile+invoices&minConfidence=0.7").await, ["default/ledger"]);
    assert_eq!(node.get("/v1/agents?q=weather&minConfidence=0.7").await["total"], 0);
    node.call("GET /v1/agents?q=weather&minConfidence=70").await.problem(400, "invalid_parameter");

    let unsure = node.call("GET /v1/resolve?q=weather&minConfidence=0.7").await;
    assert_eq!(unsure.json["suggestions"], json!(["default/north", "south/south"]));
    assert!(unsure.problem(404, "no_match").contains("`minConfidence`"));
    let far = "GET /v1/resolve?q=compose+a+jazz+melody+about+lonely+neon+weather+for+trumpet+piano+and+drums";
    let detail = node.call_as(None, far, &Value::Null).await.problem(404, "no_match");
    assert!(
        detail.contains("`minScore`") && detail.contains("default/north") && !detail.contains("south"),
        "{detail}"
    );

    let run = node.cli(&["search", "weather", "--min-confidence", "0.7"]).await;
    assert!(run.code == 0 && !run.out.contains("north"), "{run:?}");
    let run = node.cli(&["resolve", "-q", "weather", "--min-confidence", "0.7"]).await;
    assert!(run.code == 1 && run.err.contains("default/north"), "{run:?}");
    let run = node.cli(&["search", "reconcile", "invoices", "--min-confidence", "0.7"]).await;
    assert!(run.out.contains("ledger") && run.err.contains("Confidence in the first: "), "{run:?}");
}

#[tokio::test]
async fn a_floor_on_confidence_needs_a_text() {
    let node = with_twins().await;
    for asked in ["agents?", "resolve?", "resolve?q=+&"] {
        node.call(&format!("GET /v1/{asked}minConfidence=0.9")).await.problem(400, "invalid_parameter");
    }
}

#[tokio::test]
async fn a_retired_agent_takes_no_confidence_from_its_successor() {
    let node = with_twins().await;
    let retired = json!({"deprecation": {"sunset": "2020-01-01T00:00:00Z"}});
    node.send("PATCH /v1/agents/south/south", &retired).await.expect(200);
    let all = confidences(&node.get("/v1/agents?q=weather").await);
    assert!(all[0] > 0.7 && all[1] == 0.0, "{all:?}");
    assert_eq!(node.list("q=weather&minConfidence=0.7").await, ["default/north"]);
    let unsure = node.call("GET /v1/resolve?q=weather&minConfidence=1").await;
    assert_eq!(unsure.json["suggestions"], json!(["default/north"]));
}

#[tokio::test]
async fn an_endpoint_that_takes_few_texts_gets_smaller_batches() {
    let endpoint = Embeddings::with_limits(10, usize::MAX);
    let node = Node::start(&endpoint.settings()).await;
    let with_skills = |name: &str, topic: &str| {
        let skill = |n| json!({"id": format!("s{n}"), "name": format!("{name} {n}"), "description": topic, "tags": []});
        with(described(name, topic), json!({"skills": Vec::from_iter((0..40).map(skill))}))
    };
    node.register(&with_skills("Sky", "Knows the weather"), "").await;
    node.await_vectors().await;
    let refusals = endpoint.refusals();
    node.register(&with_skills("Post", "Tracks a parcel"), "").await;
    node.await_vectors().await;
    assert_eq!(node.list("q=umbrella").await, ["default/sky"]);
    assert_eq!(node.list("q=shipment").await, ["default/post"]);
    assert!(refusals > 0 && endpoint.refusals() == refusals, "the limit is learned once");
}

#[tokio::test]
async fn a_text_that_is_too_long_for_the_endpoint_is_shortened() {
    shortens_long_texts(Embeddings::with_limits(usize::MAX, 100)).await;
}

/// As llama.cpp does.
#[tokio::test]
async fn a_text_that_the_endpoint_answers_with_500_is_shortened_too() {
    let status = actix_web::http::StatusCode::INTERNAL_SERVER_ERROR;
    shortens_long_texts(Embeddings::refusing_with(status, usize::MAX, 100)).await;
}

async fn shortens_long_texts(endpoint: Embeddings) {
    let node = Node::start(&endpoint.settings()).await;
    node.register(&described("Sky", &format!("Knows the weather {}", "très bien ".repeat(90))), "").await;
    node.register(&described("Post", "Tracks a parcel"), "").await;
    node.await_vectors().await;
    assert_eq!(node.list("q=umbrella").await, ["default/sky"]);
    assert_eq!(node.list(&format!("q=shipment{}", "+d%C3%A9j%C3%A0".repeat(150))).await, ["default/post"]);
    assert!(endpoint.refusals() > 0 && !node.log().contains("texts at once"), "a long text shrinks no batch");
}

#[tokio::test]
async fn an_endpoint_that_refuses_everything_is_reported() {
    let endpoint = Embeddings::with_limits(0, 0);
    let node = Node::start(&endpoint.settings()).await;
    let detail = async || node.get("/v1/status").await["search"]["detail"].to_string();
    eventually("it says why", async || detail().await.contains("even one short text")).await;
    node.register(&described("Post", "Tracks a parcel"), "").await;
    node.await_index().await;
    assert_eq!(each(&node.get("/v1/agents?q=parcel").await["items"], "id"), ["default/post"]);
}
