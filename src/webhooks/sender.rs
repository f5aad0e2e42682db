//! Sending one webhook's messages, one at a time, signed and retried as Standard Webhooks says.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use ring::hmac;
use tokio::sync::{mpsc, oneshot, watch};

use super::subscription::Subscription;
use crate::egress::{WebhookClient, retry_after};
use crate::model::{DeliveryFailure, Webhook, WebhookMessage, now};
use crate::registry::Registry;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// Only one message of a webhook is tried at a time, so this is little to bear, and a recovery is soon noticed.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The longest `Retry-After` that is heeded.
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(3600);

pub struct Report {
    pub queue: u64,
    pub outcome: Outcome,
    /// Answered once the outcome is durable.
    pub stored: oneshot::Sender<()>,
}

pub enum Outcome {
    /// The message was delivered, or withheld because its agent has been hidden since.
    Finished {
        seq: u64,
        bytes: usize,
        was_sent: bool,
    },
    Failed(DeliveryFailure),
}

/// Its methods give `None` once the dispatcher has let go of the queue.
pub struct Sender {
    pub registry: Arc<Registry>,
    pub client: WebhookClient,
    pub queue: u64,
    pub subscription: watch::Receiver<Arc<Subscription>>,
    pub reporter: mpsc::UnboundedSender<Report>,
    pub failure: Option<DeliveryFailure>,
}

impl Sender {
    pub async fn run(mut self) -> Option<()> {
        let mut finished = 0;
        loop {
            self.subscription.mark_unchanged();
            let Ok(messages) = self.registry.store.webhook_messages(self.queue, finished).await else {
                tokio::time::sleep(FIRST_PAUSE).await;
                continue;
            };
            if messages.is_empty() {
                self.subscription.changed().await.ok()?;
            }
            for message in messages {
                self.deliver(&message).await?;
                finished = message.seq;
            }
        }
    }

    async fn deliver(&mut self, message: &WebhookMessage) -> Option<()> {
        let finished = |was_sent| Outcome::Finished { seq: message.seq, bytes: message.body.len(), was_sent };
        loop {
            let subscription = self.await_next_attempt().await?;
            if !subscription.may_receive(message, &self.registry.catalog.snapshot()) {
                return self.report(finished(false)).await;
            }
            let earlier = self.standing_failure(&subscription.webhook).map_or(0, |failure| failure.attempts);
            self.failure = self.attempt(&subscription.webhook, message, earlier + 1).await.err();
            let Some(failure) = self.failure.clone() else {
                if earlier > 0 {
                    tracing::info!(webhook = subscription.id, "a webhook's receiver is back");
                }
                return self.report(finished(true)).await;
            };
            if earlier == 0 || failure.retry_at.is_none() {
                tracing::warn!(
                    webhook = subscription.id,
                    error = failure.error,
                    "a webhook's receiver fails"
                );
            }
            self.report(Outcome::Failed(failure)).await?;
        }
    }

    fn standing_failure(&self, webhook: &Webhook) -> Option<&DeliveryFailure> {
        self.failure.as_ref().filter(|failure| failure.holds_up(webhook))
    }

    /// Waits out the pause after a failure, which a change of the URL cuts short. Gives the webhook as it is then.
    async fn await_next_attempt(&mut self) -> Option<Arc<Subscription>> {
        loop {
            self.subscription.has_changed().ok()?;
            let subscription = self.subscription.borrow_and_update().clone();
            let pause = match self.standing_failure(&subscription.webhook).map(|failure| failure.retry_at) {
                None => Duration::ZERO,
                Some(Some(at)) => (at - now()).to_std().unwrap_or_default(),
                Some(None) => Duration::MAX,
            };
            if pause.is_zero() {
                return Some(subscription);
            }
            tokio::time::timeout(pause, self.subscription.changed()).await.ok();
        }
    }

    /// `attempts` counts this one.
    async fn attempt(
        &self,
        webhook: &Webhook,
        message: &WebhookMessage,
        attempts: u32,
    ) -> Result<(), DeliveryFailure> {
        let failure = |error: String, pause: Option<Duration>| DeliveryFailure {
            error,
            at: now(),
            attempts,
            retry_at: pause.map(|pause| now() + pause),
            url_digest: webhook.url_digest(),
        };
        let pause = backoff(attempts);
        let headers = signed_headers(&webhook.secret, message, now().timestamp())
            .ok_or_else(|| failure("the stored secret or message is damaged".into(), Some(pause)))?;
        let reply = self.client.post(&webhook.url, headers, message.body.clone()).await;
        let reply = reply.map_err(|error| failure(error.to_string(), Some(pause)))?;
        let answered = format!("the receiver answered HTTP {}", reply.status.as_u16());
        match reply.status {
            status if status.is_success() => Ok(()),
            StatusCode::GONE => Err(failure(format!("{answered}, which asks for no more deliveries"), None)),
            status if status.is_redirection() => Err(failure(
                format!("{answered}; redirects are not followed, so give the final URL"),
                Some(pause),
            )),
            _ => {
                let asked = retry_after(&reply.headers).unwrap_or_default().min(LONGEST_ASKED_PAUSE);
                Err(failure(answered, Some(pause.max(asked))))
            }
        }
    }

    async fn report(&self, outcome: Outcome) -> Option<()> {
        let (stored, is_stored) = oneshot::channel();
        self.reporter.send(Report { queue: self.queue, outcome, stored }).ok()?;
        is_stored.await.ok()
    }
}

/// Doubles with each attempt. The jitter keeps webhooks that failed together from trying again together.
fn backoff(attempts: u32) -> Duration {
    let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(attempts - 1)).min(LONGEST_PAUSE);
    Duration::from_millis(pause.mul_f32(1.0 - fastrand::f32() / 4.0).as_millis() as u64)
}

fn signed_headers(secret: &str, message: &WebhookMessage, timestamp: i64) -> Option<HeaderMap> {
    let mut signer = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, &Webhook::key(secret)?));
    signer.update(format!("{}.{timestamp}.", message.id).as_bytes());
    signer.update(&message.body);
    let headers = [
        ("content-type", "application/json".to_owned()),
        ("webhook-id", message.id.clone()),
        ("webhook-timestamp", timestamp.to_string()),
        ("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signer.sign()))),
    ];
    let header = |(name, value): (&'static str, String)| {
        Some((HeaderName::from_static(name), HeaderValue::try_from(value).ok()?))
    };
    headers.into_iter().map(header).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_grows_to_a_minute_and_stays_there() {
        for (attempts, most) in [(1, 1.0), (2, 2.0), (6, 32.0), (7, 60.0), (100_000, 60.0)] {
            let pause = backoff(attempts).as_secs_f64();
            assert!((0.74 * most..=most).contains(&pause), "{attempts}: {pause}");
        }
    }
}
