//! Finds the files that the arguments name: by themselves, in folders or by patterns.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use percent_encoding::percent_decode_str;

use crate::cli::error::{Error, Result};
use crate::cli::format::{Format, extension};

/// Folders by which other table formats mark theirs. Their data files also hold rows that were deleted.
const TABLE_MARKS: [(&str, &str); 3] =
    [("_delta_log", "Delta Lake"), (".hoodie", "Hudi"), ("_versions", "Lance")];

/// The names of files that describe a folder.
const DOCUMENTS: [&str; 4] = ["readme", "license", "licence", "notice"];
/// Extensions of compressed files that are not read, and must not be passed over.
const OTHER_PACKINGS: [&str; 9] = ["7z", "br", "bz2", "deflate", "lz4", "lzo", "snappy", "xz", "zip"];

#[derive(Clone)]
pub(super) struct InputFile {
    pub path: PathBuf,
    /// For messages.
    pub name: Arc<str>,
    /// The keys and values of the `key=value` folders that it lies in, outermost first.
    pub partitions: Vec<(String, Option<String>)>,
}

/// The files, in order, and their format.
pub(super) fn find(
    arguments: &[PathBuf],
    format: Option<Format>,
    notes: &mut Vec<String>,
) -> Result<(Vec<InputFile>, Format)> {
    let mut sources = Vec::new();
    let mut found_format = format;
    for argument in arguments {
        let (root, paths) = expand(argument).map_err(|error| error.at(argument.display()))?;
        let paths = if argument.is_file() { paths } else { data_files(paths, format, notes)? };
        if paths.is_empty() {
            let cause = if argument.exists() {
                "the folder has no file to import"
            } else if is_pattern(argument) {
                "no file to import matches the pattern"
            } else {
                Format::of(argument, format)?;
                "there is no such file"
            };
            return Err(Error::not_found(cause).at(argument.display()));
        }
        for path in paths {
            let own = Format::of(&path, format)?;
            let first = *found_format.get_or_insert(own);
            if own != first {
                let cause = format!(
                    "it is {own:?}, and the files before it are {first:?}; pick one kind with --format"
                );
                return Err(Error::invalid(cause).at(path.display()));
            }
            sources.push(InputFile {
                name: path.display().to_string().into(),
                partitions: partitions(&path, &root)?,
                path,
            });
        }
    }
    Ok((sources, found_format.ok_or_else(|| Error::invalid("name a file to import"))?))
}

fn is_pattern(path: &Path) -> bool {
    path.to_string_lossy().contains(['*', '?', '['])
}

/// The folder that `argument` spells out, and the files in it that are meant.
fn expand(argument: &Path) -> Result<(PathBuf, Vec<PathBuf>)> {
    let mut files = Vec::new();
    if argument.exists() {
        walk(argument, &mut files)?;
        let root = if argument.is_dir() { argument } else { argument.parent().unwrap_or(argument) };
        return Ok((root.into(), files));
    }
    let root: PathBuf = argument.components().take_while(|part| !is_pattern(part.as_ref())).collect();
    if is_pattern(argument) {
        let mut matches = Vec::new();
        for found in glob::glob(&argument.to_string_lossy()).map_err(Error::invalid)? {
            matches.push(found.map_err(|error| Error::from(std::io::Error::from(error)))?);
        }
        // A pattern may ask for hidden names by spelling out their start.
        let asks_for_hidden = argument.strip_prefix(&root).is_ok_and(|below| below.iter().any(is_hidden));
        // Matches come without a leading `./`.
        let depth = |path: &Path| path.components().filter(|part| *part != Component::CurDir).count();
        matches.retain(|path| {
            asks_for_hidden || !path.iter().rev().take(depth(path) - depth(&root)).any(is_hidden)
        });
        matches.iter().try_for_each(|path| walk(path, &mut files))?;
        // `**` matches a folder and also what lies in it.
        files.sort_by_cached_key(|path| (natural_order(path), path.clone()));
        files.dedup();
    }
    Ok((root, files))
}

/// Spark and Hadoop name their logs, checksums and unfinished files so. `_2024.csv` is somebody's data.
fn is_hidden(name: &OsStr) -> bool {
    let holds_rows = Format::named_by(name.as_ref()).is_some() && extension(name.as_ref()) != "json";
    let name = name.to_string_lossy();
    name.starts_with('.') || (name.starts_with('_') && !name.contains('=') && !holds_rows)
}

/// Sorts part-2 before part-10.
fn natural_order(path: &Path) -> Vec<(usize, Vec<u8>)> {
    let runs = path.as_os_str().as_encoded_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run.to_vec())).collect()
}

fn walk(path: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    let at_path = |error: std::io::Error| Error::from(error).at(path.display());
    let kind = path.metadata().map_err(at_path)?;
    if kind.is_file() {
        files.push(path.into());
        return Ok(());
    } else if !kind.is_dir() {
        return Err(Error::invalid(
            "a pipe or a device cannot be read twice; save its bytes to a file first",
        )
        .at(path.display()));
    }
    let entries =
        std::fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<PathBuf> = entries.map_err(at_path)?;
    let mark = |entry: &PathBuf| {
        let known = TABLE_MARKS.iter().find(|(mark, _)| entry.ends_with(mark)).map(|(_, table)| *table);
        known.or(entry.to_string_lossy().ends_with(".metadata.json").then_some("Iceberg"))
    };
    if let Some(table) = entries.iter().find_map(mark) {
        return Err(Error::unsupported(format!(
            "this is a table of {table}, whose files also hold deleted rows; open it with its own library, and pass \
             that to pilum.write"
        )));
    }
    entries.sort_by_cached_key(|entry| natural_order(entry));
    entries
        .iter()
        .filter(|entry| !entry.file_name().is_some_and(is_hidden))
        .try_for_each(|entry| walk(entry, files))
}

/// Those of `paths` that hold rows, as a README does not.
fn data_files(paths: Vec<PathBuf>, format: Option<Format>, notes: &mut Vec<String>) -> Result<Vec<PathBuf>> {
    let is_wanted = |own: Format| format.is_none_or(|given| given == own);
    let is_named = |path: &Path| Format::named_by(path).is_some_and(is_wanted);
    let any_named = paths.iter().any(|path| is_named(path));
    let mut data = Vec::new();
    for path in paths {
        let stem = Path::new(path.file_stem().unwrap_or_default());
        if OTHER_PACKINGS.contains(&extension(&path).as_str())
            && Format::named_by(stem).is_some_and(|own| own.is_text() && is_wanted(own))
        {
            return Err(Error::unsupported("only gzip and Zstandard are read; unpack the file first")
                .at(path.display()));
        }
        let is_document = DOCUMENTS.iter().any(|name| stem.as_os_str().eq_ignore_ascii_case(name));
        // Hive's files have no extension, and some programs end a name with its codec.
        let may_be_data = !any_named
            || path.extension().is_none()
            || (is_named(stem) && OTHER_PACKINGS.contains(&extension(&path).as_str()));
        // Spark writes an empty text file for an empty partition.
        let is_empty_text = format.or(Format::named_by(&path)).is_some_and(Format::is_text)
            && path.metadata().is_ok_and(|found| found.len() == 0);
        if (is_named(&path) || (may_be_data && !is_document)) && !is_empty_text {
            data.push(path);
        } else {
            notes.push(format!("{} is passed over: it is empty, or of another kind", path.display()));
        }
    }
    Ok(data)
}

/// Those of the folders below `root`, and of the unbroken run of such folders that ends with it.
fn partitions(path: &Path, root: &Path) -> Result<Vec<(String, Option<String>)>> {
    let decoded = |text: &str| {
        let bad = |_| Error::invalid("a folder's name has an escape that is not UTF-8").at(path.display());
        percent_decode_str(text).decode_utf8().map(String::from).map_err(bad)
    };
    let mut found: Vec<(String, Option<String>)> = Vec::new();
    for folder in path.ancestors().skip(1) {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        match name.split_once('=').filter(|(key, _)| !key.is_empty()) {
            Some((key, value)) => {
                let key = decoded(key)?;
                if found.iter().any(|(inner, _)| *inner == key) {
                    return Err(Error::invalid(format!("two folders give a value for {key:?}; rename one"))
                        .at(path.display()));
                }
                found.push((
                    key,
                    (value != "__HIVE_DEFAULT_PARTITION__").then(|| decoded(value)).transpose()?,
                ));
            }
            None if root.starts_with(folder) => break,
            None => {}
        }
    }
    found.reverse();
    Ok(found)
}
