//! Each folder of `src` uses only the folders before it, and so does each room of `src/table`. `unsafe` stays
//! where it belongs, and no two types share a name.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

const FOLDERS: [&str; 17] = [
    "base",
    "kernel",
    "runtime",
    "bitset",
    "io",
    "filter",
    "encoding",
    "layout",
    "file",
    "index",
    "convert",
    "table",
    "search",
    "catalog",
    "asynchronous",
    "cli",
    "capi",
];
const ROOMS: [&str; 15] = [
    "manifest", "version", "select", "read", "write", "draft", "indexing", "commit", "branch", "history",
    "indexes", "change", "merge", "open", "upkeep",
];
const MAY_BE_UNSAFE: [&str; 4] = ["kernel", "runtime", "io", "capi"];

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.with_extension("rs")];
    }
    std::fs::read_dir(path).unwrap().flat_map(|entry| files_under(&entry.unwrap().path())).collect()
}

/// Each line of code in a module, with its file.
fn code_of(module: &str) -> Vec<(PathBuf, String)> {
    let mut lines = Vec::new();
    for file in files_under(&source().join(module)) {
        let text = std::fs::read_to_string(&file).unwrap();
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        lines.extend(code.map(|line| (file.clone(), line.to_owned())));
    }
    lines
}

fn first_word(text: &str) -> &str {
    text.split(|letter: char| !letter.is_alphanumeric()).next().unwrap()
}

/// Fails unless `order` lists all of `folder`, and each names only those up to itself, or `shared`, after `prefix`.
fn check_order(folder: &str, prefix: &str, order: &[&str], unchecked: &[&str], shared: &[&str]) {
    for entry in std::fs::read_dir(source().join(folder)).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        assert!(order.contains(&name) || ["bin", "lib", "mod"].contains(&name), "{name} has no place");
    }
    for (place, module) in order.iter().enumerate().filter(|(_, module)| !unchecked.contains(module)) {
        for (file, line) in code_of(&format!("{folder}/{module}")) {
            let is_at_top = [source().join(folder).join(module).with_extension("rs")].contains(&file)
                || file == source().join(folder).join(module).join("mod.rs");
            assert!(!(is_at_top && line.starts_with("use super::")), "{}: {line}", file.display());
            for name in line.split(prefix).skip(1).map(first_word) {
                assert!(
                    order[..=place].contains(&name) || shared.contains(&name),
                    "{}: {line}",
                    file.display()
                );
            }
        }
    }
}

#[test]
fn folders_import_only_those_before_them() {
    // The last two are thin layers on the public API, which the crate's root gathers from all folders.
    check_order(".", "crate::", &FOLDERS, &["cli", "capi"], &[]);
}

#[test]
fn rooms_of_the_table_import_only_those_before_them() {
    check_order("table", "crate::table::", &ROOMS, &[], &["Table"]);
}

/// A method needs no import, so it could run against the order unseen.
#[test]
fn snapshots_and_drafts_get_their_methods_in_their_own_rooms() {
    for room in ROOMS {
        let mut is_in_draft = false;
        for (file, line) in code_of(&format!("table/{room}")) {
            assert!(room == "version" || line != "impl Snapshot {", "{}", file.display());
            is_in_draft = line == "impl Draft {" || is_in_draft && line != "}";
            let is_shared = line.starts_with("    pub") && !line.starts_with("    pub(super)");
            assert!(room == "draft" || !(is_in_draft && is_shared), "{}: {line}", file.display());
        }
    }
}

#[test]
fn the_command_takes_only_what_the_crate_exports() {
    for (file, line) in code_of("cli") {
        let names_folder = |folder: &&str| line.contains(&format!("crate::{folder}::"));
        assert!(
            !FOLDERS.iter().filter(|&&folder| folder != "cli").any(names_folder),
            "{}: {line}",
            file.display()
        );
    }
}

#[test]
fn unsafe_code_stays_in_a_few_folders() {
    for folder in FOLDERS.iter().filter(|folder| !MAY_BE_UNSAFE.contains(folder)) {
        for (file, line) in code_of(folder) {
            assert!(!line.contains("unsafe_code"), "{}: {line}", file.display());
        }
    }
}

#[test]
fn no_two_types_share_a_name() {
    let mut homes = HashMap::new();
    for (file, line) in code_of(".").into_iter().filter(|(_, line)| !line.starts_with(' ')) {
        let mut words = line.split(' ').skip_while(|word| word.starts_with("pub") || word.ends_with(')'));
        if let Some("struct" | "enum" | "trait" | "type") = words.next()
            && let Some(name) =
                words.next().map(first_word).filter(|name| !["Error", "Result"].contains(name))
            && let Some(other) = homes.insert(name.to_owned(), file.clone())
        {
            assert_eq!(other, file, "both have a type {name}");
        }
    }
}
