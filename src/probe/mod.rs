//! Judging whether an endpoint speaks its protocol.

mod outcome;
mod wire;

pub use outcome::{Outcome, Verdict};
pub use wire::judge;
