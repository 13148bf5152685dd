//! Where words start and end in text that is not ASCII, and which spellings count as the same.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Separator,
    /// A letter or digit of a script that puts spaces between words.
    Spaced,
    /// A character of a script whose words can only be told apart with a dictionary.
    Unspaced,
    /// Belongs to the character before it.
    Extender,
}

fn classify(c: char) -> Class {
    match c {
        // The commonest letters come first, because the general tests search tables.
        'a'..='z' | '0'..='9' | 'A'..='Z' | 'à'..='ö' | 'ø'..='\u{24F}' | 'α'..='ω' | '\u{400}'..='\u{481}' => {
            Class::Spaced
        }
        '\u{4E00}'..='\u{9FFF}' | 'ぁ'..='ゖ' | 'ァ'..='ヺ' | '가'..='힣' => Class::Unspaced,
        // Radicals, which text taken from PDFs often has in place of ideographs.
        '\u{2F00}'..='\u{2FD5}' => Class::Unspaced,
        // The vowels and finals of a decomposed Hangul syllable, and half-width voicing marks.
        '\u{1160}'..='\u{11FF}' | '\u{D7B0}'..='\u{D7FF}' | '\u{FF9E}' | '\u{FF9F}' => Class::Extender,
        _ if is_ignorable(c) || is_combining_mark(c) => Class::Extender,
        _ if !c.is_alphanumeric() => Class::Separator,
        '\u{E00}'..='\u{EFF}' // Thai, Lao
        | '\u{1000}'..='\u{109F}' // Myanmar
        | '\u{1100}'..='\u{115F}' // Hangul initials
        | '\u{1780}'..='\u{17FF}' // Khmer
        | '\u{3000}'..='\u{4DBF}' // the rest of kana, Bopomofo, rare ideographs
        | '\u{F900}'..='\u{FAFF}' // compatibility ideographs
        | '\u{FF66}'..='\u{FFDC}' // half-width kana and Hangul
        | '\u{20000}'..='\u{3FFFF}' => Class::Unspaced,
        _ => Class::Spaced,
    }
}

/// Soft hyphens, joiners, direction marks and variation selectors, which only change how a word looks.
fn is_ignorable(c: char) -> bool {
    matches!(
        c,
        '\u{AD}'
            | '\u{34F}'
            | '\u{640}'
            | '\u{180B}'..='\u{180D}'
            | '\u{200C}'..='\u{200F}'
            | '\u{2060}'
            | '\u{FE00}'..='\u{FE0F}'
            | '\u{FEFF}'
            | '\u{E0100}'..='\u{E01EF}'
    )
}

/// A stretch of text.
pub(super) enum Piece<'a> {
    /// A run of letters and digits.
    Word(&'a str),
    /// One character of a script without spaces, with its marks.
    Character(&'a str),
    Separator,
}

/// Cuts `text` into pieces.
pub(super) fn pieces(text: &str) -> impl Iterator<Item = Piece<'_>> {
    let mut chars = text.char_indices().map(|(at, c)| (at, classify(c))).peekable();
    std::iter::from_fn(move || {
        let (start, first) = chars.next()?;
        let continues = |class| class == Class::Extender || (first == Class::Spaced && class == first);
        while chars.next_if(|&(_, class)| continues(class)).is_some() {}
        let piece = &text[start..chars.peek().map_or(text.len(), |&(end, _)| end)];
        Some(match first {
            Class::Spaced => Piece::Word(piece),
            Class::Unspaced => Piece::Character(piece),
            Class::Separator | Class::Extender => Piece::Separator,
        })
    })
}

/// The one spelling of `word` that is kept: NFKC, in lower case, and without accents if so asked.
pub(super) fn fold(word: &str, fold_accents: bool) -> String {
    if word.is_ascii() {
        return word.to_ascii_lowercase();
    }
    let mut folded = String::with_capacity(word.len());
    // The trip through upper case unites ß with ss and ς with σ.
    let caseless = word.chars().filter(|&c| !is_ignorable(c)).nfkd().flat_map(char::to_lowercase);
    for c in caseless.flat_map(char::to_uppercase).flat_map(char::to_lowercase) {
        match c {
            // The dot that Turkish İ leaves behind.
            '\u{307}' if folded.ends_with('i') => {}
            _ if !fold_accents => folded.push(c),
            // й is a letter of its own.
            '\u{306}' if folded.ends_with('и') => folded.push(c),
            _ => folded.push_str(without_accent(c).unwrap_or(c.encode_utf8(&mut [0; 4]))),
        }
    }
    folded.nfc().collect()
}

/// What stands for a decomposed character once accents are dropped, if not itself.
/// The marks of Indic scripts and of kana are part of the spelling, and stay.
fn without_accent(c: char) -> Option<&'static str> {
    Some(match c {
        '\u{300}'..='\u{36F}' | '\u{1AB0}'..='\u{1AFF}' | '\u{1DC0}'..='\u{1DFF}' => "",
        // The vowel points of Hebrew and Arabic.
        '\u{591}'..='\u{5C7}' | '\u{64B}'..='\u{65F}' | '\u{670}' => "",
        'æ' => "ae",
        'ð' | 'đ' => "d",
        'ħ' => "h",
        'ł' => "l",
        'ø' => "o",
        'œ' => "oe",
        'ŧ' => "t",
        'þ' => "th",
        _ => return None,
    })
}
