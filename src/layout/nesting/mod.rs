//! Turns Arrow arrays into leaves and back, knowing nothing of bytes on disk.

mod leaf;

use arrow_array::{Array, ArrayRef};
use arrow_schema::{Field, FieldRef, Schema};

pub(crate) use leaf::{Fanout, Layer, Leaf, Offsets, Values};

use crate::base::{Error, Result};

/// What every leaf of one path through a column has in common.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LeafType {
    /// From the root down. The last is always [`Shape::Single`].
    pub layers: Vec<Shape>,
    pub values: ValueType,
    /// Whether the Arrow type has 64-bit offsets anywhere on this path.
    pub wide: bool,
}

/// The kind of a layer's [`Fanout`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    Single,
    Fixed(usize),
    List,
}

/// The kind of a leaf's [`Values`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ValueType {
    Null,
    Bits,
    /// `width` is at least 1.
    Fixed {
        width: usize,
        kind: Kind,
    },
    Bytes {
        text: bool,
    },
}

/// How fixed-width values are best read as numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Integers, dates, times and decimals: 1, 2, 4, 8, 16 or 32 bytes.
    Signed,
    /// 1, 2, 4 or 8 bytes.
    Unsigned,
    /// 2, 4 or 8 bytes.
    Float,
    /// Fixed-size binaries and intervals of several parts.
    Opaque,
}

/// Which children of a struct to read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Children {
    #[default]
    All,
    /// At least one child, by position, in the order wanted.
    Only(Vec<(usize, Children)>),
}

/// Refuses a schema that is nested too deep, has too many leaves or holds a malformed type.
/// Everything else here expects fields that have passed.
pub(crate) fn check_schema(_schema: &Schema) -> Result<()> {
    todo!()
}

/// The number of leaves in a column, which is at least one.
pub(crate) fn leaf_count(_field: &Field) -> usize {
    todo!()
}

/// The type of each leaf of a column.
pub(crate) fn leaf_types(_field: &Field) -> Vec<LeafType> {
    todo!()
}

/// The column cut down to some struct children, and the numbers of the leaves that assemble into it.
pub(crate) fn project(_field: &FieldRef, _children: &Children) -> Result<(FieldRef, Vec<usize>)> {
    todo!()
}

/// Splits a column into its leaves, sharing its buffers where it can.
pub(crate) fn shred(_field: &Field, _array: &dyn Array) -> Result<Vec<Leaf>> {
    todo!()
}

/// Joins a column's leaves into an array, sharing their buffers where it can. Checks all that Arrow requires.
pub(crate) fn assemble(_field: &Field, _leaves: Vec<Leaf>) -> Result<ArrayRef> {
    todo!()
}

/// Whether [`assemble`] failed only because the rows do not fit one array of the column's type
/// (2 GiB of strings, too many values for a dictionary's keys or run ends), so fewer rows would do.
pub(crate) fn is_overflow(_error: &Error) -> bool {
    todo!()
}
