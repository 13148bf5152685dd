//! Keeps the order of ordered categories through the functions that choose among values.
//!
//! Kernels see plain values. So wherever order matters, each value is replaced by its place among the categories.

use super::builder::case_values;
use super::expression::{Condition, Node};
use super::{Comparison, Expr, Literal, Scope, call, field_at, lit};
use crate::base::{Error, Result};

/// The ordered categories that all values of `expr` are among, if it takes any from such a column.
fn categories_of(expr: &Expr, scope: Scope) -> Result<Option<Vec<Literal>>> {
    match expr.node() {
        Node::Column(path)
            if field_at(path, scope.schema).is_ok_and(|field| field.dict_is_ordered() == Some(true)) =>
        {
            let categories = (scope.categories)(path)?.filter(|categories| !categories.is_empty());
            categories.map(|categories| Literal::from_array(&categories)).transpose()
        }
        Node::Call(name, arguments) => match &**name {
            "coalesce" | "ifnull" | "nvl" | "greatest" | "least" => shared_categories(arguments, scope),
            "case" | "if" => shared_categories(case_values(arguments), scope),
            "nullif" => shared_categories(arguments.first(), scope),
            _ => Ok(None),
        },
        _ => Ok(None),
    }
}

/// Fails if some of `values` are ordered categories, and others are not among those.
fn shared_categories<'a>(
    values: impl IntoIterator<Item = &'a Expr>,
    scope: Scope,
) -> Result<Option<Vec<Literal>>> {
    let values = values.into_iter().map(|value| Ok((value, categories_of(value, scope)?)));
    let values = values.collect::<Result<Vec<_>>>()?;
    let Some(shared) = values.iter().find_map(|(_, categories)| categories.as_ref()) else { return Ok(None) };
    let is_among = |(value, categories): &&(&Expr, Option<Vec<Literal>>)| match value.as_literal() {
        Some(constant) => *constant == Literal::Null || shared.contains(constant),
        None => categories.as_ref() == Some(shared),
    };
    match values.iter().find(|value| !is_among(value)) {
        None => Ok(Some(shared.clone())),
        Some((other, _)) => Err(Error::invalid(format!(
            "{} has no place among the ordered categories {}; cast those to go by their values",
            other.brief(),
            listed(shared).brief()
        ))),
    }
}

fn listed(categories: &[Literal]) -> Expr {
    call("list_value", categories.iter().cloned().map(lit))
}

fn rank(value: &Expr, categories: &[Literal]) -> Expr {
    listed(categories).call("list_position", [value.clone()])
}

impl Expr {
    /// The same value by way of ranks, if it is a comparison, `greatest` or `least` that needs them.
    pub(super) fn by_ranks(&self, scope: Scope) -> Result<Option<Self>> {
        let is_call = |side: &Self| matches!(side.node(), Node::Call(..));
        Ok(match self.node() {
            Node::Test(left, Condition::Compare(comparison, right))
                if !matches!(comparison, Comparison::Eq | Comparison::Ne)
                    && (is_call(left) || is_call(right)) =>
            {
                shared_categories([left, right], scope)?
                    .map(|all| rank(left, &all).compare(*comparison, rank(right, &all)).into())
            }
            Node::Call(name, values) if name == "greatest" || name == "least" => {
                shared_categories(values, scope)?.map(|all| {
                    let best = call(name, values.iter().map(|value| rank(value, &all)));
                    listed(&all).call("array_extract", [best])
                })
            }
            _ => None,
        })
    }

    /// What rows are compared by when they are sorted by it. A bare column has codes for that.
    pub(crate) fn for_sorting(&self, scope: Scope) -> Result<Self> {
        let categories = if self.as_column().is_some() { None } else { categories_of(self, scope)? };
        Ok(categories.map_or_else(|| self.clone(), |all| rank(self, &all)))
    }
}
