//! `callsign validate`, which needs a registry only for `--against`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use reqwest::Method;
use serde_json::json;
use url::Url;

use super::client::{Client, RegistryFlags};
use super::output::{self, Format, items, text};
use super::register::{is_address, read_card};
use crate::card::signature::FetchedKeys;
use crate::card::{self, Card, Dialect, Diff, Interface};
use crate::discovery::crawl::{Finder, Memo, fetch_keys};
use crate::model::{AgentId, CardRecord, Edition, sha256};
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
    /// Print what differs from this agent's registered card, and fail if that breaks callers
    #[arg(long, value_name = "AGENT", conflicts_with = "to")]
    against: Option<AgentId>,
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
    #[command(flatten, next_help_heading = "Registry, for --against")]
    registry: RegistryFlags,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        let (bytes, base, keys) = self.fetch().await?;
        let record =
            Arc::new(CardRecord { digest: sha256(&bytes), base: base.map(Box::new), keys: keys.into() });
        let edition = match Edition::read(record, &bytes, &server::read_key_sets(&self.trusted_keys)?) {
            Ok(edition) => edition,
            Err(refusal) => {
                if self.format.json {
                    output::json(&json!({"code": refusal.code(), "detail": refusal.to_string()}))?;
                }
                bail!("{}: {refusal} [{}]", self.card, refusal.code());
            }
        };
        let mut result = serde_json::to_value(Validation::new(&edition, self.to))?;
        let mut comparison = None;
        if let Some(agent) = &self.against {
            let registered =
                registered_card(&self.registry.open(self.egress.ca_file.clone())?, agent).await?;
            let diff = card::diff(&at_addresses_of(registered, &edition.card), &edition.card);
            result["diff"] = serde_json::to_value(&diff)?;
            comparison = Some((agent, diff));
        }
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
        if let Some((agent, diff)) = comparison {
            if !self.format.json {
                print_diff(agent, &diff)?;
            }
            anyhow::ensure!(!diff.breaking, "the card breaks callers of {agent}");
        }
        anyhow::ensure!(!self.strict || edition.warnings.is_empty(), "--strict allows no warnings");
        Ok(())
    }

    /// For a file, nothing is fetched, not even keys.
    async fn fetch(&self) -> anyhow::Result<(Bytes, Option<Url>, Vec<FetchedKeys>)> {
        if !is_address(&self.card) {
            return Ok((read_card(&self.card)?.into(), self.source.clone(), Vec::new()));
        }
        let client = egress::Client::new(&self.egress, true)?.scoped(egress::Scope::of_owner(None, None));
        let address = self.card.parse().map_err(anyhow::Error::msg)?;
        let found = Finder::new(client.clone()).find(&address, &mut Memo::default()).await;
        let harvest = found.map_err(|failure| anyhow!("The search {}", failure.quoting()))?;
        let (bytes, base) =
            harvest.into_card().map_err(anyhow::Error::msg).with_context(|| self.card.clone())?;
        let keys = fetch_keys(&client, &bytes).await;
        Ok((bytes, Some(base), keys))
    }
}

/// The card that the agent shows, as its author wrote it: without the overlay and repairs, which no file has.
async fn registered_card(client: &Client, agent: &AgentId) -> anyhow::Result<Card> {
    let get = |path: String| client.request(Method::GET, &format!("/v1/agents/{agent}{path}"));
    let detail = client.json(get(String::new())).await?;
    let shown =
        items(&detail["instances"]).iter().filter(|instance| instance["version"] == detail["version"]);
    let digest = match shown.max_by_key(|instance| instance["registeredAt"].as_str()) {
        Some(instance) => text(&instance["digest"]),
        None => text(&client.json(get("/revisions".into())).await?["items"][0]["digest"]),
    };
    let original = client.send(get(format!("/revisions/{digest}"))).await?;
    let bytes = original.bytes().await.map_err(|error| client.unreachable(error))?;
    // Addresses are not compared, so any base completes a relative one.
    let reading = card::read(&bytes, Some(&Url::parse(&client.url)?));
    Ok(reading.map_err(|refusal| anyhow!("the registered card of {agent}: {refusal}"))?.card)
}

/// Each replica has an address of its own, which callers get from the registry. So another address is no change.
fn at_addresses_of(mut registered: Card, new: &Card) -> Card {
    let is_alike = |a: &Interface, b: &Interface| {
        (&a.binding, &a.protocol_version, &a.tenant) == (&b.binding, &b.protocol_version, &b.tenant)
    };
    let mut unmatched = Vec::from_iter(&new.interfaces);
    for interface in &mut registered.interfaces {
        let twin =
            unmatched.iter().position(|other| is_alike(interface, other)).map(|at| unmatched.remove(at));
        if let Some(twin) = twin.or_else(|| new.interfaces.iter().find(|other| is_alike(interface, other))) {
            interface.url.clone_from(&twin.url);
        }
    }
    registered
}

fn print_diff(agent: &AgentId, diff: &Diff) -> anyhow::Result<()> {
    for change in &diff.changes {
        let kind = if change.breaking { "breaking" } else { "compatible" };
        output::line(format!("{kind}: {} (at {})", change.summary, change.pointer))?;
    }
    for warning in &diff.warnings {
        output::line(format!("warning: {}", warning.message))?;
    }
    let breaking = diff.changes.iter().filter(|change| change.breaking).count();
    output::line(format!("Against {agent}: changes: {}, breaking: {breaking}", diff.changes.len()))
}
