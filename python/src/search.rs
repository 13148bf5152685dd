//! Vector, full-text and hybrid searches: run here, explained, or split into tasks.

use pilum::{Control, HybridSearch, Merged, Metric, Ranking, SearchTask, TaskOutput, TextMode, TextSearch};
use pyo3::prelude::*;

use crate::arguments::{Count, Given, Named, Path, Vectors};
use crate::error::{OrRaise, invalid};
use crate::expression::Outputs;
use crate::filter::Where;
use crate::handle::Handle;
use crate::text::Words;
use crate::{call, export};

/// A search that has not started, and the control of its table's profile.
#[pyclass(frozen, module = "pilum._pilum")]
pub(crate) struct Search(Kind, Control);

enum Kind {
    Vector(pilum::Search),
    Text(TextSearch),
    Hybrid(Box<HybridSearch>),
}

/// Runs `$job` on a copy of the builder, whichever its type.
macro_rules! finish {
    ($this:expr, $py:expr, |$search:ident| $job:expr) => {
        call::run($py, $this.1.clone(), |control| match &$this.0 {
            Kind::Vector(search) => finish!(search, control => $search, $job),
            Kind::Text(search) => finish!(search, control => $search, $job),
            Kind::Hybrid(search) => finish!(search, control => $search, $job),
        })
    };
    ($builder:ident, $control:ident => $search:ident, $job:expr) => {{
        let $search = $builder.clone().control($control);
        $job
    }};
}

/// `k`, `filter`, `prefilter`, `columns`, `offset`, `group_by` and `group_size`, which every search takes.
type Request = (Count<usize>, Option<Where>, bool, Option<Outputs>, Count<usize>, Option<Path>, Count<usize>);

macro_rules! requested {
    ($search:expr, $request:expr) => {{
        let (k, filter, prefilter, columns, offset, group_by, group_size) = $request;
        $search
            .k(k.0)
            .offset(offset.0)
            .given(group_by, |search, column| search.group_by(column.0, group_size.0))
            .prefilter(prefilter)
            .given(filter, |search, filter| search.filter(filter.0))
            .given(columns, |search, columns| search.columns(columns.0))
    }};
}

#[pyfunction]
pub(crate) fn vector_search(
    table: &Handle,
    request: Request,
    column: Path,
    query: Vectors,
    recall: f32,
    metric: Option<Named<Metric>>,
    max_distance: Option<f32>,
    probes: Option<Count<usize>>,
    refine: Option<Count<usize>>,
) -> Search {
    let (table, control) = table.parts();
    let search = requested!(table.search(column.0, query.0), request)
        .recall(recall)
        .given(metric, |search, metric| search.metric(metric.0))
        .given(max_distance, pilum::Search::max_distance)
        .given(probes, |search, probes| search.probes(probes.0))
        .given(refine, |search, factor| search.refine(factor.0));
    Search(Kind::Vector(search), control)
}

#[pyfunction]
pub(crate) fn measure_recall(
    py: Python<'_>,
    table: &Handle,
    column: Path,
    queries: Option<Vectors>,
    k: Count<usize>,
    recall: f32,
    filter: Option<Where>,
) -> PyResult<f64> {
    table.read(py, |table, control| {
        (table.measure_recall(column.0).k(k.0).recall(recall).control(control))
            .given(queries, |measure, queries| measure.queries(queries.0))
            .given(filter, |measure, filter| measure.filter(filter.0))
            .run()
    })
}

#[pyfunction]
pub(crate) fn text_search(
    table: &Handle,
    request: Request,
    columns: Vec<(Path, f32)>,
    query: Words,
    mode: Named<TextMode>,
    highlight: bool,
) -> PyResult<Search> {
    let (table, control) = table.parts();
    let mut columns = columns.into_iter();
    let (first, weight) = columns.next().ok_or_else(|| invalid("name at least one column to search"))?;
    let search = requested!(table.search_text(first.0, query.0), request)
        .mode(mode.0)
        .highlight(highlight)
        .weight(weight);
    Ok(Search(
        Kind::Text(columns.fold(search, |search, (column, weight)| search.also_in(column.0, weight))),
        control,
    ))
}

#[pyfunction]
pub(crate) fn hybrid_search(
    table: &Handle,
    request: Request,
    rankings: Vec<(PyRef<'_, Search>, f32)>,
    candidates: Option<Count<usize>>,
) -> PyResult<Search> {
    let mut rankings = rankings.iter().filter_map(|(search, weight)| match &search.0 {
        Kind::Vector(search) => Some((Ranking::from(search.clone()), *weight)),
        Kind::Text(search) => Some((search.clone().into(), *weight)),
        Kind::Hybrid(_) => None,
    });
    let (Some(first), Some(second)) = (rankings.next(), rankings.next()) else {
        return Err(invalid("a hybrid search fuses at least two searches"));
    };
    let (table, control) = table.parts();
    let search = table.search_hybrid(first.0, second.0).weights(first.1, second.1);
    let search =
        requested!(rankings.fold(search, |search, (more, weight)| search.also(more, weight)), request)
            .given(candidates, |search, candidates| search.candidates(candidates.0));
    Ok(Search(Kind::Hybrid(Box::new(search)), control))
}

#[pymethods]
impl Search {
    fn run<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        export::rows(py, finish!(self, py, |search| search.run())?)
    }

    fn explain(&self, py: Python<'_>) -> PyResult<String> {
        finish!(self, py, |search| search.explain())
    }

    fn tasks(&self, py: Python<'_>) -> PyResult<Vec<Vec<u8>>> {
        Ok(finish!(self, py, |search| search.tasks())?.iter().map(SearchTask::to_bytes).collect())
    }

    /// A list of the next round's tasks, or the result.
    fn merge<'py>(&self, py: Python<'py>, outputs: Vec<Vec<u8>>) -> PyResult<Bound<'py, PyAny>> {
        let outputs: Vec<_> = outputs
            .iter()
            .map(|bytes| TaskOutput::from_bytes(bytes))
            .collect::<pilum::Result<_>>()
            .or_raise()?;
        match finish!(self, py, |search| search.merge(&outputs))? {
            Merged::Tasks(tasks) => {
                tasks.iter().map(SearchTask::to_bytes).collect::<Vec<_>>().into_pyobject(py)
            }
            Merged::Rows(rows) => export::rows(py, rows),
        }
    }
}

#[pyfunction]
pub(crate) fn run_search_task(py: Python<'_>, table: &Handle, task: &[u8]) -> PyResult<Vec<u8>> {
    table.read(py, |table, control| Ok(SearchTask::from_bytes(task)?.run(&table, &control)?.to_bytes()))
}

/// A task's version, and the first id of its rows.
#[pyfunction]
pub(crate) fn locate_search_task(task: &[u8]) -> PyResult<(u64, u64)> {
    SearchTask::from_bytes(task).map(|task| (task.version(), task.first_id())).or_raise()
}
