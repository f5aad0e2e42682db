//! This registry as ARD names and addresses it.

use std::sync::Arc;

use super::identifier::Publisher;

pub struct Site {
    pub publisher: Publisher,
    pub public_url: Arc<str>,
}

pub type SharedSite = actix_web::web::Data<Site>;

impl Site {
    pub fn ard_url(&self) -> String {
        format!("{}/ard", self.public_url)
    }
}
