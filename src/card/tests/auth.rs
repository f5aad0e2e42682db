//! Every spelling of auth, and secrets.

use super::*;

fn kinds(fields: Value) -> String {
    reading(fields).card.auth_kinds().iter().map(|kind| kind.as_str()).collect::<Vec<_>>().join(" ")
}

fn view(fields: Value) -> Value {
    json!(reading(fields).card.auth_requirements())
}

#[test]
fn legacy_names_map_to_kinds_in_every_field() {
    for (names, kind) in [
        (&["none", "public", "No auth required"][..], "none"),
        (&["Bearer", "jwt", "bearer_auth", "bearer_token"], "bearer"),
        (&["api-key", "apiKey", "api_key"], "api-key"),
        (&["OAuth2", "github-oauth"], "oauth2"),
        (&["Basic"], "basic"),
        (&["openIdConnect"], "oidc"),
        (&["mutualTLS"], "mtls"),
        (&["x402", "wallet-signature", "did:web:ledger.example#key", "writeKey", "session-bound"], "other"),
    ] {
        for name in names {
            for fields in [
                json!({"authentication": {"schemes": [name]}}),
                json!({"authentication": {"schemes": [{"type": name}]}}),
                json!({"authentication": {"schemes": [{"scheme": name}]}}),
                json!({"authentication": {"type": name}}),
                json!({"authentication": {"methods": [name]}}),
                json!({"authentication": [{"type": name}]}),
                json!({"authentication": name}),
                json!({"auth": {"type": name}}),
                json!({"auth_schemes": [name]}),
                json!({"auth_type": name}),
                json!({"security": [name]}),
                json!({"security": {"authentication": name}}),
                json!({"securitySchemes": [{"type": name}]}),
                json!({"security_schemes": {"s": {"type": name}}, "security": [{"s": []}]}),
            ] {
                assert_eq!(kinds(fields.clone()), kind, "{fields}");
            }
        }
    }
}

#[test]
fn an_agent_is_open_only_where_its_card_says_so() {
    let bearer = json!({"b": {"type": "http", "scheme": "bearer"}});
    for (fields, expected) in [
        (json!({"authentication": {}}), "none"),
        (json!({"authentication": {"schemes": []}}), "none"),
        (json!({"auth_required": false}), "none"),
        (json!({"security": {"allowedOrigins": ["https://hub.example"]}}), "none"),
        (json!({"securitySchemes": {}, "security": []}), "none"),
        (json!({"authentication": {"schemes": ["bearer", "none"]}}), "none bearer"),
        (json!({"authentication": {"schemes": ["bearer"], "required": false}}), "none bearer"),
        (json!({"securitySchemes": bearer, "security": [{"b": []}, {}]}), "none bearer"),
        (json!({"securitySchemes": bearer}), "bearer"),
        (json!({"securitySchemes": bearer, "security": []}), "bearer"),
        (json!({"securitySchemes": bearer, "authentication": "none"}), "bearer"),
        (json!({"securitySchemes": bearer, "security": [{"b": []}], "securityRequirements": [{}]}), "bearer"),
        (json!({"securitySchemes": bearer, "auth_required": true, "auth_type": "jwt"}), "bearer"),
        (json!({"securitySchemes": {"x": {}}}), "other"),
        (json!({"securitySchemes": {"x": {"type": "http", "scheme": "Digest"}}}), "other"),
        (json!({"auth_required": "true"}), "other"),
        (json!({"metadata": {"authentication": {"schemes": ["bearer"]}}}), "bearer"),
        (json!({"metadata": {"auth": "oauth2"}, "security": []}), "oauth2"),
        (json!({"metadata": {"requires_api_key": true}}), "api-key"),
        (json!({"metadata": {"authRequired": true}}), "other"),
        (json!({"metadata": {"securitySchemes": bearer, "security": [{"b": []}]}}), "bearer"),
        (json!({"metadata": {"security": {"authentication": "jwt"}}}), "bearer"),
        (json!({"metadata": {"auth": {"type": "bearer", "required": false}}}), "none bearer"),
        (json!({"metadata": {"auth": (0..99).map(|n| format!("s{n}")).collect::<Value>()}}), "other"),
        (json!({"metadata": {"auth": "none", "author": "Ada", "security": "high"}}), "none"),
        (json!({"metadata": {"auth": "none"}, "authentication": "bearer"}), "bearer"),
        (json!({"credentials": "ask us"}), "other"),
        (json!({"credentials": {"type": "bearer", "token": "hunter2"}}), "bearer"),
        (json!({"credentials": {"in": "header", "name": "X-Key"}}), "api-key"),
        (json!({"credentials": "none"}), "none"),
        (json!({"credentials": {}}), "none"),
        (json!({"auth": (0..300).map(|n| (n.to_string(), 0)).collect::<Value>()}), "other"),
        (json!({"authentication": {"required": true}}), "other"),
        (json!({"authentication": {"credentials": "ask us"}}), "other"),
        (json!({"authentication": {"apiKey": {"header": "X-Key"}}}), "api-key"),
        (json!({"capabilities": {"authentication": ["oauth2"]}}), "oauth2"),
        (json!({"security": [{"ghost": []}]}), "other"),
        (json!({"security": {"bearer": []}}), "other"),
        (json!({"security": {"requiresToken": true}}), "other"),
        (json!({"url": "https://me:pw@ledger.example"}), "other"),
        (json!({"url": "https://ledger.example?api_key=1"}), "other"),
        (json!({"authentication": {"required": ["bearer"]}}), "bearer"),
        (json!({"auth_required": "api_key"}), "api-key"),
        (json!({"requires_api_key": true}), "api-key"),
        (json!({"requires_api_key": false}), "none"),
        (json!({"capabilities": {"auth_required": true}}), "other"),
        (json!({"capabilities": {"authentication": true}}), "none"),
        (json!({"capabilities": {"securitySchemes": bearer}}), "bearer"),
        (json!({"authentication": [{"type": "bearer"}, {"type": "oauth2", "enabled": false}]}), "bearer"),
        (json!({"authentication": {"schemes": {"bearer": true, "none": false}}}), "bearer"),
        (json!({"authentication": ["bearer", {"type": "basic", "required": false}]}), "bearer basic"),
        (json!({"authentication": [{"type": "basic", "required": false}]}), "none basic"),
        (json!({"authentication": "bearer", "authorization": {"required": false}}), "bearer"),
        (json!({"authentication": {"bearer": {}}}), "bearer"),
        (json!({"authentication": {"description": "Send a bearer token"}}), "other"),
        (json!({"authentication": {"description": "No API key is needed"}}), "none"),
        (json!({"security": {"authentication": "oauth2", "authorization": "none"}}), "oauth2"),
        (json!({"security": {"requireAuth": true}}), "other"),
        (json!({"security": {"hmac": {"header": "X-Sig"}}}), "other"),
        (json!({"security": {"author": "Acme", "tls": {"type": "1.3"}}}), "none"),
        (json!({"security": {"main": bearer["b"]}}), "bearer"),
        (
            json!({"securitySchemes": {"b": bearer["b"], "n": {"type": "none"}}, "auth_required": true}),
            "bearer",
        ),
        (json!({"securitySchemes": [{"b": bearer["b"], "m": {"type": "mutualTLS"}}]}), "bearer mtls"),
        (json!({"securitySchemes": {"s": {"scheme": "jwt"}}}), "bearer"),
        (json!({"securitySchemes": bearer, "security": [{"schemes": ["b"]}]}), "bearer"),
        (json!({"communication": {"authentication": {"type": "bearer"}}}), "bearer"),
        (json!({"endpoints": {"authentication": {"type": "bearer"}}}), "bearer"),
        (json!({"endpoints": {"auth": "/sign-in"}}), "none"),
        (json!({"endpoints": {"a2a": {"url": "https://ledger.example/a2a", "auth": "bearer"}}}), "bearer"),
        (json!({"a2a": {"card": {"securitySchemes": bearer}}}), "bearer"),
        (json!({"url": null, "endpoints": [{"url": "https://ledger.example", "auth": "basic"}]}), "basic"),
    ] {
        assert_eq!(kinds(fields.clone()), expected, "{fields}");
        let card = reading(fields.clone()).card;
        assert_eq!(card.callable_with(&[]), expected.contains("none"), "{fields}");
        for dialect in [Dialect::V1, Dialect::V03, Dialect::Hybrid] {
            let again = read_json(&render(&card, dialect).card).unwrap().card;
            assert_eq!(again.auth_kinds(), card.auth_kinds(), "{fields}");
        }
    }
}

#[test]
fn each_sdks_scheme_gives_the_same_details() {
    let body = json!({"location": "query", "name": "key"});
    for scheme in [
        json!({"type": "apiKey", "in": "query", "name": "key"}),
        json!({"type": "apiKey", "in_": "query", "name": "key"}),
        json!({"apiKeySecurityScheme": body}),
        json!({"api_key_security_scheme": body, "httpAuthSecurityScheme": null}),
        json!({"apiKey": body}),
        json!({"scheme": {"$case": "apiKeySecurityScheme", "value": body}}),
        body.clone(),
    ] {
        let expected =
            json!({"name": "k", "kind": "api-key", "scopes": [], "location": "query", "parameter": "key"});
        assert_eq!(view(json!({"securitySchemes": {"k": scheme}})), json!([{"schemes": [expected]}]));
    }
}

#[test]
fn each_sdks_requirement_keeps_its_scopes() {
    let schemes = json!({"o": {"type": "openIdConnect", "openIdConnectUrl": "https://id.example"}});
    for key in ["security", "securityRequirements"] {
        for entry in [
            json!({"o": ["r"]}),
            json!({"schemes": {"o": ["r"]}}),
            json!({"schemes": {"o": {"list": ["r"]}}}),
        ] {
            assert_eq!(
                view(json!({"securitySchemes": schemes, key: [entry]}))[0]["schemes"][0]["scopes"],
                json!(["r"])
            );
        }
    }
}

#[test]
fn combinations_need_every_kind_and_skills_keep_their_own() {
    let card = reading(json!({
        "securitySchemes": {"m": {"type": "mutualTLS"}, "b": {"type": "http", "scheme": "bearer"}, "p": {"type": "http", "scheme": "basic"}},
        "security": [{"m": [], "b": []}, {"p": []}],
        "skills": [{"id": "void", "security": [{"b": ["admin"]}]}],
    }))
    .card;
    assert!(!card.callable_with(&[AuthKind::Bearer]));
    assert!(card.callable_with(&[AuthKind::Bearer, AuthKind::Mtls]));
    assert!(card.callable_with(&[AuthKind::Basic]));
    assert_eq!(card.skill_auth_requirements(&card.skills[0])[0].schemes[0].scopes, ["admin"]);
}

#[test]
fn public_details_come_out_of_credentials_and_none_is_made_up() {
    let credentials = json!({"tokenUrl": "https://id.example/token", "scopes": {"r": "Read"}}).to_string();
    let fields = json!({"authentication": {"schemes": ["OAuth2"], "credentials": credentials}});
    assert!(!reading(fields.clone()).holds_secret);
    let flow =
        json!({"kind": "clientCredentials", "tokenUrl": "https://id.example/token", "pkceRequired": false});
    assert_eq!(view(fields)[0]["schemes"][0]["flows"], json!([flow]));

    let fields = json!({"auth_type": "apiKey"});
    assert_eq!(
        view(fields.clone())[0]["schemes"],
        json!([{"name": "apiKey", "kind": "api-key", "scopes": []}])
    );
    assert_warns(&reading(fields), "incomplete_auth /auth_type");
}

#[test]
fn a_secret_is_noticed_and_appears_nowhere() {
    let in_credentials = |scheme, credentials: Value| json!({"authentication": {"schemes": [scheme], "credentials": credentials}});
    for fields in [
        in_credentials("Bearer", json!("hunter2")),
        in_credentials("ApiKey", json!(r#"{"in": "header", "name": "X-Key", "value": "hunter2"}"#)),
        in_credentials("ApiKey", json!({"name": "X-Key: hunter2"})),
        in_credentials("OAuth2", json!({"tokenUrl": "https://id.example/token?client_secret=hunter2"})),
        in_credentials("OAuth2", json!("https://id.example/hunter2")),
        in_credentials("none", json!(["hunter2"])),
        json!({"authentication": "Bearer hunter2"}),
        json!({"authentication": {"type": "apiKey", "header": "X-Key: hunter2"}}),
        json!({"auth": [{"type": "bearer", "token": "hunter2"}]}),
        json!({"credentials": "hunter2"}),
        json!({"credentials": {"type": "hunter2", "apiKey": "hunter2"}}),
        json!({"metadata": {"auth": {"type": "bearer", "token": "hunter2"}}}),
        json!({"securitySchemes": {"apiKey": "hunter2"}}),
        json!({"security": [{"b": "hunter2"}], "securitySchemes": {"b": {"type": "http", "scheme": "bearer"}}}),
        json!({"skills": [{"id": "a", "authentication": {"credentials": "hunter2"}}]}),
        json!({"documentationUrl": "https://me:hunter2@ledger.example"}),
    ] {
        let read = reading(fields.clone());
        assert!(read.holds_secret, "{fields}");
        let shown = (render(&read.card, Dialect::Hybrid), diff(&Card::default(), &read.card), &read);
        assert!(!format!("{shown:?}").contains("hunter2"), "{fields}");
    }
}

#[test]
fn kinds_parse_and_serialise_by_the_same_names() {
    for kind in AuthKind::ALL {
        assert_eq!(json!(kind), kind.as_str());
        assert_eq!(kind.as_str().parse(), Ok(kind));
    }
    assert!("token".parse::<AuthKind>().unwrap_err().contains("bearer"));
}

#[test]
fn a_skills_own_scheme_opens_nothing_else_and_two_keys_stay_two() {
    let keys =
        json!([{"type": "apiKey", "header": "X-One"}, {"type": "apiKey", "header": "X-Two"}, "apiKey"]);
    let view = view(json!({"authentication": {"schemes": keys}, "skills": [{"id": "a", "auth": "oauth2"}]}));
    let headers: Vec<_> = view.as_array().unwrap().iter().map(|it| &it["schemes"][0]["parameter"]).collect();
    assert_eq!(headers, ["X-One", "X-Two"]);
}

#[test]
fn a_secret_in_a_query_or_a_schemes_name_is_withheld() {
    for fields in [
        json!({"url": "https://ledger.example/a2a?tenant=1&access_token=hunter2"}),
        json!({"authentication": {"type": "oauth2", "tokenUrl": "https://id.example?client_secret=hunter2"}}),
        json!({"authentication": "token:hunter2"}),
    ] {
        let read = reading(fields.clone());
        assert!(read.holds_secret && !format!("{read:?}").contains("hunter2"), "{fields}");
    }
    let read = reading(json!({"url": "https://ledger.example/a2a?token=x&tenant=a%20b"}));
    assert_eq!(read.card.interfaces[0].url, "https://ledger.example/a2a?tenant=a%20b");
}
