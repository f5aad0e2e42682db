//! The parameters and bodies that several routes take, as the OpenAPI document describes them.

use std::borrow::Cow;

use serde_json::json;
use url::Url;
use utoipa::openapi::path::{Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::{ObjectBuilder, RefOr, Required, Schema};
use utoipa::{IntoParams, PartialSchema, ToSchema};

use crate::app::FilterName;
use crate::card::AuthKind;
use crate::http::Params;
use crate::model::{Kind, Problem};

/// A card as a body, which no schema can hold to one generation.
pub struct CardBody;

impl ToSchema for CardBody {
    fn name() -> Cow<'static, str> {
        "AgentCard".into()
    }
}

impl PartialSchema for CardBody {
    fn schema() -> RefOr<Schema> {
        let interface = json!({"url": "https://orders.example/a2a", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"});
        let example = json!({
            "name": "Order Desk",
            "description": "Looks up orders and their delivery.",
            "version": "1.4.0",
            "supportedInterfaces": [interface],
            "capabilities": {},
            "defaultInputModes": ["text/plain"],
            "defaultOutputModes": ["text/plain"],
            "skills": [{"id": "query_order", "name": "Query order", "description": "Finds an order.", "tags": ["orders"]}],
        });
        ObjectBuilder::new().description(Some("An agent card of any generation")).examples([example]).into()
    }
}

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
#[expect(dead_code, reason = "it only describes parameters")]
pub struct AgentPath {
    #[param(example = "default")]
    namespace: String,
    #[param(example = "order-desk")]
    name: String,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
#[expect(dead_code, reason = "it only describes parameters")]
pub struct InstancePath {
    #[param(example = "default")]
    namespace: String,
    #[param(example = "order-desk")]
    name: String,
    instance: String,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query, rename_all = "camelCase")]
#[expect(dead_code, reason = "it only describes parameters")]
pub struct TextQuery {
    /// A task, in plain words. It is never read as syntax
    #[param(max_length = 4000)]
    q: Option<String>,
    /// In place of the default cut-off
    #[param(minimum = 0, maximum = 1)]
    min_score: Option<f32>,
    /// Leaves out results with a lower `confidence`
    #[param(minimum = 0, maximum = 1)]
    min_confidence: Option<f32>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes parameters")]
pub struct Paging {
    /// 200 by default
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
    /// The `nextCursor` of the page before
    cursor: Option<String>,
}

impl Paging {
    /// The cursor, which is empty for the first page, and the limit. It refuses any parameter that is left.
    pub fn read(mut params: Params) -> Result<(String, usize), Problem> {
        let paging = (params.get("cursor")?.unwrap_or_default(), params.limit(200, 1000)?);
        params.finish().map(|()| paging)
    }
}

/// The catalog's filters, as query parameters.
pub struct Filters;

impl IntoParams for Filters {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let parameter = |name: &FilterName| {
            let schema = match name {
                FilterName::Skill
                | FilterName::Tag
                | FilterName::Namespace
                | FilterName::Label
                | FilterName::Capability
                | FilterName::Credentials
                | FilterName::Health => <Vec<String>>::schema(),
                FilterName::Kind => Kind::schema(),
                FilterName::Auth => AuthKind::schema(),
                FilterName::Verified => bool::schema(),
                _ => String::schema(),
            };
            let query = ParameterBuilder::new().parameter_in(ParameterIn::Query).required(Required::False);
            query.name(name.as_str()).description(Some(name.help())).schema(Some(schema)).build()
        };
        FilterName::ALL.iter().map(parameter).collect()
    }
}

/// Reads the parameter `source`.
pub fn source_url(text: &str) -> Result<Url, &'static str> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none()
    };
    Url::parse(text).ok().filter(is_plain).ok_or("use a full http or https URL, without credentials")
}
