//! Where words start and end, by Unicode's character properties.

use icu_properties::props::{
    DefaultIgnorableCodePoint, ExtendedPictographic, GeneralCategory, GeneralCategoryGroup, LineBreak,
};
use icu_properties::{CodePointMapData, CodePointSetData};
use unicode_normalization::char::is_combining_mark;

use super::options::Analysis;

const ZERO_WIDTH_JOINER: char = '\u{200D}';

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Separator,
    /// A letter or digit of a script that puts spaces between words.
    Spaced,
    /// A character of a script whose words can only be told apart with a dictionary.
    Unspaced,
    /// Belongs to the character before it.
    Extender,
    Apostrophe,
    Emoji,
    /// A regional indicator: two make a flag.
    HalfFlag,
}

pub(super) fn category(c: char) -> GeneralCategory {
    CodePointMapData::<GeneralCategory>::new().get(c)
}

#[inline]
fn classify(c: char, analysis: Analysis) -> Class {
    match c {
        // The commonest letters come first, because the general tests search tables.
        'a'..='z'
        | '0'..='9'
        | 'A'..='Z'
        | 'à'..='ö'
        | 'ø'..='\u{24F}'
        | 'α'..='ω'
        | '\u{400}'..='\u{481}' => Class::Spaced,
        '\u{4E00}'..='\u{9FFF}' | 'ぁ'..='ゖ' | 'ァ'..='ヺ' | '가'..='힣' => Class::Unspaced,
        // Radicals, which text taken from PDFs often has in place of ideographs.
        '\u{2F00}'..='\u{2FD5}' => Class::Unspaced,
        // The vowels and finals of a decomposed Hangul syllable, and half-width voicing marks.
        '\u{1160}'..='\u{11FF}' | '\u{D7B0}'..='\u{D7FF}' | '\u{FF9E}' | '\u{FF9F}' => Class::Extender,
        _ if analysis == Analysis::V2 => classify_by_category(c),
        _ if is_ignorable(c, analysis) || is_combining_mark(c) => Class::Extender,
        _ if !c.is_alphanumeric() => Class::Separator,
        _ if is_in_unspaced_block(c) => Class::Unspaced,
        _ => Class::Spaced,
    }
}

fn classify_by_category(c: char) -> Class {
    const WORDS: GeneralCategoryGroup = GeneralCategoryGroup::Letter.union(GeneralCategoryGroup::Number);
    match c {
        _ if is_apostrophe(c) => return Class::Apostrophe,
        // The frame of a keycap ends its digit, and the signs are pictographs only in name.
        '\0'..='\u{7F}' | '\u{200B}' | '\u{20E3}' | '©' | '®' | '™' => return Class::Separator,
        '\u{1F1E6}'..='\u{1F1FF}' => return Class::HalfFlag,
        '\u{640}' | '\u{1F3FB}'..='\u{1F3FF}' => return Class::Extender,
        'ℹ' => return Class::Emoji,
        _ => {}
    }
    match category(c) {
        letter if WORDS.contains(letter) => {
            let needs_dictionary =
                || CodePointMapData::<LineBreak>::new().get(c) == LineBreak::ComplexContext;
            if c >= '\u{E00}' && (is_in_unspaced_block(c) || needs_dictionary()) {
                Class::Unspaced
            } else {
                Class::Spaced
            }
        }
        mark if GeneralCategoryGroup::Mark.contains(mark) => Class::Extender,
        GeneralCategory::Format if is_ignorable(c, Analysis::V2) => Class::Extender,
        other if GeneralCategoryGroup::Punctuation.contains(other) => Class::Separator,
        _ if CodePointSetData::new::<ExtendedPictographic>().contains(c) => Class::Emoji,
        _ if c.is_alphabetic() => Class::Spaced,
        _ => Class::Separator,
    }
}

fn is_in_unspaced_block(c: char) -> bool {
    matches!(
        c,
        '\u{E00}'..='\u{EFF}' // Thai, Lao
        | '\u{1000}'..='\u{109F}' // Myanmar
        | '\u{1100}'..='\u{115F}' // Hangul initials
        | '\u{1780}'..='\u{17FF}' // Khmer
        | '\u{3000}'..='\u{4DBF}' // the rest of kana, Bopomofo, rare ideographs
        | '\u{F900}'..='\u{FAFF}' // compatibility ideographs
        | '\u{FF66}'..='\u{FFDC}' // half-width kana and Hangul
        | '\u{20000}'..='\u{3FFFF}'
    )
}

/// The marks that keyboards and typesetters give for one, the ʻokina and the Hebrew geresh.
pub(super) fn is_apostrophe(c: char) -> bool {
    matches!(c, '\'' | '’' | '‘' | 'ʼ' | 'ʻ' | '´' | '＇' | '׳')
}

/// Soft hyphens, joiners, direction marks, variation selectors, the Arabic tatweel and skin tones, which
/// only change how a word looks.
pub(super) fn is_ignorable(c: char, analysis: Analysis) -> bool {
    match c {
        '\u{AD}'
        | '\u{34F}'
        | '\u{640}'
        | '\u{180B}'..='\u{180D}'
        | '\u{200C}'..='\u{200F}'
        | '\u{2060}'
        | '\u{FE00}'..='\u{FE0F}'
        | '\u{FEFF}'
        | '\u{E0100}'..='\u{E01EF}' => true,
        _ if c < '\u{600}' || analysis == Analysis::V1 => false,
        '\u{1F3FB}'..='\u{1F3FF}' => true,
        _ => CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(c),
    }
}

/// What a sign at the end of a name stands for, as in C++, C# and F♯.
pub(super) fn sign_of(c: char) -> Option<char> {
    match c {
        '+' | '＋' => Some('+'),
        '#' | '＃' | '♯' => Some('#'),
        _ => None,
    }
}

/// A stretch of text.
pub(super) enum TextPiece<'a> {
    /// A run of letters and digits, with the apostrophes inside it and the signs that end it; or an emoji.
    Word(&'a str),
    /// One character of a script without spaces, with its marks.
    Character(&'a str),
    Separator,
}

/// Cuts text into pieces.
pub(super) struct TextPieces<'a> {
    /// The text from the next character on.
    rest: &'a str,
    /// That character and its class.
    next: Option<(char, Class)>,
    analysis: Analysis,
}

impl<'a> TextPieces<'a> {
    pub fn new(text: &'a str, analysis: Analysis) -> Self {
        let mut pieces = Self { rest: text, next: None, analysis };
        pieces.skip_bytes(0);
        pieces
    }

    #[inline]
    fn skip_bytes(&mut self, bytes: usize) {
        self.rest = &self.rest[bytes..];
        self.next = self.first_of(self.rest);
    }

    #[inline]
    fn first_of(&self, text: &str) -> Option<(char, Class)> {
        text.chars().next().map(|c| (c, classify(c, self.analysis)))
    }

    /// Passes the next character if its class is `wanted`.
    #[inline]
    fn accept(&mut self, wanted: impl Fn(Class) -> bool) -> Option<char> {
        let (c, _) = self.next.filter(|&(_, class)| wanted(class))?;
        self.skip_bytes(c.len_utf8());
        Some(c)
    }

    /// Returns the last one.
    #[inline]
    fn skip_extenders(&mut self) -> Option<char> {
        std::iter::from_fn(|| self.accept(|class| class == Class::Extender)).last()
    }

    fn is_spaced_at(&self, offset: usize) -> bool {
        self.first_of(&self.rest[offset..]).is_some_and(|(_, class)| class == Class::Spaced)
    }

    /// Passes the rest of a word that began at `start`.
    fn finish_word(&mut self, start: &str) {
        loop {
            while self.accept(|class| class == Class::Spaced || class == Class::Extender).is_some() {}
            match self.next {
                Some((c, Class::Apostrophe)) if self.is_spaced_at(c.len_utf8()) => {
                    self.skip_bytes(c.len_utf8())
                }
                Some((c, _)) if sign_of(c).is_some() && self.analysis == Analysis::V2 => {
                    return self.skip_bytes(self.signs_after(&start[..start.len() - self.rest.len()]));
                }
                _ => return,
            }
        }
    }

    /// How many of the next bytes are signs that belong to `word`. Those of `a+b` and `page#top` do not.
    fn signs_after(&self, word: &str) -> usize {
        let end = self.rest.find(|c| sign_of(c).is_none()).unwrap_or(self.rest.len());
        let mut signs = self.rest[..end].chars().filter_map(sign_of);
        let belong = match [signs.next(), signs.next(), signs.next()] {
            [Some('+'), Some('+'), None] => true,
            [Some('#'), None, _] if word.chars().nth(1).is_none() => true,
            [_, None, _] => !self.is_spaced_at(end),
            _ => false,
        };
        if belong && word.starts_with(char::is_alphabetic) { end } else { 0 }
    }
}

impl<'a> Iterator for TextPieces<'a> {
    type Item = TextPiece<'a>;

    #[inline]
    fn next(&mut self) -> Option<TextPiece<'a>> {
        let start = self.rest;
        let (first, class) = self.next?;
        self.skip_bytes(first.len_utf8());
        let mut last_extender = self.skip_extenders();
        match class {
            Class::Spaced => self.finish_word(start),
            Class::HalfFlag => drop(self.accept(|class| class == Class::HalfFlag)),
            // A sequence such as that for a family is one emoji: Unicode Standard Annex 29, rule GB11.
            Class::Emoji => {
                while last_extender == Some(ZERO_WIDTH_JOINER)
                    && self.accept(|class| class == Class::Emoji).is_some()
                {
                    last_extender = self.skip_extenders();
                }
            }
            Class::Unspaced => return Some(TextPiece::Character(&start[..start.len() - self.rest.len()])),
            Class::Separator | Class::Extender | Class::Apostrophe => return Some(TextPiece::Separator),
        }
        Some(TextPiece::Word(&start[..start.len() - self.rest.len()]))
    }
}

/// Whether a [`TextPiece::Word`] is an emoji.
pub(super) fn is_emoji(word: &str) -> bool {
    word.starts_with(|c| matches!(classify(c, Analysis::V2), Class::Emoji | Class::HalfFlag))
}

/// Whether a piece is a [`TextPiece::Character`], which must have at most one term to be paired.
pub(super) fn is_unspaced(piece: &str) -> bool {
    piece.starts_with(|c| classify(c, Analysis::V2) == Class::Unspaced)
}
