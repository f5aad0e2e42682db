//! Search without a model.

use super::*;

fn empty() -> Arc<Search> {
    Search::start(&settings(&["--model", "none"]), &Default::default(), Arc::new(MemoryStore::default()))
        .unwrap()
}

async fn with_fleet() -> Arc<Search> {
    let search = empty();
    put_fleet(&search);
    settled(&search, Mode::Keyword).await;
    search
}

#[tokio::test]
async fn finds_stems_prefixes_typos_and_chinese_in_a_tiny_registry() {
    let search = with_fleet().await;
    for (text, doc) in [
        ("forecasts", WEATHER),
        ("what is the weather in Paris tomorrow?", WEATHER),
        ("who can reconcile invoices against bank statements?", LEDGER),
        ("reconc", LEDGER),
        ("statemen", LEDGER),
        ("forcast", WEATHER),
        ("ewather", WEATHER),
        ("statmants", LEDGER),
        ("translate", TRANSLATOR),
        ("帮我翻译这份合同", TRANSLATOR),
    ] {
        assert_eq!(found(&search, text).await, [doc], "{text}");
    }
}

#[tokio::test]
async fn a_task_that_nobody_can_do_finds_nothing() {
    let search = with_fleet().await;
    let one_word_in_common =
        "compose a jazz melody about a lonely neon city, scored for trumpet, piano and drums";
    assert!(found(&search, one_word_in_common).await.is_empty());
    assert_eq!(docs(search.rank(one_word_in_common, Some(0.0)).await), [WEATHER]);
    for text in ["compose a melody", "", "  ", "the", "*", "?!"] {
        assert!(search.rank(text, Some(0.0)).await.hits.is_empty(), "{text}");
    }
}

#[tokio::test]
async fn query_text_is_never_syntax() {
    let search = with_fleet().await;
    let plain = best_first(search.rank("bank invoices", None).await);
    assert_eq!(plain.len(), 1);
    for text in ["+bank -invoices", "bank:invoices", "\"bank AND NOT (invoices", "/bank.*/ [invoices~^"] {
        assert_eq!(best_first(search.rank(text, None).await), plain, "{text}");
    }
}

#[tokio::test]
async fn exact_names_and_skill_ids_come_first() {
    let search = with_fleet().await;
    search.put(10, "loud", card("Loud", &"order desk query order sky ".repeat(50), &[]));
    search.put(11, "it", card("IT", "Mends laptops", &[]));
    settled(&search, Mode::Keyword).await;
    for (text, doc, score) in
        [("order-desk", ORDERS, 1.0), ("SKY", WEATHER, 1.0), ("Query Order", ORDERS, 0.99), ("it", 11, 1.0)]
    {
        let hits = best_first(search.rank(text, None).await);
        assert_eq!(hits[0], Hit { doc, score }, "{text}");
        assert!(hits[1..].iter().all(|hit| hit.doc != doc && hit.score < 0.98), "{text}");
    }
}

#[tokio::test]
async fn a_very_long_card_is_found_by_one_of_its_words() {
    let search = empty();
    (0..50).for_each(|id| search.put(id, "small", card("Small", "Echoes", &[])));
    let filler: String = (0..2000).map(|n| format!("word{n} ")).collect();
    search.put(50, "big", card("Big", &format!("{filler} dividends"), &[]));
    settled(&search, Mode::Keyword).await;
    assert_eq!(found(&search, "dividend").await, [50]);
}

#[tokio::test]
async fn names_the_skills_that_matched() {
    let search = with_fleet().await;
    let ledger = &fleet()[2].1;
    for (text, skills) in [
        ("invoice", vec![1]),
        ("salary", vec![0]),
        ("invoces", vec![1]),
        ("payr", vec![0]),
        ("bank invoices and salaries", vec![1, 0]),
        ("zebras, yaks, apes, moles, newts and eels want invoicing", vec![1]),
        ("books", vec![]),
    ] {
        assert_eq!(search.rank(text, None).await.matched_skills(LEDGER, ledger), skills, "{text}");
    }
}

#[tokio::test]
async fn scores_do_not_depend_on_what_came_and_went() {
    let search = with_fleet().await;
    let before = best_first(search.rank("pays invoices", Some(0.0)).await);
    let mut indexed = search.indexed();
    for id in 10..20 {
        search.put(id, "passing", card("Passing", "Pays invoices and much else besides", &[]));
    }
    indexed.changed().await.unwrap();
    settled(&search, Mode::Keyword).await;
    assert_eq!(found(&search, "passing").await.len(), 10);

    (10..20).for_each(|id| search.remove(id));
    eventually("they are gone", async || found(&search, "passing").await.is_empty()).await;
    assert_eq!(best_first(search.rank("pays invoices", Some(0.0)).await), before);
}

#[tokio::test]
async fn similar_puts_a_copy_before_a_stand_in() {
    let search = with_fleet().await;
    search.put(10, "ledger", fleet()[2].1.clone());
    search.put(11, "auditor", card("Auditor", "Checks invoices and bank statements", &[]));
    settled(&search, Mode::Keyword).await;
    let hits = best_first(search.similar(LEDGER));
    assert_eq!(hits.iter().map(|hit| hit.doc).collect::<Vec<_>>(), [10, 11]);
    assert_eq!(hits[0].score, 1.0);
    assert!(search.similar(99).hits.is_empty());
}

#[tokio::test]
async fn rankings_cross_threads() {
    let search = with_fleet().await;
    let task = tokio::spawn(async move { (search.rank("refund", None).await, search.similar(ORDERS)) });
    assert_eq!(docs(task.await.unwrap().0), [ORDERS]);
}

#[tokio::test]
async fn each_of_thousands_of_cards_gets_the_score_of_its_own_words() {
    const CARDS: DocId = 5 * window::CARDS as DocId + 7;
    let (search, texts) = (empty(), ["ship", "bill", "ship bill", "audit", "ship ship plan"]);
    let kind = |doc: DocId| doc as usize % texts.len();
    let put = |doc| CardChange::put(doc, "desk", card("Desk", texts[kind(doc)], &[]));
    search.follow((0..CARDS).map(put).collect());
    search.put(CARDS, "ship-bill", card("Ship bill", "", &[]));
    search.hold_until_indexed();

    let mut hits = search.rank("ship bill", Some(0.0)).await.hits;
    hits.sort_by_key(|hit| hit.doc);
    assert_eq!(hits.pop(), Some(Hit { doc: CARDS, score: score::EXACT_NAME }));
    assert!(hits.iter().map(|hit| hit.doc).eq((0..CARDS).filter(|&doc| texts[kind(doc)] != "audit")));
    let first_of = |doc| hits.iter().find(|hit| kind(hit.doc) == kind(doc)).unwrap().score;
    assert!(hits.iter().all(|hit| hit.score == first_of(hit.doc)));
    assert!(first_of(2) > first_of(1) && first_of(1) > first_of(0));
}
