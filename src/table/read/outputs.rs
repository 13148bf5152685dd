//! The columns that a read returns: stored ones, or ones that are computed from those.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Field, FieldRef, Schema, SchemaRef};

use super::stream::BatchStream;
use crate::base::{ColumnPath, Result, flattened};
use crate::convert::{batch_of, places_by_name};
use crate::filter::{Expr, Program, col};
use crate::layout::nesting::batches::batch_bytes;
use crate::layout::nesting::combine::in_parts;
use crate::runtime::Context;
use crate::table::version::{Projection, Snapshot, project};

/// One column of a read's result. A name or a [`ColumnPath`] converts into one, and so does an [`Expr`], which
/// is named by its text unless it has an [`alias`](Expr::alias).
///
/// Beside a computed column, a path into a struct gives the field's values, under a name with dots.
///
/// ```
/// # fn read(table: &pilum::Table) -> pilum::Result<()> {
/// use pilum::col;
///
/// let rows = table.scan().columns(["id".into(), (col("w") * col("h")).alias("area")]).to_batch()?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct OutputColumn(OutputSource);

#[derive(Clone, Debug, PartialEq)]
enum OutputSource {
    Stored(ColumnPath),
    Computed(String, Expr),
}

impl<C: Into<ColumnPath>> From<C> for OutputColumn {
    fn from(column: C) -> Self {
        Self(OutputSource::Stored(column.into()))
    }
}

impl From<Expr> for OutputColumn {
    fn from(expr: Expr) -> Self {
        expr.as_column().map_or_else(|| expr.alias(expr.to_string()), Self::from)
    }
}

impl Expr {
    /// The expression as a column of a result, with this name.
    pub fn alias(&self, name: impl Into<String>) -> OutputColumn {
        OutputColumn(OutputSource::Computed(name.into(), self.clone()))
    }
}

impl OutputColumn {
    /// Reads columns as SQL's SELECT lists them, such as `id, w * h AS area`. `*` stands for those of `schema`.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidInput`](crate::Error::InvalidInput), with the place, for bad syntax.
    #[cfg(feature = "sql")]
    pub fn parse_list(text: &str, schema: &Schema) -> Result<Vec<Self>> {
        let column = |(expr, name): (Expr, Option<String>)| match name {
            Some(name) => expr.alias(name),
            None => expr.into(),
        };
        Ok(Expr::parse_named(text, schema)?.into_iter().map(column).collect())
    }

    /// Its name in a result, and what it holds.
    pub fn into_parts(self) -> (String, Expr) {
        match self.0 {
            OutputSource::Stored(path) => (path.to_string(), col(path)),
            OutputSource::Computed(name, expr) => (name, expr),
        }
    }
}

/// The columns that a caller asks for.
#[derive(Debug, Clone, Default)]
pub(crate) enum Selection {
    #[default]
    All,
    Stored(Vec<ColumnPath>),
    Computed(Vec<(String, Expr)>),
}

impl FromIterator<OutputColumn> for Selection {
    fn from_iter<I: IntoIterator<Item = OutputColumn>>(columns: I) -> Self {
        let mut columns = columns.into_iter();
        let mut paths = Vec::with_capacity(columns.size_hint().0);
        while let Some(column) = columns.next() {
            let OutputSource::Stored(path) = column.0 else {
                let all = paths.into_iter().map(OutputColumn::from).chain([column]).chain(columns);
                return Self::Computed(all.map(OutputColumn::into_parts).collect());
            };
            paths.push(path);
        }
        Self::Stored(paths)
    }
}

/// A selection that is bound to one version.
#[derive(Clone)]
pub(crate) struct Outputs {
    /// What has to be read.
    pub projection: Arc<Projection>,
    computing: Option<Arc<Computing>>,
}

struct Computing {
    schema: SchemaRef,
    programs: Vec<Program>,
    reads: Vec<ColumnPath>,
}

pub(crate) fn bind_outputs(snapshot: &Snapshot, selection: &Selection) -> Result<Outputs> {
    match selection {
        Selection::All => Ok(Outputs { projection: project(snapshot, None)?, computing: None }),
        Selection::Stored(paths) => {
            Ok(Outputs { projection: project(snapshot, Some(paths))?, computing: None })
        }
        Selection::Computed(columns) => computed_outputs(snapshot, columns, &[]),
    }
}

/// `columns` may also name the `added` ones, which the caller puts after those that it reads.
pub(crate) fn computed_outputs(
    snapshot: &Snapshot,
    columns: &[(String, Expr)],
    added: &[FieldRef],
) -> Result<Outputs> {
    let is_added = |name: &String| added.iter().any(|field| field.name() == name);
    let stored = snapshot.schema.fields().iter().filter(|field| !is_added(field.name()));
    let known = Schema::new(stored.chain(added).cloned().collect::<Vec<_>>());
    let programs =
        columns.iter().map(|(_, expr)| snapshot.program_on(expr, &known)).collect::<Result<Vec<_>>>()?;
    let fields: Vec<Field> =
        programs.iter().zip(columns).map(|(program, (name, _))| program.field(name)).collect();
    let schema = Arc::new(Schema::new(fields));
    places_by_name(schema.fields())?;
    let inputs = programs.iter().flat_map(Program::inputs);
    let reads: Vec<_> = inputs.filter(|path| !is_added(&path.names()[0])).cloned().collect();
    let projection = project(snapshot, Some(&reads))?;
    Ok(Outputs { projection, computing: Some(Arc::new(Computing { schema, programs, reads })) })
}

impl Outputs {
    pub fn schema(&self) -> &SchemaRef {
        self.computing.as_ref().map_or(self.projection.schema(), |computing| &computing.schema)
    }

    /// The columns that are read in order to compute others, if any are computed.
    pub(super) fn reads(&self) -> Option<&[ColumnPath]> {
        self.computing.as_ref().map(|computing| &computing.reads[..])
    }

    /// The result for rows that were read with the projection.
    pub fn finish(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let Some(computing) = &self.computing else { return Ok(batch) };
        let columns = computing.programs.iter().map(|program| program.evaluate(&batch));
        batch_of(&computing.schema, columns.collect::<Result<_>>()?, batch.num_rows())
    }

    /// The same, in as many batches as the values need.
    pub(super) fn finish_all(&self, batches: Vec<RecordBatch>) -> Result<Vec<RecordBatch>> {
        if self.computing.is_none() {
            return Ok(batches);
        }
        let parts = |batch: &RecordBatch| {
            in_parts(0..batch.num_rows(), &|rows| self.finish(batch.slice(rows.start, rows.len())))
        };
        Ok(batches.iter().map(parts).collect::<Result<Vec<_>>>()?.concat())
    }

    /// The same for a stream, in parallel.
    pub(super) fn finish_stream(self, batches: BatchStream, context: &Context) -> BatchStream {
        if self.computing.is_none() {
            return batches;
        }
        let weight = |batch: &Result<RecordBatch>| batch.as_ref().map_or(0, batch_bytes);
        Box::new(
            context.ordered(batches, weight, move |batch| self.finish_all(vec![batch?])).flat_map(flattened),
        )
    }
}
