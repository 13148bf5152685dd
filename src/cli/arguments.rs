//! The command's grammar and help.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Parser, Subcommand};

use super::error::{Error, Result};
use super::export::Export;
use super::format::Format;
use super::import::ReadOptions;
use crate::{Index, Language, MergeSide, Metric, Quantizer, TextMode, TextQuery, Tokenizer, WriteMode};

const EXIT_CODES: &str = "Exit codes: 0 done, 1 disk or network failure, 2 bad input, 3 not found, \
    4 exists already, 5 conflict, 6 commit outcome unknown, 7 damaged data, 8 unsupported.";

/// Imports, inspects, searches and maintains pilum tables.
#[derive(Parser)]
#[command(name = "pilum", bin_name = "pilum", version, after_help = EXIT_CODES)]
pub(super) struct CommandLine {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub shared: Shared,
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub(super) struct Shared {
    /// Print JSON: one object a line
    #[arg(long, global = true)]
    pub json: bool,
    /// Work on this branch, in place of the main one
    #[arg(long, global = true, value_name = "NAME")]
    pub branch: Option<String>,
    /// Take TABLE as a name in this catalog: a folder, a bucket's URL or a REST server's URL
    #[arg(long, global = true, value_name = "LOCATION")]
    pub catalog: Option<PathBuf>,
    /// A namespace of the catalog; repeat to go deeper
    #[arg(long, global = true, value_name = "NAME", requires = "catalog")]
    pub namespace: Vec<String>,
    /// A header for a REST catalog
    #[arg(long, global = true, value_name = "NAME=VALUE", requires = "catalog")]
    pub header: Vec<String>,
    /// A setting of the object store; AWS_* variables work too
    #[arg(long, global = true, value_name = "KEY=VALUE")]
    pub storage_option: Vec<String>,
}

#[derive(Args)]
pub(super) struct TableArgument {
    /// A path, an s3://, gs:// or az:// URL, or a name in the catalog
    pub table: PathBuf,
    /// Read this version: a number, a tag, or a branch's latest
    #[arg(long, value_name = "VERSION")]
    pub at: Option<String>,
}

#[derive(Args)]
pub(super) struct RowArguments {
    /// The columns to return, separated by commas
    #[arg(long, short, value_delimiter = ',', value_name = "NAMES")]
    pub columns: Option<Vec<String>>,
    /// Columns and expressions to return, such as "*, w * h AS area"
    #[arg(long, short, value_name = "EXPRESSIONS", conflicts_with = "columns")]
    pub select: Option<String>,
    /// Only rows that pass, such as "vehicle = 'sedan' AND w * h > 400"
    #[arg(long, short)]
    pub filter: Option<String>,
}

#[derive(Args)]
pub(super) struct Arrangement {
    /// Put the rows in order, such as "time DESC, id"
    #[arg(long, value_name = "KEYS")]
    pub order_by: Option<String>,
    /// Draw this many rows at random
    #[arg(long, value_name = "ROWS")]
    pub sample: Option<u64>,
    /// Draw the same rows each time
    #[arg(long, requires = "sample")]
    pub seed: Option<u64>,
    /// Leave out this many rows first
    #[arg(long, default_value_t = 0, value_name = "ROWS")]
    pub offset: u64,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Write Parquet, Arrow, CSV or JSON Lines files into a table
    #[command(override_usage = "pilum import [OPTIONS] <FILE>... <TABLE>")]
    Import {
        /// Files, folders, or patterns such as "logs/**/*.csv.gz", and last the table
        // As two arguments, clap would allow no option between them.
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
        /// If the table exists: create (fail), append or overwrite
        #[arg(long, default_value = "create")]
        mode: WriteMode,
        /// The files' format, where their extension does not tell
        #[arg(long)]
        format: Option<Format>,
        /// Store this binary column as blobs
        #[arg(long, value_name = "COLUMN")]
        blob: Vec<String>,
        /// Make this column a unique key, or these, separated by commas
        #[arg(long, value_name = "COLUMN")]
        unique: Vec<String>,
        #[command(flatten)]
        options: ReadOptions,
    },
    /// Write a table's rows into a Parquet, Arrow, CSV or JSON Lines file
    Export {
        #[command(flatten)]
        source: TableArgument,
        #[command(flatten)]
        export: Export,
        #[command(flatten)]
        selection: RowArguments,
        #[command(flatten)]
        arrangement: Arrangement,
    },
    /// Show the schema, versions, indexes, and how each column is stored
    Info(TableArgument),
    /// Show the first rows
    Head {
        #[command(flatten)]
        source: TableArgument,
        /// How many rows
        #[arg(short = 'n', long, default_value_t = 10)]
        rows: u64,
        #[command(flatten)]
        selection: RowArguments,
        #[command(flatten)]
        arrangement: Arrangement,
    },
    /// Show the rows at some positions, counted from 0
    Take {
        #[command(flatten)]
        source: TableArgument,
        #[arg(required = true, value_delimiter = ',')]
        positions: Vec<u64>,
        /// The columns to return, separated by commas
        #[arg(long, short, value_delimiter = ',', value_name = "NAMES")]
        columns: Option<Vec<String>>,
    },
    /// Set columns in the rows that pass a filter
    Update {
        table: PathBuf,
        /// The new values, each with its column, such as "w = w + 1, meta.page = 2"
        values: String,
        /// Only rows that pass
        #[arg(long, short)]
        filter: Option<String>,
    },
    /// Delete the rows that pass a filter
    Delete {
        table: PathBuf,
        /// The rows to delete; "true" for all
        #[arg(long, short)]
        filter: String,
    },
    /// Add columns that are computed from others
    AddColumns {
        table: PathBuf,
        /// The values, each with its name, such as "area = w * h"
        values: String,
        /// Let a new column take the place of one with its name
        #[arg(long)]
        replace: bool,
        /// Compute only rows that pass; the others keep their values
        #[arg(long, short)]
        filter: Option<String>,
    },
    /// Build or drop an index
    Index(IndexArguments),
    /// Find the nearest vectors, or the best matches for some words
    Search(SearchArguments),
    /// Show the terms by which a text in a column is found
    Analyze {
        #[command(flatten)]
        source: TableArgument,
        column: String,
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// Measure the share of the true nearest rows that vector searches find
    #[command(visible_alias = "recall")]
    MeasureRecall(RecallArguments),
    /// List the versions
    Versions { table: PathBuf },
    /// Name a version, which keeps it from expiring
    Tag {
        #[command(flatten)]
        source: TableArgument,
        name: String,
        /// Remove the tag
        #[arg(long, conflicts_with = "at")]
        delete: bool,
    },
    /// List the branches, or make one that starts at a version
    Branch {
        #[command(flatten)]
        source: TableArgument,
        name: Option<String>,
        /// Drop the branch, with its versions
        #[arg(long, conflicts_with = "at", requires = "name")]
        delete: bool,
    },
    /// Apply what a branch has done, as one version
    Merge {
        table: PathBuf,
        /// The branch to merge
        from: String,
        /// The side that wins conflicts: ours, or theirs, which is FROM
        #[arg(long, value_name = "SIDE")]
        prefer: Option<MergeSide>,
        /// The columns by which rows are known, separated by commas; by default the unique key
        #[arg(long, value_delimiter = ',', value_name = "NAMES")]
        on: Option<Vec<String>>,
        /// Only say what would change, and the conflicts
        #[arg(long)]
        dry_run: bool,
    },
    /// Make an old version the latest
    Restore {
        table: PathBuf,
        /// A number or a tag
        to: String,
    },
    /// Compact the table and bring its indexes up to date
    Optimize {
        table: PathBuf,
        /// Also rewrite all that holds a deleted row, so that a cleanup erases it
        #[arg(long)]
        purge: bool,
    },
    /// Expire old versions and delete the files that only they need
    Cleanup {
        table: PathBuf,
        /// Keep versions that were the latest within this time, such as 30m, 12h or 7d
        #[arg(long, default_value = "7d", value_parser = duration, value_name = "AGE")]
        older_than: Duration,
        /// Only say what would go
        #[arg(long)]
        dry_run: bool,
    },
    /// Copy the table with its history and branches, or bring such a copy up to date
    Backup {
        table: PathBuf,
        /// A path, or an s3://, gs:// or az:// URL
        to: PathBuf,
    },
    /// Check every checksum and reference
    Verify {
        #[command(flatten)]
        source: TableArgument,
        /// Check all versions of all branches
        #[arg(long, conflicts_with = "at")]
        history: bool,
    },
    /// Put a damaged table right, keeping every row that can still be read
    Repair {
        table: PathBuf,
        /// Give up the rows and the newest versions that cannot be read
        #[arg(long)]
        lose_rows: bool,
        /// Only say what it would do, and lose
        #[arg(long)]
        dry_run: bool,
    },
    /// List the tables of the catalog
    Tables,
    /// Delete a table of the catalog, with all its versions
    Drop { table: PathBuf },
}

#[derive(Args)]
pub(super) struct IndexArguments {
    pub table: PathBuf,
    /// A column or, if none has this name, several as one key, such as "doc,chunk", or an expression such as "meta->>'plan'"
    pub column: String,
    /// ivf_pq, btree, bitmap, label_list, ngram or full_text
    pub kind: Index,
    /// Drop the index
    #[arg(long)]
    pub drop: bool,
    /// For ivf_pq: l2, cosine, dot or hamming
    #[arg(long)]
    pub metric: Option<Metric>,
    /// For ivf_pq: pq or rabitq; by default the one that measures better
    #[arg(long)]
    pub quantizer: Option<Quantizer>,
    /// For ivf_pq: the bits for each dimension, from 0.125 to 4
    #[arg(long)]
    pub bits: Option<f64>,
    /// For ivf_pq: also link each row to its neighbours, for the quickest searches of up to 64 rows
    #[arg(long)]
    pub graph: bool,
    /// For btree: make the column a unique key
    #[arg(long)]
    pub unique: bool,
    /// For full_text: reduce words to their stems in this language
    #[arg(long, value_name = "LANGUAGE")]
    pub stem: Option<Language>,
    /// For full_text: text or code
    #[arg(long)]
    pub tokenizer: Option<Tokenizer>,
    /// For full_text: ignore accents
    #[arg(long)]
    pub fold_accents: bool,
    /// The most rows in a segment
    #[arg(long, value_name = "ROWS")]
    pub segment_rows: Option<u64>,
}

#[derive(Args)]
#[command(group = ArgGroup::new("sought").required(true))]
pub(super) struct SearchArguments {
    #[command(flatten)]
    pub source: TableArgument,
    pub column: String,
    /// A vector, such as 0.1,0.2 or [0.1, 0.2]; or several, as [[0.1, 0.2], [0.3, 0.4]]
    #[arg(long, group = "sought", allow_hyphen_values = true)]
    pub vector: Option<String>,
    /// Words to look for
    #[arg(long, group = "sought", allow_hyphen_values = true)]
    pub text: Option<String>,
    /// A text query, such as "fuzzy('tokoi') AND NOT phrase('red fox', 1)"
    #[arg(long, group = "sought", value_parser = TextQuery::parse)]
    pub query: Option<TextQuery>,
    /// How many rows, or groups
    #[arg(short, default_value_t = 10)]
    pub k: usize,
    /// Leave out this many first
    #[arg(long, default_value_t = 0)]
    pub offset: usize,
    /// Find the best groups of rows with one value in this column
    #[arg(long, value_name = "COLUMN")]
    pub group_by: Option<String>,
    /// The most rows of each group
    #[arg(long, default_value_t = 1, requires = "group_by", value_name = "ROWS")]
    pub group_size: usize,
    /// Add where the words match
    #[arg(long, conflicts_with = "vector")]
    pub highlight: bool,
    /// The share of the true nearest rows to find; 1 is exact
    #[arg(long, default_value_t = 0.95, conflicts_with_all = ["text", "query"])]
    pub recall: f32,
    /// l2, cosine, dot or hamming; by default the index's
    #[arg(long, conflicts_with_all = ["text", "query"])]
    pub metric: Option<Metric>,
    /// any, all or phrase
    #[arg(long, default_value = "any", conflicts_with = "vector")]
    pub mode: TextMode,
    #[command(flatten)]
    pub selection: RowArguments,
    /// Show the plan, and do not run it
    #[arg(long)]
    pub explain: bool,
}

#[derive(Args)]
pub(super) struct RecallArguments {
    #[command(flatten)]
    pub source: TableArgument,
    pub column: String,
    /// A file as for import, with the queries in a column of that name or in its only one; by default, random rows
    #[arg(long, value_name = "FILE")]
    pub queries: Option<PathBuf>,
    /// How many rows each search returns
    #[arg(short, default_value_t = 10)]
    pub k: usize,
    /// The recall that the searches ask for
    #[arg(long, default_value_t = 0.95)]
    pub recall: f32,
    /// Only rows that pass
    #[arg(long, short)]
    pub filter: Option<String>,
    #[command(flatten)]
    pub options: ReadOptions,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let in_unit =
        |(unit, seconds): (char, u64)| text.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(seconds);
    let seconds = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)].into_iter().find_map(in_unit);
    seconds.map(Duration::from_secs).ok_or("give a whole number and s, m, h or d")
}

/// Splits `KEY=VALUE` arguments. Clap would repeat a malformed one, which may be a secret.
pub(super) fn pairs<'a>(flag: &str, texts: &'a [String]) -> Result<Vec<(&'a str, &'a str)>> {
    let malformed = || Error::invalid(format!("--{flag} takes a name, an equals sign and a value"));
    texts.iter().map(|text| text.split_once('=').ok_or_else(malformed)).collect()
}
