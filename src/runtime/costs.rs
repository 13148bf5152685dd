//! What the planners take each step to cost on one thread, in nanoseconds.
//!
//! These only choose between ways to an answer, so they change its speed and never the answer or its recall.
//! `benches/plan_choice.rs` times the choices beside the ways that were not chosen.

use crate::kernel::{Level, level};

/// The steps whose speed is that of an instruction set's kernels.
pub(crate) struct KernelCosts {
    /// Testing one encoded value.
    pub sift: f64,
    /// Decoding one value.
    pub decode: f64,
    /// Scanning one byte of vector codes.
    pub code_byte: f32,
    /// Reading one item of a vector that lies in a run of others.
    pub streamed_item: f32,
    /// Measuring one dimension of a vector against one query.
    pub measured_item: f32,
}

const AVX512: KernelCosts = KernelCosts {
    sift: 0.04,
    decode: 0.5,
    code_byte: 1.0 / 24.0,
    streamed_item: 0.25,
    measured_item: 1.0 / 40.0,
};
// The others are those scaled by what `PILUM_SIMD` does to the same steps on one machine. Matrix products choose
// their own instructions, so theirs are scaled by the width of the registers.
const AVX2: KernelCosts =
    KernelCosts { sift: 0.13, decode: 0.65, code_byte: 1.0 / 12.0, streamed_item: 0.33, measured_item: 0.05 };
const SCALAR: KernelCosts =
    KernelCosts { sift: 0.36, decode: 1.2, code_byte: 2.0, streamed_item: 0.55, measured_item: 0.1 };

/// Those of the instruction set in use.
pub(crate) fn kernels() -> &'static KernelCosts {
    match level() {
        Level::Avx512 => &AVX512,
        // Not measured on Arm, whose four 128-bit units match two of 256 bits.
        Level::Avx2 | Level::Neon => &AVX2,
        Level::Scalar => &SCALAR,
    }
}

// Threads and stores.

/// Below this much of a take, or of a search, waking another thread costs more than it saves.
pub(crate) const PARALLEL_TAKE: u64 = 60_000;
pub(crate) const PARALLEL_SEARCH: f32 = 150_000.0;
/// Reading a stored byte from memory, and from an object store.
pub(crate) const LOCAL_BYTE: f64 = 0.1;
pub(crate) const REMOTE_BYTE: f64 = 2.0;
/// Starting a read of chosen rows.
pub(crate) const READ_START: f32 = 2500.0;
/// Taking one value, and one of its stored bytes.
pub(crate) const TAKEN_VALUE: u64 = 40;
pub(crate) const TAKEN_BYTE: f64 = 0.5;

// Filters.

/// A look-up this quick is taken without weighing the scan.
pub(crate) const NEGLIGIBLE_LOOKUP: f64 = 10_000.0;
/// Carrying an index's answer over to a fragment's rows, for each row.
pub(crate) const MASKED_ROW: f64 = 0.01;
/// Reading and testing one row's number by itself, and one row's text.
pub(crate) const LONE_ROW: f64 = 25.0;
pub(crate) const LONE_TEXT: f64 = 100.0;
/// Decoding and searching one byte of such a text.
pub(crate) const TESTED_TEXT_BYTE: f64 = 1.0;
/// Testing one candidate of a search against a filter.
pub(crate) const TESTED_CANDIDATE: f32 = 60.0;
/// Getting a long list of keys ready for a scan, for each edge.
pub(crate) const SCANNED_EDGE: f64 = 15.0;
/// Testing one decoded value: for null, against a few ranges of numbers, many, and ranges of bytes.
pub(crate) const NULL_TEST: f64 = 0.1;
pub(crate) const RANGE_TEST: f64 = 0.2;
pub(crate) const NUMBER_SET_TEST: f64 = 1.2;
pub(crate) const BYTE_SET_TEST: f64 = 12.0;
/// The same against a pattern, JSON documents, a text query, labels, and another column.
pub(crate) const PATTERN_TEST: f64 = 20.0;
pub(crate) const JSON_TEST: f64 = 500.0;
pub(crate) const WORDS_TEST: f64 = 400.0;
pub(crate) const LABEL_TEST: f64 = 15.0;
pub(crate) const COLUMN_TEST: f64 = 5.0;

// Sorted indexes: a page of keys, an edge of a range, a listed row, and a word of a bitmap.

pub(crate) const INDEX_PAGE: f64 = 400.0;
pub(crate) const INDEX_EDGE: f64 = 45.0;
pub(crate) const LISTED_ROW: f64 = 1.3;
pub(crate) const BITMAP_WORD: f64 = 0.35;

/// Finding the row of one posting of a full-text index.
pub(crate) const POSTING: f64 = 4.0;

// Vector searches.

/// Ranking a partition and finding its list.
pub(crate) const PARTITION: f32 = 60.0;
/// Keeping a row for a while, and passing it on with its id.
pub(crate) const KEPT_ROW: f32 = 3.0;
pub(crate) const CANDIDATE: f32 = 15.0;

/// Placing a query, making its tables and ranking the first partitions.
pub(crate) fn query_start(dimension: usize) -> f32 {
    8000.0 + 30.0 * dimension as f32
}

/// Making tables for one partition.
pub(crate) fn partition_tables(dimension: usize) -> f32 {
    100.0 + 4.0 * dimension as f32
}

/// Scanning a row's code, where `selectivity` of the rows are eligible. Blocks without any are passed over.
pub(crate) fn coded_row(code_len: usize, selectivity: f32) -> f32 {
    0.8 + (8.0 * selectivity).min(1.0) * code_len as f32 * kernels().code_byte
}

/// A walk of a graph, for each code of so many `lines` that it reads.
pub(crate) fn graph_code(lines: usize) -> f32 {
    6.0 + 6.0 * lines as f32
}

/// Reading and measuring one chosen vector.
pub(crate) fn chosen_vector(dimension: usize) -> f32 {
    40.0 + 2.0 * kernels().streamed_item * dimension as f32
}

/// Reading one vector in a run of others.
pub(crate) fn streamed_vector(dimension: usize) -> f32 {
    3.0 + kernels().streamed_item * dimension as f32
}

/// Measuring one vector that has been read against one query.
pub(crate) fn measured_vector(dimension: usize) -> f32 {
    0.5 + kernels().measured_item * dimension as f32
}
