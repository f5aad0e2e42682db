//! What `callsign apply` has made, which is all that its `--prune` may remove.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Format, Record};

/// Its id is the rights of those who keep it, and its name, as in `shop.writer:fleet`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct AppliedSet {
    /// A line for each thing. Only the command line reads them.
    pub made: BTreeSet<String>,
}

impl Record for AppliedSet {
    const KIND: &'static str = "set";
    const SINCE: Format = Format::V2;
    const AUDITED: bool = false;

    fn when_damaged() -> Option<Self> {
        None
    }
}
