//! The `pilum` command.

fn main() -> std::process::ExitCode {
    pilum::cli::run(std::env::args_os()).into()
}
