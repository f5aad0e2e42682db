//! Versions as cards write them, made comparable.

use semver::{Prerelease, Version};

/// Coerces a card's version: `v2.0` is 2.0.0, `2026.07.24` and `2026-07-24` are 2026.7.24, and `0.1-draft` is 0.1.0-draft.
pub fn semver(version: &str) -> Option<Version> {
    let version = version.trim().trim_start_matches(['v', 'V']);
    if let Ok(exact) = Version::parse(version) {
        return Some(exact);
    }
    let version = version.split('+').next()?;
    if version.parse::<chrono::NaiveDate>().is_ok() {
        return semver(&version.replace('-', "."));
    }
    let end = version.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(version.len());
    let (numbers, suffix) = version.split_at(end);
    let mut numbers = numbers.trim_end_matches('.').split('.').map(|number| number.parse::<u64>().ok());
    let mut next = || numbers.next().unwrap_or(Some(0));
    let mut coerced = Version::new(next()?, next()?, next()?);
    let labels: Vec<String> = suffix
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|label| !label.is_empty())
        .map(|label| label.parse::<u64>().map_or_else(|_| label.to_owned(), |number| number.to_string()))
        .collect();
    coerced.pre = Prerelease::new(&labels.join(".")).ok()?;
    Some(coerced)
}
