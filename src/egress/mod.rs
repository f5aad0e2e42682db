//! The one guarded client for addresses that users supply.
