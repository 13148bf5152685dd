//! Encodes one page, choosing its layout from its rows.

use std::sync::Arc;

use super::full_zip::{Stride, slots_per_row, write_indexed};
use super::leaf_sink::{Extent, LeafSink};
use super::mini_block::{self, shift_for};
use super::nesting::{Fanout, Layer, Leaf, LeafType, Shape, ValueType};
use super::page::{CONSTANT, FULL_ZIP_FIXED, FULL_ZIP_INDEXED, MINI_BLOCK, PageInfo, SPARSE};
use super::unit::UnitWriter;
use super::weight::{PAGE_WEIGHT, WEIGHT_PER_BYTE, weight};
use super::zone::{self, Zone};
use crate::base::{FileId, Result};
use crate::encoding::BLOCK;
use crate::encoding::compression::{Compression, Compressor};
use crate::encoding::encoded::Form;
use crate::encoding::packer::Packer;
use crate::encoding::sampler::{self, Options};
use crate::encoding::stream::write_unset;
use crate::encoding::strings::StringHistory;
use crate::encoding::symbols::SymbolEncoder;
use crate::runtime::Context;

/// Rows that take this many bytes once encoded are each a unit.
const LARGE_ROW: usize = 256;
/// Vectors are sought one by one, so smaller ones are worth a checksum each.
const LARGE_VECTOR: usize = 96;
/// A chunk takes from half of this to all of it.
const CHUNK_BYTES: usize = 1600;
/// Finding a string or a list means adding up the lengths before it, so their chunks are smaller.
const UNEVEN_CHUNK_BYTES: usize = 1000;
/// A search reads single vectors, and checks the whole chunk of each.
const VECTOR_CHUNK_BYTES: usize = 512;
/// Compression needs more to work on.
const COMPRESSED_CHUNK_BYTES: usize = 16 << 10;

/// Writes the pages of one leaf of one file, from any thread.
pub(crate) struct PageWriter {
    pub leaf_type: LeafType,
    /// What the column asked for, if anything.
    pub compression: Option<Compression>,
    pub history: StringHistory,
}

pub(crate) struct WrittenPage {
    /// Its offset is yet to be set.
    pub info: PageInfo,
    pub header: Vec<u8>,
    pub data: Vec<u8>,
    /// The table that its strings need.
    pub symbols: Option<Arc<SymbolEncoder>>,
    pub zones: Vec<Zone>,
}

impl PageWriter {
    /// Encodes `leaf`, which has a row at least, as the page with this `serial`.
    /// Given the row of the file that it begins at, it measures its zones too.
    pub fn write(
        &self,
        leaf: &Leaf,
        file: FileId,
        serial: u32,
        first: Option<u64>,
        context: &Context,
    ) -> Result<WrittenPage> {
        let extent = Extent::of(leaf);
        let weight = weight(leaf, 0..leaf.rows());
        let mut header = vec![0];
        let stored = self.drop_null_rows(leaf, context, &mut header);
        let whole = leaf;
        let leaf = stored.as_ref().unwrap_or(leaf);

        let is_oversized = weight > PAGE_WEIGHT;
        let is_vector = slots_per_row(&self.leaf_type.layers).is_some_and(|slots| slots >= 16);
        let options = Options {
            context,
            compression: self.compression,
            history: &self.history,
            is_oversized,
            is_vector,
            is_nested: self.leaf_type.layers.iter().any(|shape| *shape != Shape::Single),
            rows: leaf.rows(),
        };
        let mut packer = Packer::default();
        let values = sampler::encode(
            &leaf.values,
            self.leaf_type.values,
            leaf.present().as_ref(),
            options,
            &mut packer,
        )?;
        let measure =
            |first| zone::measure(whole, &self.leaf_type, stored.is_none().then_some(&values), first);
        let zones = first.map(measure).unwrap_or_default();
        let nullable =
            leaf.layers.iter().rev().fold(0, |mask, layer| mask << 1 | u128::from(nulls(layer) > 0));
        header.extend_from_slice(&nullable.to_le_bytes()[..leaf.layers.len().div_ceil(8)]);
        header.push(values.compression as u8);
        header.extend_from_slice(&values.header);

        let mut units = UnitWriter {
            leaf,
            values: &values,
            nullable,
            shortest: if is_oversized { weight.div_ceil(WEIGHT_PER_BYTE as usize) } else { 0 },
            file,
            serial,
            packer,
            compressor: Compressor::default(),
            data: Vec::with_capacity(values.estimate + values.estimate / 4 + 64),
        };
        header[0] |= self.lay_out(&mut units, is_oversized, stored.is_some(), &mut header)?;
        let data = units.data;
        let info = PageInfo { extent, weight: weight as u64, serial, offset: 0, len: data.len() as u64 };
        let symbols = if let Form::Symbols { encoder, .. } = values.form { Some(encoder) } else { None };
        Ok(WrittenPage { info, header, data, symbols, zones })
    }

    /// The rows that are not null, and their positions in `header`, where leaving out the others pays.
    fn drop_null_rows(&self, leaf: &Leaf, context: &Context, header: &mut Vec<u8>) -> Option<Leaf> {
        let validity = leaf.layers[0].validity.as_ref()?;
        let rows = leaf.rows();
        let valid = leaf.rows() - validity.null_count();
        let is_rare = rows >= BLOCK && valid <= rows / 32;
        // Null rows would take as much room as the others, and keep them from a fixed stride.
        let row_slots = slots_per_row(&self.leaf_type.layers).unwrap_or(0);
        let is_large = row_slots * self.leaf_type.values.width() >= LARGE_ROW;
        if valid == 0 || valid == rows || !(is_rare || is_large) {
            return None;
        }
        header[0] = SPARSE;
        write_unset(Some(&!validity.inner()), 0..rows, header);
        let runs: Vec<_> = validity.valid_slices().map(|(start, end)| leaf.slice(start..end)).collect();
        Some(LeafSink::join(context, &self.leaf_type, &runs))
    }

    /// Writes the units, and what finds them to `header`. Returns the layout.
    fn lay_out(
        &self,
        units: &mut UnitWriter,
        is_oversized: bool,
        is_sparse: bool,
        header: &mut Vec<u8>,
    ) -> Result<u8> {
        let leaf = units.leaf;
        let values = units.values;
        let lists = leaf.layers.iter().filter(|layer| matches!(layer.fanout, Fanout::List(_)));
        let lengths: usize = lists.map(|layer| layer.len / 2).sum();
        let row_bytes = (values.estimate + lengths) as f64 / leaf.rows() as f64;

        if !is_oversized && leaf.layers.iter().all(is_uniform) && values.form.is_constant() {
            let items = leaf.layers.iter().map(|layer| layer.len).max().unwrap_or_default();
            let shift = shift_for(items as f64 / leaf.rows() as f64, BLOCK);
            units.write(0..leaf.rows().min(1 << shift))?;
            header.push(shift as u8);
            header.append(&mut units.data);
            return Ok(CONSTANT);
        }
        if let Some(stride) = self.stride(units, row_bytes) {
            stride.write(units, header);
            return Ok(FULL_ZIP_FIXED);
        }
        let is_asked_to_compress = self.compression.is_some_and(|method| method != Compression::None);
        let is_coded = matches!(values.form, Form::Integers(_));
        let (large_row, target) = match is_asked_to_compress {
            true => (COMPRESSED_CHUNK_BYTES / 4, COMPRESSED_CHUNK_BYTES),
            false if lengths > 0 || matches!(self.leaf_type.values, ValueType::Bytes { .. }) && !is_coded => {
                (LARGE_ROW, UNEVEN_CHUNK_BYTES)
            }
            false if matches!(values.form, Form::Ranks { .. }) => (LARGE_ROW, VECTOR_CHUNK_BYTES),
            false => (LARGE_ROW, CHUNK_BYTES),
        };
        if row_bytes >= large_row as f64 {
            write_indexed(units)?;
            return Ok(FULL_ZIP_INDEXED);
        }
        // A scan of a sparse page visits a chunk once for each run of its rows.
        let shift =
            shift_for(row_bytes, target).min(if is_sparse && !is_asked_to_compress { 6 } else { u32::MAX });
        mini_block::write(units, shift, target, header)?;
        Ok(MINI_BLOCK)
    }

    /// A fixed stride for large rows, unless it wastes much of the `row_bytes` that they need on average.
    fn stride(&self, units: &UnitWriter, row_bytes: f64) -> Option<Stride> {
        let slots = slots_per_row(&self.leaf_type.layers)?;
        let shortest = if slots > 1 { LARGE_VECTOR } else { LARGE_ROW } as f64;
        let is_regular = units.nullable == 0 && units.values.compression == Compression::None;
        if !is_regular || row_bytes < shortest * 0.75 || self.leaf_type.values.width() == 0 {
            return None;
        }
        let fits = |stride: &Stride| (shortest..=row_bytes * 1.25).contains(&(stride.len as f64));
        Stride::fit(&units.values.form, slots).filter(fits)
    }
}

fn nulls(layer: &Layer) -> usize {
    layer.validity.as_ref().map_or(0, |validity| validity.null_count())
}

/// Whether all of a layer's items are alike in validity and length.
fn is_uniform(layer: &Layer) -> bool {
    let same_lengths = match &layer.fanout {
        Fanout::List(offsets) => (1..layer.len).all(|item| offsets.of(item).len() == offsets.of(0).len()),
        Fanout::Single | Fanout::Fixed(_) => true,
    };
    same_lengths && (nulls(layer) == 0 || nulls(layer) == layer.len)
}
