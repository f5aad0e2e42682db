//! Bytes to a canonical card and back. Nothing here does I/O.

mod canonical;

pub use canonical::*;
