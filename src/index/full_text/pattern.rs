//! What stands for many terms: a prefix, or a word and the edits that it may take.

/// How far along the word a match can be from where the text is, to either side. That is the most edits, and one.
const REACH: usize = 3;
/// The characters of the word that a step looks at.
const WINDOW: usize = 8;

pub(super) enum TermPattern {
    Prefix(Vec<u8>),
    Fuzzy(Fuzzy),
}

impl TermPattern {
    #[inline]
    pub fn matches(&self, term: &[u8]) -> bool {
        match self {
            Self::Prefix(prefix) => term.starts_with(prefix),
            Self::Fuzzy(fuzzy) => {
                let end = term.iter().try_fold(fuzzy.start(), |state, &byte| fuzzy.step(state, byte));
                end.is_some_and(|state| fuzzy.accepts(state))
            }
        }
    }
}

/// Accepts the terms within an optimal string alignment distance of a word, counted in characters.
///
/// It is the bit-parallel automaton of Wu and Manber ("Fast Text Searching Allowing Errors", 1992), with swaps, kept
/// only along its diagonal band. So a state takes a few bytes, however long the word.
pub(super) struct Fuzzy {
    /// The bytes of each character as one number, between zeros.
    padded: Vec<u32>,
    len: usize,
    edits: usize,
}

/// After `read` characters, bit `j` of `places[e]` says that `e` edits turn them into the word's first
/// `read + j - REACH`.
#[derive(Clone, Copy)]
pub(super) struct FuzzyState {
    places: [u8; REACH],
    /// The same, for places whose last character has to come next to complete a swap.
    swaps: [u8; REACH],
    read: u8,
    /// The bytes so far of a character, and how many it still lacks.
    lacking: u8,
    character: u32,
}

impl Fuzzy {
    pub fn new(word: &[u8], edits: u32) -> Self {
        let mut padded = vec![0; REACH];
        let characters = word.chunk_by(|_, next| next & 0xC0 == 0x80);
        padded.extend(
            characters.map(|bytes| bytes.iter().fold(0, |all: u32, &byte| all << 8 | u32::from(byte))),
        );
        let len = padded.len() - REACH;
        padded.extend([0; WINDOW]);
        Self { padded, len, edits: edits as usize }
    }

    /// The bits of the places that are within the word, after `read` characters.
    #[inline(always)]
    fn within(&self, read: usize) -> u8 {
        !u8::MAX.unbounded_shl((self.len + REACH + 1).saturating_sub(read).min(8) as u32)
    }

    #[inline(always)]
    pub fn start(&self) -> FuzzyState {
        let places = std::array::from_fn(|edits| (((2 << edits) - 1) << REACH) & self.within(0));
        FuzzyState { places, swaps: [0; REACH], read: 0, lacking: 0, character: 0 }
    }

    /// `None` if no term that goes on so is accepted.
    #[inline(always)]
    pub fn step(&self, mut state: FuzzyState, byte: u8) -> Option<FuzzyState> {
        let mut character = u32::from(byte);
        if !byte.is_ascii() {
            character |= state.character << 8;
            state.lacking = state.lacking.checked_sub(1).unwrap_or(byte.leading_ones() as u8 - 1);
            if state.lacking > 0 {
                return Some(FuzzyState { character, ..state });
            }
        }
        let read = usize::from(state.read);
        let window = self.padded.get(read..)?.first_chunk::<WINDOW>()?;
        let equal = (0..WINDOW).fold(0, |bits, at| bits | u8::from(window[at] == character) << at);
        let within = self.within(read + 1);
        let mut next = FuzzyState { read: state.read.checked_add(1)?, lacking: 0, character: 0, ..state };
        next.places[0] &= equal & within;
        for edits in 1..REACH {
            let fewer = state.places[edits - 1];
            let edited = fewer | fewer >> 1 | next.places[edits - 1] << 1 | state.swaps[edits] & equal << 1;
            next.places[edits] = (state.places[edits] & equal | edited) & within;
            next.swaps[edits] = fewer & equal >> 1;
        }
        (next.places[self.edits] != 0).then_some(next)
    }

    #[inline(always)]
    pub fn accepts(&self, state: FuzzyState) -> bool {
        let place = (self.len + REACH).wrapping_sub(state.read.into());
        place < 8 && state.places[self.edits] >> place & 1 == 1
    }
}
