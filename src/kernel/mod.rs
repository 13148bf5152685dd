//! The inner loops, each compiled for several instruction sets and chosen at run time.
//! Uses nothing else of this crate, so that it can be built alone for another architecture.
#![allow(unsafe_code)]

pub(crate) mod arrays;
pub(crate) mod bits;
pub(crate) mod compare;
pub(crate) mod lanes;
mod level;
pub(crate) mod packing;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod registers;
pub(crate) mod repeats;
pub(crate) mod survey;
pub(crate) mod symbols;
pub(crate) mod tiers;
pub(crate) mod vector;

#[cfg(test)]
pub(crate) use level::for_each_level;
pub use level::simd_level;
pub(crate) use level::{Level, level, multiversion, prefetch, prefetch_address, vectorized};
