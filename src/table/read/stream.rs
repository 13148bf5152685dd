//! Streams a range of row ids: cuts it into morsels, and decodes them in parallel and in order.
//!
//! Leis, Boncz, Kemper and Neumann, "Morsel-driven parallelism", SIGMOD 2014.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;

use super::take::take_id_batches;
use crate::base::{Control, Result, flattened};
use crate::file::Rows;
use crate::layout::nesting::combine::in_parts;
use crate::table::select::FilterPlan;
use crate::table::version::{Fragment, Projection, Snapshot};

/// Batches in id order. None is empty.
pub(crate) type BatchStream = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// Fewer rows than this are not worth handing to another thread.
const FEWEST_ROWS: u64 = 8 << 10;
const MOST_ROWS: u64 = 128 << 10;
/// Morsels start at multiples of this, as encoded blocks do.
const ROW_ALIGNMENT: u64 = 1 << 10;

/// Some rows of a fragment that one thread reads.
struct Morsel {
    fragment: Arc<Fragment>,
    offsets: Range<u64>,
    bytes: u64,
}

/// What every morsel of one stream shares.
struct Reading {
    projection: Arc<Projection>,
    filter: Option<FilterPlan>,
    ids: Range<u64>,
    control: Control,
    morsel_rows: u64,
    morsel_bytes: u64,
}

/// The live rows with ids in `ids` that pass `filter`, which was planned for those ids.
pub(crate) fn stream_rows(
    snapshot: &Arc<Snapshot>,
    projection: Arc<Projection>,
    ids: Range<u64>,
    filter: Option<FilterPlan>,
    control: &Control,
) -> BatchStream {
    if let Some(few) = filter.as_ref().and_then(|filter| filter.few(control).transpose()) {
        let batches = few.and_then(|ids| take_id_batches(snapshot, &projection, &ids, control));
        return Box::new(flattened(batches));
    }
    let context = snapshot.store.context().clone();
    context.mind_limits();
    let threads = context.threads() as u64;
    let fragments = snapshot.fragments[snapshot.fragments.overlapping(ids.clone())].to_vec();
    let rows =
        fragments.iter().map(|fragment| fragment.rows()).sum::<u64>().min(ids.end.saturating_sub(ids.start));
    let certain_rows = if filter.is_some() { 0 } else { rows };
    // On a remote store, each morsel costs a request for each column.
    let fewest_rows = if snapshot.store.is_remote() { MOST_ROWS } else { FEWEST_ROWS };
    let reading = Arc::new(Reading {
        control: control.for_scan(certain_rows, projection.stored_columns(), snapshot.field_ids.len()),
        projection,
        filter,
        ids,
        morsel_rows: rows.div_ceil(threads * 4).clamp(fewest_rows, MOST_ROWS),
        morsel_bytes: (context.memory() as u64 / 8 / threads).min(32 << 20),
    });
    let cutting = reading.clone();
    // Cutting opens files and loads their metadata, so it runs ahead too.
    let morsels = context.ordered(fragments.into_iter(), |_| 0, move |fragment| cutting.cut(&fragment));
    let weight = |morsel: &Result<Morsel>| morsel.as_ref().map_or(0, |morsel| morsel.bytes as usize);
    let batches = context.ordered(morsels.flat_map(flattened), weight, move |morsel| reading.read(&morsel?));
    Box::new(batches.flat_map(flattened))
}

impl Reading {
    fn cut(&self, fragment: &Arc<Fragment>) -> Result<Vec<Morsel>> {
        self.control.check()?;
        let Range { mut start, end } = fragment.row_map(&self.control)?.offsets_within(self.ids.clone());
        let mut morsels = Vec::new();
        let mut rows = self.morsel_rows;
        while start < end {
            let aligned = if rows > ROW_ALIGNMENT {
                (start + rows).next_multiple_of(ROW_ALIGNMENT)
            } else {
                start + rows
            };
            let offsets = start..aligned.min(end);
            let bytes = self.projection.decoded_bytes(fragment, offsets.clone(), &self.control)?;
            if bytes > self.morsel_bytes && rows > 1 {
                rows = rows.min(offsets.end - start).div_ceil(2);
                continue;
            }
            if bytes < self.morsel_bytes / 4 {
                rows = (rows * 2).min(self.morsel_rows);
            }
            start = offsets.end;
            morsels.push(Morsel { fragment: fragment.clone(), offsets, bytes });
        }
        Ok(morsels)
    }

    fn read(&self, Morsel { fragment, offsets, .. }: &Morsel) -> Result<Vec<RecordBatch>> {
        let control = &self.control;
        control.check()?;
        let row_map = fragment.row_map(control)?;
        let all = offsets.end - offsets.start;
        let wanted = match &self.filter {
            Some(filter) => Some(filter.matching(fragment, offsets.clone(), control)?),
            None => {
                (row_map.live_count(offsets.clone()) < all).then(|| row_map.live_offsets(offsets.clone()))
            }
        };
        let _timer = control.phase("decode");
        match wanted.filter(|wanted| (wanted.len() as u64) < all) {
            Some(wanted) => in_parts(0..wanted.len(), &|part| {
                self.projection.read(fragment, Rows::At(&wanted[part]), control)
            }),
            None => in_parts(offsets.start as usize..offsets.end as usize, &|part| {
                self.projection.read(fragment, Rows::Range(part.start as u64..part.end as u64), control)
            }),
        }
    }
}
