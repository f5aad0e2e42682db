//! What a template knows of the visit. It holds no request, so a large page can be rendered on the pool.

use std::sync::{Arc, OnceLock};

use actix_web::HttpRequest;
use actix_web::http::{Method, Uri};

use super::{cookies, text};
use crate::app::new_secret;
use crate::http::SharedApp;
use crate::model::{Caller, Revision, Role, sha256};

pub struct Visitor {
    pub app: SharedApp,
    pub caller: Arc<Caller>,
    /// The registry's revision before anything that the page shows was read.
    pub revision: Revision,
    pub uri: Uri,
    /// Whether the browser still sends a token that no longer works.
    pub has_ended: bool,
    is_post: bool,
    /// The token that was accepted, or that has ended. Signing out needs a form from the latter too.
    token: Option<String>,
    /// The form secret that the browser sent.
    form_cookie: Option<String>,
    /// For a visitor without a token, from when a form needs it.
    pub form_secret: OnceLock<String>,
}

impl Visitor {
    pub fn new(request: &HttpRequest, app: SharedApp, caller: Arc<Caller>, token: Option<String>) -> Self {
        Self {
            has_ended: token.is_some() && caller.is_anonymous(),
            revision: app.revision(),
            uri: request.uri().clone(),
            is_post: request.method() == Method::POST,
            form_cookie: cookies::FORMS.read(request),
            form_secret: OnceLock::new(),
            app,
            caller,
            token,
        }
    }

    /// The path under which a proxy serves the registry, without a final slash.
    pub fn base(&self) -> &str {
        text::base_path(&self.app.public_url)
    }

    pub fn is_signed_in(&self) -> bool {
        self.token.is_some() && !self.has_ended
    }

    pub fn may_write(&self, namespace: &str) -> bool {
        self.caller.has(Role::Writer, Some(namespace))
    }

    /// Whether the visitor is an admin of any namespace.
    pub fn is_admin(&self) -> bool {
        self.caller.require_somewhere(Role::Admin).is_ok()
    }

    pub fn is_unbound_admin(&self) -> bool {
        self.caller.has(Role::Admin, None)
    }

    /// The namespace with which an admin's forms start. Empty for an admin of all.
    pub fn administered_namespace(&self) -> &str {
        let own = self.caller.grants.iter().filter(|grant| grant.role == Role::Admin);
        own.map(|grant| grant.namespace.as_deref().unwrap_or_default()).min().unwrap_or_default()
    }

    /// The path and the query of the request.
    pub fn here(&self) -> &str {
        self.uri.path_and_query().map_or("/", |here| here.as_str())
    }

    pub fn is_at(&self, path: &str) -> bool {
        self.uri.path() == path
    }

    /// The sign-in page, set to lead back here.
    pub fn sign_in_path(&self) -> String {
        let here = self.here();
        let can_return = !self.is_post || here == "/add";
        if here == "/" || here.starts_with("/sign-in") || !can_return {
            return "/sign-in".into();
        }
        format!("/sign-in?next={}", text::escaped(here))
    }

    /// What a form carries to show that it came from here. It follows from a secret that only this browser has.
    pub fn form_token(&self) -> String {
        let own = || self.form_cookie.clone().unwrap_or_else(new_secret);
        let secret = self.token.as_ref().unwrap_or_else(|| self.form_secret.get_or_init(own));
        sha256(format!("form {secret}"))
    }
}
