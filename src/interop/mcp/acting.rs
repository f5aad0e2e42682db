//! The tools that call agents and MCP servers through the gateway.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use rmcp::RoleServer;
use rmcp::model::{CallToolResult, ProgressNotificationParam};
use rmcp::service::RequestContext;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::arguments::Given;
use super::task_result;
use crate::app::{Address, App, Body, CallerHeaders, Failure, GatewayReply, GatewayRequest};
use crate::interop::answers::{Arguments, clip};
use crate::model::{AgentId, Caller, Code, Problem};
use crate::protocol::a2a::{
    Call, Configuration, ErrorKind, Event, Message, Part, Response, Role, SendRequest, State, Task,
    TaskRequest, Version,
};

/// Below the minute after which MCP clients give up by default.
pub const DEFAULT_WAIT: Duration = Duration::from_secs(45);
/// Progress is reported at least this often, which keeps a client's timeout from running out.
const HEARTBEAT: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// One call of one of these tools.
pub struct Action<'a> {
    app: &'a App,
    caller: &'a Arc<Caller>,
    context: &'a RequestContext<RoleServer>,
    headers: CallerHeaders,
    reports: u32,
}

impl<'a> Action<'a> {
    pub fn new(app: &'a App, caller: &'a Arc<Caller>, context: &'a RequestContext<RoleServer>) -> Self {
        let mut headers = CallerHeaders::default();
        let sent =
            context.extensions.get::<http::request::Parts>().into_iter().flat_map(|request| &request.headers);
        sent.for_each(|(name, value)| headers.add(name.as_str(), value.as_bytes()));
        for (name, value) in
            [("baggage", context.meta.get_baggage()), ("traceparent", context.meta.get_traceparent())]
        {
            value.into_iter().for_each(|value| headers.add(name, value.as_bytes()));
        }
        // A model chooses the agent, so the client's own credentials are for none of them.
        Self { app, caller, context, headers: headers.without_credentials(), reports: 0 }
    }

    pub async fn call_agent(mut self, arguments: Arguments) -> Result<CallToolResult, Failure> {
        let known = ["id", "namespace", "skill", "message", "data", "taskId", "contextId", "wait"];
        let mut given = Given::new(arguments, &known)?;
        let (address, deadline) =
            (self.address(&given)?, Instant::now() + given.wait()?.unwrap_or(DEFAULT_WAIT));
        let data = given.object("data")?;
        let text = match data {
            Some(_) => given.text("message")?,
            None => Some(given.required("message", "what the agent is to do, in plain words")?),
        };
        let parts = text.map(Part::text).into_iter().chain(data.as_ref().map(Part::data)).collect();
        let (task_id, context_id) =
            (given.text("taskId")?.map(Into::into), given.text("contextId")?.map(Into::into));
        let request = SendRequest {
            message: Message { task_id, context_id, ..Message::new(Role::User, parts) },
            // So that there is a task's id to hand back when the wait is up.
            configuration: Configuration { return_immediately: true, ..Configuration::default() },
            ..SendRequest::default()
        };
        let GatewayReply { agent, deprecation, body, .. } =
            self.relay(address, Call::Stream(request)).await?;
        let answer = self.follow(body, deadline).await?;
        let notice = deprecation.map(|it| it.notice(&agent, crate::model::now()));
        Ok(task_result::render(&agent, answer, notice))
    }

    /// With `cancels`, asks the agent to stop first.
    pub async fn get_task(mut self, arguments: Arguments, cancels: bool) -> Result<CallToolResult, Failure> {
        let given = Given::new(arguments, &["id", "taskId", "wait"])?;
        let (id, deadline) = (given.id()?, Instant::now() + given.wait()?.unwrap_or_default());
        let request =
            TaskRequest::new(given.required("taskId", "the one that call_agent returned, unchanged")?);
        let first = if cancels { Call::CancelTask(request.clone()) } else { Call::GetTask(request.clone()) };
        let (mut task, mut pause) = (self.task(&id, first).await?, FIRST_PAUSE);
        while task.status.state.is_active() && Instant::now() < deadline {
            self.report(Some(&task)).await;
            sleep_until(deadline.min(Instant::now() + pause)).await;
            pause = LONGEST_PAUSE.min(pause * 2);
            task = self.task(&id, Call::GetTask(request.clone())).await?;
        }
        Ok(task_result::render(&id, Event::Task(task), None))
    }

    pub async fn call_tool(mut self, arguments: Arguments) -> Result<CallToolResult, Failure> {
        let mut given = Given::new(arguments, &["id", "tool", "arguments"])?;
        let (id, arguments) = (given.id()?, given.object("arguments")?.unwrap_or_default());
        let tool = given
            .required("tool", "the name of one of the server's tools, which get_agent lists as its skills")?;
        let (app, caller, headers) = (self.app, self.caller, self.headers.clone());
        self.with_heartbeat(app.call_tool(caller, &id, (tool, arguments), &headers)).await
    }

    fn address(&self, given: &Given) -> Result<Address, Problem> {
        match (given.text("id")?, given.text("namespace")?, given.text("skill")?) {
            (Some(name), Some(namespace), _) if !name.contains('/') => Address::agent(namespace, name),
            (Some(_), ..) => given.id().and_then(|id| Address::agent(id.namespace(), id.name())),
            (None, namespace, Some(skill)) => {
                Address::skill(namespace.unwrap_or(self.caller.home_namespace()), skill)
            }
            (None, _, None) => Err(Problem::new(
                Code::INVALID_PARAMETER,
                "Say whom to call: give `id`, the NAMESPACE/NAME from search_agents, or `namespace` and `skill`.",
            )),
        }
    }

    async fn relay(&mut self, address: Address, call: Call) -> Result<GatewayReply, Failure> {
        let (app, caller) = (self.app, self.caller);
        let request = GatewayRequest { address, call, version: Version::V1, headers: self.headers.clone() };
        self.with_heartbeat(app.call_agent(caller, request)).await.map_err(|mut failure| {
            if failure.error.kind() == Some(ErrorKind::TaskNotFound) {
                failure.error.message =
                    "There is no such task or context. Give the `agent` of an earlier result as `id`, \
                    and its `taskId` unchanged, or start afresh with call_agent and no ids."
                        .into();
            }
            failure
        })
    }

    async fn task(&mut self, id: &AgentId, call: Call) -> Result<Task, Failure> {
        match self.relay(Address::agent(id.namespace(), id.name())?, call).await?.body {
            Body::Response(Response::Task(task) | Response::Event(Event::Task(task))) => Ok(task),
            _ => Err(ErrorKind::InvalidAgentResponse
                .because(format!("{id} answered without the task."))
                .into()),
        }
    }

    /// What the events add up to when they end, when the agent asks back, or when the time is up. It waits longer for
    /// the first event, without which there would be no id to ask by.
    async fn follow(&mut self, body: Body, deadline: Instant) -> Result<Event, Failure> {
        let mut events = match body {
            Body::Events(events) => events,
            Body::Response(Response::Event(event)) => stream::iter([Ok(event)]).boxed(),
            Body::Response(_) => stream::empty().boxed(),
        };
        let ended = || ErrorKind::InvalidAgentResponse.because("The agent gave no answer.");
        let mut answer = Event::fold(None, self.with_heartbeat(events.next()).await.ok_or_else(ended)??);
        let mut is_news = true;
        while let Event::Task(task) = &answer
            && Instant::now() < deadline
        {
            if is_news && task.status.state.is_active() {
                self.report(Some(task)).await;
            }
            let Ok(next) = timeout_at(deadline.min(Instant::now() + HEARTBEAT), events.next()).await else {
                is_news = true;
                continue;
            };
            let event = match next {
                Some(Ok(event)) => event,
                None => break,
                Some(Err(mut error)) => {
                    error.message +=
                        &format!(" Its task may go on: call get_task with the taskId {}", task.id);
                    return Err(error.into());
                }
            };
            is_news = matches!(event, Event::Status(_));
            let asks = matches!(&event, Event::Status(update) if update.status.state.is_interrupted());
            answer = Event::fold(Some(answer), event);
            if asks || task_result::is_too_large(&answer) {
                break;
            }
        }
        Ok(answer)
    }

    async fn with_heartbeat<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = Box::pin(work);
        loop {
            match timeout(HEARTBEAT, &mut work).await {
                Ok(done) => return done,
                Err(_) => self.report(None).await,
            }
        }
    }

    /// Tells a client that asked for progress what the agent last said.
    async fn report(&mut self, task: Option<&Task>) {
        let Some(token) = self.context.meta.get_progress_token() else { return };
        self.reports += 1;
        let said = task
            .and_then(|task| task.status.message.as_deref())
            .map(Message::text)
            .filter(|it| !it.is_empty());
        let mut progress = ProgressNotificationParam::new(token, self.reports.into());
        progress.message = Some(said.map_or_else(|| State::Working.as_str().into(), |said| clip(&said, 500)));
        self.context.peer.notify_progress(progress).await.ok();
    }
}
