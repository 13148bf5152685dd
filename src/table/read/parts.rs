//! A scan that is planned once and read part by part, on the threads of a query engine.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use super::ordering::SortKey;
use super::outputs::Outputs;
use super::scan::{Batches, Scan};
use super::statistics::zones_of;
use super::stream::{Morsel, Reading};
use crate::base::{Error, Result, flattened, sort};
use crate::filter::Filter;
use crate::table::select::plan_filter;
use crate::table::version::{Fragment, project};

/// The rows of a part. What a narrow scan decodes of so many stays in the processor's cache for the engine.
const PART_ROWS: Range<u64> = 1 << 10..64 << 10;
/// On a remote store, each part costs a request for each column.
const REMOTE_PART_ROWS: u64 = 256 << 10;
/// Wide rows make shorter parts, of about this stored size, so that a table of few rows is still read in parallel.
const PART_BYTES: u64 = 64 << 20;
/// The most that is decoded at once from a disk, so that the engine finds it in the cache.
const MORSEL_BYTES: u64 = 2 << 20;
/// A hint that passes over one in this many rows saves less than picking them out costs.
const DENSE: usize = 3;
/// Picking out this many rows costs too little to matter.
const FEW_PICKS: usize = 512;
/// After such a hint, this many morsels are read without testing it.
const UNTESTED_MORSELS: u32 = 7;

/// A [`Scan`] in parts that any threads can read, in any order. Made by [`Scan::parts`]; clones are cheap.
///
/// ```
/// # fn example(table: &pilum::Table) -> pilum::Result<()> {
/// use pilum::col;
///
/// let mut parts = table.scan().columns(["id", "speed"]).parts()?;
/// for part in 0..parts.len() {
///     for batch in parts.read(part) {
///         println!("{} rows", batch?.num_rows());
///     }
///     parts.tighten(col("speed").gt(30))?;
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct ScanParts {
    cut: Arc<CutScan>,
    reading: Arc<Reading>,
    /// Set while the filter is all hint. It counts the morsels that are still to be read untested.
    untested: Option<Arc<AtomicU32>>,
}

/// What tightening leaves as it is.
struct CutScan {
    scan: Scan,
    outputs: Outputs,
    /// Offsets, whose rows may be deleted or lie outside the scan.
    parts: Vec<(Arc<Fragment>, Range<u64>)>,
    estimated_rows: u64,
}

impl Scan {
    /// Plans the scan, and cuts it into parts whose rows, in order, are its own. Unlike [`run`](Self::run), it starts
    /// no work on other threads: it is for engines that have their own.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::Error::InvalidInput) as for `run`, and for a scan that is ordered or sampled, has a batch
    /// size, or has both a filter and a limit or offset.
    pub fn parts(&self) -> Result<ScanParts> {
        self.check_splittable()?;
        if self.batch_size.is_some() {
            return Err(Error::invalid(
                "a scan with a batch size cannot be read in parts; slice its batches",
            ));
        }
        let Self { snapshot, control, .. } = self;
        snapshot.note_everything();
        let outputs = self.outputs()?;
        let filter = self.plan_filter()?;
        control.plan(|| self.describe(&outputs, filter.as_ref()));
        let ids = self.window_ids()?;
        let few = filter.as_ref().map(|filter| filter.few(control)).transpose()?.flatten();
        let estimated_rows = match (&few, &filter) {
            (Some(few), _) => few.len() as u64,
            (None, Some(filter)) => filter.estimated_rows(),
            (None, None) => snapshot.fragments.count(ids.clone(), control)?,
        };
        let mut parts = Vec::new();
        for fragment in &snapshot.fragments[snapshot.fragments.overlapping(ids.clone())] {
            parts.extend(
                self.cut(fragment, &ids, few.as_deref())?.into_iter().map(|part| (fragment.clone(), part)),
            );
        }
        let reading = Reading::new(snapshot, outputs.projection.clone(), ids, filter, control);
        let morsel_bytes = if snapshot.store.is_remote() { u64::MAX } else { MORSEL_BYTES };
        let cut = CutScan { scan: self.clone(), outputs, parts, estimated_rows };
        Ok(ScanParts {
            cut: Arc::new(cut),
            reading: Arc::new(reading.in_whole_parts(morsel_bytes)),
            untested: None,
        })
    }

    /// The parts of `fragment` that hold some of `ids`, and some of the `few` rows that are known to pass.
    fn cut(&self, fragment: &Fragment, ids: &Range<u64>, few: Option<&[u64]>) -> Result<Vec<Range<u64>>> {
        let most = if self.snapshot.store.is_remote() { REMOTE_PART_ROWS } else { PART_ROWS.end };
        let row_bytes = fragment.bytes() / fragment.rows().max(1) + 1;
        let rows = (PART_BYTES / row_bytes).next_power_of_two().clamp(PART_ROWS.start, most);
        let part = |number: u64| number * rows..fragment.rows().min((number + 1) * rows);
        let span = fragment.span();
        let mut numbers = Vec::new();
        if let Some(few) = few {
            for &id in few.iter().filter(|id| span.contains(id)) {
                numbers.extend(fragment.row_map(&self.control)?.offset_of(id).map(|offset| offset / rows));
            }
            numbers.dedup();
        } else if ids.start <= span.start && span.end <= ids.end {
            numbers.extend(0..fragment.rows().div_ceil(rows));
        } else {
            let offsets = fragment.row_map(&self.control)?.offsets_within(ids.clone());
            numbers.extend(offsets.start / rows..offsets.end.div_ceil(rows));
        }
        Ok(numbers.into_iter().map(part).collect())
    }
}

impl ScanParts {
    /// How many parts there are.
    pub fn len(&self) -> usize {
        self.cut.parts.len()
    }

    /// Whether there are none. A scan with parts may still have no rows.
    pub fn is_empty(&self) -> bool {
        self.cut.parts.is_empty()
    }

    /// The columns of the batches.
    pub fn schema(&self) -> &SchemaRef {
        self.cut.outputs.schema()
    }

    /// How many rows all parts have: exactly without a filter, and else as the planner guesses.
    pub fn estimated_rows(&self) -> u64 {
        self.cut.estimated_rows
    }

    /// Whether reading a part waits on a network, so that several should be read at once.
    pub fn is_remote(&self) -> bool {
        self.cut.scan.snapshot.store.is_remote()
    }

    /// The rows of one part, which are read on the thread that asks for each batch.
    ///
    /// # Panics
    ///
    /// If `part` is not below [`len`](Self::len).
    pub fn read(&self, part: usize) -> Batches {
        assert!(part < self.len(), "there is no part {part}");
        let (cutting, parts) = (self.clone(), self.clone());
        let morsels = std::iter::once_with(move || cutting.morsels(part)).flat_map(flattened);
        let batches = morsels.map(move |morsel| parts.decode(&morsel?));
        Batches::new(self.schema().clone(), Box::new(batches.flat_map(flattened)))
    }

    fn morsels(&self, part: usize) -> Result<Vec<Morsel>> {
        let (fragment, offsets) = &self.cut.parts[part];
        self.reading.cut_within(fragment, offsets.clone())
    }

    fn decode(&self, morsel: &Morsel) -> Result<Vec<RecordBatch>> {
        self.cut.outputs.finish_all(self.reading.decode(morsel, self.wanted(morsel)?)?)
    }

    fn wanted(&self, morsel: &Morsel) -> Result<Option<Vec<u64>>> {
        let Some(untested) = &self.untested else { return self.reading.passing(morsel) };
        if untested.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1)).is_err() {
            let passing = self.reading.passing_mask(morsel)?.expect("a hint is a filter");
            if passing.count() <= (passing.len() / DENSE).max(FEW_PICKS) {
                return Ok(Some(passing.positions(morsel.offsets.start)));
            }
            untested.store(UNTESTED_MORSELS, Ordering::Relaxed);
        }
        self.reading.live(morsel)
    }

    /// Lets later reads leave out the rows that fail `hint`, such as those that a join or a top-k has ruled out. It
    /// uses statistics and indexes as any filter does, but where most rows pass, the others may be returned too.
    ///
    /// It takes the place of an earlier hint, and does not change clones that were made before.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::Error::InvalidInput) for a filter that does not fit the table's columns.
    pub fn tighten(&mut self, hint: impl Into<Filter>) -> Result<()> {
        let Scan { snapshot, filter, control, .. } = &self.cut.scan;
        let both = Filter::all(filter.iter().cloned().chain([hint.into()]));
        let plan = plan_filter(snapshot, &both, self.reading.ids.clone(), control)?;
        self.reading = Arc::new(self.reading.with_filter(plan));
        self.untested = filter.is_none().then(Arc::default);
        Ok(())
    }

    /// The numbers of all parts, led by those that statistics show to hold the first rows in the order of `key`.
    /// A top-k that reads them so soon has a bound that rules out the rest.
    pub fn promising_first(&self, key: &SortKey) -> Result<Vec<usize>> {
        let Scan { snapshot, control, .. } = &self.cut.scan;
        let mut numbers: Vec<usize> = (0..self.len()).collect();
        let Some(column) = key.expr.as_column() else { return Ok(numbers) };
        if column.is_row_id(&snapshot.schema) {
            return Ok(if key.is_descending { numbers.into_iter().rev().collect() } else { numbers });
        }
        let projection = project(snapshot, Some(std::slice::from_ref(column)))?;
        let ranks_in = |parts: &[(Arc<Fragment>, Range<u64>)]| {
            let zones = zones_of(&projection, &parts[0].0, control)?.unwrap_or_default();
            let rank = |(_, offsets): &(_, Range<u64>)| {
                let first = zones.partition_point(|zone| zone.rows.end <= offsets.start);
                let within = zones[first..].iter().take_while(|zone| zone.rows.start < offsets.end);
                within
                    .map(|zone| if key.is_descending { !zone.max } else { zone.min })
                    .min()
                    .unwrap_or(i128::MIN)
            };
            Ok(parts.iter().map(rank).collect::<Vec<_>>())
        };
        let fragments: Vec<_> = self.cut.parts.chunk_by(|a, b| Arc::ptr_eq(&a.0, &b.0)).collect();
        let ranks = snapshot.store.context().map(fragments, ranks_in)?.concat();
        sort::sort_by(&mut numbers, |&a, &b| ranks[a].cmp(&ranks[b]));
        Ok(numbers)
    }
}

impl fmt::Debug for ScanParts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScanParts")
            .field("scan", &self.cut.scan)
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
