//! Says how each column of a file is stored.

use std::ops::Range;

use super::pages::{self, WantedPage};
use super::projection::ColumnRequest;
use super::reader::ColumnFile;
use crate::base::{Control, Result, named};
use crate::encoding::codec::Codec;
use crate::encoding::compression::Compression;
use crate::encoding::numbers::Mapping;
use crate::layout::PageLayout;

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
    /// How its rows are arranged.
    pub layout: PageLayout,
    /// How its values are encoded.
    pub encoding: PageEncoding,
    /// How it is compressed, if it is.
    pub compression: Option<Compression>,
    /// The bytes that it takes, with its header.
    pub bytes: u64,
}

/// How the values of a page are encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum PageEncoding {
    /// Floats that are short decimals, as their digits.
    Alp,
    /// Integers in as few bits as they need.
    BitPacked,
    /// Codes for the distinct values.
    Dictionary,
    /// Strings of one shape, such as UUIDs, as their hexadecimal digits.
    Digits,
    /// Floats without the bits that they share.
    FloatBits,
    /// As they are.
    Plain,
    /// Large values without the beginning that they share.
    Prefixed,
    /// Numbers as their ranks by frequency.
    Ranks,
    /// The same, and what repeats as where to copy it from.
    RanksWithRepeats,
    /// Strings as codes of a trained table of substrings.
    Symbols,
    /// The same, and what repeats as where to copy it from.
    SymbolsWithRepeats,
}

named!(PageEncoding as "encoding" {
    Alp = "alp", BitPacked = "bit-packed", Dictionary = "dictionary", Digits = "digits", FloatBits = "float-bits",
    Plain = "plain", Prefixed = "prefixed", Ranks = "ranks", RanksWithRepeats = "ranks+repeats", Symbols = "symbols",
    SymbolsWithRepeats = "symbols+repeats",
});

impl PageEncoding {
    fn of(codec: &Codec) -> Self {
        match codec {
            Codec::Plain => Self::Plain,
            Codec::Numbers(Mapping::Scaled { .. }) => Self::BitPacked,
            Codec::Numbers(Mapping::Alp(_)) => Self::Alp,
            Codec::Numbers(Mapping::FloatBits { .. }) => Self::FloatBits,
            Codec::Dictionary(_) => Self::Dictionary,
            Codec::Symbols { has_repeats: false, .. } => Self::Symbols,
            Codec::Symbols { has_repeats: true, .. } => Self::SymbolsWithRepeats,
            Codec::Ranked(ranked) if ranked.has_repeats() => Self::RanksWithRepeats,
            Codec::Ranked(_) => Self::Ranks,
            Codec::Digits(_) => Self::Digits,
            Codec::Prefixed(_) => Self::Prefixed,
        }
    }
}

impl ColumnFile {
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
                    layout: page.arrangement(),
                    encoding: PageEncoding::of(&page.format.codec),
                    compression,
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
