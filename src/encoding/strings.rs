//! Chooses how a page of strings is stored: a dictionary, digits, a symbol table, compressed or plain.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arc_swap::ArcSwapOption;
use arrow_array::OffsetSizeTrait;

use super::codec::{SYMBOLS, SYMBOLS_WITH_REPEATS};
use super::compression::{Compression, Compressor};
use super::distinct;
use super::encoded::{Encoded, Form};
use super::packer::Packer;
use super::sampler::{Options, dictionary_header};
use super::symbols::{Codes, SHORTEST_REPEAT, SymbolEncoder};
use super::values::Offsets;
use super::{digits, prefix, repeats};
use crate::base::Result;

/// Strings this long on average hold repeats of their own, so each is worth compressing alone.
const LARGE_STRING: usize = 512;
/// Training takes longer than writing a small file, and would save it a few kilobytes.
const FEWEST_TRAINED: usize = 32 << 10;

/// What a leaf's pages of strings learn from each other.
#[derive(Default)]
pub(crate) struct StringHistory {
    /// The symbol table that they share for as long as it suits them.
    encoder: ArcSwapOption<SymbolEncoder>,
    expected_bytes: AtomicUsize,
    /// The pages since the last that had few enough distinct strings for a dictionary.
    varied_pages: AtomicUsize,
}

impl StringHistory {
    /// Says how many bytes of strings a new table may expect to serve, which sets its size.
    pub fn expect(&self, bytes: usize) {
        self.expected_bytes.store(bytes, Ordering::Relaxed);
    }

    fn train<O: OffsetSizeTrait>(&self, bounds: &[O], data: &[u8]) -> Option<Arc<SymbolEncoder>> {
        let expected = self.expected_bytes.load(Ordering::Relaxed);
        (expected >= FEWEST_TRAINED).then(|| SymbolEncoder::train(bounds, data, expected).map(Arc::new))?
    }

    /// The shared encoder, trained on these strings if there is none. No thread waits for another's training.
    fn get<O: OffsetSizeTrait>(&self, bounds: &[O], data: &[u8]) -> Option<Arc<SymbolEncoder>> {
        self.encoder.load_full().or_else(|| self.retrain(bounds, data))
    }

    fn retrain<O: OffsetSizeTrait>(&self, bounds: &[O], data: &[u8]) -> Option<Arc<SymbolEncoder>> {
        let encoder = self.train(bounds, data);
        self.encoder.store(encoder.clone());
        encoder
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
        let mut encoder = self.get(bounds, data)?;
        if bytes >= WORTH_SAMPLING {
            let mut ratio = encoder.ratio_on(bounds, data);
            if ratio > encoder.ratio() * 1.1 && may_pay(encoder.ratio()) {
                encoder = self.retrain(bounds, data)?;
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
    let plain = || Encoded::plain(Form::Bytes { offsets, data, shared: 0 }, bytes + lengths);
    let mut best = plain();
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
    if let Some((digits, are_ids)) = digits::encode(offsets, data, options.context) {
        best = best.or_smaller(Some(digits));
        if are_ids {
            return Ok(best);
        }
    }
    if options.compression.is_some() {
        return Ok(best);
    }
    let mut to_beat = best.to_beat();
    if bytes / slots >= LARGE_STRING {
        let (compression, ratio) = try_compression(bounds, offsets, data)?;
        let compressed = (bytes as f64 * ratio) as usize;
        if compression == Compression::None {
            let prefixed = (!options.is_oversized).then(|| prefix::encode(offsets, data)).flatten();
            return Ok(prefixed.filter(|prefixed| prefixed.size() < best.size()).unwrap_or(best));
        } else if compressed < best.size() {
            best = Encoded { compression, ..plain() };
            // Symbols decode twice as fast as zstd, and about as fast as LZ4.
            to_beat = if compression == Compression::Zstd { compressed * 5 / 4 } else { compressed };
        }
    }
    if options.is_oversized {
        return Ok(best);
    }
    Ok(with_symbols(bounds, offsets, data, to_beat, options, packer).unwrap_or(best))
}

/// The strings as codes of a symbol table, if they then take under `to_beat` bytes.
fn with_symbols<'a, O: OffsetSizeTrait>(
    bounds: &[O],
    offsets: &'a Offsets,
    data: &[u8],
    to_beat: usize,
    options: Options,
    packer: &mut Packer,
) -> Option<Encoded<'a>> {
    let bytes = offsets.span().len();
    let lengths = offsets.items() * 3 / 4;
    let is_large = bytes / offsets.items() >= LARGE_STRING;
    // Large strings that are text, as their codes show, may have repeats enough to make up the rest.
    let most = to_beat.saturating_sub(lengths).max(if is_large { bytes * 2 / 3 } else { 0 });
    let (encoder, codes, size) = options.history.encode(bounds, data, bytes, most)?;
    let string_len = |code: usize| {
        let next = codes.offsets.partition_point(|&start| start as usize <= code);
        (codes.offsets[next] - codes.offsets[next - 1]) as usize
    };
    let left = repeats::share_left(
        codes.codes.len(),
        SHORTEST_REPEAT,
        string_len,
        |run| codes.codes[run].to_vec(),
        |codes| codes.len() * encoder.code_bits(),
        packer,
    );
    // To take one short string, the repeats of its whole chunk are copied.
    let has_repeats = left < if is_large { 15.0 / 16.0 } else { 0.8 };
    let estimate = lengths + if has_repeats { (size as f64 * left) as usize } else { size };
    let header = vec![if has_repeats { SYMBOLS_WITH_REPEATS } else { SYMBOLS }];
    let form = Form::Symbols { encoder, codes, offsets, has_repeats };
    (estimate < to_beat).then(|| Encoded { header, ..Encoded::plain(form, estimate) })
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
fn try_compression<O: OffsetSizeTrait>(
    bounds: &[O],
    offsets: &Offsets,
    data: &[u8],
) -> Result<(Compression, f64)> {
    const SAMPLES: usize = 8;
    const SAMPLE_BYTES: usize = 16 << 10;
    let mut compressor = Compressor::default();
    let mut plain = 1;
    let mut lz4 = 1;
    let mut zstd = 1;
    let span = offsets.span();
    // By bytes, as the longest strings make up most of the page.
    for place in span.clone().step_by(span.len().div_ceil(SAMPLES.min(offsets.items()))) {
        let slot = bounds.partition_point(|bound| bound.as_usize() <= place) - 1;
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
