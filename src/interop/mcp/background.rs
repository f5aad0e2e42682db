//! The part of a call that goes on after its tool has answered with a handle. Some agents stop a task when the
//! connection that started it closes.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::app::{Body, Failure, GatewayReply, GatewayRequest};
use crate::http::SharedApp;
use crate::model::Caller;

/// Together with the gateway's own limits, these bound an agent that never ends its stream.
const LONGEST: Duration = Duration::from_secs(3600);
const MOST_EVENTS: usize = 100_000;

/// Reads the rest of a stream, and discards it.
pub fn read_on(events: impl Stream + Send + 'static) {
    tokio::spawn(timeout(LONGEST, events.take(MOST_EVENTS).for_each(|_| std::future::ready(()))));
}

/// Makes a call that is not broken off when its reply is no longer waited for.
pub fn call(
    app: SharedApp,
    caller: Arc<Caller>,
    request: GatewayRequest,
) -> oneshot::Receiver<Result<GatewayReply, Failure>> {
    let (sender, receiver) = oneshot::channel();
    tokio::spawn(async move {
        let unwanted = sender.send(app.call_agent(&caller, request).await);
        if let Err(Ok(GatewayReply { body: Body::Events(events), .. })) = unwanted {
            read_on(events);
        }
    });
    receiver
}
