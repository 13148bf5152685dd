//! LIKE patterns: `%` for any run of characters, `_` for any one, and a backslash to make either plain.

use memchr::memmem::Finder;

use super::keys::{Keys, is_same};
use crate::base::{Error, Result};
use crate::bitset::Mask;

/// A compiled pattern. Matching never backtracks past a `%`.
pub(crate) struct Pattern {
    /// The stretches between the `%`s, so there is at least one.
    parts: Vec<PatternPart>,
    ignore_case: bool,
}

/// Plain texts with exactly one unknown character between each and the next.
struct PatternPart {
    texts: Vec<String>,
    /// Looks for the first text.
    finder: Finder<'static>,
}

/// The pattern that matches just `text`.
pub(super) fn escape_pattern(text: &str) -> String {
    text.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_")
}

/// One character for each, so that `_` counts the same before and after.
pub(super) fn fold_case(text: &str) -> impl Iterator<Item = char> {
    text.chars().map(|letter| letter.to_lowercase().next().unwrap_or(letter))
}

/// Sets `folded` to the UTF-8 `text` as ILIKE compares it.
pub(crate) fn fold_into(text: &[u8], folded: &mut Vec<u8>) {
    folded.clear();
    if text.is_ascii() {
        folded.extend(text.iter().map(u8::to_ascii_lowercase));
    } else {
        folded.extend(fold_case(&String::from_utf8_lossy(text)).collect::<String>().bytes());
    }
}

impl Pattern {
    pub(super) fn new(pattern: &str, ignore_case: bool) -> Result<Self> {
        let folded: String = if ignore_case { fold_case(pattern).collect() } else { pattern.into() };
        let mut parts = Vec::new();
        let mut texts = Vec::new();
        let mut text = String::new();
        let mut letters = folded.chars();
        loop {
            match letters.next() {
                Some('\\') => text.push(letters.next().ok_or_else(|| {
                    Error::invalid(format!("the pattern {pattern:?} ends with an escape character"))
                })?),
                Some('_') => texts.push(std::mem::take(&mut text)),
                end @ (Some('%') | None) => {
                    texts.push(std::mem::take(&mut text));
                    let finder = Finder::new(&texts[0]).into_owned();
                    parts.push(PatternPart { texts: std::mem::take(&mut texts), finder });
                    if end.is_none() {
                        return Ok(Self { parts, ignore_case });
                    }
                }
                Some(letter) => text.push(letter),
            }
        }
    }

    /// The pattern of all texts that hold `text`.
    pub(super) fn containing(text: &str) -> Self {
        let part =
            |text: &str| PatternPart { texts: vec![text.to_owned()], finder: Finder::new(text).into_owned() };
        Self { parts: vec![part(""), part(text), part("")], ignore_case: false }
    }

    /// The stretches without wildcards, all of which every match holds.
    pub(crate) fn plain_texts(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().flat_map(|part| &part.texts).map(String::as_str)
    }

    /// What every match starts with.
    pub(super) fn prefix(&self) -> &str {
        if self.ignore_case { "" } else { &self.parts[0].texts[0] }
    }

    /// Whether it matches the prefix alone.
    pub(super) fn is_exact(&self) -> bool {
        !self.ignore_case && self.parts.len() == 1 && self.parts[0].texts.len() == 1
    }

    /// Whether it matches all that starts with the prefix.
    pub(super) fn is_prefix(&self) -> bool {
        let rest_is_free = self.parts[1..].iter().all(|part| part.texts == [""]);
        !self.ignore_case && self.parts.len() > 1 && self.parts[0].texts.len() == 1 && rest_is_free
    }

    /// The rows that match. Text that every match holds is looked for in all rows at once.
    pub(super) fn matching(&self, texts: &Keys) -> Mask {
        let mut scratch = Vec::new();
        let middle = self.parts.get(1..self.parts.len() - 1).unwrap_or_default();
        let needed = middle.iter().map(|part| &part.finder).max_by_key(|finder| finder.needle().len());
        let needed = needed.filter(|finder| !finder.needle().is_empty());
        let joined = texts.joined().filter(|(_, all)| !self.ignore_case || all.is_ascii());
        let Some((finder, (ends, all))) = needed.zip(joined) else {
            return Mask::from_fn(texts.len(), |row| self.matches(texts.bytes(row), &mut scratch));
        };
        let folded = self.ignore_case.then(|| all.to_ascii_lowercase());
        let all = folded.as_deref().unwrap_or(all);
        let start_of = |row: usize| (ends[row] - ends[0]) as usize;
        let mut passing = Mask::none(texts.len());
        let mut row = 0;
        while let Some(found) = finder.find(&all[start_of(row)..]).map(|at| start_of(row) + at) {
            while start_of(row + 1) <= found {
                row += 1;
            }
            if self.rest_after_match(&all[start_of(row)..start_of(row + 1)]).is_some() {
                passing.set(row);
            }
            row += 1;
        }
        passing
    }

    /// `text` is UTF-8; `scratch` saves an allocation for each call.
    pub(super) fn matches(&self, text: &[u8], scratch: &mut Vec<u8>) -> bool {
        if !self.ignore_case {
            return self.rest_after_match(text).is_some();
        }
        fold_into(text, scratch);
        self.rest_after_match(scratch).is_some()
    }

    fn rest_after_match<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        let rest = self.parts[0].strip_from_start(text)?;
        let [_, middle @ .., last] = &self.parts[..] else { return rest.is_empty().then_some(rest) };
        middle.iter().try_fold(last.strip_from_end(rest)?, |rest, part| part.strip_through_first(rest))
    }
}

#[inline]
fn after<'a>(text: &'a [u8], start: &str) -> Option<&'a [u8]> {
    text.split_at_checked(start.len())
        .filter(|(ours, _)| is_same(ours, start.as_bytes()))
        .map(|(_, rest)| rest)
}

#[inline]
fn before<'a>(text: &'a [u8], end: &str) -> Option<&'a [u8]> {
    let (rest, ours) = text.split_at(text.len().checked_sub(end.len())?);
    is_same(ours, end.as_bytes()).then_some(rest)
}

fn starts_character(byte: &u8) -> bool {
    byte & 0xC0 != 0x80
}

fn without_first_character(text: &[u8]) -> Option<&[u8]> {
    let rest = text.get(1..)?;
    Some(&rest[rest.iter().position(starts_character).unwrap_or(rest.len())..])
}

impl PatternPart {
    fn strip_from_start<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        let rest = after(text, &self.texts[0])?;
        self.texts[1..].iter().try_fold(rest, |rest, next| after(without_first_character(rest)?, next))
    }

    fn strip_from_end<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        let rest = self.texts[1..].iter().rev().try_fold(text, |rest, next| {
            let rest = before(rest, next)?;
            Some(&rest[..rest.iter().rposition(starts_character)?])
        })?;
        before(rest, &self.texts[0])
    }

    fn strip_through_first<'a>(&self, mut text: &'a [u8]) -> Option<&'a [u8]> {
        loop {
            text = &text[self.finder.find(text)?..];
            match self.strip_from_start(text) {
                Some(rest) => return Some(rest),
                None => text = without_first_character(text)?,
            }
        }
    }
}
