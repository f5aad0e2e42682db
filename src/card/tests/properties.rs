//! Seeded properties over generated cards and damaged ones. A failure prints its seed.

use fastrand::Rng;

use super::*;

const KEYS: &[&str] = &[
    "name",
    "url",
    "type",
    "scheme",
    "schemes",
    "security",
    "securitySchemes",
    "securityRequirements",
    "authentication",
    "credentials",
    "required",
    "skills",
    "capabilities",
    "extensions",
    "endpoints",
    "agent",
    "id",
    "flows",
    "in",
    "list",
    "protocol_version",
    "supportedInterfaces",
    "tokenUrl",
    "provider",
    "description",
    "tags",
    "signatures",
    "a/~b",
    "",
];
const WORDS: &[&str] = &[
    "",
    " ",
    "bearer",
    "none",
    "oauth2",
    "apiKey",
    "http",
    "header",
    "x402",
    "text",
    "/rpc",
    "1.0",
    "0.2.5",
    "MCP",
    "GRPC",
    "h:1",
    "True",
    "a, b",
    "账本 📒",
    "https://other.example/x",
    "http://0.0.0.0:1",
    "http://localhost",
    "urn:a",
    "\u{0}",
];

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn junk(rng: &mut Rng, depth: u8) -> Value {
    match rng.u8(..if depth == 0 { 6 } else { 10 }) {
        0 => pick(rng, &[json!(null), json!(true), json!(false), json!(-1.5), json!(u64::MAX)]),
        1..6 => pick(rng, WORDS).into(),
        6 | 7 => (0..rng.u8(..3)).map(|_| junk(rng, depth - 1)).collect(),
        _ => (0..rng.u8(..4)).map(|_| (pick(rng, KEYS), junk(rng, depth - 1))).collect(),
    }
}

fn damage(rng: &mut Rng, value: &mut Value) {
    let size = value.as_object().map_or_else(|| value.as_array().map_or(0, Vec::len), |fields| fields.len());
    let at = rng.usize(..size.max(1));
    match value {
        Value::Object(fields) if size == 0 || rng.u8(..3) == 0 => {
            drop(fields.insert(pick(rng, KEYS).into(), junk(rng, 3)))
        }
        Value::Object(fields) => damage(rng, fields.values_mut().nth(at).unwrap()),
        Value::Array(items) if size > 0 && rng.u8(..4) > 0 => damage(rng, &mut items[at]),
        _ => *value = junk(rng, 2),
    }
}

fn conforming(rng: &mut Rng) -> Value {
    let interfaces: Vec<_> = (0..rng.u8(1..4))
        .map(|n| {
            let binding = pick(rng, &["JSONRPC", "HTTP+JSON", "GRPC"]);
            let mut entry = interface(
                &format!("https://ledger.example/{n}"),
                binding,
                pick(rng, &["0.3", "0.3", "0.3", "1.0"]),
            );
            entry["tenant"] = pick(rng, &["", "", "", "", "", "acme"]).into();
            entry
        })
        .collect();
    let (url, scopes) = ("https://id.example", json!({"r": "Read"}));
    let flows = [
        json!({"clientCredentials": {"tokenUrl": url, "scopes": scopes}}),
        json!({"authorizationCode": {"authorizationUrl": url, "tokenUrl": url, "scopes": scopes, "pkceRequired": rng.bool()}}),
        json!({"deviceCode": {"deviceAuthorizationUrl": url, "tokenUrl": url, "scopes": scopes}}),
    ];
    let schemes = [
        json!({"apiKeySecurityScheme": {"location": "cookie", "name": "key", "description": "Ask us"}}),
        json!({"httpAuthSecurityScheme": {"scheme": pick(rng, &["Bearer", "Basic", "Digest"]), "bearerFormat": "JWT"}}),
        json!({"oauth2SecurityScheme": {"flows": pick(rng, &flows), "oauth2MetadataUrl": url}}),
        json!({"openIdConnectSecurityScheme": {"openIdConnectUrl": url}}),
        json!({"mtlsSecurityScheme": {}}),
    ];
    let requirements = |rng: &mut Rng| {
        let grants = [
            json!({}),
            json!({"a": {}}),
            json!({"b": {"list": ["r"]}}),
            json!({"b": {}, "a": {"list": ["r", "w"]}}),
        ];
        (0..rng.u8(1..3)).map(|_| json!({"schemes": pick(rng, &grants)})).collect::<Value>()
    };
    let mut card = card_with(v1(&interfaces));
    card["capabilities"] = json!({
        "streaming": rng.bool(), "pushNotifications": rng.bool(), "extendedAgentCard": rng.bool(),
        "extensions": [{"uri": "urn:a", "required": rng.bool(), "params": {"x": junk(rng, 2)}}],
    });
    card["provider"] = json!({"organization": "Acme", "url": url});
    card["skills"][0]["examples"] = json!(["Post 5"]);
    if rng.u8(..4) > 0 {
        card["securitySchemes"] = json!({"a": pick(rng, &schemes), "b": pick(rng, &schemes)});
        card["securityRequirements"] = requirements(rng);
        card["skills"][0]["securityRequirements"] = requirements(rng);
    }
    card
}

#[test]
fn normalising_damaged_cards_is_idempotent() {
    let mut accepted = 0;
    for seed in 0..1500 {
        let rng = &mut Rng::with_seed(seed);
        let dialect = pick(rng, &[Dialect::V1, Dialect::V03, Dialect::Hybrid]);
        let mut original = render(&read_json(&conforming(rng)).unwrap().card, dialect).card;
        (0..rng.u8(1..8)).for_each(|_| damage(rng, &mut original));
        let Ok(first) = read_json(&original) else { continue };
        accepted += 1;
        for warning in first.warnings.iter().filter(|warning| warning.code != "missing_field") {
            assert!(original.pointer(&warning.pointer).is_some(), "seed {seed}: {warning:?}");
        }
        let once = render(&first.card, Dialect::V1).card;
        let second = read_json(&once).unwrap_or_else(|refusal| panic!("seed {seed}: {refusal}"));
        assert_eq!(render(&second.card, Dialect::V1).card, once, "seed {seed}");
        assert_eq!(diff(&first.card, &first.card), Diff::default(), "seed {seed}");
        let old = read_json(&render(&first.card, Dialect::V03).card).unwrap().card;
        assert_eq!(old.auth_kinds(), first.card.auth_kinds(), "seed {seed}");
    }
    assert!(accepted > 1000);
}

#[test]
fn a_round_trip_through_0_3_loses_something_exactly_when_it_warns() {
    let mut lossless = 0;
    for seed in 0..1000 {
        let first = read_json(&conforming(&mut Rng::with_seed(seed))).unwrap();
        assert_eq!(first.warnings, [], "seed {seed}");
        let card = first.card;
        let hybrid = read_json(&render(&card, Dialect::Hybrid).card).unwrap();
        assert_eq!((&hybrid.card, hybrid.warnings), (&card, vec![]), "seed {seed}");

        let old = render(&card, Dialect::V03);
        let back = read_json(&old.card).unwrap().card;
        let speaks_03 = card.interfaces.iter().any(|interface| interface.protocol_version == "0.3");
        assert_eq!(back == card && speaks_03, old.warnings.is_empty(), "seed {seed}");
        lossless += usize::from(old.warnings.is_empty());
        for change in diff(&card, &back).changes {
            let is_beyond_03 =
                ["/supportedInterfaces", "/security"].iter().any(|part| change.pointer.contains(part));
            assert!(is_beyond_03, "seed {seed}: {change:?}");
        }
    }
    assert!((200..800).contains(&lossless));
}

#[test]
fn damaged_bytes_give_a_card_or_a_reason() {
    let fixture = include_str!("signed/python-1.4.1.json");
    let keys = signature::parse_key_set(fixture.as_bytes()).unwrap();
    let signed = serde_json::from_str::<Value>(fixture).unwrap()["cards"][0].take();
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        let mut card = signed.clone();
        damage(rng, &mut card);
        let mut bytes = card.to_string().into_bytes();
        for _ in 0..rng.u8(..4) {
            let at = rng.usize(..bytes.len());
            bytes[at] = rng.u8(..);
        }
        assert!(signature::key_urls(&bytes).len() <= 1, "seed {seed}");
        match read(&bytes, None) {
            Ok(read)
                if signature::verify(&bytes, &read, None, &keys, &[]).status
                    == signature::SignatureStatus::Verified =>
            {
                assert_eq!(read.card.interfaces, read_json(&signed).unwrap().card.interfaces, "seed {seed}");
            }
            Ok(read) => assert_ne!(read.card.interfaces, [], "seed {seed}"),
            Err(refusal) => assert!(refusal.to_string().contains("; "), "seed {seed}: {refusal}"),
        }
    }
}
