//! What each dialect says, and what it reports as lost.

use super::*;

fn oauth(flows: &[&str]) -> Value {
    let urls = json!({"authorizationUrl": "https://id.example/a", "deviceAuthorizationUrl": "https://id.example/d", "tokenUrl": "https://id.example/t"});
    json!({"type": "oauth2", "flows": flows.iter().map(|flow| (*flow, urls.clone())).collect::<Value>()})
}

#[test]
fn an_old_endpoint_is_given_a_version_that_sdks_have_a_transport_for() {
    let card = reading(json!({"protocolVersion": "0.2.5"})).card;
    assert_eq!(card.interfaces[0].protocol_version, "0.2");
    let hybrid = render(&card, Dialect::Hybrid);
    assert_eq!(hybrid.card["supportedInterfaces"][0]["protocolVersion"], "0.3");
    assert_eq!(hybrid.card["protocolVersion"], "0.3.0");
    assert_eq!(findings(&hybrid.warnings), ["version_raised /supportedInterfaces/0"]);
}

#[test]
fn the_root_url_is_one_that_old_clients_can_call() {
    let card = reading(v1(&[
        interface("https://ledger.example/new", "JSONRPC", "1.0"),
        interface("https://ledger.example/rest", "HTTP+JSON", "0.3"),
        interface("https://ledger.example/old", "JSONRPC", "0.3"),
    ]))
    .card;
    assert_eq!(render(&card, Dialect::Hybrid).card["url"], "https://ledger.example/old");
    let old = render(&card, Dialect::V03);
    assert_eq!(old.card["url"], "https://ledger.example/rest");
    assert!(!old.card.to_string().contains("/new"));
    assert_eq!(findings(&old.warnings), ["not_expressible /supportedInterfaces/0"]);
}

#[test]
fn a_foreign_loopback_address_is_left_out_where_another_exists() {
    let listed = [
        interface("http://localhost:1", "JSONRPC", "0.3"),
        interface("https://ledger.example", "JSONRPC", "1.0"),
    ];
    let rendering = render(&reading(v1(&listed)).card, Dialect::Hybrid);
    assert!(!rendering.card.to_string().contains("localhost"));
    assert_eq!(findings(&rendering.warnings), ["interface_withheld /supportedInterfaces/0"]);
}

#[test]
fn several_flows_become_alternatives_that_keep_their_partners() {
    let schemes = json!({"o": oauth(&["authorizationCode", "deviceCode"]), "m": {"type": "mutualTLS"}});
    let card = reading(json!({"securitySchemes": schemes, "security": [{"o": ["r"], "m": []}]})).card;
    let hybrid = render(&card, Dialect::Hybrid).card;
    assert_eq!(hybrid["security"], json!([{"m": [], "o": ["r"]}, {"m": [], "o_deviceCode": ["r"]}]));
    let device = &hybrid["securitySchemes"]["o_deviceCode"];
    assert_eq!(device["flows"]["deviceCode"]["tokenUrl"], "https://id.example/t");
    assert_eq!(device["flows"], device["oauth2SecurityScheme"]["flows"]);
    assert_eq!(findings(&render(&card, Dialect::V03).warnings), ["not_expressible /securitySchemes/o"]);
}

#[test]
fn splitting_flows_is_bounded() {
    let each = |value: Value| (0..10).map(|n| (format!("o{n}"), value.clone())).collect::<Value>();
    let schemes = each(oauth(&["authorizationCode", "clientCredentials", "password"]));
    let card = reading(json!({"securitySchemes": schemes, "security": [each(json!([]))]})).card;
    let rendering = render(&card, Dialect::V1);
    assert_eq!(rendering.card["securityRequirements"].as_array().unwrap().len(), 64);
    assert_eq!(findings(&rendering.warnings), ["not_expressible /securityRequirements"]);
}
