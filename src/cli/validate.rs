//! `callsign validate`, which needs no registry.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use serde_json::json;
use url::Url;

use super::output::{self, Format, items, text};
use super::register::{is_address, read_card};
use crate::card::Dialect;
use crate::card::signature::FetchedKeys;
use crate::discovery::crawl::{Finder, Memo, fetch_keys};
use crate::model::{CardRecord, Edition, sha256};
use crate::views::Validation;
use crate::{egress, server};

#[derive(clap::Args)]
pub struct Args {
    /// A card file (`-` for standard input), or a host, base URL or card URL to fetch it from
    #[arg(value_name = "FILE|URL")]
    card: String,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Print the card converted to 1.0, 0.3 or hybrid. Findings then go to standard error
    #[arg(long, value_name = "VERSION")]
    to: Option<Dialect>,
    /// For a file: where it is served, as a base for its addresses
    #[arg(long, value_name = "URL")]
    source: Option<Url>,
    /// JSON Web Key Sets whose signatures are trusted
    #[arg(long, env = "CALLSIGN_TRUSTED_KEYS", value_name = "FILE", value_delimiter = ',')]
    trusted_keys: Vec<PathBuf>,
    #[command(flatten)]
    format: Format,
    #[command(flatten, next_help_heading = "Fetching a URL")]
    egress: egress::Settings,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        let (bytes, base, keys) = self.fetch().await?;
        let record = Arc::new(CardRecord { digest: sha256(&bytes), base: base.map(Box::new), keys });
        let edition = match Edition::read(record, &bytes, &server::read_key_sets(&self.trusted_keys)?) {
            Ok(edition) => edition,
            Err(refusal) => {
                if self.format.json {
                    output::json(&json!({"code": refusal.code(), "detail": refusal.to_string()}))?;
                }
                bail!("{}: {refusal} [{}]", self.card, refusal.code());
            }
        };
        let result = serde_json::to_value(Validation::new(&edition, self.to))?;
        let warnings = items(&result["warnings"]);
        let mut findings = warnings.iter().map(|warning| output::finding(&self.card, warning));
        if self.format.json {
            output::json(&result)?;
        } else if self.to.is_some() {
            findings.for_each(output::note);
            output::json(&result["card"])?;
        } else {
            findings.try_for_each(output::line)?;
            let card = &edition.card;
            output::line(format!(
                "{}: {} {} (generation {}, skills: {}, auth: {}, signature: {}, warnings: {})",
                self.card,
                card.name,
                card.version,
                edition.generation.as_str(),
                card.skills.len(),
                text(&result["auth"]),
                text(&result["signature"]["status"]),
                warnings.len(),
            ))?;
        }
        anyhow::ensure!(!self.strict || edition.warnings.is_empty(), "--strict allows no warnings");
        Ok(())
    }

    /// For a file, nothing is fetched, not even keys.
    async fn fetch(&self) -> anyhow::Result<(Bytes, Option<Url>, Vec<FetchedKeys>)> {
        if !is_address(&self.card) {
            return Ok((read_card(&self.card)?.into(), self.source.clone(), Vec::new()));
        }
        let client = egress::Client::new(&self.egress, true)?;
        let address = self.card.parse().map_err(anyhow::Error::msg)?;
        let found = Finder::new(client.clone()).find(&address, &mut Memo::default()).await;
        let harvest = found.map_err(|failure| anyhow!("The search {}", failure.quoting()))?;
        let (bytes, base) =
            harvest.into_card().map_err(anyhow::Error::msg).with_context(|| self.card.clone())?;
        let keys = fetch_keys(&client, &bytes).await;
        Ok((bytes, Some(base), keys))
    }
}
