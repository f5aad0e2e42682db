//! Diffs between revisions.

use super::*;

fn between(old: &Value, new: &Value) -> Diff {
    diff(&reading(old.clone()).card, &reading(new.clone()).card)
}

fn secured(requirements: Value) -> Value {
    let schemes = json!({"b": {"type": "http", "scheme": "bearer"}, "m": {"type": "mutualTLS"}});
    json!({"securitySchemes": schemes, "security": requirements})
}

#[test]
fn taking_away_breaks_callers_and_the_reverse_does_not() {
    let skill = |security| json!({"skills": [{"id": "a", "security": security}], "security": [{}], "authentication": "bearer"});
    for (more, less, summary) in [
        (json!({"skills": ["a", "b"]}), json!({"skills": ["a"]}), "skill `b` removed"),
        (
            json!({"additionalInterfaces": [{"url": "h:1", "transport": "GRPC"}]}),
            json!({}),
            "interface `GRPC 0.3` at `h:1` removed",
        ),
        (json!({"capabilities": {"streaming": true}}), json!({}), "streaming turned off"),
        (
            json!({"defaultInputModes": ["text/plain", "image/png"]}),
            json!({}),
            "input modes `image/png` removed",
        ),
        (json!({}), secured(json!([{"b": []}])), "credentials are now required"),
        (secured(json!([{"b": []}, {"m": []}])), secured(json!([{"b": []}])), "auth alternative `m` removed"),
        (secured(json!([{"b": []}])), secured(json!([{"b": [], "m": []}])), "auth alternative `b` removed"),
        (
            secured(json!([{"b": ["r"]}])),
            secured(json!([{"b": ["r", "w"]}])),
            "auth alternative `b (r)` removed",
        ),
        (skill(json!([])), skill(json!([{"bearer": []}])), "credentials are now required for skill `a`"),
    ] {
        let found = between(&more, &less);
        let breaking: Vec<_> =
            found.changes.iter().filter(|change| change.breaking).map(|change| &change.summary).collect();
        assert_eq!(breaking, [summary]);
        assert_eq!(findings(&found.warnings), ["breaking_without_major /version"]);
        let reverse = between(&less, &more);
        assert!(!reverse.breaking && !reverse.changes.is_empty(), "{reverse:?}");
    }
}

#[test]
fn a_higher_major_version_needs_no_warning() {
    let found = between(&json!({}), &json!({"skills": [], "version": "v2"}));
    assert!(found.breaking);
    assert_eq!(found.warnings, []);
}

#[test]
fn a_scheme_is_judged_by_what_callers_send_and_not_by_its_name() {
    let key = |name: &str, header| json!({"securitySchemes": {name: {"type": "apiKey", "in": "header", "name": header}}});
    assert!(!between(&key("old", "X-Key"), &key("new", "X-Key")).breaking);
    assert!(between(&key("old", "X-Key"), &key("old", "X-Token")).breaking);
}
