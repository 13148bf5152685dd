//! Reads the dynamic filters of joins and top-k, which change while a query runs.
//!
//! An expression from another library, such as Python's DataFusion, cannot be downcast: it shows only its children,
//! its values and its text. So a node is known by comparing its text with what each kind would print around its
//! children's. Constants are evaluated, never parsed. A node that is not known rules out no row.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use datafusion_expr::{ColumnarValue, Expr, Operator, binary_expr, cast, ident, lit};
use datafusion_physical_expr::PhysicalExpr;

const OPERATORS: [Operator; 8] = {
    use Operator::*;
    [And, Or, Eq, NotEq, Lt, LtEq, Gt, GtEq]
};

/// The columns that an expression is written on: the name of each, and what it holds in terms of a scan's columns.
#[derive(Clone, Debug)]
pub(crate) struct Inputs(pub Vec<(String, Option<Expr>)>);

#[derive(Clone, Debug)]
pub(crate) struct DynamicFilter {
    pub expr: Arc<dyn PhysicalExpr>,
    pub inputs: Inputs,
}

impl DynamicFilter {
    /// A condition that holds for every row that the filter now passes.
    pub fn current(&self) -> Option<Expr> {
        self.inputs.condition(&self.expr.snapshot().ok()??)
    }

    /// Whether a key is a dictionary of integers in a scan of `schema`. A join on one fails if its filter is used.
    pub fn has_coded_integers(&self, schema: &Schema) -> bool {
        self.expr.children().into_iter().any(|key| {
            let Some(Expr::Column(column)) = self.inputs.value(key) else { return false };
            let data_type = schema.field_with_name(&column.name).map(|field| field.data_type());
            matches!(data_type, Ok(DataType::Dictionary(_, values)) if values.is_integer())
        })
    }
}

impl Inputs {
    /// The scan's own columns.
    pub fn of_scan(schema: &Schema) -> Self {
        Self(schema.fields().iter().map(|field| (field.name().clone(), Some(ident(field.name())))).collect())
    }

    fn condition(&self, node: &Arc<dyn PhysicalExpr>) -> Option<Expr> {
        let text = node.to_string();
        let children = node.children();
        let Some(first) = children.first() else { return self.value(node) };
        let first_text = first.to_string();
        if let [left, right] = children[..]
            && let Some(op) = operator(&text, &first_text, &right.to_string())
        {
            return match op {
                Operator::And => {
                    [left, right].into_iter().filter_map(|side| self.condition(side)).reduce(Expr::and)
                }
                Operator::Or => Some(self.condition(left)?.or(self.condition(right)?)),
                _ => Some(binary_expr(self.value(left)?, op, self.value(right)?)),
            };
        }
        // A partitioned join has a branch for each partition, and any of them might be a row's.
        if text.starts_with(&format!("CASE {first_text} WHEN ")) {
            let branches = children[1..].chunks(2).map(|branch| self.condition(branch.last()?));
            return any_of(&branches.collect::<Option<Vec<_>>>()?);
        }
        match text.strip_prefix(&first_text)? {
            " IS NULL" => Some(self.value(first)?.is_null()),
            " IS NOT NULL" => Some(self.value(first)?.is_not_null()),
            rest if rest.starts_with(" IN (") && children.len() > 1 => {
                let members = children[1..].iter().map(|member| constant(member)).collect::<Option<_>>()?;
                Some(self.value(first)?.in_list(members, false))
            }
            _ => None,
        }
    }

    /// A column, a constant, or a cast of one.
    pub fn value(&self, node: &Arc<dyn PhysicalExpr>) -> Option<Expr> {
        let text = node.to_string();
        if let [inner] = node.children()[..] {
            let data_type = text.starts_with("CAST(").then(|| node.data_type(&Schema::empty()).ok())??;
            return (text == format!("CAST({inner} AS {data_type})"))
                .then(|| Some(cast(self.value(inner)?, data_type)))?;
        }
        // Text may be spelled as a column is, so constants come first.
        constant(node).or_else(|| {
            let (name, place) = text.rsplit_once('@').filter(|_| node.children().is_empty())?;
            let (known, value) = self.0.get(place.parse::<usize>().ok()?)?;
            value.clone().filter(|_| known == name)
        })
    }
}

fn constant(node: &Arc<dyn PhysicalExpr>) -> Option<Expr> {
    if !node.children().is_empty() || node.is_volatile_node() {
        return None;
    }
    match node.evaluate(&RecordBatch::new_empty(Arc::new(Schema::empty()))) {
        Ok(ColumnarValue::Scalar(value)) => Some(lit(value)),
        _ => None,
    }
}

/// The operator that `text` has between `left` and `right`, either of which may be in parentheses.
fn operator(text: &str, left: &str, right: &str) -> Option<Operator> {
    let rest =
        text.strip_prefix(left).or_else(|| text.strip_prefix('(')?.strip_prefix(left)?.strip_prefix(')'))?;
    let sign = rest
        .strip_suffix(right)
        .or_else(|| rest.strip_suffix(')')?.strip_suffix(right)?.strip_suffix('('))?;
    OPERATORS.into_iter().find(|op| sign == format!(" {op} "))
}

/// A balanced tree, since expressions are dropped by recursion.
fn any_of(conditions: &[Expr]) -> Option<Expr> {
    match conditions {
        [] | [_] => conditions.first().cloned(),
        _ => {
            let (left, right) = conditions.split_at(conditions.len() / 2);
            Some(any_of(left)?.or(any_of(right)?))
        }
    }
}
