//! Turns DataFusion's conditions into pilum's filters, keeping DataFusion's meaning.

use arrow::datatypes::{DataType, Field, Schema};
use datafusion_common::ScalarValue;
use datafusion_expr::expr::{Between, BinaryExpr, Cast, InList, Like, ScalarFunction, TryCast};
use datafusion_expr::{Expr, Operator};
use pilum::{Comparison, Filter, Literal, Table, col};

use crate::bridge::import;

/// A filter that passes at least the rows that a condition does.
pub(crate) struct Pushed {
    pub filter: Filter,
    /// Whether it passes no others.
    pub is_exact: bool,
}

impl From<Filter> for Pushed {
    fn from(filter: Filter) -> Self {
        Self { filter, is_exact: true }
    }
}

/// Translates conditions on the columns of `table`, which DataFusion knows by `schema`.
pub(crate) struct Translator<'a> {
    pub table: &'a Table,
    pub schema: &'a Schema,
}

/// A column or a field of a struct, perhaps under a cast that changes no value.
struct Subject {
    path: Vec<String>,
    /// The type of its values, however they are encoded.
    data_type: DataType,
    /// pilum orders categories as they are listed, and DataFusion by their values.
    has_own_order: bool,
}

impl Translator<'_> {
    /// `None` if no row can be ruled out.
    pub fn translate(&self, condition: &Expr) -> Option<Pushed> {
        self.rows_where(condition, true)
    }

    /// The rows where `condition` is `wanted`, which leaves out those where it is null.
    fn rows_where(&self, condition: &Expr, wanted: bool) -> Option<Pushed> {
        match condition {
            Expr::Alias(alias) => self.rows_where(&alias.expr, wanted),
            Expr::Not(inner) => self.rows_where(inner, !wanted),
            Expr::IsTrue(inner) if wanted => self.rows_where(inner, true),
            Expr::IsFalse(inner) if wanted => self.rows_where(inner, false),
            Expr::Literal(ScalarValue::Boolean(value), _) => {
                Some(Filter::from(*value == Some(wanted)).into())
            }
            Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) => {
                let parts = operands(condition, *op).into_iter().map(|part| self.rows_where(part, wanted));
                joined(parts.collect(), (*op == Operator::And) == wanted)
            }
            Expr::Between(Between { expr, negated, low, high }) => {
                let within =
                    Expr::clone(expr).gt_eq(Expr::clone(low)).and(Expr::clone(expr).lt_eq(Expr::clone(high)));
                self.rows_where(&within, wanted != *negated)
            }
            test => self.test(test, wanted).filter(|pushed| pushed.filter.check(self.table.schema()).is_ok()),
        }
    }

    fn test(&self, test: &Expr, wanted: bool) -> Option<Pushed> {
        let signed = |filter: Filter, wanted: bool| Pushed::from(if wanted { filter } else { !filter });
        match test {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                self.comparison(left, if wanted { *op } else { op.negate()? }, right)
            }
            Expr::IsNull(inner) => Some(signed(col(self.subject(inner)?.path).is_null(), wanted)),
            Expr::IsNotNull(inner) => Some(signed(col(self.subject(inner)?.path).is_null(), !wanted)),
            Expr::InList(InList { expr, list, negated }) => {
                let subject = self.subject(expr)?;
                let members =
                    list.iter().map(|member| literal(member.as_literal()?)).collect::<Option<Vec<_>>>()?;
                let filter = col(subject.path).is_in(members);
                match subject.data_type.is_floating() {
                    // A set tells floats apart by their bits, where pilum has one zero and one NaN.
                    true => (wanted != *negated).then_some(Pushed { filter, is_exact: false }),
                    false => Some(signed(filter, wanted != *negated)),
                }
            }
            Expr::Like(Like {
                negated,
                expr,
                pattern,
                escape_char: None | Some('\\'),
                case_insensitive: false,
            }) => {
                let pattern = pattern.as_literal()?.try_as_str()??;
                let filter = col(self.subject(expr)?.path).like(pattern);
                has_plain_escapes(pattern).then(|| signed(filter, wanted != *negated))
            }
            Expr::ScalarFunction(call) if call.name() != "get_field" => {
                Some(signed(self.call(call)?, wanted))
            }
            flag => {
                let subject = self.subject(flag).filter(|subject| subject.data_type == DataType::Boolean)?;
                Some(col(subject.path).eq(wanted).into())
            }
        }
    }

    fn comparison(&self, left: &Expr, op: Operator, right: &Expr) -> Option<Pushed> {
        if left.as_literal().is_some() && right.as_literal().is_none() {
            return self.comparison(right, op.swap()?, left);
        }
        let comparison = match op {
            Operator::Eq => Comparison::Eq,
            Operator::NotEq => Comparison::Ne,
            Operator::Lt => Comparison::Lt,
            Operator::LtEq => Comparison::Le,
            Operator::Gt => Comparison::Gt,
            Operator::GtEq => Comparison::Ge,
            _ => return None,
        };
        let subject = self.subject(left)?;
        if subject.has_own_order && !matches!(comparison, Comparison::Eq | Comparison::Ne) {
            return None;
        }
        let column = col(subject.path);
        let Some(constant) = right.as_literal() else {
            let other = self.subject(right).filter(|other| !other.has_own_order && !subject.has_own_order)?;
            let is_plain = !subject.data_type.is_floating() && !subject.data_type.is_nested();
            return is_plain.then(|| column.compare(comparison, col(other.path)).into());
        };
        match literal(constant)? {
            // To DataFusion, a NaN whose sign is set is below all numbers. To pilum, every NaN is above them.
            Literal::Float(value) if value.is_nan() => None,
            Literal::Float(value) if !matches!(comparison, Comparison::Eq | Comparison::Ne) => Some(Pushed {
                filter: column.compare(comparison, value) | column.eq(f64::NAN),
                is_exact: false,
            }),
            value => Some(column.compare(comparison, value).into()),
        }
    }

    fn call(&self, call: &ScalarFunction) -> Option<Filter> {
        let [subject, argument] = &call.args[..] else { return None };
        let subject = self.subject(subject)?;
        let column = col(subject.path);
        let argument = literal(argument.as_literal()?)?;
        match (call.name(), argument) {
            ("starts_with", Literal::Text(prefix)) if subject.data_type.is_string() => {
                Some(column.starts_with(prefix))
            }
            ("ends_with", Literal::Text(suffix)) => Some(column.ends_with(&suffix)),
            ("contains", Literal::Text(part)) => Some(column.contains(&part)),
            ("array_has", label @ (Literal::Text(_) | Literal::Integer(_))) => {
                let DataType::List(item) = &subject.data_type else { return None };
                let is_plain = item.data_type().is_string() || item.data_type().is_integer();
                (is_plain && item.extension_type_name().is_none()).then(|| column.has_any([label]))
            }
            _ => None,
        }
    }

    fn subject(&self, expr: &Expr) -> Option<Subject> {
        if let Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) = expr {
            return self.subject(expr).filter(|subject| keeps_values(&subject.data_type, field.data_type()));
        }
        let (path, field) = self.field(expr)?;
        // pilum gives other extension types meanings of their own, and engines disagree on when a union is null.
        let data_type = value_type(field.data_type()).clone();
        let is_plain = matches!(field.extension_type_name(), None | Some("arrow.uuid"))
            && !matches!(data_type, DataType::Union(..) | DataType::Null);
        is_plain.then(|| Subject { path, data_type, has_own_order: field.dict_is_ordered() == Some(true) })
    }

    fn field(&self, expr: &Expr) -> Option<(Vec<String>, &Field)> {
        match expr {
            Expr::Column(column) => {
                Some((vec![column.name.clone()], self.schema.field_with_name(&column.name).ok()?))
            }
            Expr::ScalarFunction(call) if call.name() == "get_field" => {
                let (parent, names) = call.args.split_first()?;
                let (mut path, mut field) = self.field(parent)?;
                for name in names {
                    let DataType::Struct(children) = field.data_type() else { return None };
                    let (_, child) = children.find(name.as_literal()?.try_as_str()??)?;
                    // DataFusion reads a field without looking at its struct, so the field must be null with it.
                    if field.is_nullable()
                        && (!child.is_nullable() || matches!(child.data_type(), DataType::RunEndEncoded(..)))
                    {
                        return None;
                    }
                    path.push(child.name().clone());
                    field = child;
                }
                Some((path, field))
            }
            _ => None,
        }
    }
}

/// The operands of a chain of `op`, found without recursion, as a chain can be thousands long.
fn operands(chain: &Expr, op: Operator) -> Vec<&Expr> {
    let mut pending = vec![chain];
    let mut found = Vec::new();
    while let Some(expr) = pending.pop() {
        match expr {
            Expr::BinaryExpr(link) if link.op == op => pending.extend([&*link.right, &*link.left]),
            other => found.push(other),
        }
    }
    found
}

fn joined(parts: Vec<Option<Pushed>>, needs_all: bool) -> Option<Pushed> {
    let is_exact = parts.iter().all(|part| part.as_ref().is_some_and(|part| part.is_exact));
    let count = parts.len();
    let filters: Vec<_> = parts.into_iter().flatten().map(|part| part.filter).collect();
    match needs_all {
        true => (!filters.is_empty()).then(|| Pushed { filter: Filter::all(filters), is_exact }),
        false => (filters.len() == count).then(|| Pushed { filter: Filter::any(filters), is_exact }),
    }
}

/// Whether each backslash stands before a wildcard or another. Only there do all agree on what it means.
fn has_plain_escapes(pattern: &str) -> bool {
    let mut letters = pattern.chars();
    while let Some(letter) = letters.next() {
        if letter == '\\' && !matches!(letters.next(), Some('%' | '_' | '\\')) {
            return false;
        }
    }
    true
}

fn value_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => values,
        DataType::RunEndEncoded(_, values) => values.data_type(),
        plain => plain,
    }
}

/// Whether a cast leaves every value as it is, and never fails.
fn keeps_values(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    let to = value_type(to);
    // The digits before and after the point.
    let digits = |data_type: &DataType| match *data_type {
        Decimal32(precision, scale) | Decimal64(precision, scale) | Decimal128(precision, scale) => {
            Some((i16::from(precision) - i16::from(scale), scale))
        }
        _ => None,
    };
    if from.is_integer() && to.is_integer() {
        return from.primitive_width() < to.primitive_width()
            && (to.is_signed_integer() || from.is_unsigned_integer());
    }
    match (digits(from).or(from.is_integer().then_some((20, 0))), digits(to)) {
        (Some(from), Some(to)) => from.0 <= to.0 && from.1 <= to.1,
        _ => from == to || (from.is_string() && to.is_string()),
    }
}

fn literal(value: &ScalarValue) -> Option<Literal> {
    Some(match value {
        _ if value.is_null() => Literal::Null,
        // The commonest spare the way through an array, as a join's list has many.
        ScalarValue::Int32(Some(number)) => (*number).into(),
        ScalarValue::Int64(Some(number)) => (*number).into(),
        _ if let Some(Some(text)) = value.try_as_str() => text.into(),
        _ => Literal::from_array(&import::array(&value.to_array().ok()?).ok()?).ok()?.pop()?,
    })
}
