//! The registry's list of a set's things, which is read whole and changed a request's worth at a time.

use std::collections::BTreeSet;

use anyhow::bail;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cli::client::Client;
use crate::model::{Grant, SetConflict, path_segment};

/// A line has under 300 bytes, and a body may have 1 MiB.
const LINES_AT_ONCE: usize = 2000;

pub struct Set<'a> {
    pub client: &'a Client,
    pub name: &'a str,
    /// Whether things of other sets move to this one.
    pub takes_over: bool,
}

#[derive(Deserialize)]
pub struct Noted {
    pub made: BTreeSet<String>,
    #[serde(default)]
    pub found: BTreeSet<String>,
    /// The caller's.
    pub grants: Vec<Grant>,
}

impl Set<'_> {
    pub async fn read(&self) -> anyhow::Result<Noted> {
        Ok(serde_json::from_value(self.client.json(self.client.request(Method::GET, &self.path())).await?)?)
    }

    /// Those of `lines` that belong to other sets.
    pub async fn conflicts(&self, lines: &BTreeSet<String>) -> anyhow::Result<Vec<SetConflict>> {
        let mut conflicts = Vec::new();
        for lines in Vec::from_iter(lines).chunks(LINES_AT_ONCE) {
            let mut reply = self.patch(json!({"found": lines, "dryRun": true})).await?;
            conflicts.extend(serde_json::from_value::<Vec<_>>(reply["conflicts"].take())?);
        }
        Ok(conflicts)
    }

    /// `list` is `made`, `found` or `forgotten`.
    pub async fn note(&self, list: &str, lines: &BTreeSet<String>) -> anyhow::Result<()> {
        for lines in Vec::from_iter(lines).chunks(LINES_AT_ONCE) {
            self.patch(json!({list: lines, "takeOver": self.takes_over})).await?;
        }
        Ok(())
    }

    async fn patch(&self, change: Value) -> anyhow::Result<Value> {
        match self.client.json(self.client.request(Method::PATCH, &self.path()).json(&change)).await {
            Err(error) if error.status() == Some(StatusCode::METHOD_NOT_ALLOWED) => {
                bail!("the registry runs an older release than this command: upgrade all its nodes first")
            }
            reply => Ok(reply?),
        }
    }

    fn path(&self) -> String {
        format!("/v1/sets/{}", path_segment(self.name))
    }
}
