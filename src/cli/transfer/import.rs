//! `callsign import`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use futures_util::{StreamExt, stream};
use reqwest::{Method, StatusCode};
use serde_json::{Map, Value, json};

use super::Progress;
use super::input::{self, Content, Item};
use super::record::{Agent, Decision, Record, Source};
use crate::cli::amend::Reach;
use crate::cli::client::{self, Client, Connection};
use crate::cli::output::{self, items, text};
use crate::cli::register::Place;
use crate::model::path_segment;

/// Holds an empty agent's card for a moment. Its lease ends it if the import does not.
const PLACEHOLDER: [(&str, &str); 2] = [("instance", "import-placeholder"), ("ttl", "1m")];

#[derive(clap::Args)]
#[group(id = "import")]
pub struct Args {
    /// Folders of cards, files of JSON Lines or of an MCP registry, lists of URLs, or `-` for standard input
    #[arg(value_name = "FOLDER|FILE", required = true)]
    inputs: Vec<PathBuf>,
    #[command(flatten)]
    place: Place,
    /// How many to import at a time
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..=256))]
    concurrency: u16,
    #[command(flatten)]
    connection: Connection,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        let mut all = Vec::new();
        for path in &self.inputs {
            all.extend(input::read(path)?);
        }
        input::keep_latest_servers(&mut all);
        for Item { place, content } in
            all.extract_if(.., |item| matches!(item.content, Ok(Content::LeftOut(_))))
        {
            if let Ok(Content::LeftOut(reason)) = content {
                output::note(format!("{place}: {reason}"));
            }
        }
        ensure!(!all.is_empty(), "nothing to import: give .json cards, JSON Lines, or a list of URLs");
        let importer = Importer { client: self.connection.open()?.patient(), flags: self.place };
        let (total, mut failed, mut progress) = (all.len(), 0, Progress::new());
        let (rules, all): (Vec<_>, Vec<_>) = all.into_iter().partition(is_rule);
        for Item { place, content } in rules {
            // Without its rules, an agent that is blocked, unlisted or not approved would be served.
            let warnings = importer
                .import(content)
                .await
                .with_context(|| format!("{place} failed, so no agent was imported"))?;
            warnings.iter().for_each(|it| progress.note(&format!("{place}: warning: {it}")));
            progress.step(total);
        }
        // Crawls make up names, so they wait until the agents that bring their own have them.
        let (sources, cards): (Vec<_>, Vec<_>) = all.into_iter().partition(is_source);
        for stage in [cards, sources] {
            let import = async |item: Item| (item.place, importer.import(item.content).await);
            let mut outcomes = stream::iter(stage).map(import).buffer_unordered(self.concurrency.into());
            while let Some((place, outcome)) = outcomes.next().await {
                match outcome {
                    Ok(warnings) => {
                        warnings.iter().for_each(|it| progress.note(&format!("{place}: warning: {it}")))
                    }
                    Err(error) if importer.is_hopeless(&error).await => {
                        return Err(error.context(format!(
                            "stopped after importing {} of {total}",
                            progress.done - failed
                        )));
                    }
                    Err(error) => {
                        failed += 1;
                        progress.note(&format!("{place}: {error:#}"));
                    }
                }
                progress.step(total);
            }
        }
        drop(progress);
        output::line(format!("Imported {} of {total}; {failed} failed.", total - failed))?;
        ensure!(failed == 0, "{failed} of {total} could not be imported");
        Ok(())
    }
}

fn is_rule(item: &Item) -> bool {
    matches!(&item.content, Ok(Content::Exported(record)) if matches!(**record, Record::Namespace(_) | Record::Block { .. }))
}

fn is_source(item: &Item) -> bool {
    match &item.content {
        Ok(Content::Exported(record)) => matches!(**record, Record::Source(_)),
        other => matches!(other, Ok(Content::Url(_))),
    }
}

/// What a crawl had to skip.
fn problems(reply: &Value) -> Vec<String> {
    items(&reply["problems"]).iter().map(text).collect()
}

struct Importer {
    client: Client,
    flags: Place,
}

impl Importer {
    /// Whether everything else would fail as well. One slow crawl or dropped connection does not show that.
    async fn is_hopeless(&self, error: &anyhow::Error) -> bool {
        match error.downcast_ref::<client::Error>().map(client::Error::status) {
            Some(Some(status)) => status == StatusCode::UNAUTHORIZED,
            Some(None) => self.client.send(self.client.request(Method::GET, "/healthz")).await.is_err(),
            None => false,
        }
    }

    /// Returns warnings.
    async fn import(&self, content: Result<Content, String>) -> anyhow::Result<Vec<String>> {
        let client = &self.client;
        match content.map_err(anyhow::Error::msg)? {
            Content::Card(card) => Ok(problems(&client.json(self.flags.push(client, card)).await?)),
            // Under one instance id, a later entry replaces this one also if the server has moved.
            Content::Server { entry, .. } => {
                let request = self.flags.push(client, entry).query(&[("instance", "listed")]);
                Ok(problems(&client.json(request).await?))
            }
            Content::LeftOut(reason) => Ok(vec![reason]),
            Content::Url(url) => {
                Ok(problems(&client.json(self.flags.crawl(client, &url, None, &Reach::default())).await?))
            }
            Content::Exported(record) => {
                ensure!(
                    self.flags.name.is_none(),
                    "--name does not apply to an export, which has its own names"
                );
                match *record {
                    Record::Agent(agent) => self.agent(agent).await,
                    Record::Namespace(record) => self.namespace(record).await,
                    Record::Block { agent, reason } => {
                        let (namespace, name) =
                            agent.split_once('/').context("`agent` is no NAMESPACE/NAME")?;
                        let namespace = self.flags.namespace.as_deref().unwrap_or(namespace);
                        let path =
                            format!("/v1/agents/{}/{}/block", path_segment(namespace), path_segment(name));
                        client
                            .send(client.request(Method::PUT, &path).json(&json!({"reason": reason})))
                            .await?;
                        Ok(Vec::new())
                    }
                    Record::Source(source) => self.source(source).await,
                }
            }
        }
    }

    /// An exported place, with the flags laid over it.
    fn place(
        &self,
        namespace: &str,
        visibility: Option<&String>,
        mut labels: BTreeMap<String, String>,
    ) -> Place {
        labels.extend(self.flags.label.clone());
        Place {
            namespace: Some(self.flags.namespace.as_deref().unwrap_or(namespace).into()),
            name: None,
            label: labels.into_iter().collect(),
            visibility: self.flags.visibility.as_ref().or(visibility).cloned(),
        }
    }

    async fn namespace(&self, record: Map<String, Value>) -> anyhow::Result<Vec<String>> {
        let name = record.get("name").map(text).unwrap_or_default();
        if let Some(other) = self.flags.namespace.as_ref().filter(|other| **other != name) {
            ensure!(
                record.get("review") != Some(&true.into()) || self.is_reviewed(other).await?,
                "{name} is under review and {other} is not, so what waits would be served; \
                 first run `callsign namespace set {other} --review true`"
            );
            return Ok(vec![format!(
                "the record of {name} is left out, and that of {other} holds for its agents"
            )]);
        }
        let request = self.client.request(Method::PUT, &format!("/v1/namespaces/{}", path_segment(&name)));
        self.client.send(request.json(&record)).await?;
        Ok(Vec::new())
    }

    async fn is_reviewed(&self, namespace: &str) -> Result<bool, client::Error> {
        let record = self.client.find(&format!("/v1/namespaces/{}", path_segment(namespace))).await?;
        let listing = self.client.find("/v1/namespaces?limit=1").await?.unwrap_or_default();
        Ok(record.and_then(|it| it["review"].as_bool()).unwrap_or(listing["reviewByDefault"] == true))
    }

    /// Repeats the decisions on claims that the agent still has. Returns a warning if the token may not decide.
    async fn decide(&self, agent: &str, decisions: &[Decision]) -> Result<Option<String>, client::Error> {
        for decision in decisions {
            let request = self.client.request(Method::POST, &format!("/v1/agents/{agent}/review"));
            match self.client.send(request.json(decision)).await {
                Err(error) if error.status() == Some(StatusCode::CONFLICT) => {}
                Err(error) if error.status() == Some(StatusCode::FORBIDDEN) => {
                    return Ok(Some(format!(
                        "only an admin of all namespaces can import the decisions on {agent}"
                    )));
                }
                outcome => drop(outcome?),
            }
        }
        Ok(None)
    }

    async fn agent(&self, agent: Agent) -> anyhow::Result<Vec<String>> {
        let client = &self.client;
        ensure!(
            agent.last_card.is_some() || !agent.instances.is_empty(),
            "it has neither `instances` nor `lastCard`"
        );
        let place = |labels| Place {
            name: Some(agent.name.clone()),
            ..self.place(&agent.namespace, Some(&agent.visibility), labels)
        };
        // The mode goes with each push, so that an agent which is not to be probed never is.
        let mode = agent.settings.get("probe").map(|policy| text(&policy["mode"]));
        let mut outcome = Ok(());
        for instance in agent.instances {
            let import = async {
                let query = [
                    ("instance", Some(instance.id.clone())),
                    ("ttl", instance.ttl),
                    ("source", instance.card_source),
                    ("endpoint", instance.endpoint),
                    ("probe", mode.clone()),
                ];
                let receipt =
                    client.json(place(instance.labels).push(client, instance.card).query(&query)).await?;
                if instance.drained {
                    self.drain(&text(&receipt["id"]), &instance.id).await?;
                }
                Ok::<(), client::Error>(())
            };
            // One instance's failure does not hold back the others.
            let imported = import
                .await
                .map_err(|error| anyhow::Error::new(error).context(format!("instance {}", instance.id)));
            outcome = outcome.and(imported);
        }
        if let Some(card) = agent.last_card {
            let receipt = client.json(place(BTreeMap::new()).push(client, card).query(&PLACEHOLDER)).await?;
            let path =
                format!("/v1/agents/{}/instances/{}", text(&receipt["id"]), text(&receipt["instance"]));
            client.send(client.request(Method::DELETE, &path)).await?;
        }
        let id = format!("{}/{}", self.flags.namespace.as_ref().unwrap_or(&agent.namespace), agent.name);
        let settled = self.set(&id, &agent.settings).await;
        outcome.and(settled.map_err(Into::into))?;
        Ok(Vec::from_iter(self.decide(&id, &agent.decisions).await?))
    }

    async fn source(&self, mut source: Source) -> anyhow::Result<Vec<String>> {
        let client = &self.client;
        if self.flags.visibility.is_some() {
            source.edits.values_mut().for_each(|edit| edit.visibility = None);
        }
        // An agent that was public for a moment can still be read in the change feed, so all start private.
        let is_veiled = source.edits.values().any(|edit| edit.visibility.as_deref() == Some("private"));
        let visibility = if is_veiled { Some("private".into()) } else { source.visibility };
        let place =
            Place { name: source.name, ..self.place(&source.namespace, visibility.as_ref(), source.labels) };
        let reach = Reach { endpoint: source.endpoint, probe: source.probe };
        let crawl =
            |place: &Place| client.send(place.crawl(client, &source.url, source.schedule.as_deref(), &reach));
        let has_mixed_visibility = source.edits.values().any(|edit| edit.visibility.is_some());
        let reply = match crawl(&place).await {
            // It was imported before, and its agents have got their own visibility.
            Err(error) if has_mixed_visibility && error.status() == Some(StatusCode::CONFLICT) => {
                crawl(&Place { visibility: None, ..place }).await?
            }
            reply => reply?,
        };
        let is_new = reply.status() == StatusCode::CREATED;
        let crawled: Value = reply.json().await.map_err(|error| client.unreachable(error))?;

        let mut unedited: BTreeSet<String> = items(&crawled["agents"]).iter().map(text).collect();
        let (mut lost, mut warnings) = (Vec::new(), problems(&crawled));
        for (name, edit) in source.edits {
            let id = format!("{}/{name}", text(&crawled["namespace"]));
            if !unedited.contains(&id) {
                lost.push(id);
                continue;
            }
            if let Some(visibility) = edit.visibility {
                self.set_visibility(&id, &visibility).await?;
                unedited.remove(&id);
            }
            self.set(&id, &edit.settings).await?;
            warnings.extend(self.decide(&id, &edit.decisions).await?);
            for instance in edit.drained {
                match self.drain(&id, &instance).await {
                    Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => lost.push(id.clone()),
                    other => other?,
                }
            }
        }
        // A private agent that is lost may be among the others, under a new name.
        ensure!(
            lost.is_empty(),
            "the source was added, but no longer gives {} as exported: check visibility, settings and draining",
            lost.join(", ")
        );
        if is_veiled && is_new {
            for id in unedited {
                self.set_visibility(&id, "public").await?;
            }
            warnings.push("it has private agents, so those that it finds from now on start private".into());
        }
        Ok(warnings)
    }

    async fn set_visibility(&self, agent: &str, visibility: &str) -> Result<(), client::Error> {
        let request = self.client.request(Method::PATCH, &format!("/v1/agents/{agent}"));
        self.client.send(request.json(&json!({"visibility": visibility}))).await.map(drop)
    }

    async fn set(&self, agent: &str, settings: &Map<String, Value>) -> Result<(), client::Error> {
        if settings.is_empty() {
            return Ok(());
        }
        let request = self.client.request(Method::PATCH, &format!("/v1/agents/{agent}"));
        self.client.send(request.json(settings)).await.map(drop)
    }

    async fn drain(&self, agent: &str, instance: &str) -> Result<(), client::Error> {
        let path = format!("/v1/agents/{agent}/instances/{}/drain", path_segment(instance));
        self.client.send(self.client.request(Method::PUT, &path)).await.map(drop)
    }
}
