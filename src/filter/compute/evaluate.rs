//! Evaluates a bound node, and carries each row's failure only as far as its value is needed.

use std::iter::zip;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, ListArray, UInt32Array};
use arrow_buffer::{NullBuffer, OffsetBuffer};

use super::arguments::{Arguments, Why, check_size, interleave, is_null, take};
use super::binder::{BoundNode, ForEach, Kernel, Op, Unknown};
use super::lists::item_of;
use crate::base::{ColumnPath, Error, Result, show_value};
use crate::bitset::Mask;
use crate::filter::bind::Predicate;
use crate::filter::{Junction, Lists, Reached, Term, plain};

/// The rows that have no value, of which there is one at least.
pub(crate) struct Failure {
    pub rows: Mask,
    /// Why one of the rows in the batch failed.
    pub error: Error,
}

impl Failure {
    pub(in crate::filter) fn of(rows: Mask, error: impl FnOnce() -> Error) -> Option<Self> {
        rows.any().then(|| Self { rows, error: error() })
    }
}

/// Adds `new` to `all`, for the rows that are `needed`.
fn gather(all: &mut Option<Failure>, new: Option<Failure>, needed: Option<&Mask>) {
    let Some(Failure { mut rows, error }) = new else { return };
    needed.inspect(|needed| rows.keep(needed));
    match all {
        Some(all) => all.rows.add(&rows),
        None => *all = Failure::of(rows, || error),
    }
}

pub(super) struct ComputedValues {
    /// Has one value if that is the same in every row. That of a failed row is arbitrary.
    pub array: ArrayRef,
    pub failure: Option<Failure>,
}

impl ComputedValues {
    fn sound(array: ArrayRef) -> Self {
        Self { array, failure: None }
    }

    /// With a value for each of `len` rows.
    pub fn repeated(self, len: usize) -> Result<Self> {
        if self.array.len() == len {
            return Ok(self);
        }
        Ok(Self { array: take(&self.array, &UInt32Array::from_value(0, len))?, ..self })
    }

    /// The rows that are known to be `wanted`.
    fn where_is(&self, wanted: bool) -> Mask {
        let values = self.array.as_boolean();
        let bits = Mask::from(values.values());
        let mut rows = if wanted { bits } else { bits.inverted() };
        values.nulls().inspect(|nulls| rows.keep(&nulls.inner().into()));
        self.failure.as_ref().inspect(|failure| rows.remove(&failure.rows));
        rows
    }
}

/// The rows that a node is computed for: those of a batch, or the items of the lists in another frame.
pub(super) struct EvaluationFrame<'a> {
    inputs: &'a [ArrayRef],
    len: usize,
    depth: usize,
    items: Option<LambdaItems<'a>>,
}

struct LambdaItems<'a> {
    values: ArrayRef,
    outer: &'a EvaluationFrame<'a>,
    /// The row of the outer frame that each belongs to.
    parents: &'a UInt32Array,
}

impl<'a> EvaluationFrame<'a> {
    pub fn new(inputs: &'a [ArrayRef], len: usize) -> Self {
        Self { inputs, len, depth: 0, items: None }
    }

    fn read(&self, op: &Op) -> Result<ArrayRef> {
        match (&self.items, op) {
            (Some(items), Op::Parameter(depth)) if depth + 1 == self.depth => Ok(items.values.clone()),
            (Some(items), _) => take(&items.outer.read(op)?, items.parents),
            (None, Op::Input(at)) => Ok(self.inputs[*at].clone()),
            (None, _) => unreachable!("a parameter is bound inside its lambda"),
        }
    }
}

fn booleans(passing: &Mask, known: Option<Mask>) -> ArrayRef {
    Arc::new(BooleanArray::new(passing.to_buffer(), known.map(|known| NullBuffer::new(known.to_buffer()))))
}

impl BoundNode {
    pub(super) fn evaluate(&self, frame: &EvaluationFrame) -> Result<ComputedValues> {
        match &self.op {
            Op::Input(_) | Op::Parameter(_) => frame.read(&self.op).map(ComputedValues::sound),
            Op::Constant(value) => Ok(ComputedValues::sound(value.clone())),
            Op::Apply(kernel) => self.apply(kernel, frame),
            Op::Test { passes, names, unknown } => self.test(passes, names, *unknown, frame),
            Op::Join(junction) => self.join(*junction, frame),
            Op::Case | Op::Coalesce => self.choose(frame),
            Op::ForEach(what) => self.for_each(*what, frame),
        }
    }

    fn operand_values(&self, frame: &EvaluationFrame) -> Result<(Vec<ArrayRef>, Option<Failure>)> {
        let mut arrays = Vec::with_capacity(self.operands.len());
        let mut failure = None;
        for operand in &self.operands {
            let values = operand.evaluate(frame)?;
            gather(&mut failure, values.failure, None);
            arrays.push(values.array);
        }
        Ok((arrays, failure))
    }

    fn apply(&self, kernel: &Kernel, frame: &EvaluationFrame) -> Result<ComputedValues> {
        let (arrays, mut failure) = self.operand_values(frame)?;
        let arguments = Arguments::new(&arrays, frame.len);
        let array = kernel(&arguments)?;
        if let Some((rows, why)) = arguments.into_failed() {
            let error = self.error(why, &arrays, rows.ones().next().unwrap_or(0));
            gather(&mut failure, Some(Failure { rows, error }), None);
        }
        Ok(ComputedValues { array, failure })
    }

    #[cold]
    fn error(&self, why: Why, arrays: &[ArrayRef], row: usize) -> Error {
        const SHOWN: usize = 60;
        let varying = zip(arrays, &self.operands).filter(|(_, operand)| !operand.is_constant());
        let show = |(array, _): (&ArrayRef, _)| {
            let text = format!("{:.SHOWN$}", show_value(array, row)?);
            Some(if array.data_type().is_string() { format!("{text:?}") } else { text })
        };
        let values: Vec<_> = varying.take(4).filter_map(show).collect();
        let given =
            if values.is_empty() { String::new() } else { format!(", given {}", values.join(" and ")) };
        Error::invalid(format!("{}: {why}{given}", self.source.brief()))
    }

    fn test(
        &self,
        passes: &Predicate,
        names: &[ColumnPath],
        unknown: Unknown,
        frame: &EvaluationFrame,
    ) -> Result<ComputedValues> {
        let (arrays, failure) = self.operand_values(frame)?;
        let repeated = |array| Ok(ComputedValues::sound(array).repeated(frame.len)?.array);
        let arrays = arrays.into_iter().map(repeated).collect::<Result<Vec<_>>>()?;
        let test = |term: &Term| {
            let column = |path: &ColumnPath| Reached::new(&arrays[usize::from(*path != names[0])], path);
            term.evaluate(&term.columns().map(column).collect::<Vec<_>>())
        };
        let passing = passes.passing(frame.len, &test)?;
        let known = match unknown {
            Unknown::Never => None,
            Unknown::WhereNull => {
                Arguments::new(&arrays, frame.len).nulls().map(|nulls| nulls.inner().into())
            }
            Unknown::UnlessTrue => Some(passing.clone()),
        };
        Ok(ComputedValues { array: booleans(&passing, known), failure })
    }

    /// A row that one part decides needs no other part, wherever that stands.
    fn join(&self, junction: Junction, frame: &EvaluationFrame) -> Result<ComputedValues> {
        let deciding = junction == Junction::Or;
        let mut decided = Mask::none(frame.len);
        let mut unanimous = Mask::all(frame.len);
        let mut failures = Vec::new();
        for operand in &self.operands {
            let values = operand.evaluate(frame)?.repeated(frame.len)?;
            decided.add(&values.where_is(deciding));
            unanimous.keep(&values.where_is(!deciding));
            failures.extend(values.failure);
        }
        let open = decided.clone().inverted();
        let mut failure = None;
        failures.into_iter().for_each(|failed| gather(&mut failure, Some(failed), Some(&open)));
        let passing = if deciding { decided.clone() } else { unanimous.clone() };
        decided.add(&unanimous);
        Ok(ComputedValues { array: booleans(&passing, Some(decided)), failure })
    }

    /// CASE and COALESCE: each row takes the value of the first branch that it may.
    fn choose(&self, frame: &EvaluationFrame) -> Result<ComputedValues> {
        let mut open = Mask::all(frame.len);
        let mut picks = vec![(0, 0); frame.len];
        let mut sources: Vec<ArrayRef> = Vec::new();
        let mut failure = None;
        let branches = self.operands.chunks(if matches!(self.op, Op::Case) { 2 } else { 1 });
        let last = branches.len() - 1;
        for (at, branch) in branches.enumerate() {
            let mut chosen = open.clone();
            if let [condition, _] = branch {
                let condition = condition.evaluate(frame)?.repeated(frame.len)?;
                chosen.keep(&condition.where_is(true));
                gather(&mut failure, condition.failure, Some(&open));
            }
            if !chosen.any() && (at < last || !sources.is_empty()) {
                continue;
            }
            let ComputedValues { array, failure: failed } = branch[branch.len() - 1].evaluate(frame)?;
            gather(&mut failure, failed, Some(&chosen));
            if branch.len() == 1 && at < last {
                let nulls = Arguments::new(std::slice::from_ref(&array), frame.len).nulls();
                nulls.inspect(|nulls| chosen.keep(&nulls.inner().into()));
            }
            let step = usize::from(array.len() != 1);
            if step == 0 {
                check_size(array.to_data().get_slice_memory_size()?.saturating_mul(chosen.count()))?;
            }
            chosen.ones().for_each(|row| picks[row] = (sources.len(), row * step));
            sources.push(array);
            open.remove(&chosen);
        }
        let array = match &sources[..] {
            [only] => ComputedValues::sound(only.clone()).repeated(frame.len)?.array,
            _ => interleave(&sources, &picks)?,
        };
        Ok(ComputedValues { array, failure })
    }

    fn for_each(&self, what: ForEach, frame: &EvaluationFrame) -> Result<ComputedValues> {
        let ComputedValues { array: list, mut failure } =
            self.operands[0].evaluate(frame)?.repeated(frame.len)?;
        let Lists { items, mut bounds } = Lists::of(&list)?;
        let nulls = list.logical_nulls();
        (0..frame.len).filter(|&row| is_null(&nulls, row)).for_each(|row| bounds[row] = 0..0);
        let len: usize = bounds.iter().map(|bounds| bounds.len()).sum();
        check_size(len * size_of::<u64>())?;
        let mut parents = Vec::with_capacity(len);
        zip(0.., &bounds).for_each(|(row, bounds)| parents.extend(std::iter::repeat_n(row, bounds.len())));
        let parents = UInt32Array::from(parents);
        let items = if bounds.is_sorted_by(|a, b| a.end == b.start) {
            items.slice(bounds.first().map_or(0, |first| first.start), len)
        } else {
            take(&items, &bounds.iter().cloned().flatten().map(|item| item as u32).collect())?
        };
        let items = plain(&items)?;
        let inner = LambdaItems { values: items.clone(), outer: frame, parents: &parents };
        let inner = EvaluationFrame { inputs: frame.inputs, len, depth: frame.depth + 1, items: Some(inner) };
        let body = self.operands[1].evaluate(&inner)?.repeated(len)?;

        let rows_with = |items: &Mask| {
            let mut rows = Mask::none(frame.len);
            items.ones().for_each(|item| rows.set(parents.value(item) as usize));
            rows
        };
        let lists = |lengths: Vec<usize>, items: ArrayRef| {
            let offsets = OffsetBuffer::from_lengths(lengths);
            Ok::<ArrayRef, Error>(Arc::new(ListArray::try_new(
                item_of(self)?,
                offsets,
                items,
                nulls.clone(),
            )?))
        };
        let mut open = None;
        let array = match what {
            ForEach::Transform => {
                lists(bounds.iter().map(|bounds| bounds.len()).collect(), body.array.clone())?
            }
            ForEach::Filter => {
                let kept = body.where_is(true);
                let mut lengths = vec![0; frame.len];
                kept.ones().for_each(|item| lengths[parents.value(item) as usize] += 1);
                lists(lengths, take(&items, &kept.ones().map(|item| item as u32).collect())?)?
            }
            ForEach::Join(junction) => {
                let deciding = junction == Junction::Or;
                let decided = rows_with(&body.where_is(deciding));
                let mut known = rows_with(&body.where_is(!deciding).inverted()).inverted();
                known.add(&decided);
                nulls.as_ref().inspect(|nulls| known.keep(&nulls.inner().into()));
                let undecided = open.insert(decided.clone().inverted());
                booleans(if deciding { &decided } else { undecided }, Some(known))
            }
        };
        let failed = body.failure.map(|failure| Failure { rows: rows_with(&failure.rows), ..failure });
        gather(&mut failure, failed, open.as_ref());
        Ok(ComputedValues { array, failure })
    }
}
