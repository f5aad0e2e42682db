//! A caller's right as the API shows it.

use compact_str::CompactString;
use serde::Serialize;
use utoipa::ToSchema;

use crate::model::{Grant, Role};

/// A role in one namespace, or without one in all of them.
#[derive(Serialize, ToSchema)]
#[schema(as = Grant)]
pub struct GrantView {
    role: Role,
    #[schema(value_type = Option<String>)]
    namespace: Option<CompactString>,
}

impl From<&Grant> for GrantView {
    fn from(grant: &Grant) -> Self {
        Self { role: grant.role, namespace: grant.namespace.clone() }
    }
}
