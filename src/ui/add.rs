//! Adding an agent: see what a card or an address yields, then register it.

use std::sync::Arc;

use actix_web::ResponseError;
use askama::Template;
use bytes::Bytes;

use super::form::Form;
use super::visit::Visit;
use crate::api::{Params, Reply};
use crate::discovery::crawl::EntryState;
use crate::model::{Code, DEFAULT_NAMESPACE, Edition, Labels, Problem, Role, SourceRecord, Visibility};
use crate::registry::Registration;

/// Of a catalogue's cards.
const SHOWN_CARDS: usize = 10;

#[derive(Template)]
#[template(path = "add.html")]
struct AddPage<'a> {
    visit: &'a Visit,
    form: &'a Form,
    preview: Option<Preview>,
    problem: Option<Problem>,
}

#[derive(Default)]
struct Preview {
    cards: Vec<Arc<Edition>>,
    more_cards: usize,
    /// What a crawl could not read.
    problems: Vec<String>,
}

enum Input<'a> {
    Card(Bytes),
    Address(&'a str),
}

pub async fn show(visit: &Visit) -> Reply {
    Params::none(&visit.request)?;
    visit.show(&AddPage { visit, form: &Form::default(), preview: None, problem: None })
}

pub async fn submit(visit: &Visit, form: &Form) -> Reply {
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
    let services = &visit.services;
    let mut preview = Preview::default();
    let address = match input {
        Input::Card(bytes) => {
            preview.cards.push(services.registry.read_card(bytes, None, Vec::new())?.edition);
            return Ok(preview);
        }
        Input::Address(address) => address,
    };
    require_writer(visit, "Fetching an address")?;
    let harvest = services.crawler.preview(address).await?;
    preview.problems = harvest.problems;
    for entry in harvest.entries {
        match entry.state {
            EntryState::Fetched { .. } if preview.cards.len() == SHOWN_CARDS => preview.more_cards += 1,
            EntryState::Fetched { bytes, base } => {
                preview.cards.push(services.crawler.read_card(bytes, Some(base)).await?.edition);
            }
            EntryState::Failed(cause) => preview.problems.push(format!("{} {cause}", entry.key)),
            EntryState::Unchanged => {}
        }
    }
    Ok(preview)
}

/// Returns the path that shows the result.
async fn register(visit: &Visit, form: &Form, input: Input<'_>) -> Result<String, Problem> {
    require_writer(visit, "Registering")?;
    let (services, caller) = (&visit.services, &visit.caller);
    let namespace = form.filled("namespace").unwrap_or(own_namespace(visit)).into();
    let name = form.filled("name").map(Into::into);
    let visibility = form.filled("private").map(|_| Visibility::Private);
    let agent = match input {
        Input::Card(bytes) => {
            let push =
                Registration { namespace: Some(namespace), name, visibility, ..Registration::default() };
            push.check(caller)?;
            let card = services.crawler.read_card(bytes, None).await?;
            Some(services.registry.register(caller, card, push).await?.agent)
        }
        Input::Address(url) => {
            let mut record = SourceRecord {
                url: url.into(),
                namespace,
                name,
                schedule: None,
                visibility,
                labels: Labels::new(),
                referrals: Vec::new(),
            };
            keep_settings(visit, &mut record);
            let (source, _) = services.crawler.add(caller, record).await?;
            let state = services.catalog.read();
            let agents: Vec<_> = state.agents.crawled_from(&source.id).take(2).collect();
            if let [only] = agents[..] { Some(only.id.clone()) } else { None }
        }
    };
    Ok(agent.map_or("/status#sources".into(), |id| format!("/agents/{id}#registered")))
}

/// Adding a known source replaces its settings, and this form does not ask for all of them.
fn keep_settings(visit: &Visit, record: &mut SourceRecord) {
    let Ok(address) = record.url.parse::<crate::discovery::crawl::Address>() else { return };
    record.url = address.to_string();
    if let Ok(known) = visit.services.catalog.source(&record.id(), &visit.caller) {
        let known = known.record.clone();
        let (name, visibility) = (record.name.take().or(known.name), record.visibility.or(known.visibility));
        *record = SourceRecord { name, visibility, ..known };
    }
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
