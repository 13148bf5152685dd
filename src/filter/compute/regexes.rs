//! Functions of regular expressions, which run in time linear in the text.

use arrow_schema::DataType;
use regex::{Regex, RegexBuilder};

use super::binder::BoundNode;
use super::call::ArgumentKind::{Integer, Text};
use super::call::Call;
use super::{lists, strings};
use crate::base::{Error, Result};
use crate::filter::Literal;

const MOST_PATTERN_BYTES: usize = 64 << 10;
const MOST_COMPILED_BYTES: usize = 10 << 20;

/// The pattern that is the second argument, with the options that are the last.
fn compile(call: &Call, is_anchored: bool) -> Result<Regex> {
    let pattern = call.constant_text(1, "the pattern")?;
    let options = call.constant_text(call.operands.len() - 1, "the options")?;
    if pattern.len() > MOST_PATTERN_BYTES {
        return Err(Error::invalid(format!("the pattern is longer than {} KiB", MOST_PATTERN_BYTES >> 10)));
    } else if let Some(unknown) = options.chars().find(|&option| !"cilsg".contains(option)) {
        return Err(Error::invalid(format!("unknown option {unknown:?}; there are c, i, l, s and g")));
    }
    let build = |pattern: &str| {
        RegexBuilder::new(pattern)
            .case_insensitive(options.contains('i'))
            .dot_matches_new_line(options.contains('s'))
            .size_limit(MOST_COMPILED_BYTES)
            .build()
            .map_err(Error::invalid)
    };
    let pattern = if options.contains('l') { regex::escape(&pattern) } else { pattern };
    // Checked by itself first, as a stray parenthesis could close the group around it.
    let regex = build(&pattern)?;
    if is_anchored { build(&format!(r"\A(?:{pattern})\z")) } else { Ok(regex) }
}

/// `regexp_matches` and `regexp_full_match`.
pub(super) fn matches(call: Call) -> Result<BoundNode> {
    let call = call.takes_or(&[Text, Text, Text], &["".into()])?;
    let regex = compile(&call, call.name == "regexp_full_match")?;
    call.returns(DataType::Boolean, 40.0, move |given| {
        // A copy has scratch space of its own, which threads would otherwise contend for.
        let texts = given.texts(0);
        let regex = regex.clone();
        given.booleans(&mut |row| Ok(Some(regex.is_match(texts.get(row)))))
    })
}

/// Lance's `regexp_match`: the groups that take part in the first match, or that match if the pattern has none.
pub(super) fn captures(call: Call) -> Result<BoundNode> {
    let call = call.takes_or(&[Text, Text, Text], &["".into()])?;
    let regex = compile(&call, false)?;
    call.returns(lists::of_texts(), 150.0, move |given| {
        let texts = given.texts(0);
        let regex = regex.clone();
        lists::write_texts(given, &mut |row, add| {
            let Some(found) = regex.captures(texts.get(row)) else { return Ok(false) };
            found
                .iter()
                .skip(usize::from(found.len() > 1))
                .flatten()
                .for_each(|part| add(Some(part.as_str())));
            Ok(true)
        })
    })
}

/// `regexp_extract`, which is empty where nothing matches, and `regexp_extract_all`.
pub(super) fn extract(call: Call) -> Result<BoundNode> {
    let call = call.takes_or(&[Text, Text, Integer, Text], &[0.into(), "".into()])?;
    let regex = compile(&call, false)?;
    let group = match call.operands[2].literal() {
        Some(Literal::Integer(group)) if (0..regex.captures_len() as i128).contains(&group) => group as usize,
        _ => {
            return Err(Error::invalid(format!(
                "the group must be a constant from 0 to {}",
                regex.captures_len() - 1
            )));
        }
    };
    if call.name == "regexp_extract_all" {
        return call.returns(lists::of_texts(), 200.0, move |given| {
            let texts = given.texts(0);
            let regex = regex.clone();
            lists::write_texts(given, &mut |row, add| {
                regex
                    .captures_iter(texts.get(row))
                    .for_each(|found| add(found.get(group).map(|part| part.as_str())));
                Ok(true)
            })
        });
    }
    call.returns(DataType::Utf8, 100.0, move |given| {
        let texts = given.texts(0);
        let regex = regex.clone();
        let mut groups = regex.capture_locations();
        given.parts(&mut |row| {
            let text = texts.get(row);
            let found = match group {
                0 => regex.find(text).map(|found| (found.start(), found.end())),
                _ => regex.captures_read(&mut groups, text).and_then(|_| groups.get(group)),
            };
            found.map_or("", |(start, end)| &text[start..end])
        })
    })
}

fn has_dollar_group(replacement: &str) -> bool {
    let starts_group = |next: char| next == '{' || next.is_ascii_digit();
    replacement
        .match_indices('$')
        .any(|(at, _)| !replacement[..at].ends_with('\\') && replacement[at + 1..].starts_with(starts_group))
}

/// Replaces the first match, or with the option `g` each. `\1` in the replacement is the first group.
pub(super) fn replace(call: Call) -> Result<BoundNode> {
    let call = call.takes_or(&[Text, Text, Text, Text], &["".into()])?;
    let regex = compile(&call, false)?;
    if let Some(Literal::Text(replacement)) = call.operands[2].literal()
        && regex.captures_len() > 1
        && has_dollar_group(&replacement)
    {
        return Err(Error::invalid(
            r"a group is written \1, not $1 as in Lance; for a dollar sign, write \$",
        ));
    }
    let most = if call.constant_text(3, "the options")?.contains('g') { usize::MAX } else { 1 };
    call.returns(DataType::Utf8, 150.0, move |given| {
        let texts = given.texts(0);
        let replacements = given.texts(2);
        let regex = regex.clone();
        given.write(&mut |row, out| {
            let text = texts.get(row);
            let start = out.len();
            let mut reached = 0;
            for found in regex.captures_iter(text).take(most) {
                out.push_str(&text[reached..found.get_match().start()]);
                reached = found.get_match().end();
                let mut letters = replacements.get(row).chars();
                while let Some(letter) = letters.next() {
                    let plain = if letter == '\\' { letters.next().unwrap_or(letter) } else { letter };
                    match plain.to_digit(10).filter(|_| letter == '\\') {
                        Some(group) if group as usize >= found.len() => {
                            return Err("the pattern has no such group");
                        }
                        Some(group) => {
                            out.push_str(found.get(group as usize).map_or("", |part| part.as_str()))
                        }
                        None => out.push(plain),
                    }
                    strings::check_length(out.len() - start)?;
                }
            }
            out.push_str(&text[reached..]);
            Ok(true)
        })
    })
}
