//! Loading indexes ahead of the first query.

use std::collections::HashSet;

use super::vector::indexed::open_segment;
use crate::base::{Control, Error, Result};
use crate::index::Index;
use crate::index::full_text::TextSegment;
use crate::io::Store;
use crate::table::{IndexEntry, Indexed, SegmentEntry, Table};

impl Table {
    /// Loads every index, so that the first query is as quick as later ones. Returns the bytes of index loaded.
    ///
    /// A remote index goes into the context's caches, as far as they have room, and a local one into the system's.
    /// The metadata of the table's files is loaded too. Rows are not: scan the columns that should be cached.
    pub fn warm(&self) -> Result<u64> {
        self.warm_entries(self.snapshot().indexes.iter().collect())
    }

    /// [`warm`](Self::warm), for the indexes on one column or expression.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::Error::NotFound) if it has none.
    pub fn warm_index(&self, column: impl Into<Indexed>) -> Result<u64> {
        let subject = column.into().0;
        let target = self.snapshot().index_target(&subject)?;
        let entries: Vec<_> = self.snapshot().indexes.iter().filter(|entry| entry.is_on(&target)).collect();
        if entries.is_empty() {
            return Err(Error::not_found(format!("{} has no index", crate::table::name_of(&subject))));
        }
        self.warm_entries(entries)
    }

    fn warm_entries(&self, entries: Vec<&IndexEntry>) -> Result<u64> {
        let (snapshot, control) = (self.snapshot(), self.control());
        let _watching = control.watching();
        let store = &snapshot.store;
        let context = store.context();
        let segments: Vec<_> = entries
            .iter()
            .flat_map(|entry| entry.segments.iter().map(|segment| (&entry.index, segment)))
            .collect();
        let mut seen = HashSet::new();
        let models =
            segments.iter().filter_map(|(_, segment)| segment.model).filter(|model| seen.insert(*model));
        let files: Vec<_> = models.chain(segments.iter().map(|(_, segment)| segment.file)).collect();
        // More than fits would only push out what was loaded first.
        let mut room = if store.is_remote() { context.room_for_pages() } else { u64::MAX };
        let shares = files.iter().map(|file| {
            let share = file.len.min(room);
            room -= share;
            (file, share)
        });
        let loaded =
            context.map(shares, |(file, share)| store.open(file)?.load(share, control).map(|()| share))?;
        context.map(segments, |(index, segment)| open_reader(store, index, segment, control))?;
        context.map(snapshot.fragments.iter(), |fragment| {
            fragment.row_map(control)?;
            (0..fragment.files().len()).try_for_each(|file| fragment.reader(file)?.load_metadata(control))
        })?;
        Ok(loaded.into_iter().sum())
    }
}

/// Makes the reader that the version keeps for `segment`.
fn open_reader(store: &Store, index: &Index, segment: &SegmentEntry, control: &Control) -> Result<()> {
    match index {
        Index::IvfPq(_) => open_segment(segment, None, store, control).map(drop),
        Index::FullText(_) => segment.reader(|| TextSegment::open(store, &segment.file)).map(drop),
        _ if index.kind().for_filters().is_some() => segment.for_filters(index, store).map(drop),
        _ => Ok(()),
    }
}
