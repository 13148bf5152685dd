//! What training learns and every segment of an index shares, and the file that holds it.

use std::sync::Arc;

use prost::Message;

use super::TrainedIvfPq;
use super::calibration::Calibration;
use super::codec::VectorCodec;
use super::options::MAX_PARTITIONS;
use super::product::{ProductCodec, StoredProduct};
use super::segment::Fit;
use super::space::{Space, StoredSpace};
use super::tree::{CentroidTree, Centroids};
use crate::base::{Control, Error, FileId, Result, decode};
use crate::index::vector::Metric;
use crate::io::{Block, BlockFile, FileKind, FileRef, Store};

/// A trained vector index without its rows.
pub(crate) struct Model {
    /// Its file, once it has one.
    pub(crate) id: Option<FileId>,
    pub(super) space: Space,
    pub(super) codec: VectorCodec,
    /// Whether look-up tables are made for each partition, of the query's offset from its centroid. One set for
    /// all is quicker, but its rounding hides the rows of a cluster that is tiny beside its distance from the centre.
    pub(super) has_local_tables: bool,
    pub(super) tree: CentroidTree,
    /// The lift of each partition's centroid, and of each group's origin. Zeros but for the dot product.
    pub(super) centroid_lifts: Vec<f32>,
    pub(super) origin_lifts: Vec<f32>,
    /// For each partition, the lift that its rows' own are stored relative to.
    pub(super) base_lifts: Vec<f32>,
    pub(super) calibration: Calibration,
    recall: Option<f32>,
    /// Whether the keys that order its partitions can be compared with its rows' distances, by their ratio.
    pub(super) has_distances_as_keys: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct ModelFooter {
    #[prost(message, required, tag = "1")]
    pub model: Block,
    /// The vectors in the column when it was trained on.
    #[prost(uint64, tag = "2")]
    pub rows: u64,
    /// How well it fitted rows of that column which it had not seen.
    #[prost(message, required, tag = "3")]
    pub fit: Fit,
    /// What searches of its first segments reached. Version 1 has none.
    #[prost(float, optional, tag = "4")]
    pub recall: Option<f32>,
    /// Such a model has no audit, and so no recall.
    #[prost(bool, tag = "5")]
    pub is_of_multivectors: bool,
}

impl ModelFooter {
    pub fn of(file: &BlockFile) -> Result<Self> {
        decode(file.footer().clone()).map_err(|error| error.at_path(file.name()))
    }
}

#[derive(Clone, PartialEq, prost::Message)]
struct StoredModel {
    #[prost(message, required, tag = "1")]
    space: StoredSpace,
    /// Version 1 has this in place of `code_len`.
    #[prost(uint32, tag = "2")]
    bits: u32,
    #[prost(message, repeated, tag = "3")]
    groups: Vec<StoredGroup>,
    #[prost(message, required, tag = "6")]
    calibration: Calibration,
    #[prost(uint32, optional, tag = "7")]
    code_len: Option<u32>,
    #[prost(message, optional, tag = "8")]
    product: Option<StoredProduct>,
    #[prost(bool, tag = "9")]
    has_local_tables: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
struct StoredGroup {
    #[prost(float, repeated, tag = "1")]
    origin: Vec<f32>,
    #[prost(float, repeated, tag = "2")]
    steps: Vec<f32>,
    #[prost(bytes = "bytes", tag = "3")]
    centroids: bytes::Bytes,
    #[prost(float, repeated, tag = "4")]
    lifts: Vec<f32>,
}

/// The lifts of the centroids of `tree`, and of its origins.
fn lifts_of(tree: &CentroidTree, space: &Space) -> (Vec<f32>, Vec<f32>) {
    if space.metric != Metric::Dot {
        return (vec![0.0; tree.partitions()], vec![0.0; tree.groups.len()]);
    }
    let zero = space.zero();
    let mut spare = vec![0; zero.len()];
    let mut centroid = vec![0.0; zero.len()];
    let mut lifts = Vec::with_capacity(tree.partitions());
    for group in &tree.groups {
        for at in 0..group.len {
            group.get(at, &mut spare, &mut centroid);
            lifts.push(Metric::L2.score(&zero, &centroid) as f32);
        }
    }
    (lifts, tree.distances_to_origins(&zero))
}

impl Model {
    /// A model that is not yet calibrated.
    pub(super) fn new(mut space: Space, codec: VectorCodec, tree: CentroidTree) -> Self {
        let (centroid_lifts, origin_lifts) = lifts_of(&tree, &space);
        space.lengthen_queries(centroid_lifts.iter().copied().fold(0.0, f32::max).sqrt());
        Self {
            id: None,
            has_distances_as_keys: space.metric != Metric::Dot,
            space,
            codec,
            has_local_tables: false,
            tree,
            base_lifts: centroid_lifts.clone(),
            centroid_lifts,
            origin_lifts,
            calibration: Calibration::default(),
            recall: None,
        }
    }

    /// Reads a model file, or finds it in the cache.
    pub(crate) fn open(store: &Store, file: &FileRef, control: &Control) -> Result<Arc<Self>> {
        let file = store.open(file)?;
        file.cached(0, control, || {
            let ModelFooter { model: block, recall, .. } = ModelFooter::of(&file)?;
            let bytes = file.fetch(&[block.sealed_range()], control)?.block(block)?;
            let model = decode(bytes).and_then(Self::load);
            Ok((
                Self { id: Some(file.id()), recall, ..model.map_err(|error| error.at(file.name()))? },
                block.len as usize,
            ))
        })
    }

    fn load(stored: StoredModel) -> Result<Self> {
        let malformed = || Error::corrupt("a vector model's parts do not fit together");
        let space = Space::load(stored.space)?;
        let width = space.width();
        let mut groups = Vec::new();
        let mut lifts = Vec::new();
        for group in stored.groups {
            let len = group.steps.len();
            let has_its_parts =
                (group.origin.len(), group.lifts.len(), group.centroids.len()) == (width, len, len * width);
            if len == 0 || !has_its_parts || group.centroids.contains(&0x80) {
                return Err(malformed());
            }
            groups.push(Centroids::from_bytes(
                group.origin,
                bytemuck::cast_slice(&group.centroids),
                &group.steps,
            ));
            lifts.extend(group.lifts);
        }
        let code_len = stored.code_len.map_or(width * stored.bits as usize / 8, |len| len as usize);
        let is_whole =
            (1..=2 * MAX_PARTITIONS as usize).contains(&lifts.len()) && stored.calibration.is_whole();
        // Both quantisers have the same sizes of code.
        let mut codec = VectorCodec::rabitq(width, code_len).filter(|_| is_whole).ok_or_else(malformed)?;
        if let Some(product) = stored.product {
            codec = VectorCodec::Product(ProductCodec::load(product, width, code_len).ok_or_else(malformed)?);
        }
        let mut model = Self::new(space, codec, CentroidTree::new(groups));
        // Version 1 has no radii.
        model.has_distances_as_keys &= stored.code_len.is_some();
        let StoredModel { calibration, has_local_tables, .. } = stored;
        Ok(Self { calibration, has_local_tables, base_lifts: lifts, ..model })
    }

    /// Writes it with this `calibration`, and fills in the block of `footer`.
    pub(super) fn write(
        &self,
        calibration: &Calibration,
        footer: ModelFooter,
        store: &Store,
    ) -> Result<FileRef> {
        let group = |(group, &first): (&Centroids, &u32)| {
            let mut bytes = vec![0; group.len * self.space.width()];
            let rows = bytes.chunks_exact_mut(self.space.width()).enumerate();
            StoredGroup {
                origin: group.origin.clone(),
                steps: rows.map(|(at, bytes)| group.rounded.get(at, bytes)).collect(),
                centroids: bytemuck::cast_vec::<i8, u8>(bytes).into(),
                lifts: self.base_lifts[first as usize..][..group.len].to_vec(),
            }
        };
        let stored = StoredModel {
            space: self.space.stored.clone(),
            bits: 0,
            groups: self.tree.groups.iter().zip(&self.tree.starts).map(group).collect(),
            calibration: calibration.clone(),
            code_len: Some(self.code_len() as u32),
            has_local_tables: self.has_local_tables,
            product: match &self.codec {
                VectorCodec::RaBitQ { .. } => None,
                VectorCodec::Product(product) => Some(product.stored()),
            },
        };
        let mut writer = store.create(FileKind::Model)?;
        let model = writer.block(&stored.encode_to_vec())?;
        writer.finish(&ModelFooter { model, ..footer }.encode_to_vec())
    }

    pub(crate) fn metric(&self) -> Metric {
        self.space.metric
    }

    /// The values in each of its vectors.
    pub(crate) fn dimension(&self) -> usize {
        self.space.dimension()
    }

    pub(crate) fn partitions(&self) -> usize {
        self.tree.partitions()
    }

    pub(crate) fn describe(&self) -> TrainedIvfPq {
        TrainedIvfPq {
            partitions: self.partitions(),
            quantizer: self.codec.quantizer(),
            bits: (8 * self.code_len()) as f64 / self.space.width() as f64,
            recall: self.recall,
        }
    }

    /// The group of partitions nearest to `query`.
    pub(crate) fn group_of(&self, query: &[f32]) -> usize {
        self.tree.near_groups(&self.space.place_query(query).point, 1).0[0] as usize
    }

    /// The bytes in one row's code.
    pub(crate) fn code_len(&self) -> usize {
        self.codec.code_len()
    }
}
