//! Building, listing and dropping indexes, here or as tasks.

use pilum::{BuiltSegment, ColumnPath, FullText, Index, IndexInfo, IndexTask, IvfPq, Language, Metric};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::{Count, Given, Named};
use crate::error::{OrRaise, invalid};
use crate::expression::{Expr, Subject};
use crate::handle::Handle;

/// A kind of index with its settings.
#[pyclass(frozen, module = "pilum._pilum")]
pub(crate) struct IndexOptions(pilum::IndexOptions);

#[pymethods]
impl IndexOptions {
    #[new]
    fn new(kind: Named<Index>, settings: &Bound<'_, PyDict>) -> PyResult<Self> {
        let settings = Settings(settings.copy()?);
        let segment_rows = settings.take("segment_rows")?;
        let unique = settings.take("unique")?.filter(|&unique: &bool| unique);
        let options = pilum::IndexOptions::from(index_of(kind.0, &settings.0)?)
            .given(segment_rows, |options, Count(rows)| options.segment_rows(rows))
            .given(unique, |options, _| options.unique());
        Ok(Self(options))
    }
}

/// Each kind takes its own keys out of `settings`, and any that remain are refused.
pub(crate) fn index_of(kind: Index, settings: &Bound<'_, PyDict>) -> PyResult<Index> {
    let name = kind.name();
    let settings = Settings(settings.copy()?);
    let index = match kind {
        Index::IvfPq(_) => settings.ivf_pq()?.into(),
        Index::FullText(_) => settings.full_text()?.into(),
        other => other,
    };
    match settings.0.keys().iter().next() {
        Some(key) => Err(invalid(format_args!("{key:?} is not a setting of a {name} index"))),
        None => Ok(index),
    }
}

struct Settings<'py>(Bound<'py, PyDict>);

impl<'py> Settings<'py> {
    fn take<T: for<'a> FromPyObject<'a, 'py>>(&self, key: &str) -> PyResult<Option<T>> {
        let value = self.0.call_method1("pop", (key, self.0.py().None()))?;
        let refuse = |error: PyErr| invalid(format_args!("{key}: {}", error.value(self.0.py())));
        value.extract().map_err(Into::into).map_err(refuse)
    }

    fn ivf_pq(&self) -> PyResult<IvfPq> {
        Ok(IvfPq::new(self.take("metric")?.map_or(Metric::L2, |Named(metric)| metric))
            .given(self.take("partitions")?, |index, Count(partitions)| index.partitions(partitions))
            .given(self.take("bits")?, |index, bits: f64| index.bits(bits))
            .given(self.take("graph")?, IvfPq::graph)
            .given(self.take("quantizer")?, |index, Named(quantizer)| index.quantizer(quantizer)))
    }

    fn full_text(&self) -> PyResult<FullText> {
        let stop_words = match self.take::<Bound<'py, PyAny>>("stop_words")? {
            Some(name) if name.eq("english")? => {
                FullText::ENGLISH_STOP_WORDS.iter().map(|&word| word.into()).collect()
            }
            Some(words) => words
                .extract::<Vec<String>>()
                .map_err(|_| invalid("stop_words must be \"english\" or a list of words"))?,
            None => Vec::new(),
        };
        Ok(FullText::new()
            .stop_words(stop_words)
            .given(self.take("tokenizer")?, |index, Named(tokenizer)| index.tokenizer(tokenizer))
            .given(self.take("positions")?, FullText::positions)
            .given(self.take("fold_accents")?, FullText::fold_accents)
            .given(self.take("stem")?, |index, Named::<Language>(language)| index.stem(language)))
    }
}

#[pyfunction]
pub(crate) fn create_index(
    py: Python<'_>,
    table: &Handle,
    column: Subject,
    options: &IndexOptions,
) -> PyResult<()> {
    table.change(py, |table| table.create_index(column.0, options.0.clone()))
}

#[pyfunction]
pub(crate) fn drop_index(
    py: Python<'_>,
    table: &Handle,
    column: Subject,
    kind: Option<Named<Index>>,
) -> PyResult<()> {
    table.change(py, |table| table.drop_index(column.0, kind.map(|kind| kind.0.name())))
}

#[pyfunction]
pub(crate) fn warm(py: Python<'_>, table: &Handle, column: Option<Subject>) -> PyResult<u64> {
    table.read(py, |table, control| {
        let table = table.with_control(control);
        column.map_or_else(|| table.warm(), |column| table.warm_index(column.0))
    })
}

/// The fields of `pilum.IndexInfo`, with the column as its names, and then any expression.
type IndexFields = (Vec<String>, &'static str, String, bool, usize, u64, u64, u64, Option<Expr>);

#[pyfunction]
pub(crate) fn indexes(py: Python<'_>, table: &Handle) -> PyResult<Vec<IndexFields>> {
    let fields = |info: IndexInfo| {
        let settings = info.settings();
        let IndexInfo { column, index, unique, segments, indexed_rows, unindexed_rows, bytes, .. } = info;
        (
            ColumnPath::names(&column).to_vec(),
            index.name(),
            settings,
            unique,
            segments,
            indexed_rows,
            unindexed_rows,
            bytes,
            info.expression.map(Expr),
        )
    };
    Ok(table.read(py, |table, _| table.indexes())?.into_iter().map(fields).collect())
}

/// An index that is trained, and waits for the segments that its tasks build.
#[pyclass(frozen, module = "pilum._pilum")]
pub(crate) struct IndexBuild(pilum::IndexBuild);

#[pymethods]
impl IndexBuild {
    #[new]
    fn plan(py: Python<'_>, table: &Handle, column: Subject, options: &IndexOptions) -> PyResult<Self> {
        table
            .read(py, |table, control| table.with_control(control).plan_index(column.0, options.0.clone()))
            .map(Self)
    }

    fn tasks(&self) -> Vec<Vec<u8>> {
        self.0.tasks().iter().map(IndexTask::to_bytes).collect()
    }

    fn commit(&self, py: Python<'_>, table: &Handle, segments: Vec<Vec<u8>>) -> PyResult<()> {
        let segments: Vec<_> = segments
            .iter()
            .map(|bytes| BuiltSegment::from_bytes(bytes))
            .collect::<pilum::Result<_>>()
            .or_raise()?;
        table.change(py, |table| table.commit_index(&self.0, &segments))
    }
}

#[pyfunction]
pub(crate) fn run_index_task(py: Python<'_>, table: &Handle, task: &[u8]) -> PyResult<Vec<u8>> {
    table.read(py, |table, control| {
        let task = IndexTask::from_bytes(task)?;
        let table = if table.version() == task.version() { table } else { table.checkout(task.version())? };
        Ok(task.run(&table.with_control(control))?.to_bytes())
    })
}
