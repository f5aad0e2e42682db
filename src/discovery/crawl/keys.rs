//! Fetching the key sets that a card's signatures name.

use futures_util::future::join_all;

use crate::card::signature::{self, FetchedKeys};
use crate::egress::{Client, Request};

const LARGEST_SET: usize = 64 << 10;

/// A set that cannot be had is left out, and its signatures count as made by an unknown key.
pub async fn fetch_keys(client: &Client, card: &[u8]) -> Vec<FetchedKeys> {
    let fetches = signature::key_urls(card).into_iter().map(|url| async move {
        let reply = client.send(Request::get(url.clone()).max_bytes(LARGEST_SET)).await.ok()?;
        // Trust follows the origin, so keys that a redirect brought from another one do not count as its own.
        let url = if reply.url.origin() == url.origin() { url } else { reply.url };
        let keys = signature::parse_key_set(&reply.body).ok().filter(|_| reply.status.is_success())?;
        Some(FetchedKeys { url, keys })
    });
    join_all(fetches).await.into_iter().flatten().collect()
}
