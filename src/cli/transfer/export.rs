//! `callsign export`.

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use futures_util::{StreamExt, stream};
use reqwest::{Method, StatusCode};
use serde_json::Value;

use super::Progress;
use super::record::{Agent, Decision, Instance, Record, SETTINGS, Source};
use super::rules::Rules;
use crate::cli::client::{self, Client, Connection};
use crate::cli::output::{self, items, text};

const AT_ONCE: usize = 16;

/// By id.
type Sources = BTreeMap<String, Source>;

#[derive(clap::Args)]
#[group(id = "export")]
pub struct Args {
    /// [default: standard output]
    file: Option<PathBuf>,
    /// Only this namespace [default: all that the token sees]
    #[arg(long)]
    namespace: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        let exporter = Exporter { client: self.connection.open()?.patient(), namespace: self.namespace };
        let Some(path) = self.file.filter(|path| path != Path::new("-")) else {
            return exporter.export(output::write).await;
        };
        let unwritable = || format!("cannot write {}", path.display());
        // A pipe or a device has to be written to, not replaced.
        if path.exists() && !path.is_file() {
            let mut file = std::fs::File::create(&path).with_context(unwritable)?;
            return exporter.export(|line| writeln!(file, "{line}").with_context(unwritable)).await;
        }
        // An earlier export stays until this one is whole.
        let target = path.canonicalize().or_else(|_| std::path::absolute(&path)).with_context(unwritable)?;
        let draft =
            tempfile::NamedTempFile::new_in(target.parent().unwrap_or(&target)).with_context(unwritable)?;
        let mut file = BufWriter::new(draft.as_file());
        exporter.export(|line| writeln!(file, "{line}").with_context(unwritable)).await?;
        file.flush().and_then(|()| file.get_ref().sync_all()).with_context(unwritable)?;
        drop(file);
        draft.persist(&target).map(drop).with_context(unwritable)
    }
}

struct Exporter {
    client: Client,
    namespace: Option<String>,
}

impl Exporter {
    async fn export(&self, mut write: impl FnMut(&str) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let mut put = |record: Record| write(&output::escaped(&serde_json::to_string(&record)?));
        let (client, only) = (&self.client, self.namespace.as_deref());
        let rules = Rules::read(client, only).await?;
        rules.records().try_for_each(&mut put)?;
        let mut ids = Vec::new();
        for namespace in [only].into_iter().chain(rules.unlisted().filter(|_| only.is_none()).map(Some)) {
            ids.extend(
                client
                    .listing("/v1/agents", &[("namespace", namespace)])
                    .await?
                    .iter()
                    .map(|agent| text(&agent["id"])),
            );
        }
        let mut sources = match client.listing("/v1/sources", &[("namespace", only)]).await {
            Err(error) if error.status() == Some(StatusCode::UNAUTHORIZED) => {
                output::note("warning: without a token, sources and private agents are left out");
                Sources::new()
            }
            listed => listed?
                .into_iter()
                .map(|it| Ok((text(&it["id"]), serde_json::from_value(it)?)))
                .collect::<anyhow::Result<_>>()?,
        };
        let (mut progress, mut count) = (Progress::new(), 0);
        let mut agents = stream::iter(&ids).map(|id| self.agent(id, &rules)).buffered(AT_ONCE);
        while let Some(found) = agents.next().await {
            if let Some((agent, detail)) = found? {
                note_edits(&agent, &detail, rules.visibility(&agent.namespace), &mut sources);
                count += 1;
                if agent.last_card.is_some() || !agent.instances.is_empty() {
                    put(Record::Agent(agent))?;
                }
            }
            progress.step(ids.len());
        }
        let summary = format!("Exported {count} agents and {} sources.", sources.len());
        sources.into_values().try_for_each(|source| put(Record::Source(source)))?;
        progress.note(&summary);
        Ok(())
    }

    /// Its record, and what the registry says of it. `None` if it has been deleted since it was listed.
    async fn agent(&self, id: &str, rules: &Rules) -> anyhow::Result<Option<(Agent, Value)>> {
        let mut outcome = self.read_agent(id, rules).await;
        let is_missing = |outcome: &anyhow::Result<_>| {
            outcome.as_ref().is_err_and(|error| status(error) == Some(StatusCode::NOT_FOUND))
        };
        // It may only have been a card that went, between two requests.
        if is_missing(&outcome) {
            outcome = self.read_agent(id, rules).await;
        }
        if is_missing(&outcome) {
            Ok(None)
        } else {
            outcome.map(Some).with_context(|| format!("cannot export {id}"))
        }
    }

    async fn read_agent(&self, id: &str, rules: &Rules) -> anyhow::Result<(Agent, Value)> {
        let client = &self.client;
        let detail = client.json(client.request(Method::GET, &format!("/v1/agents/{id}"))).await?;
        let mut instances = Vec::new();
        // A crawled instance whose source the caller may not see is exported as a card.
        for instance in items(&detail["instances"]).iter().filter(|instance| instance["source"].is_null()) {
            let path = format!("/v1/agents/{id}/revisions/{}", text(&instance["digest"]));
            let original = client.send(client.request(Method::GET, &path)).await?.bytes().await;
            let card = String::from_utf8(original.map_err(|error| client.unreachable(error))?.into())?;
            instances.push(Instance { card, ..serde_json::from_value(instance.clone())? });
        }
        let (namespace, name) = id.split_once('/').unwrap_or_default();
        let agent = Agent {
            namespace: namespace.into(),
            name: name.into(),
            visibility: text(&detail["visibility"]),
            instances,
            last_card: items(&detail["instances"]).is_empty().then(|| detail["card"].to_string()),
            decisions: if rules.is_reviewed(namespace) { self.decisions(id).await? } else { Vec::new() },
            settings: SETTINGS
                .iter()
                .filter(|&&name| !items(&detail["inherited"]).contains(&name.into()))
                .filter_map(|&name| Some((name.into(), detail.get(name)?.clone())))
                .collect(),
        };
        Ok((agent, detail))
    }

    async fn decisions(&self, id: &str) -> Result<Vec<Decision>, client::Error> {
        let claims = match self.client.find(&format!("/v1/agents/{id}/review")).await {
            // Only the agent's own namespace is told.
            Err(error)
                if matches!(error.status(), Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)) =>
            {
                None
            }
            claims => claims?,
        };
        let decided =
            items(claims.as_ref().map_or(&Value::Null, |it| &it["items"])).iter().filter_map(|own| {
                let decision = [("approved", "approve"), ("rejected", "reject")]
                    .into_iter()
                    .find(|(state, _)| own["state"] == *state)?
                    .1;
                Some(Decision {
                    digest: text(&own["digest"]),
                    decision: decision.into(),
                    reason: own["reason"].as_str().map(Into::into),
                })
            });
        Ok(decided.collect())
    }
}

fn note_edits(agent: &Agent, detail: &Value, usual_visibility: &str, sources: &mut Sources) {
    for instance in items(&detail["instances"]) {
        let Some(source) = instance["source"].as_str().and_then(|id| sources.get_mut(id)) else { continue };
        // Without a visibility of the source's own, that of the namespace would apply.
        if source.visibility.as_deref().unwrap_or(usual_visibility) != agent.visibility {
            source.edits.entry(agent.name.clone()).or_default().visibility = Some(agent.visibility.clone());
        }
        let mut settings = agent.settings.clone();
        if source.probe.is_some() {
            // Without this, the agent would get the source's mode back.
            settings.entry("probe").or_insert(Value::Null);
        }
        if !settings.is_empty() {
            source.edits.entry(agent.name.clone()).or_default().settings = settings;
        }
        if !agent.decisions.is_empty() {
            source.edits.entry(agent.name.clone()).or_default().decisions.clone_from(&agent.decisions);
        }
        if instance["drained"] == true {
            source.edits.entry(agent.name.clone()).or_default().drained.push(text(&instance["id"]));
        }
    }
}

fn status(error: &anyhow::Error) -> Option<StatusCode> {
    error.downcast_ref::<client::Error>()?.status()
}
