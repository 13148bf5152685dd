//! Chooses how a page of strings is stored: a dictionary, a symbol table, compressed or plain.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use arrow_array::OffsetSizeTrait;

use super::codec::SYMBOLS;
use super::compression::{Compression, Compressor};
use super::distinct;
use super::encoded::{Encoded, Form};
use super::packer::Packer;
use super::sampler::{Options, dictionary_header};
use super::symbols::{Codes, SymbolEncoder};
use super::values::Offsets;
use crate::base::{Result, locked};

/// Strings this long on average hold repeats of their own, so each is worth compressing alone.
const LARGE_STRING: usize = 512;
/// Strings this long on average need no table to find their repeats.
const HUGE_STRING: usize = 64 << 10;
/// Training takes longer than writing a small file, and would save it a few kilobytes.
const FEWEST_TRAINED: usize = 32 << 10;

/// What a leaf's pages of strings learn from each other.
#[derive(Default)]
pub(crate) struct StringHistory {
    /// The symbol table that they share for as long as it suits them.
    encoder: Mutex<Option<Arc<SymbolEncoder>>>,
    expected_bytes: AtomicUsize,
    /// The pages since the last that had few enough distinct strings for a dictionary.
    varied_pages: AtomicUsize,
}

impl StringHistory {
    /// Says how many bytes of strings a new table may expect to serve, which sets its size.
    pub fn expect(&self, bytes: usize) {
        self.expected_bytes.store(bytes, Ordering::Relaxed);
    }

    /// The shared encoder, trained on these strings if there is none or it is `stale`.
    fn get<O: OffsetSizeTrait>(
        &self,
        bounds: &[O],
        data: &[u8],
        stale: Option<&Arc<SymbolEncoder>>,
    ) -> Option<Arc<SymbolEncoder>> {
        let mut shared = locked(&self.encoder);
        let expected = self.expected_bytes.load(Ordering::Relaxed);
        if expected < FEWEST_TRAINED {
            return None;
        }
        if shared.as_ref().is_none_or(|shared| stale.is_some_and(|stale| Arc::ptr_eq(shared, stale))) {
            *shared = SymbolEncoder::train(bounds, data, expected).map(Arc::new);
        }
        shared.clone()
    }

    /// Encodes `bytes` of strings, if their codes take fewer than `most`, and returns the bytes that they take.
    fn encode<O: OffsetSizeTrait>(
        &self,
        bounds: &[O],
        data: &[u8],
        bytes: usize,
        most: usize,
    ) -> Option<(Arc<SymbolEncoder>, Codes, usize)> {
        const WORTH_SAMPLING: usize = 256 << 10;
        // A sample cuts symbols short, so it does a little worse than whole strings.
        let may_pay = |ratio: f64| bytes as f64 * ratio * 0.93 < most as f64;
        let mut encoder = self.get(bounds, data, None)?;
        if bytes >= WORTH_SAMPLING {
            let mut ratio = encoder.ratio_on(bounds, data);
            if ratio > encoder.ratio() * 1.15 && may_pay(encoder.ratio()) {
                encoder = self.get(bounds, data, Some(&encoder))?;
                ratio = encoder.ratio();
            }
            if !may_pay(ratio) {
                return None;
            }
        }
        let mut codes = Codes::default();
        encoder.encode(bounds, data, &mut codes);
        let size = codes.codes.len() * encoder.code_bits() / 8;
        (size < most).then_some((encoder, codes, size))
    }
}

pub(super) fn encode<'a>(
    offsets: &'a Offsets,
    data: &'a [u8],
    options: Options,
    packer: &mut Packer,
) -> Result<Encoded<'a>> {
    match offsets {
        Offsets::Narrow(bounds) => encode_between(bounds, offsets, data, options, packer),
        Offsets::Wide(bounds) => encode_between(bounds, offsets, data, options, packer),
    }
}

fn encode_between<'a, O: OffsetSizeTrait>(
    bounds: &[O],
    offsets: &'a Offsets,
    data: &'a [u8],
    options: Options,
    packer: &mut Packer,
) -> Result<Encoded<'a>> {
    let slots = offsets.items();
    let bytes = offsets.span().len();
    let lengths = slots * 3 / 4;
    let mut best = Encoded::plain(Form::Bytes { offsets, data }, bytes + lengths);
    if bytes == 0 {
        return Ok(best);
    }
    if !options.is_oversized
        && let Some(coded) = with_dictionary(bounds, data, options, packer)
    {
        // Codes decode and filter fastest, so they win wherever they do as well as symbols would.
        if coded.form.is_constant() || coded.size() < best.size() * 2 / 5 {
            return Ok(coded);
        }
        if coded.size() < best.size() {
            best = coded;
        }
    }
    if options.compression.is_some() {
        return Ok(best);
    }
    let mut size = best.size();
    if bytes / slots >= LARGE_STRING {
        let (compression, ratio) = try_compression(offsets, data)?;
        let compressed = (bytes as f64 * ratio) as usize;
        if compression == Compression::None {
            return Ok(best);
        } else if compressed < size {
            best = Encoded { compression, ..Encoded::plain(Form::Bytes { offsets, data }, bytes + lengths) };
            // Symbols decode several times as fast as zstd, and about as fast as LZ4.
            size = if compression == Compression::Zstd { compressed * 3 / 2 } else { compressed };
        }
    }
    if bytes / slots < HUGE_STRING
        && !options.is_oversized
        && let Some((encoder, codes, coded)) =
            options.history.encode(bounds, data, bytes, (size - size / 16).saturating_sub(lengths))
    {
        let form = Form::Symbols { encoder, codes, offsets };
        best = Encoded { header: vec![SYMBOLS], ..Encoded::plain(form, coded + lengths) };
    }
    Ok(best)
}

fn with_dictionary<'a, O: OffsetSizeTrait>(
    bounds: &[O],
    data: &[u8],
    options: Options,
    packer: &mut Packer,
) -> Option<Encoded<'a>> {
    let mut codes = options.context.output(bounds.len() - 1);
    // Finding that there are too many takes time, so after that only every sixteenth page looks.
    let varied_pages = &options.history.varied_pages;
    let is_worth_a_look = varied_pages.load(Ordering::Relaxed).is_multiple_of(16);
    let look = || distinct::of_strings(bounds, data, codes.len() / 2, &mut codes);
    let Some(firsts) = is_worth_a_look.then(look).flatten() else {
        varied_pages.fetch_add(1, Ordering::Relaxed);
        return None;
    };
    varied_pages.store(0, Ordering::Relaxed);
    let mut entries = Vec::new();
    let mut ends = vec![0];
    for &slot in &firsts {
        entries.extend_from_slice(&data[bounds[slot].as_usize()..bounds[slot + 1].as_usize()]);
        ends.push(entries.len() as u32);
    }
    let mut header = dictionary_header(firsts.len());
    packer.write_lengths(&ends, &mut header);
    header.extend(entries);
    Some(Encoded { entry_slots: firsts, ..Encoded::of_integers(header, codes, packer) })
}

/// The compression that clearly pays on a sample of large strings, and the share of them that it leaves.
fn try_compression(offsets: &Offsets, data: &[u8]) -> Result<(Compression, f64)> {
    const SAMPLES: usize = 8;
    const SAMPLE_BYTES: usize = 16 << 10;
    let mut compressor = Compressor::default();
    let mut plain = 1;
    let mut lz4 = 1;
    let mut zstd = 1;
    for slot in (0..offsets.items()).step_by(offsets.items().div_ceil(SAMPLES)) {
        // The middle, since media files often begin with a header that compresses well.
        let string = &data[offsets.of(slot)];
        let sample =
            &string[string.len().saturating_sub(SAMPLE_BYTES) / 2..][..string.len().min(SAMPLE_BYTES)];
        plain += sample.len();
        lz4 += compressor.compress(Compression::Lz4, sample)?.len();
        zstd += compressor.compress(Compression::Zstd, sample)?.len();
    }
    let (compression, size) = match () {
        _ if zstd * 10 < lz4 * 7 && zstd * 20 > plain => (Compression::Zstd, zstd),
        _ if lz4 * 10 < plain * 8 => (Compression::Lz4, lz4),
        _ if zstd * 10 < plain * 8 => (Compression::Zstd, zstd),
        _ => (Compression::None, plain),
    };
    Ok((compression, size as f64 / plain as f64))
}
