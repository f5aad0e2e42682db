//! The doors for other discovery protocols: ARD, MCP and A2A.

use crate::api::{Route, Shared};

#[derive(clap::Args, Clone, Debug)]
#[group(id = "interop-settings")]
pub struct Settings {}

/// What these doors share between workers.
pub struct Interop {}

impl Interop {
    pub fn new(_: &Settings, _: Shared) -> anyhow::Result<Self> {
        Ok(Self {})
    }
}

pub fn routes() -> Vec<Route> {
    Vec::new()
}
