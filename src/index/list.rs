//! The list of the kinds of index. A new kind implements [`IndexKind`] in its own module, and is added here.

use std::fmt;
use std::str::FromStr;

use super::IndexKind;
use super::bitmap::BitmapIndex;
use super::btree::BTreeIndex;
use super::full_text::FullText;
use super::ivf_pq::IvfPq;
use super::label_list::LabelListIndex;
use super::ngram::NgramIndex;
use crate::base::{Error, Result, place_of_name};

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
    /// For `LIKE`, `ILIKE` and `contains` on text.
    Ngram,
}

impl Index {
    /// A kind's place here is its stored tag.
    fn defaults() -> [Self; 6] {
        [
            Self::IvfPq(IvfPq::default()),
            Self::BTree,
            Self::Bitmap,
            Self::LabelList,
            Self::FullText(FullText::default()),
            Self::Ngram,
        ]
    }

    pub(crate) fn kind(&self) -> &dyn IndexKind {
        match self {
            Self::IvfPq(settings) => settings,
            Self::BTree => &BTreeIndex,
            Self::Bitmap => &BitmapIndex,
            Self::LabelList => &LabelListIndex,
            Self::FullText(settings) => settings,
            Self::Ngram => &NgramIndex,
        }
    }

    /// `"ivf_pq"`, `"btree"`, `"bitmap"`, `"label_list"`, `"full_text"` or `"ngram"`.
    pub fn name(&self) -> &'static str {
        self.kind().name()
    }

    /// The kind's tag, then its settings.
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let tag = Self::defaults().iter().position(|kind| kind.name() == self.name());
        [vec![tag.expect("every kind is listed") as u8], self.kind().settings()].concat()
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (&tag, settings) = bytes.split_first().ok_or_else(|| Error::corrupt("an index has no kind"))?;
        match Self::defaults().get(usize::from(tag)) {
            Some(index) => index.kind().with_settings(settings),
            None => Err(Error::unsupported(format!("an index is of a newer kind ({tag}); upgrade pilum"))),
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
        let kinds = Self::defaults();
        Ok(kinds[place_of_name(name, &kinds.each_ref().map(Self::name), "kind of index")?].clone())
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
