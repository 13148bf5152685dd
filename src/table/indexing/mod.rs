//! Builds the segments of a version's indexes, and chooses which to build as the table changes.

mod carry_over;
mod catch_up;
mod segments;

pub(crate) use self::carry_over::Rebuilt;
pub(crate) use self::catch_up::{cover, fitted, in_tiers, optimized_segments, segments_and_gaps};
pub(crate) use self::segments::{
    audited, build_anew, build_segment, install_index, segment_ranges, train_model,
};
