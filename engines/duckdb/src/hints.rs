//! Turns the conditions of a statement into filters that pass at least the same rows.
//!
//! DuckDB still tests every condition. It copies a scan by binding it again, which would lose one that pilum had
//! taken over.

use pilum::arrow_schema::{DataType, Field, FieldRef, TimeUnit};
use pilum::{Comparison, Filter, Literal, col};
use sys::DUCKDB_V2_EXPRESSION_TYPE::*;

use crate::api::{TypeId, get, own, string, sys};
use crate::value;

/// A node of a condition, which DuckDB lends for one callback.
#[derive(Clone, Copy)]
pub(crate) struct Node(sys::duckdb_v2_expression_handle);

impl Node {
    pub unsafe fn new(handle: sys::duckdb_v2_expression_handle) -> Self {
        Self(handle)
    }

    fn kind(self) -> Option<sys::DUCKDB_V2_EXPRESSION_TYPE> {
        // SAFETY: `new` vouched for the handle.
        unsafe { get!(duckdb_v2_expression_get_type(self.0)).ok() }
    }

    fn children(self) -> Option<Vec<Self>> {
        // SAFETY: children live as long as their parent.
        unsafe {
            let child = |place| get!(duckdb_v2_expression_get_child(self.0, place)).ok().map(Self);
            (0..get!(duckdb_v2_expression_get_child_count(self.0)).ok()?).map(child).collect()
        }
    }

    fn result_type(self) -> Option<TypeId> {
        // SAFETY: the type is borrowed from the node.
        unsafe {
            get!(duckdb_v2_logical_type_get_id(get!(duckdb_v2_expression_get_return_type(self.0)).ok()?)).ok()
        }
    }

    fn constant(self) -> Option<Literal> {
        self.kind().filter(|kind| *kind == DUCKDB_V2_EXPRESSION_TYPE_VALUE_CONSTANT)?;
        // SAFETY: the value is read while it is owned.
        unsafe {
            value::literal(
                own!(duckdb_v2_expression_constant_get_value(self.0), duckdb_v2_value_destroy).ok()?.handle,
            )
            .ok()
        }
    }

    fn function(self) -> Option<String> {
        // SAFETY: the name is copied while the node lives.
        unsafe { get!(duckdb_v2_expression_function_get_name(self.0)).ok().map(|name| string(name)) }
    }

    fn column(self) -> Option<usize> {
        // SAFETY: it only reads the node.
        unsafe { get!(duckdb_v2_expression_column_ref_get_index(self.0)).ok().map(|place| place as usize) }
    }
}

/// Translates conditions whose column references number `columns`.
pub(crate) struct Translator {
    pub columns: Vec<Option<FieldRef>>,
}

/// A column or a field of a struct.
struct Subject {
    path: Vec<String>,
    field: FieldRef,
}

impl Translator {
    /// At least the rows where `node` is `wanted`. `None` if no row can be ruled out.
    pub fn rows_where(&self, node: Node, wanted: bool) -> Option<Filter> {
        let signed = |filter: Filter, wanted: bool| if wanted { filter } else { !filter };
        let kind = node.kind()?;
        match (kind, &node.children()?[..]) {
            (DUCKDB_V2_EXPRESSION_TYPE_OPERATOR_NOT, &[inner]) => self.rows_where(inner, !wanted),
            (DUCKDB_V2_EXPRESSION_TYPE_CONJUNCTION_AND | DUCKDB_V2_EXPRESSION_TYPE_CONJUNCTION_OR, parts) => {
                let parts = parts.iter().map(|&part| self.rows_where(part, wanted));
                if (kind == DUCKDB_V2_EXPRESSION_TYPE_CONJUNCTION_AND) == wanted {
                    parts.flatten().reduce(Filter::and)
                } else {
                    parts.collect::<Option<Vec<_>>>().map(Filter::any)
                }
            }
            (
                DUCKDB_V2_EXPRESSION_TYPE_OPERATOR_IS_NULL | DUCKDB_V2_EXPRESSION_TYPE_OPERATOR_IS_NOT_NULL,
                &[inner],
            ) => {
                let subject = self.subject(inner).filter(|subject| has_same_nulls(&subject.field))?;
                Some(signed(
                    col(subject.path).is_null(),
                    wanted == (kind == DUCKDB_V2_EXPRESSION_TYPE_OPERATOR_IS_NULL),
                ))
            }
            (
                DUCKDB_V2_EXPRESSION_TYPE_COMPARE_IN | DUCKDB_V2_EXPRESSION_TYPE_COMPARE_NOT_IN,
                [subject, members @ ..],
            ) => {
                let members = members.iter().map(|member| member.constant()).collect::<Option<Vec<_>>>()?;
                let filter = self.compared(*subject, Comparison::Eq)?.is_in(members);
                Some(signed(filter, wanted == (kind == DUCKDB_V2_EXPRESSION_TYPE_COMPARE_IN)))
            }
            // DuckDB does not tell whether the ends are included, so they pass either way.
            (DUCKDB_V2_EXPRESSION_TYPE_COMPARE_BETWEEN, &[subject, low, high]) => {
                let (column, low, high) =
                    (self.compared(subject, Comparison::Le)?, low.constant()?, high.constant()?);
                Some(if wanted { column.between(low, high) } else { column.le(low) | column.ge(high) })
            }
            (DUCKDB_V2_EXPRESSION_TYPE_BOUND_FUNCTION, &[subject, argument])
                if let Some(filter) = self.call(node, subject, argument) =>
            {
                Some(signed(filter, wanted))
            }
            (_, &[left, right]) if let Some(comparison) = comparison(kind) => {
                let side =
                    |side: Node| side.constant().map(Into::into).or_else(|| self.compared(side, comparison));
                Some(signed(side(left)?.compare(comparison, side(right)?), wanted))
            }
            _ => {
                let flag =
                    self.subject(node).filter(|subject| subject.field.data_type() == &DataType::Boolean)?;
                Some(col(flag.path).eq(wanted))
            }
        }
    }

    fn call(&self, node: Node, subject: Node, argument: Node) -> Option<Filter> {
        let Literal::Text(text) = argument.constant()? else { return None };
        let subject =
            self.subject(subject).filter(|subject| subject.field.extension_type_name().is_none())?;
        let column = col(subject.path);
        let function = node.function()?;
        if let DataType::List(item) = subject.field.data_type() {
            let is_label = item.data_type().is_string() && item.extension_type_name().is_none();
            let tests_label = matches!(
                &*function,
                "list_contains" | "array_contains" | "list_has" | "array_has" | "contains"
            );
            return (is_label && tests_label).then(|| column.has_any([text]));
        }
        match &*function {
            _ if !value_type(&subject.field).is_string() => None,
            "prefix" | "starts_with" | "^@" => Some(column.starts_with(text)),
            "suffix" | "ends_with" => Some(column.ends_with(&text)),
            "contains" => Some(column.contains(&text)),
            // DuckDB's LIKE has no escape character.
            "~~" => Some(column.like(text.replace('\\', "\\\\"))),
            "!~~" => Some(!column.like(text.replace('\\', "\\\\"))),
            _ => None,
        }
    }

    /// The column, if DuckDB compares its values as pilum does. It may be under a cast that changes none.
    fn compared(&self, node: Node, comparison: Comparison) -> Option<pilum::Expr> {
        if let (DUCKDB_V2_EXPRESSION_TYPE_OPERATOR_CAST, &[inner]) = (node.kind()?, &node.children()?[..]) {
            let (from, to) = (inner.result_type()?, node.result_type()?);
            let is_finer = matches!(
                (from, to),
                (
                    TypeId::DUCKDB_V2_LOGICAL_TYPE_ID_TIMESTAMP_SEC
                        | TypeId::DUCKDB_V2_LOGICAL_TYPE_ID_TIMESTAMP_MS,
                    TypeId::DUCKDB_V2_LOGICAL_TYPE_ID_TIMESTAMP
                )
            );
            return self
                .compared(inner, comparison)
                .filter(|_| is_finer || value::is_integer(from) && value::is_integer(to));
        }
        let Subject { path, field } = self.subject(node)?;
        // DuckDB orders categories by their values.
        let has_own_order =
            field.dict_is_ordered() == Some(true) && !matches!(comparison, Comparison::Eq | Comparison::Ne);
        (has_same_values(&field) && !has_own_order).then(|| col(path))
    }

    fn subject(&self, node: Node) -> Option<Subject> {
        match (node.kind()?, &node.children()?[..]) {
            (DUCKDB_V2_EXPRESSION_TYPE_BOUND_COLUMN_REF, _) => {
                let field = self.columns.get(node.column()?)?.clone()?;
                Some(Subject { path: vec![field.name().clone()], field })
            }
            (DUCKDB_V2_EXPRESSION_TYPE_BOUND_FUNCTION, &[parent, key])
                if node.function()? == "struct_extract" =>
            {
                let Subject { mut path, field } = self.subject(parent)?;
                let (DataType::Struct(children), Literal::Text(key)) = (field.data_type(), key.constant()?)
                else {
                    return None;
                };
                let mut named = children.iter().filter(|child| child.name().eq_ignore_ascii_case(&key));
                let child = named
                    .next()
                    .filter(|_| named.next().is_none() && field.extension_type_name().is_none())?;
                path.push(child.name().clone());
                Some(Subject { path, field: child.clone() })
            }
            _ => None,
        }
    }
}

fn comparison(kind: sys::DUCKDB_V2_EXPRESSION_TYPE) -> Option<Comparison> {
    Some(match kind {
        DUCKDB_V2_EXPRESSION_TYPE_COMPARE_EQUAL => Comparison::Eq,
        DUCKDB_V2_EXPRESSION_TYPE_COMPARE_NOTEQUAL => Comparison::Ne,
        DUCKDB_V2_EXPRESSION_TYPE_COMPARE_LESSTHAN => Comparison::Lt,
        DUCKDB_V2_EXPRESSION_TYPE_COMPARE_LESSTHANOREQUALTO => Comparison::Le,
        DUCKDB_V2_EXPRESSION_TYPE_COMPARE_GREATERTHAN => Comparison::Gt,
        DUCKDB_V2_EXPRESSION_TYPE_COMPARE_GREATERTHANOREQUALTO => Comparison::Ge,
        _ => return None,
    })
}

fn value_type(field: &Field) -> &DataType {
    match field.data_type() {
        DataType::Dictionary(_, values) => values,
        DataType::RunEndEncoded(_, values) => values.data_type(),
        plain => plain,
    }
}

/// Engines disagree on when a union is null.
fn has_same_nulls(field: &Field) -> bool {
    !matches!(value_type(field), DataType::Union(..))
}

/// DuckDB rounds or widens the other types as it reads them, or gives them another meaning.
fn has_same_values(field: &Field) -> bool {
    use DataType::*;
    let is_plain = match value_type(field) {
        Timestamp(TimeUnit::Nanosecond, Some(_)) | Time64(TimeUnit::Nanosecond) => false,
        Boolean | Float32 | Float64 | Decimal32(..) | Decimal64(..) | Decimal128(..) => true,
        Date32 | Time32(_) | Time64(_) | Timestamp(..) => true,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => true,
        other => other.is_integer() || other.is_string(),
    };
    is_plain && matches!(field.extension_type_name(), None | Some("arrow.uuid"))
}
