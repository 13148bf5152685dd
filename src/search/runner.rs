//! Runs the rankings that a search asks for, here or as tasks.
//!
//! What a search asks for next may depend on what it has found. It is written as plain sequential code, and each
//! merge replays that from the start: a finished ranking is answered from a record, and the first that is not halts
//! the search with its tasks.

use arrow_array::RecordBatch;

use super::hits::Hit;
use super::ranking::Ranking;
use super::task::{Merged, Round, SearchTask, TaskOutput};
use crate::base::{Error, Result};

/// The hits of each query of one ranking.
pub(super) type HitLists = Vec<Vec<Hit>>;

/// Why a search stops short of its result.
pub(super) enum Halt {
    Failed(Error),
    Tasks(Vec<SearchTask>),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

#[derive(Clone, PartialEq, prost::Message)]
struct HitsRecord {
    #[prost(message, repeated, tag = "1")]
    hits: Vec<Hit>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct RankingRecord {
    #[prost(message, repeated, tag = "1")]
    queries: Vec<HitsRecord>,
}

/// The rankings that have finished, in the order in which they were asked for.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Finished {
    #[prost(message, repeated, tag = "1")]
    rankings: Vec<RankingRecord>,
}

pub(super) enum Runner<'a> {
    Here,
    Replay {
        finished: Finished,
        /// How many rankings the search has asked for.
        asked: usize,
        /// Those of the round that has just run, until they are used.
        outputs: &'a [TaskOutput],
    },
}

fn foreign() -> Error {
    Error::invalid("these outputs are not all from one round of this search's tasks")
}

impl<'a> Runner<'a> {
    pub fn first_round() -> Self {
        Self::Replay { finished: Finished::default(), asked: 0, outputs: &[] }
    }

    pub fn after(outputs: &'a [TaskOutput]) -> Result<Self> {
        if outputs.is_empty() {
            return Err(Error::invalid("there are no task outputs to merge"));
        }
        let finished = outputs.iter().find_map(TaskOutput::carried).transpose()?.unwrap_or_default();
        Ok(Self::Replay { finished, asked: 0, outputs })
    }

    /// The hits of each of `rankings`, which run side by side.
    pub fn run(&mut self, rankings: &[Ranking]) -> Result<Vec<HitLists>, Halt> {
        let Self::Replay { finished, asked, outputs } = self else {
            return Ok(rankings.iter().map(Ranking::hits).collect::<Result<_>>()?);
        };
        let numbers = *asked..*asked + rankings.len();
        *asked = numbers.end;
        if finished.rankings.len() == numbers.start {
            let outputs = std::mem::take(outputs);
            if outputs.iter().any(|output| !numbers.contains(&(output.ranking() as usize))) {
                return Err(foreign().into());
            }
            let mut tasks = Vec::new();
            for (number, ranking) in numbers.clone().zip(rankings) {
                let own: Vec<_> =
                    outputs.iter().filter(|output| output.ranking() == number as u64).cloned().collect();
                match if outputs.is_empty() {
                    Round::Tasks(ranking.first_round()?)
                } else {
                    ranking.merge(&own)?
                } {
                    Round::Tasks(next) => tasks.extend(next.into_iter().map(|task| task.for_ranking(number))),
                    Round::Hits(lists) => finished.rankings.push(RankingRecord {
                        queries: lists.into_iter().map(|hits| HitsRecord { hits }).collect(),
                    }),
                }
            }
            if let Some(first) = tasks.first_mut().filter(|_| finished.rankings.len() == numbers.start) {
                first.carry(finished);
                return Err(Halt::Tasks(tasks));
            }
        }
        let lists = |(record, ranking): (&RankingRecord, &Ranking)| {
            let lists: HitLists = record.queries.iter().map(|query| query.hits.clone()).collect();
            if lists.len() == ranking.queries()? { Ok(lists) } else { Err(foreign()) }
        };
        Ok(finished
            .rankings
            .get(numbers)
            .ok_or_else(foreign)?
            .iter()
            .zip(rankings)
            .map(lists)
            .collect::<Result<_>>()?)
    }
}

pub(super) fn merged(outcome: Result<RecordBatch, Halt>) -> Result<Merged> {
    match outcome {
        Ok(rows) => Ok(Merged::Rows(rows)),
        Err(Halt::Tasks(tasks)) => Ok(Merged::Tasks(tasks)),
        Err(Halt::Failed(error)) => Err(error),
    }
}

pub(super) fn first_tasks(outcome: Result<RecordBatch, Halt>) -> Result<Vec<SearchTask>> {
    let Merged::Tasks(tasks) = merged(outcome)? else { unreachable!("every search asks for a ranking") };
    Ok(tasks)
}

pub(super) fn finished(outcome: Result<RecordBatch, Halt>) -> Result<RecordBatch> {
    let Merged::Rows(rows) = merged(outcome)? else { unreachable!("a search that runs here makes no tasks") };
    Ok(rows)
}
