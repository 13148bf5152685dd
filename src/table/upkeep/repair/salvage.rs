//! Writes a damaged column file again from the rows that can still be read, and drops the others.
//!
//! A row id and a field id name one value for ever, so the files of an older version, from before a compaction,
//! are as good a source as the damaged file itself.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use arrow_array::RecordBatch;
use roaring::RoaringTreemap;

use super::Work;
use super::survey::DamageSurvey;
use crate::base::{Control, Error, FieldId, Reason, Result};
use crate::io::FileRef;
use crate::layout::blob::{BlobReader, is_pointers, pointers};
use crate::layout::nesting::batches::BATCH_BYTES;
use crate::table::draft::Draft;
use crate::table::read::reread_ids;
use crate::table::upkeep::verify::damage;
use crate::table::version::{Columns, DataFile, Fragment, Snapshot};
use crate::table::write::{BlobSources, ColumnWriter};

/// How many rows are tried at once.
const TRIED_ROWS: usize = 8 << 10;

pub(super) struct Salvage<'a> {
    survey: &'a DamageSurvey,
    writes: bool,
    done: Work,
    lost: RoaringTreemap,
}

impl<'a> Salvage<'a> {
    pub fn new(survey: &'a DamageSurvey, writes: bool) -> Self {
        Self { survey, writes, done: Work::default(), lost: RoaringTreemap::new() }
    }

    pub fn run(mut self, draft: &mut Draft) -> Result<Work> {
        let before = draft.fragments.live_rows();
        let mut fragments = Vec::new();
        for fragment in draft.fragments.iter() {
            if !fragment.file_refs().any(|file| self.survey.is_damaged(file)) {
                fragments.push(fragment.clone());
            } else if let Err(problem) = damage(fragment.row_map(&draft.control))? {
                // To keep them all would bring deleted rows back.
                let rows = fragment.live_rows();
                self.done
                    .steps
                    .push(format!("drop {rows} row(s), as the record of which are alive is lost: {problem}"));
            } else {
                let files = fragment.files().iter().map(|file| self.file(draft, fragment, file));
                let files = files.collect::<Result<Vec<_>>>()?;
                fragments.push(fragment.with_files(files.into_iter().flatten().collect()));
            }
        }
        draft.edit().fragments = fragments.into_iter().collect();
        self.done.lost_rows = before - draft.fragments.live_rows() + self.lost.len();
        if self.writes {
            draft.delete(self.lost)?;
        }
        Ok(self.done)
    }

    /// A whole file in the place of `file`. `None` if nothing is left of it.
    fn file(&mut self, draft: &Draft, fragment: &Arc<Fragment>, file: &DataFile) -> Result<Option<DataFile>> {
        let mut needed = file.blobs.iter().map(|used| &used.file).chain([&file.file]);
        let Some(damaged) = needed.find(|file| self.survey.is_damaged(file)) else {
            return Ok(Some(file.clone()));
        };
        let places = (0..draft.field_ids.len()).filter(|&at| file.fields.contains(&draft.field_ids[at].0));
        let columns = Columns::of(draft, places);
        let reader = SalvageReader::new(draft, self.survey, fragment, &columns)?;
        let mut writer = None;
        let mut write = |rows: RecordBatch, ids: &[u64]| {
            if !self.writes {
                return Ok(());
            }
            let writer = match &mut writer {
                Some(writer) => writer,
                none => none.insert(ColumnWriter::copying(
                    &draft.store,
                    &columns,
                    fragment,
                    reader.blobs(),
                    &draft.control,
                )?),
            };
            writer.write(&rows, ids)
        };
        let mut lost = RoaringTreemap::new();
        let live = fragment.live_ids(&draft.control)?;
        let mut live = live.iter().peekable();
        while live.peek().is_some() {
            reader.read(&live.by_ref().take(TRIED_ROWS).collect::<Vec<_>>(), &mut write, &mut lost)?;
        }
        let names: Vec<_> =
            columns.schema.fields().iter().map(|field| format!("{:?}", field.name())).collect();
        self.done.steps.push(match lost.len() {
            0 => format!("write {} again, with all its rows", damaged.path()),
            lost => format!(
                "drop {lost} of the {} row(s) in {}, which holds the columns {}",
                fragment.live_rows(),
                damaged.path(),
                names.join(", ")
            ),
        });
        self.lost |= lost;
        let written = writer.map(|writer| writer.finish(&draft.store, fragment.rows())).transpose()?;
        Ok(written.map(|written| written.files()[0].clone()))
    }
}

/// Reads some columns of one fragment's rows from wherever they are whole.
struct SalvageReader<'a> {
    /// The fragment itself, and then older ones that hold its rows in other files.
    sources: Vec<Arc<Snapshot>>,
    columns: &'a Columns,
    /// The blob files of the sources that are damaged.
    damaged_blobs: Vec<FileRef>,
    control: &'a Control,
}

impl<'a> SalvageReader<'a> {
    fn new(
        draft: &'a Draft,
        survey: &DamageSurvey,
        fragment: &Arc<Fragment>,
        columns: &'a Columns,
    ) -> Result<Self> {
        let mut sources = Vec::new();
        let mut tried = HashSet::new();
        let mut add = |fragments: &[Arc<Fragment>]| {
            let mut usable = Vec::new();
            for fragment in fragments {
                let file_of = |&id: &FieldId| fragment.locate(id).map(|(at, _)| fragment.files()[at].file);
                let files: Vec<_> = columns.ids.iter().map(file_of).collect();
                // Otherwise each of its rows would be tried in vain.
                let opens = || columns.ids.iter().try_for_each(|&id| fragment.column(id).map(drop));
                if tried.insert((fragment.span(), files)) && damage(opens())?.is_ok() {
                    usable.push(fragment.clone());
                }
            }
            if !usable.is_empty() {
                let source = Snapshot { fragments: usable.into_iter().collect(), ..Snapshot::clone(draft) };
                sources.push(Arc::new(source).with_blob_pointers());
            }
            Ok::<_, Error>(())
        };
        add(std::slice::from_ref(fragment))?;
        let mut older = survey.loaded.clone();
        for &version in &survey.older {
            older = older.at_version(version)?;
            if columns.ids.iter().all(|id| older.field_ids.contains(id)) {
                add(&older.fragments[older.fragments.overlapping(fragment.span())])?;
            }
        }
        let fragments = sources.iter().flat_map(|source| source.fragments.iter());
        let blobs = fragments.flat_map(|fragment| fragment.blob_uses()).map(|used| used.file);
        let damaged_blobs = blobs.filter(|file| survey.is_damaged(file)).collect();
        Ok(Self { sources, columns, damaged_blobs, control: &draft.control })
    }

    fn blobs(&self) -> BlobSources {
        let fragments: Vec<_> =
            self.sources.iter().flat_map(|source| source.fragments.iter().cloned()).collect();
        BlobSources::of(&fragments).emptying(&self.damaged_blobs.iter().map(FileRef::id).collect())
    }

    /// Gives `found` the rows with these ascending `ids`, in order, and bisects for those that are `lost`.
    fn read(
        &self,
        ids: &[u64],
        found: &mut dyn FnMut(RecordBatch, &[u64]) -> Result<()>,
        lost: &mut RoaringTreemap,
    ) -> Result<()> {
        self.control.check()?;
        let mut is_held = false;
        for source in &self.sources {
            if source.fragments.overlapping(ids[0]..ids[ids.len() - 1] + 1).is_empty() {
                continue;
            }
            is_held = true;
            match damage(self.read_from(source, ids)) {
                Ok(Ok(rows)) => return found(rows, ids),
                Ok(Err(_)) => {}
                Err(error) if error.is(Reason::TooManyRows) && ids.len() > 1 => break,
                Err(error) => return Err(error),
            }
        }
        if ids.len() == 1 || !is_held {
            lost.extend(ids);
            return Ok(());
        }
        let (first, second) = ids.split_at(ids.len() / 2);
        self.read(first, found, lost)?;
        self.read(second, found, lost)
    }

    fn read_from(&self, source: &Arc<Snapshot>, ids: &[u64]) -> Result<RecordBatch> {
        let control = if ids.len() > 1 { self.control.within(BATCH_BYTES) } else { self.control.clone() };
        let rows = reread_ids(source, &self.columns.paths(), ids, &control)?;
        let blob_columns = rows.columns().iter().filter(|column| is_pointers(column));
        for pointer in blob_columns.flat_map(|column| pointers(column)).flatten() {
            if let Some(file) = self.damaged_blobs.iter().find(|file| file.id() == pointer.file) {
                let mut value =
                    BlobReader::new(pointer, |_| source.store.open(file).map(Arc::new), self.control)?;
                io::copy(&mut value, &mut io::sink())?;
            }
        }
        Ok(rows)
    }
}
