//! A form that could not be acted on yet. A page carries its fields through sign-in, so no node keeps them.

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use askama::Template;

use super::form::Form;
use super::text::local_path;
use super::visit::Visit;
use crate::model::{Code, Problem};

/// Why the visitor has to act before the form is sent again.
#[derive(Clone, Copy, PartialEq)]
pub enum Obstacle<'a> {
    NotSignedIn,
    /// The form was given out under another sign-in, or to a browser that has lost its cookie.
    Expired,
    /// Signing in failed, for this reason.
    Refused(StatusCode, &'a str),
    /// The visitor has just signed in.
    Cleared,
}

#[derive(Template)]
#[template(path = "resume.html")]
struct ResumePage<'a> {
    visit: &'a Visit,
    heading: &'a str,
    problem: Option<&'a str>,
    needs_sign_in: bool,
    /// Where the form goes.
    path: &'a str,
    held: Form,
}

/// `form` is the one to hold, or the sign-in form that holds it already.
pub fn offer(visit: &Visit, form: &Form, obstacle: Obstacle) -> HttpResponse {
    let is_carried = visit.is_at("/sign-in");
    if is_carried && form.filled("held").is_none() {
        let detail = "This form has expired, or cookies are off. Open the page again and repeat it.";
        return visit.refuse(&Problem::new(Code::FORBIDDEN, detail), form.get("card"));
    }
    let (path, held) = match is_carried {
        true => (local_path(form.get("next")), Form::parse(form.get("held").as_bytes())),
        false => (visit.here(), form.clone()),
    };
    let (status, heading, problem) = match obstacle {
        Obstacle::NotSignedIn if visit.has_ended => {
            (StatusCode::UNAUTHORIZED, "Your sign-in has ended", None)
        }
        Obstacle::NotSignedIn => (StatusCode::UNAUTHORIZED, "Sign in first", None),
        Obstacle::Expired if is_carried && visit.is_signed_in() => {
            (StatusCode::OK, "You are signed in", None)
        }
        Obstacle::Expired => (StatusCode::FORBIDDEN, "This form has expired", None),
        Obstacle::Refused(status, cause) => (status, "Sign in first", Some(cause)),
        Obstacle::Cleared => (StatusCode::OK, "You are signed in", None),
    };
    let needs_sign_in = match obstacle {
        Obstacle::Expired => is_carried && !visit.is_signed_in(),
        _ => obstacle != Obstacle::Cleared,
    };
    let held = held.without_secrets();
    visit.render(status, &ResumePage { visit, heading, problem, needs_sign_in, path, held })
}
