//! Skills and modes.

use super::*;

fn ids(read: &Reading) -> Vec<&str> {
    read.card.skills.iter().map(|skill| skill.id.as_str()).collect()
}

#[test]
fn skills_are_found_in_every_form_and_place() {
    for fields in [
        json!({"skills": ["post", "void"]}),
        json!({"skills": {"post": {"description": "Posts"}, "void": "Voids"}}),
        json!({"skills": [{"name": "post"}, {"id": "void", "inputSchema": {}}]}),
        json!({"skills": null, "capabilities": ["post", "streaming", "void"]}),
        json!({"skills": [], "capabilities": [{"name": "post"}, {"id": "void"}]}),
        json!({"skills": null, "capabilities": {"streaming": true, "skills": ["post", "void"]}}),
        json!({"skills": null, "capabilities": {"post": {"description": "a"}, "void": {"description": "b"}, "fast": true}}),
        json!({"skills": null, "tools": [{"name": "post"}, {"name": "void"}]}),
        json!({"skills": null, "tools": [{"type": "function", "function": {"name": "post"}}, "void"]}),
        json!({"skills": null, "capabilities": {"post": "Posts it", "void": "Voids it", "model": "Big One"}}),
        json!({"skills": null, "capabilities": {"skills": ["post", "void"], "regions": ["eu"]}}),
        json!({"skills": {"moderation": ["post"], "authoring": ["void"], "inputModes": ["text"]}}),
    ] {
        let read = reading(fields.clone());
        assert_eq!(ids(&read), ["post", "void"], "{fields}");
        assert_ne!(read.warnings, []);
    }
}

#[test]
fn a_card_without_skills_is_read_with_a_warning() {
    assert_warns(&reading(json!({"skills": []})), "no_skills /skills");
    assert_warns(&reading(json!({"skills": null})), "missing_field /skills");
}

#[test]
fn repeated_ids_get_a_suffix_that_is_free() {
    let read = reading(json!({"skills": ["a", "a", "a-2"]}));
    assert_eq!(ids(&read), ["a", "a-3", "a-2"]);
    assert_warns(&read, "duplicate_skill /skills/1");
}

#[test]
fn a_skills_lists_are_repaired() {
    let read = reading(json!({"skills": [{
        "id": 7, "tags": "books, tax", "examples": [{"input": "Post 5"}, {"amount": 5}, null],
        "input_modes": ["text", "text/plain", "image", "code"],
    }]}));
    let skill = &read.card.skills[0];
    assert_eq!([&skill.id, &skill.name], ["7", "7"]);
    assert_eq!(skill.tags.to_vec(), ["books", "tax"]);
    assert_eq!(skill.examples, ["Post 5", r#"{"amount":5}"#]);
    assert_eq!(*skill.input_modes, ["text/plain", "image/*", "code"]);
    assert_warns(&read, "loose_mode /skills/0/input_modes/3");
}

#[test]
fn default_modes_are_found_under_capabilities_or_assumed() {
    let capabilities = json!({"message": {"inputModes": ["image/png"]}});
    let read =
        reading(json!({"defaultInputModes": null, "defaultOutputModes": null, "capabilities": capabilities}));
    assert_eq!([&read.card.input_modes[0], &read.card.output_modes[0]], ["image/png", "text/plain"]);
    assert_warns(&read, "missing_field /defaultOutputModes");
}
