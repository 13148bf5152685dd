//! A call of a function while it is being bound: checking and widening its arguments, and giving it a kernel.

use std::fmt::Display;

use arrow_array::ArrayRef;
use arrow_schema::{DataType, FieldRef, TimeUnit};

use super::arguments::Arguments;
use super::binder::{BoundNode, Op};
use super::{bare_field, types};
use crate::base::{Error, Result};
use crate::filter::{Expr, Literal, item_type, lit};

/// What a parameter takes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ArgumentKind {
    Any,
    Boolean,
    /// Any integer, as 64 signed bits.
    Integer,
    /// Any number, as a double.
    Double,
    /// Any number, as one of the types that arithmetic works on.
    Number,
    Text,
    /// A timestamp, or a date as its midnight.
    Moment,
    List,
    Map,
}

impl BoundNode {
    pub fn read_as(self, kind: ArgumentKind) -> Result<Self> {
        use DataType::*;
        let given = self.data_type();
        let to = match (kind, given) {
            (ArgumentKind::Any, _) | (ArgumentKind::Moment, Timestamp(..)) | (ArgumentKind::Map, Map(..)) => {
                return Ok(self);
            }
            (ArgumentKind::Text, text) if text.is_string() => return Ok(self),
            (ArgumentKind::List, list) if item_type(list).is_ok() => return Ok(self),
            (ArgumentKind::Boolean, Null | Boolean) => Boolean,
            (ArgumentKind::Integer, _) if given.is_integer() || given.is_null() => Int64,
            (ArgumentKind::Double, _) if given.is_numeric() || given.is_null() => Float64,
            (ArgumentKind::Number, _) if let Some(wide) = types::widened(given) => wide,
            (ArgumentKind::Text, Null) => Utf8,
            (ArgumentKind::Moment, Null | Date32 | Date64) => Timestamp(TimeUnit::Microsecond, None),
            (ArgumentKind::Moment, Utf8) if self.is_constant() => Timestamp(TimeUnit::Microsecond, None),
            (ArgumentKind::List, Null) => DataType::new_list(Null, true),
            _ => return Err(self.refusal(kind)),
        };
        self.cast_to(to)
    }

    pub fn refusal(&self, kind: ArgumentKind) -> Error {
        let wanted = match kind {
            ArgumentKind::Any => "a value",
            ArgumentKind::Boolean => "a condition",
            ArgumentKind::Integer => "an integer",
            ArgumentKind::Double | ArgumentKind::Number => "a number of up to 38 digits",
            ArgumentKind::Text => "text",
            ArgumentKind::Moment => "a date or a timestamp",
            ArgumentKind::List => "a list",
            ArgumentKind::Map => "a map",
        };
        Error::invalid(format!("expected {wanted}, but {} is {}", self.source.brief(), self.data_type()))
    }
}

pub(super) struct Call<'a> {
    pub source: &'a Expr,
    /// The first of the function's names.
    pub name: &'static str,
    pub operands: Vec<BoundNode>,
}

impl Call<'_> {
    /// Takes one argument of each of `kinds`.
    pub fn takes(self, kinds: &[ArgumentKind]) -> Result<Self> {
        self.takes_or(kinds, &[])
    }

    /// The same, where the last may be left out and then have these `defaults`.
    pub fn takes_or(mut self, kinds: &[ArgumentKind], defaults: &[Literal]) -> Result<Self> {
        let least = kinds.len() - defaults.len();
        if !(least..=kinds.len()).contains(&self.operands.len()) {
            return Err(match defaults {
                [] => self.miscount(least),
                _ => self.miscount(format_args!("{least} to {}", kinds.len())),
            });
        }
        for default in &defaults[self.operands.len() - least..] {
            self.operands.push(BoundNode::constant(&lit(default.clone()), types::array_of(default)?));
        }
        let read = self.operands.into_iter().zip(kinds).map(|(operand, kind)| operand.read_as(*kind));
        Ok(Self { operands: read.collect::<Result<_>>()?, ..self })
    }

    /// Takes `least` arguments of one kind, or more.
    pub fn takes_many(self, kind: ArgumentKind, least: usize) -> Result<Self> {
        if self.operands.len() < least {
            return Err(self.miscount(format_args!("{least} or more")));
        }
        let kinds = vec![kind; self.operands.len()];
        self.takes(&kinds)
    }

    fn miscount(&self, wanted: impl Display) -> Error {
        let plural = if wanted.to_string() == "1" { "" } else { "s" };
        Error::invalid(format!("{} takes {wanted} argument{plural}, not {}", self.name, self.operands.len()))
    }

    pub fn data_type(&self, at: usize) -> &DataType {
        self.operands.get(at).map_or(&DataType::Null, BoundNode::data_type)
    }

    /// Puts what `convert` makes of an operand in its place.
    pub fn map(mut self, at: usize, convert: impl FnOnce(BoundNode) -> Result<BoundNode>) -> Result<Self> {
        let operand = convert(self.operands.remove(at))?;
        self.operands.insert(at, operand);
        Ok(self)
    }

    /// Brings the operands to one type.
    pub fn unified(mut self) -> Result<(Self, FieldRef)> {
        let field = types::common(&self.operands.iter().collect::<Vec<_>>())?;
        self.operands =
            self.operands.into_iter().map(|operand| operand.cast(&field)).collect::<Result<_>>()?;
        Ok((self, field))
    }

    /// The argument at `at`, which must be the same text in every row.
    pub fn constant_text(&self, at: usize, what: &str) -> Result<String> {
        match self.operands[at].literal() {
            Some(Literal::Text(text)) => Ok(text),
            _ => Err(Error::invalid(format!("{what} must be constant text"))),
        }
    }

    /// Binds it as a call of the function `name`, with one more argument.
    pub fn bind_as(mut self, name: &str, last: &str) -> Result<BoundNode> {
        let function = super::functions::find(name)?;
        self.operands.push(BoundNode::constant(&lit(last), types::array_of(&last.into())?));
        function.bind(Self { name: function.name(), ..self })
    }

    /// Ends the binding. `cost` is about the nanoseconds that `kernel` takes for a row.
    pub fn returns(
        self,
        data_type: DataType,
        cost: f64,
        kernel: impl Fn(&Arguments) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Result<BoundNode> {
        Ok(self.with_op(bare_field(data_type), cost, Op::Apply(Box::new(kernel))))
    }

    pub fn with_op(self, field: FieldRef, cost: f64, op: Op) -> BoundNode {
        BoundNode::new(self.source, field, op, self.operands, cost)
    }
}

/// For the binding of a call that has just ended.
pub(super) trait Refine {
    /// Says whether the function is monotone in any one argument while the others are constant.
    fn monotone_if(self, is_monotone: bool) -> Self;

    /// Gives the result a field that says more than its type.
    fn described_by(self, field: FieldRef) -> Self;
}

impl Refine for Result<BoundNode> {
    fn monotone_if(self, is_monotone: bool) -> Self {
        let bound = self?;
        let mut varying = bound.operands.iter().filter(|operand| !operand.is_constant());
        let is_monotone =
            is_monotone && varying.next().is_some_and(|only| only.is_monotone) && varying.next().is_none();
        Ok(BoundNode { is_monotone, ..bound })
    }

    fn described_by(self, field: FieldRef) -> Self {
        Ok(BoundNode { field, ..self? })
    }
}
