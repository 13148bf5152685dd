//! A column's metadata: for each leaf its pages, symbol tables and zone statistics.

use bytes::Bytes;
use once_cell::race::OnceBox;

use super::footer::{StoredMetadata, read_block, write_block};
use crate::base::Result;
use crate::encoding::cursor::{Cursor, Put, malformed};
use crate::io::Block;
use crate::layout::nesting::Categories;
use crate::layout::page::{Page, PageInfo};

pub(super) struct PageEntry {
    pub info: PageInfo,
    /// The number of the symbol table that the page needs.
    pub symbols: Option<usize>,
    pub header: StoredMetadata,
    /// The loaded header, if it is too small to be worth evicting.
    pub kept: OnceBox<Page>,
}

#[derive(Default)]
pub(super) struct LeafMetadata {
    pub tables: Vec<Block>,
    pub zones: Option<Block>,
    pub pages: Vec<PageEntry>,
    /// Empty unless the leaf is that of an ordered dictionary.
    pub categories: Categories,
    /// The row after each page.
    ends: Vec<u64>,
}

impl LeafMetadata {
    pub fn push(&mut self, page: PageEntry) {
        self.ends.push(self.rows() + page.info.extent.rows as u64);
        self.pages.push(page);
    }

    /// Where its symbol tables are, and the page headers that it does not hold.
    pub fn blocks_apart(&self) -> impl Iterator<Item = Block> {
        let headers = self.pages.iter().filter_map(|page| match page.header {
            StoredMetadata::At(block) => Some(block),
            StoredMetadata::Inline(_) => None,
        });
        self.tables.iter().copied().chain(headers)
    }

    fn rows(&self) -> u64 {
        self.ends.last().copied().unwrap_or_default()
    }

    /// The number of the page that holds `row`, one of the file's, and that page's rows.
    #[inline]
    pub fn find(&self, row: u64) -> (usize, std::ops::Range<u64>) {
        let page = self.ends.partition_point(|&end| end <= row);
        (page, page.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[page])
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.put_count(self.tables.len());
        self.tables.iter().for_each(|table| write_block(*table, out));
        write_block(self.zones.unwrap_or_default(), out);
        out.put_count(self.pages.len());
        for page in &self.pages {
            page.info.write(out);
            out.put_count(page.symbols.map_or(0, |table| table + 1));
            page.header.write(out);
        }
    }

    fn read(cursor: &mut Cursor, whole: &Bytes, file_len: u64) -> Result<Self> {
        let tables: Vec<_> = (0..cursor.varint()?).map(|_| read_block(cursor)).collect::<Result<_>>()?;
        let zones = Some(read_block(cursor)?).filter(|zones| zones.offset != 0);
        let pages = cursor.count(cursor.rest().len() / 8)?;
        let mut leaf = LeafMetadata {
            tables,
            zones,
            pages: Vec::with_capacity(pages),
            ends: Vec::with_capacity(pages),
            ..Self::default()
        };
        for _ in 0..pages {
            let info = PageInfo::read(cursor, file_len)?;
            let symbols = cursor.count(leaf.tables.len())?.checked_sub(1);
            leaf.push(PageEntry {
                info,
                symbols,
                header: StoredMetadata::read(cursor, whole)?,
                kept: OnceBox::new(),
            });
        }
        Ok(leaf)
    }
}

pub(super) fn write_column<'a>(leaves: impl ExactSizeIterator<Item = &'a LeafMetadata> + Clone) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_count(leaves.len());
    leaves.clone().for_each(|leaf| leaf.write(&mut out));
    for (number, leaf) in leaves.enumerate().filter(|(_, leaf)| !leaf.categories.is_empty()) {
        out.put_count(number);
        leaf.categories.write(&mut out);
    }
    out
}

/// Reads the leaves of a column of a file of `rows` and `file_len` bytes.
pub(super) fn read_column(bytes: &Bytes, rows: u64, file_len: u64) -> Result<Vec<LeafMetadata>> {
    let cursor = &mut Cursor::new(bytes);
    let read_leaf = |cursor: &mut Cursor| match LeafMetadata::read(cursor, bytes, file_len)? {
        leaf if leaf.rows() == rows => Ok(leaf),
        _ => Err(malformed("column: its pages do not hold the file's rows")),
    };
    let mut leaves: Vec<_> = (0..cursor.varint()?).map(|_| read_leaf(cursor)).collect::<Result<_>>()?;
    while !cursor.rest().is_empty() {
        let leaf =
            leaves.get_mut(cursor.count(usize::MAX)?).ok_or_else(|| malformed("ordered dictionary"))?;
        leaf.categories = Categories::read(cursor)?;
    }
    Ok(leaves)
}
