//! Chooses, for each term of a filter, between an index and a scan, by what each would cost.

use std::ops::Range;
use std::slice::from_ref;
use std::sync::Arc;

use super::FilterPlan;
use super::lookup::Lookup;
use super::step::Step;
use crate::base::{Control, Result, sort};
use crate::file::Survey;
use crate::filter::{Access, Filter, Junction, KeySet, Outlook, Scope, Term, Test, Tree};
use crate::runtime::costs;
use crate::table::version::{Fragment, Snapshot, project};

/// The most fragments whose metadata is read to make a choice.
const SURVEYED_FRAGMENTS: usize = 8;

/// Plans `filter` for the rows with ids in `ids`.
pub(crate) fn plan_filter(
    snapshot: &Snapshot,
    filter: &Filter,
    ids: Range<u64>,
    control: &Control,
) -> Result<FilterPlan> {
    let _timer = control.phase("plan");
    let rows = snapshot.fragments.count(ids.clone(), control)?;
    let planner = Planner { snapshot, ids: ids.clone(), rows, control };
    let scope = Scope {
        schema: &snapshot.schema,
        categories: &|path| snapshot.categories_at(path),
        is_indexed: &|expression| snapshot.indexes_of(expression).next().is_some(),
        text_matcher: &|path, data_type, query| snapshot.text_matcher(path, data_type, query).map(Some),
    };
    let mut tree = filter.bind(scope)?.try_map(&|term| planner.step(term))?;
    let fragments = snapshot.fragments[snapshot.fragments.overlapping(ids.clone())].to_vec();
    let mut is_in_doubt = false;
    tree.for_each(&mut |step| is_in_doubt |= is_worth_weighing(step));
    if is_in_doubt {
        tree.try_for_each_mut(&|step| planner.survey(step, &fragments))?;
    }
    planner.choose(&mut tree, 1.0);
    Ok(FilterPlan { tree, ids, fragments, rows, context: snapshot.store.context().clone() })
}

/// Whether the step has a look-up that a scan might beat.
fn is_worth_weighing(step: &Step) -> bool {
    let is_costly = |lookup: &Lookup| lookup.estimate.cost > costs::NEGLIGIBLE_LOOKUP;
    step.term.access == Access::Cheapest && step.lookup.as_ref().is_some_and(is_costly)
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
        let projections = term.columns().map(|path| project(snapshot, Some(from_ref(path))));
        let projections = projections.collect::<Result<_>>()?;
        let guess = guess(&term);
        let mut step = Step::new(term, projections, guess);
        let entries: Vec<_> = match &step.term.computed {
            Some(computed) => snapshot.indexes_of(&computed.expression).collect(),
            None if step.reads_stored_column() => snapshot.indexes_on(&step.term.column)?.collect(),
            None => Vec::new(),
        };
        for entry in entries {
            if step.term.access != Access::Scan
                && entry.index.kind().for_filters().is_some_and(|kind| kind.serves(&step.term.test))
                && let Some(lookup) =
                    Lookup::new(snapshot, entry, &step.term, (&self.ids, self.rows), control)?
            {
                let total = |lookup: &Lookup| lookup.estimate.cost + lookup.uncovered as f64 * guess.cost;
                if step.lookup.as_ref().is_none_or(|best| total(&lookup) < total(best)) {
                    step.guess.selectivity = lookup.selectivity();
                    step.lookup = Some(lookup);
                }
            }
        }
        Ok(step)
    }

    /// Sharpens the step's guess with the statistics and encodings of a few of `fragments`.
    fn survey(&self, step: &mut Step, fragments: &[Arc<Fragment>]) -> Result<()> {
        let byte_cost = if self.snapshot.store.is_remote() { costs::REMOTE_BYTE } else { costs::LOCAL_BYTE };
        let mut rows = 0.0;
        let mut cost = 0.0;
        let mut passing = 0.0;
        for fragment in fragments.iter().step_by(fragments.len().div_ceil(SURVEYED_FRAGMENTS)) {
            if step.reads_stored_column()
                && !step.projections[0].is_retyped(fragment)
                && let Some((reader, request)) = step.projections[0].source(fragment)?
                && let Some(survey) = reader.survey(&request, &step.term, self.control)?
            {
                rows += fragment.rows() as f64;
                cost += survey.open as f64 * (test_cost(&step.term, &survey) + survey.row_bytes * byte_cost);
                passing += survey.passing as f64 + survey.open as f64 * step.guess.selectivity;
            }
        }
        if rows > 0.0 {
            step.guess.cost = costs::MASKED_ROW + cost / rows;
            step.guess.selectivity = step.lookup.as_ref().map_or(passing / rows, Lookup::selectivity);
        }
        Ok(())
    }

    /// Drops each look-up that would cost more than scanning the `open` share of the rows that reach it.
    fn choose(&self, tree: &mut Tree<Step>, mut open: f64) {
        let (junction, parts) = match tree {
            Tree::Leaf(step) => return self.choose_for(step, open),
            Tree::Join(junction, parts) => (*junction, parts),
        };
        sort::sort_by(parts, |a, b| a.outlook().selectivity.total_cmp(&b.outlook().selectivity));
        for part in parts {
            self.choose(part, open);
            if junction == Junction::And {
                open *= part.outlook().selectivity;
            }
        }
    }

    fn choose_for(&self, step: &mut Step, open: f64) {
        let Some(lookup) = &step.lookup else { return };
        let threads = self.snapshot.store.context().threads();
        let by_index = lookup.estimate.cost / threads.min(lookup.parts.len()) as f64;
        let by_scan = lookup.covered as f64 * step.guess.cost.min(open * costs::LONE_ROW) / threads as f64;
        let by_scan =
            by_scan + step.term.test.keys().map_or(0, |keys| keys.outline().1) as f64 * costs::SCANNED_EDGE;
        if is_worth_weighing(step) && by_scan < by_index {
            tracing::debug!("scanning {}, as that costs less than asking its index", step.term.column);
            step.lookup = None;
        } else {
            step.guess.cost =
                costs::MASKED_ROW + step.guess.cost * lookup.uncovered as f64 / self.rows as f64;
        }
    }
}

/// The cost of testing one row of a file, apart from reading its bytes.
fn test_cost(term: &Term, survey: &Survey) -> f64 {
    let looks_up_each = matches!(&term.test, Test::In(KeySet::Numbers(numbers)) if !numbers.is_simple());
    match survey.is_sifted {
        true if looks_up_each => guess(term).cost,
        true => costs::kernels().sift,
        false => guess(term).cost + costs::kernels().decode,
    }
}

/// What a scan for `term` is likely to take for each row, and to pass.
fn guess(term: &Term) -> Outlook {
    let (cost, selectivity) = match &term.test {
        Test::IsNull => (costs::NULL_TEST, 0.1),
        Test::IsNotNull => (costs::NULL_TEST, 0.9),
        Test::In(keys) => {
            let cost = match keys {
                KeySet::Numbers(numbers) if numbers.is_simple() => costs::RANGE_TEST,
                KeySet::Numbers(_) => costs::NUMBER_SET_TEST,
                KeySet::Bytes(_) => costs::BYTE_SET_TEST,
            };
            (cost, keys.guess_selectivity())
        }
        Test::Like { negated, .. } => (costs::PATTERN_TEST, if *negated { 0.9 } else { 0.1 }),
        Test::Json { negated, .. } => (costs::JSON_TEST, if *negated { 0.9 } else { 0.1 }),
        Test::Matches { negated, .. } => (costs::WORDS_TEST, if *negated { 0.9 } else { 0.1 }),
        Test::HasAny { negated, .. } => (costs::LABEL_TEST, if *negated { 0.8 } else { 0.2 }),
        Test::Compare { .. } => (costs::COLUMN_TEST, 0.5),
    };
    Outlook {
        cost: cost + term.computed.as_ref().map_or(0.0, |computed| computed.program.cost()),
        selectivity,
    }
}
