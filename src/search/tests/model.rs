//! Inference in process: a toy model in a folder, and the two pinned models.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::*;

/// A length-delimited protobuf field of under 128 bytes.
fn field(number: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&[number << 3 | 2, i8::try_from(body.len()).unwrap().cast_unsigned()], &body[..]].concat()
}

/// Writes a model that looks each token up in a table: `weather` and `umbrella` share a row.
fn write_toy_model(folder: &Path) {
    let rows: Vec<u8> =
        [0.0f32, 0.0, 1.0, 0.0, 1.0, 0.0, 0.0, 1.0].iter().flat_map(|x| x.to_le_bytes()).collect();
    let inputs = [field(1, &[b"rows"]), field(1, &[b"input_ids"])].concat();
    let node = field(1, &[&inputs, &field(2, &[b"out"]), &field(4, &[b"Gather"])]);
    let four_by_two_floats = [8, 4, 8, 2, 16, 1];
    let table = field(5, &[&four_by_two_floats, &field(8, &[b"rows"]), &field(9, &[&rows])]);
    let (input, output) = (field(11, &[&field(1, &[b"input_ids"])]), field(12, &[&field(1, &[b"out"])]));
    let (ir_version, opset) = (vec![8, 8], field(8, &[&[16, 14]]));
    let model = [ir_version, field(7, &[&node, &table, &input, &output]), opset].concat();
    fs::write(folder.join("model.onnx"), model).unwrap();

    let vocabulary = json!({ "?": 0, "weather": 1, "umbrella": 2, "parcel": 3 });
    let tokenizer = json!({
        "pre_tokenizer": { "type": "Whitespace" },
        "model": { "type": "WordLevel", "vocab": vocabulary, "unk_token": "?" },
    });
    fs::write(folder.join("tokenizer.json"), tokenizer.to_string()).unwrap();
}

async fn ready(model: &str) -> Arc<Search> {
    let search =
        Search::start(&settings(&["--model", model]), &Default::default(), Arc::new(MemoryStore::default()))
            .unwrap();
    put_fleet(&search);
    settled(&search, Mode::Hybrid).await;
    search
}

#[tokio::test]
async fn a_model_in_a_folder_ranks() {
    let folder = tempfile::tempdir().unwrap();
    write_toy_model(folder.path());
    let search = ready(folder.path().to_str().unwrap()).await;
    assert_eq!(found(&search, "take an umbrella").await, [WEATHER]);
    assert_eq!(found(&search, &"umbrella ".repeat(400)).await, [WEATHER]);
}

#[tokio::test]
#[ignore = "downloads a model"]
async fn the_default_model_understands_english_and_leaves_chinese_to_words() {
    let search = ready(hub::DEFAULT_MODEL).await;
    assert_eq!(found(&search, "will it be sunny or rainy tomorrow?").await, [WEATHER]);
    assert_eq!(found(&search, "forecasts").await, [WEATHER]);
    assert_eq!(found(&search, "帮我翻译这份合同").await, [TRANSLATOR]);
    for text in ["compose a jazz melody", "明天天气怎么样"] {
        assert!(found(&search, text).await.is_empty(), "{text}");
    }
}

#[tokio::test]
#[ignore = "downloads a model"]
async fn the_multilingual_model_finds_an_english_card_for_a_chinese_query() {
    let search = ready("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2").await;
    assert_eq!(found(&search, "明天天气怎么样").await, [WEATHER]);
    assert_eq!(found(&search, "核对发票和银行对账单").await.first(), Some(&LEDGER));
}
