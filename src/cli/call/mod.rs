//! `callsign call`: one message to an agent, through the gateway.

mod transcript;

use anyhow::{Context, anyhow, bail, ensure};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};

use super::client::{Client, Connection};
use super::output;
use crate::model::{DEFAULT_NAMESPACE, LabelSuffix, path_segment};
use crate::protocol::a2a::{
    self, Call, Dialect, Event, Message, Method, Part, Response, Role, State, TaskRequest, Unreadable,
};
use crate::protocol::sse;
use transcript::{Transcript, Turn};

const DIALECT: Dialect = Dialect::Rpc1;

#[derive(clap::Args)]
#[command(override_usage = "callsign call [OPTIONS] <AGENT|--skill SKILL> <TEXT>...")]
pub struct Args {
    /// The agent, as NAMESPACE/NAME or NAME, unless --skill is given; then the message. `-` reads the message from
    /// standard input
    #[arg(required = true, value_name = "AGENT|TEXT")]
    words: Vec<String>,
    /// Call any agent with this skill. Like an agent, it may end in a version, such as @2
    #[arg(long)]
    skill: Option<String>,
    /// The namespace of the skill, or of a bare NAME
    #[arg(long, default_value = DEFAULT_NAMESPACE)]
    namespace: String,
    /// Call only instances with this label
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    label: Vec<(String, String)>,
    /// Continue this task, as when the agent has asked a question
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// Continue this conversation, or begin one under this id [default: the task's]
    #[arg(long, value_name = "ID")]
    context: Option<String>,
    /// A credential that the agent's card declares, such as 'X-API-Key: …'
    #[arg(long, short = 'H', value_name = "NAME: VALUE", value_parser = header)]
    header: Vec<(HeaderName, HeaderValue)>,
    /// Print each event as a line of A2A 1.0, for scripts
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        let (path, words) = self.path_and_words();
        let text = match words {
            [dash] if dash == "-" => {
                std::io::read_to_string(std::io::stdin()).context("cannot read standard input")?
            }
            words => words.join(" "),
        };
        ensure!(!text.trim().is_empty(), "give a message after the agent or the skill");
        let headers = HeaderMap::from_iter(self.header);
        let gateway = Gateway { client: self.connection.open()?, path, headers };

        let mut message = Message::new(Role::User, vec![Part::text(&text)]);
        message.context_id = match (self.context, &self.task) {
            // Agents on the 0.3 SDK do not infer the context from the task.
            (None, Some(task)) => gateway.context_of(task).await?,
            (context, _) => context,
        };
        message.task_id = self.task;

        let mut transcript = Transcript::new(self.json);
        let streamed = gateway.stream(message, &mut transcript).await;
        conclude(transcript.finish()?, streamed)
    }

    /// The gateway's path for the agent or the skill, and the words of the message.
    fn path_and_words(&self) -> (String, &[String]) {
        let (kind, (namespace, name), words) = match (&self.skill, &self.words[0]) {
            (Some(skill), _) => ("skills", (&*self.namespace, &**skill), &self.words[..]),
            (None, agent) => {
                ("agents", agent.split_once('/').unwrap_or((&self.namespace, agent)), &self.words[1..])
            }
        };
        let labels =
            String::from_iter(self.label.iter().map(|(key, value)| LabelSuffix(key, value).to_string()));
        (format!("/gateway/{kind}/{}/{}{labels}", path_segment(namespace), path_segment(name)), words)
    }
}

/// Says how to go on, and fails unless the agent has answered or asked back.
fn conclude(turn: Option<Turn>, streamed: anyhow::Result<()>) -> anyhow::Result<()> {
    let Some(Turn { task, state }) = turn else { return streamed };
    streamed.with_context(|| format!("the stream of task {task} broke off"))?;
    match state {
        State::Completed => {}
        State::InputRequired => output::note(format!("To answer, call again with --task {task}")),
        State::AuthRequired => {
            output::note(format!("Once you have authorised it, call again with --task {task}"))
        }
        state => bail!("the task's state is `{}`", state.as_str()),
    }
    Ok(())
}

/// One agent's or skill's URL.
struct Gateway {
    client: Client,
    path: String,
    headers: HeaderMap,
}

impl Gateway {
    async fn post(&self, call: &Call) -> anyhow::Result<reqwest::Response> {
        let request = (self.client.untimed(reqwest::Method::POST, &self.path).headers(self.headers.clone()))
            .header(CONTENT_TYPE, "application/json")
            .header(a2a::VERSION_HEADER, DIALECT.version().as_str())
            .body(call.write(DIALECT, None, "1").body);
        Ok(self.client.send_to_gateway(request).await?)
    }

    async fn read(&self, method: Method, reply: reqwest::Response) -> anyhow::Result<Response> {
        let body = reply.bytes().await.map_err(|error| self.client.unreachable(error))?;
        Response::read(method, DIALECT, 200, &body).map_err(explain)
    }

    async fn context_of(&self, task: &str) -> anyhow::Result<Option<String>> {
        let call = Call::GetTask(TaskRequest { history_length: Some(0), ..TaskRequest::new(task) });
        match self.read(call.method(), self.post(&call).await?).await? {
            Response::Task(task) => Ok(task.context_id),
            _ => Err(explain(Unreadable::NotA2a)),
        }
    }

    async fn stream(&self, message: Message, transcript: &mut Transcript) -> anyhow::Result<()> {
        let mut reply = self.post(&Call::Stream(message.into())).await?;
        if !reply.headers().get(CONTENT_TYPE).is_some_and(|it| sse::is_media_type(it.as_bytes())) {
            // The gateway answers a stream with plain JSON only to refuse it.
            self.read(Method::Stream, reply).await?;
            return Err(explain(Unreadable::NotA2a));
        }
        // The gateway has limited the size of events already.
        let mut events = sse::Decoder::new(usize::MAX);
        while let Some(mut chunk) = reply.chunk().await.map_err(|error| self.client.unreachable(error))? {
            while let Some(event) = events.next(&mut chunk)? {
                transcript.push(Event::read(DIALECT, &event).map_err(explain)?)?;
            }
            transcript.flush()?;
        }
        Ok(())
    }
}

fn explain(unreadable: Unreadable) -> anyhow::Error {
    match unreadable {
        Unreadable::Error(error) => error.into(),
        Unreadable::NotA2a | Unreadable::NotJson => anyhow!("the registry's reply is not A2A; check --url"),
        Unreadable::TooMany(limit) => {
            anyhow!("the reply has more than {limit} parts, artifacts and messages")
        }
    }
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write it like env=prod")
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let parsed = |(name, value): (&str, &str)| name.trim().parse().ok().zip(value.trim().parse().ok());
    text.split_once(':').and_then(parsed).ok_or("write it like 'X-API-Key: secret'")
}
