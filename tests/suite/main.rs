//! Callsign through its real binary. With `CALLSIGN_TEST_POSTGRES` set, the same suite runs on PostgreSQL.

mod a2a;
mod announce;
mod ard;
mod backup;
mod bulk;
mod cards;
mod cli;
mod crawl;
mod dns;
mod egress;
mod feed;
mod find;
mod health;
mod isolation;
mod layout;
mod leases;
mod limits;
mod mcp;
mod mirror;
mod openapi;
mod pages;
mod permissions;
mod register;
mod start;
mod support;
mod waiting;
