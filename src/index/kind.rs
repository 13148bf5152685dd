//! The closed set of index kinds, and the calls that lead to each.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use arrow_schema::DataType;
use prost::Message;

use super::full_text::{self, FullText};
use super::ivf_pq::{self, IvfPq};
use super::{Column, bitmap, btree, label_list, vector};
use crate::base::{Control, Error, Result};
use crate::io::{FileRef, Store};

/// A kind of index, with its settings. Parses from its [`name`](Self::name), with default settings.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Index {
    /// For the nearest vectors.
    IvfPq(IvfPq),
    /// For equality and ranges on any ordered type.
    BTree,
    /// For columns with few distinct values.
    Bitmap,
    /// For `has_any` and `has_all` on lists.
    LabelList,
    /// For ranked word search.
    FullText(FullText),
}

impl Index {
    /// In the order of their stored tags.
    fn defaults() -> [Self; 5] {
        [
            Self::IvfPq(IvfPq::default()),
            Self::BTree,
            Self::Bitmap,
            Self::LabelList,
            Self::FullText(FullText::default()),
        ]
    }

    /// `"ivf_pq"`, `"btree"`, `"bitmap"`, `"label_list"` or `"full_text"`.
    pub fn name(&self) -> &'static str {
        ["ivf_pq", "btree", "bitmap", "label_list", "full_text"][usize::from(self.tag())]
    }

    fn tag(&self) -> u8 {
        match self {
            Self::IvfPq(_) => 0,
            Self::BTree => 1,
            Self::Bitmap => 2,
            Self::LabelList => 3,
            Self::FullText(_) => 4,
        }
    }

    /// The kind's tag, then its settings.
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let settings = match self {
            Self::IvfPq(settings) => settings.encode_to_vec(),
            Self::FullText(settings) => settings.encode_to_vec(),
            Self::BTree | Self::Bitmap | Self::LabelList => Vec::new(),
        };
        [&[self.tag()], &settings[..]].concat()
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (&tag, settings) = bytes.split_first().ok_or_else(|| Error::corrupt("an index has no kind"))?;
        match Self::defaults().into_iter().nth(tag.into()) {
            Some(Self::IvfPq(_)) => Ok(Self::IvfPq(IvfPq::decode(settings)?)),
            Some(Self::FullText(_)) => Ok(Self::FullText(FullText::decode(settings)?)),
            Some(plain) => Ok(plain),
            None => Err(Error::unsupported(format!("an index is of a newer kind ({tag}); upgrade pilum"))),
        }
    }

    /// Refuses a column type that this kind cannot index, and settings that are out of range.
    pub(crate) fn check_type(&self, data_type: &DataType) -> Result<()> {
        match self {
            Self::IvfPq(settings) => settings.check().and_then(|()| vector::check_type(data_type)),
            Self::BTree => btree::check_type(data_type),
            Self::Bitmap => bitmap::check_type(data_type),
            Self::LabelList => label_list::check_type(data_type),
            Self::FullText(_) => full_text::check_type(data_type),
        }
    }

    /// Whether segments can be built only once there is a model.
    pub(crate) fn needs_model(&self) -> bool {
        matches!(self, Self::IvfPq(_))
    }

    /// Writes the model that segments share, if this kind has one and `column` has enough rows for it.
    pub(crate) fn train(
        &self,
        column: &dyn Column,
        store: &Store,
        control: &Control,
    ) -> Result<Option<FileRef>> {
        match self {
            Self::IvfPq(settings) => ivf_pq::train(settings, column, store, control),
            _ => Ok(None),
        }
    }

    /// Writes `model` again, with what its first `segments` show of it. `column` spans their ids.
    pub(crate) fn audit(
        &self,
        model: &FileRef,
        segments: &[FileRef],
        column: &dyn Column,
        store: &Store,
        control: &Control,
    ) -> Result<FileRef> {
        match self {
            Self::IvfPq(_) => ivf_pq::audit(model, segments, column, store, control),
            _ => Ok(*model),
        }
    }

    /// Writes a segment over every row of `column`. `earlier` are segments with this model that cover
    /// some of its ids, ascending, and may spare reading those rows.
    pub(crate) fn build(
        &self,
        model: Option<&FileRef>,
        earlier: &[(Range<u64>, FileRef)],
        column: &dyn Column,
        store: &Store,
        control: &Control,
    ) -> Result<FileRef> {
        match self {
            Self::IvfPq(_) => ivf_pq::build(
                model.ok_or_else(|| Error::invalid("the index has no model"))?,
                earlier,
                column,
                store,
                control,
            ),
            Self::BTree => btree::build(column, store, control),
            Self::Bitmap => bitmap::build(column, store, control),
            Self::LabelList => label_list::build(column, store, control),
            Self::FullText(settings) => full_text::build(settings, column, store, control),
        }
    }
}

impl fmt::Display for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Index {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::defaults().into_iter().find(|index| index.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let known = Self::defaults().map(|index| index.name()).join(", ");
            Error::invalid(format!("unknown kind of index {name:?}; there are {known}"))
        })
    }
}

impl From<IvfPq> for Index {
    fn from(settings: IvfPq) -> Self {
        Self::IvfPq(settings)
    }
}

impl From<FullText> for Index {
    fn from(settings: FullText) -> Self {
        Self::FullText(settings)
    }
}
