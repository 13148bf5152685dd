//! Decides a filter's term for as many rows as it can without decoding them: by zone statistics
//! first, then on the encoded values.

use std::ops::Range;
use std::slice::from_ref;

use arrow_schema::DataType;

use super::plan::{ReadPlan, Rows, Stretch};
use super::projection::ColumnRequest;
use super::reader::ColumnFile;
use crate::base::{Control, Counter, Result};
use crate::bitset::Mask;
use crate::encoding::zone_key;
use crate::filter::{KeySet, Lane, Term, Test, is_ordered, item_type, value_type};
use crate::layout::sifting::Sifter;
use crate::layout::unit::Workspace;
use crate::layout::visit::LOOK_AHEAD;
use crate::layout::zone::Zone;

/// When fewer than one in this many rows are open, it is quicker to take just those.
const SPARSE: usize = 256;

/// What a file's metadata tells of scanning it for a term.
#[derive(Clone, Copy, Default)]
pub(crate) struct Survey {
    /// The rows that statistics show to pass.
    pub passing: u64,
    /// The rows that statistics leave open.
    pub open: u64,
    /// The stored size of a row.
    pub row_bytes: f64,
    /// Whether open rows can be tested in their encoded form.
    pub is_sifted: bool,
}

/// Whether the one leaf of `request` stands for the values that `term` tests, or at least for their nulls.
fn suits(request: &ColumnRequest, term: &Term) -> bool {
    let is_plain = is_ordered(&term.data_type) && !term.data_type.is_null();
    let is_suited = match term.test {
        _ if term.computed.is_some() => term.tests_one_value(),
        Test::IsNull | Test::IsNotNull => {
            is_plain || (term.data_type.is_nested() && item_type(&term.data_type).is_ok())
        }
        // The widest decimals are stored as numbers, but their keys are bytes.
        Test::In(_) | Test::Like { .. } => !matches!(value_type(&term.data_type), DataType::Decimal256(..)),
        Test::Json { .. } | Test::Matches { .. } | Test::HasAny { .. } | Test::Compare { .. } => false,
    };
    is_suited && !request.is_blob() && request.leaves().len() == 1
}

/// Whether every row of `zone` passes or none does; `None` if it cannot be told.
fn verdict(zone: &Zone, term: &Term, lane: Option<Lane>) -> Option<bool> {
    let test = &term.test;
    let wants_nulls = matches!(test, Test::IsNull);
    if zone.nulls == zone.rows.end - zone.rows.start {
        return Some(wants_nulls);
    }
    let of_values = match (test, lane) {
        _ if term.computed.is_some() => None,
        (Test::IsNull | Test::IsNotNull, _) => Some(!wants_nulls),
        (Test::In(KeySet::Numbers(set)), Some(lane @ Lane::Float(_))) => {
            let of_nan = set.ranges.contains(&lane.limits().1);
            if zone.min > zone.max {
                Some(of_nan)
            } else {
                let [least, greatest] =
                    [zone.min, zone.max].map(|key| lane.nearest_float(zone_key::to_float(key)).1);
                set.ranges
                    .verdict(least, greatest, |edge| *edge)
                    .filter(|&passes| zone.nans == 0 || passes == of_nan)
            }
        }
        (Test::In(KeySet::Numbers(set)), _) => set.ranges.verdict(zone.min, zone.max, |edge| *edge),
        // Keys are cut short, so an edge that ties with the least could lie anywhere among the values.
        (Test::In(KeySet::Bytes(set)), _) => {
            set.ranges.verdict(zone.min.checked_sub(1)?, zone.max, |edge| zone_key::of_bytes(edge))
        }
        _ => None,
    };
    of_values.filter(|&passes| zone.nulls == 0 || passes == wants_nulls)
}

impl ColumnFile {
    /// Takes the rows that it can decide out of `open`, which has a bit for each of `rows`, and sets
    /// those that pass in `passing`.
    pub(crate) fn sift(
        &self,
        (request, term): (&ColumnRequest, &Term),
        rows: Range<u64>,
        (open, passing): (&mut Mask, &mut Mask),
        control: &Control,
    ) -> Result<()> {
        if !suits(request, term) {
            return Ok(());
        }
        let before = open.clone();
        let mut found = Mask::none(open.len());
        let zones = self.zones(request, control)?.unwrap_or_default();
        let first = zones.partition_point(|zone| zone.rows.end <= rows.start);
        let lane = term.lane();
        for zone in zones[first..].iter().take_while(|zone| zone.rows.start < rows.end) {
            if let Some(passes) = verdict(zone, term, lane) {
                let bit = |row: u64| (row.clamp(rows.start, rows.end) - rows.start) as usize;
                let bits = bit(zone.rows.start)..bit(zone.rows.end);
                open.fill(bits.clone(), false);
                found.fill(bits, passes);
            }
        }
        let left = open.count();
        if control.is_profiled() {
            let ruled_out = found.clone().inverted().kept(&before).count() - left;
            control.count(Counter::RowsSkipped, ruled_out as u64);
        }
        if left > 0
            && let Some(bits) = open.trimmed(0..open.len()).filter(|bits| left * SPARSE > bits.len())
        {
            let wanted = Rows::Range(rows.start + bits.start as u64..rows.start + bits.end as u64);
            let plan = ReadPlan::new(self, from_ref(request), wanted, control);
            let sifted =
                plan.and_then(|plan| sift_units(plan, term, bits.start, (open, &mut found), control));
            sifted.map_err(|error| self.located(error))?;
            control.count(Counter::RowsFiltered, (left - open.count()) as u64);
        }
        passing.add(&found.kept(&before));
        Ok(())
    }

    /// `None` if every row would have to be decoded, and its metadata says nothing of what that takes.
    pub(crate) fn survey(
        &self,
        request: &ColumnRequest,
        term: &Term,
        control: &Control,
    ) -> Result<Option<Survey>> {
        if !suits(request, term) || self.rows() == 0 {
            return Ok(None);
        }
        let plan = ReadPlan::new(self, from_ref(request), Rows::Range(0..1), control)
            .map_err(|error| self.located(error))?;
        let page = &plan.pages[0];
        let mut survey = Survey {
            passing: 0,
            open: self.rows(),
            row_bytes: page.info.len as f64 / page.info.extent.rows as f64,
            is_sifted: Sifter::new(page, term, page.info.extent.rows).is_some(),
        };
        let lane = term.lane();
        for zone in self.zones(request, control)?.unwrap_or_default().iter() {
            if let Some(passes) = verdict(zone, term, lane) {
                let rows = zone.rows.end - zone.rows.start;
                survey.open -= rows;
                survey.passing += if passes { rows } else { 0 };
            }
        }
        Ok(Some(survey))
    }
}

/// Tests the units of `plan`, whose first row is bit `first` of the masks, where they hold an open row.
fn sift_units(
    mut plan: ReadPlan,
    term: &Term,
    first: usize,
    (open, found): (&mut Mask, &mut Mask),
    control: &Control,
) -> Result<()> {
    let sifter = |stretch: &Stretch| Sifter::new(&plan.pages[stretch.page], term, stretch.rows.len());
    let sifters: Vec<_> = plan.stretches.iter().map(sifter).collect();
    let mut at = first;
    let mut to_read = Vec::with_capacity(plan.visits.len());
    for (stretch, sifter) in plan.stretches.iter().zip(&sifters) {
        let start = at;
        for number in stretch.visits.clone() {
            let visit = &mut plan.visits[number];
            let bits = at..at + visit.rows();
            at = bits.end;
            match sifter.as_ref().map(|sifter| (sifter, sifter.verdict(visit))) {
                Some((_, Some(true))) => found.fill(bits, true),
                Some((sifter, None)) if open.any_of(bits.clone()) => {
                    to_read.push((sifter, stretch.page, number, bits.start));
                    continue;
                }
                _ => {}
            }
            visit.bytes = 0..0;
        }
        if sifter.is_some() {
            open.fill(start..at, false);
        }
    }
    let mut fetched = plan.fetch(control)?;
    Workspace::with(|workspace| {
        to_read.iter().enumerate().try_for_each(|(done, &(sifter, page, visit, at))| {
            to_read.get(done + LOOK_AHEAD / 2).inspect(|later| plan.visits[later.2].prefetch(&fetched));
            fetched.recycle();
            sifter.mark((&plan.pages[page], &plan.visits[visit]), &fetched, (found, at), workspace)
        })
    })
}
