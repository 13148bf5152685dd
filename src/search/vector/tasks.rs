//! A vector search as two rounds of tasks. The first estimates distances in each segment and measures
//! the rows that none covers. The second re-ranks the candidates that survive the merge.
//!
//! The merge prunes by a guess at the k-th distance. The last merge checks it, and searches again by itself
//! for any query where it was too low.

use std::ops::Range;

use prost::Message;

use super::Search;
use super::plan::{Outcome, Reranking, VectorPlan};
use super::queries::SentQueries;
use crate::base::{Control, Error, Result};
use crate::filter::Filter;
use crate::index::ivf_pq::{SentShortlist, Shortlist, VectorQuery, rerank};
use crate::index::vector::{Metric, Neighbor};
use crate::search::hits::{Best, Hit};
use crate::search::task::{Round, SearchTask, TaskKind, TaskOutput};
use crate::table::Table;

/// The values of the vectors that one task searches exactly.
const EXACT_TASK_VALUES: u64 = 1 << 28;

#[derive(Clone, PartialEq, prost::Message)]
pub(in crate::search) struct VectorTask {
    #[prost(string, repeated, tag = "1")]
    column: Vec<String>,
    #[prost(message, required, tag = "2")]
    queries: SentQueries,
    #[prost(uint64, tag = "3")]
    k: u64,
    #[prost(uint32, tag = "4")]
    metric: u32,
    #[prost(float, tag = "5")]
    recall: f32,
    #[prost(float, tag = "6")]
    max_distance: f32,
    #[prost(uint64, optional, tag = "7")]
    probes: Option<u64>,
    #[prost(uint64, optional, tag = "8")]
    refine: Option<u64>,
    #[prost(bytes, optional, tag = "9")]
    prefilter: Option<Vec<u8>>,
    /// The range of ids to search. In the second round it is empty, and starts where it did.
    #[prost(uint64, tag = "10")]
    first_id: u64,
    #[prost(uint64, tag = "11")]
    end_id: u64,
    /// In the second round, what to re-rank.
    #[prost(message, optional, tag = "12")]
    found: Option<VectorOutput>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct VectorOutput {
    #[prost(message, repeated, tag = "1")]
    queries: Vec<FoundRecord>,
    /// That of the task.
    #[prost(uint64, tag = "2")]
    first_id: u64,
}

/// One query's rows whose scores are known, and those whose are only estimated.
#[derive(Clone, PartialEq, prost::Message)]
struct FoundRecord {
    #[prost(fixed64, repeated, tag = "1")]
    ids: Vec<u64>,
    #[prost(double, repeated, tag = "6")]
    scores: Vec<f64>,
    #[prost(message, required, tag = "7")]
    shortlist: SentShortlist,
}

impl From<Outcome> for FoundRecord {
    fn from(Outcome { neighbors, shortlist }: Outcome) -> Self {
        let (ids, scores) = neighbors.iter().map(|row| (row.id, row.score)).unzip();
        Self { ids, scores, shortlist: shortlist.into() }
    }
}

impl From<FoundRecord> for Outcome {
    fn from(FoundRecord { ids, scores, shortlist }: FoundRecord) -> Self {
        let neighbors = ids.into_iter().zip(scores).map(|(id, score)| Neighbor { id, score }).collect();
        Self { neighbors, shortlist: shortlist.into() }
    }
}

impl VectorTask {
    fn new(plan: &VectorPlan, ids: Range<u64>, found: Option<VectorOutput>) -> Self {
        let search = plan.search;
        Self {
            column: search.column.names().to_vec(),
            queries: SentQueries::new(search.queries.clone()),
            k: search.request.k as u64,
            metric: plan.metric as u32,
            recall: search.recall,
            max_distance: search.max_distance,
            probes: search.probes.map(|probes| probes as u64),
            refine: search.refine.map(|factor| factor as u64),
            prefilter: search.request.prefilter().map(Filter::to_bytes),
            first_id: ids.start,
            end_id: ids.end,
            found,
        }
    }

    fn search(&self, table: &Table, control: &Control) -> Result<Search> {
        let search = table.search(self.column.clone(), self.queries.clone().received());
        let mut search =
            search.k(self.k as usize).metric(Metric::from_tag(self.metric)?).control(control.clone());
        search.request.filter = self.prefilter.as_deref().map(Filter::from_bytes).transpose()?;
        let [probes, refine] = [self.probes, self.refine].map(|count| count.map(|count| count as usize));
        Ok(Search { recall: self.recall, max_distance: self.max_distance, probes, refine, ..search })
    }
}

pub(super) fn first_round(search: &Search) -> Result<Vec<SearchTask>> {
    let snapshot = &search.request.snapshot;
    let plan = VectorPlan::whole(search)?;
    search.request.prefilter().map_or(Ok(()), |filter| filter.check(&snapshot.schema))?;
    let mut ranges: Vec<_> = plan.segments().iter().map(|segment| segment.ids.clone()).collect();
    for ids in &plan.uncovered {
        let parts = snapshot.split(
            ids.clone(),
            EXACT_TASK_VALUES / plan.column.row_floats as u64 + 1,
            plan.control(),
        )?;
        ranges.extend(parts.into_iter().map(|(ids, _)| ids));
    }
    if ranges.is_empty() {
        ranges.push(0..0);
    }
    let tasks: Vec<_> = ranges.into_iter().map(|ids| VectorTask::new(&plan, ids, None)).collect();
    Ok(SearchTask::round(snapshot, TaskKind::EstimateDistances, &tasks, |task| task.first_id))
}

/// Does one task of either round, and returns the body of its output.
pub(in crate::search) fn run_task(task: VectorTask, table: &Table, control: &Control) -> Result<Vec<u8>> {
    let search = task.search(table, control)?;
    let search = search.prepared()?;
    let plan = VectorPlan::new(&search, task.first_id..task.end_id.max(task.first_id))?;
    let queries = match task.found {
        None => plan.run(Reranking::Later)?.into_iter().map(FoundRecord::from).collect(),
        Some(found) => {
            let measure = |(vector, found): (_, FoundRecord)| {
                let Outcome { neighbors, shortlist } = found.into();
                let mut batch = [VectorQuery { shortlist, ..VectorQuery::new(vector, plan.no_hits()) }];
                batch[0].nearest.extend(neighbors);
                rerank(&mut batch, &plan.goal(), &plan, control)?;
                let [VectorQuery { nearest, shortlist, .. }] = batch;
                Ok(Outcome { neighbors: nearest.finish(), shortlist }.into())
            };
            plan.snapshot().store.context().map(search.queries.iter().zip(found.queries), measure)?
        }
    };
    Ok(VectorOutput { queries, first_id: task.first_id }.encode_to_vec())
}

pub(super) fn merge(search: &Search, outputs: &[TaskOutput]) -> Result<Round<Vec<Vec<Hit>>>> {
    let snapshot = &search.request.snapshot;
    let k = search.request.k;
    let plan = VectorPlan::new(search, 0..0)?;
    let foreign = || Error::invalid("these outputs are of another search's tasks");
    let step = TaskOutput::step_of(snapshot, outputs)?;
    if !matches!(step, TaskKind::EstimateDistances | TaskKind::Rerank) {
        return Err(foreign());
    }
    let mut outputs = outputs.iter().map(TaskOutput::body).collect::<Result<Vec<VectorOutput>>>()?;
    if outputs.iter().any(|output| output.queries.len() != search.queries.len()) {
        return Err(foreign());
    }
    let mut merged = Vec::with_capacity(search.queries.len());
    for query in 0..search.queries.len() {
        let outcomes =
            outputs.iter_mut().map(|output| Outcome::from(std::mem::take(&mut output.queries[query])));
        let (neighbors, lists): (Vec<_>, Vec<_>) =
            outcomes.map(|found| (found.neighbors, found.shortlist)).unzip();
        merged.push((Best::Lowest.top(neighbors.concat(), k), lists));
    }
    if step == TaskKind::Rerank {
        return Ok(Round::Hits(plan.hits(confirmed(&plan, merged)?)));
    }
    let mut is_needed = vec![false; outputs.len()];
    is_needed[0] = true;
    for (query, (mut neighbors, mut lists)) in merged.into_iter().enumerate() {
        Shortlist::prune_together(&mut lists, neighbors.iter().map(|row| row.score), k);
        for ((output, shortlist), is_needed) in outputs.iter_mut().zip(lists).zip(&mut is_needed) {
            *is_needed |= !shortlist.is_empty();
            // A merge keeps no state, so the neighbours so far travel with the first of the next tasks.
            output.queries[query] = Outcome { neighbors: std::mem::take(&mut neighbors), shortlist }.into();
        }
    }
    let needed = outputs.into_iter().zip(is_needed).filter(|&(_, is_needed)| is_needed);
    let tasks: Vec<_> = needed
        .map(|(output, _)| VectorTask::new(&plan, output.first_id..output.first_id, Some(output)))
        .collect();
    Ok(Round::Tasks(SearchTask::round(snapshot, TaskKind::Rerank, &tasks, |task| task.first_id)))
}

/// Each query's neighbours: those that were `merged`, unless they show its guess to have been too low.
fn confirmed(plan: &VectorPlan, merged: Vec<(Vec<Neighbor>, Vec<Shortlist>)>) -> Result<Vec<Vec<Neighbor>>> {
    let search = plan.search;
    let mut all = Vec::with_capacity(merged.len());
    let mut doubted = Vec::new();
    let mut values = Vec::new();
    for (query, (neighbors, lists)) in search.queries.iter().zip(merged) {
        let mut nearest = plan.no_hits();
        nearest.extend(neighbors.iter().copied());
        let bound = nearest.tighten().1;
        if search.refine.is_none() && lists.iter().any(|list| bound > list.guess) {
            doubted.push(all.len());
            values.push(query);
        }
        all.push(neighbors);
    }
    if !doubted.is_empty() {
        tracing::debug!(queries = doubted.len(), "the merge ruled out too much, so it searches again");
        let again = search.with_queries(search.queries.with(&values));
        let found = VectorPlan::whole(&again)?.neighbors()?;
        doubted.into_iter().zip(found).for_each(|(query, neighbors)| all[query] = neighbors);
    }
    Ok(all)
}
