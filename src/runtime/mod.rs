//! What operations share: a [`Context`] with its thread pools, memory budget, buffers and caches, and the costs
//! that planners weigh. Knows nothing of files.
#![allow(unsafe_code)]

mod cache;
mod context;
pub(crate) mod costs;
mod disk_cache;
mod job_queue;
mod lanes;
pub(crate) mod limits;
mod ordered;
mod output;
mod per_process;
mod permits;
mod work_array;

pub use cache::CacheStats;
pub use context::{Context, ContextBuilder};
pub(crate) use disk_cache::PAGE_BYTES;
pub(crate) use job_queue::JobQueue;
pub(crate) use ordered::Ordered;
pub(crate) use output::{Output, aligned_copy};
pub(crate) use per_process::{PerProcess, fork_generation};
pub(crate) use permits::waiting;
pub(crate) use work_array::WorkArray;

/// The size of a huge page on x86-64, and on Arm with small pages of 4 KiB.
pub(crate) const HUGE_PAGE: usize = 2 << 20;
