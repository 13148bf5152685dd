//! Adding, renaming and dropping the fields of a struct. Each rewrites that one column.

use std::slice::from_ref;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, StructArray};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::{Field, Schema};

use super::add_columns::NewColumns;
use crate::base::{ColumnPath, Error, Result};
use crate::convert::batch_of;
use crate::filter::descend;
use crate::table::Table;
use crate::table::draft::Draft;
use crate::table::version::Snapshot;

/// A column, or a field of a struct, and its values.
pub(super) type Member = (Field, ArrayRef);

/// `path`, or the path that it spells with dots if no column has that name and one has the first part.
pub(super) fn dotted(snapshot: &Snapshot, path: &ColumnPath) -> ColumnPath {
    let [name] = path.names() else { return path.clone() };
    let parts: Vec<_> = name.split('.').map(str::to_owned).collect();
    if snapshot.place_of(name).is_err() && snapshot.place_of(&parts[0]).is_ok() {
        parts.into()
    } else {
        path.clone()
    }
}

/// Lets `edit` change the fields of the struct that the names `below` lead to from `member`.
pub(super) fn edit_struct(
    member: &mut Member,
    below: &[String],
    edit: &mut dyn FnMut(&mut Vec<Member>) -> Result<()>,
) -> Result<()> {
    let (field, array) = member;
    let Some(parent) = array.as_struct_opt().filter(|_| field.extension_type_name().is_none()) else {
        return Err(Error::invalid(format!(
            "{:?} is {}, not a plain struct",
            field.name(),
            field.data_type()
        )));
    };
    let fields = parent.fields().iter().map(|field| Field::clone(field));
    let mut members: Vec<Member> = fields.zip(parent.columns().iter().cloned()).collect();
    match below.split_first() {
        Some((name, rest)) => {
            let at = ColumnPath::from(name).resolve(&Schema::new(parent.fields().clone()))?.column;
            edit_struct(&mut members[at], rest, edit)?;
        }
        None => edit(&mut members)?,
    }
    let (fields, arrays): (Vec<_>, _) = members.into_iter().unzip();
    *array = Arc::new(StructArray::try_new_with_length(
        fields.into(),
        arrays,
        parent.nulls().cloned(),
        parent.len(),
    )?);
    field.set_data_type(array.data_type().clone());
    Ok(())
}

/// The rows `new` after the fields at `paths` were set. A struct that was null in `old` stays so, unless it has
/// gained a value.
pub(super) fn with_null_structs(
    new: RecordBatch,
    old: &RecordBatch,
    paths: &[&ColumnPath],
) -> Result<RecordBatch> {
    if paths.iter().all(|path| path.names().len() == 1) {
        return Ok(new);
    }
    let paths: Vec<_> = paths.iter().map(|path| path.names()).collect();
    let old: ArrayRef = Arc::new(StructArray::from(old.clone()));
    Ok(nulls_restored(new.into(), &old, &paths)?.into())
}

fn nulls_restored(new: StructArray, old: &ArrayRef, paths: &[&[String]]) -> Result<StructArray> {
    let (fields, mut children, _) = new.clone().into_parts();
    for (field, child) in fields.iter().zip(&mut children).filter(|(field, _)| field.is_nullable()) {
        let below: Vec<_> =
            paths.iter().filter_map(|path| path.strip_prefix(from_ref(field.name()))).collect();
        if !below.is_empty()
            && below.iter().all(|rest| !rest.is_empty())
            && let Some((at, _)) = old.as_struct().fields().find(field.name())
        {
            *child = Arc::new(nulls_restored(child.as_struct().clone(), &descend(old, [at])?, &below)?);
        }
    }
    let has_value =
        |present: BooleanBuffer, child: &ArrayRef| Some(&present | child.logical_nulls()?.inner());
    let present = old.nulls().and_then(|nulls| children.iter().try_fold(nulls.inner().clone(), has_value));
    let nulls = NullBuffer::union(new.nulls(), present.map(NullBuffer::new).as_ref());
    Ok(StructArray::try_new(fields, children, nulls)?)
}

pub(super) fn members_of(batch: &RecordBatch) -> Vec<Member> {
    batch
        .schema_ref()
        .fields()
        .iter()
        .map(|field| Field::clone(field))
        .zip(batch.columns().iter().cloned())
        .collect()
}

pub(super) fn batch_from(members: Vec<Member>, rows: usize) -> Result<RecordBatch> {
    let (fields, arrays): (Vec<_>, _) = members.into_iter().unzip();
    batch_of(&Arc::new(Schema::new(fields)), arrays, rows)
}

pub(super) fn name_is_taken(name: &str) -> Error {
    Error::already_exists(format!("there is a field {name:?} already"))
}

/// The columns of `paths`, after `edit` has changed the struct that holds each. It gets the field's name.
fn edited(
    table: &Snapshot,
    paths: Vec<ColumnPath>,
    edit: impl Fn(&mut Vec<Member>, &str) -> Result<()> + Send + 'static,
) -> Result<NewColumns> {
    paths.iter().try_for_each(|path| path.resolve(&table.schema).map(drop))?;
    let columns: Vec<_> = paths.iter().map(|path| path.names()[0].clone()).collect();
    let rewrite = move |batch: &RecordBatch| {
        let mut members = members_of(batch);
        for path in &paths {
            let [column, below @ .., name] = path.names() else {
                unreachable!("a field's path has two names")
            };
            edit_struct(&mut members[batch.schema_ref().index_of(column)?], below, &mut |members| {
                edit(members, name)
            })?;
        }
        batch_from(members, batch.num_rows())
    };
    Ok(NewColumns::computed(rewrite).reads(columns).batch_size(usize::MAX).replace(true))
}

fn lies_in(path: &ColumnPath, outer: &ColumnPath) -> bool {
    path.names().starts_with(outer.names())
}

impl Table {
    /// Drops `paths`, some of which are fields.
    pub(super) fn drop_fields(&mut self, paths: Vec<ColumnPath>) -> Result<()> {
        let is_field = |path: &&ColumnPath| path.names().len() > 1;
        let is_outermost =
            |path: &&ColumnPath| !paths.iter().any(|other| other != *path && lies_in(path, other));
        let fields: Vec<_> = paths.iter().filter(is_field).filter(is_outermost).cloned().collect();
        let columns: Vec<_> = paths.iter().filter(|path| !is_field(path)).map(ToString::to_string).collect();
        if fields.is_empty() {
            return self.drop_columns(columns);
        }
        let drop_field = |members: &mut Vec<Member>, name: &str| {
            members.retain(|(field, _)| field.name() != name);
            if members.is_empty() {
                Err(Error::invalid("a struct needs a field; drop the struct itself"))
            } else {
                Ok(())
            }
        };
        let drop_the_rest = move |draft: &mut Draft| {
            let mut kept = Vec::new();
            for entry in &draft.indexes {
                let is_lost = |input: &&ColumnPath| paths.iter().any(|path| lies_in(input, path));
                kept.extend((!draft.indexed(entry)?.columns().iter().any(is_lost)).then(|| entry.clone()));
            }
            draft.edit().indexes = kept;
            draft.drop_columns(&columns)
        };
        self.compute_columns_after("drop_columns", |base| edited(base, fields, drop_field), drop_the_rest)
    }

    pub(super) fn rename_field(&mut self, old: ColumnPath, new: String) -> Result<()> {
        let new_name = new.clone();
        let rename = move |members: &mut Vec<Member>, name: &str| {
            if name != new_name && members.iter().any(|(field, _)| *field.name() == new_name) {
                return Err(name_is_taken(&new_name));
            }
            members
                .iter_mut()
                .filter(|(field, _)| field.name() == name)
                .for_each(|(field, _)| field.set_name(&new_name));
            Ok(())
        };
        let paths = vec![old.clone()];
        let rename_in_indexes = move |draft: &mut Draft| {
            let renamed = |path: &ColumnPath| {
                let mut names = path.names().to_vec();
                if lies_in(path, &old) {
                    names[old.names().len() - 1].clone_from(&new);
                }
                ColumnPath::from(names)
            };
            for at in 0..draft.indexes.len() {
                let subject = draft.indexed(&draft.indexes[at])?.with_columns(&renamed);
                let target = draft.index_target(&subject)?;
                draft.edit().indexes[at].set_target(target);
            }
            Ok(())
        };
        self.compute_columns_after("rename_column", |base| edited(base, paths, rename), rename_in_indexes)
    }
}
