//! A scan as independent, serialisable parts, for engines to distribute.

use std::collections::BTreeSet;
use std::ops::Range;

use bytes::Bytes;

use super::{Scan, Selection};
use crate::base::{Control, Error, Result};
use crate::filter::{Expr, Filter};
use crate::table::manifest::{Uuid, frame, unframe};
use crate::table::{Snapshot, Table};

const MAGIC: [u8; 8] = *b"\x89PILUMS\n";

#[derive(Clone, PartialEq, prost::Message)]
struct Names {
    #[prost(string, repeated, tag = "1")]
    names: Vec<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Computed {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(bytes = "vec", tag = "2")]
    expression: Vec<u8>,
}

/// One part of a [`Scan`], which can run wherever the table can be opened.
#[derive(Clone, PartialEq, prost::Message)]
pub struct ScanTask {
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
    computed: Vec<Computed>,
}

impl Scan {
    /// Splits the scan into tasks whose results, in order, are its own. Each lies within one fragment and
    /// one segment of every index on a filtered column, and has at most `most_rows` rows before the filter.
    pub fn tasks(&self, most_rows: Option<u64>) -> Result<Vec<ScanTask>> {
        let Self { snapshot, control, .. } = self;
        if most_rows == Some(0) {
            return Err(Error::invalid("a task needs at least 1 row"));
        }
        if self.sample.is_some() || !self.order.is_empty() {
            return Err(Error::invalid("a scan that is ordered or sampled cannot be split; apply that last"));
        }
        self.schema()?;
        snapshot.note_everything();
        let mut cuts: BTreeSet<u64> =
            snapshot.fragments.iter().map(|fragment| fragment.span().start).collect();
        if let Some(filter) = &self.filter {
            if self.limit.is_some() || self.offset > 0 {
                return Err(Error::invalid(
                    "a filtered scan with a limit or offset cannot be split; apply those last",
                ));
            }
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

        let mut template = ScanTask {
            table: snapshot.table_id().into(),
            version: snapshot.version,
            filter: self.filter.as_ref().map(Filter::to_bytes),
            ..ScanTask::default()
        };
        match &self.columns {
            Selection::All => template.all_columns = true,
            Selection::Stored(paths) => {
                template.columns.extend(paths.iter().map(|path| Names { names: path.names().to_vec() }))
            }
            Selection::Computed(columns) => template.computed.extend(
                columns
                    .iter()
                    .map(|(name, expr)| Computed { name: name.clone(), expression: expr.to_bytes() }),
            ),
        }
        let mut tasks = Vec::new();
        for (&start, &end) in cuts.iter().zip(cuts.iter().skip(1)) {
            for (ids, rows) in snapshot.split(start..end, most_rows.unwrap_or(u64::MAX), control)? {
                tasks.push(ScanTask { first_id: ids.start, end_id: ids.end, rows, ..template.clone() });
            }
        }
        Ok(tasks)
    }
}

impl ScanTask {
    /// The version at which to open the table.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// How many rows it covers, before the filter.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// The task's part of the scan, on `table`, which must be at the task's version.
    pub fn scan(&self, table: &Table) -> Result<Scan> {
        let mut scan = table.scan();
        scan.snapshot.check_task(self.table, self.version)?;
        scan.ids = self.first_id..self.end_id.max(self.first_id);
        let computed = |column: &Computed| Ok((column.name.clone(), Expr::from_bytes(&column.expression)?));
        if !self.computed.is_empty() {
            scan.columns = Selection::Computed(self.computed.iter().map(computed).collect::<Result<_>>()?);
        } else if !self.all_columns {
            scan.columns =
                Selection::Stored(self.columns.iter().map(|path| path.names.clone().into()).collect());
        }
        scan.filter = self.filter.as_deref().map(Filter::from_bytes).transpose()?;
        Ok(scan)
    }

    /// The task, for sending to another process.
    pub fn to_bytes(&self) -> Vec<u8> {
        frame(MAGIC, self)
    }

    /// The reverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        unframe(MAGIC, Bytes::copy_from_slice(bytes)).map_err(|error| error.at("a scan task"))
    }
}

impl Snapshot {
    /// Cuts `ids` into the fewest ranges of at most `most_rows` live rows, evenly, each with its count.
    /// None is empty of rows, and none spans 2^32 ids.
    pub(crate) fn split(
        &self,
        ids: Range<u64>,
        most_rows: u64,
        control: &Control,
    ) -> Result<Vec<(Range<u64>, u64)>> {
        const WIDEST_SPAN: u64 = u32::MAX as u64;
        let position_of = |id| self.fragments.count(0..id, control);
        let (mut start, mut position, last) = (ids.start, position_of(ids.start)?, position_of(ids.end)?);
        let mut ranges = Vec::new();
        while position < last {
            let rows = (last - position).div_ceil((last - position).div_ceil(most_rows));
            let mut end =
                if position + rows == last { ids.end } else { self.id_at(position + rows, control)? };
            let mut reached = position + rows;
            if end - start > WIDEST_SPAN {
                start = self.id_at(position, control)?;
                end = end.min(start + WIDEST_SPAN);
                reached = position_of(end)?;
            }
            ranges.push((start..end, reached - position));
            (start, position) = (end, reached);
        }
        Ok(ranges)
    }

    /// Refuses a task that was made for another table or version.
    pub(in crate::table) fn check_task(&self, table: Uuid, version: u64) -> Result<()> {
        if table != self.table_id().into() {
            return Err(Error::invalid("the task was made for another table"));
        }
        if version != self.version {
            return Err(Error::invalid(format!("the task is for version {version}, not {}", self.version)));
        }
        Ok(())
    }
}
