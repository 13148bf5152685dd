//! Finds a long symbol at the start of some text, without a branch.
//!
//! One direct table covers symbols of one and two bytes. Five hash tables cover the rest, keyed by
//! the first 3, 4, 5, 8 and 11 bytes, with one symbol to a slot. A symbol that finds its slots
//! taken is left out of the table, which costs a few percent of size against a true longest match.

use std::hint::select_unpredictable as select;

use bytemuck::Zeroable;

use super::slots::{Slots, UNIT};
use super::{MAX_BITS, SINGLES, Symbol};

/// Stands for the text past the end of a string. No symbol ends in it, so none can run over the end.
pub(super) const PAST_END: u8 = 0xFF;

const SHORT_SLOTS: usize = 1 << 13;
const LONG_SLOTS: usize = 1 << 12;

// Where each table's slots begin in `Tables::codes`.
const THREE: usize = 1 << 16;
const FOUR: usize = THREE + SHORT_SLOTS;
const FIVE: usize = FOUR + SHORT_SLOTS;
const EIGHT: usize = FIVE + SHORT_SLOTS;
const ELEVEN: usize = EIGHT + LONG_SLOTS;
const PLACES: usize = ELEVEN + LONG_SLOTS;

/// A set of symbols, indexed for matching.
pub(super) struct Matcher {
    /// In order of their codes.
    pub symbols: Vec<Symbol>,
    /// The place in [`Tables::codes`] of each symbol after the singles.
    places: Vec<usize>,
    pub tables: Box<Tables>,
}

/// In one allocation of a fixed size, so that look-ups need one register and no bounds checks.
/// An empty slot is all ones, and has the code of that byte in case the text is all ones too.
#[derive(Zeroable)]
pub(super) struct Tables {
    codes: Slots<u16, { PLACES / UNIT }>,
    lens: Slots<u8, { (1 << MAX_BITS) / UNIT }>,
    three: Slots<u32, { SHORT_SLOTS / UNIT }>,
    four: Slots<u32, { SHORT_SLOTS / UNIT }>,
    /// Symbols of 5 to 7 bytes, as a [`tail`].
    five: Slots<u64, { SHORT_SLOTS / UNIT }>,
    /// Symbols of 8 to 14 bytes: the first eight, and a [`tail`] from byte 7.
    eight: Slots<[u64; 2], { LONG_SLOTS / UNIT }>,
    /// Symbols of 11 to 15 bytes: the first eight, and a [`tail`] from byte 8.
    eleven: Slots<[u64; 2], { LONG_SLOTS / UNIT }>,
}

/// The first one to seven bytes of `word`, shifted to the top, with that shift in the lowest byte.
fn tail(word: u64, len: usize) -> u64 {
    let shift = 64 - 8 * len as u64;
    word << shift | shift
}

/// Zero if `word` begins with the bytes of `tail`.
#[inline(always)]
fn tail_differs(word: u64, tail: u64) -> u64 {
    (word.wrapping_shl(tail as u32) ^ tail) >> 8
}

/// The slot, in each hash table, of the text that starts with the sixteen bytes `low`, `high`.
#[inline(always)]
fn slots(low: u64, high: u64) -> [usize; 5] {
    const ODD: u64 = 0x9E37_79B9_7F4A_7C15;
    let short =
        |bytes: u32| (low.wrapping_mul(ODD << (64 - 8 * bytes)) >> (64 - SHORT_SLOTS.ilog2())) as usize;
    let eight = low.wrapping_mul(ODD);
    let eleven = eight.wrapping_add(high.wrapping_mul(ODD << 40));
    let long = |hash: u64| (hash >> (64 - LONG_SLOTS.ilog2())) as usize;
    [short(3), short(4), short(5), long(eight), long(eleven)]
}

impl Tables {
    /// The code and length of a symbol that the sixteen bytes `low`, `high` start with.
    #[inline(always)]
    pub fn find(&self, low: u64, high: u64) -> (u16, usize) {
        let [three, four, five, eight, eleven] = slots(low, high);
        let long_matches = |[head, tail]: [u64; 2], rest| (head ^ low) | tail_differs(rest, tail) == 0;
        let mut code = &self.codes[usize::from(low as u16)];
        code = select(self.three[three] == (low as u32) << 8, &self.codes[THREE + three], code);
        code = select(self.four[four] == low as u32, &self.codes[FOUR + four], code);
        code = select(tail_differs(low, self.five[five]) == 0, &self.codes[FIVE + five], code);
        code =
            select(long_matches(self.eight[eight], high << 8 | low >> 56), &self.codes[EIGHT + eight], code);
        code = select(long_matches(self.eleven[eleven], high), &self.codes[ELEVEN + eleven], code);
        (*code, usize::from(self.lens[usize::from(*code) % self.lens.len()]))
    }

    fn clear(&mut self, place: usize) {
        self.codes[place] = if place < THREE { place as u8 } else { PAST_END }.into();
        match place {
            ..THREE => {}
            THREE..FOUR => self.three[place - THREE] = !0,
            FOUR..FIVE => self.four[place - FOUR] = !0,
            FIVE..EIGHT => self.five[place - FIVE] = !0,
            EIGHT..ELEVEN => self.eight[place - EIGHT] = [!0; 2],
            ELEVEN.. => self.eleven[place - ELEVEN] = [!0; 2],
        }
    }
}

impl Matcher {
    /// Knows the single bytes only.
    pub fn new() -> Self {
        let mut tables: Box<Tables> = bytemuck::zeroed_box();
        (0..THREE).for_each(|place| tables.clear(place));
        (THREE..PLACES).for_each(|place| tables.clear(place));
        tables.lens.fill(1);
        Matcher { symbols: Symbol::singles().collect(), places: Vec::new(), tables }
    }

    /// Forgets all but the single bytes.
    pub fn reset(&mut self) {
        self.places.drain(..).for_each(|place| self.tables.clear(place));
        self.symbols.truncate(SINGLES);
    }

    /// Gives a symbol of two bytes or more the next code, unless it has one or there is no place for it.
    pub fn insert(&mut self, symbol: Symbol) {
        let (len, tables) = (symbol.len(), &mut *self.tables);
        let (low, high) = (symbol.number() as u64, (symbol.number() >> 64) as u64);
        let [three, four, five, eight, eleven] = slots(low, high);
        let holder = |place: usize| self.symbols[usize::from(tables.codes[place])];
        let place = match len {
            2 => low as usize,
            3 => THREE + three,
            4 => FOUR + four,
            5..8 => FIVE + five,
            8..11 => EIGHT + eight,
            11..15 if holder(ELEVEN + eleven).len() > 1 && holder(ELEVEN + eleven) != symbol => EIGHT + eight,
            _ => ELEVEN + eleven,
        };
        if holder(place).len() > 1 || symbol.bytes().ends_with(&[PAST_END]) {
            return;
        }
        match place {
            ..THREE => {}
            THREE..FOUR => tables.three[three] = (low as u32) << 8,
            FOUR..FIVE => tables.four[four] = low as u32,
            FIVE..EIGHT => tables.five[five] = tail(low, len),
            EIGHT..ELEVEN => tables.eight[eight] = [low, tail(high << 8 | low >> 56, len - 7)],
            ELEVEN.. => tables.eleven[eleven] = [low, tail(high, len - 8)],
        }
        tables.codes[place] = self.symbols.len() as u16;
        tables.lens[self.symbols.len()] = len as u8;
        self.symbols.push(symbol);
        self.places.push(place);
    }
}
