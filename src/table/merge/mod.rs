//! Merges: applies what another branch did since the version that both descend from.
//!
//! It is a three-way merge. `sides` finds what each branch did, `columns`, `rows` and `values` decide what stands,
//! and `assemble` and `indexes` put that in a draft, out of the files that the branches have.

mod assemble;
mod columns;
mod conflicts;
mod indexes;
mod rows;
mod sides;
mod values;

use std::sync::Arc;

use self::assemble::assemble;
use self::columns::{match_columns, table_metadata};
use self::conflicts::Conflicts;
use self::indexes::{choose_indexes, put_indexes};
use self::rows::RowPlan;
pub use self::sides::MergeSide;
use self::sides::ThreeWay;
use self::values::ColumnValues;
use crate::base::{ColumnPath, Error, Result};
use crate::table::Table;
use crate::table::branch::{Ancestry, MergeBase, head_of};
use crate::table::draft::Draft;
use crate::table::version::Snapshot;

/// Merges a branch into the handle's. Made by [`Table::merge`].
#[derive(Debug)]
#[must_use = "nothing is merged until it is run"]
pub struct Merge<'a> {
    table: &'a mut Table,
    request: MergeRequest,
}

#[derive(Debug)]
struct MergeRequest {
    branch: String,
    on: Option<Vec<ColumnPath>>,
    prefer: Option<MergeSide>,
    is_dry_run: bool,
}

/// What a merge changed, or would change.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MergeReport {
    /// How many rows it adds. An updated row counts here and as removed.
    pub added: u64,
    /// How many rows it removes.
    pub removed: u64,
    /// The columns that it adds, replaces, renames or drops.
    pub columns: Vec<String>,
    /// Each conflict, as a sentence: those that [`Merge::prefer`] has settled or, after a dry run, all.
    pub conflicts: Vec<String>,
}

impl Table {
    /// Starts to apply what `branch` did since it forked or was last merged, as one version of this handle's branch:
    /// its rows, columns, indexes and metadata. Its files are reused, and it stays as it is.
    ///
    /// ```
    /// # fn example(table: &mut pilum::Table) -> pilum::Result<()> {
    /// let conflicts = table.merge("trial").dry_run(true).run()?.conflicts;
    /// table.merge("trial").prefer(pilum::MergeSide::Theirs).run()?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn merge(&mut self, branch: impl Into<String>) -> Merge<'_> {
        let request = MergeRequest { branch: branch.into(), on: None, prefer: None, is_dry_run: false };
        Merge { table: self, request }
    }
}

impl Merge<'_> {
    /// Knows rows by these columns, in place of the table's unique key. An update may give a row a new id, so only a
    /// key tells it from a delete. That matters only for rows that both sides have touched.
    pub fn on(mut self, columns: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Self {
        self.request.on = Some(columns.into_iter().map(Into::into).collect());
        self
    }

    /// Lets one side win each conflict. The other side's other changes stand.
    pub fn prefer(mut self, side: MergeSide) -> Self {
        self.request.prefer = Some(side);
        self
    }

    /// Whether only to report the changes and the conflicts, and to change nothing.
    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.request.is_dry_run = dry_run;
        self
    }

    /// Makes the merge.
    ///
    /// # Errors
    ///
    /// [`Conflict`](Error::Conflict), which names them, where both sides changed one row, column, index or key of
    /// metadata, or where a unique key would repeat. [`NotFound`](Error::NotFound) if there is no such branch.
    pub fn run(self) -> Result<MergeReport> {
        let Self { table, request } = self;
        table.refuse_in_transaction("merge a branch")?;
        if request.branch == table.branch_name() {
            return Err(Error::invalid(format!(
                "the branch {:?} cannot be merged into itself",
                request.branch
            )));
        }
        if request.is_dry_run {
            return table.rehearse(|draft| request.apply(draft));
        }
        table.commit("merge", |_| Ok(move |draft: &mut Draft| request.apply(draft)))
    }
}

impl MergeRequest {
    fn apply(&self, draft: &mut Draft) -> Result<MergeReport> {
        // After the draft's base was read. A cleanup that could take this version's files has then yet to commit here.
        let theirs = head_of(draft, &self.branch)?;
        let base = common_version(&draft.base, &theirs)?;
        let mut merge = ThreeWay::new(&base, &draft.base, &theirs, &draft.control)?;
        let mut conflicts = Conflicts::new(self.prefer);
        let columns = match_columns(&merge, &mut conflicts);
        merge.choose_key(self.on.as_deref())?;
        if base.root().commit == theirs.root().commit || is_untouched_fork_of(&theirs, &base) {
            return Ok(MergeReport::default());
        }
        let rows = RowPlan::new(&mut merge, &columns, &mut conflicts)?;
        let mut report = MergeReport::default();
        if !conflicts.is_stuck() {
            let values =
                columns.iter().map(|column| ColumnValues::new(&merge, column, &rows, &mut conflicts));
            let values = values.collect::<Result<Vec<_>>>()?;
            let metadata = table_metadata(&merge, &columns, &mut conflicts);
            let indexes = choose_indexes(&merge, &columns, &mut conflicts)?;
            report = values::report(&merge, &rows, &values);
            // A merge that is going to fail writes nothing, though a dry run looks for repeated keys too.
            if !conflicts.is_stuck() && (self.is_dry_run || conflicts.are_settled()) {
                let row_ids = assemble(draft, &merge, &rows, &values, metadata)?;
                put_indexes(
                    draft,
                    &merge,
                    (&rows, &values, &row_ids),
                    indexes,
                    !self.is_dry_run,
                    &mut conflicts,
                )?;
            }
        }
        if !self.is_dry_run {
            conflicts.check(draft, &self.branch)?;
            descend_from(draft, &theirs)?;
        }
        Ok(MergeReport { conflicts: conflicts.into_sentences(), ..report })
    }
}

fn common_version(ours: &Arc<Snapshot>, theirs: &Arc<Snapshot>) -> Result<Arc<Snapshot>> {
    for base in Ancestry::of(ours)?.base_with(&Ancestry::of(theirs)?) {
        if let Some(loaded) = base.load(&ours.store)? {
            return Ok(loaded);
        }
    }
    let cause = format!("the version that it shares with {:?} was cleaned up", theirs.store.branch_name());
    Err(Error::not_found(cause)
        .advising("merge the branch that this one was made from first")
        .at_path(ours.store.storage().location()))
}

fn is_untouched_fork_of(theirs: &Snapshot, base: &Snapshot) -> bool {
    let is_first = theirs.store.branch().is_some_and(|label| label.first_version == theirs.version);
    is_first && base.version == theirs.version && base.root().generation + 1 == theirs.root().generation
}

/// Notes that `draft` has all that `theirs` has.
fn descend_from(draft: &mut Draft, theirs: &Snapshot) -> Result<()> {
    let known = draft.base.manifest.ancestors()?;
    for (branch, ancestor) in theirs.manifest.ancestors()? {
        if branch != draft.store.branch_id()
            && known.get(&branch).is_none_or(|known| known.version < ancestor.version)
        {
            draft.edits.extend([ancestor.entry(branch)]);
        }
    }
    let newest = MergeBase::write(theirs, &draft.store)?;
    draft.edits.extend([newest.entry(theirs.store.branch_id())]);
    draft.attached.push(newest.copy);
    draft.root.generation = draft.root.generation.max(theirs.root().generation) + 1;
    draft.root.message = Some(format!("from {}, version {}", theirs.store.branch_name(), theirs.version));
    Ok(())
}
