//! The pages agree with what lookups do.

use super::*;
use crate::support::{Answer, eventually};

fn with_skills(name: &str, skills: &[(&str, &str)]) -> serde_json::Value {
    let skill = |(id, name): &(&str, &str)| json!({"id": id, "name": name, "description": "Works", "tags": [name, "all"]});
    with(card(name, "https://a.example", ""), json!({"skills": Vec::from_iter(skills.iter().map(skill))}))
}

#[tokio::test]
async fn each_skill_and_tag_has_a_row_whose_link_finds_its_agents() {
    let node = Node::start(&[]).await;
    node.register(&with_skills("A", &[("1", "Translate"), ("2", "C++ & C#")]), "namespace=shop").await;
    node.register(&with_skills("B", &[("1", "Refund")]), "namespace=shop").await;
    node.register(&with_skills("C", &[("translate", "Translate text")]), "namespace=shop").await;
    node.register(&with_skills("D", &[("9", "translate")]), "").await;
    let mut browser = Browser::default();

    let page = browser.open(&node, "/skills?namespace=shop").await;
    let mut found = Vec::new();
    for row in between(&page.text, "<tr id=\"skill-", "</tr>") {
        let link = unescaped(between(row, "class=\"name\" href=\"", "\"")[0]);
        let agents = between(row, "href=\"/agents/", "\"");
        assert_eq!(listed(&browser.open(&node, &link).await), agents, "{link}");
        found.push(agents.join(" "));
    }
    assert_eq!(found, ["shop/a", "shop/b", "shop/a shop/c", "shop/c"]);
    assert_eq!(
        between(&browser.open(&node, "/skills?q=refu").await.text, "<tr id=\"skill-", "\""),
        ["Refund"]
    );

    assert!(browser.open(&node, "/?namespace=shop").await.text.contains("href=\"/tags?namespace=shop\""));
    let page = browser.open(&node, "/tags?namespace=shop").await;
    let tags = between(&page.text, "<li><a href=\"", "</span>");
    assert_eq!(tags.len(), 5);
    for tag in tags {
        let agents = listed(&browser.open(&node, &unescaped(tag.split('"').next().unwrap())).await).len();
        assert!(tag.ends_with(&format!(">{agents}")), "{tag}");
    }
}

#[tokio::test]
async fn a_state_and_a_card_belong_to_the_instance_that_is_handed_out() {
    let (node, old, new) =
        (Node::probing(&[]).await, Agent::start("Desk", "orders"), Agent::start("Desk", "refunds"));
    node.register(&old.card(), "instance=old").await;
    node.register(&with(new.card(), json!({"version": "2.0.0"})), "instance=new").await;
    eventually("both are healthy", async || node.resolve("health=healthy").await.len() == 2).await;
    let mut admin = Browser::signed_in(&node, ADMIN).await;
    let row = |page: Reply| words(&page, "default/desk", "</div>");

    let path = "/agents/default/desk";
    assert_eq!(admin.submit(&node, &format!("{path}/instances/new/drain"), &[]).await.status, 303);
    assert_eq!(node.resolve("").await, [old.url.as_str()]);
    for page in [path, "/agents/default/desk/card"] {
        let code = between(&admin.open(&node, page).await.text, "<pre", "</pre>")[0].to_owned();
        assert!(code.contains(&old.url) && !code.contains(&new.url), "{code}");
    }
    assert_eq!(row(admin.open(&node, "/").await), "Desk1.0.0healthy");
    assert_eq!(row(admin.open(&node, "/?skill=refunds").await), "Desk2.0.0drained");

    admin.submit(&node, &format!("{path}/instances/new/drain"), &[("drained", "false")]).await;
    new.stop().await;
    eventually("2.0 is down", async || !node.list("health=down").await.is_empty()).await;
    assert_eq!(row(admin.open(&node, "/?version=2.x").await), "Desk2.0.0down");
    let status = admin.open(&node, "/status").await;
    assert!(words(&status, "replicas", "</section>").contains("default/desknew"));
    assert!(words(&status, "down", "</section>").ends_with("None."));

    admin.submit(&node, &format!("{path}/instances/old/drain"), &[]).await;
    let page = admin.open(&node, path).await;
    assert_eq!(words(&page, "health", "</div>"), "down");
    assert!(words(&page, "evidence", "</p>").contains("refused"), "{page:?}");

    for _ in 0..2 {
        assert_eq!(admin.submit(&node, &format!("{path}/instances/new/remove"), &[]).await.status, 303);
    }
    assert_eq!(words(&admin.open(&node, path).await, "health", "</div>"), "drained");
    assert_eq!(row(admin.open(&node, "/").await), "Desk1.0.0drained");
    assert_eq!(
        words(&admin.open(&node, "/status").await, "totals", "</ul>"),
        "0healthy0unknown0degraded0down1drained"
    );
    assert!(admin.open(&node, "/skills").await.text.contains("No healthy agent"));
}

#[tokio::test]
async fn removing_a_source_removes_its_agents_and_a_failed_check_says_so() {
    let (node, site) = (Node::probing(&[("crawl-interval", "1h")]).await, Agent::start("Site", "echo"));
    let entry = |at: usize| {
        let data = card(&format!("Agent {at}"), &site.url, "echo");
        json!({"identifier": format!("urn:air:corp.example:a{at}"), "displayName": "A", "type": "application/a2a-agent-card+json", "data": data})
    };
    site.set(
        "/list.json",
        Answer::Document(json!({"specVersion": "1.0", "entries": Vec::from_iter((0..25).map(entry))})),
    );
    let mut admin = Browser::signed_in(&node, ADMIN).await;
    let address = format!("{}/list.json", site.base);
    assert_eq!(admin.submit(&node, "/add", &[("url", &address), ("step", "register")]).await.status, 303);
    assert_eq!(node.list("limit=100").await.len(), 25);
    node.register(&card("Agent 3", &format!("{}/other", site.base), "echo"), "name=agent-3").await;

    let check = "/agents/default/agent-7/check";
    assert_eq!(admin.submit(&node, check, &[]).await.headers["location"], "/agents/default/agent-7#checked");
    site.set("/list.json", Answer::Status(500));
    assert_eq!(admin.submit(&node, check, &[]).await.headers["location"], "/agents/default/agent-7#unread");
    assert!(
        words(&admin.open(&node, "/agents/default/agent-7").await, "title", "id=\"offer\"").contains("500")
    );

    let source = node.get("/v1/sources").await["items"][0]["id"].as_str().unwrap().to_owned();
    for _ in 0..2 {
        let reply =
            admin.submit(&node, &format!("/sources/{source}/remove"), &[("namespace", "default")]).await;
        assert_eq!((reply.status, node.list("").await), (303, vec!["default/agent-3".to_owned()]));
    }
    for _ in 0..2 {
        assert_eq!(
            admin.submit(&node, "/agents/default/agent-3/remove", &[]).await.headers["location"],
            "/#removed"
        );
    }
}

#[tokio::test]
async fn a_search_that_finds_nothing_offers_the_closest_agents() {
    let node = Node::start(&[]).await;
    node.register(&card("Desk", "https://a.example", "refund"), "").await;
    node.register(&card("Vault", "https://b.example", "refund"), "namespace=shop&visibility=private").await;
    node.register(&card("Other", "https://c.example", "echo"), "").await;
    node.await_index().await;
    let mut browser = Browser::default();
    let near = browser.open(&node, "/?q=refund+my+late+parcel&minScore=0.95").await;
    assert_eq!((listed(&near), words(&near, "count", "</p>")), (vec!["default/desk"], "0 agents".into()));
    assert!(words(&near, "closest", "</p>").starts_with("No agent matches well."));
    for query in ["q=refund", "q=zebra", "tag=none"] {
        assert!(!browser.open(&node, &format!("/?{query}")).await.text.contains("id=\"closest\""), "{query}");
    }
}

#[tokio::test]
async fn foreign_parameters_one_line_cards_and_the_auth_of_a_skill() {
    let node = Node::start(&[]).await;
    let skill = json!({"id": "s", "name": "s", "description": "Pays", "tags": [], "examples": ["Pay"],
        "securityRequirements": [{"schemes": {"key": {"list": []}}}]});
    let schemes = json!({"key": {"apiKeySecurityScheme": {"location": "header", "name": "X-Till"}},
        "token": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}});
    let changes = json!({"skills": [skill], "securitySchemes": schemes, "securityRequirements": [{"schemes": {"token": {"list": []}}}]});
    let receipt = node.register(&with(card("Desk", "https://a.example", ""), changes), "").await;
    let mut browser = Browser::default();
    for path in [
        "/",
        "/agents/default/desk",
        "/agents/default/desk/card",
        "/skills",
        "/tags",
        "/status",
        "/add",
        "/sign-in",
    ] {
        assert_eq!(
            browser.open(&node, &format!("{path}?utm_source=chat&fbclid=1")).await.status,
            200,
            "{path}"
        );
    }
    node.call("GET /v1/agents?utm_source=chat").await.problem(400, "unknown_parameter");

    let page = browser.open(&node, "/agents/default/desk").await;
    assert!(words(&page, "call", "</pre>").contains("X-Till: $AGENT_KEY"));
    assert!(!page.text.contains("id=\"try\"") && !page.text.contains("/gateway/"));
    assert_eq!(browser.submit(&node, "/agents/default/desk/try", &[("message", "Pay")]).await.status, 404);

    let path = format!("/agents/default/desk/card?revision={}", receipt["digest"].as_str().unwrap());
    let page = browser.open(&node, &path).await;
    let lines = Vec::from_iter(between(&page.text, "<pre", "</pre>").iter().map(|code| code.lines().count()));
    assert!(matches!(lines[..], [indented, 1] if indented > 20), "{lines:?}");
    let docs = browser.open(&node, "/docs/").await.text;
    assert!(["· Callsign</title>", "href=\"../\"", "Bearer TOKEN"].iter().all(|part| docs.contains(part)));
}
