//! Judging whether an endpoint speaks its protocol.
