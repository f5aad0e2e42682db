//! Sends a request hop by hop, with every hop judged and the whole exchange bounded.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use bytes::Bytes;
use http::{HeaderMap, Method, header};
use http_body_util::BodyExt;
use reqwest::{Response, redirect};
use url::{Host, Url};

use super::{
    Error, Reply, Request, Settings,
    credentials::{Credentials, may_follow},
    events::Events,
    policy::Refusal,
    resolver::{Resolver, working},
    tls_builder,
};

const MAX_REDIRECTS: usize = 5;

#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    resolver: Resolver,
    credentials: Credentials,
    negotiating: reqwest::Client,
    http2: reqwest::Client,
}

impl Client {
    pub fn new(settings: &Settings, listens_on_loopback: bool) -> anyhow::Result<Self> {
        let resolver = Resolver::new(settings.egress.clone(), listens_on_loopback);
        let guarded = || -> anyhow::Result<_> {
            Ok(tls_builder(settings)?
                .dns_resolver(resolver.clone())
                // A proxy would resolve the target out of the guard's sight.
                .no_proxy()
                .redirect(redirect::Policy::none())
                // Shared out among a name's addresses, so that a silent one leaves time for the next.
                .connect_timeout(Duration::from_secs(8))
                // A connection serves follow-up requests and busy hosts, but is not kept from one round of
                // probes to the next: that would cost a socket and its buffers for every endpoint.
                .pool_idle_timeout(Duration::from_secs(1))
                .pool_max_idle_per_host(4)
                // A busy host's HTTP/2 connection never idles, so only a ping shows that it has died.
                .http2_keep_alive_interval(Duration::from_secs(10))
                .http2_keep_alive_timeout(Duration::from_secs(5)))
        };
        let unusable = "cannot set up TLS; check --ca-file, and that --client-key belongs to --client-cert";
        Ok(Self(Arc::new(Inner {
            credentials: settings
                .credentials_file
                .as_deref()
                .map(Credentials::load)
                .transpose()?
                .unwrap_or_default(),
            negotiating: guarded()?.build().context(unusable)?,
            http2: guarded()?.http2_prior_knowledge().build().context(unusable)?,
            resolver,
        })))
    }

    /// Whether `egress` is `none`.
    pub fn is_off(&self) -> bool {
        self.0.resolver.is_off()
    }

    pub async fn send(&self, request: Request) -> Result<Reply, Error> {
        if self.is_off() {
            return Err(Refusal::Off.into());
        }
        let limit = request.timeout;
        // Boxed, or every caller's future would carry the whole exchange's state.
        tokio::time::timeout(limit, Box::pin(self.exchange(request)))
            .await
            .map_err(|_| Error::Timeout(limit))?
    }

    async fn exchange(&self, request: Request) -> Result<Reply, Error> {
        let Request { mut method, mut url, headers, mut body, max_bytes, http2, first_event, .. } = request;
        let mut headers = headers?;
        let mut credentials = self.0.credentials.for_url(&url);
        let transport = if http2 { &self.0.http2 } else { &self.0.negotiating };
        for _ in 0..=MAX_REDIRECTS {
            // An IP literal never reaches the connector's resolver, so every hop is judged here too.
            let resolved = self.0.resolver.permitted(web_host(&url)?).await?;
            let mut hop = transport.request(method.clone(), url.clone()).headers(headers.clone());
            if let Some(credentials) = credentials {
                hop = hop.headers(credentials.clone());
            }
            if let Some(body) = &body {
                hop = hop.body(body.clone());
            }
            let response = hop.send().await?;
            let status = response.status();
            let Some(next) = redirect_target(&url, &response)? else {
                let answered = response.remote_addr().map(|address| address.ip().to_canonical());
                let addresses = answered.map(|ip| working(&resolved, ip)).unwrap_or(resolved);
                let (head, stream) = http::Response::from(response).into_parts();
                let events = (first_event && is_event_stream(&head.headers)).then(Events::default);
                let (body, trailers) = read_body(stream, max_bytes, events).await?;
                return Ok(Reply { status, headers: head.headers, trailers, body, url, addresses });
            };
            if !may_follow(&url, &next) {
                credentials = None;
                headers.remove(header::AUTHORIZATION);
                headers.remove(header::COOKIE);
            }
            if status == 303 || (method == Method::POST && matches!(status.as_u16(), 301 | 302)) {
                (method, body) = (Method::GET, None);
                headers.remove(header::CONTENT_TYPE);
            }
            url = next;
        }
        Err(Error::Redirect(format!("more than {MAX_REDIRECTS} redirects; use the final address")))
    }
}

fn web_host(url: &Url) -> Result<Host<&str>, Error> {
    let host = url.host().filter(|_| matches!(url.scheme(), "http" | "https"));
    host.ok_or_else(|| Error::Invalid("the address is not an http or https URL".into()))
}

fn redirect_target(from: &Url, response: &Response) -> Result<Option<Url>, Error> {
    let (301..=303 | 307 | 308, Some(location)) =
        (response.status().as_u16(), response.headers().get(header::LOCATION))
    else {
        return Ok(None);
    };
    match from.join(&String::from_utf8_lossy(location.as_bytes())) {
        Ok(target) if web_host(&target).is_ok() => Ok(Some(target)),
        _ => Err(Error::Redirect("redirected to an address that is not an http or https URL".into())),
    }
}

fn is_event_stream(headers: &HeaderMap) -> bool {
    let media_type = headers.get(header::CONTENT_TYPE);
    media_type.is_some_and(|value| value.as_bytes().to_ascii_lowercase().starts_with(b"text/event-stream"))
}

/// Gives the body and its trailers. With `events`, the body is the stream's first response, or empty.
async fn read_body(
    mut stream: reqwest::Body,
    max_bytes: usize,
    mut events: Option<Events>,
) -> Result<(Bytes, HeaderMap), Error> {
    let (mut body, mut trailers, mut received) = (Vec::new(), HeaderMap::new(), 0);
    while let Some(frame) = stream.frame().await {
        match frame?.into_data() {
            Ok(chunk) => {
                received += chunk.len();
                if received > max_bytes {
                    return Err(Error::TooLarge(max_bytes));
                }
                match events.as_mut().map(|events| events.feed(&chunk)) {
                    Some(Some(response)) => return Ok((response.into(), trailers)),
                    Some(None) => {}
                    None => body.extend_from_slice(&chunk),
                }
            }
            Err(frame) => trailers.extend(frame.into_trailers().unwrap_or_default()),
        }
    }
    Ok((body.into(), trailers))
}
