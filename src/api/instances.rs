//! Leases, draining, deregistering and health history of instances.

use actix_web::HttpRequest;
use serde::Serialize;
use utoipa::ToSchema;

use super::input::segment;
use super::openapi::{AgentPath, InstancePath};
use super::{Params, Reader, Reply, Shared, Writer, agent_id, no_content, ok};
use crate::model::{AgentId, InstanceId, Problem, Transition};

fn instance(request: &HttpRequest) -> Result<(AgentId, InstanceId), Problem> {
    Params::none(request)?;
    Ok((agent_id(request)?, segment(request, "instance").into()))
}

#[derive(Serialize, ToSchema)]
struct Lease {
    /// How long it lasts from now.
    #[schema(example = "30s")]
    ttl: String,
}

/// Renew a lease
///
/// A 404 means that the instance is gone and has to register again.
#[utoipa::path(
    put, path = "/v1/agents/{namespace}/{name}/instances/{instance}/lease", tag = "Registration",
    operation_id = "renewLease", security(("token" = [])), params(InstancePath),
    responses((status = 200, description = "Renewed", body = Lease)),
)]
pub async fn renew(Writer(caller): Writer, services: Shared, request: HttpRequest) -> Reply {
    let (agent, instance) = instance(&request)?;
    let ttl = services.registry.renew(&caller, agent, instance).await?;
    ok(&Lease { ttl: humantime::format_duration(ttl).to_string() })
}

/// Take an instance out of rotation
///
/// It stays out through crawls and registrations.
#[utoipa::path(
    put, path = "/v1/agents/{namespace}/{name}/instances/{instance}/drain", tag = "Registration",
    operation_id = "drain", security(("token" = [])), params(InstancePath),
    responses((status = 204, description = "Drained")),
)]
pub async fn drain(Writer(caller): Writer, services: Shared, request: HttpRequest) -> Reply {
    let (agent, instance) = instance(&request)?;
    services.registry.drain(&caller, agent, instance, true).await?;
    no_content()
}

/// Put an instance back into rotation
#[utoipa::path(
    delete, path = "/v1/agents/{namespace}/{name}/instances/{instance}/drain", tag = "Registration",
    operation_id = "undrain", security(("token" = [])), params(InstancePath),
    responses((status = 204, description = "Back in rotation")),
)]
pub async fn undrain(Writer(caller): Writer, services: Shared, request: HttpRequest) -> Reply {
    let (agent, instance) = instance(&request)?;
    services.registry.drain(&caller, agent, instance, false).await?;
    no_content()
}

/// Deregister an instance
#[utoipa::path(
    delete, path = "/v1/agents/{namespace}/{name}/instances/{instance}", tag = "Registration",
    operation_id = "deregister", security(("token" = [])), params(InstancePath),
    responses((status = 204, description = "Deregistered")),
)]
pub async fn deregister(Writer(caller): Writer, services: Shared, request: HttpRequest) -> Reply {
    let (agent, instance) = instance(&request)?;
    services.registry.deregister(&caller, agent, instance).await?;
    no_content()
}

#[derive(Serialize, ToSchema)]
struct Transitions<'a> {
    items: Vec<InstanceTransition<'a>>,
}

#[derive(Serialize, ToSchema)]
struct InstanceTransition<'a> {
    instance: &'a str,
    #[serde(flatten)]
    #[schema(value_type = Transition)]
    transition: &'a Transition,
}

/// List changes of health
///
/// The last 50 of each instance, newest first.
#[utoipa::path(
    get, path = "/v1/agents/{namespace}/{name}/transitions", tag = "Lookup", operation_id = "listTransitions",
    params(AgentPath), responses((status = 200, description = "The changes", body = Transitions)),
)]
pub async fn transitions(Reader(caller): Reader, services: Shared, request: HttpRequest) -> Reply {
    Params::none(&request)?;
    let agent = services.catalog.agent(&agent_id(&request)?, &caller)?;
    let histories = services.registry.store.transitions(&agent.id).await?;
    let mut items: Vec<InstanceTransition> = histories
        .iter()
        .flat_map(|(instance, history)| {
            history.iter().map(move |transition| InstanceTransition { instance, transition })
        })
        .collect();
    items.sort_by_key(|item| std::cmp::Reverse(item.transition.at));
    ok(&Transitions { items })
}
