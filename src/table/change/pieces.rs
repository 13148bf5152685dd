//! The values of new columns while they are being computed.
//!
//! A *piece* is a file of the new columns for a run of row ids. Being keyed by id, pieces outlast lost
//! races, compactions and crashes, and can come from other machines. A piece that matches a fragment
//! becomes its new file; the others are cut again to fit.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use arrow_schema::{Field, FieldRef, Schema, SchemaRef};

use super::staged::{Staged, StagedColumns};
use crate::base::{ColumnPath, Control, Error, ROW_ID, Result};
use crate::bitset::RowSet;
use crate::convert::{common_field, convert_batch, omits_fields};
use crate::filter::Filter;
use crate::io::Store;
use crate::layout::nesting::batches::BATCH_BYTES;
use crate::layout::nesting::combine;
use crate::table::draft::Draft;
use crate::table::manifest::{JOBS_DIR, requests};
use crate::table::read::{at_most, reread, reread_ids};
use crate::table::select::select_rows;
use crate::table::version::{
    Columns, Fragment, NewCategories, Snapshot, check_new_columns, gaps, successors,
};
use crate::table::write::{ColumnWriter, Intake};

/// Turns a batch of rows, and their ids, into the new columns. The control bounds what it gathers for them.
pub(super) type Compute<'a> = dyn FnMut(&RecordBatch, &[u64], &Control) -> Result<RecordBatch> + 'a;

/// Where and how often finished pieces are noted.
#[derive(Clone)]
pub(super) struct Checkpoints {
    /// What the names of this job's notes start with.
    prefix: String,
    pub every: Duration,
}

impl Checkpoints {
    pub fn new(job: &str, every: Duration) -> Self {
        Self { prefix: job.bytes().map(|byte| format!("{byte:02x}")).chain(["-".into()]).collect(), every }
    }

    pub fn check(&self) -> Result<()> {
        const MAX_JOB_BYTES: usize = 100;
        match self.prefix.len() / 2 {
            ..=MAX_JOB_BYTES => Ok(()),
            _ => Err(Error::invalid(format!("a job's name takes at most {MAX_JOB_BYTES} bytes"))),
        }
    }

    fn notes(&self, store: &Store) -> Result<Vec<String>> {
        let names = store.storage().list(JOBS_DIR, usize::MAX)?.into_iter().map(|entry| entry.name);
        Ok(names
            .filter(|name| name.starts_with(&self.prefix))
            .map(|name| format!("{JOBS_DIR}/{name}"))
            .collect())
    }

    /// Forgets the job. Its unused files are left to a cleanup.
    pub fn clear(&self, store: &Store) -> Result<()> {
        requests::delete(store, &self.notes(store)?, &Control::default())
    }
}

pub(super) struct Pieces {
    /// The columns that the values are computed from.
    reads: Vec<ColumnPath>,
    /// Which rows are computed. A piece has fillers for the others.
    pub filter: Option<Filter>,
    /// The rows that passed it in this attempt.
    passing: RowSet,
    /// The ids that the columns of both had.
    sources: Vec<u32>,
    batch_rows: usize,
    /// Whether the new columns may have the names of old ones.
    pub replace: bool,
    /// Unless it was declared, known from the first result on.
    columns: Option<Columns>,
    pub categories: NewCategories,
    /// How many rows have been computed here.
    rows: u64,
    /// Disjoint, in id order. Each holds every row of its span that is still alive.
    list: Vec<Arc<Fragment>>,
    /// Pieces that were cut again to fit a fragment.
    fitted: Vec<Arc<Fragment>>,
    /// The descriptions of the pieces that were written before this commit began.
    adopted: Vec<Staged>,
    checkpoints: Option<Checkpoints>,
}

impl Pieces {
    pub fn new(
        base: &Draft,
        (reads, filter): (Vec<ColumnPath>, Option<Filter>),
        batch_rows: usize,
        replace: bool,
        checkpoints: Option<Checkpoints>,
    ) -> Result<Self> {
        let sources = source_ids(base, &reads, filter.as_ref())?;
        let (columns, categories, list, fitted, adopted) = Default::default();
        Ok(Self {
            reads,
            filter,
            passing: RowSet::default(),
            sources,
            batch_rows,
            replace,
            columns,
            categories,
            rows: 0,
            list,
            fitted,
            adopted,
            checkpoints,
        })
    }

    /// Fixes the new columns. A taken name fails here, rather than after the whole table is computed.
    pub fn declare(&mut self, table: &Snapshot, schema: SchemaRef) -> Result<()> {
        let mut schema = successors(table, &schema);
        if self.filter.is_some() {
            let field = |new: &FieldRef| match table.schema.fields().find(new.name()) {
                Some((_, old)) if !omits_fields(new, old) => old.clone(),
                _ => Arc::new(Field::clone(new).with_nullable(true)),
            };
            schema = Arc::new(Schema::new(schema.fields().iter().map(field).collect::<Vec<_>>()));
        }
        check_new_columns(&schema)?;
        if !self.replace {
            schema.fields().iter().try_for_each(|field| table.check_name_is_free(field.name()))?;
        }
        self.columns = Some(Columns::numbered(schema));
        Ok(())
    }

    /// Takes up the noted pieces that are still good. The rows of the others are computed again.
    pub fn resume(&mut self, base: &Draft) -> Result<()> {
        let Some(checkpoints) = &self.checkpoints else { return Ok(()) };
        let storage = base.store.storage();
        let to_delete = base.base.files_to_delete(&base.control)?;
        for note in checkpoints.notes(&base.store)? {
            let Ok(staged) = StagedColumns::from_bytes(&storage.read(&note)?) else { continue };
            let (_, pieces) = staged.0.open(base)?;
            let mut files = pieces.iter().flat_map(|piece| piece.file_refs());
            if files
                .all(|file| !to_delete.contains(&file.id()) && storage.exists(&file.path()).unwrap_or(false))
            {
                let _ = self.adopt(base, staged);
            }
        }
        Ok(())
    }

    /// Takes up pieces that were computed elsewhere.
    pub fn adopt(&mut self, base: &Draft, StagedColumns(staged): StagedColumns) -> Result<()> {
        staged.check_origin(&base.base)?;
        let (columns, pieces) = staged.open(base)?;
        if pieces.is_empty() {
            return Ok(());
        }
        if staged.sources != self.sources {
            return Err(base.conflict("the staged values were computed from other columns"));
        }
        let known = self.columns.get_or_insert_with(|| columns.clone());
        let common = |(ours, theirs): (&FieldRef, &FieldRef)| common_field(ours, theirs, false).map(Arc::new);
        let fields: Option<Vec<_>> =
            known.schema.fields().iter().zip(columns.schema.fields()).map(common).collect();
        let fields =
            fields.filter(|_| known.paths() == columns.paths() && known.ids == columns.ids).ok_or_else(
                || Error::invalid("the staged values differ in their columns or types; declare the schema"),
            )?;
        known.schema = Arc::new(Schema::new(fields));
        self.categories.add_records(&staged.categories)?;
        pieces.into_iter().for_each(|piece| self.insert(piece));
        self.adopted.push(staged);
        Ok(())
    }

    /// Adds a piece unless it overlaps another, as the work of a task that ran twice does.
    fn insert(&mut self, piece: Arc<Fragment>) {
        let at = self.list.partition_point(|other| other.span().end <= piece.span().start);
        if self.list.get(at).is_none_or(|next| piece.span().end <= next.span().start) {
            self.list.insert(at, piece);
        }
    }

    /// Prepares an attempt on `draft`: forgets what was computed for ids from `valid_ids` on, or from
    /// columns that have been replaced since. Returns the id below which nothing was forgotten.
    pub fn start_attempt(&mut self, draft: &mut Draft, valid_ids: u64) -> Result<u64> {
        let sources = source_ids(draft, &self.reads, self.filter.as_ref())?;
        let valid_ids =
            if std::mem::replace(&mut self.sources, sources) == self.sources { valid_ids } else { 0 };
        let forgotten = self.list.split_off(self.list.partition_point(|piece| piece.span().end <= valid_ids));
        self.fitted.retain(|piece| piece.span().end <= valid_ids);
        self.adopted.iter().try_for_each(|staged| staged.adopt(draft))?;
        Ok(forgotten.first().map_or(valid_ids, |first| first.span().start.min(valid_ids)))
    }

    /// With a filter, `draft` with just the rows among `ids` that pass.
    pub fn narrow(&mut self, draft: &Draft, ids: Range<u64>) -> Result<Option<Draft>> {
        let Some(filter) = &self.filter else { return Ok(None) };
        self.passing = select_rows(draft, filter, ids, &draft.control)?;
        let mut narrowed = draft.clone();
        narrowed.edit().fragments = draft.only(self.passing.iter(), &draft.control)?.fragments.clone();
        Ok(Some(narrowed))
    }

    /// Whether it is to replace columns that are not known yet, in rows of which there are none.
    pub fn has_nothing_to_fill(&self, draft: &Draft) -> Result<bool> {
        match &self.filter {
            Some(filter) if self.replace && self.columns.is_none() => {
                Ok(select_rows(draft, filter, 0..draft.next_row_id, &draft.control)?.is_empty())
            }
            _ => Ok(false),
        }
    }

    /// The new columns that `table` has too, and whose values stay in the rows that fail the filter.
    fn kept(&self, table: &Snapshot) -> Vec<ColumnPath> {
        let is_kept = |path: &ColumnPath| self.filter.is_some() && path.resolve(&table.schema).is_ok();
        self.columns().paths().into_iter().filter(is_kept).collect()
    }

    /// The categories of the values that are kept, then those of the new ones.
    pub fn all_categories(&self, old: &Draft) -> Result<NewCategories> {
        let mut all = NewCategories::default();
        let kept = reread_ids(old, &self.kept(old), &[], &old.control)?;
        for (field, values) in kept.schema_ref().fields().iter().zip(kept.columns()) {
            all.note(self.columns().schema.index_of(field.name())?, field, values, field)?;
        }
        all.add_records(&self.categories.to_records())?;
        Ok(if self.filter.is_some() { all } else { self.categories.clone() })
    }

    /// Computes the live rows among `ids` that no piece holds.
    pub fn compute(&mut self, draft: &Draft, ids: Range<u64>, compute: &mut Compute<'_>) -> Result<()> {
        let control = &draft.control;
        let missing = gaps(self.list.iter().map(|piece| piece.span()), ids);
        let total =
            missing.iter().map(|gap| draft.fragments.count(gap.clone(), control)).sum::<Result<u64>>()?;
        let mut done = 0;
        let mut counted = |batch: &RecordBatch, ids: &[u64], bounded: &Control| {
            let values = compute(batch, ids, bounded)?;
            done += ids.len() as u64;
            control.progress("computing columns", done, total);
            Ok(values)
        };
        for gap in missing {
            for fragment in &draft.fragments[draft.fragments.overlapping(gap.clone())] {
                let ids = gap.start.max(fragment.span().start)..gap.end.min(fragment.span().end);
                let mut open = None;
                let computed = self.compute_part(draft, fragment, ids.clone(), &mut open, &mut counted);
                match (computed, open) {
                    (Ok(()), Some(writer)) => {
                        self.finish(draft, writer, Some(fragment.row_map(control)?.offsets_within(ids).end))?;
                    }
                    (Err(error), Some(writer)) if self.checkpoints.is_some() => {
                        // What was computed before the failure is worth keeping, if it can be.
                        let _ = self.finish(draft, writer, None);
                        return Err(error);
                    }
                    (computed, _) => computed?,
                }
            }
        }
        Ok(())
    }

    /// Computes the rows of one fragment that lie in `ids`, leaving the last piece `open`.
    fn compute_part(
        &mut self,
        draft: &Draft,
        fragment: &Arc<Fragment>,
        ids: Range<u64>,
        open: &mut Option<ColumnWriter>,
        compute: &mut Compute<'_>,
    ) -> Result<()> {
        let control = &draft.control;
        let mut offset = fragment.row_map(control)?.offsets_within(ids.clone()).start;
        let mut began = Instant::now();
        for read in reread(draft, &self.reads, ids, control)? {
            let (batch, ids) = read?;
            let mut start = 0;
            while start < ids.len() {
                control.check()?;
                let before = self.columns.as_ref().map(|columns| columns.schema.clone());
                let most = self.batch_rows.min(ids.len() - start);
                let (len, values) = at_most(most, 2 * BATCH_BYTES, control, |len, bounded| {
                    compute(&batch.slice(start, len), &ids[start..start + len], bounded)
                })?;
                let ids = &ids[start..start + len];
                start += len;
                let values = self.checked(draft, values, ids.len())?;
                if let Some(writer) = open.take_if(|_| before.as_ref() != Some(values.schema_ref())) {
                    offset = writer.end();
                    self.finish(draft, writer, None)?;
                }
                let mut writer = match open.take() {
                    Some(writer) => writer,
                    None => ColumnWriter::new(&draft.store, self.columns(), fragment, offset, control)?,
                };
                writer.write(&values, ids)?;
                if self.checkpoints.as_ref().is_some_and(|checkpoints| began.elapsed() >= checkpoints.every) {
                    offset = writer.end();
                    began = Instant::now();
                    self.finish(draft, writer, None)?;
                } else {
                    *open = Some(writer);
                }
            }
        }
        Ok(())
    }

    /// A result of the computation, in the new columns' schema.
    fn checked(&mut self, table: &Snapshot, values: RecordBatch, rows: usize) -> Result<RecordBatch> {
        if values.num_rows() != rows {
            return Err(Error::invalid(format!(
                "the function returned {} rows for {rows}",
                values.num_rows()
            )));
        }
        if self.columns.is_none() {
            self.declare(table, values.schema())?;
        }
        let mut intake = Intake::new(self.columns().schema.clone());
        intake.categories = std::mem::take(&mut self.categories);
        intake.rows = self.rows;
        let values = intake.take(&values);
        self.categories = intake.categories;
        self.rows = intake.rows;
        self.columns = Some(Columns::numbered(intake.schema));
        values
    }

    fn columns(&self) -> &Columns {
        self.columns.as_ref().expect("a result has been checked")
    }

    /// Ends a piece at the offset `end`, or after its last row.
    fn finish(&mut self, draft: &Draft, writer: ColumnWriter, end: Option<u64>) -> Result<()> {
        let end = end.unwrap_or(writer.end());
        let piece = writer.finish(&draft.store, end)?;
        if let Some(checkpoints) = &self.checkpoints {
            draft.store.sync_files()?;
            draft.store.keep_created(piece.file_refs());
            let note = format!("{JOBS_DIR}/{}{}", checkpoints.prefix, piece.files()[0].file.id());
            draft
                .store
                .storage()
                .replace(&note, &self.describe(draft, std::slice::from_ref(&piece)).to_bytes())?;
        }
        self.insert(piece);
        Ok(())
    }

    /// The new columns. If no row has been computed, `compute` is asked about none.
    pub fn schema(&mut self, draft: &Draft, compute: &mut Compute<'_>) -> Result<SchemaRef> {
        if self.columns.is_none() {
            self.checked(
                draft,
                compute(&reread_ids(draft, &self.reads, &[], &draft.control)?, &[], &draft.control)?,
                0,
            )?;
        }
        Ok(self.columns().schema.clone())
    }

    /// All the pieces, for another machine. The schema must be known.
    pub fn staged(&self, base: &Draft) -> StagedColumns {
        self.describe(base, &self.list)
    }

    fn describe(&self, draft: &Draft, pieces: &[Arc<Fragment>]) -> StagedColumns {
        let mut staged = Staged::new(draft, self.columns(), None, &self.categories, pieces);
        staged.sources.clone_from(&self.sources);
        StagedColumns(staged)
    }

    /// A piece with exactly the rows of `fragment`, all of which must have been computed.
    pub fn fitted_to(&mut self, draft: &Draft, fragment: &Arc<Fragment>) -> Result<Arc<Fragment>> {
        // Within a span, later fragments only ever have fewer of the ids. So as many are the same ones.
        let fits =
            |piece: &&Arc<Fragment>| piece.span() == fragment.span() && piece.rows() == fragment.rows();
        let at = self.list.partition_point(|piece| piece.span().end <= fragment.span().start);
        if let Some(piece) = self.list.get(at).into_iter().chain(&self.fitted).find(fits)
            && self.filter.is_none()
        {
            return Ok(piece.clone());
        }
        let columns = self.columns();
        let control = &draft.control;
        let overlapping = self.list[at..].iter().take_while(|piece| piece.span().start < fragment.span().end);
        let pieces =
            draft.holding(columns.schema.clone(), columns.ids.clone(), overlapping.cloned().collect());
        let mut writer = ColumnWriter::new(&draft.store, columns, fragment, 0, control)?;
        if self.filter.is_some() {
            self.fill_in(draft, &pieces, fragment.span(), &mut writer)?;
            return writer.finish(&draft.store, fragment.rows());
        }
        for read in reread(&pieces, &columns.paths(), fragment.span(), control)? {
            let (batch, ids) = read?;
            writer.write(&batch, &ids)?;
        }
        let piece = writer.finish(&draft.store, fragment.rows())?;
        self.fitted.push(piece.clone());
        Ok(piece)
    }

    /// Writes the values of `pieces` for the rows among `ids` that pass the filter, and the old ones for the rest.
    fn fill_in(
        &self,
        old: &Draft,
        pieces: &Arc<Snapshot>,
        ids: Range<u64>,
        writer: &mut ColumnWriter,
    ) -> Result<()> {
        let columns = self.columns();
        for read in reread(old, &self.kept(old), ids, &old.control)? {
            let (batch, ids) = read?;
            let mut start = 0;
            while start < ids.len() {
                let (len, rows) =
                    at_most(ids.len() - start, 2 * BATCH_BYTES, &old.control, |len, bounded| {
                        let ids = &ids[start..start + len];
                        let kept = convert_batch(&batch.slice(start, len), &columns.schema, false)?;
                        let passing: Vec<_> =
                            ids.iter().copied().filter(|&id| self.passing.contains(id)).collect();
                        if passing.is_empty() {
                            return Ok(kept);
                        }
                        let new = reread_ids(pieces, &columns.paths(), &passing, bounded)?;
                        let mut next = 0..;
                        let pick = |(row, &id)| {
                            if self.passing.contains(id) { (1, next.next().unwrap_or(0)) } else { (0, row) }
                        };
                        combine::interleave(
                            &[&kept, &new],
                            &ids.iter().enumerate().map(pick).collect::<Vec<_>>(),
                        )
                    })?;
                writer.write(&rows, &ids[start..start + len])?;
                start += len;
            }
        }
        Ok(())
    }
}

fn source_ids(table: &Snapshot, reads: &[ColumnPath], filter: Option<&Filter>) -> Result<Vec<u32>> {
    let all = reads.iter().chain(filter.into_iter().flat_map(Filter::columns));
    let stored = all.filter(|path| path.names() != [ROW_ID]);
    stored.map(|path| Ok(table.field_ids[path.resolve(&table.schema)?.column].0)).collect()
}
