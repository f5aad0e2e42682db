//! Media types as filters compare them: with wildcards, and without parameters or case.

use compact_str::CompactString;

pub(super) const ANY: &str = "*";

#[derive(Clone, Debug)]
pub(super) struct MediaType {
    pub main: CompactString,
    pub subtype: CompactString,
}

impl MediaType {
    pub fn new(text: &str) -> Self {
        let essence = text.split(';').next().unwrap_or_default().trim();
        let (main, subtype) = essence.split_once('/').unwrap_or((essence, ANY));
        // An unescaped `+` in a query reads as a space.
        let plain = |part: &str| match part.contains(' ') {
            true => part.replace(' ', "+").to_ascii_lowercase().into(),
            false => CompactString::new(part).to_ascii_lowercase(),
        };
        Self { main: plain(main), subtype: plain(subtype) }
    }

    /// Either side may have wildcards.
    pub fn meets(&self, other: &Self) -> bool {
        let meet = |a: &str, b: &str| a == ANY || b == ANY || a == b;
        meet(&self.main, &other.main) && meet(&self.subtype, &other.subtype)
    }
}
