//! Judging whether an endpoint speaks its protocol.

mod isolation;
mod outcome;
mod prober;
mod wire;

pub use outcome::{Outcome, Verdict};
pub use prober::Prober;
pub use wire::judge;
