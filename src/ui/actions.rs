//! The buttons that check and remove agents and sources.

use super::form::Form;
use super::visit::Visit;
use crate::api::Reply;
use crate::model::{Code, Role};

pub async fn check(visit: &Visit, _: &Form) -> Reply {
    let agent = super::agent::find(visit)?;
    visit.services.check_now(&visit.caller, &agent.id).await?;
    Ok(visit.redirect(&format!("/agents/{}#checked", agent.id)))
}

/// Also removes the sources that the confirmation named, or the next crawl would bring the agent back.
pub async fn remove(visit: &Visit, form: &Form) -> Reply {
    let (registry, caller) = (&visit.services.registry, &visit.caller);
    let agent = super::agent::find(visit)?;
    registry.check_writer(caller, &agent.id)?;
    for source in form.all("source") {
        let supplies_it_alone =
            visit.services.catalog.read().agents.crawled_from(source).map(|own| &own.id).eq([&agent.id]);
        if supplies_it_alone {
            registry.delete_source(caller, source.into()).await?;
        }
    }
    match registry.delete(caller, agent.id.clone()).await {
        Err(problem) if problem.code != Code::NOT_FOUND => Err(problem),
        _ => Ok(visit.redirect("/#removed")),
    }
}

pub async fn crawl(visit: &Visit, _: &Form) -> Reply {
    let source = visit.services.catalog.source(visit.request.match_info().query("id"), &visit.caller)?;
    visit.caller.require(Role::Writer, Some(&source.record.namespace))?;
    // A failed crawl shows beside its source.
    visit.services.crawler.crawl_now(&visit.caller, &source).await.ok();
    Ok(visit.redirect("/status#sources"))
}

pub async fn remove_source(visit: &Visit, _: &Form) -> Reply {
    let id = visit.request.match_info().query("id");
    visit.services.registry.delete_source(&visit.caller, id.into()).await?;
    Ok(visit.redirect("/status#sources"))
}
