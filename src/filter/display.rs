//! Writes a filter as the text that parses back to it.

use std::fmt::{self, Debug, Display, Formatter};

use chrono::{DateTime, NaiveDate, NaiveDateTime};

use super::Literal;
use super::expression::{Comparison, Condition, Filter, Junction, Node, Operand};
use super::order::{NANOS_PER_DAY, NANOS_PER_SECOND};
use crate::base::ColumnPath;

/// Whether filter text gives `word` a meaning, so that a column of that name needs quotes.
pub(super) fn is_reserved(word: &str) -> bool {
    ["and", "or", "not", "null", "true", "false"].iter().any(|reserved| word.eq_ignore_ascii_case(reserved))
}

impl Debug for Filter {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "Filter({self})")
    }
}

impl Display for Filter {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.node() {
            Node::Join(Junction::And, parts) if parts.is_empty() => f.write_str("TRUE"),
            Node::Join(Junction::Or, parts) if parts.is_empty() => f.write_str("FALSE"),
            Node::Join(junction, parts) => {
                let word = if *junction == Junction::And { " AND " } else { " OR " };
                separated(f, word, parts, |f, part| match part.node() {
                    Node::Join(..) => write!(f, "({part})"),
                    _ => write!(f, "{part}"),
                })
            }
            Node::Not(part) => write!(f, "NOT ({part})"),
            Node::Using(_, part) => write!(f, "({part})"),
            Node::Leaf(path, condition) => write_leaf(f, Name(path), condition),
            Node::Unknown => f.write_str("NULL"),
            Node::TooDeep => f.write_str("<nested too deeply>"),
        }
    }
}

fn write_leaf(f: &mut Formatter<'_>, name: Name, condition: &Condition) -> fmt::Result {
    match condition {
        Condition::Compare(comparison, Operand::Literal(value)) => write!(f, "{name} {comparison} {value}"),
        Condition::Compare(comparison, Operand::Column(other)) => {
            write!(f, "{name} {comparison} {}", Name(other))
        }
        Condition::In(values) => write!(f, "{name} IN ({})", List(values)),
        Condition::IsNull => write!(f, "{name} IS NULL"),
        Condition::Like { pattern, ignore_case } => {
            let word = if *ignore_case { "ILIKE" } else { "LIKE" };
            let escape = if pattern.contains('\\') { r" ESCAPE '\'" } else { "" };
            write!(f, "{name} {word} {}{escape}", Literal::from(pattern))
        }
        Condition::StartsWith(prefix) => write!(f, "starts_with({name}, {prefix})"),
        Condition::HasAny(labels) => write!(f, "has_any({name}, [{}])", List(labels)),
        Condition::HasAll(labels) => write!(f, "has_all({name}, [{}])", List(labels)),
    }
}

fn separated<T>(
    f: &mut Formatter<'_>,
    separator: &str,
    items: impl IntoIterator<Item = T>,
    write: impl Fn(&mut Formatter<'_>, T) -> fmt::Result,
) -> fmt::Result {
    items.into_iter().enumerate().try_for_each(|(at, item)| {
        f.write_str(if at == 0 { "" } else { separator })?;
        write(f, item)
    })
}

struct List<'a>(&'a [Literal]);

impl Display for List<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        separated(f, ", ", self.0, |f, value| write!(f, "{value}"))
    }
}

struct Name<'a>(&'a ColumnPath);

impl Display for Name<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        separated(f, ".", self.0.names(), |f, name| {
            let is_plain = name.starts_with(|first: char| !first.is_ascii_digit())
                && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
                && !is_reserved(name);
            if is_plain { f.write_str(name) } else { write!(f, "\"{}\"", name.replace('"', "\"\"")) }
        })
    }
}

impl Display for Comparison {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(["=", "!=", "<", "<=", ">", ">="][*self as usize])
    }
}

/// `None` beyond the years that a calendar can name.
pub(super) fn date_and_time(nanos: i128) -> Option<NaiveDateTime> {
    let seconds = nanos.div_euclid(NANOS_PER_SECOND).try_into().ok()?;
    Some(DateTime::from_timestamp(seconds, nanos.rem_euclid(NANOS_PER_SECOND) as u32)?.naive_utc())
}

impl Display for Literal {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Null => f.write_str("NULL"),
            Self::Boolean(value) => f.write_str(if value { "TRUE" } else { "FALSE" }),
            Self::Integer(value) => write!(f, "{value}"),
            // With an exponent, a number is read back as a float and not as a decimal.
            Self::Float(value) if value.is_finite() => write!(f, "{value:e}"),
            Self::Float(value) => write!(f, "DOUBLE '{value}'"),
            Self::Decimal { digits, scale: scale @ 1..=76 } => {
                let text = digits.to_string();
                let (sign, text) = text.split_at(usize::from(digits.is_negative()));
                let text = format!("{text:0>width$}", width = scale as usize + 1);
                let (whole, fraction) = text.split_at(text.len() - scale as usize);
                write!(f, "{sign}{whole}.{fraction}")
            }
            Self::Decimal { digits, scale } => write!(f, "DECIMAL '{digits}e{}'", -i64::from(scale)),
            Self::Text(ref text) => write!(f, "'{}'", text.replace('\'', "''")),
            Self::Binary(ref bytes) => {
                f.write_str("X'")?;
                bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}"))?;
                f.write_str("'")
            }
            Self::Date(days) if let Some(date) = NaiveDate::from_epoch_days(days) => {
                write!(f, "DATE '{date}'")
            }
            Self::Time(nanos @ 0..NANOS_PER_DAY) if let Some(time) = date_and_time(nanos) => {
                write!(f, "TIME '{}'", time.time())
            }
            Self::Timestamp(nanos) if let Some(time) = date_and_time(nanos) => {
                write!(f, "TIMESTAMP '{time}'")
            }
            Self::Instant(nanos) if let Some(time) = date_and_time(nanos) => {
                write!(f, "TIMESTAMPTZ '{time}Z'")
            }
            Self::Duration(nanos) => {
                let seconds = Self::Decimal { digits: arrow_buffer::i256::from_i128(nanos), scale: 9 };
                write!(f, "INTERVAL '{seconds} seconds'")
            }
            Self::Date(_) | Self::Time(_) | Self::Timestamp(_) | Self::Instant(_) => write!(f, "{self:?}"),
        }
    }
}
