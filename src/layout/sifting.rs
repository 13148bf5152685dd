//! Tests a filter's term on the units of a page, reading only their nulls and integers.

use super::page::Page;
use super::unit::Workspace;
use super::visit::{Visit, Wanted};
use crate::base::Result;
use crate::bitset::Mask;
use crate::encoding::BLOCK;
use crate::encoding::block::ValueBlock;
use crate::encoding::cursor::{Cursor, malformed};
use crate::encoding::encoded_test::{EncodedTest, Marks};
use crate::encoding::positions::Positions;
use crate::filter::{Term, Test};
use crate::io::Fetched;

/// How one page answers one term.
pub(crate) struct Sifter<'a> {
    /// `None` if every value that is not null gives the same answer.
    tester: Option<EncodedTest<'a>>,
    /// How many layers hold nulls that make the term's column null.
    null_layers: u32,
    /// Whether the rows that pass are those that are null.
    wants_nulls: bool,
}

impl<'a> Sifter<'a> {
    /// `None` if the `rows` to be tested have to be decoded. The page holds the only leaf of the term's column.
    pub fn new(page: &Page, term: &'a Term, rows: usize) -> Option<Self> {
        let tester = match term.test {
            Test::IsNull | Test::IsNotNull if term.computed.is_none() => None,
            _ if page.format.is_flat => Some(EncodedTest::new(&page.format.codec, term, rows)?),
            _ => return None,
        };
        let layers = (1u128 << term.columns().next()?.names().len().min(127)) - 1;
        let null_layers = (page.format.nullable & layers).count_ones();
        let needs_units = tester.is_some() || null_layers > 0;
        let sifter = Self { tester, null_layers, wants_nulls: matches!(term.test, Test::IsNull) };
        (!needs_units || !page.is_strided()).then_some(sifter)
    }

    /// Whether all the rows of `visit` pass or none does, if that is known without reading it.
    #[inline]
    pub fn verdict(&self, visit: &Visit) -> Option<bool> {
        match &self.tester {
            _ if matches!(visit.wanted, Wanted::Nulls(_)) => Some(self.wants_nulls),
            Some(tester) => tester.is_empty().then_some(false),
            None => (self.null_layers == 0).then_some(!self.wants_nulls),
        }
    }

    /// Sets the bits of the rows of `visit` that pass, laid down in `passing` from bit `at`.
    #[inline]
    pub fn mark(
        &self,
        (page, visit): (&Page, &Visit),
        fetched: &Fetched,
        (passing, at): (&mut Mask, usize),
        workspace: &mut Workspace,
    ) -> Result<()> {
        let Workspace { decompressor, scratch, .. } = workspace;
        let (unit, rows) = page.unit(visit, fetched)?;
        let (Wanted::Run(run), 1..=BLOCK) = (&visit.wanted, rows) else {
            return Err(malformed("unit of rows"));
        };
        let cursor = &mut Cursor::new(page.format.decompressed(unit, decompressor)?);
        let mut nulls: Marks = [0; _];
        for _ in 0..self.null_layers {
            if let (set, 1..) = Positions::read(cursor, rows)? {
                let bytes = bytemuck::cast_slice_mut::<_, u8>(&mut nulls).iter_mut();
                bytes.zip(set.bitmap(&mut [0; BLOCK / 8])).for_each(|(ours, theirs)| *ours |= theirs);
            }
        }
        let mut marks: Marks = [0; _];
        match &self.tester {
            Some(tester) => tester.mark(&ValueBlock::read(cursor, rows)?, rows, &mut marks, scratch),
            None => marks.fill(u64::MAX),
        }
        if self.null_layers > 0 {
            for (mark, null) in marks.iter_mut().zip(nulls) {
                *mark = if self.wants_nulls { null } else { *mark & !null };
            }
        }
        passing.insert_bits(at, &marks, run.clone());
        Ok(())
    }
}
