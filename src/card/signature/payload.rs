//! The bytes that a signer may have signed: the specification and the SDKs each have their own recipe.

use serde_json::{Number, Value};

use super::model::{CARD_0_3, CARD_1_0, is_empty, project};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recipe {
    AsReceived,
    Spec,
    Sdk,
    SdkAscii,
    Sdk03,
    SdkWithoutSchemes,
}

impl Recipe {
    /// Those that cover most come first.
    pub const ALL: [Self; 6] =
        [Self::AsReceived, Self::Spec, Self::Sdk, Self::SdkAscii, Self::Sdk03, Self::SdkWithoutSchemes];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::AsReceived => "as-received",
            Self::Spec => "spec",
            Self::Sdk => "sdk",
            Self::SdkAscii => "sdk-ascii",
            Self::Sdk03 => "sdk-0.3",
            Self::SdkWithoutSchemes => "sdk-without-schemes",
        }
    }

    /// The part of a card that this recipe signs. The card comes without its `signatures`.
    pub fn content(self, card: &Value) -> Value {
        match self {
            Self::AsReceived => card.clone(),
            Self::Spec => project(card, &CARD_1_0),
            Self::Sdk | Self::SdkAscii => without_empties(project(card, &CARD_1_0)),
            Self::Sdk03 => without_empties(project(card, &CARD_0_3)),
            Self::SdkWithoutSchemes => {
                let mut content = Self::Sdk.content(card);
                content.as_object_mut().and_then(|fields| fields.shift_remove("securitySchemes"));
                content
            }
        }
    }

    pub fn encode(self, content: &Value) -> Option<Vec<u8>> {
        match self {
            // Protocol buffers hold every number as a float.
            Self::SdkAscii => Some(python_json(content, true).into_bytes()),
            Self::Sdk03 => Some(python_json(content, false).into_bytes()),
            _ => serde_json_canonicalizer::to_vec(content).ok(),
        }
    }
}

fn without_empties(value: Value) -> Value {
    match value {
        Value::Array(items) => {
            items.into_iter().map(without_empties).filter(|item| !is_empty(item)).collect()
        }
        Value::Object(fields) => fields
            .into_iter()
            .map(|(key, item)| (key, without_empties(item)))
            .filter(|(_, item)| !is_empty(item))
            .collect(),
        other => other,
    }
}

/// As Python's `json.dumps(value, separators=(",", ":"), sort_keys=True)` writes it.
fn python_json(value: &Value, all_floats: bool) -> String {
    match value {
        Value::String(text) => python_string(text),
        Value::Number(number) if all_floats || number.is_f64() => python_float(number),
        Value::Array(items) => {
            format!(
                "[{}]",
                items.iter().map(|item| python_json(item, all_floats)).collect::<Vec<_>>().join(",")
            )
        }
        Value::Object(fields) => {
            let mut fields: Vec<_> = fields.iter().collect();
            fields.sort_by_key(|(key, _)| *key);
            let field = |(key, item): (&String, _)| {
                format!("{}:{}", python_string(key), python_json(item, all_floats))
            };
            format!("{{{}}}", fields.into_iter().map(field).collect::<Vec<_>>().join(","))
        }
        other => other.to_string(),
    }
}

fn python_string(text: &str) -> String {
    let mut escaped = String::new();
    for unit in Value::from(text).to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte < 0x7F => escaped.push(byte.into()),
            _ => escaped.push_str(&format!("\\u{unit:04x}")),
        }
    }
    escaped
}

/// Rust's debug form has the same digits and thresholds as Python's, but no sign or padding in the exponent.
fn python_float(number: &Number) -> String {
    let text = format!("{:?}", number.as_f64().unwrap_or_default());
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text,
    }
}
