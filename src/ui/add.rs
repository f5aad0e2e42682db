//! Adding an agent: see what a card or an address yields, then register it.

use actix_web::ResponseError;
use askama::Template;
use bytes::Bytes;

use super::form::Form;
use super::visit::Visit;
use crate::http::{HttpResult, Params};

use crate::app::{Preview, Registration};
use crate::model::{Code, DEFAULT_NAMESPACE, EndpointUrl, Labels, Problem, Role, SourceRecord, Visibility};

#[derive(Template)]
#[template(path = "add.html")]
struct AddPage<'a> {
    visit: &'a Visit,
    form: &'a Form,
    preview: Option<Preview>,
    problem: Option<Problem>,
}

enum Input<'a> {
    Card(Bytes),
    Address(&'a str),
}

pub async fn show(visit: &Visit) -> HttpResult {
    Params::none(&visit.request)?;
    visit.show(&AddPage { visit, form: &Form::default(), preview: None, problem: None })
}

pub async fn submit(visit: &Visit, form: &Form) -> HttpResult {
    let page = AddPage { visit, form, preview: None, problem: None };
    let outcome = async {
        let input = Input::of(form)?;
        if form.get("step") == "register" {
            return Ok(visit.redirect(&register(visit, form, input).await?));
        }
        visit.show(&AddPage { preview: Some(preview(visit, input).await?), problem: None, ..page })
    };
    outcome.await.or_else(|problem: Problem| {
        Ok(visit
            .render(problem.status_code(), &AddPage { visit, form, preview: None, problem: Some(problem) }))
    })
}

impl<'a> Input<'a> {
    fn of(form: &'a Form) -> Result<Self, Problem> {
        let refuse = |detail| Err(Problem::new(Code::INVALID_BODY, detail));
        match (form.filled("url"), form.filled("card")) {
            (Some(address), None) => Ok(Self::Address(address)),
            // A browser sends every line break as CRLF.
            (None, Some(_)) => Ok(Self::Card(form.get("card").replace("\r\n", "\n").into())),
            (None, None) => refuse("Give an address, or paste a card."),
            (Some(_), Some(_)) => refuse("Both an address and a card are given. Clear one of them."),
        }
    }
}

async fn preview(visit: &Visit, input: Input<'_>) -> Result<Preview, Problem> {
    match input {
        Input::Card(bytes) => {
            Ok(Preview { cards: vec![visit.app.validate(bytes, None).await?], ..Preview::default() })
        }
        Input::Address(address) => {
            require_writer(visit, "Fetching an address")?;
            visit.app.preview(&visit.caller, address).await
        }
    }
}

/// Returns the path that shows the result.
async fn register(visit: &Visit, form: &Form, input: Input<'_>) -> Result<String, Problem> {
    require_writer(visit, "Registering")?;
    let (app, caller) = (&visit.app, &visit.caller);
    let namespace = form.filled("namespace").unwrap_or(own_namespace(visit)).into();
    let name = form.filled("name").map(Into::into);
    let visibility = form.filled("private").map(|_| Visibility::Private);
    let endpoint = form.filled("endpoint").map(EndpointUrl::from_field).transpose()?;
    let agent = match input {
        Input::Card(bytes) => {
            let push = Registration {
                namespace: Some(namespace),
                name,
                visibility,
                endpoint,
                ..Registration::default()
            };
            Some(app.register(caller, push, bytes, None).await?.0.agent)
        }
        Input::Address(url) => {
            let mut record = SourceRecord {
                url: url.into(),
                namespace,
                name,
                schedule: None,
                visibility,
                labels: Labels::new(),
                endpoint,
                ..SourceRecord::default()
            };
            // Adding a known source replaces its settings, and this form does not ask for all of them.
            if let Some(known) = app.source_at(caller, &record) {
                let (name, visibility) = (record.name.or(known.name), record.visibility.or(known.visibility));
                let endpoint = record.endpoint.or(known.endpoint);
                record = SourceRecord { name, visibility, endpoint, ..known };
            }
            let (source, _) = app.add_source(caller, record).await?;
            if let [only] = &source.agents[..] { Some(only.clone()) } else { None }
        }
    };
    Ok(agent.map_or("/status#sources".into(), |id| format!("/agents/{id}#registered")))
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
