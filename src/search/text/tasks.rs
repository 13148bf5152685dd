//! A text search as two rounds of tasks, each over a range of row ids: counting, then scoring.

use prost::Message;

use super::TextSearch;
use super::plan::TextPlan;
use crate::base::{ColumnPath, Control, Error, Result};
use crate::filter::{Filter, TextQuery};
use crate::index::full_text::Counts;
use crate::search::hits::{Best, Hit};
use crate::search::request::Request;
use crate::search::runner::HitLists;
use crate::search::task::{Round, SearchTask, TaskKind, TaskOutput};
use crate::table::Table;

#[derive(Clone, PartialEq, prost::Message)]
struct WeightedColumn {
    #[prost(string, repeated, tag = "1")]
    names: Vec<String>,
    #[prost(float, tag = "2")]
    weight: f32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(in crate::search) struct TextTask {
    #[prost(message, repeated, tag = "1")]
    columns: Vec<WeightedColumn>,
    #[prost(bytes, tag = "2")]
    query: Vec<u8>,
    #[prost(string, tag = "3")]
    mode: String,
    #[prost(uint64, tag = "4")]
    k: u64,
    #[prost(bytes, optional, tag = "5")]
    prefilter: Option<Vec<u8>>,
    #[prost(uint64, tag = "6")]
    first_id: u64,
    #[prost(uint64, tag = "7")]
    end_id: u64,
    /// Each column's counts over the whole table. Empty in the first round.
    #[prost(message, repeated, tag = "8")]
    counts: Vec<Counts>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct TextOutput {
    /// Of the first round.
    #[prost(message, repeated, tag = "1")]
    counts: Vec<Counts>,
    /// Of the second.
    #[prost(message, repeated, tag = "2")]
    hits: Vec<Hit>,
}

fn round(search: &TextSearch, step: TaskKind, counts: Vec<Counts>) -> Result<Vec<SearchTask>> {
    let column =
        |(path, weight): &(ColumnPath, f32)| WeightedColumn { names: path.names().to_vec(), weight: *weight };
    let shared = TextTask {
        columns: search.columns.iter().map(column).collect(),
        query: search.query.to_bytes(),
        mode: search.mode.to_string(),
        k: search.request.k as u64,
        prefilter: search.request.prefilter().map(Filter::to_bytes),
        counts,
        ..TextTask::default()
    };
    let ranges = TextPlan::new(search)?.ranges()?.into_iter();
    let tasks: Vec<_> =
        ranges.map(|ids| TextTask { first_id: ids.start, end_id: ids.end, ..shared.clone() }).collect();
    Ok(SearchTask::round(&search.request.snapshot, step, &tasks, |task| task.first_id))
}

/// Runs a task of either round, and returns the body of its output.
pub(in crate::search) fn run_task(task: TextTask, table: &Table, control: &Control) -> Result<Vec<u8>> {
    if task.columns.is_empty()
        || ![0, task.columns.len()].contains(&task.counts.len())
        || task.first_id > task.end_id
    {
        return Err(Error::invalid("these bytes are not a task of a text search"));
    }
    let filter = task.prefilter.as_deref().map(Filter::from_bytes).transpose()?;
    let search = TextSearch {
        request: Request { k: task.k as usize, filter, control: control.clone(), ..Request::new(table) },
        columns: task.columns.into_iter().map(|column| (column.names.into(), column.weight)).collect(),
        query: TextQuery::from_bytes(&task.query)?,
        highlights: false,
        mode: task.mode.parse()?,
    };
    let plan = TextPlan::new(&search)?;
    let ids = task.first_id..task.end_id;
    let parts = plan.look_up(&ids)?;
    let mut output = TextOutput::default();
    if task.counts.is_empty() {
        plan.count(&parts, &ids, &mut output.counts);
    } else {
        output.hits = plan.rank(&parts, ids, &task.counts)?;
    }
    Ok(output.encode_to_vec())
}

impl TextSearch {
    pub(in crate::search) fn first_round(&self) -> Result<Vec<SearchTask>> {
        round(self, TaskKind::CountWords, Vec::new())
    }

    pub(in crate::search) fn merge_hits(&self, outputs: &[TaskOutput]) -> Result<Round<HitLists>> {
        let step = TaskOutput::step_of(&self.request.snapshot, outputs)?;
        let bodies = || outputs.iter().map(TaskOutput::body).collect::<Result<Vec<TextOutput>>>();
        match step {
            TaskKind::CountWords => {
                let mut sums = vec![Counts::default(); self.columns.len()];
                for output in bodies()? {
                    for (sum, counts) in sums.iter_mut().zip(output.counts) {
                        sum.add(counts.rows, counts.words, counts.document_frequency.into_iter());
                    }
                }
                round(self, TaskKind::ScoreText, sums).map(Round::Tasks)
            }
            TaskKind::ScoreText => {
                let hits = bodies()?.into_iter().flat_map(|output| output.hits).collect();
                Ok(Round::Hits(vec![Best::Highest.top(hits, self.request.k)]))
            }
            _ => Err(Error::invalid("these outputs are not from the tasks of a text search")),
        }
    }
}
