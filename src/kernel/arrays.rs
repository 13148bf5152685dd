//! Makes Arrow's offsets, strings and views, checking all that its own constructors do, but faster.

use std::any::TypeId;
use std::hint::select_unpredictable;
use std::ops::Range;

use arrow_array::types::{ByteArrayType, ByteViewType, Int32Type};
use arrow_array::{
    Array, ArrayRef, DictionaryArray, GenericByteArray, GenericByteViewArray, Int32Array, OffsetSizeTrait,
};
use arrow_buffer::{ArrowNativeType, Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};

use super::{multiversion, vectorized};

/// Whether there is a first bound, which is not negative, and none is less than the one before.
pub(crate) fn are_offsets<O: OffsetSizeTrait>(bounds: &[O]) -> bool {
    let Some((first, rest)) = bounds.split_first() else { return false };
    // No early exit, so that the loop is vectorised.
    vectorized(
        #[inline(always)]
        || {
            let mut ascending = *first >= O::zero();
            for (before, after) in bounds.iter().zip(rest) {
                ascending &= before <= after;
            }
            ascending
        },
    )
}

multiversion! {
    /// Unlike the standard library's, it never branches, which suits the short pieces that it is given.
    fn is_ascii(bytes: &[u8]) -> bool {
        let mut bits = 0;
        for byte in bytes {
            bits |= byte;
        }
        bits < 0x80
    }
}

/// Whether each string between ascending `bounds` lies inside `data` and is UTF-8.
pub(crate) fn is_text<O: OffsetSizeTrait>(bounds: &[O], data: &[u8]) -> bool {
    // Piece by piece, so that a rare accent does not cost a look at every bound.
    (0..bounds.len().saturating_sub(1)).step_by(TEXT_PIECE).all(|first| {
        let bounds = &bounds[first..bounds.len().min(first + TEXT_PIECE + 1)];
        let start = bounds[0].as_usize();
        let cuts_no_character =
            |text: &str| bounds.iter().all(|bound| text.is_char_boundary(bound.as_usize() - start));
        data.get(start..bounds[bounds.len() - 1].as_usize()).is_some_and(|piece| {
            is_ascii(piece) || simdutf8::basic::from_utf8(piece).is_ok_and(cuts_no_character)
        })
    })
}

/// Strings checked at a time.
const TEXT_PIECE: usize = 1024;

/// The bounds as Arrow offsets, if they are such.
pub(crate) fn offset_buffer<O: OffsetSizeTrait>(bounds: ScalarBuffer<O>) -> Option<OffsetBuffer<O>> {
    // SAFETY: `are_offsets` tests exactly what `OffsetBuffer::new` does.
    are_offsets(&bounds).then(|| unsafe { OffsetBuffer::new_unchecked(bounds) })
}

/// An array of strings or binaries, if the parts make a valid one.
pub(crate) fn byte_array<T: ByteArrayType>(
    offsets: OffsetBuffer<T::Offset>,
    data: Buffer,
    nulls: Option<NullBuffer>,
) -> Option<GenericByteArray<T>> {
    let valid = offsets.last().as_usize() <= data.len()
        && nulls.as_ref().is_none_or(|nulls| nulls.len() == offsets.len() - 1)
        && (TypeId::of::<T::Native>() != TypeId::of::<str>() || is_text(&offsets, &data));
    // SAFETY: the offsets ascend by their type and end inside `data`, there is a validity bit for each
    // value, and each value of a string type is UTF-8.
    valid.then(|| unsafe { GenericByteArray::new_unchecked(offsets, data, nulls) })
}

/// Views of the values of `array`, unless they lie past the 2 GiB that a view can point into.
pub(crate) fn view_array<T: ByteArrayType, V: ByteViewType<Native = T::Native>>(
    array: &GenericByteArray<T>,
) -> Option<GenericByteViewArray<V>> {
    const INLINE: usize = 12;
    let data = Some(array.values()).filter(|data| data.len() <= i32::MAX as usize)?;
    let views = array.offsets().windows(2).map(|bounds| {
        let start = bounds[0].as_usize();
        let len = (bounds[1] - bounds[0]).as_usize();
        let head = prefix(data, start..start + select_unpredictable(len <= INLINE, len, 4));
        let offset = select_unpredictable(len <= INLINE, 0, start);
        len as u128 | head << 32 | (offset as u128) << 96
    });
    let views = views.collect::<Vec<_>>().into();
    // SAFETY: each view holds a valid value of the same native type, padded with zeros, or else that
    // value's first four bytes and its place in buffer 0.
    Some(unsafe { GenericByteViewArray::new_unchecked(views, [data.clone()].into(), array.nulls().cloned()) })
}

/// A dictionary array, if every key numbers one of `entries`, even under a null.
pub(crate) fn dictionary_array(keys: Int32Array, entries: ArrayRef) -> Option<DictionaryArray<Int32Type>> {
    let greatest = vectorized(
        #[inline(always)]
        || keys.values().iter().fold(0, |greatest, &key| greatest.max(key as u32)),
    );
    let valid = keys.is_empty() || (greatest as usize) < entries.len().min(i32::MAX as usize);
    // SAFETY: no key is negative or past the entries.
    valid.then(|| unsafe { DictionaryArray::new_unchecked(keys, entries) })
}

/// The first 16 bytes of `data[range]`, little-endian and padded with zeros.
#[inline(always)]
pub(crate) fn prefix(data: &[u8], range: Range<usize>) -> u128 {
    static KEPT: [u128; 17] = {
        let mut masks = [u128::MAX; 17];
        let mut len = 0;
        while len < 16 {
            masks[len] = (1 << (8 * len)) - 1;
            len += 1;
        }
        masks
    };
    #[cold]
    fn short(rest: &[u8]) -> u128 {
        rest.iter().rev().fold(0, |loaded, &byte| loaded << 8 | u128::from(byte))
    }
    let rest = &data[range.start..];
    rest.first_chunk().map_or_else(|| short(rest), |bytes| u128::from_le_bytes(*bytes))
        & KEPT[range.len().min(16)]
}
