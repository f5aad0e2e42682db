//! The webhooks, and how their deliveries fare.

use askama::Template;

use crate::app::WebhookDetail;
use crate::http::HttpResult;
use crate::model::WebhookState;
use crate::ui::visit::Visit;

#[derive(Template)]
#[template(path = "manage/webhooks.html")]
struct WebhooksPage<'a> {
    visit: &'a Visit,
    webhooks: Vec<WebhookDetail>,
}

pub async fn show(visit: &Visit) -> HttpResult {
    visit.show(&WebhooksPage { visit, webhooks: visit.app.webhooks(&visit.caller).await? })
}
