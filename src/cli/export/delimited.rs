//! Writes CSV. Text is always in quotes, which tells it from numbers, and an empty string from null.

use std::io::Write;
use std::sync::Arc;

use arrow_array::Array;
use arrow_schema::{Field, Schema};

use super::spelling::{NO_SPELLING, spelling};
use super::{ExportedBatches, refusal};
use crate::cli::error::{Error, Result};
use crate::cli::fields::as_text_holds;
use crate::cli::format::is_formula;
use crate::convert_batch_at;

struct Quoter {
    escapes_formulas: bool,
    escaped: u64,
}

impl Quoter {
    fn add(&mut self, text: &str, line: &mut String) {
        line.push('"');
        if self.escapes_formulas && is_formula(text) {
            self.escaped += 1;
            line.push('\'');
        }
        if text.contains('"') {
            line.push_str(&text.replace('"', "\"\""))
        } else {
            line.push_str(text)
        }
        line.push('"');
    }
}

fn is_quoted(field: &Field) -> bool {
    field.data_type().is_string() || field.data_type().is_binary()
}

/// Returns notes.
pub(super) fn write(
    schema: &Schema,
    batches: ExportedBatches,
    delimiter: u8,
    escapes_formulas: bool,
    out: &mut impl Write,
) -> Result<Vec<String>> {
    let schema =
        Arc::new(Schema::new(schema.fields().iter().map(|field| as_text_holds(field)).collect::<Vec<_>>()));
    let mut quoter = Quoter { escapes_formulas, escaped: 0 };
    let mut line = String::new();
    for field in schema.fields() {
        if field.data_type().is_nested() {
            return Err(Error::invalid(format!(
                "column {:?}: CSV cannot hold {}; leave it out with --columns, or export to JSON Lines or Parquet",
                field.name(),
                field.data_type()
            )));
        }
        quoter.add(field.name(), &mut line);
        line.push(delimiter.into());
    }
    end_line(&mut line, out)?;
    let mut cell = String::new();
    for batch in batches {
        let (first_row, batch) = batch?;
        let batch = convert_batch_at(&batch, first_row, &schema, false)?;
        let columns = schema.fields().iter().zip(batch.columns());
        let columns =
            columns.map(|(field, array)| Ok((field, array.logical_nulls(), spelling(field, array)?)));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        for row in 0..batch.num_rows() {
            for (field, nulls, spell) in &columns {
                let refuse = |cause| refusal(field.name(), first_row + row as u64, cause);
                let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
                match (is_null, is_quoted(field)) {
                    (false, false) => spell(row, &mut line).ok_or_else(|| refuse(NO_SPELLING))?,
                    (false, true) => {
                        cell.clear();
                        spell(row, &mut cell).ok_or_else(|| refuse(NO_SPELLING))?;
                        quoter.add(&cell, &mut line);
                    }
                    (true, _) if columns.len() > 1 => {}
                    (true, false) => line.push_str("\"\""),
                    (true, true) => {
                        return Err(refuse(
                            "a null in the only column would be an empty line, which readers pass over; \
                             filter the nulls out, or add a column",
                        ));
                    }
                }
                line.push(delimiter.into());
            }
            end_line(&mut line, out)?;
        }
    }
    let note = format!(
        "{} texts that a spreadsheet would run got an apostrophe in front; --raw-text leaves it out",
        quoter.escaped
    );
    Ok(if quoter.escaped > 0 { vec![note] } else { Vec::new() })
}

/// Writes a line that ends in a delimiter, and empties it.
fn end_line(line: &mut String, out: &mut impl Write) -> Result<()> {
    line.pop();
    line.push('\n');
    out.write_all(line.as_bytes())?;
    line.clear();
    Ok(())
}
