//! Chooses a page's codec by trying the candidates on samples.

use std::borrow::Cow;

use arrow_buffer::NullBuffer;

use super::BLOCK;
use super::codec::{DICTIONARY, NUMBERS, PLAIN};
use super::compression::Compression;
use super::cursor::Put;
use super::dictionary::{RAW_ENTRIES, write_numbers};
use super::distinct;
use super::encoded::{Encoded, Form};
use super::numbers::{Mapping, for_width};
use super::packer::Packer;
use super::ranked;
use super::strings::{self, StringHistory};
use super::values::{ValueKind, ValueType, Values};
use crate::base::Result;
use crate::kernel::arrays::prefix;
use crate::runtime::{Context, Output};

/// The most entries in a dictionary for vectors.
const VECTOR_ENTRIES: usize = 256;

/// What the sampler is told besides the values.
#[derive(Clone, Copy)]
pub(crate) struct Options<'a> {
    pub context: &'a Context,
    /// What the column asked for, if anything.
    pub compression: Option<Compression>,
    pub history: &'a StringHistory,
    /// The page is one huge row, which is not worth a copy eight times its size.
    pub is_oversized: bool,
    /// Rows are vectors, each of which would touch much of a large dictionary.
    pub is_vector: bool,
    /// Rows are lists, so no filter tests their integers where they lie.
    pub is_nested: bool,
    /// At least one.
    pub rows: usize,
}

/// Encodes the `slots` of `values`. Those that `present` leaves out may decode as anything.
pub(crate) fn encode<'a>(
    values: &'a Values,
    value_type: ValueType,
    present: Option<&NullBuffer>,
    options: Options,
    packer: &mut Packer,
) -> Result<Encoded<'a>> {
    let mut encoded = match (values, value_type) {
        (Values::Bits(bits), _) => {
            let mut integers = options.context.output(bits.len());
            integers.iter_mut().zip(bits).for_each(|(integer, bit)| *integer = u64::from(bit));
            fill_nulls(&mut integers, present);
            Encoded::of_integers(numbers_header(&Mapping::IDENTITY), integers, packer)
        }
        (Values::Fixed { data, .. }, ValueType::Fixed { width, kind }) => {
            encode_fixed(zero_nulls(data, width, present), width, kind, present, options, packer)
        }
        (Values::Bytes { offsets, data }, _) => strings::encode(offsets, data, options, packer)?,
        _ => Encoded::plain(Form::Null, 0),
    };
    encoded.compression = options.compression.unwrap_or(encoded.compression);
    Ok(encoded)
}

impl<'a> Encoded<'a> {
    pub(super) fn plain(form: Form<'a>, estimate: usize) -> Self {
        Encoded {
            header: vec![PLAIN],
            form,
            estimate,
            compression: Compression::None,
            entry_slots: Vec::new(),
        }
    }

    pub(super) fn of_integers(header: Vec<u8>, integers: Output<u64>, packer: &mut Packer) -> Self {
        let estimate = packer.estimate(&integers);
        Encoded { header, ..Encoded::plain(Form::Integers(integers), estimate) }
    }

    pub(super) fn size(&self) -> usize {
        self.header.len() + self.estimate
    }

    /// The size under which another form saves enough to be worth decoding.
    pub(super) fn to_beat(&self) -> usize {
        self.size() - self.size() / 16
    }

    /// The candidate if it saves enough, else this.
    pub(super) fn or_smaller(self, candidate: Option<Self>) -> Self {
        let pays = |candidate: &Self| candidate.size() < self.to_beat();
        candidate.filter(|candidate| pays(candidate) || candidate.form.is_constant()).unwrap_or(self)
    }
}

fn numbers_header(mapping: &Mapping) -> Vec<u8> {
    let mut header = vec![NUMBERS];
    mapping.write(&mut header);
    header
}

/// The start of the header of a dictionary of `entries`.
pub(super) fn dictionary_header(entries: usize) -> Vec<u8> {
    let mut header = vec![DICTIONARY];
    header.put_count(entries);
    header
}

/// Keeps whatever lay under the nulls out of the file.
fn zero_nulls<'a>(data: &'a [u8], width: usize, present: Option<&NullBuffer>) -> Cow<'a, [u8]> {
    let Some(nulls) = present.map(|present| !present.inner()) else { return data.into() };
    let is_zero = |slot: usize| match width {
        ..=16 => prefix(data, slot * width..(slot + 1) * width) == 0,
        _ => data[slot * width..][..width].iter().all(|&byte| byte == 0),
    };
    let mut zeroed = Cow::Borrowed(data);
    for slot in nulls.set_indices().filter(|&slot| !is_zero(slot)) {
        let bytes = &mut zeroed.to_mut()[slot * width..];
        match width {
            1 | 2 | 4 | 8 => for_width!(width, N => bytes[..N].fill(0)),
            _ => bytes[..width].fill(0),
        }
    }
    zeroed
}

/// Gives each null its neighbour's integer, which widens no frame and breaks no run.
fn fill_nulls(integers: &mut [u64], present: Option<&NullBuffer>) {
    let Some(present) = present else { return };
    let first = present.valid_indices().next().map_or(0, |slot| integers[slot]);
    for slot in (!present.inner()).set_indices() {
        integers[slot] = slot.checked_sub(1).map_or(first, |before| integers[before]);
    }
}

fn encode_fixed<'a>(
    data: Cow<'a, [u8]>,
    width: usize,
    kind: ValueKind,
    present: Option<&NullBuffer>,
    options: Options,
    packer: &mut Packer,
) -> Encoded<'a> {
    let slots = data.len() / width;
    let mut candidate = None;
    if !options.is_oversized && slots > 0 {
        let mut integers = options.context.output(slots);
        let map =
            || Mapping::choose(&data, width, kind, &mut integers, |integers| fill_nulls(integers, present));
        candidate = match Mapping::suits(width, kind).then(map).flatten() {
            Some(mapping) => Some(encode_numbers(&mapping, integers, width, options, packer)),
            None => distinct::of_fixed(&data, width, slots / 2, &mut integers).map(|firsts| {
                let mut header = dictionary_header(firsts.len());
                header.push(RAW_ENTRIES);
                firsts.iter().for_each(|slot| header.extend_from_slice(&data[slot * width..][..width]));
                Encoded::of_integers(header, integers, packer)
            }),
        };
    }
    Encoded::plain(Form::Fixed { width, data }, slots * width).or_smaller(candidate)
}

/// Stores the integers themselves, or their codes or ranks in a dictionary where that is clearly smaller.
fn encode_numbers<'a>(
    mapping: &Mapping,
    integers: Output<u64>,
    width: usize,
    options: Options,
    packer: &mut Packer,
) -> Encoded<'a> {
    const FEWEST_RANKED: usize = 4 * BLOCK;
    let direct = Encoded::of_integers(numbers_header(mapping), integers, packer);
    let Form::Integers(integers) = &direct.form else { return direct };
    let bits = direct.estimate as f64 * 8.0 / integers.len() as f64;
    let most_ranked = match mapping {
        _ if !options.is_nested || width > 8 || bits < 1.5 || integers.len() < FEWEST_RANKED => None,
        // Vectors of bytes are searched as they lie, at the speed of memory.
        Mapping::Scaled { .. } if options.is_vector && width == 1 => None,
        Mapping::Scaled { .. } => Some(integers.len() / 2),
        Mapping::Alp(_) => Some(VECTOR_ENTRIES),
        Mapping::FloatBits { .. } => None,
    };
    // Vectors would otherwise lie at a stride, where each takes the room of the largest.
    let to_beat = if options.is_vector { direct.size() - direct.size() / 64 } else { direct.to_beat() };
    let mut ranked =
        most_ranked.and_then(|most| ranked::encode(mapping, integers, most, to_beat, options, packer));
    // Ranks take two bits at least. Past twice that, a dictionary's codes would be no narrower.
    if let Some(ranked) = ranked.take_if(|ranked| ranked.estimate > integers.len() / 2) {
        return ranked;
    }
    // With more entries than this, codes would be nearly as wide as the integers.
    let most = ((bits - 0.7).floor().exp2() as usize).min(integers.len() / 8);
    let most = if options.is_vector { most.min(VECTOR_ENTRIES) } else { most };
    let coded =
        (most >= 2).then(|| with_dictionary(mapping, integers, width, most, options, packer)).flatten();
    direct.or_smaller(coded).or_smaller(ranked)
}

fn with_dictionary<'a>(
    mapping: &Mapping,
    integers: &[u64],
    width: usize,
    most: usize,
    options: Options,
    packer: &mut Packer,
) -> Option<Encoded<'a>> {
    let mut codes = options.context.output(integers.len());
    let entries =
        distinct::of_integers(integers, width, most, &mut codes).filter(|entries| entries.len() > 1)?;
    let mut header = vec![DICTIONARY];
    write_numbers(mapping, &entries, packer, &mut header);
    Some(Encoded::of_integers(header, codes, packer))
}
