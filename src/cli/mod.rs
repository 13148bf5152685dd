//! The `pilum` command. The binary and the Python package both call [`run`].

mod arguments;
mod commands;
mod export;
mod format;
mod import;
mod output;
mod progress;

use std::ffi::OsString;

use clap::Parser;

use self::arguments::Arguments;
use crate::base::Error;

/// Runs the command that `arguments` spell, the first being the program's name, and returns its exit code.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let arguments = match Arguments::try_parse_from(arguments) {
        Ok(arguments) => arguments,
        Err(error) => {
            // There is nowhere left to report a failure to print.
            let _ = error.print();
            return error.exit_code() as u8;
        }
    };
    let is_json = arguments.shared.json;
    let Err(error) = commands::run(arguments) else { return 0 };
    let (kind, code) = match error {
        Error::Io(_) => ("io", 1),
        Error::InvalidInput(_) => ("invalid_input", 2),
        Error::NotFound(_) => ("not_found", 3),
        Error::AlreadyExists(_) => ("already_exists", 4),
        Error::Conflict(_) => ("conflict", 5),
        Error::CommitUnknown(_) => ("commit_unknown", 6),
        Error::Corrupt(_) => ("corrupt", 7),
        Error::Unsupported(_) => ("unsupported", 8),
        // The reader of our output has gone, as `head` does when it has enough.
        Error::Cancelled => return 0,
    };
    if is_json {
        eprintln!("{}", serde_json::json!({ "error": kind, "message": error.to_string() }));
    } else {
        eprintln!("error: {}", output::printable(&error.to_string()));
    }
    code
}
