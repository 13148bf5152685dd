//! Prints rows and reports, as aligned text or as JSON.

use std::io::{Write, stdout};

use arrow_array::RecordBatch;
use serde_json::Value;

use super::error::Result;
use super::export::{NonFinite, write_json_lines};
use super::progress::Bar;

const WIDEST_CELL: usize = 60;

pub(super) struct Printer {
    pub is_json: bool,
    pub bar: Bar,
}

/// Spells out control characters, so that stored text cannot drive the terminal.
pub(super) fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect()
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

/// The first row is the header.
fn aligned(rows: &[Vec<String>]) -> String {
    let fit = |text: &String| match printable(text) {
        long if long.chars().count() > WIDEST_CELL => {
            long.chars().take(WIDEST_CELL - 1).chain(['…']).collect()
        }
        short => short,
    };
    let rows: Vec<Vec<String>> = rows.iter().map(|row| row.iter().map(fit).collect()).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(text, &width)| format!("{text:width$}")).collect();
        format!("{}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

/// Objects with the same keys, as a table.
fn tabulated(records: &[Value]) -> String {
    let objects = records.iter().filter_map(Value::as_object);
    let header = objects.clone().take(1).map(|first| first.keys().cloned().collect());
    aligned(&header.chain(objects.map(|record| record.values().map(cell).collect())).collect::<Vec<_>>())
}

impl Printer {
    fn print(&self, text: &str) -> Result<()> {
        self.bar.clear();
        Ok(stdout().write_all(text.as_bytes())?)
    }

    pub fn rows(&self, batch: &RecordBatch) -> Result<()> {
        if self.is_json {
            return write_json_lines(batch, 0, NonFinite::Quoted, &mut stdout().lock());
        }
        let header = batch.schema().fields().iter().map(|field| field.name().clone()).collect();
        let cell = |column, row| crate::show_value(column, row).unwrap_or_else(|| "(out of range)".into());
        let rows =
            (0..batch.num_rows()).map(|row| batch.columns().iter().map(|column| cell(column, row)).collect());
        self.print(&aligned(&std::iter::once(header).chain(rows).collect::<Vec<_>>()))
    }

    /// Objects with the same keys.
    pub fn records(&self, records: &[Value]) -> Result<()> {
        self.print(&if self.is_json {
            records.iter().map(|record| format!("{record}\n")).collect()
        } else {
            tabulated(records)
        })
    }

    /// One object. In text, a member that is a list of objects is a table of its own.
    pub fn report(&self, report: &Value) -> Result<()> {
        if self.is_json {
            return self.print(&format!("{report}\n"));
        }
        let member = |(name, value): (&String, &Value)| match value.as_array() {
            Some(records) if records.is_empty() => String::new(),
            Some(records) if records[0].is_object() => format!("\n{name}:\n{}", tabulated(records)),
            Some(lines) => format!(
                "{name}:\n{}",
                lines.iter().map(|line| format!("  {}\n", printable(&cell(line)))).collect::<String>()
            ),
            None => format!("{name}: {}\n", printable(&cell(value))),
        };
        self.print(&report.as_object().into_iter().flatten().map(member).collect::<String>())
    }
}
