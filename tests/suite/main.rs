//! Callsign through its real binary. With `CALLSIGN_TEST_POSTGRES` set, the same suite runs on PostgreSQL.

mod a2a;
mod announce;
mod ard;
mod backup;
mod bulk;
mod dns;
mod feed;
mod leases;
mod mcp;
mod mirror;
mod pages;
mod permissions;
mod support;
mod waiting;
