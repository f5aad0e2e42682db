//! Adding an agent: see what a card or an address yields and what it would change, then register it.

use actix_web::ResponseError;
use actix_web::http::StatusCode;
use askama::Template;
use bytes::Bytes;

use super::actions::is_stale;
use super::form::Form;
use super::resume::{self, Obstacle};
use super::visit::{Visit, html};
use super::visitor::Visitor;
use super::{text, wording};
use crate::app::{Preview, Previewed, PreviewedCard, Registration, Rehearsal};
use crate::http::HttpResult;
use crate::model::{Code, DEFAULT_NAMESPACE, EndpointUrl, Problem, Role, SourceRecord, Visibility};

/// How many of a catalogue's cards are shown whole.
const SHOWN_CARDS: usize = 10;
/// How many of the others are listed, if they do more than add an agent.
const LISTED_CARDS: usize = 200;

#[derive(Template)]
#[template(path = "add.html")]
struct AddPage<'a> {
    visit: &'a Visitor,
    form: Form,
    preview: Option<Preview>,
    problem: Option<Problem>,
}

enum Input {
    Card(Registration, Bytes),
    Source(SourceRecord),
}

pub async fn show(visit: &Visit) -> HttpResult {
    render(visit, &Form::default(), None, None).await
}

pub async fn submit(visit: &Visit, form: &Form) -> HttpResult {
    match form.get("step") {
        "sign-in" if is_writer(visit) => return render(visit, form, None, None).await,
        "sign-in" => return Ok(resume::offer(visit, form, Obstacle::NotSignedIn)),
        _ => {}
    }
    let (shown, previewed) = match preview(visit, form).await {
        Ok(both) if form.get("step") == "register" => both,
        Ok((shown, _)) => return render(visit, form, Some(shown), None).await,
        Err(problem) => return render(visit, form, None, Some(problem)).await,
    };
    match register(visit, form, &shown, previewed).await {
        Ok(path) => Ok(visit.redirect(&path)),
        Err(problem) if is_stale(&problem) => {
            let detail = "Nothing was registered, because the result would differ from the preview that you saw. \
                          This is the preview as it is now.";
            render(visit, form, Some(shown), Some(Problem::new(problem.code, detail))).await
        }
        Err(problem) => render(visit, form, Some(shown), Some(problem)).await,
    }
}

async fn render(
    visit: &Visit,
    form: &Form,
    preview: Option<Preview>,
    problem: Option<Problem>,
) -> HttpResult {
    let status = problem.as_ref().map_or(StatusCode::OK, Problem::status_code);
    let weight = preview.iter().flat_map(|it| &it.cards).map(|card| card.edition.size()).sum();
    let (form, problem) = (form.clone(), problem.map(wording::for_form));
    visit.render_large(status, weight, move |visit| html(&AddPage { visit, form, preview, problem })).await
}

impl AddPage<'_> {
    /// A preview fills it in, so that the form goes to the same place whoever is signed in when it is sent.
    fn namespace(&self) -> &str {
        let is_settled = self.preview.is_some() && is_writer(self.visit);
        self.form.filled("namespace").unwrap_or(if is_settled { own_namespace(self.visit) } else { "" })
    }

    fn cards(&self) -> &[PreviewedCard] {
        self.preview.as_ref().map_or(&[], |preview| &preview.cards)
    }

    fn shown_cards(&self) -> &[PreviewedCard] {
        &self.cards()[..self.cards().len().min(SHOWN_CARDS)]
    }

    fn further_cards(&self) -> Further<'_> {
        let all = &self.cards()[self.shown_cards().len()..];
        let rehearsals = || all.iter().filter_map(|card| card.rehearsal.as_ref());
        let is_notable = |card: &&PreviewedCard| {
            card.twin.is_some() || card.rehearsal.iter().any(|it| it.needs_consent() || it.outcome.is_err())
        };
        let mut listed = Vec::from_iter(all.iter().filter(is_notable));
        listed.sort_by_key(|card| !card.rehearsal.iter().any(Rehearsal::needs_consent));
        let unlisted = listed.len().saturating_sub(LISTED_CARDS);
        listed.truncate(LISTED_CARDS);
        Further {
            count: all.len(),
            public: rehearsals().filter(|it| matches!(it.outcome, Ok(Visibility::Public))).count(),
            private: rehearsals().filter(|it| matches!(it.outcome, Ok(Visibility::Private))).count(),
            needing_consent: rehearsals().filter(|it| it.needs_consent()).count(),
            listed,
            unlisted,
        }
    }
}

/// The cards of a catalogue after those that are shown whole.
struct Further<'a> {
    count: usize,
    public: usize,
    private: usize,
    needing_consent: usize,
    listed: Vec<&'a PreviewedCard>,
    unlisted: usize,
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

async fn preview(visit: &Visit, form: &Form) -> Result<(Preview, Previewed), Problem> {
    match Input::of(visit, form)? {
        Input::Card(push, bytes) => visit.app.preview_card(&visit.caller, push, bytes).await,
        Input::Source(source) => visit.app.preview_source(&visit.caller, source).await,
    }
}

/// Returns the path that shows the result. `preview` is of the form as it was sent, which may differ from the one
/// that the visitor saw.
async fn register(
    visit: &Visit,
    form: &Form,
    preview: &Preview,
    previewed: Previewed,
) -> Result<String, Problem> {
    require_writer(visit, "Registering")?;
    form.seen().check(|| preview.tag.clone())?;
    let is_agreed = |at: usize, it: &Rehearsal| {
        let wanted = if at < SHOWN_CARDS { consent(it) } else { preview.tag.clone() };
        form.all("consent").any(|given| given == wanted)
    };
    let mut rehearsals = preview.cards.iter().filter_map(|card| card.rehearsal.as_ref()).enumerate();
    if rehearsals.any(|(at, it)| it.needs_consent() && !is_agreed(at, it)) {
        let detail = "This does more than add an agent. Confirm that below, or register it elsewhere.";
        return Err(Problem::new(Code::OWNER_CONFLICT, detail));
    }
    Ok(match &visit.app.register_previewed(&visit.caller, previewed).await?[..] {
        [only] => format!("/agents/{only}#registered"),
        _ => "/status#added".into(),
    })
}

/// Names what the visitor agrees to change, so that the tick is worth nothing for another agent or instance.
fn consent(rehearsal: &Rehearsal) -> String {
    format!("{} {}", rehearsal.id, rehearsal.replaced.as_ref().map_or("", |instance| instance.id()))
}

fn is_writer(visit: &Visitor) -> bool {
    visit.caller.require_somewhere(Role::Writer).is_ok()
}

fn require_writer(visit: &Visit, deed: &str) -> Result<(), Problem> {
    let detail = || format!("{deed} needs the role writer. Sign in with a token that has it.");
    is_writer(visit).then_some(()).ok_or_else(|| Problem::new(Code::FORBIDDEN, detail()))
}

/// Where the visitor's agents go unless told otherwise.
fn own_namespace(visit: &Visitor) -> &str {
    let writable = visit.caller.grants.iter().filter(|grant| grant.role >= Role::Writer);
    let bound = writable.filter_map(|grant| grant.namespace.as_deref()).next();
    bound.filter(|_| !visit.may_write(DEFAULT_NAMESPACE)).unwrap_or(DEFAULT_NAMESPACE)
}
