//! The one guarded client for addresses that users supply.

mod client;
mod credentials;
mod error;
mod events;
mod host;
pub mod mcp;
mod message;
#[cfg(test)]
pub mod mock;
mod policy;
mod resolver;
mod settings;
#[cfg(test)]
mod tests;
mod tls;

pub use client::Client;
pub use error::Error;
pub use message::{Reply, Request};
pub use settings::Settings;
pub use tls::{crypto_provider, tls_builder};
