//! Text to words and index terms. Cards and queries take the same path.

use std::sync::LazyLock;

use compact_str::CompactString;
use foldhash::HashSet;
use tantivy::tokenizer::{RawTokenizer, Stemmer, TokenFilter, TokenStream, Tokenizer};

use super::script::Script;
use crate::card::{Card, Skill};
use crate::model::all_offers;

/// Anything longer is a key or a digest, which its start identifies well enough.
const LONGEST_WORD: usize = 48;

static STOP_WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    "a about above after again all also am an and any are as at be because been before being between both \
     but by can could d did do does doing don during each few for from further had has have having he her \
     here hers him his how i if in into is it its just ll m may me might more most much must my myself no \
     nor not of on once only or other our ours own please re s same shall she should so some such t than \
     that the their theirs them then there these they this those through to too until ve very was we were \
     what when where which while who whom whose why will with would you your yours"
        .split(' ')
        .collect()
});

/// Calls `each` with every word of `text`, in lower case and without accents. Stop words are included.
///
/// `GitHub` gives `git`, `hub` and `github`. Scripts without spaces give each character and each pair.
pub fn for_each_word(text: &str, mut each: impl FnMut(&str)) {
    let mut word = String::new();
    if text.is_ascii() {
        return for_each_ascii_word(text, &mut word, &mut each);
    }
    let mut run_start = None;
    let mut previous_unspaced = None;
    for (at, c) in text.char_indices().chain([(text.len(), ' ')]) {
        let unspaced = !c.is_ascii() && Script::of(c).is_some_and(Script::is_unspaced);
        if !unspaced && (c.is_alphanumeric() || is_accent(c)) {
            run_start.get_or_insert(at);
        } else if let Some(start) = run_start.take() {
            split_camel_case(&text[start..at], &mut word, &mut each);
        }
        if unspaced {
            let end = at + c.len_utf8();
            each(&text[at..end]);
            if let Some(start) = previous_unspaced {
                each(&text[start..end]);
            }
        }
        previous_unspaced = unspaced.then_some(at);
    }
}

/// The common case, without decoding and nearly without copying. A page of results splits dozens of skills.
fn for_each_ascii_word(text: &str, word: &mut String, each: &mut impl FnMut(&str)) {
    let mut start = 0;
    for run in text.as_bytes().split(|byte| !byte.is_ascii_alphanumeric()) {
        let (whole, kept) =
            (&text[start..start + run.len()], &text[start..start + run.len().min(LONGEST_WORD)]);
        start += run.len() + 1;
        match run {
            [] => {}
            [_, rest @ ..] if rest.iter().any(u8::is_ascii_uppercase) => split_camel_case(whole, word, each),
            [b'A'..=b'Z', ..] => {
                kept.clone_into(word);
                word.make_ascii_lowercase();
                each(word);
            }
            _ => each(kept),
        }
    }
}

fn split_camel_case(run: &str, word: &mut String, each: &mut impl FnMut(&str)) {
    let mut emit = |part: &str| {
        word.clear();
        part.chars().take(LONGEST_WORD).for_each(|c| push_folded(c, word));
        if !word.is_empty() {
            each(word);
        }
    };
    let mut start = 0;
    for at in humps(run) {
        emit(&run[start..at]);
        start = at;
    }
    emit(&run[start..]);
    if start > 0 {
        emit(run);
    }
}

/// Where a new word starts inside `queryOrder` or `PDFReader`, but not inside `PDFs`.
fn humps(text: &str) -> impl Iterator<Item = usize> {
    let mut previous = ' ';
    text.char_indices().filter_map(move |(at, c)| {
        let before = std::mem::replace(&mut previous, c);
        let starts_word = || text[at..].chars().skip(1).take(2).filter(|c| c.is_lowercase()).count() == 2;
        (c.is_uppercase() && (before.is_lowercase() || before.is_uppercase() && starts_word())).then_some(at)
    })
}

fn is_accent(c: char) -> bool {
    matches!(c, '\u{300}'..='\u{36f}')
}

fn push_folded(c: char, word: &mut String) {
    if c.is_ascii() {
        word.push(c.to_ascii_lowercase());
    } else if Script::of(c) == Some(Script::Latin) || matches!(c, '０'..='９') {
        let plain = deunicode::deunicode_char(c).unwrap_or_default();
        word.extend(plain.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()));
    } else if !is_accent(c) {
        word.extend(c.to_lowercase());
    }
}

/// The term under which a word is indexed: its English stem. A stop word has none.
pub fn term(word: &str) -> Option<CompactString> {
    if !word.is_ascii() {
        return Some(word.into());
    }
    if STOP_WORDS.contains(word) {
        return None;
    }
    let mut stemmer = Stemmer::default().transform(RawTokenizer::default());
    stemmer.token_stream(word).next().map(|token| token.text.as_str().into())
}

/// Whether prefixes and typos make sense for a word: not for numbers, nor for single characters and pairs.
pub fn is_spelled(word: &str) -> bool {
    word.chars().nth(2).is_some() && word.chars().all(char::is_alphabetic)
}

/// A name without case and separators, so that `order-desk` is `Order Desk`.
pub fn exact_key(name: &str) -> String {
    let mut key = String::with_capacity(name.len());
    name.chars().filter(|c| c.is_alphanumeric()).for_each(|c| push_folded(c, &mut key));
    key
}

/// An identifier as prose: `query_order` and `queryOrder` become two words.
pub fn spaced(name: &str) -> String {
    let mut name = name.replace(['_', '-'], " ");
    for at in humps(&name).collect::<Vec<_>>().into_iter().rev() {
        name.insert(at, ' ');
    }
    name.split_whitespace().collect::<Vec<_>>().join(" ")
}

pub fn skill_texts(skill: &Skill) -> impl Iterator<Item = &str> {
    [skill.id.as_str(), &skill.name, &skill.description]
        .into_iter()
        .chain(&skill.tags)
        .chain(skill.examples.iter().map(String::as_str))
}

/// A card's searchable texts. One that is repeated, such as a tag on every skill, counts once.
pub fn card_texts<'a>(name: &'a str, card: &'a Card) -> impl Iterator<Item = &'a str> {
    let own_name = (exact_key(name) != exact_key(&card.name)).then_some(name);
    let provider = card.provider.as_ref().map(|provider| provider.organization.as_str());
    let mut seen = HashSet::default();
    [card.name.as_str(), &card.description]
        .into_iter()
        .chain(own_name)
        .chain(provider)
        .chain(card.skills.iter().flat_map(skill_texts))
        .chain(all_offers(card).flat_map(|offer| [offer.name, offer.description, offer.uri]))
        .filter(move |text| seen.insert(*text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_becomes_terms() {
        for (text, expected) in [
            ("Who can reconcile the invoices?", "reconcil invoic"),
            ("queryOrder query_order", "queri order queryord queri order"),
            ("PDFReader PDFs", "pdf reader pdfreader pdfs"),
            ("Café cafe\u{301} ＣＡＦＥ", "cafe cafe cafe"),
            ("查天气API，好", "查 天 查天 气 天气 api 好"),
            ("Погода", "погода"),
            ("title:(a OR \"b*\") \u{301} \0", "titl b"),
        ] {
            let mut terms = Vec::new();
            for_each_word(text, |word| terms.extend(term(word)));
            assert_eq!(terms.join(" "), expected, "{text}");
        }
    }

    #[test]
    fn ascii_is_split_as_any_other_text() {
        let mut random = fastrand::Rng::with_seed(1);
        let words = |text: &str| {
            let mut words = Vec::new();
            for_each_word(text, |word| words.push(word.to_owned()));
            words
        };
        for _ in 0..2000 {
            let pieces = ["a", "bc", "D", "EF", "7", " ", "-", "_", "abcdefghijklmnopqrstuvwxyz"];
            let text = String::from_iter((0..random.usize(..12)).filter_map(|_| random.choice(pieces)));
            assert_eq!(words(&text), words(&format!("{text}…")), "{text}");
        }
    }

    #[test]
    fn identifiers_become_prose() {
        assert_eq!(spaced("get_HTTPStatus--fromURLs"), "get HTTP Status from URLs");
    }
}
