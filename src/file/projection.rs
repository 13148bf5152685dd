//! Which columns, and which fields of their structs, a read returns.

use std::sync::Arc;

use arrow_schema::{FieldRef, Schema, SchemaRef};

use crate::base::{ColumnPath, Result};
use crate::layout::blob::{is_blob, pointer_field};
use crate::layout::nesting::{self, Children, LeafType};

/// A column of a file, or some fields of it. Making one walks the type, so make it once; clones are cheap.
#[derive(Clone, Debug)]
pub(crate) struct ColumnRequest {
    pub column: usize,
    shape: Arc<Shape>,
}

#[derive(Debug)]
struct Shape {
    field: FieldRef,
    /// What pages hold in place of the values of a blob column.
    pointers: Option<FieldRef>,
    leaves: Vec<(usize, LeafType)>,
}

impl ColumnRequest {
    /// All of a column that was written as `field`.
    pub fn new(column: usize, field: &FieldRef) -> Self {
        let pointers = is_blob(field).then(|| pointer_field(field));
        let leaves =
            nesting::leaf_types(pointers.as_ref().unwrap_or(field)).into_iter().enumerate().collect();
        ColumnRequest { column, shape: Arc::new(Shape { field: field.clone(), pointers, leaves }) }
    }

    /// Some struct children of a column that was written as `field`.
    pub fn project(column: usize, field: &FieldRef, children: &Children) -> Result<Self> {
        if *children == Children::All {
            return Ok(Self::new(column, field));
        }
        let (field, numbers) = nesting::project(field, children)?;
        let leaves = numbers.into_iter().zip(nesting::leaf_types(&field)).collect();
        Ok(ColumnRequest { column, shape: Arc::new(Shape { field, pointers: None, leaves }) })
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

    /// The field that the leaves assemble into.
    pub(super) fn stored_field(&self) -> &FieldRef {
        self.shape.pointers.as_ref().unwrap_or(&self.shape.field)
    }

    /// The number of each wanted leaf in its column, and its type.
    pub(super) fn leaves(&self) -> &[(usize, LeafType)] {
        &self.shape.leaves
    }
}

/// The columns of a read, numbered as in the schema that they were found in.
#[derive(Clone, Debug)]
pub(crate) struct Projection {
    pub schema: SchemaRef,
    pub requests: Vec<ColumnRequest>,
}

impl Projection {
    /// All columns, or those at `paths` in the order first named. Paths into one struct share a column.
    pub fn new(schema: &SchemaRef, paths: Option<&[ColumnPath]>) -> Result<Self> {
        let Some(paths) = paths else {
            let columns = schema.fields().iter().enumerate();
            let requests = columns.map(|(column, field)| ColumnRequest::new(column, field)).collect();
            return Ok(Projection { schema: schema.clone(), requests });
        };
        let mut wanted = Vec::new();
        for path in paths {
            let found = path.resolve(schema)?;
            include(&mut wanted, found.column, &found.children);
        }
        let request = |(column, children): &(usize, Children)| {
            ColumnRequest::project(*column, &schema.fields()[*column], children)
        };
        let requests: Vec<_> = wanted.iter().map(request).collect::<Result<_>>()?;
        let fields: Vec<_> = requests.iter().map(|request| request.field().clone()).collect();
        Ok(Projection {
            schema: Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone())),
            requests,
        })
    }
}

/// Adds the field at `below` within `child` to `wanted`.
fn include(wanted: &mut Vec<(usize, Children)>, child: usize, below: &[usize]) {
    let at = wanted.iter().position(|(known, _)| *known == child).unwrap_or_else(|| {
        wanted.push((child, Children::Only(Vec::new())));
        wanted.len() - 1
    });
    match (&mut wanted[at].1, below.split_first()) {
        (Children::Only(children), Some((&next, below))) => include(children, next, below),
        (children, _) => *children = Children::All,
    }
}
