//! Callsign, a registry and discovery service for A2A agents.
//!
//! Programs use it over HTTP and DNS. The library's only public item runs the command line.

mod access;
mod agenda;
mod api;
mod card;
mod catalog;
mod cli;
mod crawl;
mod demo;
mod dns;
mod egress;
mod interop;
mod model;
mod probe;
mod registry;
mod search;
mod server;
mod store;
mod ui;

pub use cli::run;
