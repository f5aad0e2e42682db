//! One request for a page: who makes it, and the replies that it can get.

use std::cell::OnceCell;
use std::sync::Arc;

use actix_web::http::header::{self, HeaderName, HeaderValue};
use actix_web::http::{Method, StatusCode};
use actix_web::{HttpRequest, HttpResponse, ResponseError};
use askama::Template;

use super::{cookies, text};
use crate::app::new_secret;
use crate::http::{HttpResult, SharedApp, admit_token, bearer};
use crate::model::{AgentId, Caller, Code, Problem, Revision, Role, sha256};

/// An open page sends its revision in this header when it asks for news.
const SEEN: HeaderName = HeaderName::from_static("callsign-seen");
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// Who may open a page.
#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    Readers,
    Anyone,
}

pub struct Visit {
    pub request: HttpRequest,
    pub app: SharedApp,
    pub caller: Arc<Caller>,
    /// No later than anything that the page shows.
    pub revision: Revision,
    /// The token that was accepted.
    token: Option<String>,
    /// For a visitor without a token, from when a form needs it.
    form_secret: OnceCell<String>,
}

#[derive(Template)]
#[template(path = "problem.html")]
struct ProblemPage<'a> {
    visit: &'a Visit,
    heading: &'a str,
    detail: &'a str,
    /// A pasted card, which would otherwise be lost.
    unsaved: &'a str,
}

impl Visit {
    /// Also returns whether the visitor is let in. One who is not still gets a page that says so.
    pub async fn begin(
        request: HttpRequest,
        app: SharedApp,
        audience: Audience,
    ) -> (Self, Result<(), Problem>) {
        let revision = app.revision();
        let (caller, token, admission) = match identify(&request).await {
            Ok((caller, token)) => (caller, token, Ok(())),
            Err(problem) if audience == Audience::Anyone && problem.code == Code::UNAUTHENTICATED => {
                (Arc::default(), None, Ok(()))
            }
            Err(problem) => (Arc::default(), None, Err(problem)),
        };
        (Self { request, app, caller, revision, token, form_secret: OnceCell::new() }, admission)
    }

    /// The path under which a proxy serves the registry, without a final slash.
    pub fn base(&self) -> &str {
        text::base_path(&self.app.public_url)
    }

    pub fn is_signed_in(&self) -> bool {
        self.token.is_some()
    }

    /// The caller's name, without the id that tells tokens of one name apart.
    pub fn name(&self) -> &str {
        let token = self.caller.name.strip_prefix("token ").and_then(|rest| rest.rsplit_once(" ("));
        token.map_or(&self.caller.name, |(name, _)| name)
    }

    pub fn may_write(&self, namespace: &str) -> bool {
        self.caller.has(Role::Writer, Some(namespace))
    }

    pub fn is_at(&self, path: &str) -> bool {
        self.request.path() == path
    }

    /// The sign-in page, set to lead back here.
    pub fn sign_in_path(&self) -> String {
        let here = self.request.uri().path_and_query().map_or("/", |here| here.as_str());
        let can_return = self.request.method() != Method::POST || here == "/add";
        if here == "/" || here.starts_with("/sign-in") || !can_return {
            return "/sign-in".into();
        }
        format!("/sign-in?next={}", text::escaped(here))
    }

    /// What a form carries to show that it came from here. It follows from a secret that only this browser has.
    pub fn form_token(&self) -> String {
        let own = || cookies::FORMS.read(&self.request).unwrap_or_else(new_secret);
        let secret = self.token.as_ref().unwrap_or_else(|| self.form_secret.get_or_init(own));
        sha256(format!("form {secret}"))
    }

    /// Whether an open page is only refreshing its live parts.
    pub fn is_refresh(&self) -> bool {
        self.request.headers().contains_key(SEEN)
    }

    /// The short reply for an open page, if `agent`, or without one every agent, is as the page shows it.
    pub fn unchanged(&self, agent: Option<&AgentId>) -> Option<HttpResponse> {
        let seen: Revision = self.request.headers().get(SEEN)?.to_str().ok()?.parse().ok()?;
        (!self.app.has_changed(seen, agent))
            .then(|| HttpResponse::NoContent().insert_header((header::CACHE_CONTROL, "no-store")).finish())
    }

    pub fn show(&self, page: &impl Template) -> HttpResult {
        Ok(self.render(StatusCode::OK, page))
    }

    pub fn render(&self, status: StatusCode, page: &impl Template) -> HttpResponse {
        let mut html = String::with_capacity(24 * 1024);
        page.render_into(&mut html).expect("the templates only write to a string");
        let mut response = HttpResponse::with_body(status, html).map_into_boxed_body();
        let is_personal = self.is_signed_in() || self.form_secret.get().is_some() || self.is_refresh();
        for (name, value) in [
            (header::CONTENT_TYPE, "text/html; charset=utf-8"),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::REFERRER_POLICY, "same-origin"),
            (header::CACHE_CONTROL, if is_personal { "no-store" } else { "private, no-cache" }),
        ] {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        if let Some(secret) = self.form_secret.get() {
            cookies::FORMS.set(&mut response, &self.app.public_url, secret);
        }
        response
    }

    /// `path` starts with a slash.
    pub fn redirect(&self, path: &str) -> HttpResponse {
        HttpResponse::SeeOther()
            .insert_header((header::LOCATION, format!("{}{path}", self.base())))
            .insert_header((header::CACHE_CONTROL, "no-store"))
            .finish()
    }

    pub fn refuse(&self, problem: &Problem, unsaved: &str) -> HttpResponse {
        let has_header = self.request.headers().contains_key(header::AUTHORIZATION);
        let needs_sign_in = problem.code == Code::UNAUTHENTICATED && !has_header;
        if needs_sign_in && unsaved.is_empty() {
            return self.redirect(&self.sign_in_path());
        }
        let status = problem.status_code();
        let heading = match status.as_u16() {
            401 => "Sign in first",
            403 => "Not allowed",
            404 => "Not found",
            429 => "Too many requests",
            500.. => "Not available just now",
            _ if self.request.method() == Method::POST => "That did not work",
            _ => "This address has a mistake",
        };
        let detail =
            if needs_sign_in { "You are not signed in, so nothing was done." } else { &problem.detail };
        self.render(status, &ProblemPage { visit: self, heading, detail, unsaved })
    }
}

/// The header counts before the cookie. A cookie that no longer works counts as none.
async fn identify(request: &HttpRequest) -> Result<(Arc<Caller>, Option<String>), Problem> {
    if let Some(token) = bearer(request)? {
        return Ok((admit_token(request, Some(token)).await?, Some(token.into())));
    }
    if let Some(token) = cookies::SESSION.read(request) {
        match admit_token(request, Some(&token)).await {
            Ok(caller) => return Ok((caller, Some(token))),
            Err(problem) if problem.code == Code::RATE_LIMITED => return Err(problem),
            Err(_) => {}
        }
    }
    Ok((admit_token(request, None).await?, None))
}
