//! The buttons that check and remove agents and sources, and confirm a search result.

use super::form::Form;
use super::visit::Visit;
use crate::http::{HttpResult, segment};

pub async fn check(visit: &Visit, _: &Form) -> HttpResult {
    let agent = super::agent::find(visit)?;
    visit.app.check_now(&visit.caller, &agent.id).await?;
    Ok(visit.redirect(&format!("/agents/{}#checked", agent.id)))
}

/// The form's address has the query of the search, to which the visitor goes back.
pub async fn confirm(visit: &Visit, form: &Form) -> HttpResult {
    let agent = super::agent::find(visit)?;
    visit.app.confirm(&visit.caller, &agent.id, form.get("query"), None).await?;
    Ok(visit.redirect(&format!("/?{}#confirmed", visit.request.query_string())))
}

/// Also removes the sources that the confirmation named, or the next crawl would bring the agent back.
pub async fn remove(visit: &Visit, form: &Form) -> HttpResult {
    let (agent, sources) = (super::agent::find(visit)?, form.all("source").map(Into::into).collect());
    visit.app.remove_agent(&visit.caller, agent.id.clone(), sources).await?;
    Ok(visit.redirect("/#removed"))
}

pub async fn crawl(visit: &Visit, _: &Form) -> HttpResult {
    // A failed crawl shows beside its source.
    visit.app.crawl_source(&visit.caller, segment(&visit.request, "id")).await?.ok();
    Ok(visit.redirect("/status#sources"))
}

pub async fn remove_source(visit: &Visit, _: &Form) -> HttpResult {
    visit.app.remove_source(&visit.caller, segment(&visit.request, "id")).await?;
    Ok(visit.redirect("/status#sources"))
}
