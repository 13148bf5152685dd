//! Numbers distinct terms in the order in which they are first seen.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// Most terms are shorter than this, and are hashed and compared as one integer.
pub(super) const HEAD: usize = 16;

/// The bytes of a term, none of which is zero.
#[derive(Clone, Copy)]
pub(super) struct Term<'a> {
    pub bytes: &'a [u8],
    /// The first [`HEAD`] bytes, padded with zeros.
    head: u128,
}

impl<'a> Term<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let mut head = [0; HEAD];
        let len = bytes.len().min(HEAD);
        head[..len].copy_from_slice(&bytes[..len]);
        Self { bytes, head: u128::from_le_bytes(head) }
    }

    /// The non-empty `range` of `text`, which goes on for at least [`HEAD`] bytes after it.
    #[inline(always)]
    pub fn within(text: &'a [u8], range: Range<usize>) -> Self {
        let head = u128::from_le_bytes(*text[range.start..].first_chunk().expect("the text is padded"));
        let mask = u128::MAX >> (8 * HEAD.saturating_sub(range.len()));
        Self { bytes: &text[range], head: head & mask }
    }

    #[inline(always)]
    fn hash(self, hasher: &RandomState) -> u64 {
        if self.bytes.len() < HEAD { hasher.hash_one(self.head) } else { hasher.hash_one(self.bytes) }
    }
}

/// Byte strings in one buffer, numbered from zero.
#[derive(Default)]
pub(super) struct Strings {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Strings {
    pub fn push(&mut self, string: &[u8]) {
        self.bytes.extend_from_slice(string);
        self.ends.push(self.bytes.len());
    }

    #[inline]
    pub fn get(&self, number: u32) -> &[u8] {
        let start = (number as usize).checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bytes[start..self.ends[number as usize]]
    }

    pub fn len(&self) -> u32 {
        self.ends.len() as u32
    }
}

struct Slot {
    /// Not a `u128`, whose alignment would make the slot a third larger.
    head: [u64; 2],
    number: u32,
}

/// A set of terms, each with its number.
#[derive(Default)]
pub(super) struct Vocabulary {
    slots: HashTable<Slot>,
    hasher: RandomState,
    terms: Strings,
}

impl Vocabulary {
    #[inline(always)]
    pub fn find(&self, term: Term<'_>) -> Option<u32> {
        let head: [u64; 2] = bytemuck::cast(term.head);
        let same = |slot: &Slot| {
            slot.head == head && (term.bytes.len() < HEAD || self.terms.get(slot.number) == term.bytes)
        };
        self.slots.find(term.hash(&self.hasher), same).map(|slot| slot.number)
    }

    /// The number of `term`, which is added if it is new.
    #[inline(always)]
    pub fn number(&mut self, term: Term<'_>) -> u32 {
        self.find(term).unwrap_or_else(|| self.add(term))
    }

    #[inline(never)]
    fn add(&mut self, term: Term<'_>) -> u32 {
        let Self { slots, hasher, terms } = self;
        let number = terms.len();
        terms.push(term.bytes);
        let rehash = |slot: &Slot| {
            Term { bytes: terms.get(slot.number), head: bytemuck::cast(slot.head) }.hash(hasher)
        };
        slots.insert_unique(term.hash(hasher), Slot { head: bytemuck::cast(term.head), number }, rehash);
        number
    }

    pub fn len(&self) -> u32 {
        self.terms.len()
    }

    pub fn get(&self, number: u32) -> &[u8] {
        self.terms.get(number)
    }

    pub fn into_terms(self) -> Strings {
        self.terms
    }

    /// The bytes that it has allocated.
    pub fn memory(&self) -> usize {
        self.slots.allocation_size()
            + self.terms.bytes.capacity()
            + self.terms.ends.capacity() * size_of::<usize>()
    }
}
