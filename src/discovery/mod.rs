//! Finds agents that nobody registered one by one.

pub mod crawl;
pub mod kubernetes;
