//! A scan as independent, serialisable parts, for engines to distribute.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::outputs::Selection;
use super::scan::Scan;
use crate::base::{Error, Result};
use crate::filter::{Expr, Filter};
use crate::table::Table;
use crate::table::manifest::{Uuid, frame, unframe};

const MAGIC: [u8; 8] = *b"\x89PILUMS\n";

#[derive(Clone, PartialEq, prost::Message)]
struct Names {
    #[prost(string, repeated, tag = "1")]
    names: Vec<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct ComputedRecord {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(bytes = "vec", tag = "2")]
    expression: Vec<u8>,
}

/// One part of a [`Scan`], which can run wherever the table can be opened.
#[derive(Debug, Clone, PartialEq)]
pub struct ScanTask(ScanRecord);

#[derive(Clone, PartialEq, prost::Message)]
struct ScanRecord {
    #[prost(message, required, tag = "1")]
    table: Uuid,
    #[prost(uint64, tag = "2")]
    version: u64,
    #[prost(uint64, tag = "3")]
    first_id: u64,
    #[prost(uint64, tag = "4")]
    end_id: u64,
    #[prost(uint64, tag = "5")]
    rows: u64,
    #[prost(bool, tag = "6")]
    all_columns: bool,
    #[prost(message, repeated, tag = "7")]
    columns: Vec<Names>,
    #[prost(bytes = "vec", optional, tag = "8")]
    filter: Option<Vec<u8>>,
    /// In place of `columns`.
    #[prost(message, repeated, tag = "9")]
    computed: Vec<ComputedRecord>,
}

impl Scan {
    /// Splits the scan into tasks whose results, in order, are its own. Each lies within one fragment and
    /// one segment of every index on a filtered column, and has at most `most_rows` rows before the filter.
    pub fn tasks(&self, most_rows: Option<u64>) -> Result<Vec<ScanTask>> {
        let Self { snapshot, control, .. } = self;
        if most_rows == Some(0) {
            return Err(Error::invalid("a task needs at least 1 row"));
        }
        if !self.forms.is_empty() {
            return Err(Error::invalid("a task does not carry `read_as`; call that on each task's scan"));
        }
        self.check_splittable()?;
        self.schema()?;
        snapshot.note_everything();
        let mut cuts: BTreeSet<u64> =
            snapshot.fragments.iter().map(|fragment| fragment.span().start).collect();
        if let Some(filter) = &self.filter {
            filter.check(&snapshot.schema)?;
            let columns = filter.columns().into_iter().filter_map(|path| path.resolve(&snapshot.schema).ok());
            let fields: Vec<_> = columns.map(|found| snapshot.field_ids[found.column]).collect();
            let segments = snapshot
                .indexes
                .iter()
                .filter(|entry| fields.iter().any(|&field| entry.reads(field)))
                .flat_map(|entry| &entry.segments);
            cuts.extend(segments.flat_map(|segment| [segment.ids.start, segment.ids.end]));
        }
        let ids = self.window_ids()?;
        cuts.retain(|cut| ids.contains(cut));
        cuts.extend([ids.start, ids.end]);

        let mut template = ScanRecord {
            table: snapshot.table_id().into(),
            version: snapshot.version,
            filter: self.filter.as_ref().map(Filter::to_bytes),
            ..ScanRecord::default()
        };
        match &self.columns {
            Selection::All => template.all_columns = true,
            Selection::Stored(paths) => {
                template.columns.extend(paths.iter().map(|path| Names { names: path.names().to_vec() }))
            }
            Selection::Computed(columns) => template.computed.extend(
                columns
                    .iter()
                    .map(|(name, expr)| ComputedRecord { name: name.clone(), expression: expr.to_bytes() }),
            ),
        }
        let mut tasks = Vec::new();
        for (&start, &end) in cuts.iter().zip(cuts.iter().skip(1)) {
            for (ids, rows) in snapshot.split(start..end, most_rows.unwrap_or(u64::MAX), control)? {
                tasks.push(ScanTask(ScanRecord {
                    first_id: ids.start,
                    end_id: ids.end,
                    rows,
                    ..template.clone()
                }));
            }
        }
        Ok(tasks)
    }

    pub(super) fn check_splittable(&self) -> Result<()> {
        if self.sample.is_some() || !self.order.is_empty() {
            return Err(Error::invalid("a scan that is ordered or sampled cannot be split; apply that last"));
        }
        if self.filter.is_some() && (self.limit.is_some() || self.offset > 0) {
            return Err(Error::invalid(
                "a filtered scan with a limit or offset cannot be split; apply those last",
            ));
        }
        Ok(())
    }
}

impl ScanTask {
    /// The version at which to open the table.
    pub fn version(&self) -> u64 {
        self.0.version
    }

    /// How many rows it covers, before the filter.
    pub fn rows(&self) -> u64 {
        self.0.rows
    }

    /// The task's part of the scan, on `table`, which must be at the task's version.
    pub fn scan(&self, table: &Table) -> Result<Scan> {
        let mut scan = table.scan();
        scan.snapshot.check_task(self.0.table, self.0.version)?;
        scan.ids = self.0.first_id..self.0.end_id.max(self.0.first_id);
        let computed =
            |column: &ComputedRecord| Ok((column.name.clone(), Expr::from_bytes(&column.expression)?));
        if !self.0.computed.is_empty() {
            scan.columns = Selection::Computed(self.0.computed.iter().map(computed).collect::<Result<_>>()?);
        } else if !self.0.all_columns {
            scan.columns =
                Selection::Stored(self.0.columns.iter().map(|path| path.names.clone().into()).collect());
        }
        scan.filter = self.0.filter.as_deref().map(Filter::from_bytes).transpose()?;
        Ok(scan)
    }

    /// The task, for sending to another process.
    pub fn to_bytes(&self) -> Vec<u8> {
        frame(MAGIC, &self.0)
    }

    /// The reverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        unframe(MAGIC, Bytes::copy_from_slice(bytes)).map(Self).map_err(|error| error.at("a scan task"))
    }
}
