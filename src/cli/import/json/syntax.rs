//! Reads JSON records with `jiter`, which takes NaN and Infinity as Python writes them. Each value keeps its
//! text, so that no digit is lost before the type of its column is known.

use std::borrow::Cow;

use jiter::{Jiter, JiterError, JiterErrorType, JiterResult, JsonErrorType, Peek};

use crate::cli::error::{Error, Result};
use crate::cli::import::text_file::{TextChunk, line_ends};

/// Bounds the stack. Values that are kept as JSON text may be deeper than a type.
const DEEPEST: usize = 256;

pub(super) struct Json<'a> {
    /// As it was written.
    pub text: &'a str,
    pub value: JsonValue<'a>,
}

pub(super) enum JsonValue<'a> {
    Null,
    Boolean,
    Number,
    String(Cow<'a, str>),
    Array(Vec<Json<'a>>),
    Object(Vec<(Cow<'a, str>, Json<'a>)>),
}

impl Json<'_> {
    pub fn is_null(&self) -> bool {
        matches!(self.value, JsonValue::Null)
    }

    /// The content of a string, and the text of anything else.
    pub fn content(&self) -> &str {
        if let JsonValue::String(content) = &self.value { content } else { self.text }
    }
}

/// Up to `most` whole records of `chunk`, each with its line, and how many bytes they take.
pub(super) fn records(chunk: TextChunk<'_>, most: usize) -> Result<(usize, Vec<(u64, Json<'_>)>)> {
    let bytes = chunk.text.as_bytes();
    let mut jiter = Jiter::new(bytes).with_allow_inf_nan();
    let mut records = Vec::new();
    let mut start = 0;
    let mut line = chunk.first_line;
    // It fails only at the end of the text.
    while let Ok(first) = jiter.peek() {
        line += line_ends(&bytes[start..jiter.current_index()]);
        start = jiter.current_index();
        if records.len() == most {
            return Ok((start, records));
        } else if first != Peek::Object {
            return Err(Error::invalid(format!(
                "line {line} starts no object; JSON Lines has one object a line, in no array"
            )));
        }
        match value(&mut jiter, chunk.text, 0) {
            Ok(record) => records.push((line, record)),
            Err(error) if is_cut_short(&error) && !chunk.is_last => return Ok((start, records)),
            Err(error) if is_cut_short(&error) => {
                return Err(Error::invalid(format!(
                    "the record on line {line} never ends; is the file cut short?"
                )));
            }
            Err(JiterError { error_type, index }) => {
                let before = &bytes[..index.min(bytes.len())];
                let line = chunk.first_line + line_ends(before);
                let column = before.iter().rev().take_while(|byte| !b"\r\n".contains(byte)).count() + 1;
                return Err(Error::invalid(format!(
                    "line {line} is not JSON at its byte {column}: {error_type}"
                )));
            }
        }
    }
    Ok((bytes.len(), records))
}

fn is_cut_short(error: &JiterError) -> bool {
    use JsonErrorType::*;
    matches!(
        error.error_type,
        JiterErrorType::JsonError(
            EofWhileParsingList | EofWhileParsingObject | EofWhileParsingString | EofWhileParsingValue
        )
    )
}

/// The next value of `jiter`, which reads `text`.
fn value<'a>(jiter: &mut Jiter<'a>, text: &'a str, depth: usize) -> JiterResult<Json<'a>> {
    let first = jiter.peek()?;
    let start = jiter.current_index();
    let value = match first {
        Peek::Object | Peek::Array if depth == DEEPEST => {
            let error_type = JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded);
            return Err(JiterError { error_type, index: start });
        }
        Peek::Object => {
            let mut members = Vec::new();
            let mut next = jiter.known_object()?.map(|key| borrowed_from(text, key));
            while let Some(key) = next {
                members.push((key, value(jiter, text, depth + 1)?));
                next = jiter.next_key()?.map(|key| borrowed_from(text, key));
            }
            JsonValue::Object(members)
        }
        Peek::Array => {
            let mut items = Vec::new();
            let mut next = jiter.known_array()?;
            while next.is_some() {
                items.push(value(jiter, text, depth + 1)?);
                next = jiter.array_step()?;
            }
            JsonValue::Array(items)
        }
        Peek::String => JsonValue::String(borrowed_from(text, jiter.known_str()?)),
        Peek::Null => jiter.known_null().map(|()| JsonValue::Null)?,
        Peek::True | Peek::False => jiter.known_bool(first).map(|_| JsonValue::Boolean)?,
        _ => jiter.known_number_bytes(first).map(|_| JsonValue::Number)?,
    };
    Ok(Json { text: &text[start..jiter.current_index()], value })
}

/// `string` as a part of `text`, which it is unless it had escapes.
fn borrowed_from<'a>(text: &'a str, string: &str) -> Cow<'a, str> {
    let start = string.as_ptr().addr().wrapping_sub(text.as_ptr().addr());
    match text.get(start..).and_then(|rest| rest.get(..string.len())) {
        Some(part) => Cow::Borrowed(part),
        None => Cow::Owned(string.into()),
    }
}
