//! From an address that a user gave to the cards behind it.

mod address;
mod document;
mod fetch;
mod finder;
mod harvest;
mod hosts;
mod links;
mod manifest;
mod mcp;
mod memo;
mod robots;
mod search;
mod server_card;
#[cfg(test)]
mod tests;
mod visit;
mod walk;

pub use address::Address;
pub use finder::Finder;
pub use harvest::{Attempt, Entry, EntryState, Failure, Harvest, Referral};
pub use memo::Memo;
