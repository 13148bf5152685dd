//! Measures the recall that searches reach, against exact search.

use super::plan::VectorPlan;
use super::{Queries, Search};
use crate::base::{ColumnPath, Error, Result};
use crate::filter::Filter;
use crate::index::Column;
use crate::index::vector::{Neighbor, Vectors, check_type, first_dimension, flatten};
use crate::table::{Table, table_column};

/// The rows that are drawn as queries. They give the recall of a top 10 to within about 0.005.
const SAMPLED_QUERIES: usize = 500;
/// A large k has less noise in each query, and needs no more neighbours than this in all.
const SAMPLED_NEIGHBORS: usize = 1 << 20;
const FEWEST_QUERIES: usize = 20;
/// The most batches of rows that are drawn, where few rows have a vector.
const MOST_DRAWS: usize = 256;

impl Table {
    /// Starts measuring the recall that [`search`](Self::search) reaches on `column`.
    ///
    /// ```no_run
    /// # let table = pilum::Table::open("scenes")?;
    /// let reached = table.measure_recall("embedding").k(100).recall(0.99).run()?;
    /// # Ok::<(), pilum::Error>(())
    /// ```
    pub fn measure_recall(&self, column: impl Into<ColumnPath>) -> MeasureRecall {
        MeasureRecall { search: self.search(column, Vec::new()), queries: None }
    }
}

/// A measurement of recall, made by [`Table::measure_recall`].
#[derive(Debug, Clone)]
#[must_use = "a measurement does nothing until it is run"]
pub struct MeasureRecall {
    search: Search,
    queries: Option<Queries>,
}

impl MeasureRecall {
    /// The queries to try. By default they are random rows, each of which is left out of its own result.
    pub fn queries(self, queries: impl Into<Queries>) -> Self {
        Self { queries: Some(queries.into()), ..self }
    }

    /// As [`Search::k`].
    pub fn k(self, k: usize) -> Self {
        Self { search: self.search.k(k), ..self }
    }

    /// The target that the searches are given, as [`Search::recall`].
    pub fn recall(self, recall: f32) -> Self {
        Self { search: self.search.recall(recall), ..self }
    }

    /// As [`Search::filter`].
    pub fn filter(self, filter: impl Into<Filter>) -> Self {
        Self { search: self.search.filter(filter), ..self }
    }

    /// Cancels or profiles the measurement through `control`.
    pub fn control(self, control: crate::base::Control) -> Self {
        Self { search: self.search.control(control), ..self }
    }

    /// The mean share of each query's true nearest rows that is found. A row that ties with the last counts.
    ///
    /// # Errors
    ///
    /// Fails as a search would, and if there are no queries or no row is eligible.
    pub fn run(&self) -> Result<f64> {
        let k = self.search.request.k;
        if k == 0 {
            return Err(Error::invalid("k must be at least 1 to measure a recall"));
        }
        let (queries, own_ids) = match self.queries.clone() {
            Some(queries) => (queries, Vec::new()),
            None => sample(&self.search)?,
        };
        let depth = if own_ids.is_empty() { k } else { k.saturating_add(1) };
        let search = self.search.with_queries(queries).k(depth).prepared()?.into_owned();
        let truths = neighbors(&search.clone().recall(1.0))?;
        let recall = |(number, (query, mut truth)): (usize, (&[f32], Vec<Neighbor>))| {
            // Each goes alone, since a batch may be quicker to search exactly.
            let mut found = neighbors(&search.with_queries(search.queries.with(&[query])))?.concat();
            for rows in [&mut found, &mut truth] {
                rows.retain(|row| Some(&row.id) != own_ids.get(number));
                rows.truncate(k);
            }
            Ok((!truth.is_empty()).then(|| f64::from(Neighbor::recall(&found, &truth))))
        };
        let context = search.request.snapshot.store.context();
        let recalls = context.map(search.queries.iter().zip(truths).enumerate(), recall)?;
        let recalls: Vec<_> = recalls.into_iter().flatten().collect();
        if recalls.is_empty() {
            return Err(Error::invalid("there is no recall to measure: no query has a row to find"));
        }
        Ok(recalls.iter().sum::<f64>() / recalls.len() as f64)
    }
}

fn neighbors(search: &Search) -> Result<Vec<Vec<Neighbor>>> {
    VectorPlan::whole(search)?.neighbors()
}

/// The vectors of random rows that can be queries, and those rows' ids.
fn sample(search: &Search) -> Result<(Queries, Vec<u64>)> {
    let snapshot = &search.request.snapshot;
    let control = &search.request.control;
    let column = table_column(snapshot, &search.column, 0..snapshot.next_row_id, control)?;
    let (vectors, is_multi) = search.vectors()?;
    let metric = search.metric_given(search.index()?, &vectors);
    check_type(&vectors, metric).map_err(|error| error.at(&search.column))?;
    // Each exact search of multivectors is a pass of its own.
    let most = if is_multi { SAMPLED_QUERIES / 10 } else { SAMPLED_QUERIES };
    let wanted = (SAMPLED_NEIGHBORS / search.request.k).clamp(FEWEST_QUERIES, most);
    let mut rng = fastrand::Rng::with_seed(0);
    let mut dimension = None;
    let mut values = Vec::new();
    let mut own_ids = Vec::new();
    for _ in 0..MOST_DRAWS {
        if own_ids.len() == wanted || column.rows() == 0 {
            break;
        }
        let draw = |_| snapshot.id_at(rng.u64(..column.rows()), control);
        let ids = (0..wanted).map(draw).collect::<Result<Vec<_>>>()?;
        let array = column.take(&ids)?;
        let draws = Vec::from_iter(0..ids.len() as u64);
        let (draws, array) = if is_multi { flatten(&array, &draws)? } else { (draws, array) };
        dimension = dimension.or(first_dimension(&array, metric)?);
        let Some(dimension) = dimension else { continue };
        let vectors = Vectors::read(&array, dimension, metric).map_err(|error| error.at(&search.column))?;
        let mut rest = &vectors.values[..];
        for own in vectors.ids(&draws).chunk_by(|a, b| a == b) {
            let query = rest.split_off(..own.len() * dimension).unwrap_or_default();
            if own_ids.len() < wanted && Queries::matrix(query, dimension).check(metric).is_ok() {
                values.push(query.to_vec());
                own_ids.push(ids[own[0] as usize]);
            }
        }
    }
    match dimension {
        Some(dimension) if !own_ids.is_empty() => {
            Ok((Queries::of_rows(&values, dimension, is_multi, metric), own_ids))
        }
        _ => Err(Error::invalid(format!("found no vector in {} to use as a query", search.column))),
    }
}
