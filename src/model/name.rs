//! The names of agents and instances, and the folding by which skills and tags are compared.

use std::fmt;

use compact_str::{CompactString, format_compact};
use serde::{Deserialize, Serialize};

use super::sha256;
use crate::card::lower_case_ascii;

pub const DEFAULT_NAMESPACE: &str = "default";
/// These have a meaning of their own in DNS names.
const RESERVED: [&str; 3] = ["skill", "tag", "addr"];
const LONGEST_LABEL: usize = 63;
const SUFFIX_DIGITS: usize = 8;

pub type InstanceId = CompactString;

/// `namespace/name`, both DNS labels.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(value_type = String, example = "default/order-desk")]
pub struct AgentId(CompactString);

impl AgentId {
    pub fn new(namespace: &str, name: &str) -> Result<Self, String> {
        check_label(namespace)?;
        check_label(name)?;
        Ok(Self(format_compact!("{namespace}/{name}")))
    }

    pub fn namespace(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().0
    }

    pub fn name(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().1
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl std::str::FromStr for AgentId {
    type Err = String;

    /// A bare name is in the default namespace.
    fn from_str(text: &str) -> Result<Self, String> {
        let (namespace, name) = text.split_once('/').unwrap_or((DEFAULT_NAMESPACE, text));
        Self::new(namespace, name)
    }
}

impl std::borrow::Borrow<str> for AgentId {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for AgentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Checks a namespace or an agent's name.
pub fn check_label(text: &str) -> Result<(), String> {
    if RESERVED.contains(&text) {
        return Err(format!("{} are reserved for DNS; choose another name", RESERVED.join(", ")));
    }
    let legal = text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-');
    if legal && (1..=LONGEST_LABEL).contains(&text.len()) && !text.starts_with('-') && !text.ends_with('-') {
        return Ok(());
    }
    Err("use a DNS label: 1 to 63 lower-case letters, digits and inner hyphens, such as order-desk".into())
}

pub fn check_instance_id(text: &str) -> Result<(), String> {
    let legal = text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.:".contains(&b));
    if legal && (1..=128).contains(&text.len()) && !text.starts_with('.') {
        return Ok(());
    }
    Err("use 1 to 128 letters, digits, hyphens, underscores, colons and dots, not starting with a dot".into())
}

/// Makes a valid label from any text, with room left for [`suffixed`].
pub fn slug(text: &str) -> String {
    let ascii = deunicode::deunicode_with_tofu(text, " ").to_ascii_lowercase();
    let words: Vec<&str> =
        ascii.split(|c: char| !c.is_ascii_alphanumeric()).filter(|w| !w.is_empty()).collect();
    let mut label = words.join("-");
    label.truncate(LONGEST_LABEL - SUFFIX_DIGITS - 1);
    match label.trim_end_matches('-') {
        "" => "agent".into(),
        word if RESERVED.contains(&word) => format!("{word}-agent"),
        label => label.into(),
    }
}

/// Tells `label` apart by a suffix that is always the same for one `identity`.
pub fn suffixed(label: &str, identity: &str) -> String {
    format!("{label}-{}", &sha256(identity)[..SUFFIX_DIGITS])
}

/// Drops case and separators, so that `query_order`, `queryOrder` and `Query Order` are equal.
pub fn fold(text: &str) -> CompactString {
    // C, C++ and C# are three different skills.
    let separates = |c: char| c.is_whitespace() || (c.is_ascii_punctuation() && !matches!(c, '+' | '#'));
    let folded = match text.is_ascii() {
        true => lower_case_ascii(text, |byte| !separates(byte.into())),
        false => text.chars().filter(|&c| !separates(c)).flat_map(char::to_lowercase).collect(),
    };
    if folded.is_empty() { text.into() } else { folded }
}

/// `text` as one segment of a URL's path.
pub fn path_segment(text: &str) -> impl std::fmt::Display {
    use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, ESCAPED)
}

/// An instance's label as it follows a name in a gateway URL: `;key=value`.
pub struct LabelSuffix<'a>(pub &'a str, pub &'a str);

impl std::fmt::Display for LabelSuffix<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, ";{}={}", path_segment(self.0), path_segment(self.1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_gives_a_valid_label() {
        for (text, label) in [
            ("Order Desk", "order-desk"),
            ("订单助手", "ding-dan-zhu-shou"),
            ("  Café -- Ledger! ", "cafe-ledger"),
            ("Skill", "skill-agent"),
            ("???", "agent"),
        ] {
            assert_eq!(slug(text), label);
        }
        assert_eq!(check_label(&suffixed(&slug(&"long name ".repeat(20)), "x")), Ok(()));
    }

    #[test]
    fn folding_ignores_case_and_separators_only() {
        assert_eq!(fold("query_order"), fold("Query Order"));
        assert_eq!(fold("orders:query"), fold("ordersQuery"));
        assert_ne!(fold("C++"), fold("C#"));
        assert_ne!(fold("翻译"), fold("查询"));
    }
}
