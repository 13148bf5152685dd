//! Trains a model on a sample: sizes it, fits it to most of the sample, and calibrates it on the rest.

use std::sync::Arc;

use super::codec::VectorCodec;
use super::estimator::table_variance;
use super::kmeans::{self, Points};
use super::model::{Model, ModelFooter};
use super::options::MAX_PARTITIONS;
use super::product::ProductCodec;
use super::segment::SegmentFooter;
use super::space::{Space, WILD, is_searchable};
use super::tree::CentroidTree;
use super::trial::try_out;
use super::{IvfPq, Quantizer};
use crate::base::{Control, Error, Result};
use crate::index::Column;
use crate::index::vector::{Flattened, Metric, Vectors, first_dimension, fixed_dimension};
use crate::io::{FileRef, Store};
use crate::kernel::vector::{WIDTH_STEP, distance};
use crate::runtime::Context;

/// Fewer vectors are searched exactly in no time.
const FEWEST_VECTORS: usize = 1000;
/// The vectors that are sampled for each partition, and the fewest that can train one.
const SAMPLED_PER_PARTITION: usize = 48;
const FEWEST_PER_PARTITION: usize = 12;
/// The most rows, values in them, and queries that calibrate a model.
const TRIAL_ROWS: usize = 32_000;
const TRIAL_VALUES: usize = 4 << 20;
const TRIAL_QUERIES: usize = 128;
/// The most residuals, and values in them, that train codebooks.
const CODEBOOK_ROWS: usize = 2048;
const CODEBOOK_VALUES: usize = 2 << 20;
/// Product codes take longer to make and to look up, so they must cut the variance of an estimate by this.
const PRODUCT_ADVANTAGE: f32 = 2.0;
/// The same for look-up tables that are made for each partition.
const LOCAL_ADVANTAGE: f32 = 4.0;

/// Balances the centroids that a query measures against the codes that it scans.
fn default_partitions(rows: u64) -> usize {
    ((rows / 128).min(5 * rows.isqrt()) as usize).clamp(1, MAX_PARTITIONS as usize)
}

/// An estimate's error falls with the length of the code, so narrow vectors get more bits a value.
fn default_bits(width: usize) -> f64 {
    match width {
        ..=32 => 4.0,
        33..=512 => 2.0,
        _ => 1.0,
    }
}

/// Writes a model trained on a sample of `column`. `None` if it has too few vectors to be worth indexing.
/// Once segments are built with it, it needs an [`audit`](super::audit()).
pub(crate) fn train(
    options: &IvfPq,
    column: &dyn Column,
    store: &Store,
    control: &Control,
) -> Result<Option<FileRef>> {
    options.check_ranges()?;
    let flattened = Flattened::of(column)?;
    let column = flattened.as_ref().map_or(column, |flattened| flattened);
    if column.rows() < FEWEST_VECTORS as u64 {
        return Ok(None);
    }
    let metric = options.metric();
    let context = store.context();
    let partitions =
        |rows: u64| options.partition_count.map_or(default_partitions(rows), |count| count as usize);
    let sample = column.sample(sample_size(column, metric, partitions(column.rows()), context)?)?;
    let Some(dimension) = first_dimension(&sample, metric)? else { return Ok(None) };
    let values = Vectors::read(&sample, dimension, metric)?.values;
    let mut vectors: Vec<_> =
        values.chunks_exact(dimension).filter(|vector| is_searchable(metric, vector)).collect();
    if vectors.len() < FEWEST_VECTORS {
        return Ok(None);
    }
    let rows = (column.rows() as f64 * vectors.len() as f64 / sample.len() as f64) as u64;
    let mut rng = fastrand::Rng::with_seed(0);
    rng.shuffle(&mut vectors);

    let (queries, rest) = vectors.split_at(TRIAL_QUERIES.min(vectors.len() / 6));
    let (trial, training) = rest.split_at(TRIAL_ROWS.min(TRIAL_VALUES / dimension).min(rest.len() / 3));
    let space = Space::fit(metric, &training[..255], &mut rng)?;
    let width = space.width();
    let bits = options.chosen_bits.unwrap_or(default_bits(width));
    let code_len = ((width as f64 * bits / 8.0).ceil() as usize).next_multiple_of(4);
    let codec =
        VectorCodec::rabitq(width, code_len).ok_or_else(|| Error::invalid("no code has that many bits"))?;
    let tree = partition(&space, training, partitions(rows), context, control)?;
    let mut model = Model::new(space, codec, tree);
    let count = CODEBOOK_ROWS.min(CODEBOOK_VALUES / width);
    let held_out = Residuals::of(&model, trial, count / 2, context)?;
    // A query for the dot product is far from every centroid, so its own tables would gain nothing.
    model.has_local_tables = metric != Metric::Dot
        && held_out.log_variance(&model.codec, true) + LOCAL_ADVANTAGE.ln()
            < held_out.log_variance(&model.codec, false);
    if options.chosen_quantizer != Some(Quantizer::RaBitQ) {
        let training = Residuals::of(&model, training, count, context)?;
        let product =
            ProductCodec::train(&training.values, &held_out.values, width, code_len, context, control)?;
        let product = VectorCodec::Product(product);
        let log_variance = |codec| held_out.log_variance(codec, model.has_local_tables);
        if options.chosen_quantizer.is_some()
            || log_variance(&product) + PRODUCT_ADVANTAGE.ln() < log_variance(&model.codec)
        {
            model.codec = product;
        }
    }
    let model = Arc::new(model);
    let (calibration, fit) = try_out(&model, trial, queries, context, control)?;
    let calibration = calibration.of_trial(trial.len() as f32 / rows as f32);
    model
        .write(
            &calibration,
            ModelFooter { rows, fit, is_of_multivectors: flattened.is_some(), ..ModelFooter::default() },
            store,
        )
        .map(Some)
}

/// The sample is held twice, as it is read and as points, and both must fit in the budget.
fn sample_size(column: &dyn Column, metric: Metric, partitions: usize, context: &Context) -> Result<usize> {
    let dimension = match fixed_dimension(column.data_type(), metric) {
        Some(dimension) => dimension,
        None => first_dimension(&column.sample(FEWEST_VECTORS)?, metric)?.unwrap_or(1024),
    };
    let affordable =
        context.memory() * 3 / 4 / (2 * size_of::<f32>() * dimension.next_multiple_of(WIDTH_STEP));
    let wanted = (partitions * SAMPLED_PER_PARTITION).max(32 * FEWEST_VECTORS);
    Ok(wanted.min(affordable).max(2 * FEWEST_VECTORS).min(column.rows() as usize))
}

/// The places of `vectors`. Wild ones would drag centroids after them, so they are put at the centre.
fn place(space: &Space, vectors: &[&[f32]], points: &mut [f32], context: &Context) -> Result<()> {
    const JOB_ROWS: usize = 1024;
    let width = space.width();
    let jobs = vectors.chunks(JOB_ROWS).zip(points.chunks_mut(JOB_ROWS * width));
    let place_some = |(vectors, points): (&[&[f32]], &mut [f32])| {
        let mut spare = vec![0.0; width];
        for (at, point) in points.chunks_exact_mut(width).enumerate() {
            if let Some(ahead) = vectors.get(at + 4) {
                ahead.iter().step_by(16).take(32).for_each(crate::kernel::prefetch);
            }
            if space.place_row(vectors[at], point, &mut spare).is_none() || distance::square(point) >= WILD {
                point.fill(0.0);
            }
        }
        Ok(())
    };
    context.map(jobs, place_some).map(drop)
}

fn partition(
    space: &Space,
    vectors: &[&[f32]],
    partitions: usize,
    context: &Context,
    control: &Control,
) -> Result<CentroidTree> {
    let width = space.width();
    let mut values = context.output::<f32>(vectors.len() * width);
    place(space, vectors, &mut values, context)?;
    let partitions = partitions.min(vectors.len() / FEWEST_PER_PARTITION);
    kmeans::train(Points { values: &values, width }, partitions, context, control)
}

/// Some rows' offsets from their centroids.
struct Residuals {
    values: Vec<f32>,
    centroids: Vec<f32>,
    width: usize,
}

impl Residuals {
    fn of(model: &Model, vectors: &[&[f32]], most: usize, context: &Context) -> Result<Self> {
        let vectors = &vectors[..most.min(vectors.len())];
        let width = model.space.width();
        let mut values = vec![0.0; vectors.len() * width];
        place(&model.space, vectors, &mut values, context)?;
        let assigned = model.tree.assign(&values);
        let mut centroids = Vec::new();
        model.tree.subtract_centroids(&mut values, &assigned, &mut centroids);
        Ok(Self { values, centroids, width })
    }

    /// The mean logarithm of the variance that a search would allow for these rows' estimates, from a query
    /// in the next partition. Short residuals count as much as long ones.
    fn log_variance(&self, codec: &VectorCodec, has_local_tables: bool) -> f32 {
        let count = self.values.len() / self.width;
        let encoded = codec.encode(&self.values, &self.centroids, &mut vec![0; count * codec.code_len()]);
        // A partition has the excess of the worst of its rows, of which there are over a hundred.
        let mut excesses: Vec<_> = encoded.iter().map(|row| row.excess).collect();
        let excess = *excesses.select_nth_unstable_by(count - 1 - count / 128, f32::total_cmp).1;
        let queries = self.centroids.chunks_exact(self.width).take(if has_local_tables { 0 } else { 16 });
        let of_tables = queries.map(|query| table_variance(&codec.tables(query))).sum::<f32>() / 16.0;
        let variances = encoded.iter().map(|row| {
            row.scale.powi(2)
                * (2.0 * row.square * (codec.variance() + codec.scale_variance() + excess) + of_tables)
        });
        variances.map(|variance| variance.max(f32::MIN_POSITIVE).ln()).sum::<f32>() / count as f32
    }
}

/// Whether the rows in `segments`, all built with `model`, have outgrown it or drifted from what it was
/// trained on, or the model is of version 1. Reads only footers.
pub(crate) fn needs_retraining(model: &FileRef, segments: &[&FileRef], store: &Store) -> Result<bool> {
    const GROWTH: f64 = 3.0;
    /// The typical squared distance to a centroid may grow by this, and a row's partition-mates by that.
    const RESIDUAL_GROWTH: f64 = 1.2;
    const CROWDING: f64 = 2.0;
    let trained = ModelFooter::of(&store.open(model)?)?;
    let mut rows = 0.0;
    let mut log_residuals = 0.0;
    let mut mates = 0.0;
    for segment in segments {
        let fit = SegmentFooter::of(&store.open(segment)?)?.fit;
        rows += fit.rows as f64;
        log_residuals += fit.log_residuals;
        mates += fit.pairs / (fit.rows as f64 - 1.0).max(1.0);
    }
    let trial_rows = trained.fit.rows as f64;
    Ok(trained.recall.is_none() && !trained.is_of_multivectors
        || rows > GROWTH * trained.rows as f64
        || log_residuals / rows > trained.fit.log_residuals / trial_rows + RESIDUAL_GROWTH.ln()
        || mates / rows > CROWDING * trained.fit.pairs / (trial_rows * (trial_rows - 1.0)))
}
