//! Comparing and shortening the words that cards use.

use compact_str::CompactString;

/// Lower case, with only letters and digits: `API-Key` and `api_key` both give `apikey`.
pub fn fold(text: &str) -> CompactString {
    if text.is_ascii() {
        return lower_case_ascii(text, |byte| byte.is_ascii_alphanumeric());
    }
    text.chars().filter(|c| c.is_alphanumeric()).map(|c| c.to_ascii_lowercase()).collect()
}

/// The bytes of an ASCII text that are `kept`, in lower case. It spares decoding and pushing each character.
pub fn lower_case_ascii(text: &str, kept: impl Fn(u8) -> bool) -> CompactString {
    let mut folded = CompactString::default();
    for piece in text.as_bytes().chunks(32) {
        let (mut buffer, mut length) = ([0; 32], 0);
        for &byte in piece {
            buffer[length] = byte.to_ascii_lowercase();
            length += usize::from(kept(byte));
        }
        folded.push_str(str::from_utf8(&buffer[..length]).expect("the text is ASCII"));
    }
    folded
}

/// Whether two keys differ only in case, `_` and `-`.
#[inline]
pub fn same_key(left: &str, right: &str) -> bool {
    fn letters(key: &str) -> impl Iterator<Item = u8> {
        key.bytes().filter(|b| !matches!(b, b'_' | b'-')).map(|b| b.to_ascii_lowercase())
    }
    // A leading underscore marks a private key, and the first letter settles most comparisons.
    let first = |key: &str| key.as_bytes().first().map(u8::to_ascii_lowercase);
    first(left) == first(right) && (left == right || letters(left).eq(letters(right)))
}

/// The words of a key or label, folded: `a2aHealth`, `a2a_health` and `A2A health` give the same two.
pub fn parts(text: &str) -> Vec<CompactString> {
    let mut parts = vec![CompactString::default()];
    let mut follows_lower = false;
    for c in text.chars() {
        if !c.is_alphanumeric() || (follows_lower && c.is_uppercase()) {
            parts.push(CompactString::default());
        }
        if let Some(part) = parts.last_mut().filter(|_| c.is_alphanumeric()) {
            part.push(c.to_ascii_lowercase());
        }
        follows_lower = c.is_lowercase();
    }
    parts.retain(|part| !part.is_empty());
    parts
}

/// Whether one of `words` is a whole word of `text`.
pub fn has_word(text: &str, words: &[&str]) -> bool {
    parts(text).iter().any(|part| words.contains(&part.as_str()))
}

pub fn contains_any(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.contains(word))
}

/// At most `bytes` bytes, cut between characters.
pub fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// A card's own words inside a message: short, quoted, and without control characters.
pub fn quoted(text: &str) -> String {
    let shown = clip(text, 120);
    let more = if shown.len() < text.len() { "…" } else { "" };
    format!("`{}{more}`", shown.replace(char::is_control, " "))
}

/// One step of a JSON pointer (RFC 6901).
pub fn pointer_step(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}
