//! Evaluates one term on some rows of a fragment, by the cheapest means that can decide each: an
//! index, then statistics and encoded values, and only then decoding.

use std::cell::Cell;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::chosen;
use super::lookup::Lookup;
use crate::base::{Control, Counter, Error, ROW_ID, Result};
use crate::bitset::Mask;
use crate::encoding::BLOCK;
use crate::file::Rows;
use crate::filter::{Failure, Outlook, Reached, Term, Test, Weighed};
use crate::layout::nesting::is_overflow;
use crate::table::version::{Fragment, Projection, innermost};

/// A guess counts for as much as testing this many rows.
const GUESS_WEIGHT: f64 = 256.0;
/// When fewer than one in this many rows are candidates, only those are decoded.
const SPARSE: usize = 4;
/// The most that is decoded at once, unless one row is larger.
const DECODED_BYTES: u64 = 8 << 20;
/// The same for an expression on a disk, whose inputs should still be in the processor's cache when it runs.
const COMPUTED_BYTES: u64 = 512 << 10;

/// What becomes of the rows for which a term cannot be computed.
#[derive(Default)]
pub(super) struct Failures {
    pub(super) do_pass: bool,
    /// Why the first such row failed.
    pub(super) first: Cell<Option<Error>>,
}

/// A term, and the means to evaluate it.
pub(super) struct Step {
    pub(super) term: Term,
    /// One for each column that the term names.
    pub(super) projections: Vec<Arc<Projection>>,
    pub(super) lookup: Option<Lookup>,
    /// What is expected before any row is tested.
    pub(super) guess: Outlook,
    tested: AtomicU64,
    passed: AtomicU64,
}

impl Weighed for Step {
    /// Learns from the rows tested so far, so that later pieces try the most selective term first.
    fn outlook(&self) -> Outlook {
        let [tested, passed] = [&self.tested, &self.passed].map(|count| count.load(Ordering::Relaxed) as f64);
        let selectivity = (passed + self.guess.selectivity * GUESS_WEIGHT) / (tested + GUESS_WEIGHT);
        Outlook { selectivity: selectivity.min(1.0), ..self.guess }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(lookup) = &self.lookup else { return write!(f, "scan: {}", self.term) };
        let Lookup { index, estimate, covered, uncovered, .. } = lookup;
        write!(f, "{index} index: {} (about {:.0} of {covered} rows", self.term, estimate.rows)?;
        if *uncovered > 0 {
            write!(f, "; {uncovered} more are scanned")?;
        }
        f.write_str(")")
    }
}

impl Step {
    pub(super) fn new(term: Term, projections: Vec<Arc<Projection>>, guess: Outlook) -> Self {
        Self { term, projections, lookup: None, guess, tested: AtomicU64::new(0), passed: AtomicU64::new(0) }
    }

    /// Those of the `open` rows that pass.
    pub(super) fn test(
        &self,
        fragment: &Fragment,
        rows: &Rows<'_>,
        mut open: Mask,
        failures: &Failures,
        control: &Control,
    ) -> Result<Mask> {
        let tested = open.count();
        let mut passing = match &self.lookup {
            Some(lookup) => lookup.decide(&self.term, fragment, rows, &mut open, control)?,
            None => Mask::none(open.len()),
        };
        if open.any() && self.reads_stored_column() && !self.projections[0].is_retyped(fragment) {
            match (self.projections[0].source(fragment)?, rows) {
                (Some((reader, request)), Rows::Range(offsets)) => {
                    reader.sift(
                        (&request, &self.term),
                        offsets.clone(),
                        (&mut open, &mut passing),
                        control,
                    )?;
                }
                (Some(_), Rows::At(_)) => {}
                (None, _) if self.term.computed.is_some() => {}
                // The column was added after these rows, so they are null in it.
                (None, _) => {
                    if matches!(self.term.test, Test::IsNull) {
                        passing.add(&open);
                    }
                    open.fill(0..open.len(), false);
                }
            }
        }
        if open.any() {
            self.decode(fragment, rows, 0..open.len(), (&open, &mut passing), failures, control)?;
        }
        self.tested.fetch_add(tested as u64, Ordering::Relaxed);
        self.passed.fetch_add(passing.count() as u64, Ordering::Relaxed);
        Ok(passing)
    }

    pub(super) fn reads_stored_column(&self) -> bool {
        self.term.columns().next().is_some_and(|first| first.names() != [ROW_ID])
    }

    /// Decodes and tests the `open` ones of `rows` at `places`, in parts if they are large.
    fn decode(
        &self,
        fragment: &Fragment,
        rows: &Rows<'_>,
        places: Range<usize>,
        (open, passing): (&Mask, &mut Mask),
        failures: &Failures,
        control: &Control,
    ) -> Result<()> {
        let Some(places) = open.trimmed(places) else { return Ok(()) };
        let wanted = open.slice(places.clone());
        let (part, span) = match rows {
            Rows::Range(offsets) => {
                let span = offsets.start + places.start as u64..offsets.start + places.end as u64;
                (Rows::Range(span.clone()), span)
            }
            Rows::At(offsets) => {
                (Rows::At(&offsets[places.clone()]), offsets[places.start]..offsets[places.end - 1] + 1)
            }
        };
        let count = wanted.count();
        let is_sparse = count * SPARSE <= wanted.len() || matches!(part, Rows::At(_));
        let bytes = self
            .projections
            .iter()
            .map(|projection| projection.decoded_bytes(fragment, span.clone(), control));
        let bytes = bytes.sum::<Result<u64>>()? / ((span.end - span.start) / (SPARSE * count) as u64).max(1);
        let is_cached = self.term.computed.is_some() && !fragment.store().is_remote();
        if count == 1 || bytes <= if is_cached { COMPUTED_BYTES } else { DECODED_BYTES } {
            let outcome = if is_sparse {
                let offsets = chosen(&part, &wanted);
                let found = self.evaluate(fragment, Rows::At(&offsets), &Mask::all(count), failures, control);
                found.map(|found| found.spread(&wanted))
            } else {
                self.evaluate(fragment, part, &wanted, failures, control)
            };
            if count == 1 || !outcome.as_ref().is_err_and(is_overflow) {
                let mut found = outcome?;
                found.keep(&wanted);
                passing.insert(places.start, found.words());
                control.count(Counter::RowsFiltered, count as u64);
                return Ok(());
            }
        }
        // At the start of an encoded block, where there are several.
        let middle = places.start.midpoint(places.end);
        let middle = if places.len() > 4 * BLOCK { middle.next_multiple_of(BLOCK) } else { middle };
        self.decode(fragment, rows, places.start..middle, (open, passing), failures, control)?;
        self.decode(fragment, rows, middle..places.end, (open, passing), failures, control)
    }

    /// The rows that pass. The bits of those that are not `wanted` are arbitrary.
    fn evaluate(
        &self,
        fragment: &Fragment,
        rows: Rows<'_>,
        wanted: &Mask,
        failures: &Failures,
        control: &Control,
    ) -> Result<Mask> {
        control.check()?;
        let mut columns = Vec::with_capacity(self.projections.len());
        for (projection, path) in self.projections.iter().zip(self.term.columns()) {
            columns.push((projection.decode(fragment, rows.clone(), control)?.remove_column(0), path));
        }
        if self.term.computed.is_none() {
            return self.term.evaluate(
                &columns.iter().map(|(column, path)| Reached::new(column, path)).collect::<Vec<_>>(),
            );
        }
        let inputs = columns.iter().map(|(column, path)| innermost(column, path.names().len() - 1));
        let (mut passing, failure) =
            self.term.evaluate_computed(&inputs.collect::<Result<Vec<_>>>()?, wanted)?;
        if let Some(Failure { rows, error }) = failure {
            failures.first.set(failures.first.take().or(Some(error)));
            if failures.do_pass {
                passing.add(&rows);
            }
        }
        Ok(passing)
    }
}
