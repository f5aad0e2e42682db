//! Bytes, limits, generations, spellings and who the agent is.

use super::*;

#[test]
fn a_conforming_card_of_each_generation_gives_no_warning() {
    let url = "https://ledger.example/a2a";
    let oldest = json!({
        "protocolVersion": null, "description": null, "defaultInputModes": ["text"], "defaultOutputModes": null,
        "authentication": {"schemes": ["Bearer"]}, "provider": {"organization": "Acme"},
        "skills": [{"id": "post", "name": "Post"}],
    });
    let mut mcp = v1(&[interface("https://ledger.example/mcp", "MCP", "2026-07-28")]);
    mcp["skills"] = json!([]);
    mcp["capabilities"] = json!({"extensions": [{"uri": "urn:ledger:mcp", "params": {"tools": 0}}]});
    for (fields, generation, version) in [
        (oldest, "0.1", "0.1"),
        (json!({"protocolVersion": null}), "0.2", "0.2"),
        (json!({"protocolVersion": "0.2.5"}), "0.2", "0.2"),
        (json!({"protocolVersion": null, "signatures": []}), "0.3", "0.3"),
        (json!({}), "0.3", "0.3"),
        (v1(&[interface(url, "JSONRPC", "1.0")]), "1.0", "1.0"),
        (json!({"supportedInterfaces": [interface(url, "JSONRPC", "0.3")]}), "hybrid", "0.3"),
        (mcp, "1.0", "2026-07-28"),
    ] {
        let read = reading(fields);
        assert_eq!(read.warnings, []);
        assert_eq!(read.generation.as_str(), generation);
        assert_eq!(read.card.interfaces.len(), 1);
        assert_eq!(read.card.interfaces[0].protocol_version, version);
    }
}

#[test]
fn a_saved_file_reads_like_the_clean_one() {
    let card = card_with(json!({"name": "账本 دفتر Café"}));
    let saved = format!("\u{feff}{card:#}\n").replace('\n', "\r\n");
    assert_eq!(read(saved.as_bytes(), Some(&source())), read_json(&card));
    assert_eq!(read_json(&card).unwrap().card.name, "账本 دفتر Café");
}

#[test]
fn a_near_miss_names_its_cause() {
    let utf16: Vec<u8> = "\u{feff}{}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (bytes, cause) in [
        (&utf16[..], "UTF-16"),
        (&utf16[2..], "UTF-16"),
        (b"{\"name\": \"Caf\xE9\"}", "not UTF-8"),
        (b"{\"name\": \"a\",\r\n}", "trailing comma at line 2"),
        (b"{\n// the name\n}", "comment"),
        (b"{'name': 1}", "double quotes"),
        (b"{\"name\": ", "complete"),
        (b"<!doctype html>", "HTML"),
        (b" ", "empty"),
    ] {
        let refusal = read(bytes, None).unwrap_err();
        assert_eq!(refusal.kind(), RefusalKind::NotJson);
        assert!(refusal.to_string().contains(cause), "{refusal}");
    }
}

#[test]
fn limits_admit_their_own_value_and_no_more() {
    let code = |fields| read_json(&card_with(fields)).err().map(|refusal| refusal.code());
    let nested = |levels| json!({"x": (1..levels).fold(json!(0), |inner, _| json!([inner]))});
    assert_eq!(
        [64, 65, 200].map(|levels| code(nested(levels))),
        [None, Some("card_too_deep"), Some("card_too_deep")]
    );
    let skills = |count| json!({"skills": vec!["post"; count]});
    assert_eq!([1000, 1001].map(|count| code(skills(count))), [None, Some("too_many_skills")]);
    let schemes = |count| json!({"authentication": (0..count).map(|n| format!("s{n}")).collect::<Vec<_>>()});
    assert_eq!([64, 65].map(|count| code(schemes(count))), [None, Some("auth_too_large")]);

    let mut bytes = card_with(json!({})).to_string().into_bytes();
    bytes.resize(MAX_BYTES, b' ');
    assert!(read(&bytes, None).is_ok());
    bytes.push(b' ');
    assert_eq!(read(&bytes, None).unwrap_err().kind(), RefusalKind::TooLarge);
}

#[test]
fn warnings_are_bounded_and_one_fault_does_not_hide_another() {
    let read = reading(json!({"skills": vec!["post"; 1000], "version": "v1", "k".repeat(5000): 1}));
    assert!(read.warnings.len() <= 101);
    for finding in ["loose_version /version", "truncated ", "unknown_field "] {
        assert_warns(&read, finding);
    }
}

#[test]
fn other_json_is_refused() {
    let url = "https://ledger.example";
    for (document, code) in [
        (json!([]), "not_a_card"),
        (json!({"detail": "Not Found"}), "not_a_card"),
        (json!({"name_for_model": "ledger", "description": "x", "api": {"url": url}}), "not_a_card"),
        (
            json!({"name": "x", "url": url, "transport": "streamable-http", "capabilities": ["tools"]}),
            "not_a_card",
        ),
        (
            json!({"@context": "https://schema.org", "name": "x", "url": url, "description": "x"}),
            "not_a_card",
        ),
        (card_with(json!({"name": " "})), "no_name"),
    ] {
        let refusal = read_json(&document).unwrap_err();
        assert_eq!((refusal.code(), refusal.kind()), (code, RefusalKind::NotACard), "{document}");
    }
}

#[test]
fn keys_are_read_in_any_spelling_and_the_proper_one_wins() {
    let read = reading(json!({
        "default_input_modes": ["image/png"], "defaultOutputModes": null, "default_output_modes": ["text/csv"],
        "capabilities": {"push_notifications": "True", "streaming": null, "a/b": 1}, "supportsExtendedAgentCard": true,
    }));
    assert_eq!(*read.card.input_modes, ["text/plain"]);
    assert_eq!(*read.card.output_modes, ["text/csv"]);
    let flags = &read.card.capabilities;
    assert_eq!((flags.streaming, flags.push_notifications, flags.extended_agent_card), (false, true, true));
    for finding in [
        "duplicate_key /default_input_modes",
        "key_spelling /default_output_modes",
        "wrong_type /capabilities/push_notifications",
        "null_value /capabilities/streaming",
        "unknown_field /capabilities/a~1b",
        "misplaced_field /supportsExtendedAgentCard",
    ] {
        assert_warns(&read, finding);
    }
}

#[test]
fn a_wrapped_card_is_read_whole_and_pointers_lead_into_the_wrapper() {
    let inner = card_with(json!({"version": "v2", "authentication": "bearer"}));
    for wrapper in ["agent", "agentCard", "identity", "profile"] {
        let read = read_json(&json!({wrapper: inner})).unwrap();
        assert_eq!(read.card, read_json(&inner).unwrap().card);
        assert_warns(&read, &format!("loose_version /{wrapper}/version"));
    }
}

#[test]
fn provider_forms_and_links() {
    for fields in [
        json!({"provider": "Acme"}),
        json!({"provider": {"name": "Acme"}}),
        json!({"author": "Acme"}),
        json!({"vendor": {"name": "Acme", "url": "javascript:alert(1)"}}),
    ] {
        let read = reading(fields);
        assert_eq!(*read.card.provider.unwrap(), Provider { organization: "Acme".into(), url: None });
        assert_ne!(read.warnings, []);
    }
    assert_eq!(reading(json!({"iconUrl": "data:text/html,x"})).card.icon_url, None);
}

#[test]
fn extensions_are_found_in_any_form() {
    for fields in [
        json!({"extensions": [{"uri": "urn:a"}]}),
        json!({"capabilities": {"extensions": ["urn:a"]}}),
        json!({"capabilities": {"extensions": {"urn:a": {}, "note": 1}}}),
    ] {
        let extensions = reading(fields).card.capabilities.extensions;
        assert_eq!(extensions, [Extension { uri: "urn:a".into(), ..Extension::default() }]);
    }
}

#[test]
fn loose_versions_are_coerced() {
    for (written, coerced) in [
        ("1.2.3-rc.1+build", Some("1.2.3-rc.1+build")),
        ("v2.0", Some("2.0.0")),
        ("3", Some("3.0.0")),
        ("2026.07.24", Some("2026.7.24")),
        ("2026.07.12-SEALED", Some("2026.7.12-SEALED")),
        ("0.1-draft", Some("0.1.0-draft")),
        ("1.0.0rc1", Some("1.0.0-rc1")),
        ("2026-07-24", Some("2026.7.24")),
        ("latest", None),
        ("", None),
    ] {
        assert_eq!(semver(written).map(|version| version.to_string()).as_deref(), coerced);
    }
}

#[test]
fn very_many_null_spellings_of_one_key_are_read_in_linear_time() {
    let spelling = |number: u32| format!("iconUrl{number:b}").replace('0', "-").replace('1', "_");
    let fields = serde_json::Map::from_iter((0..30_000).map(|number| (spelling(number), json!(null))));
    let began = std::time::Instant::now();
    assert_eq!(reading(fields.into()).card.icon_url, None);
    assert!(began.elapsed().as_secs() < 30, "{:?}", began.elapsed());
}
