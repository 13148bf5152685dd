//! Changes to the schema: dropping, renaming, casting and describing columns.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, FieldRef, Fields, Metadata, Schema};

use super::add_columns::NewColumns;
use super::fields::dotted;
use super::notes::follow_column;
use crate::base::{ColumnPath, Error, Extension, FieldId, Result};
use crate::convert::{GUESSED_KEY, Leeway, convert_rows, places_by_name};
use crate::layout::blob::is_blob;
use crate::table::Table;
use crate::table::draft::{Draft, unique};
use crate::table::version::{DataFile, Fragment, NewCategories, check_new_columns, check_schema};

impl Draft {
    fn set_fields(&mut self, fields: Vec<FieldRef>) -> Result<()> {
        let schema = Schema::new_with_metadata(fields, self.schema.metadata().clone());
        check_schema(&schema)?;
        self.edit().schema = Arc::new(schema);
        Ok(())
    }

    fn edit_field(&mut self, name: &str, edit: impl FnOnce(Field) -> Result<Field>) -> Result<()> {
        let at = self.place_of(name)?;
        let mut fields = self.schema.fields().to_vec();
        fields[at] = Arc::new(edit(Field::clone(&fields[at]))?);
        self.set_fields(fields)
    }

    /// Gives each fragment the files that `added` returns, and takes those of which no column is left.
    fn update_files(&mut self, mut added: impl FnMut(&Arc<Fragment>) -> Result<Vec<DataFile>>) -> Result<()> {
        let live: HashSet<_> = self.field_ids.iter().map(|id| id.0).collect();
        let update = |fragment: &Arc<Fragment>| {
            let kept = fragment.files().iter().filter(|file| file.fields.iter().any(|id| live.contains(id)));
            let files: Vec<_> = kept.cloned().chain(added(fragment)?).collect();
            Ok(if files == fragment.files() { fragment.clone() } else { fragment.with_files(files) })
        };
        let fragments = self.fragments.iter().map(update).collect::<Result<_>>()?;
        let next = self.edit();
        next.fragments = fragments;
        next.categories.retain(&next.field_ids);
        Ok(())
    }

    pub(super) fn drop_columns(&mut self, names: &[String]) -> Result<()> {
        let id = |name: &String| Ok(self.field_ids[self.place_of(name)?]);
        let dropped = names.iter().map(id).collect::<Result<HashSet<_>>>()?;
        let columns = self.schema.fields().iter().cloned().zip(self.field_ids.iter().copied());
        let (fields, ids) = columns.filter(|(_, id)| !dropped.contains(id)).unzip();
        self.set_fields(fields)?;
        for name in names {
            follow_column(&mut Arc::make_mut(&mut self.edit().schema).metadata, name, None);
        }
        self.edit().field_ids = ids;
        self.edit().indexes.retain(|entry| !dropped.iter().any(|&field| entry.reads(field)));
        self.update_files(|_| Ok(Vec::new()))
    }

    /// Adds `new` columns under new ids, or puts them in the place of those with their names.
    /// `files` gives a fragment's files for those ids. Returns the ids of the indexes that it emptied.
    pub(super) fn put_columns(
        &mut self,
        new: &Fields,
        categories: &NewCategories,
        replace: bool,
        mut files: impl FnMut(&Arc<Fragment>, &[FieldId]) -> Result<Vec<DataFile>>,
    ) -> Result<Vec<u64>> {
        check_new_columns(&Schema::new(new.clone()))?;
        let old = self.schema.clone();
        let ids = self.new_field_ids(new.len());
        let places = places_by_name(old.fields())?;
        let mut fields = old.fields().to_vec();
        let subjects = self.indexes.iter().map(|entry| Ok((entry.id, self.indexed(entry)?)));
        let subjects = subjects.collect::<Result<foldhash::HashMap<_, _>>>()?;
        let mut outdated = Vec::new();
        for (field, &id) in new.iter().zip(&ids) {
            let Some(&at) = places.get(field.name().as_str()) else {
                fields.push(field.clone());
                self.edit().field_ids.push(id);
                continue;
            };
            if !replace {
                self.check_name_is_free(field.name())?;
            }
            fields[at] = field.clone();
            let old_id = std::mem::replace(&mut self.edit().field_ids[at], id);
            outdated.extend(self.edit().indexes.extract_if(.., |entry| entry.reads(old_id)));
        }
        self.set_fields(fields)?;
        self.update_files(|fragment| files(fragment, &ids))?;
        self.add_categories(&ids, categories)?;
        let mut emptied = Vec::new();
        for entry in outdated {
            emptied.extend(entry.carried_over(&subjects[&entry.id], self)?);
        }
        let emptied_ids = emptied.iter().map(|entry| entry.id).collect();
        let any_unique = emptied.iter().any(|entry| entry.unique);
        self.edit().indexes.extend(emptied);
        if any_unique {
            unique::check(self, 0..self.next_row_id, &self.control)?;
        }
        Ok(emptied_ids)
    }
}

/// The column `old` with the type of `new`, and without the metadata that described its old type.
fn with_type(old: &Field, new: &Field) -> Field {
    const PREFIXES: [&str; 4] = ["ARROW:extension:", "_PL_", "pilum:dtype", GUESSED_KEY];
    let is_about_type = |key: &String| PREFIXES.iter().any(|prefix| key.starts_with(prefix));
    let kept = old.metadata().iter().filter(|(key, _)| !is_about_type(key));
    let metadata: Metadata =
        kept.chain(new.metadata().iter().filter(|(key, _)| is_about_type(key))).collect();
    new.clone().with_name(old.name()).with_nullable(old.is_nullable()).with_metadata(metadata)
}

/// Refuses new metadata that says something of the stored values that may not be true.
fn check_marks(old: &Field, new: &Field) -> Result<()> {
    if is_blob(old) != is_blob(new) {
        return Err(Error::invalid("metadata cannot change whether a column is stored as blobs"));
    }
    let is_json = |field| Extension::of(field) == Some(Extension::Json);
    let is_guessed = |field: &Field| field.metadata().contains_key(GUESSED_KEY);
    if is_json(new) && !is_json(old) || is_guessed(new) && !is_guessed(old) {
        return Err(Error::invalid("metadata cannot change a column's type; cast the column"));
    }
    Ok(())
}

impl Table {
    /// Removes columns, or fields of structs, and their indexes. A column's bytes stay in files that also hold
    /// others, until a compaction. A struct that loses a field is rewritten.
    ///
    /// A name that no column has is read as a path with dots, such as `"meta.page"`.
    pub fn drop_columns(&mut self, names: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Result<()> {
        let paths: Vec<_> = names.into_iter().map(|name| dotted(&self.snapshot, &name.into())).collect();
        if paths.iter().any(|path| path.names().len() > 1) {
            return self.drop_fields(paths);
        }
        let names: Vec<_> = paths.iter().map(ToString::to_string).collect();
        self.commit("drop_columns", |_| Ok(move |draft: &mut Draft| draft.drop_columns(&names)))
    }

    /// Renames a column, or a field of a struct, which is then rewritten. Its data and indexes follow it.
    ///
    /// `old` is read as in [`drop_columns`](Self::drop_columns), and `new` is the last name alone.
    pub fn rename_column(&mut self, old: impl Into<ColumnPath>, new: &str) -> Result<()> {
        let old = dotted(&self.snapshot, &old.into());
        if old.names().len() > 1 {
            return self.rename_field(old, new.to_owned());
        }
        let old = old.to_string();
        let new = new.to_owned();
        self.commit("rename_column", |_| {
            Ok(move |draft: &mut Draft| {
                if old != new {
                    draft.check_name_is_free(&new)?;
                    follow_column(&mut Arc::make_mut(&mut draft.edit().schema).metadata, &old, Some(&new));
                }
                draft.edit_field(&old, |field| Ok(field.with_name(&new)))
            })
        })
    }

    /// Converts a column to another type, rewriting that column alone.
    ///
    /// Fails if a value would change, though fractions may be rounded to the floats that are asked for.
    /// Indexes that the new type can have are rebuilt in the same version; others are dropped.
    pub fn cast_column(&mut self, name: &str, data_type: DataType) -> Result<()> {
        self.cast_with(name, |old| {
            if *old.data_type() == data_type {
                old.clone()
            } else {
                with_type(old, &Field::new("", data_type, true))
            }
        })
    }

    /// [`cast_column`](Self::cast_column) for the types that only a field can state: extension types, such as
    /// JSON and UUID, and ordered dictionaries. The field's name is the column's.
    pub fn cast_column_as(&mut self, field: &Field) -> Result<()> {
        self.cast_with(field.name(), |old| with_type(old, field))
    }

    fn cast_with(&mut self, name: &str, retype: impl FnOnce(&Field) -> Field) -> Result<()> {
        self.compute_columns("cast_column", |base| {
            let schema = Arc::new(Schema::new(vec![retype(base.schema.field(base.place_of(name)?))]));
            let mut rows = 0;
            let cast = move |batch: &RecordBatch| {
                let from = batch.schema_ref().field(0);
                let to = schema.field(0);
                let values = convert_rows(batch.column(0), from, to, Leeway::AnyKind, rows)?;
                rows += values.len() as u64;
                Ok(RecordBatch::try_new(schema.clone(), vec![values])?)
            };
            Ok(NewColumns::computed(cast).reads([name]).batch_size(usize::MAX).replace(true))
        })
    }

    /// Sets keys in the metadata of `column`, or of the table. A value of `None` removes its key.
    pub fn set_metadata<K: Into<String>, V: Into<String>>(
        &mut self,
        column: Option<&str>,
        values: impl IntoIterator<Item = (K, Option<V>)>,
    ) -> Result<()> {
        let values: Vec<(String, Option<String>)> =
            values.into_iter().map(|(key, value)| (key.into(), value.map(Into::into))).collect();
        let column = column.map(str::to_owned);
        self.commit("set_metadata", |_| {
            Ok(move |draft: &mut Draft| {
                let update = |metadata: &mut Metadata| {
                    for (key, value) in &values {
                        match value {
                            Some(value) => metadata.insert(key.clone(), value.clone()),
                            None => metadata.remove(key),
                        };
                    }
                };
                let Some(column) = &column else {
                    update(&mut Arc::make_mut(&mut draft.edit().schema).metadata);
                    return Ok(());
                };
                draft.edit_field(column, |old| {
                    let mut field = old.clone();
                    update(field.metadata_mut());
                    check_marks(&old, &field)?;
                    Ok(field)
                })
            })
        })
    }
}
