//! Terms on values that are computed: how they are made, and how they are evaluated.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BooleanArray, new_null_array};

use super::bind::Predicate;
use super::prefilter::Prefilter;
use super::{
    Expr, Failure, Junction, Keys, Program, Ranges, Reached, Scope, Term, Test, Tree, is_ordered, value_type,
};
use crate::base::Result;
use crate::bitset::Mask;

/// So many rows are computed at a time that each step's values stay in the processor's cache.
const CHUNK_ROWS: usize = 4096;

/// What a term tests in place of a column.
pub(crate) struct Computed {
    pub program: Program,
    /// As an index knows it.
    pub expression: Expr,
    /// Whether it has one input, and is null where that is.
    pub is_strict: bool,
}

/// Makes `terms`, which were bound to a column of the program's type, test the program's values.
pub(super) fn computed_by(terms: Predicate, program: Program, scope: Scope) -> Result<Predicate> {
    let of_null = program
        .only_input()
        .filter(|field| is_ordered(value_type(field.data_type())))
        .map(|field| program.attempt(&[new_null_array(value_type(field.data_type()), 1)], 1));
    let is_strict = matches!(of_null, Some(Ok((values, None))) if values.logical_null_count() == 1);
    let computed = Arc::new(Computed { expression: program.source().normalised(), program, is_strict });
    let is_indexed = (scope.is_indexed)(&computed.expression);
    terms.try_flat_map(&|term| {
        let term = Term { computed: Some(computed.clone()), ..term };
        if computed.program.inputs().is_empty()
            && let (passing, None) = term.evaluate_computed(&[], &Mask::all(1))?
        {
            return Ok(Tree::constant(passing.any()));
        }
        Ok(if is_indexed { Tree::Leaf(term) } else { term.on_input(&computed.program) })
    })
}

impl Term {
    /// The same test as a range of the program's input, as far as that can be told.
    fn on_input(self, program: &Program) -> Predicate {
        const AS_RANGE: &str = ", as a range of its column";
        let preimage = if let Test::In(set) = &self.test { program.preimage(set) } else { None };
        let (Some(preimage), Some(field)) = (preimage, program.only_input()) else { return Tree::Leaf(self) };
        let column = &program.inputs()[0];
        let in_set = |keys: Ranges<i128>, note| {
            if !keys.starts_in() && keys.edges().is_empty() {
                return Tree::constant(false);
            }
            let column = column.clone();
            let data_type = field.data_type().clone();
            Tree::Leaf(Self {
                column,
                computed: None,
                data_type,
                access: self.access,
                test: Test::In(keys.into()),
                source: self.source.clone(),
                note,
            })
        };
        if preimage.doubtful.edges().is_empty() {
            return in_set(preimage.certain, AS_RANGE);
        }
        let possible =
            in_set(Ranges::overlap(vec![preimage.certain, preimage.doubtful.clone()], 1), AS_RANGE);
        let settled = in_set(preimage.doubtful.complement(), ", where that range is certain");
        Tree::join(Junction::And, [possible, Tree::join(Junction::Or, [settled, Tree::Leaf(self)])])
    }

    /// Those of the `wanted` rows that pass, given all the rows of the program's inputs, and those that fail.
    pub(crate) fn evaluate_computed(
        &self,
        inputs: &[ArrayRef],
        wanted: &Mask,
    ) -> Result<(Mask, Option<Failure>)> {
        let computed = self.computed.as_ref().expect("the term is computed");
        if let [column] = inputs
            && column.data_type().is_string()
            && let Some(prefilter) = Prefilter::new(computed, &self.test)
            && let Some(candidates) = prefilter.candidates(column)?
        {
            let candidates = candidates.kept(wanted);
            let rows =
                arrow_select::filter::filter(column, &BooleanArray::new(candidates.to_buffer(), None))?;
            let all = Mask::all(rows.len());
            let (passing, failure) = self.compute_and_test(&computed.program, &[rows], &all)?;
            let failure =
                failure.map(|Failure { rows, error }| Failure { rows: rows.spread(&candidates), error });
            return Ok((passing.spread(&candidates), failure));
        }
        self.compute_and_test(&computed.program, inputs, wanted)
    }

    fn compute_and_test(
        &self,
        program: &Program,
        inputs: &[ArrayRef],
        wanted: &Mask,
    ) -> Result<(Mask, Option<Failure>)> {
        let mut passing = Mask::none(wanted.len());
        let mut failed = Mask::none(wanted.len());
        // A dictionary's values are computed once for all the rows.
        let is_dictionary = matches!(inputs, [only] if only.data_type() != value_type(only.data_type()));
        let chunk_rows = if is_dictionary { wanted.len().max(1) } else { CHUNK_ROWS };
        for start in (0..wanted.len()).step_by(chunk_rows) {
            let len = chunk_rows.min(wanted.len() - start);
            let chunk: Vec<_> = inputs.iter().map(|input| input.slice(start, len)).collect();
            let (values, failure) = program.attempt(&chunk, len)?;
            passing.insert(start, self.evaluate(&[Reached::new(&values, &self.column)])?.words());
            failure.inspect(|failure| failed.insert(start, failure.rows.words()));
        }
        failed.keep(wanted);
        passing.keep(wanted);
        passing.remove(&failed);
        let first = failed.ones().next().unwrap_or(0);
        Ok((passing, Failure::of(failed, || program.error_of(inputs, first))))
    }

    /// Whether a row passes only by the value of its first column, and never if that is null.
    pub(crate) fn tests_one_value(&self) -> bool {
        match &self.computed {
            Some(computed) => computed.is_strict && !matches!(self.test, Test::IsNull),
            None => matches!(self.test, Test::In(_) | Test::Like { .. }),
        }
    }

    /// Those of the distinct `values` of its first column that pass. `None` if one cannot be computed.
    pub(crate) fn matches_values(&self, values: &Keys) -> Option<Mask> {
        let Some(computed) = &self.computed else { return Some(self.test.matches(values)) };
        let values = values.to_array(value_type(computed.program.only_input()?.data_type()))?;
        let (passing, failure) =
            self.evaluate_computed(std::slice::from_ref(&values), &Mask::all(values.len())).ok()?;
        failure.is_none().then_some(passing)
    }
}
