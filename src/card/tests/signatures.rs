//! Cards that the official SDKs signed (see `signed/`), and what a signature does not vouch for.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::signature::{Ed25519KeyPair, KeyPair};

use super::*;
use crate::card::signature::SignatureStatus::{Invalid, Unsigned, Untrusted, Verified};
use crate::card::signature::{FetchedKeys, Jwk, SignatureReport, key_urls, parse_key_set, verify};

const PYTHON: &str = include_str!("signed/python-1.4.1.json");

fn fixture(text: &str) -> (Vec<Value>, Vec<Jwk>) {
    let cards = serde_json::from_str::<Value>(text).unwrap()["cards"].as_array().unwrap().clone();
    (cards, parse_key_set(text.as_bytes()).unwrap())
}

fn check(card: &Value, pinned: &[Jwk], fetched: &[FetchedKeys]) -> SignatureReport {
    verify(card.to_string().as_bytes(), &read_json(card).unwrap(), Some(&source()), pinned, fetched)
}

/// Signs `payload` in RFC 8785 form and attaches the signature to `card`.
fn sign(mut card: Value, payload: &Value, header: Value) -> (Value, Vec<Jwk>) {
    let pair = Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap();
    let protected = URL_SAFE_NO_PAD.encode(header.to_string());
    let payload = URL_SAFE_NO_PAD.encode(serde_json_canonicalizer::to_vec(payload).unwrap());
    let signature = URL_SAFE_NO_PAD.encode(pair.sign(format!("{protected}.{payload}").as_bytes()));
    card["signatures"] = json!([{"protected": protected, "signature": signature}]);
    let key =
        json!({"kty": "OKP", "crv": "Ed25519", "kid": "k", "x": URL_SAFE_NO_PAD.encode(pair.public_key())});
    (card, vec![serde_json::from_value(key).unwrap()])
}

#[test]
fn each_sdks_signature_verifies_until_the_card_is_changed() {
    for (text, expected) in [
        (PYTHON, &[(Verified, "sdk"); 3][..]),
        (include_str!("signed/python-1.1.2.json"), &[(Verified, "sdk-ascii")]),
        (include_str!("signed/python-0.3.26.json"), &[(Verified, "sdk-0.3")]),
        (include_str!("signed/js-1.3.0.json"), &[(Verified, "sdk"), (Untrusted, "sdk-without-schemes")]),
    ] {
        let (cards, keys) = fixture(text);
        assert_eq!(cards.len(), expected.len());
        for (mut card, (status, recipe)) in cards.into_iter().zip(expected) {
            let report = check(&card, &keys, &[]);
            assert_eq!((report.status, report.recipe), (*status, Some(*recipe)), "{report:?}");
            assert_eq!(check(&card, &[], &[]).status, Untrusted);
            card["description"] = json!("Cooks books");
            assert_eq!(check(&card, &keys, &[]).status, Invalid);
        }
    }
}

#[test]
fn the_specifications_recipe_keeps_empty_required_fields() {
    let mut payload = card_with(v1(&[interface("https://ledger.example", "JSONRPC", "1.0")]));
    payload["description"] = json!("");
    payload["skills"] = json!([]);
    let mut card = payload.clone();
    card["capabilities"]["extensions"] = json!([]);
    let (card, keys) = sign(card, &payload, json!({"alg": "EdDSA", "kid": "k"}));
    let report = check(&card, &keys, &[]);
    assert_eq!((report.status, report.recipe, report.key_id.as_deref()), (Verified, Some("spec"), Some("k")));
}

#[test]
fn an_endpoint_or_auth_outside_the_signed_bytes_is_not_verified() {
    let (cards, keys) = fixture(PYTHON);
    let required = &cards[0]["securityRequirements"][0];
    for (key, value, status) in [
        ("url", json!("https://elsewhere.example"), Untrusted),
        ("endpoints", json!({"a2a": "https://elsewhere.example"}), Untrusted),
        ("securityRequirements", json!([required, {}]), Untrusted),
        ("authentication", json!("basic"), Untrusted),
        ("author", json!("Somebody else"), Untrusted),
        ("note", json!("not part of the canonical card"), Verified),
    ] {
        let mut card = cards[0].clone();
        card[key] = value;
        let report = check(&card, &keys, &[]);
        assert_eq!((report.status, report.recipe), (status, Some("sdk")), "{key}");
    }
}

#[test]
fn a_requirement_that_the_sdks_leave_unsigned_is_verified_only_with_a_single_scheme() {
    for (names, status) in [(&["a"][..], Verified), (&["a", "b"], Untrusted)] {
        let mut payload = card_with(v1(&[interface("https://ledger.example", "JSONRPC", "1.0")]));
        payload["capabilities"] = json!({"streaming": true});
        payload["securitySchemes"] = names
            .iter()
            .map(|name| (*name, json!({"httpAuthSecurityScheme": {"scheme": "Bearer"}})))
            .collect();
        let mut card = payload.clone();
        card["securityRequirements"] = names.iter().map(|name| json!({"schemes": {*name: {}}})).collect();
        let (card, keys) = sign(card, &payload, json!({"alg": "EdDSA", "kid": "k"}));
        let report = check(&card, &keys, &[]);
        assert_eq!((report.status, report.recipe), (status, Some("sdk")));
    }
}

#[test]
fn a_fetched_key_is_trusted_only_on_the_agents_own_origin() {
    let elsewhere = json!([{"url": "https://elsewhere.example", "transport": "JSONRPC"}]);
    for (jku, fields, status) in [
        ("https://ledger.example/keys", json!({}), Verified),
        ("https://agent.example/keys", json!({"url": "/a2a"}), Verified),
        ("https://agent.example/keys", json!({}), Untrusted),
        ("https://ledger.example:8443/keys", json!({}), Untrusted),
        ("http://ledger.example/keys", json!({}), Untrusted),
        ("https://ledger.example/keys", json!({"additionalInterfaces": elsewhere}), Untrusted),
    ] {
        let card = card_with(fields);
        let (card, keys) = sign(card.clone(), &card, json!({"alg": "EdDSA", "kid": "k", "jku": jku}));
        let url = Url::parse(jku).unwrap();
        assert_eq!(key_urls(card.to_string().as_bytes()), std::slice::from_ref(&url));
        let report = check(&card, &[], &[FetchedKeys { url, keys }]);
        assert_eq!((report.status, report.recipe), (status, Some("as-received")), "{jku}");
    }
}

#[test]
fn a_pinned_key_does_not_vouch_for_a_host_taken_from_the_source() {
    for url in ["/a2a", "http://0.0.0.0:9"] {
        let card = card_with(json!({"url": url}));
        let (card, keys) = sign(card.clone(), &card, json!({"alg": "EdDSA", "kid": "k"}));
        assert_eq!(check(&card, &keys, &[]).status, Untrusted);
    }
}

#[test]
fn unsuitable_headers_are_invalid() {
    let card = card_with(json!({}));
    for header in [
        json!({"alg": "none", "kid": "k"}),
        json!({"alg": "HS256", "kid": "k"}),
        json!({"alg": "ES256", "kid": "k"}),
        json!({"alg": "EdDSA", "kid": "k", "crit": ["b64"]}),
    ] {
        let (card, keys) = sign(card.clone(), &card, header);
        assert_eq!(check(&card, &keys, &[]).status, Invalid);
    }
}

#[test]
fn one_good_signature_suffices_and_other_entries_are_no_signatures() {
    let (mut cards, keys) = fixture(PYTHON);
    cards[0]["signatures"] = json!([{"protected": "?", "signature": "?"}, cards[0]["signatures"][0]]);
    assert_eq!(check(&cards[0], &keys, &[]).status, Verified);
    let fields = json!({"signatures": [{"sha256": "00"}]});
    assert_eq!(check(&card_with(fields.clone()), &keys, &[]).status, Unsigned);
    assert_warns(&reading(fields), "malformed_signature /signatures/0");
}

#[test]
fn a_key_set_keeps_only_the_public_parts_of_signing_keys() {
    let public = json!({"kty": "OKP", "crv": "Ed25519", "x": "AA"});
    let set = json!({"keys": [
        {"kty": "oct", "k": "AA"}, {"kty": "OKP", "crv": "X25519", "x": "AA"}, {"kty": "RSA", "n": "AA", "e": "AA", "use": "enc"},
        {"kty": "OKP", "crv": "Ed25519", "x": "AA", "d": "private"},
    ]});
    assert_eq!(json!(parse_key_set(set.to_string().as_bytes()).unwrap()), json!([public]));
    assert!(parse_key_set(b"{}").unwrap_err().contains("`keys`"));
}
