//! Restores the Arrow types that shredding spells out: dictionaries, run ends and unions.

use std::sync::Arc;

use arrow_array::types::ArrowDictionaryKeyType;
use arrow_array::{ArrayRef, DictionaryArray, PrimitiveArray, UnionArray, downcast_integer, make_array};
use arrow_buffer::{ArrowNativeType, Buffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, UnionFields, UnionMode};

use super::assemble::{Built, Fault, MISMATCH, build, layer_at};
use super::distinct::Identities;
use super::leaf::present;
use super::picks::Picks;
use super::types::{blank_bytes, dictionary_values};
use super::{Layer, Leaf, leaf_count};

/// The layer at `depth`, once its leaves are known to be safe to index by its items.
fn sound_layer(leaves: &[Leaf], depth: usize) -> Built<&Layer> {
    let layer = layer_at(leaves, depth)?;
    let fits =
        |leaf: &Leaf| leaf.layers.get(depth).is_some_and(|own| own.len == layer.len) && leaf.is_sound();
    if leaves.iter().all(fits) { Ok(layer) } else { Err(MISMATCH) }
}

fn gather(leaves: &[Leaf], depth: usize, picks: &Picks) -> Vec<Leaf> {
    leaves.iter().map(|leaf| picks.leaf(leaf, depth)).collect()
}

/// A dictionary of just the values that these items use.
pub(super) fn dictionary(keys: &DataType, values: &DataType, leaves: &[Leaf], depth: usize) -> Built {
    let len = sound_layer(leaves, depth)?.len;
    let validity = leaves[0].layers[depth].validity.as_ref();
    // The blanks under a null use up no key: they borrow the first, or make one if there is none.
    let live = NullBuffer::union(present(&leaves[0].layers[..depth]).as_ref(), validity);
    let (numbers, mut firsts) = Identities::new(leaves, depth).number(len, live.as_ref());
    if firsts.is_empty() {
        firsts.extend((0..len).find(|&item| validity.is_none_or(|validity| validity.is_valid(item))));
    }
    let values = build(
        &dictionary_values(values),
        &gather(leaves, depth, &firsts.into_iter().map(Some).collect()),
        0,
    )?;
    with_keys(keys, &numbers, validity.cloned(), values)
}

/// A dictionary whose keys, of the type `keys`, are `numbers`.
fn with_keys(keys: &DataType, numbers: &[usize], nulls: Option<NullBuffer>, values: ArrayRef) -> Built {
    macro_rules! keyed_by {
        ($type:ty) => {
            keyed::<$type>(numbers, nulls, values)
        };
    }
    downcast_integer! {
        keys => (keyed_by),
        _ => Err(MISMATCH),
    }
}

fn keyed<K: ArrowDictionaryKeyType>(numbers: &[usize], nulls: Option<NullBuffer>, values: ArrayRef) -> Built {
    K::Native::from_usize(values.len().saturating_sub(1)).ok_or(Fault::Overflow("distinct values"))?;
    let keys = numbers.iter().map(|&number| K::Native::usize_as(number)).collect();
    Ok(Arc::new(DictionaryArray::try_new(PrimitiveArray::<K>::try_new(keys, nulls)?, values)?))
}

/// The longest runs that these items make.
pub(super) fn runs(field: &Field, ends: &Field, values: &Field, leaves: &[Leaf], depth: usize) -> Built {
    let layer = sound_layer(leaves, depth)?;
    let identities = Identities::new(leaves, depth);
    let identity =
        |item| layer.validity.as_ref().is_none_or(|valid| valid.is_valid(item)).then(|| identities.get(item));
    let lasts: Vec<usize> = (0..layer.len)
        .filter(|&item| item + 1 == layer.len || identity(item) != identity(item + 1))
        .collect();
    let bounds = match ends.data_type() {
        DataType::Int16 => run_ends::<i16>(&lasts),
        DataType::Int32 => run_ends::<i32>(&lasts),
        _ => run_ends::<i64>(&lasts),
    };
    let bounds = bounds.ok_or(Fault::Overflow("rows"))?;
    let ends = ArrayData::builder(ends.data_type().clone()).len(lasts.len()).add_buffer(bounds).build()?;
    let values = build(values, &gather(leaves, depth, &lasts.into_iter().map(Some).collect()), 0)?;
    let parts =
        ArrayData::builder(field.data_type().clone()).len(layer.len).child_data(vec![ends, values.to_data()]);
    Ok(make_array(parts.build()?))
}

fn run_ends<T: ArrowNativeType>(lasts: &[usize]) -> Option<Buffer> {
    lasts.iter().map(|last| T::from_usize(last + 1)).collect::<Option<Vec<T>>>().map(Buffer::from_vec)
}

/// A union whose every item belongs to the child that has a value for it.
pub(super) fn union(children: &UnionFields, mode: UnionMode, leaves: &[Leaf], depth: usize) -> Built {
    let Layer { len, ref validity, .. } = *sound_layer(leaves, depth)?;
    if len > i32::MAX as usize {
        return Err(Fault::Overflow("union values"));
    }
    let mut rest = &leaves[1..];
    let mut parts = Vec::with_capacity(children.len());
    // An item that no child claims lies under a null, and becomes a blank that is not null.
    let mut owners =
        vec![children.iter().position(|(_, child)| !child.data_type().is_null()).unwrap_or(0); len];
    for (owner, (_, child)) in children.iter().enumerate() {
        let part = rest.split_off(..leaf_count(child)).ok_or(MISMATCH)?;
        sound_layer(part, depth + 1)?;
        let claims = &part[0].layers[depth];
        (0..len)
            .filter(|&item| !claims.children(item..item + 1).is_empty())
            .for_each(|item| owners[item] = owner);
        parts.push(part);
    }
    let mut type_ids = vec![0; len];
    let mut offsets = vec![0; len];
    let mut arrays = Vec::with_capacity(children.len());
    for (owner, ((id, child), part)) in children.iter().zip(parts).enumerate() {
        let mut picks = Picks::default();
        let mut valid = Vec::new();
        for item in 0..len {
            let owned = owners[item] == owner;
            if owned {
                (type_ids[item], offsets[item]) = (id, picks.len() as i32);
            }
            if owned || mode == UnionMode::Sparse {
                picks.push(part[0].layers[depth].children(item..item + 1).next().filter(|_| owned));
                valid.push(owned && validity.as_ref().is_none_or(|validity| validity.is_valid(item)));
            }
        }
        let blanks = picks.iter(None).filter(Option::is_none).count();
        if blanks.saturating_mul(blank_bytes(child)) > i32::MAX as usize {
            return Err(Fault::Overflow("padding"));
        }
        let mut part = gather(part, depth + 1, &picks);
        if child.is_nullable() {
            let valid = NullBuffer::from(valid);
            for layer in part.iter_mut().map(|leaf| &mut leaf.layers[0]) {
                layer.validity = NullBuffer::union(layer.validity.as_ref(), Some(&valid));
            }
        }
        arrays.push(build(child, &part, 0)?);
    }
    let offsets = (mode == UnionMode::Dense).then(|| offsets.into());
    Ok(Arc::new(UnionArray::try_new(children.clone(), type_ids.into(), offsets, arrays)?))
}
