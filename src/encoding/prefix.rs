//! Large values that begin alike, as the images of one encoder do, with that beginning stored once.

use std::ops::Range;

use super::codec::PREFIXED;
use super::cursor::{Put, malformed};
use super::encoded::{Encoded, Form};
use super::sink::grow;
use super::values::Offsets;
use crate::base::Result;
use crate::runtime::Output;

/// It lies in the page's header.
const LONGEST: usize = 4 << 10;

/// The strings without what all but the empty ones begin with, if that is a hundredth of them.
pub(super) fn encode<'a>(offsets: &'a Offsets, data: &'a [u8]) -> Option<Encoded<'a>> {
    let bytes = offsets.span().len();
    let strings =
        (0..offsets.items()).map(|slot| &data[offsets.of(slot)]).filter(|string| !string.is_empty());
    let count = strings.clone().count();
    let first = strings.clone().next()?;
    let mut prefix = &first[..first.len().min(LONGEST)];
    for string in strings {
        if !string.starts_with(prefix) {
            prefix = &prefix[..prefix.iter().zip(string).take_while(|(ours, theirs)| ours == theirs).count()];
        }
        if prefix.len() * (count - 1) * 100 < bytes {
            return None;
        }
    }
    let mut header = vec![PREFIXED];
    header.put_bytes(prefix);
    let form = Form::Bytes { offsets, data, shared: prefix.len() };
    Some(Encoded { header, ..Encoded::plain(form, bytes - prefix.len() * count) })
}

/// Adds the strings in `span` of those between `bounds`, which start at zero and whose ends are `stored`.
pub(super) fn decode(
    prefix: &[u8],
    mut stored: &[u8],
    bounds: &[u32],
    span: &Range<usize>,
    data: &mut Output<u8>,
) -> Result<()> {
    let lengths = bounds[..=span.end].array_windows().map(|[start, end]| (end - start) as usize);
    for (slot, len) in lengths.enumerate().filter(|(_, len)| *len > 0) {
        let rest = len.checked_sub(prefix.len()).and_then(|len| stored.split_off(..len));
        let rest = rest.ok_or_else(|| malformed("string: it lies outside its unit"))?;
        if slot >= span.start {
            for part in [prefix, rest] {
                grow(data, part.len()).copy_from_slice(part);
            }
        }
    }
    Ok(())
}
