//! Which columns, and which fields of their structs, a read returns.

use std::sync::Arc;

use arrow_schema::{Field, FieldRef, Schema};

use super::form::ValueForm;
use crate::base::{ColumnPath, Result};
use crate::layout::blob::{is_blob, pointer_field};
use crate::layout::nesting::{self, Children, LeafType, has_categories};

/// A column of a file, or some fields of it. Making one walks the type, so make it once; clones are cheap.
#[derive(Clone, Debug)]
pub(crate) struct ColumnRequest {
    pub column: usize,
    shape: Arc<RequestShape>,
}

#[derive(Debug)]
struct RequestShape {
    field: FieldRef,
    /// What pages hold in place of the values of a blob column.
    pointers: Option<FieldRef>,
    /// The form that it is read in, and the field of that form's entries.
    form: Option<(ValueForm, FieldRef)>,
    has_categories: bool,
    leaves: Vec<(usize, LeafType)>,
}

impl ColumnRequest {
    /// All of a column that was written as `field`.
    pub fn new(column: usize, field: &FieldRef) -> Self {
        let pointers = is_blob(field).then(|| pointer_field(field));
        let leaves =
            nesting::leaf_types(pointers.as_ref().unwrap_or(field)).into_iter().enumerate().collect();
        ColumnRequest {
            column,
            shape: Arc::new(RequestShape {
                field: field.clone(),
                pointers,
                form: None,
                has_categories: has_categories(field),
                leaves,
            }),
        }
    }

    /// All of each column of `schema`.
    pub fn all(schema: &Schema) -> Vec<Self> {
        schema.fields().iter().enumerate().map(|(column, field)| Self::new(column, field)).collect()
    }

    /// Some struct children of a column that was written as `field`.
    fn project(column: usize, field: &FieldRef, children: &Children) -> Result<Self> {
        if *children == Children::All {
            return Ok(Self::new(column, field));
        }
        let (field, numbers) = nesting::project(field, children)?;
        let leaves = numbers.into_iter().zip(nesting::leaf_types(&field)).collect();
        Ok(ColumnRequest {
            column,
            shape: Arc::new(RequestShape {
                has_categories: has_categories(&field),
                field,
                pointers: None,
                form: None,
                leaves,
            }),
        })
    }

    /// The same column, which [suits](ValueForm::suits) `form`, in that form.
    pub fn in_form(&self, form: ValueForm) -> Self {
        let stored = self.field();
        let field = Arc::new(Field::clone(stored).with_data_type(form.data_type(stored.data_type())));
        let entry = if form == ValueForm::Views { &field } else { stored }.clone();
        let leaves = nesting::leaf_types(&entry).into_iter().enumerate().collect();
        let shape =
            RequestShape { field, pointers: None, form: Some((form, entry)), has_categories: false, leaves };
        ColumnRequest { column: self.column, shape: Arc::new(shape) }
    }

    pub(super) fn form(&self) -> Option<ValueForm> {
        self.shape.form.as_ref().map(|(form, _)| *form)
    }

    /// The same request, for a file that has the column under another number.
    pub fn at(&self, column: usize) -> Self {
        ColumnRequest { column, shape: self.shape.clone() }
    }

    /// The field that a read returns.
    pub fn field(&self) -> &FieldRef {
        &self.shape.field
    }

    pub fn is_blob(&self) -> bool {
        self.shape.pointers.is_some()
    }

    /// Whether it holds an ordered dictionary.
    pub(super) fn has_categories(&self) -> bool {
        self.shape.has_categories
    }

    /// The field that the leaves assemble into.
    pub(super) fn stored_field(&self) -> &FieldRef {
        let RequestShape { field, pointers, form, .. } = &*self.shape;
        pointers.as_ref().or(form.as_ref().map(|(_, entry)| entry)).unwrap_or(field)
    }

    /// The number of each wanted leaf in its column, and its type.
    pub(super) fn leaves(&self) -> &[(usize, LeafType)] {
        &self.shape.leaves
    }
}

/// Columns and fields of their structs, in the order first named.
#[derive(Default)]
pub(crate) struct ColumnChoice {
    wanted: Vec<(usize, Children)>,
    /// Where each column is in `wanted`.
    places: foldhash::HashMap<usize, usize>,
}

impl ColumnChoice {
    /// The number of columns so far.
    pub fn len(&self) -> usize {
        self.wanted.len()
    }

    pub fn include(&mut self, schema: &Schema, path: &ColumnPath) -> Result<()> {
        let found = path.resolve(schema)?;
        let place = *self.places.entry(found.column).or_insert_with(|| {
            self.wanted.push((found.column, Children::Only(Vec::new())));
            self.wanted.len() - 1
        });
        widen(&mut self.wanted[place].1, &found.children);
        Ok(())
    }

    /// A request for each column, numbered as in `schema`.
    pub fn requests(&self, schema: &Schema) -> Result<Vec<ColumnRequest>> {
        let request = |(column, children): &(usize, _)| {
            ColumnRequest::project(*column, &schema.fields()[*column], children)
        };
        self.wanted.iter().map(request).collect()
    }
}

/// Makes `children` take in the field at `path`.
fn widen(children: &mut Children, path: &[usize]) {
    let (Children::Only(wanted), Some((&child, below))) = (&mut *children, path.split_first()) else {
        return *children = Children::All;
    };
    let at = wanted.iter().position(|(known, _)| *known == child).unwrap_or_else(|| {
        wanted.push((child, Children::Only(Vec::new())));
        wanted.len() - 1
    });
    widen(&mut wanted[at].1, below);
}
