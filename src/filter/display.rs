//! Writes an expression as the text that parses back to it.

use std::fmt::{self, Debug, Display, Formatter};

use chrono::{DateTime, NaiveDate, NaiveDateTime};

use super::Literal;
use super::expression::{Comparison, Condition, Expr, Filter, Junction, Node};
use super::order::{NANOS_PER_DAY, NANOS_PER_SECOND};

/// Whether filter text gives `word` a meaning, so that a column of that name needs quotes.
pub(super) fn is_reserved(word: &str) -> bool {
    ["and", "or", "not", "null", "true", "false"].iter().any(|reserved| word.eq_ignore_ascii_case(reserved))
}

/// How tightly each form holds its operands, loosest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
#[cfg_attr(not(feature = "sql"), expect(dead_code, reason = "some are only ever read from text"))]
pub(super) enum Precedence {
    Or,
    And,
    Not,
    Is,
    Comparison,
    Membership,
    Other,
    Sum,
    Product,
    Power,
    Sign,
    Atom,
}

impl Precedence {
    /// That of the operator `sign` between two values.
    pub(super) fn of(sign: &str) -> Option<Self> {
        match sign {
            "||" | "&" | "|" | "<<" | ">>" => Some(Self::Other),
            "+" | "-" => Some(Self::Sum),
            "*" | "/" | "//" | "%" => Some(Self::Product),
            _ => None,
        }
    }
}

impl Debug for Filter {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "Filter({self})")
    }
}

impl Debug for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "Expr({self})")
    }
}

impl Display for Filter {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)
    }
}

impl Expr {
    /// Its text, cut to a length that suits a message.
    pub(crate) fn brief(&self) -> String {
        const SHOWN: usize = 120;
        struct Start(String);
        impl fmt::Write for Start {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                let room = SHOWN.saturating_sub(self.0.len());
                self.0.push_str(&text[..text.floor_char_boundary(room)]);
                if text.len() > room { Err(fmt::Error) } else { Ok(()) }
            }
        }
        let mut start = Start(String::new());
        let is_cut = fmt::Write::write_fmt(&mut start, format_args!("{self}")).is_err();
        if is_cut { start.0 + "..." } else { start.0 }
    }

    fn precedence(&self) -> Precedence {
        match self.node() {
            Node::Join(_, parts) if !parts.is_empty() => Precedence::Or,
            Node::Not(_) => Precedence::Not,
            Node::Test(
                _,
                Condition::StartsWith(_)
                | Condition::HasAny(_)
                | Condition::HasAll(_)
                | Condition::Matches(_),
            ) => Precedence::Atom,
            Node::Test(..) => Precedence::Is,
            Node::Call(sign, arguments) if arguments.len() == 2 => {
                Precedence::of(sign).unwrap_or(Precedence::Atom)
            }
            Node::Call(sign, _) if sign == "-" => Precedence::Sign,
            Node::Literal(Literal::Integer(_) | Literal::Float(_) | Literal::Decimal { .. }) => {
                Precedence::Sign
            }
            _ => Precedence::Atom,
        }
    }
}

/// An expression, in parentheses unless it holds together more tightly than this.
struct Above<'a>(Precedence, &'a Expr);

impl Display for Above<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(precedence, expr) = self;
        if expr.precedence() > *precedence { write!(f, "{expr}") } else { write!(f, "({expr})") }
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.node() {
            Node::Column(path) => separated(f, ".", path.names(), |f, name| write!(f, "{}", Name(name))),
            Node::Literal(value) => write!(f, "{value}"),
            Node::Join(Junction::And, parts) if parts.is_empty() => f.write_str("TRUE"),
            Node::Join(Junction::Or, parts) if parts.is_empty() => f.write_str("FALSE"),
            Node::Join(junction, parts) => {
                let word = if *junction == Junction::And { " AND " } else { " OR " };
                separated(f, word, parts, |f, part| write!(f, "{}", Above(Precedence::And, &part.0)))
            }
            Node::Not(part) => write!(f, "NOT ({part})"),
            Node::Using(_, part) => write!(f, "({part})"),
            Node::Test(subject, condition) => write_test(f, subject, condition),
            Node::Call(name, arguments) => write_call(f, name, arguments),
            Node::Lambda(parameter, body) => write!(f, "lambda {}: {body}", Name(parameter)),
            Node::TooLarge => f.write_str("<too large>"),
        }
    }
}

fn write_test(f: &mut Formatter<'_>, subject: &Expr, condition: &Condition) -> fmt::Result {
    let left = Above(Precedence::Membership, subject);
    match condition {
        Condition::Compare(comparison, other) => {
            write!(f, "{left} {comparison} {}", Above(Precedence::Membership, other))
        }
        Condition::In(values) => write!(f, "{left} IN ({})", CommaList(values)),
        Condition::IsNull => write!(f, "{left} IS NULL"),
        Condition::Like { pattern, ignore_case } => {
            let word = if *ignore_case { "ILIKE" } else { "LIKE" };
            let escape = if pattern.contains('\\') { r" ESCAPE '\'" } else { "" };
            write!(f, "{left} {word} {}{escape}", Literal::from(pattern))
        }
        Condition::StartsWith(prefix) => write!(f, "starts_with({subject}, {prefix})"),
        Condition::Matches(query) => write!(f, "matches({subject}, {query})"),
        Condition::HasAny(labels) => write!(f, "has_any({subject}, [{}])", CommaList(labels)),
        Condition::HasAll(labels) => write!(f, "has_all({subject}, [{}])", CommaList(labels)),
    }
}

fn write_call(f: &mut Formatter<'_>, name: &str, arguments: &[Expr]) -> fmt::Result {
    let is_type = |text: &str| {
        text.chars().all(|letter| letter.is_ascii_alphanumeric() || "_(), []'/+-:".contains(letter))
    };
    let whole = |expr| Above(Precedence::Sign, expr);
    match (name, arguments, arguments.last().and_then(Expr::as_literal)) {
        (_, [left, right], _) if let Some(precedence) = Precedence::of(name) => {
            // Operators group from the left.
            let least = if left.precedence() == precedence { Precedence::Or } else { precedence };
            write!(f, "{} {name} {}", Above(least, left), Above(precedence, right))
        }
        ("-", [operand], _) => write!(f, "-{}", whole(operand)),
        ("->" | "->>", [document, key], Some(Literal::Text(_))) => {
            write!(f, "{}{name}{key}", whole(document))
        }
        ("->" | "->>", [document, key], _) => write!(f, "{}{name}({key})", whole(document)),
        ("cast" | "try_cast", [value, _], Some(Literal::Text(to))) if is_type(to) => {
            write!(f, "{}({value} AS {to})", name.to_ascii_uppercase())
        }
        ("case", [branches @ .., otherwise], _) if !branches.is_empty() && branches.len() % 2 == 0 => {
            f.write_str("CASE")?;
            branches.chunks(2).try_for_each(|pair| write!(f, " WHEN {} THEN {}", pair[0], pair[1]))?;
            write!(f, " ELSE {otherwise} END")
        }
        ("list_value", items, _) => write!(f, "[{}]", CommaList(items)),
        _ => write!(f, "{}({})", Name(name), CommaList(arguments)),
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

struct CommaList<'a, T>(&'a [T]);

impl<T: Display> Display for CommaList<'_, T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        separated(f, ", ", self.0, |f, value| write!(f, "{value}"))
    }
}

struct Name<'a>(&'a str);

impl Display for Name<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(name) = self;
        let is_plain = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
            && !is_reserved(name)
            && !["case", "interval", "lambda", "current_date", "current_timestamp"]
                .iter()
                .any(|word| name.eq_ignore_ascii_case(word));
        if is_plain { f.write_str(name) } else { write!(f, "\"{}\"", name.replace('"', "\"\"")) }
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
