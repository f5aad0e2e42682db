//! The HTTP client for the hub and the embeddings endpoint.

use std::time::Duration;

use crate::egress::{self, Settings};

/// A client for addresses that the operator chose, which the guard does not judge. It has the company CA and the
/// proxy, but not the client certificate, which is for agents.
pub fn client(settings: &Settings) -> anyhow::Result<reqwest::ClientBuilder> {
    let anonymous = Settings { client_cert: None, client_key: None, ..settings.clone() };
    Ok(egress::tls_builder(&anonymous)?.connect_timeout(Duration::from_secs(10)))
}
