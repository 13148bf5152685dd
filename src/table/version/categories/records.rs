//! Lists of categories as manifest entries, and as they travel with staged files.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_schema::Schema;
use bytes::Bytes;
use prost::Message;

use super::new::NewCategories;
use super::{CategoryLists, ColumnCategories, TableCategories};
use crate::base::{FieldId, Result};
use crate::encoding::cursor::{Cursor, Put};
use crate::layout::nesting::{Categories, dictionaries};
use crate::table::manifest::{EntryKind, Manifest, ManifestLayer};

/// A list is cut into entries of about this size, so that extending it rewrites only its last.
const CHUNK_BYTES: usize = 2 << 10;

#[derive(Clone, PartialEq, Message)]
struct CategoryRecord {
    #[prost(string, repeated, tag = "1")]
    names: Vec<String>,
    /// Each as its length and its bytes.
    #[prost(bytes = "bytes", tag = "2")]
    values: Bytes,
    #[prost(bool, tag = "3")]
    is_too_long: bool,
}

impl CategoryRecord {
    /// A list as chunks of about `size` bytes; at least one.
    fn cut(names: &[String], list: Option<&Categories>, size: usize) -> Vec<Self> {
        let chunk = |values: Vec<u8>| Self {
            names: names.to_vec(),
            values: values.into(),
            is_too_long: list.is_none(),
        };
        let mut chunks = Vec::new();
        let mut values = Vec::new();
        for value in list.into_iter().flat_map(Categories::values) {
            if values.len() >= size {
                chunks.push(chunk(std::mem::replace(&mut values, Vec::with_capacity(2 * size))));
            }
            values.put_bytes(value);
        }
        chunks.push(chunk(values));
        chunks
    }

    fn read_into<'a>(&'a self, values: &mut Vec<&'a [u8]>) -> Result<()> {
        let mut cursor = Cursor::new(&self.values);
        while !cursor.rest().is_empty() {
            values.push(cursor.bytes()?);
        }
        Ok(())
    }
}

/// One column's entries: each key numbers a list, then a chunk of it.
pub(super) fn encode(lists: &CategoryLists) -> Vec<(Bytes, Bytes)> {
    let mut entries = Vec::new();
    for (number, (names, list)) in (0_u32..).zip(lists) {
        for (place, chunk) in (0_u32..).zip(CategoryRecord::cut(names, list.as_ref(), CHUNK_BYTES)) {
            let key = [number.to_be_bytes(), place.to_be_bytes()].concat();
            entries.push((key.into(), chunk.encode_to_vec().into()));
        }
    }
    entries
}

pub(super) fn decode(entries: &[(Bytes, Bytes)]) -> Result<CategoryLists> {
    let chunks = entries
        .iter()
        .map(|(_, entry)| crate::base::decode(entry.clone()))
        .collect::<Result<Vec<CategoryRecord>>>()?;
    let mut lists = CategoryLists::new();
    for list in chunks.chunk_by(|a, b| a.names == b.names) {
        let mut values = Vec::new();
        list.iter().try_for_each(|chunk| chunk.read_into(&mut values))?;
        lists.insert(list[0].names.clone(), (!list[0].is_too_long).then(|| values.into_iter().collect()));
    }
    Ok(lists)
}

/// Whether `edits` take away categories that `manifest` has. No file of the next version may then hold them.
pub(crate) fn erases_categories(manifest: &Manifest, edits: &ManifestLayer) -> bool {
    let values = |entry: &[u8]| CategoryRecord::decode(entry).unwrap_or_default().values;
    let of_categories = edits.iter().filter(|(key, _)| key.first() == Some(&(EntryKind::Categories as u8)));
    of_categories.into_iter().any(|(key, new)| {
        manifest
            .get(key)
            .is_some_and(|old| !new.as_ref().is_some_and(|new| values(new).starts_with(&values(old))))
    })
}

impl TableCategories {
    /// Those of the columns of `manifest`. The lists that these have decoded already are shared.
    pub(crate) fn decode(&self, manifest: &Manifest, schema: &Schema, ids: &[FieldId]) -> Self {
        let mut stored = BTreeMap::<_, Vec<_>>::new();
        for (key, value) in manifest.entries(EntryKind::Categories) {
            if let Some((id, rest)) = key.split_first_chunk() {
                let entries = stored.entry(FieldId(u32::from_be_bytes(*id))).or_default();
                entries.push((Bytes::copy_from_slice(rest), value.clone()));
            }
        }
        let listed = ids.iter().zip(schema.fields()).filter(|(_, field)| !dictionaries(field).is_empty());
        let column = |(&id, _): (&FieldId, _)| {
            let entries = stored.remove(&id).unwrap_or_default();
            let known = self.0.get(&id).filter(|known| !entries.is_empty() && known.entries == entries);
            (
                id,
                known
                    .cloned()
                    .unwrap_or_else(|| Arc::new(ColumnCategories { entries, ..Default::default() })),
            )
        };
        Self(Arc::new(listed.map(column).collect()))
    }

    /// The same, for a version whose rows will differ: lists that have yet to be worked out are not shared.
    pub(crate) fn for_draft(&self) -> Self {
        let mut categories = self.clone();
        for (&id, _) in self.0.iter().filter(|(_, one)| one.entries.is_empty() && one.lists.get().is_none()) {
            Arc::make_mut(&mut categories.0).insert(id, Arc::default());
        }
        categories
    }

    /// Forgets the columns that are not among `ids`.
    pub(crate) fn retain(&mut self, ids: &[FieldId]) {
        if !self.0.is_empty() {
            Arc::make_mut(&mut self.0).retain(|id, _| ids.contains(id));
        }
    }

    /// The entries that turn those of `base` into these.
    pub(crate) fn edits_since(&self, base: &Self) -> ManifestLayer {
        let entries = |ours: &Self, theirs: &Self| -> ManifestLayer {
            let differs = |(id, column): &(&FieldId, &Arc<_>)| {
                theirs.0.get(id).is_none_or(|other| !Arc::ptr_eq(column, other))
            };
            let keyed = ours.0.iter().filter(differs).flat_map(|(id, column)| {
                let key = |rest: &[u8]| EntryKind::Categories.key(&[&id.0.to_be_bytes(), rest].concat());
                column.entries.iter().map(move |(rest, value)| (key(rest), Some(value.clone())))
            });
            keyed.collect()
        };
        let old = entries(base, self);
        let mut edits = entries(self, base);
        for (key, value) in old {
            if edits.get(&key) == Some(&value) {
                edits.remove(&key);
            } else {
                edits.entry(key).or_insert(None);
            }
        }
        edits
    }
}

/// The categories that staged files bring to one dictionary.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct NotedRecord {
    #[prost(uint32, tag = "1")]
    column: u32,
    #[prost(bool, tag = "2")]
    in_order: bool,
    #[prost(message, required, tag = "3")]
    list: CategoryRecord,
}

impl NewCategories {
    pub fn to_records(&self) -> Vec<NotedRecord> {
        let record =
            |((column, names, in_order), list): (&super::new::InputDictionary, &Option<Categories>)| {
                let list = CategoryRecord::cut(names, list.as_ref(), usize::MAX).remove(0);
                NotedRecord { column: *column as u32, in_order: *in_order, list }
            };
        self.0.iter().map(record).collect()
    }

    pub fn add_records(&mut self, records: &[NotedRecord]) -> Result<()> {
        for NotedRecord { column, in_order, list } in records {
            let source = (*column as usize, list.names.clone(), *in_order);
            let mut values = Vec::new();
            list.read_into(&mut values)?;
            match self.0.entry(source).or_insert_with(|| Some(Categories::default())) {
                Some(known) if !list.is_too_long => known.add(values.into_iter(), *in_order),
                slot => *slot = None,
            }
        }
        Ok(())
    }
}
