//! ard
