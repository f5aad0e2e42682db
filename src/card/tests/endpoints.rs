//! Addresses, bindings and protocol versions.

use super::*;

const URL: &str = "https://ledger.example/a2a";

fn urls(read: &Reading) -> Vec<&str> {
    read.card.interfaces.iter().map(|interface| interface.url.as_str()).collect()
}

#[test]
fn an_address_is_found_wherever_cards_put_it() {
    let health = "https://ledger.example/health";
    for (mut fields, pointer) in [
        (json!({"endpoint": URL}), "/endpoint"),
        (json!({"endpoint": {"url": URL}}), "/endpoint/url"),
        (json!({"apiEndpoint": URL}), "/apiEndpoint"),
        (json!({"rpc_url": URL}), "/rpc_url"),
        (json!({"agent_url": URL}), "/agent_url"),
        (json!({"a2a_url_template": URL}), "/a2a_url_template"),
        (
            json!({"endpoints": {"health": health, "mcp": "https://ledger.example/mcp", "a2a": URL}}),
            "/endpoints/a2a",
        ),
        (json!({"endpoints": {"health": health, "tasks": {"url": URL}}}), "/endpoints/tasks/url"),
        (json!({"interfaces": [{"type": "sms"}, {"type": "rest", "url": URL}]}), "/interfaces/1/url"),
        (
            json!({"services": [{"name": "web", "endpoint": health}, {"name": "A2A", "endpoint": URL}]}),
            "/services/1/endpoint",
        ),
        (
            json!({"communication": {"endpoints": [{"type": "http", "url": URL}]}}),
            "/communication/endpoints/0/url",
        ),
        (json!({"apis": {"discovery_endpoint": health, "message_endpoint": URL}}), "/apis/message_endpoint"),
        (json!({"endpoints": [health, URL]}), "/endpoints/1"),
        (json!({"endpoints": {"a2a": {"jsonrpc": URL}}}), "/endpoints/a2a/jsonrpc"),
        (json!({"services": [{"name": "Document summary", "endpoint": URL}]}), "/services/0/endpoint"),
    ] {
        fields["url"] = json!("");
        let read = reading(fields);
        assert_eq!(urls(&read), [URL]);
        assert_warns(&read, &format!("misplaced_field {pointer}"));
    }
}

#[test]
fn the_standard_field_comes_first_and_only_a2a_addresses_join_it() {
    let endpoints = json!({"chat": "https://ledger.example/chat", "a2a": "https://ledger.example/rpc"});
    assert_eq!(urls(&reading(json!({"endpoints": endpoints}))), [URL, "https://ledger.example/rpc"]);
}

#[test]
fn no_address_is_invented() {
    let unusable = [
        "",
        "{BASE_URL}/a2a",
        "https://YOUR_HOST/a2a",
        "http://0.0.0.0:{{PORT}}/",
        "REPLACE_ME",
        "TBD",
        "N/A",
        "n/a",
        "jsonrpc/2.0",
        "ledger.example/a2a",
        "javascript:alert(1)",
        "file:///etc/hosts",
        "wss://ledger.example",
        "/home/me/inbox",
        "https://ledger.example/\na",
    ];
    let cards = unusable.map(|url| json!({"url": url})).into_iter().chain([
        json!({"url": null, "port": 8080}),
        json!({"url": null, "endpoints": {"privacy": "https://ledger.example/p", "a2a_registry": URL}}),
        json!({"url": null, "services": [{"name": "A2A docs", "endpoint": URL}]}),
        json!({"url": null, "endpoints": {"health": "https://ledger.example/health"}}),
    ]);
    for fields in cards {
        assert_eq!(
            read_json(&card_with(fields.clone())).map_err(|refusal| refusal.code()),
            Err("no_endpoint"),
            "{fields}"
        );
    }
    let refusal = read(card_with(json!({"url": "/rpc"})).to_string().as_bytes(), None).unwrap_err();
    assert!(refusal.to_string().contains("relative"));
}

#[test]
fn addresses_are_completed_or_doubted() {
    for (written, url, code) in [
        ("/rpc", "https://agent.example/rpc", "relative_address"),
        ("../rpc", "https://agent.example/rpc", "relative_address"),
        ("http://0.0.0.0:9/a", "http://agent.example:9/a", "listen_address"),
        ("http://[::]:9/a", "http://agent.example:9/a", "listen_address"),
        ("https://me:hunter2@ledger.example/a2a", URL, "possible_secret"),
    ] {
        let read = reading(json!({"url": written}));
        assert_eq!(urls(&read), [url]);
        assert_warns(&read, &format!("{code} /url"));
    }
    for url in [
        "https://github.com/acme/ledger",
        "https://ledger.example/agent.json",
        "https://ledger.example/mcp",
        "https://api.example.com",
        "http://ledger:8080",
        "http://10.0.0.7",
        "http://Ledger.example",
    ] {
        let read = reading(json!({"url": url}));
        assert_eq!(urls(&read), [url]);
        assert_warns(&read, "suspect_address /url");
    }
}

#[test]
fn loopback_is_foreign_only_in_a_card_from_another_host() {
    let local = Url::parse("http://127.0.0.1:1/").unwrap();
    for url in [
        "http://localhost:1",
        "http://a.LOCALHOST.:1",
        "http://127.1:1",
        "http://[::1]",
        "http://[::ffff:127.0.0.1]",
        "127.0.0.1:1",
    ] {
        let bytes = card_with(json!({"url": url, "preferredTransport": "GRPC"})).to_string();
        for (from, foreign) in [(Some(&source()), true), (Some(&local), false), (None, false)] {
            let read = read(bytes.as_bytes(), from).unwrap();
            assert_eq!(urls(&read), [url]);
            assert_eq!(read.card.interfaces[0].foreign_loopback, foreign, "{url}");
            assert_eq!(read.warnings.len(), usize::from(foreign));
        }
    }
}

#[test]
fn bindings_are_read_in_every_spelling() {
    for (spellings, binding) in [
        (&["JSONRPC", "json-rpc", "jsonrpc-https", "json-rpc-2.0"][..], "JSONRPC"),
        (&["REST", "http+json", "HTTP"], "HTTP+JSON"),
        (&["gRPC"], "GRPC"),
        (&["MCP-STREAMABLE-HTTP", "streamable-http", "http+mcp-card"], "MCP"),
        (&["websocket"], "websocket"),
        (&["https://ledger.example/jsonrpc-over-mail"], "https://ledger.example/jsonrpc-over-mail"),
    ] {
        for spelling in spellings {
            assert_eq!(Binding::parse(spelling).as_str(), binding);
        }
    }
}

#[test]
fn the_protocol_version_is_found_and_a_doubtful_one_is_reported() {
    for (key, value, version, code) in [
        ("protocol_version", json!("0.3.0"), "0.3", "key_spelling"),
        ("a2a_version", json!("0.2.1"), "0.2", "misplaced_field"),
        ("protocolVersions", json!(["0.3"]), "0.3", "misplaced_field"),
        ("protocolVersion", json!("1.0.1"), "1.0", "protocol_version"),
        ("agent_protocol_version", json!("a2a-2025-06"), "0.2", "protocol_version"),
    ] {
        let mut fields = json!({"protocolVersion": null});
        fields[key] = value;
        let read = reading(fields);
        assert_eq!(read.card.interfaces[0].protocol_version, version);
        assert_warns(&read, &format!("{code} /{key}"));
    }
}

#[test]
fn a_hybrid_adds_only_the_legacy_interfaces_that_are_not_listed() {
    let listed = [interface("https://ledger.example/v1", "HTTP+JSON", "1.0")];
    let read = reading(json!({"supportedInterfaces": listed}));
    assert_eq!(urls(&read), ["https://ledger.example/v1", URL]);
    assert_warns(&read, "unlisted_endpoint /url");
    let read = reading(
        json!({"supportedInterfaces": [interface(URL, "HTTP+JSON", "1.0")], "protocolVersion": null}),
    );
    assert_eq!(urls(&read), [URL]);
}

#[test]
fn a_stray_address_keeps_its_binding_and_invents_none() {
    let bindings = |fields: Value| -> Vec<String> {
        reading(fields).card.interfaces.iter().map(|it| it.binding.as_str().into()).collect()
    };
    let (rest, grpc) = (interface(URL, "HTTP+JSON", "1.0"), interface("ledger.example:443", "GRPC", "1.0"));
    for fields in [
        json!({"url": null, "supportedInterfaces": [rest], "endpoints": {"a2a": format!("{URL}/")}}),
        json!({"url": null, "supportedInterfaces": [], "supported_interfaces": [rest]}),
        json!({"url": null, "endpoint": URL, "preferredTransport": "HTTP+JSON"}),
    ] {
        assert_eq!(bindings(fields.clone()), ["HTTP+JSON"], "{fields}");
    }
    assert_eq!(bindings(json!({"url": null, "interfaces": [rest, grpc]})), ["HTTP+JSON", "GRPC"]);
}
