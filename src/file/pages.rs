//! Loads page headers and symbol tables: from the reader or the cache, and the rest in one fetch.

use std::ops::Deref;
use std::sync::Arc;

use super::footer::StoredMetadata;
use super::metadata::{LeafMetadata, PageEntry};
use crate::base::{Control, Result};
use crate::encoding::symbols::SymbolTable;
use crate::io::BlockFile;
use crate::layout::nesting::LeafType;
use crate::layout::page::Page;

/// A header that holds no more memory than this stays with the open file.
const LARGEST_KEPT: usize = 4 << 10;

/// A page that a read needs.
pub(super) struct WantedPage<'a> {
    pub leaf: &'a LeafMetadata,
    pub leaf_type: &'a LeafType,
    pub entry: &'a PageEntry,
}

pub(super) enum LoadedPage<'a> {
    Kept(&'a Page),
    Cached(Arc<Page>),
}

impl Deref for LoadedPage<'_> {
    type Target = Page;

    #[inline]
    fn deref(&self) -> &Page {
        match self {
            LoadedPage::Kept(page) => page,
            LoadedPage::Cached(page) => page,
        }
    }
}

impl<'a> WantedPage<'a> {
    #[inline]
    fn find(&self, file: &BlockFile, control: &Control) -> Option<LoadedPage<'a>> {
        let cached = || file.peek(self.entry.info.serial.into(), control).map(LoadedPage::Cached);
        let found = self.entry.kept.get().map(LoadedPage::Kept).or_else(cached)?;
        // A crafted file could give two pages one serial.
        (found.info == self.entry.info && found.values == self.leaf_type.values).then_some(found)
    }
}

/// The header of each wanted page.
pub(super) fn load<'a>(
    file: &BlockFile,
    wanted: &[WantedPage<'a>],
    control: &Control,
) -> Result<Vec<LoadedPage<'a>>> {
    let mut pages = Vec::with_capacity(wanted.len());
    pages.extend(wanted.iter().map_while(|page| page.find(file, control)));
    if pages.len() < wanted.len() {
        pages.extend(load_missing(file, &wanted[pages.len()..], control)?);
    }
    Ok(pages)
}

/// The first of `wanted` is known to be missing.
fn load_missing<'a>(
    file: &BlockFile,
    wanted: &[WantedPage<'a>],
    control: &Control,
) -> Result<Vec<LoadedPage<'a>>> {
    let mut ranges = Vec::new();
    let look_up = |(number, page): (usize, &WantedPage<'a>)| {
        let found = if number == 0 { None } else { page.find(file, control) };
        let mut table = None;
        if found.is_none() {
            if let StoredMetadata::At(header) = page.entry.header {
                ranges.push(header.sealed_range());
            }
            table = page.entry.symbols.map(|number| page.leaf.tables[number]).map(|block| {
                let cached = file.peek::<SymbolTable>(block.offset, control);
                ranges.extend(cached.is_none().then(|| block.sealed_range()));
                (block, cached)
            });
        }
        (found, table)
    };
    let known: Vec<_> = wanted.iter().enumerate().map(look_up).collect();
    let fetched = file.fetch(&ranges, control)?;

    let mut pages = Vec::with_capacity(wanted.len());
    let mut latest_table = None;
    for (WantedPage { entry, leaf_type, .. }, (found, table)) in wanted.iter().zip(known) {
        if let Some(found) = found {
            pages.push(found);
            continue;
        }
        let symbols = match (table, &latest_table) {
            (None, _) => None,
            (Some((_, Some(cached))), _) => Some(cached),
            (Some((block, None)), Some((latest, table))) if block == *latest => Some(Arc::clone(table)),
            (Some((block, None)), _) => {
                let table = SymbolTable::load(fetched.unit(block.sealed_range(), block.offset)?)?;
                let memory = table.memory();
                Some(latest_table.insert((block, file.keep(block.offset, table, memory))).1.clone())
            }
        };
        let header = match &entry.header {
            StoredMetadata::Inline(bytes) => &bytes[..],
            StoredMetadata::At(block) => fetched.unit(block.sealed_range(), block.offset)?,
        };
        let page = Page::load(header, entry.info, leaf_type, symbols)?;
        let memory = page.memory();
        let is_kept = memory <= LARGEST_KEPT
            && matches!(entry.header, StoredMetadata::Inline(_))
            && entry.kept.get().is_none();
        pages.push(match is_kept {
            true => LoadedPage::Kept(entry.kept.get_or_init(|| Box::new(page))),
            false => {
                LoadedPage::Cached(file.keep(entry.info.serial.into(), page, size_of::<Page>() + memory))
            }
        });
    }
    Ok(pages)
}
