//! A choice of items, and how each kind of buffer is gathered by it.

use std::ops::Range;

use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder, Buffer, MutableBuffer, NullBuffer};

use super::{Fanout, Layer, Leaf, Offsets, Values};
use crate::kernel::prefetch_address;

/// Items chosen from a source in any order, with blanks among them. A blank is valid and empty.
///
/// One unbroken run is gathered without a copy.
#[derive(Clone, Default)]
pub(super) struct Picks {
    runs: Vec<PickRun>,
    len: usize,
}

#[derive(Clone)]
enum PickRun {
    Items(Range<usize>),
    Blanks(usize),
}

impl PickRun {
    /// Its items, or as many numbers for blanks; and whether they are items.
    #[inline]
    fn items(&self) -> (Range<usize>, bool) {
        match self {
            Self::Items(items) => (items.clone(), true),
            Self::Blanks(count) => (0..*count, false),
        }
    }
}

/// Appends `strings`, each as all that follows its start and its length, to `data`, and their ends to `bounds`.
fn append_strings(strings: &[(&[u8], usize)], data: &mut Vec<u8>, bounds: &mut Vec<i64>) {
    const SHORT: usize = 32;
    let mut end = data.len();
    let total: usize = strings.iter().map(|&(_, len)| len).sum();
    data.resize(end + total + SHORT, 0);
    bounds.extend(strings.iter().map(|&(source, len)| {
        // Copying a fixed length and cutting back spares a call, and its branches on the length.
        match source.first_chunk::<SHORT>().zip(data[end..].first_chunk_mut()) {
            Some((more, room)) if len <= SHORT => *room = *more,
            _ => data[end..end + len].copy_from_slice(&source[..len]),
        }
        end += len;
        end as i64
    }));
    data.truncate(end);
}

impl Picks {
    pub fn range(items: Range<usize>) -> Self {
        let mut picks = Self::default();
        picks.push_range(items);
        picks
    }

    /// These items, with no blanks. Quicker than pushing each.
    #[inline]
    pub fn items(mut items: impl ExactSizeIterator<Item = usize>) -> Self {
        let len = items.len();
        let Some(mut start) = items.next() else { return Self::default() };
        let mut end = start + 1;
        let mut runs = Vec::with_capacity(len);
        for item in items {
            if item != end {
                runs.push(PickRun::Items(std::mem::replace(&mut start, item)..end));
            }
            end = item + 1;
        }
        runs.push(PickRun::Items(start..end));
        Self { runs, len }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Adds an item, or a blank for `None`.
    #[inline]
    pub fn push(&mut self, item: Option<usize>) {
        match item {
            Some(item) => self.push_range(item..item + 1),
            None => self.push_blanks(1),
        }
    }

    #[inline]
    pub fn push_range(&mut self, items: Range<usize>) {
        self.len += items.len();
        match self.runs.last_mut() {
            _ if items.is_empty() => {}
            Some(PickRun::Items(last)) if last.end == items.start => last.end = items.end,
            _ => self.runs.push(PickRun::Items(items)),
        }
    }

    fn push_blanks(&mut self, count: usize) {
        self.len += count;
        match self.runs.last_mut() {
            Some(PickRun::Blanks(last)) => *last += count,
            _ => self.runs.push(PickRun::Blanks(count)),
        }
    }

    /// The chosen items, when they are one unbroken run.
    pub fn as_range(&self) -> Option<Range<usize>> {
        match &self.runs[..] {
            [] => Some(0..0),
            [PickRun::Items(items)] => Some(items.clone()),
            _ => None,
        }
    }

    /// The runs of chosen items, unless they are so many that all `items` of the source are as quickly walked.
    pub fn few_runs(&self, items: usize) -> Option<impl Iterator<Item = Range<usize>>> {
        let runs = self
            .runs
            .iter()
            .filter_map(|run| if let PickRun::Items(items) = run { Some(items.clone()) } else { None });
        // With no items chosen, the first bound still stands for their start.
        (self.runs.len() < items / 64).then(|| std::iter::once(0..0).chain(runs))
    }

    /// Each item in turn; `None` for blanks and for the places that `live` marks null.
    pub fn iter<'a>(&'a self, live: Option<&'a NullBuffer>) -> impl Iterator<Item = Option<usize>> + 'a {
        let items = self.runs.iter().flat_map(|run| {
            let (items, real) = run.items();
            items.map(move |item| real.then_some(item))
        });
        items
            .enumerate()
            .map(move |(place, item)| item.filter(|_| live.is_none_or(|live| live.is_valid(place))))
    }

    /// The children of these items in a fixed-size list.
    pub fn times(&self, size: usize) -> Picks {
        let mut children = Picks::default();
        for run in &self.runs {
            match run {
                PickRun::Items(items) => children.push_range(items.start * size..items.end * size),
                PickRun::Blanks(count) => children.push_blanks(count * size),
            }
        }
        children
    }

    fn bits_or(&self, bits: &BooleanBuffer, blank: bool) -> BooleanBuffer {
        if let Some(items) = self.as_range() {
            return bits.slice(items.start, items.len());
        }
        let mut gathered = BooleanBufferBuilder::new(self.len);
        for run in &self.runs {
            match run {
                PickRun::Items(items) => gathered.append_packed_range(
                    bits.offset() + items.start..bits.offset() + items.end,
                    bits.values(),
                ),
                PickRun::Blanks(count) => gathered.append_n(*count, blank),
            }
        }
        gathered.finish()
    }

    pub fn validity(&self, validity: Option<&NullBuffer>) -> Option<NullBuffer> {
        let validity = validity.filter(|validity| validity.null_count() > 0)?;
        Some(NullBuffer::new(self.bits_or(validity.inner(), true)))
            .filter(|validity| validity.null_count() > 0)
    }

    pub fn bits(&self, bits: &BooleanBuffer) -> Values {
        Values::Bits(self.bits_or(bits, false))
    }

    pub fn fixed(&self, width: usize, data: &Buffer) -> Values {
        Values::Fixed { width, data: self.times(width).copy(data) }
    }

    /// Gathers the bytes of `data` that these picks number.
    fn copy(&self, data: &Buffer) -> Buffer {
        if let Some(bytes) = self.as_range() {
            return data.slice_with_length(bytes.start, bytes.len());
        }
        let mut gathered = MutableBuffer::with_capacity(self.len);
        for run in &self.runs {
            match run {
                PickRun::Items(bytes) => gathered.extend_from_slice(&data[bytes.clone()]),
                PickRun::Blanks(count) => gathered.extend_zeros(*count),
            }
        }
        gathered.into()
    }

    /// Gathers strings, emptying those that `live` marks null.
    pub fn bytes(&self, offsets: &Offsets, data: &Buffer, live: Option<&NullBuffer>) -> Values {
        if let Some(offsets) = self.shared_offsets(offsets, live) {
            return Values::Bytes { offsets, data: data.clone() };
        }
        // The width is chosen once, outside the loop.
        let data = data.as_slice();
        match offsets {
            Offsets::Narrow(bounds) => {
                let bounds = &bounds[..];
                self.strings(live, move |item| (data, bounds[item] as usize..bounds[item + 1] as usize))
            }
            Offsets::Wide(bounds) => {
                let bounds = &bounds[..];
                self.strings(live, move |item| (data, bounds[item] as usize..bounds[item + 1] as usize))
            }
        }
    }

    /// Lays end to end the string that `find` gives each live item, as a buffer and a range of it.
    pub fn strings<'a>(
        &self,
        live: Option<&NullBuffer>,
        mut find: impl FnMut(usize) -> (&'a [u8], Range<usize>),
    ) -> Values {
        /// Strings that lie apart each miss the cache, so this many are found, and start to load, before any is copied.
        const AHEAD: usize = 64;
        const MOST_RESERVED: usize = 16 << 20;
        let mut data = Vec::new();
        let mut bounds = Vec::with_capacity(self.len + 1);
        bounds.push(0);
        let mut found: [(&[u8], usize); AHEAD] = [(&[], 0); AHEAD];
        let mut place = 0;
        for run in &self.runs {
            let (items, is_real) = run.items();
            for item in items {
                let is_live = is_real && live.is_none_or(|live| live.is_valid(place));
                let (source, bytes) = if is_live { find(item) } else { (&[][..], 0..0) };
                let source = &source[bytes.start..];
                prefetch_address(source.as_ptr());
                found[place % AHEAD] = (source, bytes.end - bytes.start);
                place += 1;
                if place % AHEAD == 0 {
                    append_strings(&found, &mut data, &mut bounds);
                    // Growing by steps would copy it all again, into fresh pages.
                    if place == AHEAD {
                        data.reserve(
                            (self.len / AHEAD).saturating_mul(data.len() + data.len() / 8).min(MOST_RESERVED),
                        );
                    }
                }
            }
        }
        append_strings(&found[..place % AHEAD], &mut data, &mut bounds);
        Values::Bytes { offsets: Offsets::from_bounds(bounds), data: data.into() }
    }

    /// Gathers lists, emptying those that `live` marks null. Returns their offsets and their children.
    pub fn lists(&self, offsets: &Offsets, live: Option<&NullBuffer>) -> (Offsets, Picks) {
        match self.shared_offsets(offsets, live) {
            Some(offsets) => {
                let children = Picks::range(offsets.span());
                (offsets, children)
            }
            None => self.spans(live, |item| offsets.of(item)),
        }
    }

    /// The source's own offsets, if they serve as they are.
    fn shared_offsets(&self, offsets: &Offsets, live: Option<&NullBuffer>) -> Option<Offsets> {
        let offsets = offsets.slice(self.as_range()?);
        let hides =
            live.is_some_and(|live| (!live.inner()).set_indices().any(|item| !offsets.of(item).is_empty()));
        (!hides).then_some(offsets)
    }

    /// Lays end to end the children that `span` gives each live item.
    pub fn spans(
        &self,
        live: Option<&NullBuffer>,
        mut span: impl FnMut(usize) -> Range<usize>,
    ) -> (Offsets, Picks) {
        let mut children = Picks::default();
        let mut bounds = Vec::with_capacity(self.len + 1);
        bounds.push(0);
        self.iter(live).for_each(|item| {
            children.push_range(item.map_or(0..0, &mut span));
            bounds.push(children.len as i64);
        });
        (Offsets::from_bounds(bounds), children)
    }

    /// Gathers items of the layer at `depth` as the rows of a new leaf. The leaf must be [`Leaf::is_sound`].
    pub fn leaf(&self, leaf: &Leaf, depth: usize) -> Leaf {
        let mut picks = self.clone();
        let mut layers = Vec::with_capacity(leaf.layers.len() - depth);
        for layer in &leaf.layers[depth..] {
            let len = picks.len;
            let validity = picks.validity(layer.validity.as_ref());
            let fanout = match &layer.fanout {
                Fanout::Single => Fanout::Single,
                Fanout::Fixed(size) => {
                    picks = picks.times(*size);
                    Fanout::Fixed(*size)
                }
                Fanout::List(_) => {
                    let offsets;
                    (offsets, picks) = picks.spans(None, |item| layer.children(item..item + 1));
                    Fanout::List(offsets)
                }
            };
            layers.push(Layer { len, validity, fanout });
        }
        let values = match &leaf.values {
            Values::Null => Values::Null,
            Values::Bits(bits) => picks.bits(bits),
            Values::Fixed { width, data } => picks.fixed(*width, data),
            Values::Bytes { offsets, data } => picks.bytes(offsets, data, None),
        };
        Leaf { layers, values }
    }
}

impl FromIterator<Option<usize>> for Picks {
    fn from_iter<I: IntoIterator<Item = Option<usize>>>(items: I) -> Self {
        let mut picks = Picks::default();
        items.into_iter().for_each(|item| picks.push(item));
        picks
    }
}
