//! `callsign announce`: keeping one running agent registered.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Context;
use reqwest::{Method, StatusCode};
use tokio::sync::watch;
use url::Url;

use super::card::{self, Presence, Served};
use super::{Trouble, source};
use crate::cli::amend::{OverlayFlags, Reach};
use crate::cli::client::{Client, Connection, Error};
use crate::cli::output::{self, items, text};
use crate::cli::register::Place;
use crate::discovery::crawl::{Address, Finder};
use crate::model::{Visibility, check_instance_id, path_segment, period};
use crate::{egress, server};

/// However short the lease, a card may be missing this long before the agent counts as gone.
const LEAST_PATIENCE: Duration = Duration::from_secs(10);
/// However long the lease, a registry that has lost the instance is noticed this soon.
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// For one request. With [`FAREWELL`] it stays within the ten seconds that `docker stop` allows.
const TIMEOUT: Duration = Duration::from_secs(5);
const FAREWELL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[group(id = "announce")]
pub struct Args {
    /// The agent's base URL, or its card's
    #[arg(value_name = "URL")]
    address: String,
    /// The length of the lease
    #[arg(long, default_value = "30s", value_name = "TIME", value_parser = period)]
    ttl: Duration,
    /// The instance's id [default: a new one]
    #[arg(long, value_name = "ID", value_parser = |id: &str| check_instance_id(id).map(|()| id.to_owned()))]
    instance: Option<String>,
    /// How callers reach the agent, as a base for relative and listen-all addresses in its card [default: URL, with
    /// loopback replaced by this machine's address towards the registry]
    #[arg(long, value_name = "URL")]
    source: Option<Url>,
    /// JSON file of the headers and OAuth clients with which the card is fetched
    #[arg(long, env = "CALLSIGN_CREDENTIALS_FILE", value_name = "FILE")]
    credentials_file: Option<PathBuf>,
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    overlay: OverlayFlags,
    #[command(flatten)]
    connection: Connection,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        let stop = server::stop_signal()?;
        let address = self.address.parse::<Address>().map_err(anyhow::Error::msg)?;
        let settings = egress::Settings {
            ca_file: self.connection.ca_file.clone(),
            credentials_file: self.credentials_file,
            ..Default::default()
        };
        let scope = egress::Scope::of_owner(self.place.namespace.as_deref(), self.place.name.as_deref());
        let finder = Finder::new(egress::Client::new(&settings, true)?.scoped(scope));
        let mut sidecar = Sidecar {
            client: self.connection.open()?,
            place: self.place,
            reach: self.reach,
            overlay: self.overlay,
            ttl: self.ttl,
            instance: self
                .instance
                .unwrap_or_else(|| format!("{:016x}", uuid::Uuid::new_v4().as_u64_pair().1)),
            source: self.source,
            agent: None,
            registered: None,
            has_registered: false,
        };
        // A task of its own, so that an agent that hangs never delays a renewal.
        let (sender, cards) = watch::channel(Presence::Missing);
        let follower = tokio::spawn(card::follow(finder, address, self.ttl.max(LEAST_PATIENCE), sender));
        let end = async {
            tokio::select! {
                () = stop => Ok(()),
                error = follower => Err(error?),
            }
        };
        let outcome = sidecar.keep_registered(cards, end).await;
        sidecar.leave().await;
        outcome
    }
}

struct Sidecar {
    client: Client,
    place: Place,
    reach: Reach,
    overlay: OverlayFlags,
    ttl: Duration,
    instance: String,
    source: Option<Url>,
    /// As `namespace/name`, while the registry may hold the instance.
    agent: Option<String>,
    /// The card that the registry holds, unless it has been told of a crash since.
    registered: Option<Served>,
    has_registered: bool,
}

impl Sidecar {
    /// `end` is heeded between requests only: a registration that was cut off could not be taken back.
    async fn keep_registered(
        &mut self,
        mut cards: watch::Receiver<Presence>,
        end: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        let mut end = std::pin::pin!(end);
        let mut trouble = Trouble::default();
        let interval = (self.ttl / 3).min(LONGEST_PAUSE);
        loop {
            let (presence, began) = (cards.borrow_and_update().clone(), Instant::now());
            let pause = match self.step(presence).await {
                Ok(()) => {
                    trouble.end("The registry answers again.");
                    interval
                }
                Err(error) if error.is_passing() => {
                    trouble.report(format!("Trying again: {error}"));
                    // Spread out, so that a fleet does not come back at one instant.
                    interval.min(RETRY_AFTER).mul_f32(0.5 + fastrand::f32() / 2.0)
                }
                Err(error) => return Err(error).context("the registry refuses the agent"),
            };
            tokio::select! {
                biased;
                outcome = &mut end => return outcome,
                Ok(()) = cards.changed() => {}
                () = tokio::time::sleep(pause.saturating_sub(began.elapsed())) => {}
            }
        }
    }

    /// Brings the registry in line with what is known of the agent.
    async fn step(&mut self, presence: Presence) -> Result<(), Error> {
        match presence {
            Presence::Missing => self.deregister(TIMEOUT).await,
            // The lease is kept, since the instance's history would end with it.
            Presence::Crashed if self.registered.is_none() => self.renew().await.map(drop),
            Presence::Crashed => self.report_crash().await,
            Presence::Serving(card) => {
                if self.registered.as_ref() != Some(&card) || !self.renew().await? {
                    self.register(card).await?;
                }
                Ok(())
            }
        }
    }

    /// Returns whether the registry still has the lease.
    async fn renew(&self) -> Result<bool, Error> {
        self.ask(Method::PUT, "lease").await
    }

    async fn report_crash(&mut self) -> Result<(), Error> {
        self.renew().await?;
        self.ask(Method::PUT, "crash").await?;
        output::note(format!(
            "The agent's port is closed. Took the instance {} out of rotation.",
            self.instance
        ));
        self.registered = None;
        Ok(())
    }

    /// Calls a route below the instance. Returns false if the registry answers 404 or 409.
    async fn ask(&self, method: Method, route: &str) -> Result<bool, Error> {
        let Some(path) = self.path() else { return Ok(false) };
        match self.client.json(self.client.request(method, &format!("{path}/{route}")).timeout(TIMEOUT)).await
        {
            Err(error) if matches!(error.status(), Some(StatusCode::NOT_FOUND | StatusCode::CONFLICT)) => {
                Ok(false)
            }
            reply => reply.map(|_| true),
        }
    }

    async fn register(&mut self, card: Served) -> Result<(), Error> {
        let source = self.source_of(&card).await?;
        let ttl = format!("{}ms", self.ttl.as_millis());
        let more = [("instance", self.instance.as_str()), ("ttl", &ttl), ("source", source.as_str())];
        let push = |place: &Place| {
            self.client.json(
                place.push(&self.client, card.bytes.clone()).query(&more).query(&self.reach).timeout(TIMEOUT),
            )
        };
        let receipt = match push(&self.place).await {
            // The visibility was changed since, and that stands.
            Err(error) if self.has_registered && error.status() == Some(StatusCode::CONFLICT) => {
                push(&Place { visibility: None, ..self.place.clone() }).await?
            }
            receipt => receipt?,
        };
        self.has_registered = true;
        // Stated again, it would publish an agent that has since been made private and deleted.
        self.place.visibility.take_if(|visibility| visibility == Visibility::Public.as_str());
        let agent = text(&receipt["id"]);
        // Callers know the agent by this name now, whatever its card is called later.
        self.place.name = agent.split_once('/').map(|(_, name)| name.into());
        if source != card.base {
            output::note(format!(
                "Addresses in the card are read as if it came from {source}; --source changes that."
            ));
        }
        for warning in items(&receipt["warnings"]) {
            output::note(output::finding(card.base.as_str(), warning));
        }
        output::note(format!("Registered {agent} with the instance {}.", self.instance));
        (self.agent, self.registered) = (Some(agent.clone()), None);
        let amended = tokio::time::timeout(TIMEOUT, self.overlay.apply(&self.client, &agent)).await;
        amended
            .map_err(|late| Error::Unreachable { url: self.client.url.clone(), cause: late.to_string() })??;
        self.registered = Some(card);
        Ok(())
    }

    async fn source_of(&self, card: &Served) -> Result<Url, Error> {
        match &self.source {
            Some(source) => Ok(source.clone()),
            None => source::as_others_see(&card.base, &self.client.url).await.map_err(|error| {
                Error::Unreachable {
                    url: self.client.url.clone(),
                    cause: format!("{error} (behind a proxy, give --source)"),
                }
            }),
        }
    }

    async fn deregister(&mut self, timeout: Duration) -> Result<(), Error> {
        let Some(path) = self.path() else { return Ok(()) };
        match self.client.send(self.client.request(Method::DELETE, &path).timeout(timeout)).await {
            Err(error) if error.status() != Some(StatusCode::NOT_FOUND) => return Err(error),
            _ => output::note(format!("Deregistered the instance {}.", self.instance)),
        }
        (self.agent, self.registered) = (None, None);
        Ok(())
    }

    async fn leave(&mut self) {
        if let Err(error) = self.deregister(FAREWELL).await {
            output::note(format!("warning: the instance stays until its lease ends: {error}"));
        }
    }

    fn path(&self) -> Option<String> {
        Some(format!("/v1/agents/{}/instances/{}", self.agent.as_ref()?, path_segment(&self.instance)))
    }
}
