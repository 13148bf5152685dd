//! Streams a range of row ids: cuts it into morsels, and decodes them in parallel and in order.
//!
//! Leis, Boncz, Kemper and Neumann, "Morsel-driven parallelism", SIGMOD 2014.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;

use super::take::take_id_batches;
use crate::base::{Control, Result, flattened};
use crate::bitset::Mask;
use crate::file::Rows;
use crate::layout::nesting::combine::in_parts;
use crate::table::select::FilterPlan;
use crate::table::version::{Fragment, Projection, Snapshot};

/// Batches in id order. None is empty.
pub(crate) type BatchStream = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// Fewer rows than this are not worth handing to another thread.
const FEWEST_ROWS: u64 = 8 << 10;
/// Unless they take more than this, so that a table of a few wide rows is shared out evenly too.
const FEW_ROWS_BYTES: u64 = 4 << 20;
const MOST_ROWS: u64 = 128 << 10;
/// Morsels start at multiples of this, as encoded blocks do.
const ROW_ALIGNMENT: u64 = 1 << 10;

/// Some rows of a fragment that one thread reads.
pub(super) struct Morsel {
    fragment: Arc<Fragment>,
    pub(super) offsets: Range<u64>,
    bytes: u64,
}

/// What every morsel of one stream shares.
#[derive(Clone)]
pub(super) struct Reading {
    projection: Arc<Projection>,
    filter: Option<Arc<FilterPlan>>,
    pub(super) ids: Range<u64>,
    control: Control,
    morsel_rows: u64,
    morsel_bytes: u64,
    /// The same, for a morsel of few rows.
    few_rows_bytes: u64,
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
    let fragments = snapshot.fragments[snapshot.fragments.overlapping(ids.clone())].to_vec();
    let reading = Arc::new(Reading::new(snapshot, projection, ids, filter, control));
    let cutting = reading.clone();
    // Cutting opens files and loads their metadata, so it runs ahead too.
    let morsels = context.ordered(fragments.into_iter(), |_| 0, move |fragment| cutting.cut(&fragment));
    let weight = |morsel: &Result<Morsel>| morsel.as_ref().map_or(0, |morsel| morsel.bytes as usize);
    let batches = context.ordered(morsels.flat_map(flattened), weight, move |morsel| reading.read(&morsel?));
    Box::new(batches.flat_map(flattened))
}

impl Reading {
    pub(super) fn new(
        snapshot: &Snapshot,
        projection: Arc<Projection>,
        ids: Range<u64>,
        filter: Option<FilterPlan>,
        control: &Control,
    ) -> Self {
        let context = snapshot.store.context();
        context.mind_limits();
        let threads = context.threads() as u64;
        let fragments = &snapshot.fragments[snapshot.fragments.overlapping(ids.clone())];
        let rows = fragments
            .iter()
            .map(|fragment| fragment.rows())
            .sum::<u64>()
            .min(ids.end.saturating_sub(ids.start));
        let row_bytes = fragments.first().map_or(0, |first| first.bytes() / first.rows().max(1));
        let certain = if filter.is_some() { (0, 0) } else { (rows, rows.saturating_mul(row_bytes)) };
        // On a remote store, each morsel costs a request for each column.
        let (fewest_rows, few_rows_bytes) =
            if snapshot.store.is_remote() { (MOST_ROWS, u64::MAX) } else { (FEWEST_ROWS, FEW_ROWS_BYTES) };
        Self {
            control: control.for_scan(certain, projection.stored_columns(), snapshot.field_ids.len()),
            projection,
            filter: filter.map(Arc::new),
            ids,
            morsel_rows: rows.div_ceil(threads * 4).clamp(fewest_rows, MOST_ROWS),
            morsel_bytes: (context.memory() as u64 / 8 / threads).min(32 << 20),
            few_rows_bytes,
        }
    }

    /// For a caller that has cut the rows already, so that only their size cuts them further.
    pub(super) fn in_whole_parts(self, most_bytes: u64) -> Self {
        Self {
            control: self.control.for_engine(),
            morsel_rows: u32::MAX.into(),
            morsel_bytes: self.morsel_bytes.min(most_bytes),
            ..self
        }
    }

    pub(super) fn with_filter(&self, filter: FilterPlan) -> Self {
        // It is no longer certain that most of the file is wanted.
        Self { filter: Some(Arc::new(filter)), control: self.control.for_scan((0, 0), 0, 0), ..self.clone() }
    }

    fn cut(&self, fragment: &Arc<Fragment>) -> Result<Vec<Morsel>> {
        self.cut_within(fragment, 0..fragment.rows())
    }

    pub(super) fn cut_within(&self, fragment: &Arc<Fragment>, offsets: Range<u64>) -> Result<Vec<Morsel>> {
        self.control.check()?;
        let wanted = fragment.row_map(&self.control)?.offsets_within(self.ids.clone());
        let mut start = wanted.start.max(offsets.start);
        let end = wanted.end.min(offsets.end);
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
            let most_bytes =
                self.morsel_bytes.min(if rows <= FEWEST_ROWS { self.few_rows_bytes } else { u64::MAX });
            if bytes > most_bytes && rows > 1 {
                rows = rows.min(offsets.end - start).div_ceil(2);
                continue;
            }
            if bytes < most_bytes / 4 {
                rows = (rows * 2).min(self.morsel_rows);
            }
            start = offsets.end;
            morsels.push(Morsel { fragment: fragment.clone(), offsets, bytes });
        }
        Ok(morsels)
    }

    fn read(&self, morsel: &Morsel) -> Result<Vec<RecordBatch>> {
        self.decode(morsel, self.passing(morsel)?)
    }

    /// One bit for each row, set if it is alive and passes. `None` without a filter.
    pub(super) fn passing_mask(&self, Morsel { fragment, offsets, .. }: &Morsel) -> Result<Option<Mask>> {
        let test = |filter: &Arc<FilterPlan>| filter.matching_mask(fragment, offsets.clone(), &self.control);
        self.filter.as_ref().map(test).transpose()
    }

    /// The offsets of the live rows that pass. `None` stands for all.
    pub(super) fn passing(&self, morsel: &Morsel) -> Result<Option<Vec<u64>>> {
        let Some(mask) = self.passing_mask(morsel)? else { return self.live(morsel) };
        Ok((mask.count() < mask.len()).then(|| mask.positions(morsel.offsets.start)))
    }

    /// The same for the live rows.
    pub(super) fn live(&self, Morsel { fragment, offsets, .. }: &Morsel) -> Result<Option<Vec<u64>>> {
        let row_map = fragment.row_map(&self.control)?;
        let has_dead = row_map.live_count(offsets.clone()) < offsets.end - offsets.start;
        Ok(has_dead.then(|| row_map.live_offsets(offsets.clone())))
    }

    pub(super) fn decode(&self, morsel: &Morsel, wanted: Option<Vec<u64>>) -> Result<Vec<RecordBatch>> {
        let (Morsel { fragment, offsets, .. }, control) = (morsel, &self.control);
        control.check()?;
        let _timer = control.phase("decode");
        match wanted {
            Some(wanted) => in_parts(0..wanted.len(), &|part| {
                self.projection.read(fragment, Rows::At(&wanted[part]), control)
            }),
            None => in_parts(offsets.start as usize..offsets.end as usize, &|part| {
                self.projection.read(fragment, Rows::Range(part.start as u64..part.end as u64), control)
            }),
        }
    }
}
