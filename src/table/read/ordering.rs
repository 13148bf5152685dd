//! The order of rows by some keys: comparing rows, sorting those in memory, and merging sorted runs.

use std::cmp::Ordering;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, make_array};
use arrow_schema::Field;
use rayon::slice::ParallelSliceMut;

use crate::base::{ColumnPath, Error, Result};
use crate::filter::{Expr, Keys, Order, Program, Scope, col};
use crate::runtime::Context;

/// A column or an expression to sort by. Nulls come last in either direction, NaN is the greatest number, and an
/// ordered dictionary goes by its categories.
#[derive(Debug, Clone, PartialEq)]
pub struct SortKey {
    pub(crate) expr: Expr,
    pub(crate) is_descending: bool,
}

impl SortKey {
    /// Greatest first. A bare column or expression sorts least first.
    pub fn descending(key: impl Into<Self>) -> Self {
        Self { is_descending: true, ..key.into() }
    }

    /// Reads keys as SQL's ORDER BY lists them, such as `time DESC, lower(name)`.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidInput`], with the place, for bad syntax.
    #[cfg(feature = "sql")]
    pub fn parse_list(text: &str) -> Result<Vec<Self>> {
        Ok(Expr::parse_directed(text)?
            .into_iter()
            .map(|(expr, is_descending)| Self { expr, is_descending })
            .collect())
    }
}

impl<C: Into<ColumnPath>> From<C> for SortKey {
    fn from(column: C) -> Self {
        col(column).into()
    }
}

impl From<Expr> for SortKey {
    fn from(expr: Expr) -> Self {
        Self { expr, is_descending: false }
    }
}

impl std::fmt::Display for SortKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.expr, if self.is_descending { " DESC" } else { "" })
    }
}

/// Sort keys that are bound to a schema. There is one at least.
pub(crate) struct RowOrder {
    pub programs: Vec<Program>,
    pub descending: Vec<bool>,
}

/// A batch and its sort keys.
pub(crate) struct Keyed {
    pub batch: RecordBatch,
    keys: Vec<Keys>,
}

impl Keyed {
    pub fn new(batch: RecordBatch, values: &[ArrayRef]) -> Result<Self> {
        Ok(Self { keys: values.iter().map(|values| Keys::of(values)).collect::<Result<_>>()?, batch })
    }
}

/// A row's rank, batch and place in the batch.
pub(crate) type RankedRow = (i64, u32, u32);

pub(crate) fn place_of(&(_, batch, row): &RankedRow) -> (usize, usize) {
    (batch as usize, row as usize)
}

impl RowOrder {
    pub fn new(by: &[SortKey], scope: Scope) -> Result<Self> {
        if by.is_empty() {
            return Err(Error::invalid("name at least one column to sort by"));
        }
        let program = |key: &SortKey| {
            let program = Program::new(&key.expr.for_sorting(scope)?, scope)?;
            if program.inputs().is_empty() {
                return Err(Error::invalid(format!(
                    "a sort key needs a column, and {} has none",
                    key.expr.brief()
                )));
            }
            Order::of(program.data_type()).map_err(|error| error.at(key.expr.brief()))?;
            Ok(program)
        };
        let programs = by.iter().map(program).collect::<Result<_>>()?;
        Ok(Self { programs, descending: by.iter().map(|key| key.is_descending).collect() })
    }

    pub fn inputs(&self) -> Vec<ColumnPath> {
        self.programs.iter().flat_map(Program::inputs).cloned().collect()
    }

    /// What the rows of `batch`, which has the inputs, compare by.
    pub fn values(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.programs
            .iter()
            .map(|program| Ok(sort_values(&program.field(""), program.evaluate(batch)?)))
            .collect()
    }

    pub fn compare(&self, (ours, row): (&Keyed, usize), (theirs, other_row): (&Keyed, usize)) -> Ordering {
        let mut orders =
            ours.keys.iter().zip(&theirs.keys).zip(&self.descending).map(|((ours, theirs), &descends)| {
                let order = match (ours.is_null(row), theirs.is_null(other_row)) {
                    (false, false) => ours.compare(row, theirs, other_row),
                    (ours, theirs) => return ours.cmp(&theirs),
                };
                if descends { order.reverse() } else { order }
            });
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }

    /// A number whose order never contradicts that of the rows. It settles most comparisons.
    #[inline]
    pub fn rank(&self, keyed: &Keyed, row: usize) -> i64 {
        let keys = &keyed.keys[0];
        if keys.is_null(row) {
            return i64::MAX;
        }
        let rank = if keys.numbers().is_some() {
            keys.number(row).clamp(i64::MIN.into(), i64::MAX.into()) as i64
        } else {
            let mut first = [0; 8];
            first.iter_mut().zip(keys.bytes(row)).for_each(|(first, byte)| *first = *byte);
            i64::from_be_bytes(first) ^ i64::MIN
        };
        if self.descending[0] { !rank } else { rank }
    }

    /// The first `most` rows of `held`, in order. Equal rows keep theirs.
    pub fn sort(&self, held: &[Keyed], most: usize, context: &Context) -> Vec<RankedRow> {
        const PARALLEL_ROWS: usize = 8 << 10;
        let mut rows: Vec<RankedRow> =
            Vec::with_capacity(held.iter().map(|keyed| keyed.batch.num_rows()).sum());
        for (keyed, at) in held.iter().zip(0..) {
            rows.extend((0..keyed.batch.num_rows()).map(|row| (self.rank(keyed, row), at, row as u32)));
        }
        let compare = |a: &RankedRow, b: &RankedRow| {
            let in_full =
                || self.compare((&held[a.1 as usize], a.2 as usize), (&held[b.1 as usize], b.2 as usize));
            a.0.cmp(&b.0).then_with(in_full).then(a.cmp(b))
        };
        if most < rows.len() {
            rows.select_nth_unstable_by(most, compare);
            rows.truncate(most);
        }
        if rows.len() < PARALLEL_ROWS {
            rows.sort_unstable_by(compare);
        } else {
            context.install(|| rows.par_sort_unstable_by(compare));
        }
        rows
    }
}

/// Merges sorted runs, a batch of each at a time. Of equal rows, that of the earlier run comes first.
pub(crate) struct RunMerge {
    /// The batch that each run has reached.
    pub heads: Vec<Keyed>,
    /// The next row of each run that has any left, least last.
    queue: Vec<(usize, usize)>,
}

impl RunMerge {
    pub fn new(order: &RowOrder, heads: Vec<Keyed>) -> Self {
        let mut merge = Self { heads, queue: Vec::new() };
        (0..merge.heads.len()).for_each(|run| merge.enqueue(order, run, 0));
        merge
    }

    fn enqueue(&mut self, order: &RowOrder, run: usize, row: usize) {
        let heads = &self.heads;
        let is_after = |&(other, at): &(usize, usize)| {
            order.compare((&heads[other], at), (&heads[run], row)).then(other.cmp(&run)).is_gt()
        };
        if row < heads[run].batch.num_rows() {
            self.queue.insert(self.queue.partition_point(is_after), (run, row));
        }
    }

    /// The next rows, by run and place, up to the last of some head. That run is returned too, to be
    /// [refilled](Self::refill). `None` once all are done.
    pub fn next(&mut self, order: &RowOrder) -> Option<(Vec<(usize, usize)>, usize)> {
        let mut picks = Vec::new();
        loop {
            let (run, row) = self.queue.pop()?;
            picks.push((run, row));
            if row + 1 == self.heads[run].batch.num_rows() {
                return Some((picks, run));
            }
            self.enqueue(order, run, row + 1);
        }
    }

    /// Gives a run its next batch, which is empty at its end.
    pub fn refill(&mut self, order: &RowOrder, run: usize, head: Keyed) {
        self.heads[run] = head;
        self.enqueue(order, run, 0);
    }
}

/// What rows compare by in a sort: the codes of an ordered dictionary, and else the `values` themselves.
fn sort_values(field: &Field, values: ArrayRef) -> ArrayRef {
    match values.as_any_dictionary_opt() {
        Some(dictionary)
            if field.dict_is_ordered() == Some(true) && !dictionary.values().data_type().is_nested() =>
        {
            make_array(dictionary.keys().to_data())
        }
        _ => values,
    }
}
