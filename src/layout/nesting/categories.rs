//! The values of a dictionary, as a list of categories.
//!
//! Leaves hold only the values that rows use, which is not enough where codes or order have a meaning.
//! So the list is kept apart, and put back after assembling.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::ArrowDictionaryKeyType;
use arrow_array::{Array, ArrayRef, DictionaryArray, downcast_dictionary_array};
use arrow_buffer::{ArrowNativeType, Buffer};
use arrow_schema::{DataType, Field};
use foldhash::fast::RandomState;
use hashbrown::hash_table::{Entry, HashTable};
use once_cell::race::OnceBox;

use super::dictionaries::{DictionaryField, dictionaries};
use super::distinct::bytes_of;
use super::types::{dictionary_values, value_type};
use super::{Fanout, Layer, Leaf, Offsets, ValueType, Values, assemble, shred};
use crate::base::{Error, Result, sort};
use crate::encoding::cursor::{Cursor, Put};
use crate::kernel::arrays::prefix;

/// The most values in one list.
pub(crate) const MAX_CATEGORIES: usize = 1 << 20;

/// The bytes of the distinct values of one dictionary, in order.
#[derive(Default)]
pub(crate) struct Categories {
    bytes: Vec<u8>,
    /// Where each value ends in `bytes`.
    ends: Vec<usize>,
    /// The place of each value, by its hash, unless no write has needed that.
    places: HashTable<u32>,
    /// The same, where a read is the first to need it.
    late_places: OnceBox<HashTable<u32>>,
    hasher: RandomState,
    /// All the values, which every restored array shares.
    whole: OnceBox<ArrayRef>,
    /// The dictionary that was noted last. The batches of a stream often share one.
    noted: Option<ArrayRef>,
}

impl<'a> FromIterator<&'a [u8]> for Categories {
    fn from_iter<I: IntoIterator<Item = &'a [u8]>>(values: I) -> Self {
        let mut list = Self::default();
        list.add(values.into_iter(), false);
        list
    }
}

impl Clone for Categories {
    fn clone(&self) -> Self {
        Self {
            bytes: self.bytes.clone(),
            ends: self.ends.clone(),
            places: self.places.clone(),
            late_places: OnceBox::new(),
            hasher: self.hasher.clone(),
            whole: OnceBox::new(),
            noted: None,
        }
    }
}

fn value_at<'a>(bytes: &'a [u8], ends: &[usize], place: usize) -> &'a [u8] {
    &bytes[if place == 0 { 0 } else { ends[place - 1] }..ends[place]]
}

/// Whether each of `count` strings is greater than the one before. Their first bytes mostly tell.
fn ascend(offsets: &Offsets, data: &[u8], count: usize) -> bool {
    let mut last = 0;
    (0..count).all(|slot| {
        let head = prefix(data, offsets.of(slot)).swap_bytes();
        std::mem::replace(&mut last, head) < head
            || slot == 0
            || data[offsets.of(slot - 1)] < data[offsets.of(slot)]
    })
}

impl Categories {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The size of all the values.
    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn value(&self, place: usize) -> &[u8] {
        value_at(&self.bytes, &self.ends, place)
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.len()).map(|place| self.value(place))
    }

    pub fn contains(&self, value: &[u8]) -> bool {
        self.place_of(value).is_some()
    }

    fn places(&self) -> &HashTable<u32> {
        if self.places.len() == self.len() {
            return &self.places;
        }
        self.late_places.get_or_init(|| {
            let hash = |place: &u32| self.hasher.hash_one(self.value(*place as usize));
            let mut places = HashTable::with_capacity(self.len());
            (0..self.len() as u32).for_each(|place| _ = places.insert_unique(hash(&place), place, hash));
            Box::new(places)
        })
    }

    fn place_of(&self, value: &[u8]) -> Option<usize> {
        let found =
            self.places().find(self.hasher.hash_one(value), |&place| self.value(place as usize) == value);
        found.map(|&place| place as usize)
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.put_count(self.len());
        self.values().for_each(|value| out.put_bytes(value));
    }

    pub fn read(cursor: &mut Cursor) -> Result<Self> {
        let count = cursor.count(MAX_CATEGORIES)?;
        (0..count).map(|_| cursor.bytes()).collect()
    }

    /// Takes in the values of a dictionary, as [`add`](Self::add) does.
    pub fn note(&mut self, values: &ArrayRef, in_order: bool) -> Result<()> {
        if self.noted.as_ref().is_some_and(|noted| is_shared(noted, values)) {
            return Ok(());
        }
        let leaf = flat_leaf(values)?;
        let nulls = values.nulls();
        if let Values::Bytes { offsets, data } = &leaf.values
            && self.is_empty()
            && values.null_count() == 0
            && ascend(offsets, data, values.len())
        {
            let span = offsets.span();
            let ends = (0..values.len()).map(|slot| offsets.of(slot).end - span.start).collect();
            *self = Self { bytes: data[span].to_vec(), ends, ..Self::default() };
        } else {
            let valid = (0..values.len()).filter(|&slot| nulls.is_none_or(|nulls| nulls.is_valid(slot)));
            self.add(valid.map(|slot| bytes_of(&leaf.values, slot)), in_order);
        }
        self.noted = Some(values.clone());
        Ok(())
    }

    /// Adds the new ones of `values` at the end. If they are `in_order`, a new one goes before the next
    /// known one that follows it.
    pub fn add<'a>(&mut self, values: impl Iterator<Item = &'a [u8]>, in_order: bool) {
        let known = self.len();
        let mut values = values.peekable();
        // Values that ascend, as pandas's do, are distinct without a look-up.
        let mut last = None;
        while let Some(value) = values.next_if(|&value| known == 0 && last < Some(value)) {
            self.bytes.extend_from_slice(value);
            self.ends.push(self.bytes.len());
            last = Some(value);
        }
        let successors =
            if values.peek().is_some() { self.add_new(values, known, in_order) } else { Vec::new() };
        if self.len() > known {
            self.whole = OnceBox::new();
        }
        if !successors.is_empty() {
            let rank = |place: usize| match place.checked_sub(known) {
                None => (place, usize::MAX),
                Some(new) => (successors.get(new).copied().unwrap_or(known), new),
            };
            let mut order: Vec<_> = (0..self.len()).collect();
            sort::sort_by_key(&mut order, |&place| rank(place));
            let values: Vec<_> = order.into_iter().map(|place| self.value(place)).collect();
            *self = values.into_iter().collect();
        }
    }

    /// Adds the new ones of `values` at the end. If they are `in_order`, returns for each but the last few which of
    /// the first `known` it goes before.
    fn add_new<'a>(
        &mut self,
        values: impl Iterator<Item = &'a [u8]>,
        known: usize,
        in_order: bool,
    ) -> Vec<usize> {
        if self.places.len() < self.len() {
            self.places = self.places().clone();
            self.late_places = OnceBox::new();
        }
        let Self { bytes, ends, places, hasher, .. } = self;
        let more = values.size_hint().1.unwrap_or(0).min(MAX_CATEGORIES).saturating_sub(known);
        places.reserve(more, |&place| hasher.hash_one(value_at(bytes, ends, place as usize)));
        let mut successors = Vec::new();
        for value in values {
            let at = |place: &u32| value_at(bytes, ends, *place as usize);
            match places.entry(
                hasher.hash_one(value),
                |place| at(place) == value,
                |place| hasher.hash_one(at(place)),
            ) {
                Entry::Occupied(place) if in_order && (*place.get() as usize) < known => {
                    successors.resize(ends.len() - known, *place.get() as usize);
                }
                Entry::Occupied(_) => {}
                Entry::Vacant(slot) => {
                    slot.insert(ends.len() as u32);
                    bytes.extend_from_slice(value);
                    ends.push(bytes.len());
                }
            }
        }
        successors
    }

    /// The same rows over all of these values, or over just theirs, in order, if the keys cannot number all.
    pub fn restore(&self, array: ArrayRef) -> Result<ArrayRef> {
        let dictionary = array.as_any_dictionary();
        let data_type = dictionary.values().data_type();
        let used = flat_leaf(dictionary.values())?;
        let place = |slot| {
            let value = bytes_of(&used.values, slot);
            // Any value will do for the blank under a null.
            let is_blank = || used.rows() == 1 && !self.is_empty() && value.iter().all(|&byte| byte == 0);
            self.place_of(value).or_else(|| is_blank().then_some(0))
        };
        let Some(places) = (0..used.rows()).map(place).collect::<Option<Vec<_>>>() else { return Ok(array) };
        let over = |values: ArrayRef, places: &[usize]| {
            let array = array.as_ref();
            downcast_dictionary_array!(array => rekeyed(array, places, values), _ => None)
        };
        if let Some(whole) = over(self.to_array(data_type)?, &places) {
            return Ok(whole);
        }
        let mut kept = places.clone();
        kept.sort_unstable();
        let ranks: Vec<_> = places.iter().map(|place| kept.partition_point(|other| other < place)).collect();
        let values = flat_array(data_type, kept.iter().map(|&place| self.value(place)))?;
        Ok(over(values, &ranks).unwrap_or_else(|| array.clone()))
    }

    /// The values as an array of `data_type`, which is the same in every call.
    pub fn to_array(&self, data_type: &DataType) -> Result<ArrayRef> {
        let build = || flat_array(data_type, self.values()).map(Box::new);
        self.whole.get_or_try_init(build).cloned()
    }
}

/// The rows of `array` over `values`, which has each of its own at `places`. `None` if the keys are too narrow.
fn rekeyed<K: ArrowDictionaryKeyType>(
    array: &DictionaryArray<K>,
    places: &[usize],
    values: ArrayRef,
) -> Option<ArrayRef> {
    K::Native::from_usize(values.len().saturating_sub(1))?;
    let codes: Vec<_> = places.iter().map(|&place| K::Native::usize_as(place)).collect();
    let keys = array.keys().unary::<_, K>(|key| codes.get(key.as_usize()).copied().unwrap_or_default());
    Some(Arc::new(DictionaryArray::try_new(keys, values).ok()?))
}

/// Whether two arrays are the same memory.
pub(super) fn is_shared(a: &ArrayRef, b: &ArrayRef) -> bool {
    Arc::ptr_eq(a, b) || a.to_data().ptr_eq(&b.to_data())
}

fn flat_array<'a>(data_type: &DataType, chosen: impl Iterator<Item = &'a [u8]>) -> Result<ArrayRef> {
    let chosen: Vec<_> = chosen.collect();
    let data = Buffer::from_slice_ref(chosen.concat());
    let values = match value_type(data_type) {
        Some(ValueType::Bits) => Values::Bits(chosen.iter().map(|&value| value == [1]).collect()),
        Some(ValueType::Fixed { width, .. }) => Values::Fixed { width, data },
        _ => {
            let ends = chosen.iter().scan(0, |end, value| {
                *end += value.len() as i64;
                Some(*end)
            });
            Values::Bytes { offsets: Offsets::from_bounds([0].into_iter().chain(ends).collect()), data }
        }
    };
    let layers = vec![Layer { len: chosen.len(), validity: None, fanout: Fanout::Single }];
    assemble(&dictionary_values(data_type), vec![Leaf { layers, values }])
}

fn flat_leaf(values: &dyn Array) -> Result<Leaf> {
    Ok(shred(&dictionary_values(values.data_type()), values)?.remove(0))
}

/// Whether there is an ordered dictionary of flat values anywhere in `field`. A file keeps those whole.
pub(crate) fn has_categories(field: &Field) -> bool {
    dictionaries(field).iter().any(DictionaryField::is_ordered)
}

/// Merges the ordered dictionaries of a column into `known`, which has an entry for each of its leaves.
pub(crate) fn note_categories(field: &Field, array: &ArrayRef, known: &mut [&mut Categories]) -> Result<()> {
    for dictionary in dictionaries(field).iter().filter(|dictionary| dictionary.is_ordered()) {
        let known = &mut known[dictionary.leaf];
        known.note(&dictionary.values_in(array), true)?;
        if known.len() > MAX_CATEGORIES {
            return Err(too_many_categories(field.name()));
        }
    }
    Ok(())
}

/// The error for an ordered dictionary past [`MAX_CATEGORIES`].
pub(crate) fn too_many_categories(column: &str) -> Error {
    Error::invalid(format!("the ordered dictionary {column:?} has over {MAX_CATEGORIES} values"))
}

/// Gives the dictionaries of an assembled column the values that `known` has for their leaves, if any.
pub(crate) fn restore_categories(field: &Field, array: ArrayRef, known: &[&Categories]) -> Result<ArrayRef> {
    let mut listed = dictionaries(field).into_iter().filter(|dictionary| !known[dictionary.leaf].is_empty());
    listed.try_fold(array, |array, dictionary| {
        dictionary.replace_in(array, &|array| known[dictionary.leaf].restore(array))
    })
}
