//! What an index is built on: a column, or an expression over some.

use arrow_schema::DataType;

use super::index_entry::IndexEntry;
use super::snapshot::Snapshot;
use crate::base::{ColumnPath, Error, Extension, FieldId, ROW_ID, Result};
use crate::filter::{Expr, TextMatcher, TextQuery, call, col};
use crate::index::Index;
use crate::index::full_text::FullText;

/// What an index is built on. A column's name, a [`ColumnPath`] and an [`Expr`] each convert into one.
///
/// ```
/// # fn index(table: &mut pilum::Table) -> pilum::Result<()> {
/// use pilum::{Index, col, lit};
///
/// table.create_index(col("meta").call("json_get_int", [lit("user"), lit("id")]), Index::BTree)?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Indexed(pub(crate) Expr);

impl Indexed {
    /// Several columns as one value, for a unique key. A row with a null in any of them has no such value.
    pub fn key(columns: impl IntoIterator<Item: Into<ColumnPath>>) -> Self {
        match <[Expr; 1]>::try_from(columns.into_iter().map(col).collect::<Vec<_>>()) {
            Ok([only]) => Self(only),
            Err(several) => Self(call("row_key", several)),
        }
    }
}

impl<C: Into<ColumnPath>> From<C> for Indexed {
    fn from(column: C) -> Self {
        Self(col(column))
    }
}

impl From<Expr> for Indexed {
    fn from(expr: Expr) -> Self {
        Self(expr)
    }
}

/// An index's subject in terms of field ids, which outlast renaming.
#[derive(PartialEq)]
pub(crate) struct Target {
    field: FieldId,
    children: Vec<String>,
    expression: Option<Expr>,
}

impl IndexEntry {
    pub(crate) fn is_on(&self, target: &Target) -> bool {
        self.field == target.field && self.children == target.children && self.expression == target.expression
    }

    pub(crate) fn set_target(&mut self, target: Target) {
        Target { field: self.field, children: self.children, expression: self.expression } = target;
    }

    pub(crate) fn has_subject_of(&self, other: &Self) -> bool {
        (self.field, &self.children, &self.expression) == (other.field, &other.children, &other.expression)
    }

    /// Whether its values come from the column `field`.
    pub(crate) fn reads(&self, field: FieldId) -> bool {
        let mut inputs = self.expression.iter().flat_map(Expr::columns);
        self.field == field || inputs.any(|path| field_of(path) == Some(field))
    }
}

/// The column of a path in a stored expression.
fn field_of(path: &ColumnPath) -> Option<FieldId> {
    path.names().first()?.parse().ok().map(FieldId)
}

fn under(column: &str, path: &ColumnPath) -> ColumnPath {
    [column]
        .into_iter()
        .chain(path.names().iter().skip(1).map(String::as_str))
        .map(str::to_owned)
        .collect::<Vec<_>>()
        .into()
}

impl Snapshot {
    /// Looks only at the names of the columns, not at their fields or types.
    pub(crate) fn index_target(&self, subject: &Expr) -> Result<Target> {
        let id_of = |path: &ColumnPath| {
            Ok(self.field_ids[self.place_of(path.names().first().map_or("", |name| name))?])
        };
        let normalised = subject.normalised().with_field_paths(&self.schema);
        if let Some(path) = normalised.as_column() {
            return Ok(Target {
                field: id_of(path)?,
                children: path.names()[1..].to_vec(),
                expression: None,
            });
        }
        let inputs = normalised.columns();
        if inputs.is_empty() || inputs.iter().any(|path| path.names() == [ROW_ID]) {
            return Err(Error::invalid(format!(
                "an index is on stored columns alone, and {} is not",
                subject.brief()
            )));
        }
        let fields = inputs.into_iter().map(id_of).collect::<Result<Vec<_>>>()?;
        let numbered =
            |path: &ColumnPath| id_of(path).map_or(path.clone(), |id| under(&id.0.to_string(), path));
        Ok(Target {
            field: fields[0],
            children: Vec::new(),
            expression: Some(normalised.with_columns(&numbered)),
        })
    }

    /// An index that covers no rows yet. Fails if `subject` cannot have it.
    pub(crate) fn new_index(&self, subject: &Expr, index: Index) -> Result<IndexEntry> {
        let target = self.index_target(subject)?;
        let field = self.program(subject)?.field("");
        index.kind().check(field.data_type()).map_err(|error| error.at(name_of(subject)))?;
        if target.expression.is_some() {
            if index.kind().needs_column() {
                return Err(Error::invalid(format!(
                    "a {index} index needs a column; add the expression as one"
                )));
            } else if subject.has_text_query() {
                return Err(Error::invalid(
                    "what a text query matches depends on its column's settings; give that a full_text index",
                ));
            } else if Extension::of(&field) == Some(Extension::Json) {
                return Err(Error::invalid(
                    "JSON has no order to index; take its value with ->> or json_get_int",
                ));
            }
        }
        let mut entry = IndexEntry::new(target.field, Vec::new(), index)?;
        entry.set_target(target);
        Ok(entry)
    }

    /// The subject of an index, by the names that its columns have now.
    pub(crate) fn indexed(&self, entry: &IndexEntry) -> Result<Expr> {
        let name_of = |field: Option<FieldId>| {
            let column = self.field_ids.iter().position(|&id| Some(id) == field);
            let column = column
                .ok_or_else(|| self.conflict("the indexed column was dropped or replaced meanwhile"))?;
            Ok::<_, Error>(self.schema.field(column).name())
        };
        let Some(expression) = &entry.expression else {
            return Ok(col([std::slice::from_ref(name_of(Some(entry.field))?), &entry.children].concat()));
        };
        expression.columns().into_iter().try_for_each(|path| name_of(field_of(path)).map(drop))?;
        Ok(expression
            .with_columns(&|path| name_of(field_of(path)).map_or(path.clone(), |name| under(name, path))))
    }

    /// The indexes of the column at `path`.
    pub(crate) fn indexes_on(&self, path: &ColumnPath) -> Result<impl Iterator<Item = &IndexEntry>> {
        let field = self.field_ids[path.resolve(&self.schema)?.column];
        let on_columns = self.indexes.iter().filter(|entry| entry.expression.is_none());
        Ok(on_columns.filter(move |entry| entry.field == field && entry.children == path.names()[1..]))
    }

    /// The full-text index of the column at `path`, if it has one, and the settings by which its text is read.
    pub(crate) fn full_text_on(&self, path: &ColumnPath) -> (Option<&IndexEntry>, &FullText) {
        static DEFAULT_SETTINGS: FullText = FullText::new();
        let found = self.indexes_on(path).into_iter().flatten().find_map(|entry| match &entry.index {
            Index::FullText(settings) => Some((Some(entry), settings)),
            _ => None,
        });
        found.unwrap_or((None, &DEFAULT_SETTINGS))
    }

    pub(crate) fn text_matcher(
        &self,
        path: &ColumnPath,
        data_type: &DataType,
        query: &TextQuery,
    ) -> Result<Box<dyn TextMatcher>> {
        self.full_text_on(path).1.matcher(data_type, query, self.store.context())
    }

    /// The indexes of a column or an expression.
    pub(crate) fn indexes_of(&self, subject: &Expr) -> impl Iterator<Item = &IndexEntry> + use<'_> {
        let target = (!self.indexes.is_empty()).then(|| self.index_target(subject).ok()).flatten();
        self.indexes.iter().filter(move |entry| target.as_ref().is_some_and(|target| entry.is_on(target)))
    }

    /// The columns of each index that is on one, or on a key of several, and whether it is unique.
    pub(crate) fn indexed_keys(&self) -> impl Iterator<Item = (Vec<ColumnPath>, bool)> {
        self.indexes.iter().filter_map(|entry| Some((key_columns(&self.indexed(entry).ok()?)?, entry.unique)))
    }
}

/// The columns that make up `subject`, if it is a column or a key of several.
pub(crate) fn key_columns(subject: &Expr) -> Option<Vec<ColumnPath>> {
    let columns: Vec<_> = subject.columns().into_iter().cloned().collect();
    (Indexed::key(&columns).0 == *subject).then_some(columns)
}

/// What messages call `subject`.
pub(crate) fn name_of(subject: &Expr) -> String {
    match key_columns(subject).as_deref() {
        Some([column]) => column.to_string(),
        Some(columns) => {
            format!("({})", columns.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
        }
        None => subject.brief(),
    }
}
