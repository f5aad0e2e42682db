//! The web catalogue.

use crate::api::Route;

pub fn routes() -> Vec<Route> {
    Vec::new()
}
