//! Plans a read down to its units, fetches them all at once, and decodes them.

use std::ops::Range;

use arrow_array::ArrayRef;

use super::form::ValueForm;
use super::metadata::LeafMetadata;
use super::pages::{self, LoadedPage, WantedPage};
use super::projection::ColumnRequest;
use super::reader::ColumnFile;
use crate::base::{Control, Error, Result};
use crate::encoding::codec::Codec;
use crate::encoding::dictionary::Dictionary;
use crate::encoding::values::{ValueKind, ValueType};
use crate::io::Fetched;
use crate::layout::leaf_sink::{Extent, LeafSink};
use crate::layout::nesting::{LeafType, Shape, assemble};
use crate::layout::page::PageInfo;
use crate::layout::unit::Workspace;
use crate::layout::visit::{LOOK_AHEAD, Visit};

/// Some rows of a file.
#[derive(Clone, Debug)]
pub(crate) enum Rows<'a> {
    Range(Range<u64>),
    /// In any order, with repeats.
    At(&'a [u64]),
}

impl Rows<'_> {
    pub fn len(&self) -> usize {
        match self {
            Rows::Range(rows) => rows.end.saturating_sub(rows.start) as usize,
            Rows::At(rows) => rows.len(),
        }
    }

    fn check(&self, file_rows: u64) -> Result<()> {
        let last = match self {
            Rows::Range(rows) => rows.clone().next_back(),
            Rows::At(rows) => rows.iter().max().copied(),
        };
        match last.filter(|&last| last >= file_rows) {
            Some(row) => {
                Err(Error::invalid(format!("row {row} is out of range: the file has {file_rows} rows")))
            }
            None => Ok(()),
        }
    }

    /// Cuts the rows where they move to another page. Yields each page's number and rows, and the part in it.
    pub(super) fn by_page(&self, leaf: &LeafMetadata) -> impl Iterator<Item = (usize, Range<u64>, Self)> {
        let mut rest = self.clone();
        std::iter::from_fn(move || match &mut rest {
            Rows::Range(rows) => (!rows.is_empty()).then(|| {
                let (page, held) = leaf.find(rows.start);
                let end = rows.end.min(held.end);
                (page, held, Rows::Range(std::mem::replace(&mut rows.start, end)..end))
            }),
            Rows::At(rows) => {
                let (page, held) = leaf.find(*rows.first()?);
                let inside = rows.iter().take_while(|row| held.contains(row)).count();
                Some((page, held, Rows::At(rows.split_off(..inside)?)))
            }
        })
    }
}

/// About the size of `rows` of a page.
pub(super) fn share(page: &PageInfo, rows: usize) -> Extent {
    let part = |whole: usize| (whole as f64 * rows as f64 / page.extent.rows as f64).ceil() as usize;
    Extent { rows, slots: part(page.extent.slots), bytes: part(page.extent.bytes) }
}

/// Wanted rows of one leaf that follow each other in the result and lie in one page.
pub(super) struct Stretch<'a> {
    /// Which of the plan's pages.
    pub page: usize,
    /// The page's first row.
    pub first: u64,
    pub rows: Rows<'a>,
    /// Which of the plan's visits.
    pub visits: Range<usize>,
}

/// Every unit that a read needs, leaf after leaf.
pub(super) struct ReadPlan<'a> {
    reader: &'a ColumnFile,
    pub pages: Vec<LoadedPage<'a>>,
    pub stretches: Vec<Stretch<'a>>,
    /// Where each leaf's stretches end.
    leaf_ends: Vec<usize>,
    pub visits: Vec<Visit<'a>>,
}

impl<'a> ReadPlan<'a> {
    pub fn new(
        reader: &'a ColumnFile,
        requests: &'a [ColumnRequest],
        rows: Rows<'a>,
        control: &Control,
    ) -> Result<Self> {
        rows.check(reader.rows())?;
        reader.load_columns(requests.iter().map(|request| request.column), control)?;
        let leaves = requests.iter().map(|request| request.leaves().len()).sum();
        let mut wanted = Vec::with_capacity(leaves);
        let mut stretches = Vec::with_capacity(leaves);
        let mut leaf_ends = Vec::with_capacity(leaves);
        let mut positions = Vec::new();
        for request in requests {
            for (number, leaf_type) in request.leaves() {
                let leaf = reader.leaf(request.column, *number)?;
                // Scattered rows may come back to a page, which is still loaded only once.
                positions.clear();
                positions
                    .resize(if matches!(rows, Rows::At([_, _, _, ..])) { leaf.pages.len() } else { 0 }, None);
                for (number, held, rows) in rows.by_page(leaf) {
                    let page = *positions.get_mut(number).unwrap_or(&mut None).get_or_insert_with(|| {
                        wanted.push(WantedPage { leaf, leaf_type, entry: &leaf.pages[number] });
                        wanted.len() as u32 - 1
                    });
                    stretches.push(Stretch { page: page as usize, first: held.start, rows, visits: 0..0 });
                }
                leaf_ends.push(stretches.len());
            }
        }
        let pages = pages::load(reader.file(), &wanted, control)?;

        let mut visits = Vec::with_capacity(stretches.len());
        for stretch in &mut stretches {
            let page = &pages[stretch.page];
            let first = stretch.first;
            let start = visits.len();
            match stretch.rows {
                Rows::At(rows) => page.plan_picks(rows, first, &mut visits),
                Rows::Range(Range { start, end }) => {
                    page.plan_run((start - first) as usize..(end - first) as usize, &mut visits);
                }
            }
            stretch.visits = start..visits.len();
        }
        let mut plan = ReadPlan { reader, pages, stretches, leaf_ends, visits };
        if plan.pages.iter().any(|page| page.is_indexed()) {
            plan.resolve(control)?;
        }
        Ok(plan)
    }

    /// Reads the repetition indexes, all in one fetch.
    fn resolve(&mut self, control: &Control) -> Result<()> {
        let indexed = || self.stretches.iter().filter(|stretch| self.pages[stretch.page].is_indexed());
        let groups = byte_ranges(indexed().flat_map(|stretch| &self.visits[stretch.visits.clone()]));
        let fetched = self.reader.file().fetch(&groups, control)?;
        indexed().try_for_each(|stretch| {
            self.pages[stretch.page].resolve(&mut self.visits[stretch.visits.clone()], &fetched)
        })
    }

    pub fn fetch(&self, control: &Control) -> Result<Fetched<'a>> {
        self.reader.file().fetch(&byte_ranges(self.visits.iter()), control)
    }

    /// An array for each of the requests that the plan was made for.
    pub fn read(&self, requests: &[ColumnRequest], control: &Control) -> Result<Vec<ArrayRef>> {
        let mut fetched = self.fetch(control)?;
        let _timer = control.phase("decode");
        self.visits.iter().take(LOOK_AHEAD).for_each(|visit| visit.prefetch(&fetched));
        let mut ends = self.leaf_ends.iter();
        let mut start = 0;
        let mut arrays = Vec::with_capacity(requests.len());
        Workspace::with(|workspace| {
            for request in requests {
                let mut leaves = Vec::with_capacity(request.leaves().len());
                let mut dictionaries = Vec::new();
                let mut is_narrowed = false;
                for ((_, leaf_type), &end) in request.leaves().iter().zip(&mut ends) {
                    let stretches = &self.stretches[std::mem::replace(&mut start, end)..end];
                    let context = self.reader.file().context();
                    let expected = self.expected(stretches, leaf_type);
                    context.check_room(expected.bytes + expected.slots * leaf_type.values.width().max(4))?;
                    match request.form() {
                        None => {}
                        Some(ValueForm::Decimal64) => {
                            let codec = |stretch: &Stretch| &self.pages[stretch.page].format.codec;
                            is_narrowed =
                                stretches.iter().all(|stretch| matches!(codec(stretch), Codec::Numbers(_)));
                        }
                        Some(_) => dictionaries = self.dictionaries(stretches, expected.rows),
                    }
                    let mut sink = match dictionaries.is_empty() {
                        true if is_narrowed => {
                            let values =
                                ValueType::Fixed { width: size_of::<i64>(), kind: ValueKind::Signed };
                            LeafSink::new(context, &LeafType { values, ..leaf_type.clone() }, expected)
                        }
                        true => LeafSink::new(context, leaf_type, expected),
                        false => LeafSink::of_codes(context, leaf_type, expected.rows),
                    };
                    for (number, stretch) in stretches.iter().enumerate() {
                        let repeats = if let Rows::At(rows) = stretch.rows { rows.len() } else { 1 };
                        let visits = &self.visits[stretch.visits.start..];
                        let count = stretch.visits.len();
                        let weight = self.pages[stretch.page].decode(
                            visits,
                            count,
                            repeats,
                            &mut fetched,
                            &mut sink,
                            workspace,
                        )?;
                        control.spend(|| weight)?;
                        if let Some(dictionary) = dictionaries.get(number) {
                            sink.pass_entries(dictionary.len());
                        }
                    }
                    leaves.push(sink.finish());
                }
                let field = request.stored_field();
                arrays.push(match request.form() {
                    None => assemble(field, leaves)?,
                    Some(_) if is_narrowed => assemble(request.field(), leaves)?,
                    Some(form) if dictionaries.is_empty() => form.of_values(assemble(field, leaves)?)?,
                    Some(form) => form.of_codes(field, &dictionaries, leaves.remove(0))?,
                });
            }
            Ok(arrays)
        })
    }

    /// The dictionary of each stretch. None at all if one lacks it, or if they have more entries than there are `rows`.
    fn dictionaries(&self, stretches: &[Stretch], rows: usize) -> Vec<&Dictionary> {
        let dictionary = |stretch: &Stretch| match &self.pages[stretch.page].format.codec {
            Codec::Dictionary(dictionary) => Some(dictionary),
            _ => None,
        };
        let all = stretches.iter().map(dictionary).collect::<Option<Vec<_>>>().unwrap_or_default();
        let entries: usize = all.iter().map(|dictionary| dictionary.len()).sum();
        if entries <= rows.min(i32::MAX as usize) { all } else { Vec::new() }
    }

    /// Room for a leaf's rows, with a margin where their size varies, so that buffers seldom have to grow.
    fn expected(&self, stretches: &[Stretch], leaf_type: &LeafType) -> Extent {
        let shares =
            stretches.iter().map(|stretch| share(&self.pages[stretch.page].info, stretch.rows.len()));
        let mut expected = shares.fold(Extent::default(), Extent::plus);
        let margin = |size: usize| size + size / 8 + size.min(2 << 10);
        if leaf_type.layers.contains(&Shape::List) {
            expected.slots = margin(expected.slots);
        }
        // Sizes that the metadata only claims must not be able to exhaust memory.
        const MOST_RESERVED: usize = 1 << 30;
        expected.slots = expected.slots.min(MOST_RESERVED / leaf_type.values.width().max(8));
        expected.bytes = margin(expected.bytes).min(MOST_RESERVED);
        expected
    }
}

/// The bytes that `visits` need, with neighbours joined up to a size that a disk reads well.
fn byte_ranges<'a>(visits: impl Iterator<Item = &'a Visit<'a>>) -> Vec<Range<u64>> {
    const LONGEST_JOINED: u64 = 256 << 10;
    let mut ranges: Vec<Range<u64>> = Vec::with_capacity(visits.size_hint().0);
    for bytes in visits.map(|visit| &visit.bytes).filter(|bytes| !bytes.is_empty()) {
        match ranges.last_mut() {
            Some(last) if last.start <= bytes.start && bytes.end <= last.end => {}
            Some(last) if last.end == bytes.start && last.end - last.start < LONGEST_JOINED => {
                last.end = bytes.end
            }
            _ => ranges.push(bytes.clone()),
        }
    }
    ranges
}
