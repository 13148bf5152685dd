//! The file formats that the command reads and writes.

use std::path::Path;

use crate::base::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    Parquet,
    Arrow,
    Csv,
    Tsv,
    Jsonl,
}

impl Format {
    /// The one that was asked for, or else the one that the file's extension names.
    pub fn of(path: &Path, given: Option<Self>) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let named = match extension.to_str() {
            Some("parquet" | "pq") => Some(Self::Parquet),
            Some("arrow" | "arrows" | "arrow_file" | "feather" | "ipc") => Some(Self::Arrow),
            Some("csv") => Some(Self::Csv),
            Some("tsv" | "tab") => Some(Self::Tsv),
            Some("jsonl" | "ndjson" | "json") => Some(Self::Jsonl),
            _ => None,
        };
        let unknown =
            || Error::invalid("the name does not tell the format; give --format").at(path.display());
        given.or(named).ok_or_else(unknown)
    }
}
