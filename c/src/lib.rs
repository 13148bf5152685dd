//! Links the functions of `pilum::capi` into a shared library.

pub use pilum::capi::*;
