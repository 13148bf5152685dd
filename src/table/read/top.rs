//! The first k rows in some order, without sorting the rest.
//!
//! A BTree or the zone statistics name some promising rows. The k-th of those bounds the first key, and that bound
//! joins the filter, so the scan that follows skips by statistics or asks an index as any other does.

use std::slice::from_ref;
use std::sync::{Arc, Mutex};

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{RecordBatch, UInt32Array};

use super::ordering::{Keyed, RowOrder, place_of};
use super::scan::Scan;
use super::sorted::with_keys;
use super::stream::stream_rows;
use super::take::take_id_batches;
use crate::base::{ColumnPath, ROW_ID, Result, locked};
use crate::file::Rows;
use crate::filter::{Comparison, Filter, Literal};
use crate::index::Index;
use crate::layout::nesting::batches::batch_bytes;
use crate::layout::nesting::combine;
use crate::runtime::Context;
use crate::table::select::{FilterPlan, plan_filter};
use crate::table::version::{Fragment, IndexEntry, Projection, project};

/// Among fewer rows than this for each that is wanted, looking for a bound does not pay.
const ROWS_PER_WANTED: u64 = 64;
/// The search for a bound gives up after one in this many rows.
const MOST_TRIED: u64 = 8;

/// The best `k` rows so far, as their ids and their keys.
struct TopRows<'a> {
    order: &'a RowOrder,
    context: &'a Context,
    k: usize,
    held: Vec<Keyed>,
    rows: usize,
    /// The k-th, once there are so many.
    last: Arc<Mutex<Option<Arc<Keyed>>>>,
}

/// Those rows of `batch`, which has the keys' inputs and the ids, that come before `last`.
fn contenders(order: &RowOrder, batch: &RecordBatch, last: &Mutex<Option<Arc<Keyed>>>) -> Result<Keyed> {
    let keyed = with_keys(&batch.project(&[batch.schema_ref().index_of(ROW_ID)?])?, &order.values(batch)?)?;
    let Some(last) = locked(last).clone() else { return Ok(keyed) };
    let bound = order.rank(&last, 0);
    let is_before = |&row: &usize| {
        order.rank(&keyed, row).cmp(&bound).then_with(|| order.compare((&keyed, row), (&last, 0))).is_lt()
    };
    let rows = UInt32Array::from_iter_values((0..batch.num_rows()).filter(is_before).map(|row| row as u32));
    keyed_by_last_columns(combine::take(&keyed.batch, &rows)?)
}

fn keyed_by_last_columns(batch: RecordBatch) -> Result<Keyed> {
    Keyed::new(batch.clone(), &batch.columns()[1..])
}

impl<'a> TopRows<'a> {
    fn new(order: &'a RowOrder, context: &'a Context, k: usize) -> Self {
        Self { order, context, k, held: Vec::new(), rows: 0, last: Arc::default() }
    }

    /// Of equal rows, those that are added first win.
    fn add(&mut self, keyed: Keyed) -> Result<()> {
        self.rows += keyed.batch.num_rows();
        self.held.extend(Some(keyed).filter(|keyed| keyed.batch.num_rows() > 0));
        if self.rows >= 2 * self.k { self.trim() } else { Ok(()) }
    }

    fn offer(&mut self, batch: &RecordBatch) -> Result<()> {
        self.add(contenders(self.order, batch, &self.last)?)
    }

    /// Leaves one batch at most, in order.
    fn trim(&mut self) -> Result<()> {
        let picks: Vec<_> = self.order.sort(&self.held, self.k, self.context).iter().map(place_of).collect();
        if picks.is_empty() {
            return Ok(());
        }
        let batch =
            combine::interleave(&self.held.iter().map(|keyed| &keyed.batch).collect::<Vec<_>>(), &picks)?;
        if picks.len() == self.k {
            *locked(&self.last) = Some(Arc::new(keyed_by_last_columns(batch.slice(self.k - 1, 1))?));
        }
        self.rows = picks.len();
        self.held = vec![keyed_by_last_columns(batch)?];
        Ok(())
    }

    /// The first key of the k-th row, unless that is null or there are fewer.
    fn bound(mut self) -> Result<Option<Literal>> {
        self.trim()?;
        let Some(last) = locked(&self.last).take() else { return Ok(None) };
        Ok(Literal::from_array(last.batch.column(1))?.pop().filter(|key| *key != Literal::Null))
    }
}

impl Scan {
    /// The ids of the first `k` rows that pass `filter`, in `order`.
    pub(super) fn top(&self, filter: Option<&Filter>, order: RowOrder, k: usize) -> Result<Vec<u64>> {
        let Self { snapshot, control, .. } = self;
        if k == 0 {
            return Ok(Vec::new());
        }
        let context = snapshot.store.context();
        let projection = project(snapshot, Some(&[order.inputs(), vec![ROW_ID.into()]].concat()))?;
        let mut filter = filter.cloned();
        if let Some(bound) = self.bound(filter.as_ref(), &order, &projection, k)? {
            let comparison = if order.descending[0] { Comparison::Ge } else { Comparison::Le };
            order.programs[0].source().compare(comparison, bound).add_to(&mut filter);
        }
        let plan =
            filter.map(|filter| plan_filter(snapshot, &filter, self.ids.clone(), control)).transpose()?;
        let batches = stream_rows(snapshot, projection, self.ids.clone(), plan, control);
        let order = Arc::new(order);
        let mut best = TopRows::new(&order, context, k);
        let shared = order.clone();
        let last = best.last.clone();
        let weight = |batch: &Result<RecordBatch>| batch.as_ref().map_or(0, batch_bytes);
        for keyed in context.ordered(batches, weight, move |batch| contenders(&shared, &batch?, &last)) {
            best.add(keyed?)?;
        }
        best.trim()?;
        Ok(best.held.first().map_or_else(Vec::new, |best| {
            best.batch.column(0).as_primitive::<UInt64Type>().values().to_vec()
        }))
    }

    /// A value of the first key that `k` of the passing rows reach.
    fn bound(
        &self,
        filter: Option<&Filter>,
        order: &RowOrder,
        projection: &Projection,
        k: usize,
    ) -> Result<Option<Literal>> {
        let Self { snapshot, control, .. } = self;
        let key = &order.programs[0];
        let field = key.field("");
        let rows = snapshot.fragments.count(self.ids.clone(), control)?;
        // Filters give these types meanings of their own.
        if field.dict_is_ordered() == Some(true)
            || field.extension_type_name().is_some()
            || rows / ROWS_PER_WANTED < k as u64
        {
            return Ok(None);
        }
        let _timer = control.phase("bound");
        let plan = plan_filter(snapshot, filter.unwrap_or(&true.into()), self.ids.clone(), control)?;
        if plan.is_few() {
            return Ok(None);
        }
        let seek = Seek { scan: self, plan, projection, rows };
        let start = || TopRows::new(order, snapshot.store.context(), k);
        let btree = snapshot.indexes_of(key.source()).find(|entry| entry.index == Index::BTree);
        if let Some(btree) = btree
            && let Some(bound) = seek.by_index(btree, &start)?
        {
            return Ok(Some(bound));
        }
        key.source().as_column().map_or(Ok(None), |path| seek.by_zones(path, start()))
    }
}

/// The search for promising rows.
struct Seek<'a> {
    scan: &'a Scan,
    plan: FilterPlan,
    projection: &'a Projection,
    rows: u64,
}

impl Seek<'_> {
    /// Walks in from one end of each segment, further each time, until enough rows are alive and pass.
    fn by_index<'a>(&self, btree: &IndexEntry, start: &dyn Fn() -> TopRows<'a>) -> Result<Option<Literal>> {
        let Scan { snapshot, control, .. } = self.scan;
        let mut count = start().k as u64;
        while count * btree.segments.len().max(1) as u64 <= self.rows / ROWS_PER_WANTED {
            let mut best = start();
            let mut ids = Vec::new();
            for segment in &btree.segments {
                let segment = segment.for_filters(&btree.index, &snapshot.store)?;
                ids.extend(segment.extremes(count, best.order.descending[0], control)?.iter());
            }
            let passing: Vec<_> = self.plan.passing(&ids, control)?.ones().map(|at| ids[at]).collect();
            if passing.len() >= best.k {
                take_id_batches(snapshot, self.projection, &passing, control)?
                    .iter()
                    .try_for_each(|batch| best.offer(batch))?;
                return best.bound();
            }
            count *= 8;
        }
        Ok(None)
    }

    /// Reads the zones that reach furthest.
    fn by_zones(&self, path: &ColumnPath, mut best: TopRows) -> Result<Option<Literal>> {
        let Scan { snapshot, control, ids, .. } = self.scan;
        let column = project(snapshot, Some(from_ref(path)))?;
        let is_descending = best.order.descending[0];
        let zones_of = |(at, fragment): (usize, &Arc<Fragment>)| {
            let Some((reader, request)) = column.source(fragment)?.filter(|_| !column.is_retyped(fragment))
            else {
                return Ok(Vec::new());
            };
            let within = fragment.row_map(control)?.offsets_within(ids.clone());
            let zones = reader.zones(&request, control)?.unwrap_or_default();
            let zones = zones.iter().map(|zone| {
                let reach = if is_descending { !zone.max } else { zone.min };
                (reach, at, zone.rows.start.max(within.start), zone.rows.end.min(within.end))
            });
            Ok(zones.filter(|(.., start, end)| start < end).collect())
        };
        let mut zones = best.context.map(snapshot.fragments.iter().enumerate(), zones_of)?.concat();
        zones.sort_unstable();
        // On shuffled data, about as many rows then pass the bound as were read to find it.
        let enough = (self.rows * best.k as u64).isqrt();
        let mut tried = 0;
        let mut passed = 0;
        for (_, at, start, end) in zones {
            let fragment = &snapshot.fragments[at];
            let offsets = self.plan.matching(fragment, start..end, control)?;
            let is_whole = offsets.len() as u64 == end - start;
            let rows = if is_whole { Rows::Range(start..end) } else { Rows::At(&offsets) };
            if !offsets.is_empty() {
                best.offer(&self.projection.decode(fragment, rows, control)?)?;
            }
            tried += end - start;
            passed += offsets.len();
            if tried >= enough && passed >= best.k || tried > self.rows / MOST_TRIED {
                break;
            }
        }
        best.bound()
    }
}
