//! The DNS door.

use std::net::SocketAddr;
use std::sync::Arc;

use crate::catalog::Catalog;

#[derive(clap::Args, Clone, Debug)]
#[group(id = "dns-settings")]
pub struct Settings {}

/// Starts serving. Returns the zone and the address, unless DNS is off.
pub async fn start(
    _: &Settings,
    _: Arc<Catalog>,
    _anonymous_read: bool,
) -> anyhow::Result<Option<(String, SocketAddr)>> {
    Ok(None)
}
