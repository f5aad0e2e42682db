//! The probe for MCP servers: open a session and free it.

use std::time::{Duration, Instant};

use url::Url;

use super::{Outcome, Verdict, bad_address};
use crate::egress::{
    Client,
    mcp::{Error, Session},
};

pub async fn judge(client: &Client, address: &str, timeout: Duration) -> Outcome {
    let url = match Url::parse(address) {
        Ok(url) => url,
        Err(error) => return bad_address(error),
    };
    let started = Instant::now();
    // Boxed, or the far more common A2A probes would each carry this one's state.
    let opened = Box::pin(Session::open(client, &url, timeout)).await;
    let latency = Some(started.elapsed());
    let (verdict, evidence, addresses) = match opened {
        Ok(session) => {
            let evidence = format!("answered in MCP {}", session.protocol_version);
            let addresses = session.addresses.clone();
            Box::pin(session.close()).await;
            (Verdict::Healthy, evidence, addresses)
        }
        Err(error) => match (error.to_string(), error) {
            (_, Error::Egress(error)) => return error.into(),
            (words, Error::Protected { addresses, .. }) => (Verdict::Unconfirmed, words, addresses),
            (words, Error::NotMcp { addresses, .. }) => (Verdict::Down, words, addresses),
            (words, Error::Failed { addresses, .. }) => (Verdict::Degraded, words, addresses),
            (words, Error::TooLong(_)) => (Verdict::Degraded, words, Vec::new()),
        },
    };
    Outcome { latency, addresses, ..Outcome::new(verdict, &evidence) }
}
