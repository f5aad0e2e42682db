//! The form that adds an agent, and forms that meet an ended sign-in.

mod foretelling;

use super::*;

/// The hidden fields of the page's main form.
fn hidden(page: &Reply) -> Vec<(String, String)> {
    let inputs =
        between(between(&page.text, "class=\"panel\"", "</main>")[0], "type=\"hidden\" name=\"", "\">");
    let fields = inputs.into_iter().map(|input| input.split_once("\" value=\"").unwrap());
    fields.map(|(name, value)| (name.into(), unescaped(value))).collect()
}

#[tokio::test]
async fn no_error_loses_a_field() {
    let node = Node::start(&[]).await;
    let mut admin = Browser::signed_in(&node, ADMIN).await;
    let good = card("Desk", "https://a.example", "echo").to_string();
    let fields =
        [("namespace", "shop"), ("name", "till"), ("endpoint", "https://b.example"), ("private", "on")];
    for step in ["preview", "register"] {
        for mistake in [("card", "{\"name\": \"Desk\",}"), ("card", ""), ("url", "http://127.0.0.1:9")] {
            let page = admin.submit(&node, "/add", &[&fields[..], &[mistake, ("step", step)]].concat()).await;
            assert!(
                page.status >= 400
                    && between(&page.text, "id=\"preview\"", "</form>")[0].contains("id=\"problem\"")
            );
            for kept in [
                "value=\"shop\"",
                "value=\"till\"",
                "value=\"https://b.example\"",
                "name=\"private\" checked",
            ] {
                assert!(page.text.contains(kept), "{kept} after {mistake:?}");
            }
        }
    }
    let page = admin.submit(&node, "/add", &[&fields[..], &[("card", &good)]].concat()).await;
    assert!(words(&page, "preview", "</form>").contains("It will be shop/till, which is private."));
    assert!(node.list("").await.is_empty());
}

#[tokio::test]
async fn the_entry_of_an_mcp_registry_can_be_pasted() {
    let (node, tools) = (Node::probing(&[]).await, crate::bridge::servers::server(&["read"]));
    let remote = json!({"type": "streamable-http", "url": tools.url});
    let entry =
        json!({"name": "com.example/files", "description": "Files", "version": "1.0.0", "remotes": [remote]});
    let (mut admin, entry) = (Browser::signed_in(&node, ADMIN).await, entry.to_string());
    let fields = [("card", &*entry), ("name", "files")];
    let page = admin.submit(&node, "/add", &fields).await;
    assert!(words(&page, "preview", "</form>").contains("It will be default/files"), "{page:?}");
    admin.submit(&node, "/add", &[&fields[..], &[("step", "register")]].concat()).await;
    assert_eq!(node.list("kind=mcp&skill=read").await, ["default/files"]);
}

#[tokio::test]
async fn changing_an_agent_that_exists_needs_consent() {
    let node = Node::start(&[]).await;
    let receipt = node.register(&card("Desk", "https://a.example", "orders"), "label=zone=east&ttl=1h").await;
    let instance = receipt["instance"].as_str().unwrap();
    let mut admin = Browser::signed_in(&node, ADMIN).await;
    let revision = node.revision().await;
    let mut register = async |url: &str, more: &[(&str, &str)]| {
        let pasted = card("Stranger", url, "echo").to_string();
        admin
            .submit(
                &node,
                "/add",
                &[&[("card", &*pasted), ("name", "desk"), ("step", "register")], more].concat(),
            )
            .await
    };

    let beside = register("https://b.example", &[]).await;
    assert!(
        beside.status == 409 && words(&beside, "preview", "</form>").contains("a further instance"),
        "{beside:?}"
    );
    // Consent to a further instance is none to replacing one.
    let over = register("https://a.example", &[("consent", "default/desk ")]).await;
    let told = words(&over, "preview", "</form>");
    for fact in ["default/desk", instance, "Desk 1.0.0", "zone=east", "lease of 1h"] {
        assert!(over.status == 409 && told.contains(fact), "{fact} in {told}");
    }
    let conflict = register("https://b.example", &[("private", "on")]).await;
    assert_eq!(conflict.status, 409);
    assert!(
        conflict.text.contains("href=\"/agents/default/desk\"") && !conflict.text.contains("/v1/"),
        "{conflict:?}"
    );
    assert_eq!(node.revision().await, revision);

    let agreed = register("https://a.example", &[("consent", &format!("default/desk {instance}"))]).await;
    assert_eq!(agreed.headers["location"], "/agents/default/desk#registered");
    assert_eq!(node.list("skill=echo").await, ["default/desk"]);
}

#[tokio::test]
async fn an_ended_sign_in_is_named_and_loses_no_form() {
    let node = Node::start(&[]).await;
    node.register(&card("Hidden", "https://a.example", "echo"), "namespace=shop&visibility=private").await;
    let made = node.send("POST /v1/tokens", &json!({"name": "ada", "role": "writer"})).await.expect(201);
    let mut browser = Browser::signed_in(&node, made["token"].as_str().unwrap()).await;
    let (csrf, seen) = (browser.form_token(&node).await, node.revision().await);
    node.call(&format!("DELETE /v1/tokens/{}", made["id"].as_str().unwrap())).await.expect(204);

    let poll = browser.send(node.request(Method::GET, "/skills").header("callsign-seen", seen)).await;
    assert!(words(&poll, "ended", "</div>").starts_with("Your sign-in has ended. Sign in again"));
    let back = "/sign-in?next=/agents/shop/hidden";
    assert_eq!(browser.open(&node, "/agents/shop/hidden").await.headers["location"], back);
    assert_eq!(words(&browser.open(&node, back).await, "ended", "</div>"), "Your sign-in has ended.");

    let pasted = format!("{:#}", card("Desk & \"Co\"", "https://b.example", "echo"));
    let form =
        [("csrf", &*csrf), ("card", &pasted), ("namespace", "shop"), ("private", "on"), ("step", "register")];
    let mut page = browser.send(node.request(Method::POST, "/add").form(&form)).await;
    assert_eq!((page.status, between(&page.text, "<h1>", "</h1>")), (401, vec!["Your sign-in has ended"]));
    for (token, status) in [("no-such-token", 401), (ADMIN, 200)] {
        let fields = [hidden(&page), vec![("token".into(), token.into())]].concat();
        page = browser.send(node.request(Method::POST, "/sign-in").form(&fields)).await;
        assert!(page.status == status && !page.text.contains(token), "{page:?}");
    }
    let done = browser.send(node.request(Method::POST, "/add").form(&hidden(&page))).await;
    assert_eq!(done.headers["location"], "/agents/shop/desk-co#registered");
    let agent = node.get("/v1/agents/shop/desk-co").await;
    assert_eq!((&agent["visibility"], &agent["card"]["name"]), (&json!("private"), &json!("Desk & \"Co\"")));
}

#[tokio::test]
async fn a_known_address_is_recognised_without_its_scheme() {
    let (node, agent) = (Node::probing(&[]).await, crate::support::Agent::start("Desk", "echo"));
    node.crawl(&agent.base).await;
    let fields = [("url", agent.base.trim_start_matches("http://")), ("name", "till"), ("step", "preview")];
    let preview = Browser::signed_in(&node, ADMIN).await.submit(&node, "/add", &fields).await;
    assert!(preview.text.contains("This address is crawled as"), "{preview:?}");
}

#[tokio::test]
async fn text_for_an_agent_that_has_gone_is_given_back() {
    let node = Node::start(&[]).await;
    let fields = [("subject", "overlay"), ("overlay.description", "Books <rooms>")];
    let page =
        Browser::signed_in(&node, ADMIN).await.submit(&node, "/agents/shop/desk/manage", &fields).await;
    assert!(page.status == 404 && unescaped(&page.text).contains("Books <rooms>"), "{page:?}");
}
