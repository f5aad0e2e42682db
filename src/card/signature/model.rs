//! The fields that the 1.0 and 0.3 models know, since a signer drops all others.

use serde_json::{Map, Value};

use crate::card::text::same_key;
use Presence::{Always, Defaulted, Omitted};
use Shape::{Any, Fields, ListOf, MapOf, Scopes};

pub enum Shape {
    Any,
    Fields(&'static [Field]),
    ListOf(&'static Shape),
    MapOf(&'static Shape),
    /// 1.0's `{"list": […]}`, which Go writes as a bare list.
    Scopes,
}

/// What becomes of a field that holds its default value.
pub enum Presence {
    /// Kept: the field is required, or its presence is tracked.
    Always,
    /// Dropped when false or empty.
    Defaulted,
    /// Dropped when it is this text, which is the 0.3 model's default.
    Omitted(&'static str),
}

type Field = (&'static str, Presence, Shape);

const fn always(key: &'static str) -> Field {
    (key, Always, Any)
}

const fn plain(key: &'static str) -> Field {
    (key, Defaulted, Any)
}

const FLOW: Shape = Fields(&[
    always("authorizationUrl"),
    always("deviceAuthorizationUrl"),
    always("tokenUrl"),
    plain("refreshUrl"),
    always("scopes"),
    plain("pkceRequired"),
]);
const FLOWS: Shape = Fields(&[
    ("authorizationCode", Always, FLOW),
    ("clientCredentials", Always, FLOW),
    ("implicit", Always, FLOW),
    ("password", Always, FLOW),
    ("deviceCode", Always, FLOW),
]);
const SCHEME: Shape = Fields(&[
    plain("description"),
    always("location"),
    always("name"),
    always("scheme"),
    plain("bearerFormat"),
    ("flows", Always, FLOWS),
    plain("oauth2MetadataUrl"),
    always("openIdConnectUrl"),
]);
const WRAPPED_SCHEME: Shape = Fields(&[
    ("apiKeySecurityScheme", Always, SCHEME),
    ("httpAuthSecurityScheme", Always, SCHEME),
    ("oauth2SecurityScheme", Always, SCHEME),
    ("openIdConnectSecurityScheme", Always, SCHEME),
    ("mtlsSecurityScheme", Always, SCHEME),
]);
const REQUIREMENTS: Shape = ListOf(&Fields(&[("schemes", Defaulted, MapOf(&Scopes))]));
const PROVIDER: Shape = Fields(&[always("organization"), always("url")]);

pub const CARD_1_0: Shape = Fields(&[
    always("name"),
    always("description"),
    always("version"),
    always("documentationUrl"),
    always("iconUrl"),
    always("defaultInputModes"),
    always("defaultOutputModes"),
    ("provider", Always, PROVIDER),
    (
        "supportedInterfaces",
        Always,
        ListOf(&Fields(&[
            always("url"),
            always("protocolBinding"),
            always("protocolVersion"),
            plain("tenant"),
        ])),
    ),
    (
        "capabilities",
        Always,
        Fields(&[
            always("streaming"),
            always("pushNotifications"),
            always("extendedAgentCard"),
            (
                "extensions",
                Defaulted,
                ListOf(&Fields(&[plain("uri"), plain("description"), plain("required"), always("params")])),
            ),
        ]),
    ),
    ("securitySchemes", Defaulted, MapOf(&WRAPPED_SCHEME)),
    ("securityRequirements", Defaulted, REQUIREMENTS),
    (
        "skills",
        Always,
        ListOf(&Fields(&[
            always("id"),
            always("name"),
            always("description"),
            always("tags"),
            plain("examples"),
            plain("inputModes"),
            plain("outputModes"),
            ("securityRequirements", Defaulted, REQUIREMENTS),
        ])),
    ),
]);

/// A scheme's `type` is absent because each of the model's classes has it as a default.
const FLAT_SCHEME: Shape = Fields(&[
    plain("description"),
    plain("in"),
    plain("name"),
    plain("scheme"),
    plain("bearerFormat"),
    ("flows", Always, FLOWS),
    plain("oauth2MetadataUrl"),
    plain("openIdConnectUrl"),
]);

pub const CARD_0_3: Shape = Fields(&[
    plain("name"),
    plain("description"),
    plain("version"),
    plain("documentationUrl"),
    plain("iconUrl"),
    plain("url"),
    plain("defaultInputModes"),
    plain("defaultOutputModes"),
    ("provider", Always, PROVIDER),
    ("protocolVersion", Omitted("0.3.0"), Any),
    ("preferredTransport", Omitted("JSONRPC"), Any),
    ("additionalInterfaces", Always, ListOf(&Fields(&[plain("url"), plain("transport")]))),
    always("supportsAuthenticatedExtendedCard"),
    (
        "capabilities",
        Always,
        Fields(&[
            always("streaming"),
            always("pushNotifications"),
            always("stateTransitionHistory"),
            (
                "extensions",
                Always,
                ListOf(&Fields(&[plain("uri"), plain("description"), always("required"), plain("params")])),
            ),
        ]),
    ),
    ("securitySchemes", Always, MapOf(&FLAT_SCHEME)),
    plain("security"),
    (
        "skills",
        Always,
        ListOf(&Fields(&[
            plain("id"),
            plain("name"),
            plain("description"),
            plain("tags"),
            plain("examples"),
            plain("inputModes"),
            plain("outputModes"),
            plain("security"),
        ])),
    ),
]);

/// What is left of `value` once a model has parsed it and written it again.
pub fn project(value: &Value, shape: &Shape) -> Value {
    match (shape, value) {
        (Fields(fields), Value::Object(object)) => {
            fields.iter().filter_map(|field| project_field(object, field)).collect()
        }
        (ListOf(shape), Value::Array(items)) => items.iter().map(|item| project(item, shape)).collect(),
        (MapOf(shape), Value::Object(object)) => {
            object.iter().map(|(key, item)| (key, project(item, shape))).collect()
        }
        (Scopes, _) => {
            let list = Some(value.get("list").unwrap_or(value)).filter(|list| !is_empty(list));
            list.map(|list| ("list", list.clone())).into_iter().collect()
        }
        _ => value.clone(),
    }
}

fn project_field(
    object: &Map<String, Value>,
    (key, presence, shape): &Field,
) -> Option<(&'static str, Value)> {
    let written =
        object.get(*key).or_else(|| Some(object.iter().find(|(written, _)| same_key(written, key))?.1))?;
    let value = project(written, shape);
    let is_dropped = match presence {
        Always => value.is_null(),
        Defaulted => is_empty(&value) || value == false,
        Omitted(default) => value.is_null() || value == *default,
    };
    (!is_dropped).then_some((key, value))
}

pub fn is_empty(value: &Value) -> bool {
    value.is_null()
        || value == ""
        || value.as_array().is_some_and(Vec::is_empty)
        || value.as_object().is_some_and(Map::is_empty)
}
