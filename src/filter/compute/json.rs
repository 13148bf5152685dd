//! Paths into JSON text. A document is parsed only as far as the value that is asked for.

use arrow_schema::DataType;

use super::arguments::{ArgumentRow, TextArgument};
use super::binder::BoundNode;
use super::call::{ArgumentKind, Call, Refine};
use super::json_text::{JsonCursor, PathStep, seek};
use super::{lists, types};
use crate::base::{Error, Result, check_json};
use crate::filter::expression::Node;
use crate::filter::{Expr, Literal, lit};

/// The call as one that takes a document and plain keys, if it follows a path. A chain of `->` becomes one call.
pub(super) fn fused(name: &str, arguments: &[Expr]) -> Result<Option<(&'static str, Vec<Expr>)>> {
    let Some((document, given)) = arguments.split_first() else { return Ok(None) };
    let Ok(function) = super::functions::find(name) else { return Ok(None) };
    let (name, reads_paths) = match function.name() {
        "->" => ("json_get", true),
        "->>" => ("json_get_string", true),
        name @ ("json_exists" | "json_array_length" | "json_keys" | "json_type" | "json_array_contains") => {
            (name, true)
        }
        name if name.starts_with("json_get") => (name, false),
        _ => return Ok(None),
    };
    let inner = match document.node() {
        Node::Call(inner, arguments) if ["->", "json_extract", "json_get"].contains(&&**inner) => {
            fused(inner, arguments)?
        }
        _ => None,
    };
    let mut steps = inner.map_or_else(|| vec![document.clone()], |(_, steps)| steps);
    let (path, value) =
        given.split_at(given.len().saturating_sub(usize::from(name == "json_array_contains")));
    for step in path {
        match step.as_literal() {
            Some(Literal::Text(path)) if reads_paths && path.starts_with(['$', '/']) => {
                let refusal =
                    || Error::invalid(format!("{path:?} is not a JSON path such as $.a.b[0] or /a/b/0"));
                steps.extend(parse_path(path).ok_or_else(refusal)?);
            }
            _ => steps.push(step.clone()),
        }
    }
    steps.extend_from_slice(value);
    Ok(Some((name, steps)))
}

/// Reads a JSON Pointer (RFC 6901), or a JSONPath of only keys and indexes.
fn parse_path(path: &str) -> Option<Vec<Expr>> {
    let Some(mut rest) = path.strip_prefix('$') else {
        return Some(
            path.split('/').skip(1).map(|key| lit(key.replace("~1", "/").replace("~0", "~"))).collect(),
        );
    };
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let step;
        if let Some(quoted) = rest.strip_prefix(".\"") {
            (step, rest) = quoted.split_once('"')?;
            steps.push(lit(step));
        } else if let Some(key) = rest.strip_prefix('.') {
            (step, rest) = key.split_at(key.find(['.', '[']).unwrap_or(key.len()));
            steps.push(lit(Some(step).filter(|key| !matches!(*key, "" | "*" | "**"))?));
        } else {
            (step, rest) = rest.strip_prefix('[')?.split_once(']')?;
            steps.push(lit(step.trim_start_matches('#').parse::<i64>().ok()?));
        }
    }
    Some(steps)
}

/// Takes the keys out of `call`, which keeps its document and the `kept` last arguments.
fn path_of(mut call: Call, kept: usize) -> Result<(Call, Vec<PathStep>)> {
    call = call
        .takes_many(ArgumentKind::Any, 1 + kept)?
        .map(0, |document| document.read_as(ArgumentKind::Text))?;
    let step = |operand: BoundNode| match operand.literal() {
        Some(Literal::Text(key)) => {
            Ok(PathStep { index: key.parse::<u32>().ok().map(i64::from), key: Some(key) })
        }
        Some(Literal::Integer(index)) => Ok(PathStep { key: None, index: index.try_into().ok() }),
        _ => Err(Error::invalid("each step of a JSON path must be a constant key or index")),
    };
    let end = call.operands.len() - kept;
    let path = call.operands.drain(1..end).map(step).collect::<Result<_>>()?;
    Ok((call, path))
}

/// `json_get`, which gives JSON, and `json_get_string`.
pub(super) fn get(call: Call) -> Result<BoundNode> {
    let (call, path) = path_of(call, 0)?;
    let is_json = call.name == "json_get";
    let bound = call.returns(DataType::Utf8, 40.0, move |given| {
        let documents = given.texts(0);
        given.write(&mut |row, out| {
            let Some(mut found) = seek(documents.get(row), &path)? else { return Ok(false) };
            let is_null = found.peek()? == b'n';
            out.push_str(&if is_json { found.value()?.into() } else { found.content()? });
            Ok(is_json || !is_null)
        })
    });
    if is_json { bound.described_by(types::json_field()) } else { bound }
}

/// JSON as the text that it stands for, to be cast further.
pub(super) fn unquoted(json: BoundNode) -> Result<BoundNode> {
    let source = json.source.clone();
    get(Call { source: &source, name: "json_get_string", operands: vec![json] })
}

/// `json_get_int`, `json_get_float` and `json_get_bool`. A string counts if it spells such a value.
pub(super) fn get_typed(call: Call) -> Result<BoundNode> {
    fn parsed<T>(
        documents: &TextArgument,
        row: usize,
        path: &[PathStep],
        parse: impl Fn(&str) -> Option<T>,
    ) -> ArgumentRow<T> {
        seek(documents.get(row), path)?.map_or(Ok(None), |mut found| Ok(parse(&found.content()?)))
    }
    fn whole(text: &str) -> Option<i64> {
        const EXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
        let float = || text.parse().ok().filter(|value: &f64| value.fract() == 0.0 && value.abs() < EXACT);
        text.parse().ok().or_else(|| Some(float()? as i64))
    }
    /// As in Lance, a number is true unless it is 0, and a string may say yes or no.
    fn truth(mut found: JsonCursor) -> ArgumentRow<bool> {
        let is_string = found.peek()? == b'"';
        Ok(match &*found.content()?.to_ascii_lowercase() {
            "true" | "yes" => Some(true),
            "false" | "no" => Some(false),
            other => other.parse::<f64>().ok().filter(|_| !is_string).map(|number| number != 0.0),
        })
    }
    let (call, path) = path_of(call, 0)?;
    let to = match call.name {
        "json_get_int" => DataType::Int64,
        "json_get_float" => DataType::Float64,
        _ => DataType::Boolean,
    };
    call.returns(to.clone(), 40.0, move |given| {
        let documents = given.texts(0);
        match to {
            DataType::Int64 => given.integers(&mut |row| parsed(&documents, row, &path, whole)),
            DataType::Float64 => {
                given.map(&to, &mut |row| parsed(&documents, row, &path, |text| text.parse::<f64>().ok()))
            }
            _ => given.booleans(&mut |row| seek(documents.get(row), &path)?.map_or(Ok(None), truth)),
        }
    })
}

pub(super) fn exists(call: Call) -> Result<BoundNode> {
    let (call, path) = path_of(call, 0)?;
    call.returns(DataType::Boolean, 40.0, move |given| {
        let documents = given.texts(0);
        given.booleans(&mut |row| Ok(Some(seek(documents.get(row), &path)?.is_some())))
    })
}

/// 0 for a value that is no array.
pub(super) fn array_length(call: Call) -> Result<BoundNode> {
    let (call, path) = path_of(call, 0)?;
    call.returns(DataType::Int64, 80.0, move |given| {
        let documents = given.texts(0);
        given.integers(&mut |row| {
            let Some(mut found) = seek(documents.get(row), &path)? else { return Ok(None) };
            if found.peek()? == b'[' { found.count_items().map(Some) } else { found.value().map(|_| Some(0)) }
        })
    })
}

/// Whether the array at a path has an item that is a given string, number or boolean.
pub(super) fn array_contains(call: Call) -> Result<BoundNode> {
    let (call, path) = path_of(call, 1)?;
    let wants_string = call.data_type(1).is_string();
    call.map(1, BoundNode::spelled)?.returns(DataType::Boolean, 80.0, move |given| {
        let documents = given.texts(0);
        let values = given.texts(1);
        given.booleans(&mut |row| {
            let wanted = values.get(row);
            let is_same_number = |item: &str| {
                let has_fraction = item.contains(['.', 'e', 'E']) || wanted.contains(['.', 'e']);
                has_fraction && item.parse::<f64>().is_ok_and(|number| wanted.parse() == Ok(number))
            };
            let Some(mut items) = seek(documents.get(row), &path)? else { return Ok(Some(false)) };
            let is_array = items.peek()? == b'[';
            let mut is_first = true;
            while is_array && items.advance(is_first)? {
                let is_of_kind = (items.peek()? == b'"') == wants_string;
                let item = items.content()?;
                if is_of_kind && (item == wanted || !wants_string && is_same_number(&item)) {
                    return Ok(Some(true));
                }
                is_first = false;
            }
            Ok(Some(false))
        })
    })
}

/// `json_type`, by DuckDB's names.
pub(super) fn type_name(call: Call) -> Result<BoundNode> {
    let (call, path) = path_of(call, 0)?;
    call.returns(DataType::Utf8, 40.0, move |given| {
        let documents = given.texts(0);
        given.write(&mut |row, out| {
            let Some(mut found) = seek(documents.get(row), &path)? else { return Ok(false) };
            out.push_str(match (found.peek()?, found.value()?) {
                (b'{', _) => "OBJECT",
                (b'[', _) => "ARRAY",
                (b'"', _) => "VARCHAR",
                (b't' | b'f', _) => "BOOLEAN",
                (b'n', _) => "NULL",
                (_, number) if number.parse::<u64>().is_ok() => "UBIGINT",
                (_, number) if number.parse::<i64>().is_ok() => "BIGINT",
                _ => "DOUBLE",
            });
            Ok(true)
        })
    })
}

pub(super) fn keys(call: Call) -> Result<BoundNode> {
    let (call, path) = path_of(call, 0)?;
    call.returns(lists::of_texts(), 150.0, move |given| {
        let documents = given.texts(0);
        lists::write_texts(given, &mut |row, add| {
            let Some(mut members) = seek(documents.get(row), &path)? else { return Ok(false) };
            let is_object = members.peek()? == b'{';
            let mut is_first = true;
            while is_object && members.advance(is_first)? {
                add(Some(&members.key()?));
                members.value()?;
                is_first = false;
            }
            Ok(true)
        })
    })
}

pub(super) fn is_valid(call: Call) -> Result<BoundNode> {
    call.takes(&[ArgumentKind::Text])?.returns(DataType::Boolean, 150.0, |given| {
        let documents = given.texts(0);
        given.booleans(&mut |row| Ok(Some(check_json(documents.get(row)).is_ok())))
    })
}
