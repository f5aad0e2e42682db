//! Judging whether an agent works, and where it answers.
//!
//! The `prober` decides when, `examine` follows the agent's policy, `repair` chooses among addresses, `a2a` among
//! versions and bindings, and `wire` reads one reply.

mod a2a;
mod examine;
mod isolation;
mod outcome;
mod pace;
mod probe;
mod prober;
mod repair;
#[cfg(test)]
mod tests;
mod wire;

pub use outcome::{Outcome, Verdict};
pub use probe::judge;
pub use prober::Prober;
