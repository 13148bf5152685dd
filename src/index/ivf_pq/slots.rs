//! Numbers a segment's row ids in 32 bits. Ids can be sparse, so long gaps between them are cut out.

use crate::base::{Error, Result};
use crate::filter::RowSet;

/// A longer gap between ids starts a new run.
const LONGEST_GAP: u64 = 256;
/// Runs start on whole words of a mask.
const WORD: u64 = 64;

#[derive(Clone, Copy)]
struct Run {
    first_id: u64,
    first_slot: u64,
    len: u64,
}

/// Runs of ids, each with one slot for every id in it.
#[derive(Default)]
pub(super) struct Slots {
    runs: Vec<Run>,
}

impl Slots {
    /// The slot of a lane without a row.
    pub const UNUSED: u32 = u32::MAX;

    fn start_run(&mut self, first_id: u64, len: u64) {
        let first_slot = self.runs.last().map_or(0, |run| (run.first_slot + run.len).next_multiple_of(WORD));
        self.runs.push(Run { first_id, first_slot, len });
    }

    fn len(&self) -> u64 {
        self.runs.last().map_or(0, |run| run.first_slot + run.len)
    }

    /// The slot for `id`, which is above all before it.
    #[inline]
    pub fn push(&mut self, id: u64) -> Result<u32> {
        match self.runs.last_mut() {
            Some(run) if id - run.first_id < run.len + LONGEST_GAP => run.len = id - run.first_id + 1,
            _ => self.start_run(id, 1),
        }
        let too_many = |_| Error::invalid("too many rows for one segment of a vector index; set segment_rows lower");
        Ok(u32::try_from(self.len()).map_err(too_many)? - 1)
    }

    /// The first id and the length of each run.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.runs.iter().flat_map(|run| [run.first_id, run.len]).flat_map(u64::to_le_bytes).collect()
    }

    /// Reads [`to_bytes`](Self::to_bytes) for a segment of `rows` rows.
    pub fn from_bytes(bytes: &[u8], rows: u64) -> Result<Self> {
        let most = rows.saturating_mul(LONGEST_GAP).min(u32::MAX.into());
        let mut slots = Self::default();
        for run in bytes.as_chunks::<8>().0.as_chunks::<2>().0 {
            let [first_id, len] = run.map(u64::from_le_bytes);
            slots.start_run(first_id, len.min(most + 1));
            if slots.len() > most || first_id.checked_add(len).is_none() {
                return Err(Error::corrupt("a vector segment spans more ids than its rows can"));
            }
        }
        Ok(slots)
    }

    #[inline]
    pub fn id(&self, slot: u32) -> Option<u64> {
        let after = self.runs.partition_point(|run| run.first_slot <= slot.into());
        let run = self.runs.get(after.checked_sub(1)?)?;
        let within = u64::from(slot) - run.first_slot;
        (within < run.len).then(|| run.first_id + within)
    }

    /// One bit for each slot, set for the ids in `rows`.
    pub fn mask(&self, rows: &RowSet) -> Vec<u64> {
        let mut words = Vec::new();
        for run in &self.runs {
            words.resize((run.first_slot / WORD) as usize, 0);
            words.extend_from_slice(rows.mask(run.first_id..run.first_id + run.len).words());
        }
        words
    }
}
