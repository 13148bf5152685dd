//! Turns Arrow arrays into leaves and back, knowing nothing of bytes on disk.
//!
//! Every Arrow type is written as structs, lists and flat values. Views, dictionaries and run ends
//! are stored as the values that they stand for, a map as a list of structs, and a union as a list
//! of no item or one for each of its children.

mod assemble;
pub(crate) mod batches;
mod categories;
pub(crate) mod combine;
mod dictionaries;
mod distinct;
mod leaf;
mod picks;
mod restore;
mod shred;
mod types;

pub(crate) use assemble::{assemble, is_overflow, overflow};
pub(crate) use categories::{
    Categories, MAX_CATEGORIES, has_categories, note_categories, restore_categories, too_many_categories,
};
pub(crate) use dictionaries::{DictionaryField, dictionaries, wider_keys, with_wider_keys};
pub(crate) use leaf::{Fanout, Layer, Leaf};
pub(crate) use shred::shred;
pub use types::MAX_TYPE_DEPTH;
pub(crate) use types::{
    Children, LeafType, Shape, check_schema, for_each_child, is_expanded, leaf_count, leaf_types,
    map_children, project,
};

pub(crate) use crate::encoding::values::{Offsets, ValueKind, ValueType, Values};
