//! Judging whether an endpoint speaks its protocol.

mod isolation;
mod outcome;
mod prober;
mod wire;

use outcome::{Outcome, Verdict};
pub use prober::Prober;
use wire::judge;
