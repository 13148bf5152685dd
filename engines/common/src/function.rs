//! The table functions, and their parameters.

use std::fmt;

use pilum::{Filter, Metric, Queries, Result, Table, TextMode, TextQuery};

use crate::argument::{Argument, Arguments};
use crate::relation::{Hits, ROW_ID, Relation};
use crate::tables::Tables;

/// A table function of SQL. `Display` gives its name and parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    /// `pilum_scan`: a whole table.
    Scan,
    /// `vector_search`: the nearest rows, with `_distance`.
    VectorSearch,
    /// `full_text_search`: the best matches, with `_score`.
    FullTextSearch,
}

/// Applies the parameters that both searches have. Their builders share these methods, but no trait.
macro_rules! finished {
    ($search:expr, $arguments:expr) => {{
        let mut search = $search.columns([ROW_ID]).k($arguments.optional("k")?.unwrap_or(10));
        search = search.offset($arguments.optional("offset")?.unwrap_or(0));
        if let Some(filter) = $arguments.optional::<String>("filter")? {
            search = search.filter(Filter::parse(&filter)?);
        }
        if let Some(column) = $arguments.optional::<String>("group_by")? {
            search = search.group_by(column, $arguments.optional("group_size")?.unwrap_or(1));
        }
        // An engine may bind a statement several times before it runs it, and then needs only the columns.
        Hits::new(search.clone().filter(false).run()?.schema(), move || search.run())
    }};
}

impl Function {
    /// All of them.
    pub const ALL: [Self; 3] = [Self::Scan, Self::VectorSearch, Self::FullTextSearch];

    /// Its name in SQL.
    pub fn name(self) -> &'static str {
        match self {
            Self::Scan => "pilum_scan",
            Self::VectorSearch => "vector_search",
            Self::FullTextSearch => "full_text_search",
        }
    }

    /// The names of its parameters, in order. The first is always the table's path.
    #[rustfmt::skip]
    pub fn parameters(self) -> &'static [&'static str] {
        match self {
            Self::Scan => &["path", "version", "branch", "row_id"],
            Self::VectorSearch => &[
                "path", "column", "vector", "k", "filter", "version", "recall", "metric", "offset", "group_by",
                "group_size", "branch", "row_id",
            ],
            Self::FullTextSearch => &[
                "path", "column", "words", "k", "filter", "version", "mode", "offset", "group_by", "group_size",
                "highlight", "branch", "row_id",
            ],
        }
    }

    /// How many of the first parameters have no default.
    pub fn required(self) -> usize {
        if self == Self::Scan { 1 } else { 3 }
    }

    /// Opens the table and checks the arguments, which follow the order of the parameters. A search runs when its
    /// rows are first needed.
    pub fn call(self, arguments: &[Argument], tables: &Tables) -> Result<Relation> {
        let arguments = Arguments { function: self, values: arguments };
        if arguments.values.len() > self.parameters().len() {
            return Err(arguments.misuse("there are too many arguments"));
        }
        let path: String = arguments.required("path")?;
        let table = tables.open(&path, arguments.optional("version")?, arguments.optional("branch")?)?;
        let hits = match self {
            Self::Scan => None,
            Self::VectorSearch => Some(vector_search(&table, &arguments)?),
            Self::FullTextSearch => Some(full_text_search(&table, &arguments)?),
        };
        Relation::new(table, hits, arguments.optional("row_id")?.unwrap_or(false))
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({})", self.name(), self.parameters().join(", "))
    }
}

fn vector_search(table: &Table, arguments: &Arguments) -> Result<Hits> {
    let column: String = arguments.required("column")?;
    let mut search = table.search(column, arguments.required::<Queries>("vector")?);
    if let Some(recall) = arguments.optional("recall")? {
        search = search.recall(recall);
    }
    if let Some(metric) = arguments.named::<Metric>("metric")? {
        search = search.metric(metric);
    }
    Ok(finished!(search, arguments))
}

fn full_text_search(table: &Table, arguments: &Arguments) -> Result<Hits> {
    let column: String = arguments.required("column")?;
    let words: String = arguments.required("words")?;
    let query = match arguments.optional::<String>("mode")? {
        Some(mode) if mode.eq_ignore_ascii_case("query") => TextQuery::parse(&words)?,
        _ => TextQuery::words(words, arguments.named::<TextMode>("mode")?.unwrap_or_default()),
    };
    let search =
        table.search_text(column, query).highlight(arguments.optional("highlight")?.unwrap_or(false));
    Ok(finished!(search, arguments))
}
