//! The leaves that an Arrow type has, and the limits on types.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, IntervalUnit, Schema, TimeUnit};

use super::{ValueKind, ValueType};
use crate::base::{Error, Result};
use crate::layout::blob::check_marking;

/// How deep a column's type may be nested.
pub const MAX_TYPE_DEPTH: usize = 64;
/// Reading a union pads its children with items that no page pays for, so those must be small.
const MAX_UNION_SIZE: usize = 64 << 10;
const MAX_LEAVES: usize = 100_000;
/// Bounds both the bytes and the items of a fixed-size value.
const MAX_FIXED_SIZE: usize = 1 << 31;

/// What every leaf of one path through a column has in common.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LeafType {
    /// From the root down. The last is always [`Shape::Single`].
    pub layers: Vec<Shape>,
    pub values: ValueType,
    /// Whether the Arrow type has 64-bit offsets anywhere on this path.
    pub wide: bool,
}

/// The kind of a layer's [`super::Fanout`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    Single,
    Fixed(usize),
    List,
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
pub(crate) fn check_schema(schema: &Schema) -> Result<()> {
    let mut leaves = 0;
    schema.fields().iter().try_for_each(|field| {
        check_marking(field)?;
        check_field(field, 0, 1, &mut leaves)
            .map_err(|why| Error::invalid(format!("column {:?} {why}", field.name())))
    })
}

/// `repeats` is how many items of `field` the fixed-size lists around it hold.
fn check_field(field: &Field, depth: usize, repeats: usize, leaves: &mut usize) -> Result<(), String> {
    if depth > MAX_TYPE_DEPTH {
        return Err(format!("is nested more than {MAX_TYPE_DEPTH} deep"));
    }
    if !is_well_formed(field.data_type()) {
        return Err(format!("holds a type that Arrow does not allow: {}", field.data_type()));
    }
    let repeats = repeats.saturating_mul(match field.data_type() {
        DataType::FixedSizeList(_, size) | DataType::FixedSizeBinary(size) => *size as usize,
        other => other.primitive_width().unwrap_or(1),
    });
    if repeats > MAX_FIXED_SIZE {
        return Err("has fixed-size values of more than 2 GiB".into());
    }
    *leaves += own_leaves(field);
    if *leaves > MAX_LEAVES {
        return Err(format!("takes the schema past the limit of {MAX_LEAVES} leaf columns"));
    }
    let mut checked = Ok(());
    for_each_child(field, &mut |child| {
        if checked.is_ok() {
            checked = check_field(child, depth + 1, repeats, leaves);
        }
    });
    checked?;
    if matches!(field.data_type(), DataType::Union(..)) && blank_bytes(field) > MAX_UNION_SIZE {
        return Err("has a union whose fixed-size values take more than 64 KiB".into());
    }
    Ok(())
}

/// About the memory that an empty item of `field` takes.
pub(super) fn blank_bytes(field: &Field) -> usize {
    use DataType::*;
    let children = || {
        let mut bytes = 0_usize;
        for_each_child(field, &mut |child| bytes = bytes.saturating_add(blank_bytes(child)));
        bytes
    };
    match field.data_type() {
        List(_) | LargeList(_) | ListView(_) | LargeListView(_) | Map(..) => 8,
        FixedSizeList(_, size) => children().saturating_mul(*size as usize),
        FixedSizeBinary(size) => *size as usize,
        other => children().saturating_add(other.primitive_width().unwrap_or(1)),
    }
}

fn is_well_formed(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        Time32(unit) => matches!(unit, TimeUnit::Second | TimeUnit::Millisecond),
        Time64(unit) => matches!(unit, TimeUnit::Microsecond | TimeUnit::Nanosecond),
        FixedSizeBinary(size) | FixedSizeList(_, size) => *size >= 0,
        Dictionary(keys, values) => keys.is_dictionary_key_type() && !matches!(**values, Dictionary(..)),
        RunEndEncoded(ends, _) => ends.data_type().is_run_ends_type() && !ends.is_nullable(),
        Map(entries, _) => {
            !entries.is_nullable()
                && matches!(entries.data_type(), Struct(pair) if pair.len() == 2 && !pair[0].is_nullable())
        }
        Union(children, _) => {
            let mut seen = [false; 128];
            children.iter().all(|(id, _)| id >= 0 && !std::mem::replace(&mut seen[id as usize], true))
        }
        _ => true,
    }
}

pub(crate) fn for_each_child(field: &Field, visit: &mut dyn FnMut(&Field)) {
    use DataType::*;
    match field.data_type() {
        List(child) | LargeList(child) | ListView(child) | LargeListView(child) => visit(child),
        FixedSizeList(child, _) | Map(child, _) | RunEndEncoded(_, child) => visit(child),
        Struct(children) => children.iter().for_each(|child| visit(child)),
        Union(children, _) => children.iter().for_each(|(_, child)| visit(child)),
        Dictionary(_, values) => visit(&dictionary_values(values)),
        _ => {}
    }
}

/// `field` with what `map` makes of each child that [`for_each_child`] visits.
pub(crate) fn map_children(field: &Field, map: &mut dyn FnMut(&Field) -> Field) -> Field {
    use DataType::*;
    let mut map = |child: &Field| Arc::new(map(child));
    let data_type = match field.data_type() {
        List(child) => List(map(child)),
        LargeList(child) => LargeList(map(child)),
        ListView(child) => ListView(map(child)),
        LargeListView(child) => LargeListView(map(child)),
        FixedSizeList(child, size) => FixedSizeList(map(child), *size),
        Map(child, sorted) => Map(map(child), *sorted),
        RunEndEncoded(ends, child) => RunEndEncoded(ends.clone(), map(child)),
        Struct(children) => Struct(children.iter().map(|child| map(child)).collect()),
        Union(children, mode) => Union(children.iter().map(|(id, child)| (id, map(child))).collect(), *mode),
        Dictionary(keys, values) => {
            Dictionary(keys.clone(), Box::new(map(&dictionary_values(values)).data_type().clone()))
        }
        flat => flat.clone(),
    };
    field.clone().with_data_type(data_type)
}

/// A dictionary's values as a field, which Arrow does not give them.
pub(super) fn dictionary_values(data_type: &DataType) -> Field {
    Field::new("", data_type.clone(), true)
}

/// The leaves that a field has apart from those of its children.
fn own_leaves(field: &Field) -> usize {
    usize::from(value_type(field.data_type()).is_some())
}

/// The values of the leaf that ends at this type, if one does. A union's comes before its children's.
pub(super) fn value_type(data_type: &DataType) -> Option<ValueType> {
    use DataType::*;
    let fixed = |kind| data_type.primitive_width().map(|width| ValueType::Fixed { width, kind });
    match data_type {
        Null | FixedSizeBinary(0) | Union(..) => Some(ValueType::Null),
        Struct(children) => children.is_empty().then_some(ValueType::Null),
        Boolean => Some(ValueType::Bits),
        Utf8 | LargeUtf8 | Utf8View => Some(ValueType::Bytes { text: true }),
        Binary | LargeBinary | BinaryView => Some(ValueType::Bytes { text: false }),
        FixedSizeBinary(width) => Some(ValueType::Fixed { width: *width as usize, kind: ValueKind::Opaque }),
        UInt8 | UInt16 | UInt32 | UInt64 => fixed(ValueKind::Unsigned),
        Float16 | Float32 | Float64 => fixed(ValueKind::Float),
        Interval(IntervalUnit::DayTime | IntervalUnit::MonthDayNano) => fixed(ValueKind::Opaque),
        _ => fixed(ValueKind::Signed),
    }
}

/// The number of leaves in a column, which is at least one.
pub(crate) fn leaf_count(field: &Field) -> usize {
    let mut count = own_leaves(field);
    for_each_child(field, &mut |child| count += leaf_count(child));
    count
}

/// Whether the column's arrays can share values between items, which shredding then writes out for each.
pub(crate) fn is_expanded(field: &Field) -> bool {
    use DataType::*;
    let mut shares = matches!(
        field.data_type(),
        Dictionary(..)
            | RunEndEncoded(..)
            | Utf8View
            | BinaryView
            | ListView(_)
            | LargeListView(_)
            | Union(..)
    );
    for_each_child(field, &mut |child| shares |= is_expanded(child));
    shares
}

/// The type of each leaf of a column.
pub(crate) fn leaf_types(field: &Field) -> Vec<LeafType> {
    let mut types = Vec::new();
    collect_leaf_types(field, &mut Vec::new(), false, &mut types);
    types
}

fn collect_leaf_types(field: &Field, above: &mut Vec<Shape>, wide: bool, types: &mut Vec<LeafType>) {
    use DataType::*;
    let data_type = field.data_type();
    let wide = wide
        || matches!(
            data_type,
            LargeUtf8 | LargeBinary | Utf8View | BinaryView | LargeList(_) | LargeListView(_)
        );
    let leaf =
        |above: &[Shape], values| LeafType { layers: [above, &[Shape::Single]].concat(), values, wide };
    types.extend(value_type(data_type).map(|values| leaf(above, values)));
    let depth = above.len();
    above.extend(match data_type {
        Struct(children) if !children.is_empty() => Some(Shape::Single),
        FixedSizeList(_, size) => Some(Shape::Fixed(*size as usize)),
        List(_) | LargeList(_) | ListView(_) | LargeListView(_) | Map(..) | Union(..) => Some(Shape::List),
        _ => None,
    });
    for_each_child(field, &mut |child| collect_leaf_types(child, above, wide, types));
    above.truncate(depth);
}

/// The column cut down to some struct children, and the numbers of the leaves that assemble into it.
pub(crate) fn project(field: &FieldRef, children: &Children) -> Result<(FieldRef, Vec<usize>)> {
    let mut leaves = Vec::new();
    let field = project_from(field, children, 0, &mut leaves)?;
    Ok((field, leaves))
}

fn project_from(
    field: &FieldRef,
    children: &Children,
    first: usize,
    leaves: &mut Vec<usize>,
) -> Result<FieldRef> {
    let Children::Only(wanted) = children else {
        leaves.extend(first..first + leaf_count(field));
        return Ok(field.clone());
    };
    let fields = match field.data_type() {
        DataType::Struct(fields)
            if wanted.iter().map(|(at, _)| *at).max().is_some_and(|at| at < fields.len()) =>
        {
            fields
        }
        _ => {
            return Err(Error::invalid(format!(
                "{:?} is not a struct with the selected children",
                field.name()
            )));
        }
    };
    let mut next = first;
    let firsts = fields.iter().map(|child| {
        let end = next + leaf_count(child);
        std::mem::replace(&mut next, end)
    });
    let firsts: Vec<usize> = firsts.collect();
    let kept = wanted.iter().map(|(at, children)| project_from(&fields[*at], children, firsts[*at], leaves));
    let kept = DataType::Struct(kept.collect::<Result<_>>()?);
    Ok(Arc::new(Field::clone(field).with_data_type(kept)))
}
