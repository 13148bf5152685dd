//! The functions and methods that build expressions.

use std::cell::Cell;
use std::ops::{Add, Div, Mul, Neg, Rem, Sub};

use super::expression::{Condition, Node};
use super::pattern::escape_pattern;
use super::{Comparison, Expr, Filter, Literal, TextQuery};
use crate::base::ColumnPath;

/// Names a column. A name is taken literally; `col(["a", "b"])` is field `b` of struct `a`.
pub fn col(path: impl Into<ColumnPath>) -> Expr {
    Expr::new(Node::Column(path.into()))
}

/// A constant. Most places that take an expression also take the bare value.
pub fn lit(value: impl Into<Literal>) -> Expr {
    Expr::new(Node::Literal(value.into()))
}

/// A function or an operator, by its name in SQL.
///
/// A float beside a computed value stands for its shortest digits, as those do in text. So `price * 1.1` is exact
/// for decimals, and `coalesce(id, 0.0)` rounds no integer.
///
/// ```
/// use pilum::{call, col, lit};
///
/// let label = call("coalesce", [col("label"), lit("none")]);
/// assert_eq!(label.to_string(), "coalesce(label, 'none')");
/// ```
pub fn call(function: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let expr = call_as_written(function, arguments);
    let Node::Call(name, arguments) = expr.node() else { return expr };
    let has_computed_value = match &**name {
        "named_struct" => false,
        "case" | "if" => case_values(arguments).any(|value| !value.is_constant()),
        _ => !expr.is_constant(),
    };
    if has_computed_value { expr.map_children(&with_digits) } else { expr }
}

/// A constant, or a list of those, with its floats as their shortest digits.
fn with_digits(argument: &Expr) -> Expr {
    match argument.node() {
        Node::Literal(Literal::Float(value)) if let Some(digits) = shortest_digits(*value) => lit(digits),
        Node::Call(name, _) if name == "list_value" && argument.is_constant() => {
            argument.map_children(&with_digits)
        }
        _ => argument.clone(),
    }
}

/// A float as a decimal, if that leaves room for any 64-bit integer beside it.
fn shortest_digits(value: f64) -> Option<Literal> {
    const MOST_PLACES: usize = 18;
    let digits = if value.fract() == 0.0 { format!("{value}.0") } else { value.to_string() };
    let fits = value.abs() < 1e18 && digits.split_once('.')?.1.len() <= MOST_PLACES && digits != "-0.0";
    Literal::parse_number(&digits).filter(|_| fits)
}

/// The arguments of a CASE that are not its conditions.
pub(super) fn case_values<T>(arguments: &[T]) -> impl Iterator<Item = &T> {
    arguments.chunks(2).filter_map(<[T]>::last)
}

/// [`call`] for text, where a number's spelling says whether it is a float.
pub(super) fn call_as_written(function: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let name = function.to_ascii_lowercase();
    let arguments: Vec<_> = arguments.into_iter().collect();
    if let [subject, other] = &arguments[..]
        && let Some(test) = as_test(&name, subject, other)
    {
        return test.into();
    }
    Expr::new(Node::Call(name, arguments))
}

/// The call as a test that statistics, encodings and indexes know, if it is one.
fn as_test(name: &str, subject: &Expr, other: &Expr) -> Option<Filter> {
    let labels = || match other.node() {
        Node::Call(name, items) if name == "list_value" => {
            items.iter().map(|item| item.as_literal().cloned()).collect::<Option<Vec<_>>>()
        }
        _ => None,
    };
    Some(match (name, other.as_literal()) {
        ("starts_with" | "prefix", Some(prefix)) => subject.starts_with(prefix.clone()),
        ("ends_with" | "suffix", Some(Literal::Text(suffix))) => subject.ends_with(suffix),
        ("contains", Some(Literal::Text(part))) => subject.contains(part),
        ("has_any" | "list_has_any" | "array_has_any", _) => subject.has_any(labels()?),
        ("has_all" | "list_has_all" | "array_has_all", _) => subject.has_all(labels()?),
        ("list_contains" | "array_contains" | "array_has", Some(label)) if *label != Literal::Null => {
            subject.has_any([label.clone()])
        }
        _ => return None,
    })
}

/// Starts a CASE, which is `value` in the rows that pass `condition`.
///
/// ```
/// use pilum::{col, when};
///
/// let size = when(col("w").gt(1000), "large").when(col("w").gt(100), "medium").otherwise("small");
/// ```
pub fn when(condition: impl Into<Filter>, value: impl Into<Expr>) -> Case {
    Case(Vec::new()).when(condition, value)
}

/// A CASE that waits for more branches. Made by [`when`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Case(Vec<Expr>);

impl Case {
    /// Adds a branch, for the rows that pass no earlier one.
    pub fn when(mut self, condition: impl Into<Filter>, value: impl Into<Expr>) -> Self {
        self.0.extend([condition.into().into(), value.into()]);
        self
    }

    /// Ends it, with the value of the rows that pass no branch.
    pub fn otherwise(mut self, value: impl Into<Expr>) -> Expr {
        self.0.push(value.into());
        call("case", self.0)
    }
}

/// A function of a list's item, for `list_transform`, `list_filter` and the like.
///
/// ```
/// use pilum::{col, lambda};
///
/// let doubled = col("sizes").call("list_transform", [lambda(|size| size * 2)]);
/// ```
pub fn lambda<T: Into<Expr>>(body: impl FnOnce(Expr) -> T) -> Expr {
    thread_local! {
        /// Gives each of some nested lambdas a parameter of its own.
        static DEPTH: Cell<usize> = const { Cell::new(0) };
    }
    let depth = DEPTH.replace(DEPTH.get() + 1);
    let parameter = format!("_item{}", depth + 1);
    let body = body(col(&parameter)).into();
    DEPTH.set(depth);
    Expr::new(Node::Lambda(parameter, body))
}

fn literals(values: impl IntoIterator<Item: Into<Literal>>) -> Vec<Literal> {
    values.into_iter().map(Into::into).collect()
}

/// The name in upper case, but for a zone in it.
fn spelled_type(name: &str) -> Expr {
    let (name, zone) = name.split_at(name.find('\'').unwrap_or(name.len()));
    lit(name.to_ascii_uppercase() + zone)
}

impl Expr {
    fn test(&self, condition: Condition) -> Filter {
        Filter::new(Node::Test(self.clone(), condition))
    }

    /// Compares the value with `other` in a way chosen at run time.
    pub fn compare(&self, comparison: Comparison, other: impl Into<Expr>) -> Filter {
        let other = other.into();
        if self.is_constant() && !other.is_constant() {
            return other.test(Condition::Compare(comparison.mirrored(), self.clone()));
        }
        self.test(Condition::Compare(comparison, other))
    }

    /// The value equals `other`.
    pub fn eq(&self, other: impl Into<Expr>) -> Filter {
        self.compare(Comparison::Eq, other)
    }

    /// The value differs from `other`. Nulls do not pass.
    pub fn ne(&self, other: impl Into<Expr>) -> Filter {
        self.compare(Comparison::Ne, other)
    }

    /// The value is less than `other`.
    pub fn lt(&self, other: impl Into<Expr>) -> Filter {
        self.compare(Comparison::Lt, other)
    }

    /// The value is at most `other`.
    pub fn le(&self, other: impl Into<Expr>) -> Filter {
        self.compare(Comparison::Le, other)
    }

    /// The value is greater than `other`.
    pub fn gt(&self, other: impl Into<Expr>) -> Filter {
        self.compare(Comparison::Gt, other)
    }

    /// The value is at least `other`.
    pub fn ge(&self, other: impl Into<Expr>) -> Filter {
        self.compare(Comparison::Ge, other)
    }

    /// The value lies between `low` and `high`, both included.
    pub fn between(&self, low: impl Into<Expr>, high: impl Into<Expr>) -> Filter {
        self.ge(low).and(self.le(high))
    }

    /// The value equals one of `values`.
    pub fn is_in(&self, values: impl IntoIterator<Item: Into<Literal>>) -> Filter {
        self.test(Condition::In(literals(values)))
    }

    /// As [`is_in`](Self::is_in), where some of `members` are computed.
    pub fn equals_any(&self, members: impl IntoIterator<Item = Expr>) -> Filter {
        let (listed, computed): (Vec<_>, Vec<_>) =
            members.into_iter().partition(|member| member.as_literal().is_some());
        let listed = (!listed.is_empty() || computed.is_empty())
            .then(|| self.is_in(listed.iter().filter_map(Expr::as_literal).cloned()));
        Filter::any(listed.into_iter().chain(computed.into_iter().map(|member| self.eq(member))))
    }

    /// The value is null, or lies in a struct that is.
    pub fn is_null(&self) -> Filter {
        self.test(Condition::IsNull)
    }

    /// The value is not null.
    pub fn is_not_null(&self) -> Filter {
        !self.is_null()
    }

    /// The text or bytes begin with `prefix`.
    pub fn starts_with(&self, prefix: impl Into<Literal>) -> Filter {
        self.test(Condition::StartsWith(prefix.into()))
    }

    /// The text ends with `suffix`.
    pub fn ends_with(&self, suffix: &str) -> Filter {
        self.like(format!("%{}", escape_pattern(suffix)))
    }

    /// The text holds `part` somewhere.
    pub fn contains(&self, part: &str) -> Filter {
        self.like(format!("%{}%", escape_pattern(part)))
    }

    /// The text matches `pattern`, where `%` is any run of characters, `_` is any one, and a
    /// backslash makes the next character plain.
    pub fn like(&self, pattern: impl Into<String>) -> Filter {
        self.test(Condition::Like { pattern: pattern.into(), ignore_case: false })
    }

    /// As [`like`](Self::like), ignoring letter case.
    pub fn ilike(&self, pattern: impl Into<String>) -> Filter {
        self.test(Condition::Like { pattern: pattern.into(), ignore_case: true })
    }

    /// The text, or list of texts, matches `query`, as in [`search_text`](crate::Table::search_text).
    /// Words are read by the settings of the column's full-text index, if it has one.
    pub fn matches(&self, query: impl Into<TextQuery>) -> Filter {
        let query = query.into();
        // A query is no child of its test, so only this keeps queries from nesting in each other without limit.
        if query.0.0.has_text_query() {
            return Filter::new(Node::TooLarge);
        }
        self.test(Condition::Matches(query))
    }

    /// The list holds at least one of `labels`. Null items and null labels are ignored.
    pub fn has_any(&self, labels: impl IntoIterator<Item: Into<Literal>>) -> Filter {
        self.test(Condition::HasAny(literals(labels)))
    }

    /// The list holds every one of `labels`. Null items and null labels are ignored.
    pub fn has_all(&self, labels: impl IntoIterator<Item: Into<Literal>>) -> Filter {
        self.test(Condition::HasAll(literals(labels)))
    }

    /// Some item of the list passes `test`, which gets the item. Unknown for a null list.
    ///
    /// ```
    /// use pilum::col;
    ///
    /// let has_dog = col("boxes").any(|item| item.field("label").eq("dog") & item.field("score").gt(0.9));
    /// ```
    pub fn any(&self, test: impl FnOnce(Expr) -> Filter) -> Filter {
        self.call("any_match", [lambda(test)]).into()
    }

    /// Every item of the list passes `test`, which gets the item. Unknown for a null list.
    pub fn all(&self, test: impl FnOnce(Expr) -> Filter) -> Filter {
        self.call("all_match", [lambda(test)]).into()
    }

    /// A [function](call) whose first argument is this value.
    pub fn call(&self, function: &str, others: impl IntoIterator<Item = Expr>) -> Expr {
        call(function, std::iter::once(self.clone()).chain(others))
    }

    /// A field of the struct.
    pub fn field(&self, name: &str) -> Expr {
        match self.as_column() {
            Some(path) => col([path.names(), &[name.to_owned()]].concat()),
            None => self.call("struct_extract", [lit(name)]),
        }
    }

    /// The value as a type of SQL, such as `"INTEGER"` or `"DECIMAL(9, 2)"`. One that does not fit is an error.
    pub fn cast(&self, type_name: &str) -> Expr {
        self.call("cast", [spelled_type(type_name)])
    }

    /// As [`cast`](Self::cast), but null for a value that does not fit.
    pub fn try_cast(&self, type_name: &str) -> Expr {
        self.call("try_cast", [spelled_type(type_name)])
    }
}

macro_rules! operators {
    ($($operator:ident, $method:ident, $sign:literal;)*) => {$(
        impl<T: Into<Expr>> $operator<T> for Expr {
            type Output = Expr;

            fn $method(self, other: T) -> Expr {
                call($sign, [self, other.into()])
            }
        }

        impl<T: Into<Expr>> $operator<T> for &Expr {
            type Output = Expr;

            fn $method(self, other: T) -> Expr {
                self.call($sign, [other.into()])
            }
        }
    )*};
}

operators! {
    Add, add, "+";
    Sub, sub, "-";
    Mul, mul, "*";
    Div, div, "/";
    Rem, rem, "%";
}

impl Neg for Expr {
    type Output = Expr;

    fn neg(self) -> Expr {
        call("-", [self])
    }
}
