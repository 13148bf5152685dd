//! What each command does: a call or two into the library, and a report.

use std::path::Path;
use std::time::SystemTime;

use arrow_array::RecordBatchReader;
use serde_json::{Value, json};

use super::arguments::{
    Arrangement, Command, CommandLine, IndexArguments, RowArguments, SearchArguments, Shared, TableArgument,
    pairs,
};
use super::error::{Error, Result};
use super::import::Import;
use super::output::Printer;
use super::progress::Bar;
use crate::{
    BranchInfo, Catalog, Control, Expr, Filter, Index, IndexOptions, Indexed, IvfPq, Merge, NewColumns,
    OutputColumn, Queries, Scan, Search, SortKey, Table, TableOptions, Update, VersionInfo, VersionRef,
    WriteMode,
};

/// How many of the latest versions `info` shows.
const RECENT_VERSIONS: usize = 5;

/// How to reach tables, and where to report.
struct Session {
    shared: Shared,
    control: Control,
    output: Printer,
}

pub(super) fn run(CommandLine { command, shared }: CommandLine) -> Result<()> {
    let bar = Bar::new();
    let session = Session { control: bar.control(), output: Printer { is_json: shared.json, bar }, shared };
    let output = &session.output;
    let control = &session.control;
    let changed = |table: &Table| output.report(&json!({ "version": table.version(), "rows": table.len() }));
    match command {
        Command::Import { paths, mode, format, blob, unique, options } => {
            let Some((table, files @ [_, ..])) = paths.split_last() else {
                return Err(Error::invalid("name the files to import, and then the table"));
            };
            let existing = if mode == WriteMode::Create { None } else { session.existing(table)? };
            let columns =
                existing.as_ref().filter(|_| mode == WriteMode::Append).map(|table| table.schema().clone());
            let import = Import::inspect(files, format, &options, columns.as_deref(), &output.bar)?;
            let table = import.feed(|rows| {
                let write = |options: TableOptions| {
                    let options = options.mode(mode).blobs(blob).control(control.clone());
                    unique
                        .iter()
                        .map(|names| key(names, &rows.schema()))
                        .fold(options, TableOptions::unique)
                        .write(rows)
                };
                Ok(match session.catalog()? {
                    Some(catalog) if existing.is_none() && session.shared.branch.is_none() => {
                        catalog.create_with(name(table)?, |place| write(place.options()))?
                    }
                    _ => write(session.options(table)?)?,
                })
            })?;
            output.report(&json!({ "version": table.version(), "rows": table.len(), "notes": import.notes, "schema": schema(&table) }))
        }
        Command::Export { source, export, selection, arrangement } => {
            let table = session.read(&source)?;
            let batches = selected(&table, selection, arrangement)?.run()?;
            let schema = batches.schema();
            let mut rows = 0;
            let counted = batches.map(|batch| {
                rows += batch.as_ref().map_or(0, |batch| batch.num_rows() as u64);
                output.bar.report("exporting", rows, table.len());
                Ok(batch?)
            });
            let notes = export.run(&schema, counted)?;
            if export.file != Path::new("-") {
                return output.report(&json!({ "rows": rows, "notes": notes }));
            }
            notes.iter().for_each(|note| eprintln!("note: {note}"));
            Ok(())
        }
        Command::Info(source) => output.report(&info(&session.read(&source)?)?),
        Command::Head { source, rows, selection, arrangement } => {
            output.rows(&selected(&session.read(&source)?, selection, arrangement)?.limit(rows).to_batch()?)
        }
        Command::Take { source, positions, columns } => output.rows(
            &columns
                .into_iter()
                .fold(session.read(&source)?.take(&positions), |take, names| take.columns(names))
                .run()?,
        ),
        Command::Update { table, values, filter } => {
            let mut table = session.open(&table)?;
            let update = Expr::parse_assignments(&values)?
                .into_iter()
                .fold(table.update(), |update, (name, value)| update.set(name, value));
            let updated = parsed(filter)?.into_iter().fold(update, Update::filter).run()?;
            output.report(&json!({ "version": table.version(), "updated": updated }))
        }
        Command::Delete { table, filter } => {
            let mut table = session.open(&table)?;
            let deleted = table.delete(Filter::parse(&filter)?)?;
            output.report(&json!({ "version": table.version(), "deleted": deleted }))
        }
        Command::AddColumns { table, values, replace, filter } => {
            let mut table = session.open(&table)?;
            let columns = NewColumns::values(Expr::parse_assignments(&values)?).replace(replace);
            table.add_columns(parsed(filter)?.into_iter().fold(columns, NewColumns::filter))?;
            output.report(&json!({ "version": table.version(), "schema": schema(&table) }))
        }
        Command::Index(arguments) => {
            let mut table = session.open(&arguments.table)?;
            let is_column = |name: &str| table.schema().fields().find(name).is_some();
            let subject = if is_column(&arguments.column) || arguments.column.split(',').all(is_column) {
                key(&arguments.column, table.schema())
            } else {
                Expr::parse(&arguments.column)?.into()
            };
            if arguments.drop {
                table.drop_index(subject, Some(arguments.kind.name()))?;
            } else {
                table.create_index(subject, index_options(&arguments)?)?;
            }
            output.report(&json!({ "version": table.version(), "indexes": indexes(&table)? }))
        }
        Command::Search(arguments) => search(&session.read(&arguments.source)?, arguments, output),
        Command::Analyze { source, column, text } => {
            let describe = |token: crate::Token| json!({ "term": token.term, "position": token.position, "start": token.span.start, "end": token.span.end });
            let tokens = session.read(&source)?.analyze(column, &text)?;
            output.report(&json!({ "tokens": tokens.into_iter().map(describe).collect::<Vec<_>>() }))
        }
        Command::MeasureRecall(arguments) => {
            super::recall::measure(&session.read(&arguments.source)?, arguments, output)
        }
        Command::Versions { table } => {
            output.records(&session.open(&table)?.versions()?.iter().map(version).collect::<Vec<_>>())
        }
        Command::Tag { source, name, delete } => {
            let mut table = session.read(&source)?;
            if delete {
                table.untag(&name)?
            } else {
                table.tag(&name, table.version())?
            }
            let tags =
                table.tags()?.into_iter().map(|(tag, version)| json!({ "tag": tag, "version": version }));
            output.records(&tags.collect::<Vec<_>>())
        }
        Command::Branch { source, name, delete } => {
            let table = session.read(&source)?;
            match name {
                Some(name) if delete => table.drop_branch(&name)?,
                Some(name) => drop(table.branch(&name)?),
                None => {}
            }
            let describe = |(name, info): (String, BranchInfo)| {
                json!({
                    "branch": name, "parent": info.parent, "first_version": info.first_version,
                    "version": info.version, "time": spelled(info.time), "rows": info.rows,
                })
            };
            output.records(&table.branches()?.into_iter().map(describe).collect::<Vec<_>>())
        }
        Command::Merge { table, from, prefer, on, dry_run } => {
            let mut table = session.open(&table)?;
            let merge = prefer.into_iter().fold(table.merge(from).dry_run(dry_run), Merge::prefer);
            let done = on.into_iter().fold(merge, Merge::on).run()?;
            output.report(&json!({
                "version": table.version(), "dry_run": dry_run, "added": done.added, "removed": done.removed,
                "columns": done.columns, "conflicts": done.conflicts,
            }))
        }
        Command::Restore { table, to } => {
            let to = session.version(&table, &to)?;
            let mut table = session.open(&table)?;
            table.restore(to)?;
            changed(&table)
        }
        Command::Optimize { table, purge } => {
            let mut table = session.open(&table)?;
            if purge {
                table.purge()?;
            }
            table.optimize()?;
            let holders = if purge { table.branches_holding_removed()? } else { Vec::new() };
            match holders.is_empty() {
                true => changed(&table),
                false => output
                    .report(&json!({ "version": table.version(), "rows": table.len(), "held_by": holders })),
            }
        }
        Command::Cleanup { table, older_than, dry_run } => {
            let mut table = session.open(&table)?;
            let gone =
                if dry_run { table.cleanup_dry_run(older_than)? } else { table.cleanup(older_than)? };
            output.report(&json!({ "dry_run": dry_run, "versions": gone.versions, "files": gone.files, "bytes": gone.bytes }))
        }
        Command::Backup { table, to } => {
            let to = Table::at(to).storage_options(pairs("storage-option", &session.shared.storage_option)?);
            let done = session.open(&table)?.backup(to)?;
            output.report(&json!({ "version": done.version, "versions": done.versions, "files": done.files, "bytes": done.bytes }))
        }
        Command::Verify { source, history } => {
            let table = session.read(&source)?;
            let whole = if history { table.verify_history()? } else { table.verify()? };
            output.report(&json!({ "whole": true, "versions": whole.versions, "files": whole.files, "bytes": whole.bytes }))
        }
        Command::Repair { table, lose_rows, dry_run } => {
            let repair = session.options(&table)?.control(control.clone()).repairing();
            let done = repair.lose_rows(lose_rows).dry_run(dry_run).run()?;
            output.report(&json!({
                "version": done.table.version(), "rows": done.table.len(), "dry_run": dry_run,
                "lost_rows": done.lost_rows, "lost_versions": done.lost_versions, "steps": done.steps.join("; "),
            }))
        }
        Command::Tables => output.records(
            &session
                .needed_catalog()?
                .list()?
                .iter()
                .map(|name| json!({ "table": name }))
                .collect::<Vec<_>>(),
        ),
        Command::Drop { .. } if session.shared.branch.is_some() => {
            Err(Error::invalid("drop deletes a whole table; to drop a branch, use branch --delete"))
        }
        Command::Drop { table } => {
            session.needed_catalog()?.drop_table(name(&table)?)?;
            output.report(&json!({ "dropped": name(&table)? }))
        }
    }
}

fn name(table: &Path) -> Result<&str> {
    table.to_str().ok_or_else(|| Error::invalid("a name in a catalog must be UTF-8"))
}

impl Session {
    fn catalog(&self) -> Result<Option<Catalog>> {
        let Some(location) = &self.shared.catalog else { return Ok(None) };
        let catalog =
            Catalog::at(location)?.storage_options(pairs("storage-option", &self.shared.storage_option)?);
        let catalog = pairs("header", &self.shared.header)?
            .into_iter()
            .try_fold(catalog, |catalog, (name, value)| catalog.header(name, value))?;
        Ok(Some(self.shared.namespace.iter().try_fold(catalog, |catalog, name| catalog.namespace(name))?))
    }

    fn needed_catalog(&self) -> Result<Catalog> {
        self.catalog()?.ok_or_else(|| Error::invalid("this command needs --catalog"))
    }

    fn options(&self, table: &Path) -> Result<TableOptions> {
        let options = match self.catalog()? {
            Some(catalog) => catalog.locate(name(table)?)?.options(),
            None => Table::at(table).storage_options(pairs("storage-option", &self.shared.storage_option)?),
        };
        Ok(self.shared.branch.iter().fold(options, TableOptions::branch))
    }

    fn open(&self, table: &Path) -> Result<Table> {
        self.read(&TableArgument { table: table.into(), at: None })
    }

    fn existing(&self, table: &Path) -> Result<Option<Table>> {
        match self.open(table) {
            Err(error) if error.is_not_found() => Ok(None),
            opened => opened.map(Some),
        }
    }

    /// The version that `text` names. Digits may be a tag too, and then a prefix settles any doubt.
    fn version(&self, table: &Path, text: &str) -> Result<VersionRef> {
        match text.split_once(':').map(|(prefix, digits)| (prefix, digits, digits.parse())) {
            Some(("version", _, Ok(number))) => return Ok(VersionRef::Number(number)),
            Some(("tag", digits, Ok(_))) => return Ok(digits.into()),
            _ => {}
        }
        let Ok(number) = text.parse::<u64>() else { return Ok(text.into()) };
        let options = || self.options(table);
        // If the latest version is too damaged to show its tags, the one with that number may still open.
        let Ok(tagged) = options()?.version(text).open().map(|table| table.version()) else {
            return Ok(number.into());
        };
        if tagged != number && options()?.version(number).open().is_ok() {
            return Err(Error::invalid(format!(
                "{text} is both a version and the tag of version {tagged}; give version:{text} or tag:{text}"
            )));
        }
        Ok(text.into())
    }

    fn read(&self, source: &TableArgument) -> Result<Table> {
        let options = self.options(&source.table)?;
        let table = match &source.at {
            None => options.open()?,
            Some(text) => match options.clone().version(self.version(&source.table, text)?).open() {
                // A version or a tag comes before a branch of its name.
                Err(crate::Error::NotFound(_)) if options.clone().branch(text).exists()? => {
                    options.branch(text).open()?
                }
                opened => opened?,
            },
        };
        Ok(table.with_control(self.control.clone()))
    }
}

/// Gives a builder the columns and the filter of a [`RowArguments`].
macro_rules! select {
    ($table:expr, $builder:expr, $selection:expr) => {{
        let builder = $selection.columns.into_iter().fold($builder, |builder, names| builder.columns(names));
        let computed = $selection
            .select
            .as_deref()
            .map(|text| OutputColumn::parse_list(text, $table.schema()))
            .transpose()?;
        let builder = computed.into_iter().fold(builder, |builder, columns| builder.columns(columns));
        parsed($selection.filter)?.into_iter().fold(builder, |builder, filter| builder.filter(filter))
    }};
}

fn parsed(filter: Option<String>) -> Result<Option<Filter>> {
    Ok(filter.as_deref().map(Filter::parse).transpose()?)
}

fn selected(table: &Table, selection: RowArguments, arrangement: Arrangement) -> Result<Scan> {
    let Arrangement { order_by, sample, seed, offset } = arrangement;
    let scan = select!(table, table.scan(), selection)
        .order_by(SortKey::parse_list(&order_by.unwrap_or_default())?)
        .offset(offset);
    Ok(sample
        .into_iter()
        .fold(scan, |scan, rows| scan.sample(rows, seed.unwrap_or_else(|| fastrand::u64(..)))))
}

/// The column of `schema` that has this name, or else those that it lists.
fn key(names: &str, schema: &arrow_schema::Schema) -> Indexed {
    if schema.fields().find(names).is_some() { names.into() } else { Indexed::key(names.split(',')) }
}

fn search(table: &Table, arguments: SearchArguments, output: &Printer) -> Result<()> {
    let SearchArguments { column, vector, text, query, k, offset, group_by, group_size, selection, .. } =
        arguments;
    let SearchArguments { recall, metric, mode, highlight, explain, .. } = arguments;
    macro_rules! finish {
        ($search:expr) => {{
            let search = group_by.into_iter().fold($search, |search, column| search.group_by(column, group_size));
            let search = select!(table, search.k(k).offset(offset), selection);
            match explain {
                true => output.report(&json!({ "plan": search.explain()?.lines().collect::<Vec<_>>() })),
                false => output.rows(&search.run()?),
            }
        }};
    }
    let Some(vector) = vector else {
        let query = query.unwrap_or_else(|| text.unwrap_or_default().into());
        return finish!(table.search_text(column, query).mode(mode).highlight(highlight));
    };
    let search = table.search(column, vectors(&vector)?).recall(recall);
    finish!(metric.into_iter().fold(search, Search::metric))
}

/// Reads a vector, or a matrix whose rows each end in a bracket.
fn vectors(text: &str) -> Result<Queries> {
    let number = |text: &str| {
        text.parse().map_err(|_| Error::invalid(format!("{text:?} in the vector is not a number")))
    };
    let row = |text: &str| {
        let parts =
            text.split(|c: char| c.is_whitespace() || "[,".contains(c)).filter(|part| !part.is_empty());
        parts.map(number).collect::<Result<Vec<f32>>>()
    };
    let mut rows = text.split(']').map(row).collect::<Result<Vec<_>>>()?;
    rows.retain(|row| !row.is_empty());
    match &rows[..] {
        [] | [_] => Ok(rows.concat().into()),
        [first, ..] if rows.iter().all(|row| row.len() == first.len()) => {
            Ok(Queries::matrix(rows.concat(), first.len()))
        }
        _ => Err(Error::invalid("the vectors are not all of one length")),
    }
}

fn index_options(arguments: &IndexArguments) -> Result<IndexOptions> {
    let &IndexArguments {
        metric,
        quantizer,
        bits,
        graph,
        unique,
        stem,
        fold_accents,
        tokenizer,
        segment_rows,
        ..
    } = arguments;
    let has_text_settings = stem.is_some() || fold_accents || tokenizer.is_some();
    let has_vector_settings = metric.is_some() || quantizer.is_some() || bits.is_some() || graph;
    let index = match arguments.kind.clone() {
        Index::IvfPq(plain) if !has_text_settings => {
            let index = quantizer.into_iter().fold(metric.map_or(plain, IvfPq::new), IvfPq::quantizer);
            bits.into_iter().fold(index, IvfPq::bits).graph(graph).into()
        }
        Index::FullText(plain) if !has_vector_settings => stem
            .into_iter()
            .fold(
                plain.fold_accents(fold_accents).tokenizer(tokenizer.unwrap_or_default()),
                |settings, language| settings.stem(language),
            )
            .into(),
        plain if !has_vector_settings && !has_text_settings => plain,
        kind => {
            return Err(Error::invalid(format!(
                "a setting is for another kind of index than {kind}; see --help"
            )));
        }
    };
    let options = segment_rows.into_iter().fold(IndexOptions::from(index), IndexOptions::segment_rows);
    Ok(if unique { options.unique() } else { options })
}

fn schema(table: &Table) -> Vec<Value> {
    let fields = table.schema().fields().iter();
    fields.map(|field| json!({ "column": field.name(), "type": field.data_type().to_string(), "nullable": field.is_nullable() })).collect()
}

fn indexes(table: &Table) -> Result<Vec<Value>> {
    let describe = |info: crate::IndexInfo| {
        json!({
            "column": info.expression.as_ref().map_or(info.column.to_string(), Expr::to_string), "kind": info.index.name(), "unique": info.unique, "segments": info.segments,
            "indexed_rows": info.indexed_rows, "unindexed_rows": info.unindexed_rows, "bytes": info.bytes,
            "settings": info.settings(),
        })
    };
    Ok(table.indexes()?.into_iter().map(describe).collect())
}

fn spelled(time: SystemTime) -> String {
    chrono::DateTime::<chrono::Utc>::from(time).to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
}

fn version(info: &VersionInfo) -> Value {
    json!({
        "version": info.version, "time": spelled(info.time), "operation": info.operation, "rows": info.rows,
        "tags": info.tags, "message": info.message,
    })
}

fn info(table: &Table) -> Result<Value> {
    let (stored, damage) = match table.describe() {
        Err(error @ crate::Error::Corrupt(_)) => (Vec::new(), Some(error.to_string())),
        described => (described?, None),
    };
    let stored = stored.into_iter().map(|pages| {
        json!({
            "column": pages.column, "layout": pages.layout.name(), "encoding": pages.encoding.name(),
            "compression": pages.compression.map(crate::Compression::name), "pages": pages.pages, "bytes": pages.bytes,
        })
    });
    let versions = table.versions()?;
    let recent = versions[versions.len().saturating_sub(RECENT_VERSIONS)..].iter().map(version);
    let mut info = json!({
        "table": table.location(), "version": table.version(), "versions": versions.len(), "rows": table.len(),
        "schema": schema(table), "storage": stored.collect::<Vec<_>>(), "indexes": indexes(table)?,
        "recent_versions": recent.collect::<Vec<_>>(),
    });
    let branch = Some(table.branch_name()).filter(|name| *name != "main");
    for (name, text) in
        [("branch", branch), ("upkeep_failure", table.upkeep_failure()), ("damage", damage.as_deref())]
    {
        if let Some(text) = text {
            info[name] = text.into();
        }
    }
    Ok(info)
}
