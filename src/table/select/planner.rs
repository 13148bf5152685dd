//! Chooses, for each term of a filter, between an index and a scan, by what each would cost.

use std::ops::Range;
use std::slice::from_ref;

use super::FilterPlan;
use super::lookup::Lookup;
use super::step::Step;
use crate::base::{Control, ROW_ID, Result};
use crate::filter::{Access, Filter, Junction, KeySet, Outlook, Term, Test, Tree};
use crate::index::sorted::Segment;
use crate::table::Snapshot;

// Costs are in nanoseconds.
/// A look-up this quick is taken without weighing the scan.
const NEGLIGIBLE_COST: f64 = 10_000.0;
/// Carrying an index's answer over to a fragment's rows, for each row.
const MASK_COST: f64 = 0.01;
/// Reading one row's value by itself.
const LONE_ROW_COST: f64 = 25.0;

impl Snapshot {
    /// Plans `filter` for the rows with ids in `ids`.
    pub(crate) fn plan_filter(
        &self,
        filter: &Filter,
        ids: Range<u64>,
        control: &Control,
    ) -> Result<FilterPlan> {
        let _timer = control.phase("plan");
        let rows = self.fragments.count(ids.clone(), control)?;
        let planner = Planner { snapshot: self, ids: ids.clone(), rows, control };
        let mut tree = filter.bind(&self.schema)?.try_map(&|term| planner.step(term))?;
        planner.choose(&mut tree, 1.0)?;
        let fragments = self.fragments[self.fragments.overlapping(ids.clone())].to_vec();
        Ok(FilterPlan { tree, ids, fragments, rows, context: self.store.context().clone() })
    }
}

struct Planner<'a> {
    snapshot: &'a Snapshot,
    ids: Range<u64>,
    rows: u64,
    control: &'a Control,
}

impl Planner<'_> {
    /// The step for `term`, with the cheapest index that could answer it.
    fn step(&self, term: Term) -> Result<Step> {
        let Self { snapshot, control, .. } = *self;
        let projections = term.columns().map(|path| snapshot.project(Some(from_ref(path))));
        let (projections, guess) = (projections.collect::<Result<_>>()?, guess(&term));
        let mut step = Step::new(term, projections, guess);
        if step.term.column.names() == [ROW_ID] {
            return Ok(step);
        }
        for entry in snapshot.indexes_on(&step.term.column)?.collect::<Vec<_>>() {
            if step.term.access != Access::Scan
                && Segment::serves(&entry.index, &step.term.test)
                && let Some(lookup) =
                    Lookup::new(snapshot, entry, &step.term, (&self.ids, self.rows), control)?
            {
                let total = |lookup: &Lookup| lookup.estimate.cost + lookup.uncovered as f64 * guess.cost;
                if step.lookup.as_ref().is_none_or(|best| total(&lookup) < total(best)) {
                    step.guess.share = lookup.share();
                    step.lookup = Some(lookup);
                }
            }
        }
        Ok(step)
    }

    /// Drops each look-up that would cost more than scanning the `open` share of the rows that reach it.
    fn choose(&self, tree: &mut Tree<Step>, mut open: f64) -> Result<()> {
        let (junction, parts) = match tree {
            Tree::Leaf(step) => return self.choose_for(step, open),
            Tree::Join(junction, parts) => (*junction, parts),
        };
        parts.sort_by(|a, b| a.outlook().share.total_cmp(&b.outlook().share));
        for part in parts {
            self.choose(part, open)?;
            if junction == Junction::And {
                open *= part.outlook().share;
            }
        }
        Ok(())
    }

    fn choose_for(&self, step: &mut Step, open: f64) -> Result<()> {
        let Some(lookup) = &step.lookup else { return Ok(()) };
        let threads = self.snapshot.store.context().threads();
        let index_cost = lookup.estimate.cost / threads.min(lookup.parts.len()) as f64;
        if step.term.access == Access::Cheapest && index_cost > NEGLIGIBLE_COST {
            let per_row = step.guess.cost.min(open * LONE_ROW_COST);
            if lookup.covered as f64 * per_row / (threads as f64) < index_cost {
                step.lookup = None;
                return Ok(());
            }
        }
        let uncovered = lookup.uncovered as f64 / self.rows as f64;
        step.guess.cost = MASK_COST + uncovered * step.guess.cost;
        Ok(())
    }
}

/// What a scan for `term` is likely to take for each row, and to pass.
fn guess(term: &Term) -> Outlook {
    let (cost, share) = match &term.test {
        Test::IsNull => (0.1, 0.1),
        Test::IsNotNull => (0.1, 0.9),
        Test::In(keys) => {
            let cost = match keys {
                KeySet::Numbers(numbers) if numbers.is_simple() => 0.2,
                KeySet::Numbers(_) => 1.5,
                KeySet::Bytes(_) => 5.0,
            };
            (cost, keys.guess_share())
        }
        Test::Like { negated, .. } => (20.0, if *negated { 0.9 } else { 0.1 }),
        Test::HasAny { negated, .. } => (15.0, if *negated { 0.8 } else { 0.2 }),
        Test::Compare { .. } => (5.0, 0.5),
    };
    Outlook { cost, share }
}
