//! Which writing system a character or a text uses.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Script {
    Latin,
    Han,
    Kana,
    Hangul,
    Thai,
    Cyrillic,
    Arabic,
    Devanagari,
    Other,
}

impl Script {
    /// `None` for digits, punctuation and whatever else is not a letter.
    pub fn of(c: char) -> Option<Self> {
        Some(match c {
            'a'..='z' | 'A'..='Z' => Self::Latin,
            '\u{3400}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{323af}' => Self::Han,
            '\u{e01}'..='\u{e4e}' => Self::Thai,
            _ if !c.is_alphabetic() => return None,
            '\u{c0}'..='\u{24f}' | '\u{1e00}'..='\u{1eff}' | 'Ａ'..='ｚ' => Self::Latin,
            '\u{3040}'..='\u{30ff}' | '\u{ff66}'..='\u{ff9f}' => Self::Kana,
            '\u{ac00}'..='\u{d7af}' => Self::Hangul,
            '\u{400}'..='\u{52f}' => Self::Cyrillic,
            '\u{600}'..='\u{6ff}' => Self::Arabic,
            '\u{900}'..='\u{97f}' => Self::Devanagari,
            _ => Self::Other,
        })
    }

    /// Whether spaces fail to mark its words. Korean has spaces, but attaches particles to its nouns.
    pub fn is_unspaced(self) -> bool {
        matches!(self, Self::Han | Self::Kana | Self::Hangul | Self::Thai)
    }

    /// About how many Latin letters say as much as one of its characters.
    pub fn density(self) -> u32 {
        match self {
            Self::Han | Self::Hangul => 3,
            Self::Kana => 2,
            _ => 1,
        }
    }
}
