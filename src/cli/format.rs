//! The file formats that the command reads and writes.

use std::path::Path;

use super::error::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    Parquet,
    Arrow,
    Csv,
    Tsv,
    Jsonl,
}

/// How a text file is compressed as a whole.
#[derive(Clone, Copy)]
pub(super) enum FileCompression {
    Gzip,
    Zstd,
}

pub(super) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

impl Format {
    /// The one that was asked for, or else the one that the file's extension names.
    pub fn of(path: &Path, given: Option<Self>) -> Result<Self> {
        let unknown =
            || Error::invalid("the name does not tell the format; give --format").at(path.display());
        given.or(Self::named_by(path)).ok_or_else(unknown)
    }

    pub fn named_by(path: &Path) -> Option<Self> {
        let path =
            if FileCompression::named_by(path).is_some() { Path::new(path.file_stem()?) } else { path };
        match extension(path).as_str() {
            "parquet" | "parq" | "pq" => Some(Self::Parquet),
            "arrow" | "arrows" | "arrow_file" | "feather" | "ipc" => Some(Self::Arrow),
            "csv" => Some(Self::Csv),
            "tsv" | "tab" => Some(Self::Tsv),
            "jsonl" | "ndjson" | "json" => Some(Self::Jsonl),
            _ => None,
        }
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Csv | Self::Tsv | Self::Jsonl)
    }

    pub fn usual_delimiter(self) -> u8 {
        if self == Self::Tsv { b'\t' } else { b',' }
    }
}

impl FileCompression {
    pub fn named_by(path: &Path) -> Option<Self> {
        match extension(path).as_str() {
            "gz" | "gzip" => Some(Self::Gzip),
            "zst" | "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }
}

/// Whether a spreadsheet would run this text, or would once it had dropped the apostrophes before it.
pub(super) fn is_formula(text: &str) -> bool {
    text.trim_start_matches('\'').starts_with(['=', '+', '-', '@', '\t', '\r', '＝', '＋', '－', '＠'])
}
