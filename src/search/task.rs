//! The envelope in which a search travels to other threads or machines, and its results come back.

use arrow_array::RecordBatch;
use prost::Message;

use crate::base::{Control, Error, Result, sort};
use crate::table::{Snapshot, Table};

/// What a task does, and so how to read its body and its output's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
pub(super) enum TaskKind {
    EstimateDistances = 0,
    Rerank = 1,
    CountWords = 2,
    ScoreText = 3,
}

/// Which task of which round. An output repeats it, so that a merge can tell when one is missing.
#[derive(Clone, Copy, PartialEq, prost::Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    version: u64,
    #[prost(enumeration = "TaskKind", tag = "2")]
    step: i32,
    #[prost(uint64, tag = "3")]
    place: u64,
    #[prost(uint64, tag = "4")]
    tasks: u64,
    /// Part of the table's id, which tells it from one made in its place.
    #[prost(fixed64, tag = "5")]
    table: u64,
    /// Which of the search's rankings it is for, counted in the order in which they are asked for.
    #[prost(uint64, tag = "6")]
    ranking: u64,
}

/// One independent part of a search, which can run wherever the table can be opened.
#[derive(Debug, Clone, PartialEq)]
pub struct SearchTask(TaskRecord);

#[derive(Clone, PartialEq, prost::Message)]
struct TaskRecord {
    #[prost(message, required, tag = "1")]
    label: Label,
    #[prost(bytes, tag = "2")]
    body: Vec<u8>,
    #[prost(uint64, tag = "3")]
    first_id: u64,
    /// What earlier rounds have found. A merge keeps no state, so that travels with one task and its output.
    #[prost(bytes, tag = "4")]
    carried: Vec<u8>,
}

/// What a [`SearchTask`] found.
#[derive(Debug, Clone, PartialEq)]
pub struct TaskOutput(OutputRecord);

#[derive(Clone, PartialEq, prost::Message)]
struct OutputRecord {
    #[prost(message, required, tag = "1")]
    label: Label,
    #[prost(bytes, tag = "2")]
    body: Vec<u8>,
    #[prost(bytes, tag = "3")]
    carried: Vec<u8>,
}

/// What comes of merging the outputs of one round of tasks.
#[derive(Debug, Clone)]
pub enum Merged {
    /// Run these, and merge their outputs in turn.
    Tasks(Vec<SearchTask>),
    /// The result of the search.
    Rows(RecordBatch),
}

/// What comes of merging one round, before any rows are fetched.
pub(super) enum Round<Hits> {
    Tasks(Vec<SearchTask>),
    Hits(Hits),
}

fn decode<T: Message + Default>(bytes: &[u8], what: &str) -> Result<T> {
    T::decode(bytes).map_err(|error| Error::invalid(format!("these bytes are not {what}: {error}")))
}

impl SearchTask {
    /// One round: a task for each of `bodies`, of which there must be at least one.
    pub(super) fn round<Body: Message>(
        snapshot: &std::sync::Arc<Snapshot>,
        step: TaskKind,
        bodies: &[Body],
        first_id: impl Fn(&Body) -> u64,
    ) -> Vec<Self> {
        snapshot.note_everything();
        let version = snapshot.version;
        let step = step.into();
        let tasks = bodies.len() as u64;
        let label =
            |place| Label { version, step, place, tasks, table: snapshot.table_id().low(), ranking: 0 };
        let task = |(place, body): (u64, &Body)| TaskRecord {
            first_id: first_id(body),
            label: label(place),
            body: body.encode_to_vec(),
            carried: Vec::new(),
        };
        (0..).zip(bodies).map(task).map(Self).collect()
    }

    pub(super) fn for_ranking(mut self, ranking: usize) -> Self {
        self.0.label.ranking = ranking as u64;
        self
    }

    pub(super) fn carry(&mut self, found: &impl Message) {
        self.0.carried = found.encode_to_vec();
    }

    /// Where the task's range of row ids starts. Tasks with the same start read the same segment, in any
    /// round, search or version, so sending them to the same worker keeps its cache warm.
    pub fn first_id(&self) -> u64 {
        self.0.first_id
    }

    /// The version at which to open the table for [`run`](Self::run).
    pub fn version(&self) -> u64 {
        self.0.label.version
    }

    /// Does the task's work on `table`, which must be at the task's version.
    pub fn run(&self, table: &Table, control: &Control) -> Result<TaskOutput> {
        let snapshot = table.snapshot();
        self.0.label.check_version(snapshot)?;
        let body = match self.0.label.step() {
            TaskKind::CountWords | TaskKind::ScoreText => {
                super::text::run_task(self.body()?, table, control)?
            }
            TaskKind::EstimateDistances | TaskKind::Rerank => {
                super::vector::run_task(self.body()?, table, control)?
            }
        };
        Ok(TaskOutput(OutputRecord { label: self.0.label, body, carried: self.0.carried.clone() }))
    }

    /// The task, for sending to another process.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.encode_to_vec()
    }

    /// The reverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        decode(bytes, "a search task").map(Self)
    }

    fn body<T: Message + Default>(&self) -> Result<T> {
        decode(&self.0.body, "a search task")
    }
}

impl TaskOutput {
    /// The output, for sending to another process.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.encode_to_vec()
    }

    /// The reverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        decode(bytes, "a task's output").map(Self)
    }

    pub(super) fn ranking(&self) -> u64 {
        self.0.label.ranking
    }

    /// What the task carried, if anything.
    pub(super) fn carried<T: Message + Default>(&self) -> Option<Result<T>> {
        (!self.0.carried.is_empty()).then(|| decode(&self.0.carried, "a task's output"))
    }

    /// Checks that `outputs`, in any order, are exactly those of one round, and says which round.
    pub(super) fn step_of(snapshot: &Snapshot, outputs: &[Self]) -> Result<TaskKind> {
        let first =
            outputs.first().ok_or_else(|| Error::invalid("there are no task outputs to merge"))?.0.label;
        first.check_version(snapshot)?;
        let mut labels: Vec<_> = outputs.iter().map(|output| output.0.label).collect();
        sort::sort_by_key(&mut labels, |label| label.place);
        if !labels.into_iter().eq((0..first.tasks).map(|place| Label { place, ..first })) {
            let tasks = first.tasks;
            return Err(Error::invalid(format!(
                "a merge needs one output from each of the round's {tasks} tasks"
            )));
        }
        Ok(first.step())
    }

    pub(super) fn body<T: Message + Default>(&self) -> Result<T> {
        decode(&self.0.body, "a task's output")
    }
}

impl Label {
    fn check_version(&self, snapshot: &Snapshot) -> Result<()> {
        if self.table != snapshot.table_id().low() {
            return Err(Error::invalid("the task was made for another table"));
        }
        let wanted = self.version;
        let found = snapshot.version;
        if wanted != found {
            return Err(Error::invalid(format!(
                "the task is for version {wanted}, but the table is at {found}"
            )));
        }
        Ok(())
    }
}
