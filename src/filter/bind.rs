//! Ties a filter to a schema: finds its columns, places its literals, pushes NOT into the leaves and
//! merges the terms on each column.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::{DataType, Field, FieldRef, Schema};

use super::expression::{Condition, Node, too_large};
use super::json::JsonDocuments;
use super::keys::Keys;
use super::needed_text::needed_by;
use super::order::{Meaning, Order, value_type};
use super::pattern::Pattern;
use super::term::item_field;
use super::{
    Access, Comparison, Expr, Filter, Junction, KeySet, Literal, Program, Ranges, Term, Test, TextMatcher,
    TextQuery, Tree, col,
};
use crate::base::{ColumnPath, Error, Extension, ROW_ID, Result};

/// A filter that is ready to evaluate.
pub(crate) type Predicate = Tree<Term>;

type MatcherMaker<'a> =
    dyn Fn(&ColumnPath, &DataType, &TextQuery) -> Result<Option<Box<dyn TextMatcher>>> + 'a;

/// What an expression is bound to.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub schema: &'a Schema,
    /// Gives the categories of the dictionary at a path, if they are known.
    pub categories: &'a dyn Fn(&ColumnPath) -> Result<Option<ArrayRef>>,
    /// Whether there is an index on an expression, which is normalised.
    pub is_indexed: &'a dyn Fn(&Expr) -> bool,
    /// Reads a query by the settings of the column at a path; by the defaults if there is no such column.
    pub text_matcher: &'a MatcherMaker<'a>,
}

impl<'a> Scope<'a> {
    /// Columns of which nothing is known but their types.
    pub(crate) fn of(schema: &'a Schema) -> Self {
        Self {
            schema,
            categories: &|_| Ok(None),
            is_indexed: &|_| false,
            text_matcher: &|_, _, query| query.check().map(|()| None),
        }
    }
}

impl Filter {
    /// Fails if the filter names a column that `schema` lacks, or compares one with the wrong kind of value.
    pub fn check(&self, schema: &Schema) -> Result<()> {
        self.bind(Scope::of(schema)).map(drop)
    }

    pub(crate) fn bind(&self, scope: Scope) -> Result<Predicate> {
        self.bind_where(true, Access::Cheapest, scope)
    }

    /// The predicate that passes the rows for which the filter is `wanted`, and so not unknown.
    fn bind_where(&self, wanted: bool, access: Access, scope: Scope) -> Result<Predicate> {
        match self.node() {
            Node::Join(junction, parts) => {
                let parts = parts.iter().map(|part| part.bind_where(wanted, access, scope));
                Ok(merged(junction.when(wanted), parts.collect::<Result<_>>()?))
            }
            Node::Not(part) => part.bind_where(!wanted, access, scope),
            Node::Using(access, part) => part.bind_where(wanted, *access, scope),
            Node::TooLarge => Err(too_large()),
            _ => self.bind_leaf(wanted, access, scope),
        }
    }

    #[inline(never)]
    fn bind_leaf(&self, wanted: bool, access: Access, scope: Scope) -> Result<Predicate> {
        let is_true = Condition::Compare(Comparison::Eq, true.into());
        let (subject, condition) = match self.node() {
            Node::Test(..) if self.0.by_ranks(scope)?.is_some() => (&self.0, &is_true),
            Node::Test(subject, Condition::Compare(comparison, other)) if other.as_literal().is_none() => {
                let folded = other.is_constant().then(|| Program::new(other, scope)).transpose()?;
                match folded.and_then(|constant| constant.as_literal()) {
                    Some(value) => (subject, &Condition::Compare(*comparison, value.into())),
                    None if subject.as_column().and(other.as_column()).is_some() => {
                        (subject, &Condition::Compare(*comparison, other.clone()))
                    }
                    None => (&self.0, &is_true),
                }
            }
            Node::Test(subject, condition) => (subject, condition),
            _ => (&self.0, &is_true),
        };
        let bind = |path: &ColumnPath, field: &Field| {
            LeafBinder { path, data_type: field.data_type(), access, wanted, source: self }
                .bind(condition, field, scope)
        };
        if let Some(path) = subject.as_column() {
            return bind(path, &*field_at(path, scope.schema)?)
                .map_err(|error| error.at(format_args!("column {path}")));
        }
        let program = Program::new(subject, scope)?;
        let name = subject.brief();
        let is_whole = std::ptr::eq(subject, &self.0);
        if is_whole && !matches!(program.data_type(), DataType::Boolean | DataType::Null) {
            return Err(Error::invalid(format!(
                "expected a condition, but {name} is {}",
                program.data_type()
            )));
        }
        let terms = bind(&name.as_str().into(), &program.field(&name)).map_err(|error| error.at(&name))?;
        let exact = super::subject::computed_by(terms, program, scope)?;
        let needed = if is_whole && wanted { needed_by(subject, scope) } else { None };
        // Some types can be matched but have no LIKE.
        let needed = needed.and_then(|needed| needed.bind_where(true, access, scope).ok());
        Ok(Tree::join(Junction::And, needed.into_iter().chain([exact])))
    }
}

/// The predicate that passes the rows where `condition` holds for the column at `path`.
pub(super) fn bind_test(path: &ColumnPath, condition: &Condition, scope: Scope) -> Result<Predicate> {
    let field = field_at(path, scope.schema)?;
    let source = &Filter::new(Node::Test(col(path), condition.clone()));
    let leaf = LeafBinder { path, data_type: field.data_type(), access: Access::Scan, wanted: true, source };
    leaf.bind(condition, &field, scope).map_err(|error| error.at(path))
}

/// The field at `path`, which may be the row ids.
pub(crate) fn field_at(path: &ColumnPath, schema: &Schema) -> Result<FieldRef> {
    Ok(if path.is_row_id(schema) {
        Arc::new(Field::new(ROW_ID, DataType::UInt64, false))
    } else {
        path.resolve(schema)?.field
    })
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
    let mut others = Vec::new();
    let mut by_subject = BTreeMap::<_, (Vec<_>, Vec<_>, _)>::new();
    for part in parts {
        if let Tree::Leaf(Term {
            column,
            computed,
            data_type,
            access,
            test: Test::In(set),
            source,
            note: "",
        }) = part
        {
            let expression = computed.as_ref().map(|computed| computed.expression.to_bytes());
            let (sets, sources, _) = by_subject.entry((column, expression, data_type, access)).or_insert((
                Vec::new(),
                Vec::new(),
                computed,
            ));
            sets.push(set);
            sources.push(source);
        } else {
            others.push(part);
        }
    }
    let terms = by_subject.into_iter().map(|((column, _, data_type, access), (sets, sources, computed))| {
        let source = &Filter::join(junction, sources);
        let leaf = LeafBinder { path: &column, data_type: &data_type, access, wanted: true, source };
        match leaf.in_set(KeySet::join(junction, sets)) {
            Tree::Leaf(term) => Tree::Leaf(Term { computed, ..term }),
            constant => constant,
        }
    });
    Tree::join(junction, terms.chain(others))
}

/// One condition on its way to becoming terms.
#[derive(Clone, Copy)]
struct LeafBinder<'a> {
    path: &'a ColumnPath,
    data_type: &'a DataType,
    access: Access,
    wanted: bool,
    source: &'a Filter,
}

impl LeafBinder<'_> {
    fn bind(&self, condition: &Condition, field: &Field, scope: Scope) -> Result<Predicate> {
        let data_type = self.data_type;
        let never = Tree::constant(false);
        Ok(match condition {
            Condition::IsNull => self.term(if self.wanted { Test::IsNull } else { Test::IsNotNull }),
            _ if data_type.is_null() => never,
            Condition::Compare(_, other) if other.as_literal() == Some(&Literal::Null) => {
                Order::of(data_type).map(|_| never)?
            }
            Condition::Compare(equality @ (Comparison::Eq | Comparison::Ne), other)
                if let Some(value) = other.as_literal() =>
            {
                let source =
                    &if *equality == Comparison::Eq { self.source.clone() } else { !self.source.clone() };
                let wanted = self.wanted == (*equality == Comparison::Eq);
                LeafBinder { wanted, source, ..*self }.is_in(field, std::slice::from_ref(value))?
            }
            Condition::Compare(comparison, other) if let Some(value) = other.as_literal() => {
                self.in_set(match ranked(self.path, field, scope)? {
                    Some(categories) => categories_that(*comparison, &*value.read_as(field)?, &categories)?,
                    None => {
                        let place = Order::of(data_type)?.place(&*value.read_as(field)?)?;
                        let Some(place) = place else { return Ok(never) };
                        place.keys(*comparison)
                    }
                })
            }
            Condition::Compare(comparison, other) => {
                let other = other.as_column().expect("a computed side makes the whole comparison computed");
                self.compare(*comparison, field, other, scope)?
            }
            Condition::In(values) => {
                // Among other values than numbers, NaN is pandas's mark for a missing one, which none equals.
                let is_nan = |value: &Literal| matches!(value, Literal::Float(float) if float.is_nan());
                let is_in = if !value_type(data_type).is_numeric() && values.iter().any(is_nan) {
                    let texts: Vec<_> = values.iter().filter(|value| !is_nan(value)).cloned().collect();
                    self.is_in(field, &texts)?
                } else {
                    self.is_in(field, values)?
                };
                // Beside a null, a value is never known to be absent.
                if !self.wanted && values.contains(&Literal::Null) { never } else { is_in }
            }
            Condition::StartsWith(prefix) => match (Order::of(data_type)?, prefix) {
                (_, Literal::Null) => never,
                (_, Literal::Text(_)) if Extension::of(field) == Some(Extension::Uuid) => {
                    return Err(Error::invalid(
                        "a UUID is not text; compare whole UUIDs, or a range of them",
                    ));
                }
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
            Condition::Matches(query) => {
                let matcher = (scope.text_matcher)(self.path, data_type, query)?;
                self.term(Test::Matches { matcher, negated: !self.wanted })
            }
            Condition::HasAny(labels) => self.has_any(members(item_field(data_type)?, labels)?),
            Condition::HasAll(labels) => {
                let item = item_field(data_type)?;
                Order::of(item.data_type())?;
                let has = |label| {
                    let source = &col(self.path).has_any([Literal::clone(label)]);
                    Ok(LeafBinder { source, ..*self }.has_any(members(item, std::slice::from_ref(label))?))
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
        let column = self.path.clone();
        let data_type = self.data_type.clone();
        let source = if self.wanted { self.source.clone() } else { !self.source.clone() };
        Tree::Leaf(Term { column, computed: None, data_type, access: self.access, test, source, note: "" })
    }

    fn in_set(&self, set: KeySet) -> Predicate {
        let set = if self.wanted { set } else { set.complement() };
        match set.outline() {
            (false, 0) => Tree::constant(false),
            (true, 0) => self.term(Test::IsNotNull),
            _ => self.term(Test::In(set)),
        }
    }

    fn is_in(&self, field: &Field, values: &[Literal]) -> Result<Predicate> {
        // Refuses values of other kinds.
        let set = members(field, values)?;
        if Extension::of(field) != Some(Extension::Json) {
            return Ok(self.in_set(set));
        }
        let texts = values
            .iter()
            .filter_map(|value| if let Literal::Text(text) = value { Some(&**text) } else { None });
        Ok(self.term(Test::Json { documents: JsonDocuments::new(texts)?, negated: !self.wanted }))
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
        let start = (!prefix.is_empty())
            .then(|| LeafBinder { source, ..*self }.in_set(starting_with(prefix.as_bytes())));
        let whole = self.term(Test::Like { pattern, negated: !self.wanted });
        Ok(Tree::join(Junction::And.when(self.wanted), start.into_iter().chain([whole])))
    }

    fn compare(
        &self,
        comparison: Comparison,
        field: &Field,
        path: &ColumnPath,
        scope: Scope,
    ) -> Result<Predicate> {
        let other = field_at(path, scope.schema)?;
        let ours = Order::of(self.data_type)?;
        let theirs = Order::of(other.data_type())?;
        if theirs.meaning == Meaning::Nothing {
            return Ok(Tree::constant(false));
        } else if ours.noun() != theirs.noun() {
            let ours = ours.noun();
            let theirs = theirs.noun();
            return Err(Error::invalid(format!("cannot compare {ours} with the {theirs} of column {path}")));
        }
        let is_json = |field| Extension::of(field) == Some(Extension::Json);
        if is_json(field) || is_json(&other) {
            return Err(Error::invalid(format!(
                "JSON compares only with a value, not with column {path}; cast to text to compare spellings"
            )));
        }
        let is_period = |field: &Field| field.extension_type_name() == Some("pandas.period");
        if (is_period(field) || is_period(&other))
            && field.extension_type_metadata() != other.extension_type_metadata()
        {
            return Err(Error::invalid(format!(
                "periods compare only with those of their frequency, which column {path} does not share"
            )));
        }
        let comparison = if self.wanted { comparison } else { comparison.negated() };
        if !matches!(comparison, Comparison::Eq | Comparison::Ne) {
            match (ranked(self.path, field, scope)?, ranked(path, &other, scope)?) {
                (None, None) => {}
                (Some(ours), Some(theirs))
                    if Literal::from_array(&ours)? == Literal::from_array(&theirs)? =>
                {
                    return self.compare_ranks(comparison, path, &ours, scope);
                }
                _ => {
                    return Err(Error::invalid(format!(
                        "ordered categories compare only with the same ones, which column {path} does not share"
                    )));
                }
            }
        }
        Ok(self.term(Test::Compare { comparison, other: path.clone() }))
    }

    /// Compares two columns of the same ordered `categories`, by a pair of terms for each of those.
    fn compare_ranks(
        &self,
        comparison: Comparison,
        other: &ColumnPath,
        categories: &ArrayRef,
        scope: Scope,
    ) -> Result<Predicate> {
        const MOST_CATEGORIES: usize = 1024;
        if categories.len() > MOST_CATEGORIES {
            return Err(Error::unsupported(format!(
                "two columns of over {MOST_CATEGORIES} ordered categories can be compared only for equality"
            )));
        }
        let pair = |value: Literal| col(other).eq(value.clone()) & col(self.path).compare(comparison, value);
        Filter::any(Literal::from_array(categories)?.into_iter().map(pair)).bind_where(
            true,
            self.access,
            scope,
        )
    }
}

/// The keys of the values of `field` that equal any of `literals`.
fn members(field: &Field, literals: &[Literal]) -> Result<KeySet> {
    let read = literals.iter().map(|literal| literal.read_as_member(field)).collect::<Result<Vec<_>>>()?;
    Order::of(field.data_type())?.keys_of(read.iter().map(Cow::as_ref))
}

/// The categories whose order says which values of `field` are less than others; `None` if the values say so
/// themselves. Fails if nothing does.
fn ranked(path: &ColumnPath, field: &Field, scope: Scope) -> Result<Option<ArrayRef>> {
    if Extension::of(field) == Some(Extension::Json) {
        return Err(Error::invalid("JSON documents have no order, and can be compared only for equality"));
    }
    if field.dict_is_ordered() == Some(true) { (scope.categories)(path) } else { Ok(None) }
}

/// The keys of the ordered `categories` that compare so with the one that is `literal`.
fn categories_that(comparison: Comparison, literal: &Literal, categories: &ArrayRef) -> Result<KeySet> {
    const LISTED: usize = 12;
    let order = Order::of(categories.data_type())?;
    let all = Literal::from_array(categories)?;
    let keys = Keys::of(categories)?;
    let place = order.place(literal)?;
    let rank = place.and_then(|place| (0..all.len()).find(|&at| place.compare(&keys, at).is_eq()));
    if rank.is_none() && !all.is_empty() {
        let listed: Vec<_> = all.iter().take(LISTED).map(ToString::to_string).collect();
        let more = if all.len() > LISTED { " < ..." } else { "" };
        return Err(Error::invalid(format!(
            "{literal} is none of its categories: {}{more}",
            listed.join(" < ")
        )));
    }
    let passes = |&(at, _): &(usize, _)| comparison.holds(Some(at).cmp(&rank));
    order.keys_of(all.iter().enumerate().filter(passes).map(|(_, category)| category))
}

fn starting_with(prefix: &[u8]) -> KeySet {
    let Some(last) = prefix.iter().rposition(|&byte| byte < u8::MAX) else {
        return Ranges::at_least(prefix.to_vec()).into();
    };
    let end = [&prefix[..last], &[prefix[last] + 1]].concat();
    Ranges::covering(vec![prefix.to_vec()..end]).into()
}
