//! Value codecs, and the sampler that picks a cascade of them. `spec/file.md` has their bytes.
//!
//! A cascade has two stages. The page's [`codec`] turns values into integers, ranks, strings of symbols,
//! digits or plain bytes. Then each [`block`] of integers picks its own runs, trend and frame.

mod alp;
pub(crate) mod block;
pub(crate) mod codec;
pub(crate) mod compression;
pub(crate) mod cursor;
pub(crate) mod dictionary;
mod digits;
mod distinct;
pub(crate) mod encoded;
pub(crate) mod frame;
pub(crate) mod numbers;
pub(crate) mod packer;
pub(crate) mod positions;
mod prefix;
mod ranked;
mod repeats;
pub(crate) mod sampler;
pub(crate) mod scratch;
pub(crate) mod encoded_test;
pub(crate) mod sink;
pub(crate) mod stream;
pub(crate) mod strings;
pub(crate) mod symbols;
pub(crate) mod values;
pub(crate) mod zone_key;

/// The most integers in a block.
pub(crate) const BLOCK: usize = 1024;
