//! Computes expressions on Arrow arrays, a column at a time.
//!
//! Numbers are widened to a few types, so each kernel is compiled a few times only. A kernel that cannot
//! compute a row marks it as failed and goes on: it is an error only once that row's value is needed.

mod arguments;
mod arithmetic;
mod binder;
mod call;
mod cast;
mod evaluate;
mod functions;
mod hash;
mod invert;
mod json;
mod json_text;
mod lists;
mod math;
mod regexes;
mod strings;
mod time_text;
mod times;
mod types;

use std::iter::zip;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow_schema::{DataType, Field, FieldRef};

use self::binder::{Binder, BoundNode, Op};
pub(crate) use self::evaluate::Failure;
use self::evaluate::{ComputedValues, EvaluationFrame};
#[cfg(feature = "sql")]
pub(super) use self::functions::takes_lambda;
#[cfg(feature = "sql")]
pub(super) use self::types::parse_type;
use super::{Expr, Literal, Scope, descend, plain};
use crate::base::{ColumnPath, Error, Result};
use crate::bitset::Mask;

/// An expression that is bound to a schema.
pub(crate) struct Program {
    root: BoundNode,
    field: FieldRef,
    /// The distinct columns that it reads.
    inputs: Vec<ColumnPath>,
    input_fields: Vec<FieldRef>,
}

impl Program {
    pub(crate) fn new(expr: &Expr, scope: Scope) -> Result<Self> {
        let mut binder = Binder::new(scope);
        let root = binder.bind(expr)?;
        let (inputs, input_fields): (_, Vec<_>) = binder.inputs.into_iter().unzip();
        let field = match root.op {
            Op::Input(at) => input_fields[at].clone(),
            _ => root.field.clone(),
        };
        Ok(Self { root, field, inputs, input_fields })
    }

    pub(crate) fn source(&self) -> &Expr {
        &self.root.source
    }

    pub(crate) fn inputs(&self) -> &[ColumnPath] {
        &self.inputs
    }

    /// The type of its values. A bare column keeps its own.
    pub(crate) fn data_type(&self) -> &DataType {
        self.field.data_type()
    }

    /// A nullable field for its values.
    pub(crate) fn field(&self, name: &str) -> Field {
        Field::clone(&self.field).with_name(name).with_nullable(true)
    }

    /// About how many nanoseconds a row takes.
    pub(crate) fn cost(&self) -> f64 {
        self.root.cost
    }

    /// Its one value, if it has one and a literal can hold that.
    pub(super) fn as_literal(&self) -> Option<Literal> {
        self.root.literal()
    }

    /// Its values for the rows of `batch`, which has its inputs.
    pub(crate) fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let input = |path: &ColumnPath| {
            let found = path.resolve(batch.schema_ref())?;
            descend(batch.column(found.column), found.children)
        };
        let mut inputs = self.inputs.iter().map(input).collect::<Result<Vec<_>>>()?;
        if let Op::Input(at) = self.root.op {
            return Ok(inputs.swap_remove(at));
        }
        let (values, failure) = self.attempt(&inputs, batch.num_rows())?;
        match failure.and_then(|failure| failure.rows.ones().next()) {
            Some(row) => Err(self.error_of(&inputs, row)),
            None => Ok(values),
        }
    }

    /// Its values for `len` rows of its inputs, and the rows that have none.
    pub(super) fn attempt(&self, inputs: &[ArrayRef], len: usize) -> Result<(ArrayRef, Option<Failure>)> {
        if let [only] = inputs
            && let Some(dictionary) = only.as_any_dictionary_opt()
            && (1..len / 2).contains(&dictionary.values().len())
        {
            return self.attempt_each_value(only, dictionary.values(), dictionary.normalized_keys());
        }
        let inputs = inputs.iter().map(|input| plain(input)).collect::<Result<Vec<_>>>()?;
        let ComputedValues { array, failure } =
            self.root.evaluate(&EvaluationFrame::new(&inputs, len))?.repeated(len)?;
        Ok((array, failure))
    }

    /// Computes each value of a dictionary once, and null once.
    fn attempt_each_value(
        &self,
        column: &ArrayRef,
        values: &ArrayRef,
        mut codes: Vec<usize>,
    ) -> Result<(ArrayRef, Option<Failure>)> {
        let distinct = arrow_select::concat::concat(&[values, &new_null_array(values.data_type(), 1)])?;
        if let Some(nulls) = column.nulls() {
            zip(&mut codes, nulls)
                .filter(|(_, is_valid)| !is_valid)
                .for_each(|(code, _)| *code = values.len());
        }
        let (results, failure) = self.attempt(&[distinct], values.len() + 1)?;
        let failure = failure.and_then(|Failure { rows, error }| {
            Failure::of(Mask::from_fn(codes.len(), |row| rows.get(codes[row])), || error)
        });
        let codes = UInt32Array::from_iter_values(codes.into_iter().map(|code| code as u32));
        Ok((arguments::take(&results, &codes)?, failure))
    }

    /// Why `row` has failed. A batch keeps only its first error, so the row is computed again by itself.
    pub(super) fn error_of(&self, inputs: &[ArrayRef], row: usize) -> Error {
        let alone: Vec<_> = inputs.iter().map(|input| input.slice(row, 1)).collect();
        match self.attempt(&alone, 1) {
            Ok((_, Some(Failure { error, .. }))) | Err(error) => error,
            Ok((_, None)) => Error::invalid(format!("{}: it cannot be computed", self.source().brief())),
        }
    }

    /// The field of its input, if it has just one.
    pub(super) fn only_input(&self) -> Option<&FieldRef> {
        if let [only] = &self.input_fields[..] { Some(only) } else { None }
    }
}

fn bare_field(data_type: DataType) -> FieldRef {
    Arc::new(Field::new("", data_type, true))
}
