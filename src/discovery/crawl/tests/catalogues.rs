//! Sources that are catalogues.

use super::*;

fn nested(target: impl Into<Value>) -> Value {
    entry("part", "ai-catalog", target)
}

#[tokio::test]
async fn every_pointer_leads_to_the_manifest() {
    let pointers: [fn(&Site); 5] = [
        |site| site.put(ARD, manifest([nested("/m")])),
        |site| site.put(AI_CATALOG, format!("\u{feff}{}", manifest([nested("/m")]))),
        |site| site.put("*", r#"<html><link rel="ard" href="/m"></html>"#),
        |site| {
            site.answer("/", |_| HttpResponse::Ok().insert_header(("link", "</m>; rel=ai-catalog")).finish())
        },
        |site| site.put("/robots.txt", "User-agent: *\r\nAllow: /\r\nagentmap: /m # ours\r\n"),
    ];
    for point in pointers {
        let mut site = Site::start();
        site.put("/m", manifest([agent("a", card("A"))]));
        point(&site);
        let harvest = site.crawl("/").await.unwrap();
        assert_eq!(summary(&harvest), ["a=A"]);
        assert!(harvest.is_catalogue && harvest.complete && harvest.problems.is_empty(), "{harvest:?}");
        assert_eq!(site.entries("/").await, ["a=unchanged"]);
        assert!(site.hits.iter().all(|hit| hit.header("if-none-match").is_some()));
    }
}

#[tokio::test]
async fn cycles_and_bad_entries_spoil_nothing() {
    let mut site = Site::start();
    let inline = r#"{ "skills":[], "name": "B",  "url": "/b" }"#;
    let entries = manifest([
        agent("urn:air:x.example:A", "cards/a"),
        json!(7),
        agent("", "cards/a"),
        agent("missing", "/nowhere"),
        agent("local", "file:///card.json"),
        agent("invalid", json!({"name": []})),
        entry("data", "dataset", "/data"),
        entry("other", "ai-registry", "/ard/"),
        nested(manifest([nested("/more")])),
    ]);
    site.put("/c/all.json", entries);
    site.put("/c/cards/a", card("A"));
    let more = manifest([nested("/c/all.json"), nested("/more"), agent("b", json!(true))]);
    site.put("/more", more.to_string().replace("true", inline));

    let harvest = site.crawl("/c/all.json").await.unwrap();
    let expected = ["urn:air:x.example:A=A", "missing=failed", "local=failed", "invalid=failed", "b=B"];
    assert_eq!(summary(&harvest), expected);
    let original = EntryState::Fetched { bytes: inline.into(), base: site.mock.url("/more") };
    assert_eq!(harvest.entries[4].state, original);
    assert_eq!((harvest.complete, harvest.problems.len()), (true, 2));
    let url = site.mock.url("/ard").to_string();
    assert_eq!(
        harvest.referrals,
        [crate::model::Referral { identifier: "other".into(), display_name: "other".into(), url }]
    );

    // An unchanged manifest says nothing about the cards that it points to.
    site.put("/c/cards/a", card("A2"));
    let again = site.crawl("/c/all.json").await.unwrap();
    assert_eq!(summary(&again)[0], "urn:air:x.example:A=A2");
    assert_eq!((again.referrals, again.problems), (harvest.referrals, harvest.problems));
}

#[tokio::test]
async fn only_a_whole_reading_is_complete() {
    let mut site = Site::start();
    site.put(ARD, manifest([agent("a", card("A")), nested("/part")]));
    site.fail("/part", 500);
    assert!(!site.crawl("/").await.unwrap().complete);
    site.put("/part", manifest([]));
    assert!(site.crawl("/").await.unwrap().complete);
    site.put(ARD, r#"{"entries": null}"#);
    site.crawl("/").await.unwrap_err();
    site.put(ARD, manifest([]));
    let harvest = site.crawl("/").await.unwrap();
    assert!(harvest.complete && harvest.is_catalogue && harvest.entries.is_empty());
}

#[tokio::test]
async fn each_bound_cuts_the_walk_and_says_so() {
    type Tighten = fn(&mut walk::Bounds);
    let cases: [(Tighten, usize, &str); 4] = [
        (|_| {}, 5, "4 deep"),
        (|bounds| bounds.manifests = 2, 2, "2 manifests"),
        (|bounds| bounds.entries = 3, 3, "3 entries"),
        (|bounds| bounds.bytes = 10, 1, "MiB"),
    ];
    for (tighten, entries, problem) in cases {
        let mut site = Site::start();
        for n in 0..9 {
            let next = nested(format!("{}.json", n + 1));
            site.put(&format!("/{n}.json"), manifest([agent(&n.to_string(), card("A")), next]));
        }
        tighten(&mut site.finder.bounds);
        let harvest = site.crawl("/0.json").await.unwrap();
        assert_eq!((harvest.entries.len(), harvest.complete), (entries, false));
        assert!(harvest.problems[0].contains(problem), "{:?}", harvest.problems);
    }
}

#[tokio::test]
async fn versions_get_keys_of_their_own_only_beside_each_other() {
    let version = |version: &str| {
        let mut entry = agent("a", card(version));
        entry["version"] = version.into();
        entry
    };
    let mut site = Site::start();
    site.put(ARD, manifest([version("1")]));
    assert_eq!(site.entries("/").await, ["a=1"]);
    site.put(ARD, manifest([version("2"), nested("/part")]));
    site.put("/part", manifest([]));
    assert_eq!(site.entries("/").await, ["a=2"]);
    // The first manifest is unchanged, yet its card is needed under a new key.
    site.put("/part", manifest([version("3")]));
    assert_eq!(site.entries("/").await, ["a 2=2", "a 3=3"]);
    site.fail("/part", 500);
    assert_eq!(site.entries("/").await, ["a 2=unchanged"]);
}

#[tokio::test]
async fn robots_txt_binds_only_the_addresses_that_we_found() {
    let mut site = Site::start();
    site.put("/robots.txt", "User-agent: callsign\nDisallow: /\nAllow: /open");
    site.put(ARD, manifest([agent("a", "/open"), agent("b", "/shut"), nested("/shut-too")]));
    site.put("/open", card("A"));
    let harvest = site.crawl("/").await.unwrap();
    assert_eq!(summary(&harvest), ["a=A", "b=failed"]);
    assert!(!harvest.complete && harvest.problems[0].contains("robots.txt"));
    assert!(!site.paths().iter().any(|path| path.starts_with("/shut")));
    assert_eq!(site.paths().iter().filter(|path| **path == "/robots.txt").count(), 1);
}

#[tokio::test]
async fn a_card_and_a_manifest_are_both_harvested_and_neither_is_lost_silently() {
    let mut site = Site::start();
    site.put(CARD, card("Root"));
    site.put(ARD, manifest([agent("a", card("A"))]));
    site.put(AI_CATALOG, manifest([agent("a", card("A")), agent("b", card("B"))]));
    assert_eq!(site.entries("/").await, ["=Root", "a=A", "b=B"]);

    for broken in [HTML, r#"{"name": "Ro"#] {
        site.put(CARD, broken);
        assert_eq!(site.entries("/").await[0], "=failed");
        site.memo = Memo::default();
        assert_eq!(site.entries("/").await[0], "=failed");
    }
    site.put(CARD, card("Root"));
    assert_eq!(site.entries("/").await, ["=Root", "a=unchanged", "b=unchanged"]);

    site.fail(ARD, 500);
    site.fail(AI_CATALOG, 500);
    assert_eq!(site.crawl("/").await.unwrap().problems.len(), 2);
    site.memo = Memo::default();
    for _ in 0..2 {
        assert!(!site.crawl("/").await.unwrap().complete);
    }
}

#[tokio::test]
async fn a_root_card_that_the_manifest_lists_appears_once() {
    let mut site = Site::start();
    site.put(CARD, card("Root"));
    site.put("/copy", format!("{:#}", card("Root")));
    site.put(ARD, manifest([agent("root", "/copy")]));
    assert_eq!(site.entries("/").await, ["root=Root"]);
    site.fail("/copy", 500);
    assert_eq!(site.entries("/").await, ["root=failed"]);
    site.put(ARD, manifest([]));
    assert_eq!(site.entries("/").await, ["=Root"]);
}

#[tokio::test]
async fn a_host_that_limits_us_is_left_alone() {
    let mut site = Site::start();
    site.put("/all.json", manifest((0..200).map(|n| agent(&n.to_string(), format!("/{n}")))));
    site.fail("/robots.txt", 404);
    site.fail("*", 429);
    let entries = site.entries("/all.json").await;
    assert!(entries.len() == 200 && entries.iter().all(|entry| entry.ends_with("=failed")));
    assert!(site.hits.len() <= 18, "{} requests", site.hits.len());
}

#[tokio::test]
async fn a_large_fleet_is_revalidated_by_its_manifests_alone() {
    const PARTS: usize = 6;
    let mut site = Site::start();
    site.put(ARD, manifest((0..PARTS).map(|part| nested(format!("/{part}")))));
    for part in 0..PARTS {
        let names = (0..500).map(|n| format!("{part}-{n}"));
        site.put(&format!("/{part}"), manifest(names.map(|name| agent(&name, card(&name)))));
    }
    let harvest = site.crawl("/").await.unwrap();
    assert_eq!((harvest.entries.len(), harvest.complete), (PARTS * 500, true));
    let again = site.crawl("/").await.unwrap();
    assert_eq!(
        again.entries.iter().filter(|entry| entry.state == EntryState::Unchanged).count(),
        PARTS * 500
    );
    assert_eq!(site.hits.len(), PARTS + 1);
}

#[tokio::test]
async fn an_entry_may_say_media_type_for_type() {
    let mut site = Site::start();
    let media_type = "application/a2a-agent-card+json";
    let old = json!({"identifier": "a", "mediaType": media_type, "data": card("A")});
    let both = json!({"identifier": "b", "type": media_type, "mediaType": "text/plain", "data": card("B")});
    site.put(AI_CATALOG, manifest([old, both]));
    assert_eq!(site.entries("/").await, ["a=A", "b=B"]);
}
