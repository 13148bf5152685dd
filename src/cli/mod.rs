//! The `pilum` command. The binary and the Python package both call [`run`].

mod arguments;
mod commands;
mod error;
mod export;
mod fields;
mod format;
mod import;
mod output;
mod portable;
mod progress;
mod recall;

use std::ffi::OsString;
use std::io::Write;

use clap::Parser;

use self::arguments::CommandLine;

/// Runs the command that `arguments` spell, the first being the program's name, and returns its exit code.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let arguments = match CommandLine::try_parse_from(arguments) {
        Ok(arguments) => arguments,
        Err(error) => {
            // There is nowhere left to report a failure to print.
            let _ = error.print();
            return error.exit_code() as u8;
        }
    };
    start_logging();
    let is_json = arguments.shared.json;
    let Err(error) = commands::run(arguments) else { return 0 };
    let (kind, code) = error.kind;
    if code == 0 {
        return 0;
    }
    if is_json {
        eprintln!("{}", serde_json::json!({ "error": kind, "message": error.to_string() }));
    } else {
        eprintln!("error: {}", output::printable(&error.to_string()));
    }
    code
}

fn start_logging() {
    // A repair's steps are its output.
    let levels = env_logger::Env::new().filter_or("PILUM_LOG", "pilum=warn,pilum::table::upkeep::repair=off");
    // A program that has a logger of its own keeps it.
    let _ = env_logger::Builder::from_env(levels)
        .format(|line, record| {
            let level = record.level().as_str().to_lowercase();
            writeln!(line, "{level}: {}", output::printable(&record.args().to_string()))
        })
        .try_init();
}
