//! Version ranges as npm and Cargo users type them.

use std::fmt;

use compact_str::CompactString;
use semver::{Comparator, Version, VersionReq};
use serde::{Deserialize, Serialize};

/// It is stored and shown as it was written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct VersionRange {
    text: CompactString,
    /// Any one of them suffices.
    alternatives: Vec<VersionReq>,
}

impl VersionRange {
    pub fn parse(text: &str) -> Result<Self, String> {
        let alternatives: Option<Vec<VersionReq>> = text.split("||").map(requirement).collect();
        let alternatives = alternatives.ok_or("use a semver range such as ^1.2, 1.x, >=1.2 <2 or 1.2.3")?;
        Ok(Self { text: text.into(), alternatives })
    }

    /// A version that is no number lies only in `*`.
    pub fn contains(&self, version: Option<&Version>) -> bool {
        self.alternatives
            .iter()
            .any(|wanted| wanted.comparators.is_empty() || version.is_some_and(|v| wanted.matches(v)))
    }
}

impl fmt::Display for VersionRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl TryFrom<String> for VersionRange {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text)
    }
}

impl From<VersionRange> for String {
    fn from(range: VersionRange) -> Self {
        range.text.into()
    }
}

fn requirement(text: &str) -> Option<VersionReq> {
    let words: Vec<&str> = text.split([' ', ',']).filter(|word| !word.is_empty()).collect();
    let comparators = match words[..] {
        [] => return None,
        ["*" | "x" | "X"] => Vec::new(),
        [from, "-", to] => vec![comparator(">=", from)?, comparator("<=", to)?],
        _ => {
            let mut comparators = Vec::new();
            let mut words = words.into_iter();
            while let Some(word) = words.next() {
                let version = word.trim_start_matches(['<', '>', '=', '^', '~']);
                let operator = &word[..word.len() - version.len()];
                let version = if version.is_empty() { words.next()? } else { version };
                // Cargo reads a bare version as `^`; here it is exact.
                comparators.push(comparator(if operator.is_empty() { "=" } else { operator }, version)?);
            }
            comparators
        }
    };
    Some(VersionReq { comparators })
}

fn comparator(operator: &str, version: &str) -> Option<Comparator> {
    let version = version.trim_start_matches(['v', 'V']);
    // Calendar versions such as 2026.07.24 have leading zeros, which semver forbids.
    let (numbers, rest) = version.split_at(version.find(['-', '+']).unwrap_or(version.len()));
    let plain =
        |part: &str| part.parse::<u64>().map_or_else(|_| part.to_owned(), |number| number.to_string());
    let numbers: Vec<String> = numbers.split('.').map(plain).collect();
    let as_in_a_card =
        || format!("{operator}{}", crate::card::semver(version).filter(|_| !rest.is_empty())?).parse().ok();
    format!("{operator}{}{rest}", numbers.join(".")).parse().ok().or_else(as_in_a_card)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_read_as_npm_and_cargo_users_expect() {
        for (range, inside, outside) in [
            ("^1.2", "1.9.0", "2.0.0"),
            ("~1.2", "1.2.7", "1.3.0"),
            ("1.x", "1.4.0", "2.0.0"),
            ("1.2.*", "1.2.4", "1.3.0"),
            ("1.2", "1.2.9", "1.3.0"),
            ("1.2.3", "1.2.3", "1.2.4"),
            ("v2", "2.1.0", "3.0.0"),
            (">=1.2 <2", "1.2.0", "2.0.0"),
            (">= 1.2, < 2", "1.9.9", "1.1.0"),
            ("1.2 - 1.4", "1.4.9", "1.5.0"),
            ("^1 || ^3", "3.1.0", "2.0.0"),
            ("^2", "2.0.0", "2.1.0-rc.1"),
            ("2.1.0-rc.1", "2.1.0-rc.1", "2.1.0"),
            ("2026.07.24", "2026.7.24", "2026.7.25"),
            (">=2026-07-24", "2026.7.24", "2026.7.23"),
            ("0.1-draft", "0.1.0-draft", "0.1.0"),
        ] {
            let parsed = VersionRange::parse(range).unwrap();
            assert!(parsed.contains(Some(&inside.parse().unwrap())), "{inside} is in {range}");
            assert!(!parsed.contains(Some(&outside.parse().unwrap())), "{outside} is not in {range}");
        }
        for nonsense in ["", "latest", ">=", "1.2.3.4", "^1 ||"] {
            assert!(VersionRange::parse(nonsense).is_err(), "{nonsense:?}");
        }
    }
}
