//! Callsign, a registry and discovery service for A2A agents.

mod card;
mod crawl;
mod demo;
mod egress;
mod probe;
mod search;
