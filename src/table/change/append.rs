//! Creating, appending and overwriting, from one process or from rows that many have staged.

use std::collections::HashSet;
use std::str::FromStr;
use std::sync::Arc;

use arrow_array::RecordBatchReader;
use arrow_schema::{Schema, SchemaRef};

use super::staged::{Staged, StagedRows, renumbered};
use crate::base::{ColumnPath, Error, FieldId, FileId, Result};
use crate::filter::{Expr, Program, Scope};
use crate::index::Index;
use crate::layout::blob::marked;
use crate::table::Table;
use crate::table::draft::Draft;
use crate::table::indexing::Rebuilt;
use crate::table::version::{
    Columns, Fragment, IndexEntry, NewCategories, Snapshot, check_new_columns, name_of, successors,
};
use crate::table::write::{FragmentWriter, Intake, IntoBatches};

/// What a write does if there is a table already. If there is none, every mode creates it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WriteMode {
    /// Fail.
    #[default]
    Create,
    /// Add the rows.
    Append,
    /// Replace the rows and columns, as [`Table::overwrite`] does.
    Overwrite,
}

impl FromStr for WriteMode {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "create" => Ok(Self::Create),
            "append" => Ok(Self::Append),
            "overwrite" => Ok(Self::Overwrite),
            _ => Err(Error::invalid(format!("unknown mode {name:?}; use create, append or overwrite"))),
        }
    }
}

/// The choices that shape a table when a write starts it anew.
#[derive(Clone, Default)]
pub(crate) struct NewTable {
    pub mode: WriteMode,
    pub blobs: Vec<String>,
    pub unique: Vec<Expr>,
}

/// Written rows that wait for their ids.
struct NewRows {
    columns: Columns,
    /// The origin of each column in the table. `None` if the columns are numbered from 0.
    origins: Option<Vec<FieldId>>,
    categories: NewCategories,
    fragments: Vec<Arc<Fragment>>,
}

impl NewTable {
    pub(super) fn appending() -> Self {
        Self { mode: WriteMode::Append, ..Self::default() }
    }

    fn operation(&self) -> &'static str {
        if self.mode == WriteMode::Overwrite { "overwrite" } else { "append" }
    }

    /// Whether the rows join the table that `draft` holds.
    fn appends(&self, draft: &Draft) -> Result<bool> {
        if self.mode == WriteMode::Create {
            draft.check_absent()?;
        }
        Ok(self.mode == WriteMode::Append && draft.version > 0)
    }

    fn stage(&self, base: &Draft, data: &mut dyn RecordBatchReader) -> Result<NewRows> {
        let has_table_ids = self.appends(base)?;
        let schema = data.schema();
        let mut columns = if has_table_ids {
            let columns = Columns::named(base, &schema)?;
            columns.others(base).check_optional()?;
            self.check_in_force(base)?;
            columns
        } else {
            let schema = self.with_blobs(&successors(base, &schema))?;
            check_new_columns(&schema)?;
            for key in &self.unique {
                Index::BTree
                    .kind()
                    .check(Program::new(key, Scope::of(&schema))?.data_type())
                    .map_err(|error| error.at(name_of(key)))?;
            }
            Columns::numbered(schema)
        };
        let mut writer = FragmentWriter::new(&base.store, &columns, &base.control);
        let mut intake = Intake::new(columns.schema.clone());
        for batch in data {
            let batch = intake.take(&batch?)?;
            writer.retype(&intake.schema)?;
            writer.write(&batch)?;
            base.control.progress("writing rows", writer.rows(), 0);
        }
        columns.schema = intake.schema;
        let origins = has_table_ids.then(|| base.origins_of(&columns.ids));
        Ok(NewRows { columns, origins, categories: intake.categories, fragments: writer.finish()? })
    }

    fn with_blobs(&self, schema: &SchemaRef) -> Result<SchemaRef> {
        if self.blobs.is_empty() {
            return Ok(schema.clone());
        }
        let mut fields = schema.fields().to_vec();
        for name in &self.blobs {
            let at = ColumnPath::from(name).resolve(schema)?.column;
            fields[at] = Arc::new(marked(&fields[at])?);
        }
        Ok(Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone())))
    }

    /// An append cannot declare blobs or keys, but may repeat what the table has.
    fn check_in_force(&self, table: &Draft) -> Result<()> {
        if self.with_blobs(&table.schema)? != table.schema {
            return Err(Error::invalid("an append cannot turn a column into a blob column"));
        }
        for key in &self.unique {
            table.program(key)?;
            if !table.indexes_of(key).any(|entry| entry.unique) {
                let key = name_of(key);
                return Err(Error::invalid(format!(
                    "{key} is not a unique key, and an append cannot make it one"
                )));
            }
        }
        Ok(())
    }

    /// The step, which returns how many rows there are in `batches`.
    fn step(self, batches: Vec<NewRows>) -> impl FnMut(&mut Draft) -> Result<u64> + Send + use<> {
        let mut rebuilt = Rebuilt::default();
        let mut last_end = 0;
        move |draft| {
            let replaced = (!self.appends(draft)?).then(|| Arc::clone(draft));
            let fragments = self.place(draft, &batches)?;
            let kept = match replaced {
                Some(old) => self.declare_indexes(draft, &old)?,
                None => Vec::new(),
            };
            let rows = draft.append(&fragments)?;
            // The same ids hold the same rows.
            let is_same = std::mem::replace(&mut last_end, draft.next_row_id) == draft.next_row_id;
            rebuilt.fill(draft, &kept, if is_same { last_end } else { 0 })?;
            Ok(rows)
        }
    }

    /// Gives a table that starts over its keys, and the indexes of the `old` one's columns. Returns the ids of those.
    fn declare_indexes(&self, draft: &mut Draft, old: &Snapshot) -> Result<Vec<u64>> {
        let mut indexes = Vec::new();
        for entry in &old.indexes {
            let subject = old.indexed(entry)?;
            if subject.columns().iter().all(|path| path.resolve(&draft.schema).is_ok()) {
                indexes.extend(entry.carried_over(&subject, draft)?);
            }
        }
        let kept = indexes.iter().map(|entry| entry.id).collect();
        for key in &self.unique {
            let new = draft.new_index(key, Index::BTree)?;
            let is_same = |old: &&mut IndexEntry| old.has_subject_of(&new) && old.index == new.index;
            match indexes.iter_mut().find(is_same) {
                Some(entry) => entry.unique = true,
                None => indexes.push(IndexEntry { unique: true, ..new }),
            }
        }
        draft.edit().indexes = indexes;
        Ok(kept)
    }

    /// Gives the draft the columns of `batches`, and returns their fragments under its field ids.
    fn place(&self, draft: &mut Draft, batches: &[NewRows]) -> Result<Vec<Arc<Fragment>>> {
        let appends = self.appends(draft)?;
        if appends {
            self.check_in_force(draft)?;
        } else {
            let first = batches
                .first()
                .ok_or_else(|| Error::invalid("a new table needs staged rows for its schema"))?;
            check_new_columns(&first.columns.schema)?;
            draft.start_over(first.columns.schema.clone());
        }
        let mut placed = Vec::new();
        for NewRows { columns, origins, categories, fragments: written } in batches {
            let changed = |draft: &Draft| {
                draft.conflict("the table's columns changed while the rows were being written")
            };
            let ids = match origins {
                Some(origins) => {
                    let places = draft.places_by_origin();
                    let id_now = |origin| Some(draft.field_ids[*places.get(origin)?]);
                    origins.iter().map(id_now).collect::<Option<_>>().ok_or_else(|| changed(draft))?
                }
                None if columns.paths() == Columns::all(draft).paths() && draft.field_ids.is_sorted() => {
                    draft.field_ids.clone()
                }
                None => {
                    return Err(
                        draft.conflict("rows that were written at the same time have different columns")
                    );
                }
            };
            let written = written.iter().map(|one| one.with_files(renumbered(one, &ids))).collect();
            let columns = Columns::by_id(ids.iter().copied().zip(columns.schema.fields().iter().cloned()));
            columns.others(draft).check_optional().map_err(|_| changed(draft))?;
            draft.make_room_for(&columns, !appends)?;
            draft.add_categories(&ids, categories)?;
            placed.push((columns, written));
        }
        let fragments =
            placed.into_iter().flat_map(|(columns, written)| draft.marking_retyped(&columns, written));
        Ok(fragments.collect())
    }
}

impl Table {
    /// Adds rows, and returns how many.
    ///
    /// Columns go by name, and nullable ones may be left out. A column may have another type than the
    /// table's if no value changes by conversion; floats in lists may be rounded.
    ///
    /// Small appends that threads make at the same time share one version, and one wait for the disk.
    ///
    /// ```
    /// # fn example(table: &mut pilum::Table, rows: pilum::arrow_array::RecordBatch) -> pilum::Result<()> {
    /// let added = table.append(rows)?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::Error::InvalidInput), with the column and the row, for a value that would change or
    /// a unique key that would repeat. [`Conflict`](crate::Error::Conflict) if the table was overwritten or
    /// restored meanwhile, and [`CommitUnknown`](crate::Error::CommitUnknown) if the store did not say whether the
    /// commit landed.
    pub fn append<Form>(&mut self, data: impl IntoBatches<Form>) -> Result<u64> {
        let data = &mut data.into_reader(Some(self.input_schema()));
        self.append_sharing(data)
    }

    /// Replaces all rows and columns by `data`, and returns how many rows it has. A column that keeps its name keeps
    /// its unique key, its indexes, which are built again, and being stored as blobs.
    pub fn overwrite<Form>(&mut self, data: impl IntoBatches<Form>) -> Result<u64> {
        let data = &mut data.into_reader(Some(self.input_schema()));
        self.write(NewTable { mode: WriteMode::Overwrite, ..NewTable::default() }, data)
    }

    pub(crate) fn write(&mut self, options: NewTable, data: &mut dyn RecordBatchReader) -> Result<u64> {
        self.commit(options.operation(), |base| {
            let rows = options.stage(base, data)?;
            Ok(options.step(vec![rows]))
        })
    }

    /// Adds the rows that `write` puts in fragments of some of the table's columns.
    pub(crate) fn append_written(
        &mut self,
        write: impl FnOnce(&Draft) -> Result<(Columns, NewCategories, Vec<Arc<Fragment>>)>,
    ) -> Result<u64> {
        let options = NewTable::appending();
        self.commit(options.operation(), |base| {
            let (columns, categories, fragments) = write(base)?;
            let origins = Some(base.origins_of(&columns.ids));
            Ok(options.step(vec![NewRows { columns, origins, categories, fragments }]))
        })
    }

    pub(crate) fn stage_rows(
        &self,
        options: &NewTable,
        data: &mut dyn RecordBatchReader,
    ) -> Result<StagedRows> {
        self.stage(|base| {
            let NewRows { columns, origins, categories, fragments } = options.stage(base, data)?;
            Ok(StagedRows(Staged::new(base, &columns, origins.as_deref(), &categories, &fragments)))
        })
    }

    pub(crate) fn commit_rows(&mut self, options: NewTable, staged: Vec<StagedRows>) -> Result<u64> {
        let tokens: Vec<_> = staged.iter().filter_map(|rows| rows.0.token()).collect();
        let distinct: HashSet<FileId> = tokens.iter().map(|&token| token.into()).collect();
        if distinct.len() < tokens.len() {
            return Err(Error::invalid("the same staged rows are given twice"));
        }
        let mut searched = staged.iter().map(|rows| rows.0.version).min().unwrap_or(u64::MAX);
        self.commit(options.operation(), |base| {
            let open = |StagedRows(staged): &StagedRows| {
                let (columns, fragments) = staged.open(base)?;
                if fragments.iter().any(|fragment| fragment.record().ids.is_some()) {
                    return Err(Error::corrupt("staged rows have row ids"));
                }
                let mut categories = NewCategories::default();
                categories.add_records(&staged.categories)?;
                Ok(NewRows { columns, origins: staged.origins(), categories, fragments })
            };
            let mut place = options.step(staged.iter().map(open).collect::<Result<_>>()?);
            Ok(move |draft: &mut Draft| {
                draft.check_uncommitted(&distinct, searched)?;
                searched = draft.version;
                staged.iter().try_for_each(|rows| rows.0.adopt(draft))?;
                draft.root.staged.clone_from(&tokens);
                place(draft)
            })
        })
    }
}
