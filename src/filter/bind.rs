//! Ties a filter to a schema: finds its columns, places its literals, pushes NOT into the leaves and
//! merges the terms on each column.

use std::collections::BTreeMap;

use arrow_schema::{DataType, Schema};

use super::expression::{Condition, MAX_DEPTH, Node};
use super::order::{Meaning, Order};
use super::pattern::Pattern;
use super::term::item_type;
use super::{Access, Comparison, Filter, Junction, KeySet, Literal, Operand, Ranges, Term, Test, Tree, col};
use crate::base::{ColumnPath, Error, ROW_ID, Result};

/// A filter that is ready to evaluate.
pub(crate) type Predicate = Tree<Term>;

impl Filter {
    /// Fails if the filter names a column that `schema` lacks, or compares one with the wrong kind of value.
    pub fn check(&self, schema: &Schema) -> Result<()> {
        self.bind(schema).map(drop)
    }

    pub(crate) fn bind(&self, schema: &Schema) -> Result<Predicate> {
        self.bind_where(true, Access::Cheapest, schema)
    }

    /// Every column that it names, with repeats.
    pub fn columns(&self) -> Vec<&ColumnPath> {
        match self.node() {
            Node::Join(_, parts) => parts.iter().flat_map(Filter::columns).collect(),
            Node::Not(part) | Node::Using(_, part) => part.columns(),
            Node::Leaf(path, Condition::Compare(_, Operand::Column(other))) => vec![path, other],
            Node::Leaf(path, _) => vec![path],
            Node::Unknown | Node::TooDeep => Vec::new(),
        }
    }

    /// The predicate that passes the rows for which the filter is `wanted`, and so not unknown.
    fn bind_where(&self, wanted: bool, access: Access, schema: &Schema) -> Result<Predicate> {
        match self.node() {
            Node::Join(junction, parts) => {
                let parts = parts.iter().map(|part| part.bind_where(wanted, access, schema));
                Ok(merged(junction.when(wanted), parts.collect::<Result<_>>()?))
            }
            Node::Not(part) => part.bind_where(!wanted, access, schema),
            Node::Using(access, part) => part.bind_where(wanted, *access, schema),
            Node::Leaf(path, condition) => {
                let leaf = Leaf { path, data_type: &type_at(path, schema)?, access, wanted, source: self };
                leaf.bind(condition, schema).map_err(|error| error.at(format_args!("column {path}")))
            }
            Node::Unknown => Ok(Tree::constant(false)),
            Node::TooDeep => Err(too_deep()),
        }
    }
}

/// The type of the column at `path`, which may be the row ids.
pub(super) fn type_at(path: &ColumnPath, schema: &Schema) -> Result<DataType> {
    Ok(if path.names() == [ROW_ID] {
        DataType::UInt64
    } else {
        path.resolve(schema)?.field.data_type().clone()
    })
}

pub(super) fn too_deep() -> Error {
    Error::invalid(format!("the filter is nested more than {MAX_DEPTH} deep"))
}

impl Junction {
    /// De Morgan's law: the junction of the parts for which the whole is `wanted`.
    fn when(self, wanted: bool) -> Self {
        if (self == Self::And) == wanted { Self::And } else { Self::Or }
    }
}

/// Joins `parts`, making one term of all the key sets on each column.
fn merged(junction: Junction, parts: Vec<Predicate>) -> Predicate {
    let parts = match Tree::join(junction, parts) {
        Tree::Join(same, parts) if same == junction => parts,
        other => return other,
    };
    let (mut others, mut by_column) = (Vec::new(), BTreeMap::<_, (Vec<_>, Vec<_>)>::new());
    for part in parts {
        if let Tree::Leaf(Term { column, data_type, access, test: Test::In(set), source }) = part {
            by_column.entry((column, data_type, access)).or_default().extend([(set, source)]);
        } else {
            others.push(part);
        }
    }
    let terms = by_column.into_iter().map(|((column, data_type, access), (sets, sources))| {
        let (set, source) = (KeySet::join(junction, sets), &Filter::join(junction, sources));
        Leaf { path: &column, data_type: &data_type, access, wanted: true, source }.in_set(set)
    });
    Tree::join(junction, terms.chain(others))
}

/// One condition on its way to becoming terms.
#[derive(Clone, Copy)]
struct Leaf<'a> {
    path: &'a ColumnPath,
    data_type: &'a DataType,
    access: Access,
    wanted: bool,
    source: &'a Filter,
}

impl Leaf<'_> {
    fn bind(&self, condition: &Condition, schema: &Schema) -> Result<Predicate> {
        let data_type = self.data_type;
        let never = Tree::constant(false);
        Ok(match condition {
            Condition::IsNull => self.term(if self.wanted { Test::IsNull } else { Test::IsNotNull }),
            _ if data_type.is_null() => never,
            Condition::Compare(comparison, Operand::Literal(value)) => Order::of(data_type)?
                .place(value)?
                .map_or(never, |place| self.in_set(place.keys(*comparison))),
            Condition::Compare(comparison, Operand::Column(other)) => {
                self.compare(*comparison, other, schema)?
            }
            Condition::In(values) => {
                let set = Order::of(data_type)?.keys_of(values)?;
                // Beside a null, a value is never known to be absent.
                if !self.wanted && values.contains(&Literal::Null) { never } else { self.in_set(set) }
            }
            Condition::StartsWith(prefix) => match (Order::of(data_type)?, prefix) {
                (_, Literal::Null) => never,
                (Order { meaning: Meaning::Text | Meaning::Binary, .. }, Literal::Text(text)) => {
                    self.in_set(starting_with(text.as_bytes()))
                }
                (Order { meaning: Meaning::Binary, .. }, Literal::Binary(bytes)) => {
                    self.in_set(starting_with(bytes))
                }
                (order, _) => {
                    return Err(Error::invalid(format!("{} cannot start with {prefix}", order.noun())));
                }
            },
            Condition::Like { pattern, ignore_case } => self.like(Pattern::new(pattern, *ignore_case)?)?,
            Condition::HasAny(labels) => self.has_any(Order::of(item_type(data_type)?)?.keys_of(labels)?),
            Condition::HasAll(labels) => {
                let order = Order::of(item_type(data_type)?)?;
                let has = |label| {
                    let source = &col(self.path).has_any([Literal::clone(label)]);
                    Ok(Leaf { source, ..*self }.has_any(order.keys_of([label])?))
                };
                let parts = labels.iter().filter(|label| **label != Literal::Null).map(has);
                match parts.collect::<Result<Vec<_>>>()? {
                    parts if parts.is_empty() && self.wanted => self.term(Test::IsNotNull),
                    parts => Tree::join(Junction::And.when(self.wanted), parts),
                }
            }
        })
    }

    fn term(&self, test: Test) -> Predicate {
        let (column, data_type) = (self.path.clone(), self.data_type.clone());
        let source = if self.wanted { self.source.clone() } else { !self.source.clone() };
        Tree::Leaf(Term { column, data_type, access: self.access, test, source })
    }

    fn in_set(&self, set: KeySet) -> Predicate {
        let set = if self.wanted { set } else { set.complement() };
        match set.outline() {
            (false, 0) => Tree::constant(false),
            (true, 0) => self.term(Test::IsNotNull),
            _ => self.term(Test::In(set)),
        }
    }

    fn has_any(&self, labels: KeySet) -> Predicate {
        self.term(Test::HasAny { labels, negated: !self.wanted })
    }

    /// A plain start becomes a range of keys, which statistics and indexes can serve.
    fn like(&self, pattern: Pattern) -> Result<Predicate> {
        let order = Order::of(self.data_type)?;
        if order.meaning != Meaning::Text {
            return Err(Error::invalid(format!("LIKE needs text, not {}", order.noun())));
        }
        let prefix = pattern.prefix().to_owned();
        if pattern.is_exact() {
            return Ok(self.in_set(order.keys_of([&prefix.into()])?));
        } else if pattern.is_prefix() {
            return Ok(self.in_set(starting_with(prefix.as_bytes())));
        }
        let source = &col(self.path).starts_with(&prefix);
        let start =
            (!prefix.is_empty()).then(|| Leaf { source, ..*self }.in_set(starting_with(prefix.as_bytes())));
        let whole = self.term(Test::Like { pattern, negated: !self.wanted });
        Ok(Tree::join(Junction::And.when(self.wanted), start.into_iter().chain([whole])))
    }

    fn compare(&self, comparison: Comparison, path: &ColumnPath, schema: &Schema) -> Result<Predicate> {
        let (ours, theirs) = (Order::of(self.data_type)?, Order::of(&type_at(path, schema)?)?);
        if theirs.meaning == Meaning::Nothing {
            return Ok(Tree::constant(false));
        } else if ours.noun() != theirs.noun() {
            let (ours, theirs) = (ours.noun(), theirs.noun());
            return Err(Error::invalid(format!("cannot compare {ours} with the {theirs} of column {path}")));
        }
        let comparison = if self.wanted { comparison } else { comparison.negated() };
        Ok(self.term(Test::Compare { comparison, other: path.clone() }))
    }
}

fn starting_with(prefix: &[u8]) -> KeySet {
    let Some(last) = prefix.iter().rposition(|&byte| byte < u8::MAX) else {
        return Ranges::at_least(prefix.to_vec()).into();
    };
    let end = [&prefix[..last], &[prefix[last] + 1]].concat();
    Ranges::covering(vec![prefix.to_vec()..end]).into()
}
