//! The web catalogue: pages rendered on the server from the templates in `web/`.

mod actions;
mod add;
mod agent;
mod assets;
mod auth;
mod card;
mod catalogue;
mod cookies;
mod form;
mod links;
mod sign_in;
mod skills;
mod snippets;
mod status;
mod text;
mod uptime;
mod visit;

use actix_web::http::Method;
use actix_web::{HttpRequest, web};

use crate::api::{Reply, Route, Shared};
use crate::model::Problem;
use form::Form;
use visit::{Entry, Visit};

pub fn routes() -> Vec<Route> {
    const AGENT: &str = "/agents/{namespace}/{name}";
    vec![
        page("/", Entry::Readers, catalogue::show),
        page(AGENT, Entry::Readers, agent::show),
        Route::new(Method::GET, "/assets/{file}", assets::serve),
        page(&format!("{AGENT}/card"), Entry::Readers, card::show),
        action(&format!("{AGENT}/check"), Entry::Readers, actions::check),
        action(&format!("{AGENT}/remove"), Entry::Readers, actions::remove),
        action("/sources/{id}/crawl", Entry::Readers, actions::crawl),
        action("/sources/{id}/remove", Entry::Readers, actions::remove_source),
        page("/skills", Entry::Readers, skills::show),
        page("/status", Entry::Readers, status::show),
        page("/add", Entry::Readers, add::show),
        action("/add", Entry::Readers, add::submit),
        page("/sign-in", Entry::Anyone, sign_in::show),
        action("/sign-in", Entry::Anyone, sign_in::submit),
        page("/sign-in/oidc", Entry::Anyone, sign_in::to_provider),
        page("/sign-in/callback", Entry::Anyone, sign_in::from_provider),
        action("/sign-out", Entry::Anyone, sign_in::sign_out),
    ]
}

/// The page for every other path.
pub fn lost() -> Route {
    page("/{rest:.*}", Entry::Anyone, async |visit| {
        Err(Problem::not_found(
            format_args!("page {:?}", visit.request.path()),
            "Try the catalogue's search.",
        ))
    })
}

fn page(path: &str, entry: Entry, show: impl AsyncFn(&Visit) -> Reply + Copy + 'static) -> Route {
    Route::new(Method::GET, path, move |request: HttpRequest, services: Shared| async move {
        let (visit, admission) = Visit::begin(request, services, entry).await;
        let reply = match admission {
            Ok(()) => show(&visit).await,
            Err(problem) => Err(problem),
        };
        reply.unwrap_or_else(|problem| visit.refuse(&problem, ""))
    })
}

/// `act` runs only for a form that one of these pages gave to this visitor.
fn action(path: &str, entry: Entry, act: impl AsyncFn(&Visit, &Form) -> Reply + Copy + 'static) -> Route {
    Route::new(
        Method::POST,
        path,
        move |request: HttpRequest, services: Shared, body: web::Payload| async move {
            let (visit, admission) = Visit::begin(request, services, entry).await;
            let form = match Form::read(body).await {
                Ok(form) => form,
                Err(problem) => return visit.refuse(&problem, ""),
            };
            let reply = match admission.and_then(|()| form.check_origin(&visit)) {
                Ok(()) => act(&visit, &form).await,
                Err(problem) => Err(problem),
            };
            reply.unwrap_or_else(|problem| visit.refuse(&problem, form.get("card")))
        },
    )
}
