//! Finding cards at the addresses that users give.
