//! A card that was read and not stored.

use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::card::signature::SignatureReport;
use crate::card::{self, AuthKind, AuthRequirement, Dialect, Warning};
use crate::model::Edition;

/// What Callsign makes of a card.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Validation {
    /// The generation in which the card was written.
    #[schema(value_type = String, example = "0.3")]
    pub generation: &'static str,
    #[schema(value_type = Object)]
    pub card: Value,
    pub auth: Vec<AuthKind>,
    pub auth_requirements: Vec<AuthRequirement>,
    /// Judged by the pinned keys alone.
    pub signature: SignatureReport,
    /// Repairs to the original, and what the asked version cannot express.
    pub warnings: Vec<Warning>,
}

impl Validation {
    /// What a conversion loses is no fault of the card, so it is reported only where a version was asked for.
    pub fn new(edition: &Edition, asked: Option<Dialect>) -> Self {
        let rendering = card::render(&edition.card, asked.unwrap_or(Dialect::V1));
        let losses = if asked.is_some() { rendering.warnings } else { Vec::new() };
        Self {
            generation: edition.generation.as_str(),
            card: rendering.card,
            auth: edition.auth.to_vec(),
            auth_requirements: edition.card.auth_requirements(),
            signature: edition.signature().clone(),
            warnings: [edition.warnings.to_vec(), losses].concat(),
        }
    }
}
