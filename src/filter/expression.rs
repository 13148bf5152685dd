//! The one tree of expressions that callers build, not yet tied to a schema. A filter is one that is a condition.

use std::cmp::Ordering;
use std::ops::{BitAnd, BitOr, Not};
use std::sync::Arc;

use super::{Literal, TextQuery};
use crate::base::{ColumnPath, Error};

/// How deep an expression may nest once chains of AND and of OR are flattened.
pub(super) const MAX_DEPTH: usize = 256;
/// How many nodes a computed value may have. Subtrees are shared, so a short text can stand for a huge tree.
const MAX_NODES: usize = 100_000;

/// A value that is computed from one row.
///
/// Start one with [`col`](crate::col), [`lit`](crate::lit), [`call`](crate::call) or [`when`](crate::when).
/// Names and types are checked when it is used. A string in a value's place is always data.
///
/// ```
/// use pilum::col;
///
/// let area = col("w") * col("h");
/// assert_eq!(area.gt(40_000).to_string(), "w * h > 40000");
/// ```
#[derive(Clone, PartialEq)]
pub struct Expr {
    node: Arc<Node>,
    depth: usize,
    nodes: usize,
    names_column: bool,
}

/// A condition on rows, in SQL's three-valued logic: a row passes only where it is true.
///
/// Start one with [`col`](crate::col). Names and types are checked when the filter is used.
///
/// ```
/// use pilum::col;
///
/// let filter = col("vehicle").eq("sedan").and(col("device").lt(400));
/// assert_eq!(filter.to_string(), "vehicle = 'sedan' AND device < 400");
/// ```
#[derive(Clone, PartialEq)]
pub struct Filter(pub(super) Expr);

#[derive(Clone, PartialEq)]
pub(super) enum Node {
    /// Also the parameter of an enclosing lambda, which hides a column of its name.
    Column(ColumnPath),
    Literal(Literal),
    /// With no parts, AND is true and OR is false.
    Join(Junction, Vec<Filter>),
    Not(Filter),
    Using(Access, Filter),
    Test(Expr, Condition),
    /// A function, an operator, a cast or a CASE, by its name in lower case.
    Call(String, Vec<Expr>),
    Lambda(String, Expr),
    /// Stands for a tree past the limits, which is refused when it is used. Keeping the tree
    /// would let it overflow the stack of whatever walks or drops it.
    TooLarge,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Junction {
    And,
    Or,
}

#[derive(Clone, PartialEq)]
pub(super) enum Condition {
    Compare(Comparison, Expr),
    In(Vec<Literal>),
    IsNull,
    Like { pattern: String, ignore_case: bool },
    StartsWith(Literal),
    HasAny(Vec<Literal>),
    HasAll(Vec<Literal>),
    Matches(TextQuery),
}

/// How a table finds the rows that pass a filter. The rows are the same either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Access {
    /// By index or by scan, whichever is estimated to be quicker.
    Cheapest,
    /// By index wherever one applies.
    Index,
    /// By scan alone.
    Scan,
}

/// One of the six ways to compare two values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// `=`
    Eq,
    /// `!=`
    Ne,
    /// `<`
    Lt,
    /// `<=`
    Le,
    /// `>`
    Gt,
    /// `>=`
    Ge,
}

impl Comparison {
    pub(super) const ALL: [Self; 6] = [Self::Eq, Self::Ne, Self::Lt, Self::Le, Self::Gt, Self::Ge];

    /// The comparison that holds where this one does not.
    pub(super) fn negated(self) -> Self {
        [Self::Ne, Self::Eq, Self::Ge, Self::Gt, Self::Le, Self::Lt][self as usize]
    }

    /// The comparison that holds with the two sides swapped.
    pub fn mirrored(self) -> Self {
        [Self::Eq, Self::Ne, Self::Gt, Self::Ge, Self::Lt, Self::Le][self as usize]
    }

    pub(super) fn holds(self, ordering: Ordering) -> bool {
        match self {
            Self::Eq => ordering.is_eq(),
            Self::Ne => ordering.is_ne(),
            Self::Lt => ordering.is_lt(),
            Self::Le => ordering.is_le(),
            Self::Gt => ordering.is_gt(),
            Self::Ge => ordering.is_ge(),
        }
    }
}

pub(super) fn too_large() -> Error {
    Error::invalid(format!(
        "the expression is nested more than {MAX_DEPTH} deep, or computes a value from more than {MAX_NODES} parts"
    ))
}

impl Node {
    pub(super) fn for_each_child<'a>(&'a self, visit: &mut dyn FnMut(&'a Expr)) {
        match self {
            Self::Column(_) | Self::Literal(_) | Self::TooLarge => {}
            Self::Join(_, parts) => parts.iter().for_each(|part| visit(&part.0)),
            Self::Not(part) | Self::Using(_, part) => visit(&part.0),
            Self::Test(left, Condition::Compare(_, right)) => [left, right].into_iter().for_each(visit),
            Self::Test(child, _) | Self::Lambda(_, child) => visit(child),
            Self::Call(_, arguments) => arguments.iter().for_each(visit),
        }
    }
}

impl Expr {
    pub(super) fn new(node: Node) -> Self {
        let mut depth = 0;
        let mut nodes = 1_usize;
        let mut names_column = matches!(node, Node::Column(_));
        node.for_each_child(&mut |child| {
            depth = depth.max(child.depth + 1);
            nodes = nodes.saturating_add(child.nodes);
            names_column |= child.names_column;
        });
        let is_within_limits = match &node {
            Node::Join(..) | Node::Not(_) | Node::Using(..) => true,
            Node::TooLarge => false,
            _ => nodes <= MAX_NODES,
        };
        // A list of constants may be of any length.
        let nodes = if matches!(node, Node::Literal(_)) { 0 } else { nodes };
        Self::checked(node, if is_within_limits { depth } else { MAX_DEPTH + 1 }, nodes, names_column)
    }

    fn checked(node: Node, depth: usize, nodes: usize, names_column: bool) -> Self {
        let node = Arc::new(if depth > MAX_DEPTH { Node::TooLarge } else { node });
        Self { node, depth, nodes: nodes.min(MAX_NODES + 1), names_column }
    }

    pub(super) fn node(&self) -> &Node {
        &self.node
    }

    /// Whether it has one value in all rows, as it names no column.
    pub(super) fn is_constant(&self) -> bool {
        !self.names_column
    }

    pub(super) fn as_literal(&self) -> Option<&Literal> {
        if let Node::Literal(literal) = self.node() { Some(literal) } else { None }
    }

    /// The column or struct field that it is, if it computes nothing.
    pub fn as_column(&self) -> Option<&ColumnPath> {
        if let Node::Column(path) = self.node() { Some(path) } else { None }
    }

    /// Every column that it names, with repeats.
    pub fn columns(&self) -> Vec<&ColumnPath> {
        fn gather<'a>(expr: &'a Expr, found: &mut Vec<&'a ColumnPath>) {
            match expr.node() {
                Node::Column(path) => found.push(path),
                Node::Lambda(parameter, body) => {
                    found.extend(
                        body.columns().into_iter().filter(|path| path.names().first() != Some(parameter)),
                    );
                }
                other => other.for_each_child(&mut |child| gather(child, found)),
            }
        }
        let mut found = Vec::new();
        gather(self, &mut found);
        found
    }

    /// Whether any part of it tests text against a query.
    pub(crate) fn has_text_query(&self) -> bool {
        let mut has = matches!(self.node(), Node::Test(_, Condition::Matches(_)));
        self.node().for_each_child(&mut |child| has |= child.has_text_query());
        has
    }

    /// The same node over other children.
    pub(super) fn map_children(&self, map: &dyn Fn(&Expr) -> Expr) -> Self {
        let part = |part: &Filter| Filter(map(&part.0));
        Self::new(match self.node() {
            Node::Column(_) | Node::Literal(_) | Node::TooLarge => return self.clone(),
            Node::Join(junction, parts) => Node::Join(*junction, parts.iter().map(part).collect()),
            Node::Not(inner) => Node::Not(part(inner)),
            Node::Using(access, inner) => Node::Using(*access, part(inner)),
            Node::Test(left, Condition::Compare(comparison, right)) => {
                Node::Test(map(left), Condition::Compare(*comparison, map(right)))
            }
            Node::Test(subject, condition) => Node::Test(map(subject), condition.clone()),
            Node::Call(name, arguments) => Node::Call(name.clone(), arguments.iter().map(map).collect()),
            Node::Lambda(parameter, body) => Node::Lambda(parameter.clone(), map(body)),
        })
    }

    /// The same, on the columns that `rename` gives for its own.
    pub(crate) fn with_columns(&self, rename: &dyn Fn(&ColumnPath) -> ColumnPath) -> Self {
        match self.node() {
            Node::Column(path) => Self::new(Node::Column(rename(path))),
            Node::Lambda(parameter, body) => {
                let is_parameter = |path: &ColumnPath| path.names().first() == Some(parameter);
                let renamed: Vec<_> = self.columns().into_iter().map(rename).collect();
                let mut free = parameter.clone();
                while renamed.iter().any(|path| path.names().first() == Some(&free)) {
                    free.push('_');
                }
                let body = body.with_columns(&|path| match is_parameter(path) {
                    true => [std::slice::from_ref(&free), &path.names()[1..]].concat().into(),
                    false => rename(path),
                });
                Self::new(Node::Lambda(free, body))
            }
            _ => self.map_children(&|child| child.with_columns(rename)),
        }
    }
}

impl Filter {
    pub(super) fn new(node: Node) -> Self {
        Self(Expr::new(node))
    }

    pub(super) fn node(&self) -> &Node {
        self.0.node()
    }

    /// Every column that it names, with repeats.
    pub fn columns(&self) -> Vec<&ColumnPath> {
        self.0.columns()
    }

    /// Takes over the first filter's parts where it can, so that a long chain builds in linear time.
    pub(super) fn join(junction: Junction, filters: impl IntoIterator<Item = Filter>) -> Self {
        let mut parts = Vec::new();
        let mut depth = 1;
        let mut nodes = 1_usize;
        let mut names_column = false;
        for filter in filters {
            nodes = nodes.saturating_add(filter.0.nodes);
            names_column |= filter.0.names_column;
            if !matches!(filter.node(), Node::Join(inner, _) if *inner == junction) {
                depth = depth.max(filter.0.depth + 1);
                parts.push(filter);
            } else if let Node::Join(_, inner) = Arc::unwrap_or_clone(filter.0.node) {
                depth = depth.max(filter.0.depth);
                if parts.is_empty() { parts = inner } else { parts.extend(inner) }
            }
        }
        match <[Filter; 1]>::try_from(parts) {
            Ok([only]) => only,
            Err(parts) => Self(Expr::checked(Node::Join(junction, parts), depth, nodes, names_column)),
        }
    }

    /// Passes the rows that pass every one of `filters`: all rows, if there are none.
    pub fn all(filters: impl IntoIterator<Item = Filter>) -> Self {
        Self::join(Junction::And, filters)
    }

    /// Passes the rows that pass at least one of `filters`: no row, if there are none.
    pub fn any(filters: impl IntoIterator<Item = Filter>) -> Self {
        Self::join(Junction::Or, filters)
    }

    /// Passes the rows that pass both.
    pub fn and(self, other: Filter) -> Self {
        Self::all([self, other])
    }

    /// Narrows a builder's filter. A later one never replaces an earlier, which may be what keeps tenants apart.
    pub(crate) fn add_to(self, earlier: &mut Option<Self>) {
        *earlier = Some(match earlier.take() {
            Some(earlier) => earlier.and(self),
            None => self,
        });
    }

    /// Passes the rows that pass either.
    pub fn or(self, other: Filter) -> Self {
        Self::any([self, other])
    }

    /// Overrides the planner's choice between index and scan, to compare the two.
    pub fn using(self, access: Access) -> Self {
        Self::new(Node::Using(access, self))
    }
}

impl Not for Filter {
    type Output = Filter;

    fn not(self) -> Filter {
        match self.node() {
            Node::Not(inner) => inner.clone(),
            _ => Filter::new(Node::Not(self)),
        }
    }
}

impl BitAnd for Filter {
    type Output = Filter;

    fn bitand(self, other: Filter) -> Filter {
        self.and(other)
    }
}

impl BitOr for Filter {
    type Output = Filter;

    fn bitor(self, other: Filter) -> Filter {
        self.or(other)
    }
}

impl From<&Filter> for Filter {
    fn from(filter: &Filter) -> Self {
        filter.clone()
    }
}

impl From<bool> for Filter {
    /// Passes every row, or none.
    fn from(passes: bool) -> Self {
        Self::join(if passes { Junction::And } else { Junction::Or }, [])
    }
}

impl From<Expr> for Filter {
    /// Passes the rows where a boolean expression is true.
    fn from(expr: Expr) -> Self {
        match expr.node() {
            Node::Column(_) => Expr::eq(&expr, true),
            &Node::Literal(Literal::Boolean(passes)) => passes.into(),
            _ => Self(expr),
        }
    }
}

impl From<Filter> for Expr {
    /// True, false, or null where the filter is unknown.
    fn from(filter: Filter) -> Self {
        filter.0
    }
}

impl From<&Expr> for Expr {
    fn from(expr: &Expr) -> Self {
        expr.clone()
    }
}

impl<T: Into<Literal>> From<T> for Expr {
    fn from(value: T) -> Self {
        Self::new(Node::Literal(value.into()))
    }
}
