//! A card's lists in little memory, since a node holds every card.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use compact_str::{CompactString, ToCompactString};
use serde::{Serialize, Serializer};

/// How many lists of modes a thread remembers, and how many bytes one may have.
const RECENT_MODES: usize = 16;
const MOST_SHARED_BYTES: usize = 256;

/// Texts in one string, each behind its length and a colon. Two or three words need no allocation.
#[derive(Clone, Default, PartialEq)]
pub struct Texts(CompactString);

impl Texts {
    pub fn iter(&self) -> TextsIter<'_> {
        TextsIter(&self.0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, text: &str) -> bool {
        self.iter().any(|own| own == text)
    }

    pub fn to_vec(&self) -> Vec<CompactString> {
        self.iter().map(Into::into).collect()
    }
}

impl<T: AsRef<str>> FromIterator<T> for Texts {
    fn from_iter<I: IntoIterator<Item = T>>(texts: I) -> Self {
        let mut packed = String::with_capacity(128);
        for text in texts {
            packed.extend([&text.as_ref().len().to_compact_string(), ":", text.as_ref()]);
        }
        Self(packed.as_str().into())
    }
}

impl<'a> IntoIterator for &'a Texts {
    type Item = &'a str;
    type IntoIter = TextsIter<'a>;

    fn into_iter(self) -> TextsIter<'a> {
        self.iter()
    }
}

impl fmt::Debug for Texts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self).finish()
    }
}

impl Serialize for Texts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self)
    }
}

#[derive(Clone)]
pub struct TextsIter<'a>(&'a str);

impl<'a> Iterator for TextsIter<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let colon = self.0.bytes().position(|byte| byte == b':')?;
        let length = self.0.bytes().take(colon).fold(0, |sum, digit| 10 * sum + usize::from(digit - b'0'));
        let (text, rest) = self.0[colon + 1..].split_at(length);
        self.0 = rest;
        Some(text)
    }
}

/// Media types. Most cards have one of a few lists, so a list that was made lately is shared.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Modes(Option<Arc<Vec<CompactString>>>);

impl From<Vec<CompactString>> for Modes {
    fn from(modes: Vec<CompactString>) -> Self {
        thread_local! {
            static RECENT: RefCell<VecDeque<Modes>> = const { RefCell::new(VecDeque::new()) };
        }
        if modes.is_empty() {
            return Self(None);
        }
        RECENT.with_borrow_mut(|recent| {
            if let Some(same) = recent.iter().find(|known| ***known == modes) {
                return same.clone();
            }
            let new = Self(Some(Arc::new(modes)));
            if new.iter().map(CompactString::len).sum::<usize>() <= MOST_SHARED_BYTES {
                recent.truncate(RECENT_MODES - 1);
                recent.push_front(new.clone());
            }
            new
        })
    }
}

impl Deref for Modes {
    type Target = [CompactString];

    fn deref(&self) -> &[CompactString] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }
}

impl<'a> IntoIterator for &'a Modes {
    type Item = &'a CompactString;
    type IntoIter = std::slice::Iter<'a, CompactString>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl Serialize for Modes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_texts_come_back_as_they_went_in() {
        let long = "é".repeat(600);
        let written = ["", "3:abc", ":", "12", "翻译", &long, "\0", ""];
        let texts = Texts::from_iter(written);
        assert_eq!(texts.to_vec(), written);
        assert!(texts.contains("3:abc") && !texts.contains("abc"));
        assert_eq!(Texts::default().iter().next(), None);
    }

    #[test]
    fn equal_modes_are_shared_and_others_stay_apart() {
        let modes = |names: &[&str]| Modes::from(Vec::from_iter(names.iter().map(|&name| name.into())));
        let (first, other) = (modes(&["text/plain", "image/png"]), modes(&["text/plain"]));
        assert!(std::ptr::eq(&*first, &*modes(&["text/plain", "image/png"])));
        assert_eq!(*other, ["text/plain"]);
        assert_eq!(modes(&[]), Modes::default());
    }
}
