//! One test on one column, and how it is evaluated on Arrow arrays.

use std::cmp::Ordering;
use std::fmt;
use std::iter::zip;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::{ArrowNativeType, NullBuffer};
use arrow_schema::{DataType, Field};

use super::json::JsonDocuments;
use super::keys::{Keys, plain};
use super::order::{Meaning, Order, value_type};
use super::pattern::Pattern;
use super::{Access, Comparison, Computed, Filter, KeySet, Lane, Literal, TextMatcher};
use crate::base::{ColumnPath, Error, Result};
use crate::bitset::Mask;
use crate::kernel::compare::mark_within;
use crate::kernel::vectorized;

/// A leaf of a bound filter. Negation is part of the test, so a row passes or it does not.
pub(crate) struct Term {
    /// If the values are computed, only a name for them.
    pub(crate) column: ColumnPath,
    pub(crate) computed: Option<Arc<Computed>>,
    pub(crate) data_type: DataType,
    pub(crate) access: Access,
    pub(crate) test: Test,
    /// What the caller wrote.
    pub(super) source: Filter,
    /// How it stands to that, for a plan.
    pub(super) note: &'static str,
}

/// Only `IsNull` passes a null.
pub(crate) enum Test {
    IsNull,
    IsNotNull,
    In(KeySet),
    Like {
        pattern: Pattern,
        negated: bool,
    },
    /// The text spells one of these JSON documents.
    Json {
        documents: JsonDocuments,
        negated: bool,
    },
    /// A list has an item in the set.
    HasAny {
        labels: KeySet,
        negated: bool,
    },
    /// The text matches a query. There is no matcher where only a schema is known.
    Matches {
        matcher: Option<Box<dyn TextMatcher>>,
        negated: bool,
    },
    Compare {
        comparison: Comparison,
        other: ColumnPath,
    },
}

impl Test {
    /// The values that pass a test which looks at one value alone. The bits of nulls are arbitrary.
    pub(crate) fn matches(&self, keys: &Keys) -> Mask {
        match self {
            Self::Like { pattern, negated: false } => pattern.matching(keys),
            Self::Like { pattern, negated: true } => pattern.matching(keys).inverted(),
            Self::Json { documents, negated } => {
                Mask::from_fn(keys.len(), |row| documents.contains(keys.bytes(row)) != *negated)
            }
            Self::In(set) => set.matches(keys),
            _ => unreachable!("the other tests look at nulls, lists or two columns"),
        }
    }

    /// The keys that it looks for, if it looks for any.
    pub(crate) fn keys(&self) -> Option<&KeySet> {
        match self {
            Self::In(keys) | Self::HasAny { labels: keys, .. } => Some(keys),
            _ => None,
        }
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.source.0.brief(), self.note)
    }
}

/// The values reached through the struct fields at `children`, null where any of those structs is.
pub(crate) fn descend(column: &ArrayRef, children: impl IntoIterator<Item = usize>) -> Result<ArrayRef> {
    children.into_iter().try_fold(column.clone(), |parent, child| {
        let child = parent.as_struct().column(child);
        Ok(match parent.nulls().filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => {
                arrow_select::nullif::nullif(child, &arrow_array::BooleanArray::new(!nulls.inner(), None))?
            }
            None => child.clone(),
        })
    })
}

/// The values at the end of a column path.
pub(crate) struct Reached {
    pub(crate) values: ArrayRef,
    /// The rows where a struct on the way is null.
    hidden: Option<NullBuffer>,
}

impl Reached {
    /// `column` was read for `path` alone, so each struct on the way has one field.
    pub(crate) fn new(column: &ArrayRef, path: &ColumnPath) -> Self {
        (1..path.names().len()).fold(Self { values: column.clone(), hidden: None }, |parent, _| Self {
            hidden: NullBuffer::union(parent.hidden.as_ref(), parent.values.nulls()),
            values: parent.values.as_struct().column(0).clone(),
        })
    }

    fn present(&self) -> Option<Mask> {
        let nulls = NullBuffer::union(self.hidden.as_ref(), self.values.logical_nulls().as_ref());
        nulls.map(|nulls| nulls.inner().into())
    }
}

impl Term {
    /// The columns that it reads.
    pub(crate) fn columns(&self) -> impl Iterator<Item = &ColumnPath> {
        let own = self
            .computed
            .as_ref()
            .map_or(std::slice::from_ref(&self.column), |computed| computed.program.inputs());
        let other = if let Test::Compare { other, .. } = &self.test { Some(other) } else { None };
        own.iter().chain(other)
    }

    /// The lane of the keys that it looks for.
    pub(crate) fn lane(&self) -> Option<Lane> {
        let key_type = match self.test {
            Test::In(_) => &self.data_type,
            Test::HasAny { .. } => item_type(&self.data_type).ok()?,
            _ => return None,
        };
        Order::of(key_type).ok()?.lane
    }

    /// The rows that pass, given the same rows of each of its [`columns`](Self::columns).
    pub(crate) fn evaluate(&self, columns: &[Reached]) -> Result<Mask> {
        let column = &columns[0];
        let values = &column.values;
        let len = column.values.len();
        let mut passing = match &self.test {
            Test::IsNull => return Ok(column.present().map_or_else(|| Mask::none(len), Mask::inverted)),
            Test::IsNotNull => Mask::all(len),
            Test::In(_) | Test::Like { .. } | Test::Json { .. } => self.test_values(values)?,
            Test::HasAny { labels, negated } => {
                let lists = Lists::of(values)?;
                let found = labels.matches(&Keys::of(&lists.items)?);
                Mask::from_fn(len, |row| lists.bounds[row].clone().any(|item| found.get(item)) != *negated)
            }
            Test::Matches { matcher, negated } => {
                let misplaced =
                    || Error::invalid("matches is for filters and computed columns, not for keys or only_if");
                let matching = matcher.as_ref().ok_or_else(misplaced)?.matching(values)?;
                if *negated { matching.inverted() } else { matching }
            }
            Test::Compare { comparison, .. } => {
                let other = &columns[1];
                let mut passing = compare(values, *comparison, &other.values)?;
                other.present().inspect(|present| passing.keep(present));
                passing
            }
        };
        column.present().inspect(|present| passing.keep(present));
        Ok(passing)
    }

    /// Tests each distinct value of a dictionary once. The bits of null rows are arbitrary.
    fn test_values(&self, values: &ArrayRef) -> Result<Mask> {
        if let Some(dictionary) = values.as_any_dictionary_opt()
            && (1..values.len()).contains(&dictionary.values().len())
        {
            let passing = self.test_values(dictionary.values())?;
            let codes = dictionary.normalized_keys();
            return Ok(Mask::from_fn(codes.len(), |row| passing.get(codes[row])));
        }
        Ok(self.test.matches(&Keys::of(values)?))
    }
}

fn compare(left: &ArrayRef, comparison: Comparison, right: &ArrayRef) -> Result<Mask> {
    let our_order = Order::of(left.data_type())?;
    let their_order = Order::of(right.data_type())?;
    let ours = Keys::of(left)?;
    let theirs = Keys::of(right)?;
    let len = ours.len();
    if our_order == their_order
        && let Some((ours, theirs)) = ours.words().zip(theirs.words())
    {
        let [less, equal, greater] =
            [Ordering::Less, Ordering::Equal, Ordering::Greater].map(|way| comparison.holds(way));
        let holds =
            |(a, b): (&u64, &u64)| u8::from((less & (a < b)) | (equal & (a == b)) | (greater & (a > b)));
        let mut answers = vec![0; len];
        let mut marks = vec![0; len.div_ceil(64)];
        vectorized(
            #[inline(always)]
            || zip(&mut answers, zip(&ours, &theirs)).for_each(|(answer, pair)| *answer = holds(pair)),
        );
        mark_within(&answers, 1, 0, &mut marks);
        return Ok(Mask::from_words(marks, len));
    }
    if our_order == their_order
        || (our_order.meaning == Meaning::Integer && their_order.meaning == Meaning::Integer)
    {
        return Ok(Mask::from_fn(len, |row| comparison.holds(ours.compare(row, &theirs, row))));
    }
    let mut passing = Mask::none(len);
    for row in 0..len {
        let place = our_order.place(&Literal::from_key(&their_order, &theirs, row))?;
        if place.is_some_and(|place| comparison.holds(place.compare(&ours, row))) {
            passing.set(row);
        }
    }
    Ok(passing)
}

/// The type of the items, if `data_type` is any kind of list.
pub(crate) fn item_type(data_type: &DataType) -> Result<&DataType> {
    item_field(data_type).map(Field::data_type)
}

pub(super) fn item_field(data_type: &DataType) -> Result<&Field> {
    let values = value_type(data_type);
    list_item(values)
        .ok_or_else(|| Error::invalid(format!("labels are kept in a list, and this is {values}")))
}

/// The items, if `data_type` itself is any kind of list.
pub(crate) fn list_item(data_type: &DataType) -> Option<&Field> {
    use DataType::*;
    match data_type {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _) => {
            Some(item)
        }
        _ => None,
    }
}

/// An array of any kind of list.
pub(crate) struct Lists {
    pub(crate) items: ArrayRef,
    /// Each row's items. A null row may have some.
    pub(crate) bounds: Vec<Range<usize>>,
}

impl Lists {
    pub(crate) fn of(array: &dyn Array) -> Result<Self> {
        fn between<O: ArrowNativeType>(items: &ArrayRef, offsets: &[O]) -> Lists {
            let bounds = offsets.windows(2).map(|pair| pair[0].as_usize()..pair[1].as_usize());
            Lists { items: items.clone(), bounds: bounds.collect() }
        }
        fn sized<O: ArrowNativeType>(items: &ArrayRef, starts: &[O], sizes: &[O]) -> Lists {
            let bounds =
                starts.iter().zip(sizes).map(|(at, len)| at.as_usize()..at.as_usize() + len.as_usize());
            Lists { items: items.clone(), bounds: bounds.collect() }
        }
        item_type(array.data_type())?;
        let array = plain(array)?;
        Ok(if let Some(lists) = array.as_list_opt::<i32>() {
            between(lists.values(), lists.offsets())
        } else if let Some(lists) = array.as_list_opt::<i64>() {
            between(lists.values(), lists.offsets())
        } else if let Some(lists) = array.as_list_view_opt::<i32>() {
            sized(lists.values(), lists.offsets(), lists.sizes())
        } else if let Some(lists) = array.as_list_view_opt::<i64>() {
            sized(lists.values(), lists.offsets(), lists.sizes())
        } else {
            let lists = array.as_fixed_size_list();
            let size = lists.value_length() as usize;
            let bounds = (0..lists.len()).map(|row| row * size..(row + 1) * size);
            Self { items: lists.values().clone(), bounds: bounds.collect() }
        })
    }
}
