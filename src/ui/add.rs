//! Adding an agent: see what a card or an address yields and what it would change, then register it.

use actix_web::ResponseError;
use actix_web::http::StatusCode;
use askama::Template;
use bytes::Bytes;

use super::form::Form;
use super::resume::{self, Obstacle};
use super::text;
use super::visit::Visit;
use crate::app::{Preview, Registration, Rehearsal};
use crate::http::HttpResult;
use crate::model::{Code, DEFAULT_NAMESPACE, EndpointUrl, Problem, Role, SourceRecord, Visibility};

#[derive(Template)]
#[template(path = "add.html")]
struct AddPage<'a> {
    visit: &'a Visit,
    form: &'a Form,
    preview: Option<Preview>,
    problem: Option<Problem>,
}

enum Input {
    Card(Registration, Bytes),
    Source(SourceRecord),
}

pub async fn show(visit: &Visit) -> HttpResult {
    render(visit, &Form::default(), None, None)
}

pub async fn submit(visit: &Visit, form: &Form) -> HttpResult {
    match form.get("step") {
        "sign-in" if is_writer(visit) => return render(visit, form, None, None),
        "sign-in" => return Ok(resume::offer(visit, form, Obstacle::NotSignedIn)),
        _ => {}
    }
    let preview = match preview(visit, form).await {
        Ok(preview) if form.get("step") == "register" => preview,
        Ok(preview) => return render(visit, form, Some(preview), None),
        Err(problem) => return render(visit, form, None, Some(problem)),
    };
    match register(visit, form, &preview).await {
        Ok(path) => Ok(visit.redirect(&path)),
        Err(problem) => render(visit, form, Some(preview), Some(problem)),
    }
}

fn render(visit: &Visit, form: &Form, preview: Option<Preview>, problem: Option<Problem>) -> HttpResult {
    let status = problem.as_ref().map_or(StatusCode::OK, Problem::status_code);
    Ok(visit.render(status, &AddPage { visit, form, preview, problem }))
}

impl Input {
    fn of(visit: &Visit, form: &Form) -> Result<Self, Problem> {
        let namespace = form.filled("namespace").unwrap_or(own_namespace(visit)).into();
        let name = form.filled("name").map(Into::into);
        let visibility = form.filled("private").map(|_| Visibility::Private);
        let endpoint = form.filled("endpoint").map(EndpointUrl::from_field).transpose()?;
        let refuse = |detail| Err(Problem::new(Code::INVALID_BODY, detail));
        match (form.filled("url"), form.filled("card")) {
            (Some(url), None) => {
                require_writer(visit, "Fetching an address")?;
                let url = url.into();
                let asked =
                    SourceRecord { url, namespace, name, visibility, endpoint, ..SourceRecord::default() };
                Ok(Self::Source(over_known(visit, asked)))
            }
            (None, Some(_)) => {
                let namespace = Some(namespace);
                let push = Registration { namespace, name, visibility, endpoint, ..Registration::default() };
                // A browser sends every line break as CRLF.
                Ok(Self::Card(push, form.get("card").replace("\r\n", "\n").into()))
            }
            (None, None) => refuse("Give an address, or paste a card."),
            (Some(_), Some(_)) => refuse("Both an address and a card are given. Clear one of them."),
        }
    }
}

/// Adding a known source replaces its settings, and this form does not ask for all of them.
fn over_known(visit: &Visit, asked: SourceRecord) -> SourceRecord {
    let Some(known) = visit.app.source_at(&visit.caller, &asked) else { return asked };
    SourceRecord {
        name: asked.name.or(known.name),
        visibility: asked.visibility.or(known.visibility),
        endpoint: asked.endpoint.or(known.endpoint),
        ..known
    }
}

async fn preview(visit: &Visit, form: &Form) -> Result<Preview, Problem> {
    match Input::of(visit, form)? {
        Input::Card(push, bytes) => visit.app.preview_card(&visit.caller, push, bytes).await,
        Input::Source(source) => visit.app.preview_source(&visit.caller, &source).await,
    }
}

/// Returns the path that shows the result. `preview` is of this very form, which may differ from the one last shown.
async fn register(visit: &Visit, form: &Form, preview: &Preview) -> Result<String, Problem> {
    require_writer(visit, "Registering")?;
    let is_agreed = |it: &Rehearsal| form.all("consent").any(|given| given == consent(it));
    if preview.rehearsals().any(|it| it.takes_over && it.outcome.is_ok() && !is_agreed(it)) {
        let detail = "This would change an agent that exists. Confirm that below, or choose another name.";
        return Err(Problem::new(Code::OWNER_CONFLICT, detail));
    }
    let (app, caller) = (&visit.app, &visit.caller);
    let agent = match Input::of(visit, form)? {
        Input::Card(push, bytes) => Some(app.register(caller, push, bytes, None).await?.0.agent),
        Input::Source(record) => {
            let (source, _) = app.add_source(caller, record).await?;
            if let [only] = &source.agents[..] { Some(only.clone()) } else { None }
        }
    };
    Ok(agent.map_or("/status#sources".into(), |id| format!("/agents/{id}#registered")))
}

/// Names what the visitor agrees to change, so that the tick is worth nothing for another agent or instance.
fn consent(rehearsal: &Rehearsal) -> String {
    format!("{} {}", rehearsal.id, rehearsal.replaced.as_ref().map_or("", |instance| instance.id()))
}

fn is_writer(visit: &Visit) -> bool {
    visit.caller.require_somewhere(Role::Writer).is_ok()
}

fn require_writer(visit: &Visit, deed: &str) -> Result<(), Problem> {
    let detail = || format!("{deed} needs the role writer. Sign in with a token that has it.");
    is_writer(visit).then_some(()).ok_or_else(|| Problem::new(Code::FORBIDDEN, detail()))
}

/// Where the visitor's agents go unless told otherwise.
fn own_namespace(visit: &Visit) -> &str {
    let writable = visit.caller.grants.iter().filter(|grant| grant.role >= Role::Writer);
    let bound = writable.filter_map(|grant| grant.namespace.as_deref()).next();
    bound.filter(|_| !visit.may_write(DEFAULT_NAMESPACE)).unwrap_or(DEFAULT_NAMESPACE)
}
