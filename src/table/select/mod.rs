//! Finds the rows of a snapshot that pass a filter: plans it, then runs it in parallel pieces.

mod join;
mod keys;
mod lookup;
mod planner;
mod step;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use self::keys::{find_keys, joined_keys};
use self::lookup::Lookup;
pub(crate) use self::planner::plan_filter;
use self::step::{Failures, Step};
use crate::base::{Control, Result};
use crate::bitset::{Mask, RowSet};
use crate::file::Rows;
use crate::filter::{Filter, Junction, Tree};
use crate::index::Named;
use crate::runtime::Context;
use crate::table::version::{Fragment, RowMap, Snapshot};

/// The bounds on the rows that one thread tests at a time. Both are whole encoded blocks.
const PIECE_ROWS: Range<u64> = 16 << 10..256 << 10;
/// Testing a row that an index named takes about as long as scanning this many.
const NAMED_ROW_WEIGHT: u64 = 128;
/// Work on fewer rows than this stays on the caller's thread.
const PARALLEL_ROWS: u64 = 128 << 10;
/// Up to this many passing rows are taken by id, without a scan.
const FEW_ROWS: f64 = 1024.0;

/// How a filter will be evaluated on some rows of one snapshot. `Display` explains it.
pub(crate) struct FilterPlan {
    tree: Tree<Step>,
    ids: Range<u64>,
    /// Those that overlap `ids`.
    fragments: Vec<Arc<Fragment>>,
    /// How many live rows are in `ids`.
    rows: u64,
    context: Context,
}

/// Some rows of one fragment.
struct Piece<'a> {
    fragment: &'a Fragment,
    offsets: Range<u64>,
    /// Where an index has ruled out the rest, the live ones among `offsets` that remain.
    named: Option<Vec<u64>>,
}

impl Piece<'_> {
    fn rows(&self) -> Rows<'_> {
        self.named.as_deref().map_or_else(|| Rows::Range(self.offsets.clone()), Rows::At)
    }

    /// The ids of its rows whose bits are set.
    fn ids(&self, mask: &Mask, control: &Control) -> Result<Vec<u64>> {
        Ok(self.fragment.row_map(control)?.ids_of(&chosen(&self.rows(), mask)))
    }

    fn weight(&self) -> u64 {
        self.rows().len() as u64 * if self.named.is_some() { NAMED_ROW_WEIGHT } else { 1 }
    }
}

/// The offsets of the rows whose bits are set.
fn chosen(rows: &Rows<'_>, mask: &Mask) -> Vec<u64> {
    match rows {
        Rows::Range(offsets) => mask.positions(offsets.start),
        Rows::At(offsets) => mask.ones().map(|at| offsets[at]).collect(),
    }
}

/// How a run of a fragment's rows lies among the row ids.
enum IdLayout {
    /// They have exactly these ids.
    Contiguous(Range<u64>),
    /// They have those of these ids whose bits are set.
    Gapped(Range<u64>, Mask),
    /// They are too far apart for a bit an id.
    Scattered,
}

impl IdLayout {
    /// `offsets` must not be empty.
    fn of(row_map: RowMap<'_>, offsets: &Range<u64>) -> Self {
        let ids = row_map.id_at(offsets.start)..row_map.id_at(offsets.end - 1) + 1;
        let span = ids.end - ids.start;
        let rows = offsets.end - offsets.start;
        if span == rows {
            Self::Contiguous(ids)
        } else if span / 64 <= rows {
            let stored = row_map.ids.mask(ids.start - row_map.first_id..ids.end - row_map.first_id);
            Self::Gapped(ids, stored)
        } else {
            Self::Scattered
        }
    }
}

/// The live rows with ids in `ids` that pass `filter`.
pub(crate) fn select_rows(
    snapshot: &Snapshot,
    filter: &Filter,
    ids: Range<u64>,
    control: &Control,
) -> Result<RowSet> {
    plan_filter(snapshot, filter, ids, control)?.select(control)
}

impl FilterPlan {
    /// The live rows among `offsets` of `fragment` that pass, as ascending file offsets.
    pub(crate) fn matching(
        &self,
        fragment: &Fragment,
        offsets: Range<u64>,
        control: &Control,
    ) -> Result<Vec<u64>> {
        Ok(self.matching_mask(fragment, offsets.clone(), control)?.positions(offsets.start))
    }

    /// The same, as one bit for each of `offsets`.
    pub(crate) fn matching_mask(
        &self,
        fragment: &Fragment,
        offsets: Range<u64>,
        control: &Control,
    ) -> Result<Mask> {
        self.test(fragment, &Rows::Range(offsets), control)
    }

    /// A guess at how many rows pass.
    pub(crate) fn estimated_rows(&self) -> u64 {
        (self.rows as f64 * self.tree.outlook().selectivity).ceil() as u64
    }

    /// Whether indexes show the rows that pass to be few.
    pub(crate) fn is_few(&self) -> bool {
        // Any of the rows that the index does not cover might pass.
        let is_few = |lookup: &Lookup| lookup.estimate.rows <= FEW_ROWS && lookup.uncovered <= PARALLEL_ROWS;
        self.tree.as_constant() == Some(false) || self.driver().is_some_and(is_few)
    }

    /// The ids of all live rows that pass, ascending, if indexes show them to be few.
    pub(crate) fn few(&self, control: &Control) -> Result<Option<Vec<u64>>> {
        if !self.is_few() {
            return Ok(None);
        }
        let ids = self.select(control)?;
        Ok((ids.len() as f64 <= 2.0 * FEW_ROWS).then(|| ids.to_vec()))
    }

    /// The ids of all live rows that pass.
    pub(crate) fn select(&self, control: &Control) -> Result<RowSet> {
        let ids_of = |piece: &Piece, passing: Mask| {
            let row_map = piece.fragment.row_map(control)?;
            let layout = piece.named.is_none().then(|| IdLayout::of(row_map, &piece.offsets));
            Ok(match layout {
                Some(IdLayout::Contiguous(ids)) => RowSet::from_mask(ids.start, passing),
                Some(IdLayout::Gapped(ids, stored)) => RowSet::from_mask(ids.start, passing.spread(&stored)),
                _ => RowSet::from_sorted(piece.ids(&passing, control)?),
            })
        };
        Ok(RowSet::union(self.map_pieces(control, ids_of)?))
    }

    /// How many live rows pass.
    pub(crate) fn count(&self, control: &Control) -> Result<u64> {
        Ok(self.map_pieces(control, |_, passing| Ok(passing.count() as u64))?.iter().sum())
    }

    /// One bit for each of `ids`, which may come in any order, set if its row is alive and passes.
    pub(crate) fn passing(&self, ids: &[u64], control: &Control) -> Result<Mask> {
        let mut ascending: Vec<u64> = ids.iter().copied().filter(|id| self.ids.contains(id)).collect();
        ascending.sort_unstable();
        ascending.dedup();
        let mut pieces = Vec::new();
        let mut passing = Vec::new();
        self.name(ascending.into_iter(), &mut pieces, control)?;
        for piece in pieces {
            passing.extend(piece.ids(&self.test(piece.fragment, &piece.rows(), control)?, control)?);
        }
        Ok(Mask::from_fn(ids.len(), |at| passing.binary_search(&ids[at]).is_ok()))
    }

    /// About how long [`select`](Self::select) would take on one thread.
    pub(crate) fn select_nanos(&self) -> u64 {
        let mut nanos = self.rows as f64 * self.tree.outlook().cost;
        self.tree
            .for_each(&mut |step| nanos += step.lookup.as_ref().map_or(0.0, |lookup| lookup.estimate.cost));
        nanos as u64
    }

    /// One bit for each of `rows`, set if it is alive and passes.
    fn test(&self, fragment: &Fragment, rows: &Rows<'_>, control: &Control) -> Result<Mask> {
        control.check()?;
        let _timer = control.phase("filter");
        let alive = match rows {
            Rows::Range(offsets) => fragment.row_map(control)?.live_mask(offsets.clone()),
            Rows::At(_) => Mask::all(rows.len()),
        };
        let narrow = |candidates: Mask, failures: &Failures| {
            self.tree.narrow(candidates, &|step, open| step.test(fragment, rows, open, failures, control))
        };
        let failures = Failures::default();
        let passing = narrow(alive.clone(), &failures)?;
        let Some(error) = failures.first.take() else { return Ok(passing) };
        // A term that cannot be computed is an error only for a row that it would decide. That does not depend
        // on the order of the terms, and so neither on indexes nor on statistics.
        let hopeful = Failures { do_pass: true, ..Failures::default() };
        let Some(row) = narrow(passing.clone().inverted().kept(&alive), &hopeful)?.ones().next() else {
            return Ok(passing);
        };
        narrow(Mask::from_fn(rows.len(), |other| other == row), &failures)?;
        Err(failures.first.take().unwrap_or(error))
    }

    /// Gives `finish` the passing rows of each piece, and returns its results in id order.
    fn map_pieces<R: Send>(
        &self,
        control: &Control,
        finish: impl Fn(&Piece, Mask) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let pieces = self.pieces(control)?;
        let run = |piece: &Piece| finish(piece, self.test(piece.fragment, &piece.rows(), control)?);
        if pieces.iter().map(Piece::weight).sum::<u64>() < PARALLEL_ROWS {
            return pieces.iter().map(run).collect();
        }
        // Left to the pieces, every thread would make the same look-ups at once.
        let mut searches = Vec::new();
        self.tree.for_each(&mut |step| {
            searches.extend(step.lookup.iter().flat_map(|lookup| lookup.searches(step)))
        });
        self.context.map(searches, |search| search(control))?;
        self.context.map(&pieces, run)
    }

    /// The look-up that names few enough rows to start from, if every passing row must be among them.
    fn driver(&self) -> Option<&Lookup> {
        self.driving_step()?.lookup.as_ref()
    }

    fn driving_step(&self) -> Option<&Step> {
        let required = match &self.tree {
            Tree::Join(Junction::And, parts) => &parts[..],
            whole => std::slice::from_ref(whole),
        };
        let named = required.iter().filter_map(|part| match part {
            Tree::Leaf(step) => Some((step, step.lookup.as_ref()?.estimate.rows)),
            Tree::Join(..) => None,
        });
        let (step, rows) = named.min_by(|a, b| a.1.total_cmp(&b.1))?;
        (rows * 16.0 * NAMED_ROW_WEIGHT as f64 <= self.rows as f64 || rows <= FEW_ROWS).then_some(step)
    }

    fn pieces(&self, control: &Control) -> Result<Vec<Piece<'_>>> {
        let mut pieces = Vec::new();
        let mut reached = self.ids.start;
        if self.tree.as_constant() == Some(false) {
            return Ok(pieces);
        }
        if let Some((step, lookup)) = self.driving_step().zip(self.driver()) {
            for part in &lookup.parts {
                let found = lookup.found(part, &step.term, control)?;
                if found.meaning != Named::Failing {
                    self.cut(reached..part.ids.start, &mut pieces, control)?;
                    self.name(found.ids.iter().filter(|id| part.ids.contains(id)), &mut pieces, control)?;
                    reached = part.ids.end;
                }
            }
        }
        self.cut(reached..self.ids.end, &mut pieces, control)?;
        Ok(pieces)
    }

    /// Adds pieces that hold all of `ids`.
    fn cut<'a>(&'a self, ids: Range<u64>, pieces: &mut Vec<Piece<'a>>, control: &Control) -> Result<()> {
        let even = self.rows.div_ceil(4 * self.context.threads() as u64);
        let size = even.next_multiple_of(PIECE_ROWS.start).clamp(PIECE_ROWS.start, PIECE_ROWS.end);
        for fragment in self.fragments_from(ids.start).take_while(|fragment| fragment.span().start < ids.end)
        {
            let Range { mut start, end } = fragment.row_map(control)?.offsets_within(ids.clone());
            while start < end {
                let offsets = start..end.min((start + 1).next_multiple_of(size));
                start = offsets.end;
                pieces.push(Piece { fragment, offsets, named: None });
            }
        }
        Ok(())
    }

    /// Adds pieces that hold the live ones among `ids`, which ascend.
    fn name<'a>(
        &'a self,
        ids: impl Iterator<Item = u64>,
        pieces: &mut Vec<Piece<'a>>,
        control: &Control,
    ) -> Result<()> {
        let mut ids = ids.peekable();
        while let Some(fragment) = ids.peek().and_then(|&id| self.fragments_from(id).next()) {
            let row_map = fragment.row_map(control)?;
            let here = std::iter::from_fn(|| ids.next_if(|&id| id < fragment.span().end));
            let named: Vec<u64> = here.filter_map(|id| row_map.offset_of(id)).take(1024).collect();
            if let Some((&first, &last)) = named.first().zip(named.last()) {
                pieces.push(Piece { fragment, offsets: first..last + 1, named: Some(named) });
            }
        }
        Ok(())
    }

    /// The fragments that hold `id` or later ones.
    fn fragments_from(&self, id: u64) -> impl Iterator<Item = &Fragment> {
        let before = self.fragments.partition_point(|fragment| fragment.span().end <= id);
        self.fragments[before..].iter().map(Arc::as_ref)
    }
}

impl fmt::Display for FilterPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn write(f: &mut fmt::Formatter<'_>, tree: &Tree<Step>, indent: usize) -> fmt::Result {
            write!(f, "\n{:indent$}", "")?;
            match tree {
                Tree::Leaf(step) => write!(f, "{step}"),
                Tree::Join(_, parts) if parts.is_empty() => {
                    f.write_str(if tree.as_constant() == Some(true) { "every row" } else { "no row" })
                }
                Tree::Join(junction, parts) => {
                    f.write_str(if *junction == Junction::And { "all of" } else { "any of" })?;
                    Tree::in_order(*junction, parts)
                        .into_iter()
                        .try_for_each(|part| write(f, part, indent + 2))
                }
            }
        }
        f.write_str("filter:")?;
        write(f, &self.tree, 2)
    }
}
