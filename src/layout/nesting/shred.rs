//! Splits an Arrow array into leaves.
//!
//! Arrays that come through the C interface have not been validated, so whatever would make a
//! file unreadable is refused here.

use arrow_array::cast::AsArray;
use arrow_array::types::{
    ArrowDictionaryKeyType, ByteViewType, Int16Type, Int32Type, Int64Type, RunEndIndexType,
};
use arrow_array::{
    Array, DictionaryArray, GenericByteViewArray, GenericListViewArray, OffsetSizeTrait, RunArray,
    UnionArray, downcast_dictionary_array,
};
use arrow_buffer::{ArrowNativeType, NullBuffer, ScalarBuffer};
use arrow_data::{ByteView, MAX_INLINE_VIEW_LEN};
use arrow_schema::{DataType, Field, UnionFields};

use super::picks::Picks;
use super::types::{dictionary_values, value_type};
use super::{Fanout, Layer, Leaf, Offsets, ValueType, Values};
use crate::base::{Error, Result};
use crate::kernel::arrays::is_text;

/// Splits a column into its leaves, sharing its buffers where it can.
pub(crate) fn shred(field: &Field, array: &dyn Array) -> Result<Vec<Leaf>> {
    shred_rows(field, array, Picks::range(0..array.len()), None)
}

/// Splits the rows at `picks`, and makes null those that `validity` marks so.
pub(super) fn shred_rows(
    field: &Field,
    array: &dyn Array,
    picks: Picks,
    validity: Option<NullBuffer>,
) -> Result<Vec<Leaf>> {
    let refuse = |why: &str| Error::invalid(format!("column {:?} {why}", field.name()));
    if !array.data_type().equals_datatype(field.data_type()) {
        return Err(refuse(&format!("should be {}, but is {}", field.data_type(), array.data_type())));
    }
    // These have no validity of their own, and a record batch lets them hold nulls whatever the field says.
    let nullable = field.is_nullable()
        || matches!(field.data_type(), DataType::Null | DataType::Union(..) | DataType::RunEndEncoded(..));
    let mut shredder = Shredder::default();
    let items = Items { keyed: validity, ..Items::new(picks, None, nullable) };
    shredder.visit(field, array, &items).map_err(refuse)?;
    Ok(shredder.leaves)
}

/// What is wrong with a column.
type Checked<T = ()> = Result<T, &'static str>;

/// The items of one array that belong to the rows being shredded.
struct Items {
    picks: Picks,
    /// Null where the item lies under a null.
    visible: Option<NullBuffer>,
    /// Null where the key or index that chose the item was.
    keyed: Option<NullBuffer>,
    nullable: bool,
}

impl Items {
    fn new(picks: Picks, visible: Option<NullBuffer>, nullable: bool) -> Self {
        Items { picks, visible, keyed: None, nullable }
    }

    /// The items that are not null themselves, and those that are not under a null either.
    fn valid_and_live(&self, array: &dyn Array) -> (Option<NullBuffer>, Option<NullBuffer>) {
        let valid = NullBuffer::union(self.picks.validity(array.nulls()).as_ref(), self.keyed.as_ref());
        let live = NullBuffer::union(valid.as_ref(), self.visible.as_ref());
        (valid, live)
    }

    /// A layer of these items, in which those under a null count as valid.
    fn layer(&self, valid: Option<NullBuffer>, fanout: Fanout) -> Checked<Layer> {
        let validity = match (valid, &self.visible) {
            (Some(valid), Some(visible)) => Some(NullBuffer::new(valid.inner() | &!visible.inner())),
            (valid, _) => valid,
        };
        match validity.filter(|validity| validity.null_count() > 0) {
            Some(_) if !self.nullable => Err(UNDECLARED_NULLS),
            validity => Ok(Layer { len: self.picks.len(), validity, fanout }),
        }
    }
}

const UNDECLARED_NULLS: &str = "holds a null in a field that is not nullable";
const BAD_OFFSETS: &str = "has offsets that are out of order or out of range";

#[derive(Default)]
struct Shredder {
    above: Vec<Layer>,
    leaves: Vec<Leaf>,
}

impl Shredder {
    fn visit(&mut self, field: &Field, array: &dyn Array, items: &Items) -> Checked {
        use DataType::*;
        let (valid, live) = items.valid_and_live(array);
        let picks = &items.picks;
        let alive = live.as_ref();
        let (item, values, (offsets, children)) = match field.data_type() {
            Dictionary(_, values) => {
                let picked =
                    downcast_dictionary_array!(array => pick_keys(array, picks, alive)?, _ => unreachable!());
                let through = Items { picks: picked, visible: items.visible.clone(), keyed: valid, ..*items };
                return self.visit(&dictionary_values(values), array.as_any_dictionary().values(), &through);
            }
            RunEndEncoded(ends, values) => {
                return match ends.data_type() {
                    Int16 => self.runs(values, array.as_run::<Int16Type>(), items),
                    Int32 => self.runs(values, array.as_run::<Int32Type>(), items),
                    _ => self.runs(values, array.as_run::<Int64Type>(), items),
                };
            }
            Union(children, _) => {
                self.emit(items.layer(valid, Fanout::Single)?, Values::Null);
                return self.union(children, array.as_union(), items, alive);
            }
            Struct(children) if !children.is_empty() => {
                let layer = items.layer(valid, Fanout::Single)?;
                let mut below = Items::new(picks.clone(), live, true);
                return children.iter().zip(array.as_struct().columns()).try_for_each(|(child, column)| {
                    below.nullable = child.is_nullable();
                    self.descend(layer.clone(), child, column, &below)
                });
            }
            FixedSizeList(item, size) => {
                let size = *size as usize;
                let below =
                    Items::new(picks.times(size), alive.map(|live| live.expand(size)), item.is_nullable());
                let layer = items.layer(valid, Fanout::Fixed(size))?;
                return self.descend(layer, item, array.as_fixed_size_list().values(), &below);
            }
            List(item) => {
                let list = array.as_list::<i32>();
                (
                    item,
                    list.values(),
                    picks.lists(&checked(list.offsets().inner(), list.values().len(), picks)?, alive),
                )
            }
            LargeList(item) => {
                let list = array.as_list::<i64>();
                (
                    item,
                    list.values(),
                    picks.lists(&checked(list.offsets().inner(), list.values().len(), picks)?, alive),
                )
            }
            Map(entries, _) => {
                let map = array.as_map();
                let offsets = checked(map.offsets().inner(), map.entries().len(), picks)?;
                (entries, &map.entries().to_arc(), picks.lists(&offsets, alive))
            }
            ListView(item) => {
                let list = array.as_list_view::<i32>();
                (item, list.values(), pick_list_views(list, picks, alive)?)
            }
            LargeListView(item) => {
                let list = array.as_list_view::<i64>();
                (item, list.values(), pick_list_views(list, picks, alive)?)
            }
            Null if !items.nullable && picks.len() > 0 => {
                return Err(UNDECLARED_NULLS);
            }
            _ => {
                let values = pick_values(array, picks, alive)?;
                self.emit(items.layer(valid, Fanout::Single)?, values);
                return Ok(());
            }
        };
        let layer = items.layer(valid, Fanout::List(offsets))?;
        self.descend(layer, item, values, &Items::new(children, None, item.is_nullable()))
    }

    fn descend(&mut self, layer: Layer, field: &Field, array: &dyn Array, items: &Items) -> Checked {
        self.above.push(layer);
        self.visit(field, array, items)?;
        self.above.pop();
        Ok(())
    }

    fn emit(&mut self, last: Layer, values: Values) {
        self.leaves.push(Leaf { layers: self.above.iter().cloned().chain([last]).collect(), values });
    }

    fn runs<R: RunEndIndexType>(&mut self, field: &Field, array: &RunArray<R>, items: &Items) -> Checked {
        let ends = array.run_ends().values();
        let skipped = array.run_ends().offset();
        let mut run = 0;
        let mut covered = 0..0;
        let (_, live) = items.valid_and_live(array);
        let picks = items.picks.iter(live.as_ref()).map(|item| {
            let Some(at) = item.map(|item| item + skipped) else { return Ok(None) };
            if !covered.contains(&at) {
                run = ends.partition_point(|end| end.as_usize() <= at);
                covered =
                    at..ends.get(run).filter(|_| run < array.values().len()).ok_or(BAD_OFFSETS)?.as_usize();
            }
            Ok(Some(run))
        });
        let through = Items {
            picks: picks.collect::<Checked<_>>()?,
            visible: items.visible.clone(),
            keyed: items.keyed.clone(),
            // A null key is the dictionary's, whatever its values allow.
            nullable: items.nullable && (field.is_nullable() || items.keyed.is_some()),
        };
        self.visit(field, array.values(), &through)
    }

    fn union(
        &mut self,
        children: &UnionFields,
        array: &UnionArray,
        items: &Items,
        live: Option<&NullBuffer>,
    ) -> Checked {
        let mut unclaimed = items.picks.iter(live).flatten().count();
        for (id, child) in children.iter() {
            let values = array.child(id);
            let (offsets, picks) = items.picks.spans(live, |item| {
                let at = array.offsets().map_or(item, |offsets| offsets[item] as usize);
                if array.type_ids()[item] == id && at < values.len() { at..at + 1 } else { 0..0 }
            });
            unclaimed -= picks.len();
            let layer = Layer { len: items.picks.len(), validity: None, fanout: Fanout::List(offsets) };
            self.descend(
                layer,
                child,
                values,
                &Items::new(picks, None, items.nullable && child.is_nullable()),
            )?;
        }
        if unclaimed > 0 { Err("has a union value that belongs to no child") } else { Ok(()) }
    }
}

fn checked<O: OffsetSizeTrait>(bounds: &ScalarBuffer<O>, children: usize, picks: &Picks) -> Checked<Offsets> {
    let offsets = Offsets::new(bounds.clone());
    // A slice of a batch shares its parent's children, and must not cost a look at them all.
    let is_sound = match picks.few_runs(bounds.len()) {
        Some(mut runs) => runs.all(|run| run.end < bounds.len() && offsets.slice(run).is_sound(children)),
        None => offsets.is_sound(children),
    };
    is_sound.then_some(offsets).ok_or(BAD_OFFSETS)
}

fn pick_keys<K: ArrowDictionaryKeyType>(
    array: &DictionaryArray<K>,
    picks: &Picks,
    live: Option<&NullBuffer>,
) -> Checked<Picks> {
    let keys = array.keys().values();
    let values = array.values().len();
    if let Some(items) = picks.as_range().filter(|_| live.is_none()) {
        let keys = keys[items].iter().map(|key| key.to_usize().unwrap_or(usize::MAX));
        if keys.clone().fold(true, |sound, key| sound & (key < values)) {
            return Ok(Picks::items(keys));
        }
    }
    let mut picked = Picks::default();
    let mut sound = true;
    picks.iter(live).for_each(|item| {
        let key = item.map(|item| keys[item].to_usize().filter(|&key| key < values));
        sound &= key != Some(None);
        picked.push(key.flatten());
    });
    if sound { Ok(picked) } else { Err("has a key that is not in its dictionary") }
}

fn pick_list_views<O: OffsetSizeTrait>(
    array: &GenericListViewArray<O>,
    picks: &Picks,
    live: Option<&NullBuffer>,
) -> Checked<(Offsets, Picks)> {
    let mut sound = true;
    let lists = picks.spans(live, |item| {
        let start = array.offsets()[item].as_usize();
        let end = start.saturating_add(array.sizes()[item].as_usize());
        sound &= end <= array.values().len();
        if sound { start..end } else { 0..0 }
    });
    if sound { Ok(lists) } else { Err(BAD_OFFSETS) }
}

fn pick_values(array: &dyn Array, picks: &Picks, live: Option<&NullBuffer>) -> Checked<Values> {
    let values = match (array.data_type(), value_type(array.data_type())) {
        (DataType::Utf8View, _) => pick_views(array.as_string_view(), picks, live)?,
        (DataType::BinaryView, _) => pick_views(array.as_binary_view(), picks, live)?,
        (_, None | Some(ValueType::Null)) => Values::Null,
        (_, Some(ValueType::Bits)) => picks.bits(array.as_boolean().values()),
        (_, Some(ValueType::Fixed { width, .. })) => picks.fixed(width, &array.to_data().buffers()[0]),
        (data_type, Some(ValueType::Bytes { .. })) => {
            let parts = array.to_data();
            let bounds = parts.buffers()[0].clone();
            let data = &parts.buffers()[1];
            let offsets = match data_type {
                DataType::Utf8 | DataType::Binary => checked::<i32>(&bounds.into(), data.len(), picks)?,
                _ => checked::<i64>(&bounds.into(), data.len(), picks)?,
            };
            picks.bytes(&offsets, data, live)
        }
    };
    if let Values::Bytes { offsets, data } = &values {
        let (valid_text, too_long) = match offsets {
            Offsets::Narrow(bounds) => (!array.data_type().is_string() || is_text(bounds, data), false),
            Offsets::Wide(bounds) => (
                !array.data_type().is_string() || is_text(bounds, data),
                offsets.span().len() > 1 << 31 && bounds.windows(2).any(|pair| pair[1] - pair[0] > 1 << 31),
            ),
        };
        if !valid_text {
            return Err("holds a string that is not UTF-8");
        }
        if too_long {
            return Err("holds a value of more than 2 GiB; store it as a blob");
        }
    }
    Ok(values)
}

fn pick_views<T: ByteViewType>(
    array: &GenericByteViewArray<T>,
    picks: &Picks,
    live: Option<&NullBuffer>,
) -> Checked<Values> {
    let views = array.views();
    let mut sound = true;
    let values = picks.strings(live, |item| {
        let view = ByteView::from(views[item]);
        let (buffer, start) = match view.length {
            ..=MAX_INLINE_VIEW_LEN => (Some(views.inner()), item * size_of::<u128>() + size_of::<u32>()),
            _ => (array.data_buffers().get(view.buffer_index as usize), view.offset as usize),
        };
        let bytes = start..start + view.length as usize;
        let found = buffer.filter(|buffer| bytes.end <= buffer.len());
        sound &= found.is_some();
        found.map_or((&[], 0..0), |buffer| (buffer, bytes))
    });
    if sound { Ok(values) } else { Err(BAD_OFFSETS) }
}
