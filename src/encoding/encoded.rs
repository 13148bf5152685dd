//! A page's values once their codec is chosen, from which any run of slots can be written.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::BLOCK;
use super::compression::Compression;
use super::cursor::Put;
use super::digits::{self, Template};
use super::frame::Frame;
use super::packer::Packer;
use super::ranked::RankPacking;
use super::repeats;
use super::symbols::{Codes, SHORTEST_REPEAT, SymbolEncoder};
use super::values::Offsets;
use crate::kernel::survey::spread;
use crate::runtime::Output;

/// What [`super::sampler::encode`] makes of a page.
pub(crate) struct Encoded<'a> {
    /// The codec, as [`super::codec::Codec::read`] reads it.
    pub header: Vec<u8>,
    pub form: Form<'a>,
    /// About the bytes that all the slots take before compression.
    pub estimate: usize,
    pub compression: Compression,
    /// For a dictionary of strings, a slot that has each code.
    pub entry_slots: Vec<usize>,
}

impl Encoded<'_> {
    /// The slots of the least and the greatest string in `slots`, if their codes tell.
    pub fn extreme_slots(&self, slots: Range<usize>) -> Option<[usize; 2]> {
        let (Form::Integers(codes), [_, ..]) = (&self.form, &self.entry_slots[..]) else { return None };
        let (least, range) = spread(&codes[slots]);
        Some([least, least + range].map(|code| self.entry_slots[code as usize]))
    }
}

/// The values in the form that their codec stores.
pub(crate) enum Form<'a> {
    Null,
    Fixed {
        width: usize,
        data: Cow<'a, [u8]>,
    },
    Integers(Output<u64>),
    Ranks {
        packing: RankPacking,
        ranks: Output<u16>,
    },
    /// The first `shared` bytes of each string that is not empty are left out.
    Bytes {
        offsets: &'a Offsets,
        data: &'a [u8],
        shared: usize,
    },
    Symbols {
        encoder: Arc<SymbolEncoder>,
        codes: Codes,
        offsets: &'a Offsets,
        has_repeats: bool,
    },
    Digits {
        template: Template,
        digits: Output<u8>,
        offsets: &'a Offsets,
    },
}

impl Form<'_> {
    /// Whether every slot is written alike.
    pub fn is_constant(&self) -> bool {
        match self {
            Form::Null => true,
            Form::Integers(integers) => integers.chunks(BLOCK).all(|block| spread(block) == (integers[0], 0)),
            Form::Bytes { offsets, .. } => offsets.span().is_empty(),
            Form::Fixed { data, .. } => data.is_empty(),
            Form::Ranks { .. } | Form::Symbols { .. } | Form::Digits { .. } => false,
        }
    }

    /// Appends `slots` as [`super::codec::Codec::decode`] reads them.
    pub fn write(&self, slots: Range<usize>, packer: &mut Packer, out: &mut Vec<u8>) {
        let Range { start, end } = slots;
        match self {
            Form::Null => {}
            Form::Fixed { width, data } => out.extend_from_slice(&data[start * width..end * width]),
            Form::Integers(integers) => packer.write(&integers[slots], out),
            Form::Ranks { packing, ranks } => packing.write(&ranks[slots], packer, out),
            Form::Bytes { offsets, data, shared: 0 } => {
                packer.write_offsets(offsets, slots, out);
                out.extend_from_slice(&data[offsets.get(start)..offsets.get(end)]);
            }
            Form::Bytes { offsets, data, shared } => {
                packer.write_offsets(offsets, slots.clone(), out);
                slots.for_each(|slot| {
                    out.extend_from_slice(data[offsets.of(slot)].get(*shared..).unwrap_or_default())
                });
            }
            Form::Symbols { encoder, codes, offsets, has_repeats } => {
                let bounds = &codes.offsets[start..=end];
                out.put_count(offsets.get(end) - offsets.get(start));
                packer.write_lengths(bounds, out);
                let codes = &codes.codes[bounds[0] as usize..bounds[end - start] as usize];
                if !has_repeats {
                    return encoder.pack(codes, out);
                }
                for block in repeats::write(codes, SHORTEST_REPEAT, packer, out).chunks(BLOCK) {
                    // A block with no stages: the codes fill their width, so there is nothing to plan.
                    out.push(0);
                    Frame { width: encoder.code_bits() as u32, ..Frame::default() }.write(out);
                    encoder.pack(block, out);
                }
            }
            Form::Digits { template, digits: values, offsets } => {
                packer.write_offsets(offsets, slots, out);
                let [start, end] = [start, end].map(|slot| offsets.get(slot) - offsets.get(0));
                digits::pack(&values[template.digits_of(start..end)], out);
            }
        }
    }
}
