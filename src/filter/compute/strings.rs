//! Functions of text. Positions count characters, from 1.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;
use memchr::memmem::Finder;

use super::arguments::{Arguments, TextArgument, Why, fixed, is_null, texts_from};
use super::binder::BoundNode;
use super::call::ArgumentKind::{Any, Integer, Text};
use super::call::Call;
use super::lists;
use crate::base::Result;
use crate::filter::pattern::Pattern;
use crate::filter::{Keys, Literal, item_type};
use crate::kernel::compare::mark_within;

/// The longest text that a function may make from shorter ones.
const MOST_TEXT_BYTES: usize = 1 << 28;
const TOO_LONG: Why = "the text would be longer than 256 MiB";

pub(super) fn check_length(bytes: usize) -> Result<bool, Why> {
    if bytes <= MOST_TEXT_BYTES { Ok(true) } else { Err(TOO_LONG) }
}

/// Texts whose characters are counted. Where all are ASCII, those are their bytes.
struct Characters<'a> {
    texts: TextArgument<'a>,
    is_ascii: bool,
}

impl<'a> Characters<'a> {
    fn of(texts: TextArgument<'a>) -> Self {
        Self { is_ascii: texts.joined().is_some_and(<[u8]>::is_ascii), texts }
    }

    #[inline]
    fn count_in(&self, text: &str) -> i64 {
        (if self.is_ascii { text.len() } else { text.chars().count() }) as i64
    }

    #[inline]
    fn count(&self, row: usize) -> i64 {
        self.count_in(self.texts.get(row))
    }

    /// The characters of `row` from `start` up to `end`, counted from 0, as far as there are any.
    #[inline]
    fn between(&self, row: usize, start: i64, end: i64) -> &'a str {
        let skip = |text: &str, count: usize| match self.is_ascii || count >= text.len() {
            true => count.min(text.len()),
            false => text.char_indices().nth(count).map_or(text.len(), |(at, _)| at),
        };
        let text = self.texts.get(row);
        let start = start.max(0);
        let rest = &text[skip(text, start as usize)..];
        &rest[..skip(rest, end.saturating_sub(start).max(0) as usize)]
    }
}

/// `lower` and `upper`, which keep one character for each.
pub(super) fn change_case(call: Call) -> Result<BoundNode> {
    let is_upper = call.name == "upper";
    let change = move |letter: char| match letter {
        'ß' if is_upper => 'ẞ',
        _ if is_upper && letter.to_uppercase().len() > 1 => letter,
        _ if is_upper => letter.to_uppercase().next().unwrap_or(letter),
        _ => letter.to_lowercase().next().unwrap_or(letter),
    };
    call.takes(&[Text])?.returns(DataType::Utf8, 5.0, move |given| {
        if let Some(changed) = change_ascii_case(given, is_upper) {
            return changed;
        }
        let texts = given.texts(0);
        given.write(&mut |row, out| {
            let text = texts.get(row);
            let start = out.len();
            if text.is_ascii() {
                out.push_str(text);
                if is_upper {
                    out[start..].make_ascii_uppercase()
                } else {
                    out[start..].make_ascii_lowercase()
                }
            } else {
                out.extend(text.chars().map(change));
            }
            Ok(true)
        })
    })
}

/// All rows in one pass, if none has a character beyond ASCII.
fn change_ascii_case(given: &Arguments, is_upper: bool) -> Option<Result<ArrayRef>> {
    let texts = given.arrays[0].as_string_opt::<i32>()?;
    let first = texts.offsets()[0];
    let bytes = given.texts(0).joined()?;
    bytes.is_ascii().then(|| {
        let changed = if is_upper { bytes.to_ascii_uppercase() } else { bytes.to_ascii_lowercase() };
        texts_from(texts.offsets().iter().map(|end| end - first).collect(), changed, texts.nulls().cloned())
    })
}

/// `length`, of text, bytes, a list or a map.
pub(super) fn length(call: Call) -> Result<BoundNode> {
    let call = call.takes(&[Any])?;
    if call.data_type(0).is_nested() {
        return lists::length(call);
    } else if is_bytes(call.data_type(0)) {
        return octet_length(call);
    }
    call.takes(&[Text])?.returns(DataType::Int64, 4.0, |given| {
        let texts = Characters::of(given.texts(0));
        if texts.is_ascii {
            return count_bytes(given);
        }
        given.integers(&mut |row| Ok(Some(texts.count(row))))
    })
}

fn is_bytes(data_type: &DataType) -> bool {
    data_type.is_binary() || matches!(data_type, DataType::FixedSizeBinary(_))
}

pub(super) fn octet_length(call: Call) -> Result<BoundNode> {
    let kind = if is_bytes(call.data_type(0)) { Any } else { Text };
    call.takes(&[kind])?.returns(DataType::Int64, 2.0, count_bytes)
}

fn count_bytes(given: &Arguments) -> Result<ArrayRef> {
    if let Some(texts) = given.arrays[0].as_string_opt::<i32>() {
        let lengths: Vec<_> = texts.offsets().windows(2).map(|ends| i64::from(ends[1] - ends[0])).collect();
        return fixed(&DataType::Int64, lengths.into(), texts.nulls().cloned());
    }
    let values = Keys::of(&given.arrays[0])?;
    given.integers(&mut |row| Ok(Some(values.bytes(given.place(0, row)).len() as i64)))
}

/// A negative start counts from the end, and a negative length backwards from the start.
pub(super) fn substring(call: Call) -> Result<BoundNode> {
    call.takes_or(&[Text, Integer, Integer], &[u32::MAX.into()])?.returns(DataType::Utf8, 8.0, |given| {
        let texts = Characters::of(given.texts(0));
        let starts = given.numbers::<i64>(1);
        let lengths = given.numbers::<i64>(2);
        given.parts(&mut |row| {
            let start = if starts[row] < 0 { texts.count(row) + starts[row] } else { starts[row] - 1 };
            let end = start.saturating_add(lengths[row]);
            texts.between(row, start.min(end), start.max(end))
        })
    })
}

/// `text[first:last]`, or `text[at]`.
pub(super) fn slice(call: Call) -> Result<BoundNode> {
    let kinds = &[Text, Integer, Integer][..if call.name == "array_slice" { 3 } else { 2 }];
    call.takes(kinds)?.returns(DataType::Utf8, 8.0, |given| {
        let texts = Characters::of(given.texts(0));
        let firsts = given.numbers::<i64>(1);
        let lasts = given.numbers::<i64>(given.arrays.len() - 1);
        given.parts(&mut |row| {
            let places = lists::places(texts.count(row) as usize, firsts[row], lasts[row]);
            texts.between(row, places.start as i64, places.end as i64)
        })
    })
}

/// `left` and `right`. A negative count says how many characters to leave out.
pub(super) fn end(call: Call) -> Result<BoundNode> {
    let is_left = call.name == "left";
    call.takes(&[Text, Integer])?.returns(DataType::Utf8, 8.0, move |given| {
        let texts = Characters::of(given.texts(0));
        let counts = given.numbers::<i64>(1);
        given.parts(&mut |row| match counts[row] {
            count @ 0.. if is_left => texts.between(row, 0, count),
            count if is_left => texts.between(row, 0, texts.count(row) + count),
            count @ 0.. => texts.between(row, texts.count(row) - count, i64::MAX),
            count => texts.between(row, count.saturating_neg(), i64::MAX),
        })
    })
}

/// `trim`, `ltrim` and `rtrim`.
pub(super) fn trim(call: Call) -> Result<BoundNode> {
    /// Unicode's space separators, which leave out tabs and line breaks.
    const SPACES: &str = " \u{a0}\u{1680}\u{2000}\u{2001}\u{2002}\u{2003}\u{2004}\u{2005}\u{2006}\u{2007}\u{2008}\
        \u{2009}\u{200a}\u{202f}\u{205f}\u{3000}";
    let name = call.name;
    call.takes_or(&[Text, Text], &[SPACES.into()])?.returns(DataType::Utf8, 8.0, move |given| {
        let texts = given.texts(0);
        let unwanted = given.texts(1);
        given.parts(&mut |row| {
            let goes = |letter: char| unwanted.get(row).contains(letter);
            let text = if name == "rtrim" { texts.get(row) } else { texts.get(row).trim_start_matches(goes) };
            if name == "ltrim" { text } else { text.trim_end_matches(goes) }
        })
    })
}

/// `lpad` and `rpad`, which also cut longer text.
pub(super) fn pad(call: Call) -> Result<BoundNode> {
    let is_left = call.name == "lpad";
    call.takes_or(&[Text, Integer, Text], &[" ".into()])?.returns(DataType::Utf8, 20.0, move |given| {
        let texts = Characters::of(given.texts(0));
        let widths = given.numbers::<i64>(1);
        let pads = given.texts(2);
        given.write(&mut |row, out| {
            let text = texts.between(row, 0, widths[row]);
            let missing = (widths[row].max(0) - texts.count_in(text)) as usize;
            check_length(missing)?;
            if missing > 0 && pads.get(row).is_empty() {
                return Err("the padding is empty");
            }
            out.push_str(if is_left { "" } else { text });
            out.extend(pads.get(row).chars().cycle().take(missing));
            out.push_str(if is_left { text } else { "" });
            Ok(true)
        })
    })
}

pub(super) fn repeat(call: Call) -> Result<BoundNode> {
    call.takes(&[Text, Integer])?.returns(DataType::Utf8, 20.0, |given| {
        let texts = given.texts(0);
        let counts = given.numbers::<i64>(1);
        given.write(&mut |row, out| {
            let count = counts[row].max(0) as usize;
            check_length(texts.get(row).len().saturating_mul(count))?;
            out.push_str(&texts.get(row).repeat(count));
            Ok(true)
        })
    })
}

pub(super) fn reverse(call: Call) -> Result<BoundNode> {
    call.takes(&[Text])?.returns(DataType::Utf8, 30.0, |given| {
        let texts = given.texts(0);
        given.write(&mut |row, out| {
            out.extend(texts.get(row).chars().rev());
            Ok(true)
        })
    })
}

/// Finds the second argument in parts of the first.
struct Needle<'a> {
    texts: TextArgument<'a>,
    search: SubstringSearch<'a>,
}

enum SubstringSearch<'a> {
    /// One constant byte: a bit for each byte of all the rows, which start at this address.
    Marked(Vec<u64>, usize),
    Constant(Box<Finder<'a>>),
    Varying,
}

impl<'a> Needle<'a> {
    fn of(given: &Arguments<'a>) -> Self {
        let texts = given.texts(1);
        let search =
            match ((given.arrays[1].len() == 1).then(|| texts.get(0).as_bytes()), given.texts(0).joined()) {
                (Some(&[byte]), Some(all)) => {
                    let mut marks = vec![0; all.len().div_ceil(64)];
                    mark_within(all, byte.into(), 0, &mut marks);
                    SubstringSearch::Marked(marks, all.as_ptr().addr())
                }
                (Some(needle), _) => SubstringSearch::Constant(Box::new(Finder::new(needle))),
                (None, _) => SubstringSearch::Varying,
            };
        Self { texts, search }
    }

    /// What comes before and after the needle of `row`, where it first is in `text`.
    #[inline(always)]
    fn split<'t>(&self, row: usize, text: &'t str) -> Option<(&'t str, &'t str)> {
        let (at, len) = match &self.search {
            SubstringSearch::Marked(marks, first) => {
                let start = text.as_ptr().addr() - first;
                let mut at = start;
                while at < start + text.len() && marks[at / 64] >> (at % 64) == 0 {
                    at = (at + 1).next_multiple_of(64);
                }
                let at = at - start + (marks.get(at / 64)? >> (at % 64)).trailing_zeros() as usize;
                ((at < text.len()).then_some(at)?, 1)
            }
            SubstringSearch::Constant(finder) => (finder.find(text.as_bytes())?, finder.needle().len()),
            SubstringSearch::Varying => (text.find(self.texts.get(row))?, self.texts.get(row).len()),
        };
        Some((&text[..at], &text[at + len..]))
    }

    /// The parts of `text` between needles. An empty needle parts every character.
    fn parts<'t>(&self, row: usize, text: &'t str) -> impl Iterator<Item = &'t str> {
        let mut rest = Some(text);
        let is_empty = self.texts.get(row).is_empty();
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let text = rest?;
                let split = match is_empty {
                    true => text.char_indices().nth(1).map(|(at, _)| text.split_at(at)),
                    false => self.split(row, text),
                };
                rest = split.map(|(_, after)| after);
                Some(split.map_or(text, |(before, _)| before))
            },
        )
    }
}

pub(super) fn replace(call: Call) -> Result<BoundNode> {
    call.takes(&[Text, Text, Text])?.returns(DataType::Utf8, 20.0, |given| {
        let texts = given.texts(0);
        let needle = Needle::of(given);
        let news = given.texts(2);
        given.write(&mut |row, out| {
            let start = out.len();
            for (at, part) in needle.parts(row, texts.get(row)).enumerate() {
                out.push_str(if at == 0 || needle.texts.get(row).is_empty() { "" } else { news.get(row) });
                out.push_str(part);
                check_length(out.len() - start)?;
            }
            Ok(true)
        })
    })
}

pub(super) fn position(call: Call) -> Result<BoundNode> {
    call.takes(&[Text, Text])?.returns(DataType::Int64, 12.0, |given| {
        let texts = given.texts(0);
        let needle = Needle::of(given);
        let characters = Characters::of(given.texts(0));
        given.integers(&mut |row| {
            Ok(Some(
                needle.split(row, texts.get(row)).map_or(0, |(before, _)| characters.count_in(before) + 1),
            ))
        })
    })
}

/// A negative number counts from the end.
pub(super) fn split_part(call: Call) -> Result<BoundNode> {
    call.takes(&[Text, Text, Integer])?.returns(DataType::Utf8, 20.0, |given| {
        let texts = given.texts(0);
        let needle = Needle::of(given);
        let numbers = given.numbers::<i64>(2);
        given.parts(&mut |row| {
            let parts = || needle.parts(row, texts.get(row));
            let at = if numbers[row] < 0 { parts().count() as i64 + numbers[row] } else { numbers[row] - 1 };
            let mut parts = parts();
            let mut passed = 0;
            while let Some(part) = parts.next().filter(|_| passed <= at) {
                if passed == at {
                    return part;
                }
                passed += 1;
            }
            ""
        })
    })
}

pub(super) fn split(call: Call) -> Result<BoundNode> {
    call.takes(&[Text, Text])?.returns(lists::of_texts(), 50.0, |given| {
        let texts = given.texts(0);
        let needle = Needle::of(given);
        lists::write_texts(given, &mut |row, add| {
            let has_parts = !(texts.get(row).is_empty() && needle.texts.get(row).is_empty());
            needle.parts(row, texts.get(row)).filter(|_| has_parts).map(Some).for_each(add);
            Ok(true)
        })
    })
}

/// `starts_with`, `ends_with` and `contains`, where what is looked for is no constant.
pub(super) fn find(call: Call, test: fn(&str, &str) -> bool) -> Result<BoundNode> {
    call.takes(&[Text, Text])?.returns(DataType::Boolean, 12.0, move |given| {
        let texts = given.texts(0);
        let parts = given.texts(1);
        given.booleans(&mut |row| Ok(Some(test(texts.get(row), parts.get(row)))))
    })
}

/// `like` and `ilike`, with a pattern that is computed.
pub(super) fn like(call: Call) -> Result<BoundNode> {
    let ignore_case = call.name == "ilike";
    call.takes(&[Text, Text])?.returns(DataType::Boolean, 50.0, move |given| {
        let texts = given.texts(0);
        let patterns = given.texts(1);
        let mut last: Option<(&str, Pattern)> = None;
        let mut scratch = Vec::new();
        given.booleans(&mut |row| {
            let written = patterns.get(row);
            let pattern = match last.take() {
                Some((same, pattern)) if same == written => pattern,
                _ => Pattern::new(written, ignore_case)
                    .map_err(|_| "the pattern ends with an escape character")?,
            };
            Ok(Some(last.insert((written, pattern)).1.matches(texts.get(row).as_bytes(), &mut scratch)))
        })
    })
}

/// `||`, which is null beside a null, and `concat` and `concat_ws`, which pass over nulls.
pub(super) fn concat(mut call: Call) -> Result<BoundNode> {
    let name = call.name;
    if name != "concat_ws" && call.operands.iter().any(|operand| item_type(operand.data_type()).is_ok()) {
        return lists::concat(call);
    }
    call = call.takes_many(Any, if name == "concat" { 1 } else { 2 })?;
    call.operands = call.operands.into_iter().map(BoundNode::spelled).collect::<Result<_>>()?;
    if name != "concat_ws" {
        call.operands
            .insert(0, BoundNode::constant(call.source, super::types::array_of(&Literal::from(""))?));
    }
    call.returns(DataType::Utf8, 12.0, move |given| {
        let separators = given.texts(0);
        let parts: Vec<_> = (1..given.arrays.len()).map(|at| (given.texts(at), given.nulls_of(at))).collect();
        given.write_outside(if name == "||" { given.nulls() } else { given.nulls_of(0) }, &mut |row, out| {
            let start = out.len();
            for (at, (texts, _)) in parts.iter().filter(|(_, nulls)| !is_null(nulls, row)).enumerate() {
                out.push_str(if at == 0 { "" } else { separators.get(row) });
                out.push_str(texts.get(row));
                check_length(out.len() - start)?;
            }
            Ok(true)
        })
    })
}
