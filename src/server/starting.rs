//! Requests that come while a node loads the registry. The health checks are answered, so that a liveness probe does
//! not end a long start. All others wait until the node is ready.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use actix_web::body::BoxBody;
use actix_web::dev::{Extensions, ServiceRequest, ServiceResponse};
use actix_web::middleware::Next;
use actix_web::{HttpResponse, ResponseError};
use tokio::sync::SetOnce;

use super::services::Shared;
use crate::interop::Interop;
use crate::model::{Code, Problem};

/// What the handlers need. It is set once the node is ready.
pub type Loaded = Arc<SetOnce<(Shared, Interop)>>;

/// One for each thread of the HTTP server.
pub struct Entrance {
    loaded: Loaded,
    app_data: OnceCell<Rc<Extensions>>,
}

impl Entrance {
    pub fn new(loaded: Loaded) -> Self {
        Self { loaded, app_data: OnceCell::new() }
    }

    pub async fn pass(
        self: Rc<Self>,
        mut request: ServiceRequest,
        next: Next<BoxBody>,
    ) -> actix_web::Result<ServiceResponse> {
        let (services, interop) = match (self.loaded.get(), request.path()) {
            (Some(loaded), _) => loaded,
            (None, "/healthz") => {
                return Ok(request.into_response(HttpResponse::Ok().content_type("text/plain").body("ok\n")));
            }
            (None, "/readyz") => {
                let problem = Problem::new(Code::UNAVAILABLE, "This node is still loading the registry.");
                return Ok(request.into_response(problem.error_response()));
            }
            (None, _) => self.loaded.wait().await,
        };
        let app_data = self.app_data.get_or_init(|| {
            let mut app_data = Extensions::new();
            app_data.insert(services.app.clone());
            app_data.insert(services.limiter.clone());
            interop.provide(&mut app_data);
            Rc::new(app_data)
        });
        request.add_data_container(app_data.clone());
        next.call(request).await
    }
}
