//! Says how each column of a file is stored.

use std::ops::Range;

use super::pages::{self, WantedPage};
use super::projection::ColumnRequest;
use super::reader::FileReader;
use crate::base::{Control, Result};
use crate::encoding::compression::Compression;

/// How one column of a file is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ColumnDescription {
    /// The column's name.
    pub name: String,
    /// The bytes that it takes, with its headers, symbol tables and statistics.
    pub bytes: u64,
    /// Its pages, leaf by leaf.
    pub pages: Vec<PageDescription>,
}

/// How one page is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PageDescription {
    /// The number of its leaf within the column, counted depth first.
    pub leaf: usize,
    /// The rows that it holds.
    pub rows: Range<u64>,
    /// `"mini-block"`, `"full-zip"`, `"constant"` or `"sparse"`.
    pub layout: &'static str,
    /// `"plain"`, `"bit-packed"`, `"alp"`, `"float-bits"`, `"dictionary"` or `"symbols"`.
    pub encoding: &'static str,
    /// `"zstd"` or `"lz4"`, if it is compressed.
    pub compression: Option<&'static str>,
    /// The bytes that it takes, with its header.
    pub bytes: u64,
}

impl FileReader {
    /// The layout, encoding and size of each column. It reads all the metadata and none of the values.
    pub fn describe(&self) -> Result<Vec<ColumnDescription>> {
        self.describe_columns(&self.everything().requests)
    }

    pub(crate) fn describe_columns(&self, requests: &[ColumnRequest]) -> Result<Vec<ColumnDescription>> {
        let control = &Control::default();
        self.load_columns(requests.iter().map(|request| request.column), control)?;
        let columns = requests.iter().map(|request| self.describe_column(request, control));
        columns.collect::<Result<_>>().map_err(|error| self.located(error))
    }

    fn describe_column(&self, request: &ColumnRequest, control: &Control) -> Result<ColumnDescription> {
        let mut column =
            ColumnDescription { name: request.field().name().clone(), bytes: 0, pages: Vec::new() };
        for (number, leaf_type) in request.leaves() {
            let leaf = self.leaf(request.column, *number)?;
            let wanted: Vec<_> =
                leaf.pages.iter().map(|entry| WantedPage { leaf, leaf_type, entry }).collect();
            let mut end = 0;
            for (entry, page) in leaf.pages.iter().zip(pages::load(self.file(), &wanted, control)?) {
                let start = end;
                end += entry.info.extent.rows as u64;
                let compression = Some(page.format.compression).filter(|method| *method != Compression::None);
                column.pages.push(PageDescription {
                    leaf: *number,
                    rows: start..end,
                    layout: page.layout_name(),
                    encoding: page.format.codec.name(),
                    compression: compression.map(Compression::name),
                    bytes: entry.info.len + entry.header.len(),
                });
            }
            let shared = leaf.tables.iter().chain(&leaf.zones).map(|block| block.len);
            column.bytes = shared.fold(column.bytes, u64::saturating_add);
        }
        column.bytes = column.pages.iter().map(|page| page.bytes).fold(column.bytes, u64::saturating_add);
        Ok(column)
    }
}
