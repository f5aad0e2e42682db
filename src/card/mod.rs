//! Bytes to a canonical card and back. Nothing here does I/O.

mod canonical;
mod diff;
mod findings;
mod lists;
mod read;
mod render;
mod security;
pub mod signature;
#[cfg(test)]
mod tests;
mod text;
mod version;

pub use canonical::*;
pub use diff::*;
pub use findings::*;
pub use lists::{Modes, Texts};
pub use read::*;
pub use render::*;
pub use security::*;
pub use text::lower_case_ascii;
pub use version::*;
