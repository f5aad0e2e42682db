//! The HTTP client for the hub and the embeddings endpoint.

use std::time::Duration;

/// A client for addresses that the operator chose, which `egress` does not govern.
pub fn client() -> reqwest::ClientBuilder {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but is the one provider built in")]
    rustls::crypto::ring::default_provider().install_default().ok();
    reqwest::Client::builder()
        .user_agent(concat!("callsign/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(10))
}
