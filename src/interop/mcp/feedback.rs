//! The tool `give_feedback`.

use std::sync::Arc;

use serde_json::{Value, json};

use super::arguments::Given;
use crate::app::App;
use crate::interop::answers::{Arguments, without_nulls};
use crate::model::{Caller, Problem};

pub async fn give(app: &App, caller: &Arc<Caller>, arguments: Arguments) -> Result<Value, Problem> {
    let given = Given::new(arguments, &["id", "query", "skill"])?;
    let (id, query) = (given.id()?, given.required("query", "the task, as it was searched for")?);
    let (is_new, record) = app.confirm(caller, &id, query, given.text("skill")?).await?;
    let own = record.own.then_some(true);
    Ok(without_nulls(json!({"id": id, "skill": record.skill, "repeat": !is_new, "own": own})))
}
