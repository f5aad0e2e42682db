//! Choosing a model, and downloading it from a mock hub.

use std::fs;
use std::path::Path;

use super::*;
use crate::search::hub::{Hub, Pin};
use crate::search::settings::Source;

/// The digest is that of `abc`.
static PIN: Pin = {
    let sha256 = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    Pin { id: "acme/mini", commit: "c0ffee", files: [("tokenizer.json", sha256), ("model.onnx", sha256)] }
};

/// A hub with a tokenizer and weights at `revision`, and the paths that it was asked for.
fn hub(cache: &Path, revision: &'static str, weights: &'static str) -> (Hub, Arc<Mutex<Vec<String>>>) {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = asked.clone();
    let base = mock(move |request, _| {
        log.lock().push(request.path().to_owned());
        match request.path().strip_prefix(&format!("/acme/mini/resolve/{revision}/")) {
            Some("tokenizer.json") => HttpResponse::Ok().body("abc"),
            Some("model.onnx") => HttpResponse::Ok().body(weights),
            _ => HttpResponse::NotFound().finish(),
        }
    });
    (Hub::new(&base, PIN.id, cache, &Default::default()).unwrap(), asked)
}

fn cached(cache: &Path) -> Vec<String> {
    let entries = fs::read_dir(cache.join(PIN.id)).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[tokio::test]
async fn a_pinned_model_is_downloaded_once_and_mended_when_damaged() {
    let cache = tempfile::tempdir().unwrap();
    let (hub, asked) = hub(cache.path(), PIN.commit, "abc");
    let hub = hub.pinned(&PIN);
    let seen = Mutex::new(Vec::new());
    let progress = |file: &str, received, size| seen.lock().push((file.to_owned(), received, size));
    tokio::try_join!(hub.fetch(&progress), hub.fetch(&progress)).unwrap();
    assert!(seen.lock().contains(&("model.onnx".to_owned(), 3, Some(3))));
    assert_eq!(cached(cache.path()), ["model.onnx", "tokenizer.json"]);

    asked.lock().clear();
    hub.fetch(&progress).await.unwrap();
    assert!(asked.lock().is_empty());

    let weights = cache.path().join("acme/mini/model.onnx");
    fs::write(&weights, "ab").unwrap();
    hub.fetch(&progress).await.unwrap();
    assert_eq!(*asked.lock(), ["/acme/mini/resolve/c0ffee/model.onnx"]);
    assert_eq!(fs::read(weights).unwrap(), b"abc");
}

#[tokio::test]
async fn a_mirror_with_only_the_main_branch_serves_a_pinned_model() {
    let cache = tempfile::tempdir().unwrap();
    hub(cache.path(), "main", "abc").0.pinned(&PIN).fetch(&|_, _, _| {}).await.unwrap();
    assert_eq!(cached(cache.path()), ["model.onnx", "tokenizer.json"]);
}

#[tokio::test]
async fn a_file_with_another_digest_is_not_kept() {
    for revision in [PIN.commit, "main"] {
        let cache = tempfile::tempdir().unwrap();
        let hub = hub(cache.path(), revision, "tampered").0.pinned(&PIN);
        let error = hub.fetch(&|_, _, _| {}).await.err().unwrap();
        assert!(error.to_string().contains("model.onnx does not match its pinned SHA-256"), "{error}");
        assert_eq!(cached(cache.path()), ["tokenizer.json"]);
    }
}

#[tokio::test]
async fn any_other_model_comes_from_the_main_branch() {
    let cache = tempfile::tempdir().unwrap();
    let (hub, asked) = hub(cache.path(), "main", "weights");
    hub.fetch(&|_, _, _| {}).await.unwrap();
    assert_eq!(cached(cache.path()), ["model.onnx", "tokenizer.json"]);
    asked.lock().clear();
    hub.fetch(&|_, _, _| {}).await.unwrap();
    assert!(asked.lock().is_empty());
}

#[tokio::test]
async fn words_serve_and_the_status_says_why_when_a_model_is_missing_or_unusable() {
    for (revision, why) in [("elsewhere", "no public model of that name"), ("main", "cannot read")] {
        let cache = tempfile::tempdir().unwrap();
        let source = Source::Hub(hub(cache.path(), revision, "weights").0);
        let search = Search::start_from(Some(source), PIN.id, Arc::new(MemoryStore::default())).unwrap();
        put_fleet(&search);
        eventually(why, async || search.status().detail.unwrap().contains(why)).await;
        settled(&search, Mode::Keyword).await;
        assert_eq!(found(&search, "forecasts").await, [WEATHER]);
    }
}

#[test]
fn bad_settings_name_the_remedy() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().to_str().unwrap();
    let refusal = |flags: &[&str]| settings(flags).source(&Default::default()).err().unwrap().to_string();
    for model in [&format!("{path}/missing"), "./missing", "../up/here", "mini", ""] {
        assert!(refusal(&["--model", model]).contains("is not an existing folder"), "{model}");
    }
    assert!(refusal(&["--model", path]).contains("needs a tokenizer.json"));
    fs::write(folder.path().join("tokenizer.json"), "").unwrap();
    assert!(refusal(&["--model", path]).contains("needs one of onnx/model_quantized.onnx"));
    assert!(
        refusal(&["--model", "none", "--embeddings-url", "http://127.0.0.1:9"]).contains("needs a model")
    );
    assert!(refusal(&["--embeddings-url", "localhost:9"]).contains("must start with http"));
}
