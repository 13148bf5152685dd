//! Values for columns and struct fields, bound to one version: constants, and expressions of each row.

use arrow_array::{RecordBatch, UInt32Array, new_empty_array};
use arrow_schema::Field;

use super::fields::{Member, batch_from, edit_struct, members_of, name_is_taken};
use super::value::{Given, Value, constant};
use crate::base::{ColumnPath, Error, Result};
use crate::filter::{Program, item_type};
use crate::layout::nesting::batches::array_bytes;
use crate::layout::nesting::combine;
use crate::table::version::Snapshot;

pub(super) struct Assignment {
    pub path: ColumnPath,
    source: AssignedValue,
}

enum AssignedValue {
    Constant(Member),
    Computed(Box<Program>),
}

impl Assignment {
    /// Fails if two of `values` have one path.
    pub fn bind_all(table: &Snapshot, values: &[(ColumnPath, Value)]) -> Result<Vec<Self>> {
        let mut seen = foldhash::HashSet::default();
        let bind = |(path, value): &(ColumnPath, Value)| {
            let name =
                path.names().last().ok_or_else(|| Error::invalid("a column path needs at least one name"))?;
            if !seen.insert(path.clone()) {
                return Err(Error::invalid(format!("more than one column is named {:?}", path.to_string())));
            }
            let source = match &value.0 {
                Given::Constant(array, field) => {
                    AssignedValue::Constant(constant(name, array, field.as_ref())?)
                }
                Given::Computed(expr) => AssignedValue::Computed(Box::new(table.program(expr)?)),
            };
            Ok(Self { path: path.clone(), source })
        };
        values.iter().map(bind).collect()
    }

    /// The same, computing floats in place of decimals if its column holds floats, so that they may be rounded.
    pub fn rounding_to_floats(mut self, table: &Snapshot) -> Result<Self> {
        let Some(program) = self.program() else { return Ok(self) };
        let column = self.path.resolve(&table.schema)?.field;
        let (mut from, mut to) = (program.data_type(), column.data_type());
        let mut name = "DOUBLE".to_owned();
        while let (Ok(ours), Ok(theirs)) = (item_type(from), item_type(to)) {
            (from, to) = (ours, theirs);
            name += "[]";
        }
        if from.is_decimal() && to.is_floating() {
            self.source = AssignedValue::Computed(Box::new(table.program(&program.source().cast(&name))?));
        }
        Ok(self)
    }

    pub fn program(&self) -> Option<&Program> {
        if let AssignedValue::Computed(program) = &self.source { Some(program) } else { None }
    }

    pub fn inputs(&self) -> &[ColumnPath] {
        self.program().map_or(&[], Program::inputs)
    }

    /// The bytes that a constant takes in each row.
    pub fn row_bytes(&self) -> usize {
        if let AssignedValue::Constant((_, value)) = &self.source { array_bytes(value) } else { 0 }
    }

    fn field_of(&self, program: &Program) -> Field {
        program.field(self.path.names().last().map_or("", |name| name))
    }

    /// The constant, or none of the computed values.
    pub fn specimen(&self) -> Member {
        match &self.source {
            AssignedValue::Constant(value) => value.clone(),
            AssignedValue::Computed(program) => {
                (self.field_of(program), new_empty_array(program.data_type()))
            }
        }
    }

    /// The values for the rows of `batch`, which has the inputs.
    pub fn values(&self, batch: &RecordBatch) -> Result<Member> {
        match &self.source {
            AssignedValue::Computed(program) => Ok((self.field_of(program), program.evaluate(batch)?)),
            AssignedValue::Constant(value) => repeated(value, batch.num_rows()),
        }
    }
}

pub(super) fn repeated(value: &Member, rows: usize) -> Result<Member> {
    let mut batch = combine::take(&batch_from(vec![value.clone()], 1)?, &UInt32Array::from_value(0, rows))?;
    Ok((value.0.clone(), batch.remove_column(0)))
}

/// What must be read for `assignments`: their inputs, and each struct of which they set a field.
pub(super) fn reads_of(assignments: &[Assignment]) -> Vec<ColumnPath> {
    let structs =
        assignments.iter().filter(|one| one.path.names().len() > 1).map(|one| (&one.path.names()[0]).into());
    structs.chain(assignments.iter().flat_map(Assignment::inputs).cloned()).collect()
}

/// The new columns for the rows of `batch`. With `may_replace`, a field may take the place of one of its name.
pub(super) fn added(
    assignments: &[Assignment],
    batch: &RecordBatch,
    may_replace: bool,
) -> Result<RecordBatch> {
    let mut columns: Vec<Member> = Vec::new();
    for assignment in assignments {
        let value = assignment.values(batch)?;
        let [column, below @ .., name] = assignment.path.names() else {
            columns.push(value);
            continue;
        };
        let at = columns.iter().position(|(field, _)| field.name() == column).unwrap_or(columns.len());
        if at == columns.len() {
            columns.push(members_of(batch).swap_remove(batch.schema_ref().index_of(column)?));
        }
        edit_struct(&mut columns[at], below, &mut |members| {
            match members.iter_mut().find(|(field, _)| field.name() == name) {
                Some(old) if may_replace => *old = value.clone(),
                Some(_) => return Err(name_is_taken(name)),
                None => members.push(value.clone()),
            }
            Ok(())
        })?;
    }
    batch_from(columns, batch.num_rows())
}
