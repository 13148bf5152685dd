//! Turns a manifest's entries into a snapshot, checking them, and a snapshot's changes into entries.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};
use bytes::Bytes;
use prost::Message;

use super::deletions::{DeletionLayer, Deletions};
use super::fragment::{Fragment, FragmentRecord, are_distinct};
use super::index_entry::{IndexEntry, SegmentEntry};
use super::snapshot::Snapshot;
use crate::base::{Error, FieldId, Result, decode};
use crate::filter::Expr;
use crate::index::Index;
use crate::io::FileRef;
use crate::table::manifest::{EntryKind, Manifest, ManifestLayer};

#[derive(Clone, PartialEq, Message)]
pub(crate) struct SchemaRecord {
    #[prost(bytes = "bytes", tag = "1")]
    schema: Bytes,
    #[prost(uint32, repeated, tag = "2")]
    field_ids: Vec<u32>,
    /// Empty if they are the field ids.
    #[prost(uint32, repeated, tag = "3")]
    origins: Vec<u32>,
}

impl SchemaRecord {
    pub fn new(schema: &Schema, field_ids: &[FieldId], origins: &[FieldId]) -> Self {
        Self {
            schema: crate::file::encode_schema(schema).into(),
            field_ids: field_ids.iter().map(|id| id.0).collect(),
            origins: if origins == field_ids { Vec::new() } else { origins.iter().map(|id| id.0).collect() },
        }
    }

    /// One for each column, once it has been parsed.
    pub fn origins(&self) -> Vec<FieldId> {
        (if self.origins.is_empty() { &self.field_ids } else { &self.origins })
            .iter()
            .copied()
            .map(FieldId)
            .collect()
    }

    pub fn parse(&self) -> Result<(SchemaRef, Vec<FieldId>)> {
        let schema = crate::file::decode_schema(&self.schema)?;
        let is_sound = |ids: &[u32]| are_distinct(ids) && schema.fields().len() == ids.len();
        ensure(
            is_sound(&self.field_ids) && (self.origins.is_empty() || is_sound(&self.origins)),
            "field ids",
        )?;
        Ok((schema, self.field_ids.iter().copied().map(FieldId).collect()))
    }
}

#[derive(PartialEq, Message)]
struct IndexRecord {
    #[prost(fixed64, tag = "1")]
    id: u64,
    #[prost(uint32, tag = "2")]
    field: u32,
    #[prost(string, repeated, tag = "3")]
    children: Vec<String>,
    #[prost(bytes = "bytes", tag = "4")]
    index: Bytes,
    #[prost(bool, tag = "5")]
    unique: bool,
    #[prost(uint64, optional, tag = "6")]
    segment_rows: Option<u64>,
    #[prost(bytes = "vec", optional, tag = "7")]
    expression: Option<Vec<u8>>,
}

#[derive(PartialEq, Message)]
struct SegmentRecord {
    #[prost(fixed64, tag = "1")]
    index: u64,
    #[prost(uint64, tag = "2")]
    start: u64,
    #[prost(uint64, tag = "3")]
    end: u64,
    #[prost(uint64, tag = "4")]
    rows: u64,
    #[prost(message, required, tag = "5")]
    file: FileRef,
    #[prost(message, optional, tag = "6")]
    model: Option<FileRef>,
}

fn ensure(holds: bool, what: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::corrupt(format!("the manifest has impossible {what}"))) }
}

impl Snapshot {
    /// The version that `manifest` describes. Files that this snapshot has open stay open in it.
    pub(super) fn decode(&self, manifest: Arc<Manifest>) -> Result<Self> {
        let key = EntryKind::Schema.key(&[]);
        let (schema, field_ids, origins) = match manifest.get(&key) {
            None => return Err(Error::corrupt("the manifest has no schema")),
            same if same == self.manifest.get(&key) => {
                (self.schema.clone(), self.field_ids.clone(), self.origins.clone())
            }
            Some(record) => {
                let record = decode::<SchemaRecord>(record.clone())?;
                let (schema, field_ids) = record.parse()?;
                let origins = field_ids
                    .iter()
                    .copied()
                    .zip(record.origins())
                    .filter(|(id, origin)| id != origin)
                    .collect();
                (schema, field_ids, origins)
            }
        };
        ensure(field_ids.iter().all(|id| id.0 < manifest.root.next_field_id), "field ids")?;
        Ok(Self {
            store: self.store.clone(),
            version: manifest.root.version,
            fragments: self.decode_fragments(&manifest)?.into_iter().collect(),
            indexes: self.decode_indexes(&manifest, &field_ids)?,
            categories: self.categories.decode(&manifest, &schema, &field_ids),
            schema,
            field_ids,
            origins,
            next_row_id: manifest.root.next_row_id,
            manifest,
            view_id: None,
            reads: Default::default(),
        })
    }

    fn decode_fragments(&self, manifest: &Manifest) -> Result<Vec<Arc<Fragment>>> {
        let mut deletions = manifest.entries(EntryKind::Deletions).peekable();
        let mut end = 0;
        let decode = |(key, value): (&[u8], &Bytes)| {
            let record = decode::<FragmentRecord>(value.clone())?;
            let mut layers = Vec::new();
            while let Ok(number) = u8::try_from(layers.len())
                && let Some((_, layer)) =
                    deletions.next_if(|(of, _)| *of == layer_key(record.first_id, number))
            {
                layers.push(decode::<DeletionLayer>(layer.clone())?);
            }
            let deleted = Deletions::new(layers);
            record.check()?;
            ensure(key == record.first_id.to_be_bytes() && end <= record.first_id, "fragments")?;
            ensure(deleted.count() < record.rows, "deletions")?;
            end = record.first_id + record.span;
            Ok(match self.fragments.starting_at(record.first_id).filter(|known| *known.record() == record) {
                Some(known) if known.deletions == deleted => known.clone(),
                Some(known) => known.with_deletions(deleted),
                None => Fragment::new(&self.store, record).with_deletions(deleted),
            })
        };
        let fragments = manifest.entries(EntryKind::Fragment).map(decode).collect::<Result<_>>()?;
        ensure(end <= manifest.root.next_row_id && deletions.next().is_none(), "fragments")?;
        Ok(fragments)
    }

    fn decode_indexes(&self, manifest: &Manifest, field_ids: &[FieldId]) -> Result<Vec<IndexEntry>> {
        let mut indexes = Vec::new();
        for (key, value) in manifest.entries(EntryKind::Index) {
            let IndexRecord { id, field, children, index, unique, segment_rows, expression } =
                decode::<IndexRecord>(value.clone())?;
            let field = FieldId(field);
            let index = Index::from_bytes(&index)?;
            ensure(
                key == id.to_be_bytes() && field_ids.contains(&field) && segment_rows != Some(0),
                "indexes",
            )?;
            indexes.push(IndexEntry {
                id,
                field,
                children,
                expression: expression
                    .map(|bytes| Expr::from_bytes(&bytes).map_err(Error::corrupt))
                    .transpose()?,
                index,
                unique,
                segment_rows,
                segments: Vec::new(),
            });
        }
        let known: HashMap<_, _> = self.segments().map(|(_, segment)| (segment.file, segment)).collect();
        for (key, value) in manifest.entries(EntryKind::Segment) {
            let SegmentRecord { index, start, end, rows, file, model } =
                decode::<SegmentRecord>(value.clone())?;
            let Ok(at) = indexes.binary_search_by_key(&index, |entry| entry.id) else {
                return Err(Error::corrupt("the manifest has a segment of no index"));
            };
            let segments = &mut indexes[at].segments;
            let in_order = segments.last().is_none_or(|last| last.ids.end <= start);
            let in_range = start < end && end <= manifest.root.next_row_id && rows <= end - start;
            ensure(key == segment_key(index, start) && in_order && in_range, "index segments")?;
            let segment = SegmentEntry::new(start..end, rows, file, model);
            segments.push(
                known.get(&file).copied().filter(|known| **known == segment).cloned().unwrap_or(segment),
            );
        }
        Ok(indexes)
    }

    /// The entries that turn `base` into this snapshot.
    pub(crate) fn edits_since(&self, base: &Self) -> ManifestLayer {
        let mut edits = self.categories.edits_since(&base.categories);
        if self.field_ids != base.field_ids || self.schema != base.schema {
            let record = SchemaRecord::new(&self.schema, &self.field_ids, &self.origins_of(&self.field_ids));
            edits.insert(EntryKind::Schema.key(&[]), value(&record));
        }
        let key = |fragment: &Fragment| EntryKind::Fragment.key(&fragment.span().start.to_be_bytes());
        let none = Deletions::default();
        for gone in base.fragments.iter().filter(|old| self.fragments.starting_at(old.span().start).is_none())
        {
            edits.insert(key(gone), None);
            edits.extend(layer_edits(gone.span().start, &gone.deletions, &none));
        }
        for new in self.fragments.iter() {
            let old = base.fragments.starting_at(new.span().start);
            if old.is_some_and(|old| Arc::ptr_eq(old, new)) {
                continue;
            }
            if old.is_none_or(|old| !Arc::ptr_eq(&old.stored, &new.stored) && old.record() != new.record()) {
                edits.insert(key(new), value(new.record()));
            }
            edits.extend(layer_edits(
                new.span().start,
                old.map_or(&none, |old| &old.deletions),
                &new.deletions,
            ));
        }
        if self.indexes != base.indexes {
            let old = base.index_entries();
            let new = self.index_entries();
            edits.extend(old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), None)));
            edits.extend(new.into_iter().filter(|(key, value)| old.get(key) != Some(value)));
        }
        edits
    }

    fn index_entries(&self) -> ManifestLayer {
        let indexes = self.indexes.iter().map(|entry| {
            let IndexEntry { id, unique, segment_rows, .. } = *entry;
            let expression = entry.expression.as_ref().map(Expr::to_bytes);
            let field = entry.field.0;
            let children = entry.children.clone();
            let index = entry.index.to_bytes().into();
            (
                EntryKind::Index.key(&id.to_be_bytes()),
                value(&IndexRecord { id, field, children, index, unique, segment_rows, expression }),
            )
        });
        let segments = self.segments().map(|(index, segment)| {
            let (&SegmentEntry { rows, file, model, .. }, start, end) =
                (segment, segment.ids.start, segment.ids.end);
            (
                EntryKind::Segment.key(&segment_key(index, start)),
                value(&SegmentRecord { index, start, end, rows, file, model }),
            )
        });
        indexes.chain(segments).collect()
    }
}

/// The first layer has its fragment's own key, as the only one has in format version 1.
fn layer_key(first_id: u64, number: u8) -> Vec<u8> {
    first_id.to_be_bytes().into_iter().chain((number > 0).then_some(number)).collect()
}

/// The entries that turn the `old` deletions of the fragment at `first_id` into the `new`.
fn layer_edits(
    first_id: u64,
    old: &Deletions,
    new: &Deletions,
) -> impl Iterator<Item = (Bytes, Option<Bytes>)> {
    (old.shared_layers(new)..old.layers().len().max(new.layers().len())).map(move |number| {
        (
            EntryKind::Deletions.key(&layer_key(first_id, number as u8)),
            new.layers().get(number).and_then(value),
        )
    })
}

fn segment_key(index: u64, start: u64) -> [u8; 16] {
    (u128::from(index) << 64 | u128::from(start)).to_be_bytes()
}

fn value(record: &impl Message) -> Option<Bytes> {
    Some(record.encode_to_vec().into())
}
