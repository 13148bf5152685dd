//! Numbers distinct terms in the order in which they are first seen.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;

use super::stored::prefetch_at;

/// Most terms are shorter than this, and are hashed and compared as one integer.
pub(super) const HEAD: usize = 16;

/// The bytes of a term, none of which is zero.
#[derive(Clone, Copy)]
pub(super) struct VocabularyTerm<'a> {
    pub bytes: &'a [u8],
    /// The first [`HEAD`] bytes, padded with zeros.
    head: u128,
}

impl<'a> VocabularyTerm<'a> {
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
    pub fn is_ascii(self) -> bool {
        const TOP_BITS: u128 = u128::from_le_bytes([0x80; HEAD]);
        self.head & TOP_BITS == 0 && (self.bytes.len() <= HEAD || self.bytes.is_ascii())
    }

    #[inline(always)]
    fn hash(self, hasher: &RandomState) -> u32 {
        let hash =
            if self.bytes.len() < HEAD { hasher.hash_one(self.head) } else { hasher.hash_one(self.bytes) };
        (hash ^ hash >> 32) as u32
    }
}

/// A short term whose look-up has been started.
pub(super) struct Prepared {
    head: [u8; HEAD],
    len: u8,
    hash: u32,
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

    pub fn memory(&self) -> usize {
        self.bytes.capacity() + self.ends.capacity() * size_of::<usize>()
    }
}

#[derive(Clone, Copy, Default)]
struct TermSlot {
    /// Not a `u128`, whose alignment would make the slot a third larger.
    head: [u64; 2],
    /// The term's number plus one, or zero in an empty slot.
    tag: u32,
    hash: u32,
}

/// A set of terms, each with its number. Every word of the text comes through here, so it is a flat
/// table in which a short term costs one cache line and no call.
#[derive(Default)]
pub(super) struct Vocabulary {
    /// None or a power of two of them, at most half in use.
    slots: Vec<TermSlot>,
    hasher: RandomState,
    terms: Strings,
}

impl Vocabulary {
    #[inline(always)]
    pub fn find(&self, term: VocabularyTerm<'_>) -> Option<u32> {
        self.find_hashed(term, term.hash(&self.hasher))
    }

    #[inline(always)]
    fn find_hashed(&self, term: VocabularyTerm<'_>, hash: u32) -> Option<u32> {
        let (head, mut at): ([u64; 2], _) = (bytemuck::cast(term.head), hash as usize);
        loop {
            let slot = self.slots.get(at & self.slots.len().wrapping_sub(1))?;
            let number = slot.tag.checked_sub(1)?;
            if slot.head == head && (term.bytes.len() < HEAD || self.terms.get(number) == term.bytes) {
                return Some(number);
            }
            at += 1;
        }
    }

    /// The number of `term`, which is added if it is new.
    pub fn number(&mut self, term: VocabularyTerm<'_>) -> u32 {
        self.find(term).unwrap_or_else(|| self.add(term))
    }

    /// Starts to load the slot of `term` if it is short, for [`Self::number_later`].
    #[inline(always)]
    pub fn prepare(&self, term: VocabularyTerm<'_>) -> Option<Prepared> {
        let hash = (term.bytes.len() < HEAD).then(|| term.hash(&self.hasher))?;
        prefetch_at(&self.slots, hash as usize & self.slots.len().wrapping_sub(1));
        Some(Prepared { head: term.head.to_le_bytes(), len: term.bytes.len() as u8, hash })
    }

    /// Like [`Self::number`].
    #[inline(always)]
    pub fn number_later(&mut self, prepared: &Prepared) -> u32 {
        let Prepared { head, len, hash } = prepared;
        let term =
            VocabularyTerm { bytes: &head[..usize::from(*len) % HEAD], head: u128::from_le_bytes(*head) };
        match self.find_hashed(term, *hash) {
            Some(number) => number,
            None => self.add(term),
        }
    }

    #[inline(never)]
    fn add(&mut self, term: VocabularyTerm<'_>) -> u32 {
        /// Ample for a query, so that most other words meet an empty slot at once.
        const FEWEST_SLOTS: usize = 64;
        self.terms.push(term.bytes);
        if 2 * self.len() as usize > self.slots.len() {
            let larger = vec![TermSlot::default(); FEWEST_SLOTS.max(2 * self.slots.len())];
            let old = std::mem::replace(&mut self.slots, larger);
            old.into_iter().filter(|slot| slot.tag != 0).for_each(|slot| self.place(slot));
        }
        self.place(TermSlot {
            head: bytemuck::cast(term.head),
            tag: self.len(),
            hash: term.hash(&self.hasher),
        });
        self.len() - 1
    }

    fn place(&mut self, slot: TermSlot) {
        let mut at = slot.hash as usize;
        let mask = self.slots.len() - 1;
        while self.slots[at & mask].tag != 0 {
            at += 1;
        }
        self.slots[at & mask] = slot;
    }

    pub fn len(&self) -> u32 {
        self.terms.len()
    }

    pub fn get(&self, number: u32) -> &[u8] {
        self.terms.get(number)
    }

    /// In the order of their numbers.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        (0..self.len()).map(|number| self.get(number))
    }

    pub fn into_terms(self) -> Strings {
        self.terms
    }

    /// The bytes that it has allocated.
    pub fn memory(&self) -> usize {
        size_of_val(&self.slots[..]) + self.terms.memory()
    }
}
